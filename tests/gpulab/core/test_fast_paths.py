"""On a GPU, a call like an earlier one skips its checks. It must do, and refuse, just what a first call would."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab import cublas
from gpulab.core import kernels
from gpulab.cublas import functions

pytestmark = pytest.mark.gpu
SCALE = """#include <cuda_fp16.h>
__global__ void scale(const float* x, float* out, int n, float s, double d, unsigned char c, bool on, half h,
                      long long big, const float* extra) {
    if (threadIdx.x < n) out[threadIdx.x] = x[threadIdx.x] * s + d + c + on + float(h) + (big >> 40) + (extra ? 9 : 0);
}"""


@pytest.fixture
def checks(monkeypatch):
    """How many calls were checked in full."""
    seen = SimpleNamespace(count=0)

    def count(owner, name):
        def counted(*arguments, **named):
            seen.count += 1
            return usual(*arguments, **named)

        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    count(kernels, "launch_of")
    count(functions, "_run")
    return seen


def test_a_launch_takes_new_arrays_and_numbers(checks):
    scale = gpulab.kernel(SCALE)
    for i in range(4):
        x, out = gpulab.to_device(np.full(8, i, np.float32)), gpulab.zeros(8)
        scale[1, 8](x, out, 4 + i, 0.5 * i, 1.0 * i, i, i % 2 == 1, 0.25 * i, i << 40, None)
        assert out.get().tolist() == [0.5 * i * i + 3.25 * i + i % 2] * (4 + i) + [0] * (4 - i)
    assert checks.count == 1


def test_a_warm_launch_refuses_what_a_cold_one_does():
    scale, x = gpulab.kernel(SCALE), gpulab.zeros(8)
    good = {"x": x, "out": x, "n": 8, "s": 1.0, "d": 1.0, "c": 1, "on": True, "h": 1.0, "big": 1, "extra": None}
    scale[1, 8](*good.values())
    for change, message in [
        ({"n": 2**31}, "does not fit"),
        ({"c": -1}, "does not fit"),
        ({"n": 8.0}, "not float"),
        ({"x": x.astype(np.float64)}, "misread"),
        ({"x": gpulab.zeros(16)[::2]}, "not contiguous"),
        ({"s": x}, "not an array"),
    ]:
        with pytest.raises(gpulab.KernelError, match=message):
            scale[1, 8](*(good | change).values())
    scale[1, 8, 0](*good.values())
    for configuration, message in [((1.0, 8), "whole numbers"), ((1, 8, 5), "stream"), ((1, 2048), "limit")]:
        with pytest.raises(gpulab.KernelError, match=message):
            scale[configuration](*good.values())
    with pytest.raises(gpulab.KernelError, match="in order"):
        scale[1, 8](*good.values(), n=8)


def shifted(x, out, by, times):
    row, col = cuda.threadIdx.y, cuda.threadIdx.x
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = x[row, col] * times + by


@pytest.mark.parametrize(
    ("make", "full_checks"),
    [
        (lambda: shifted, 2),
        (lambda: cuda.jit(["void(f8[:, :], f8[:, :], f8, i4)", "void(f4[:, :], f4[:, :], f4, i4)"])(shifted), 2),
        (lambda: cuda.jit(debug=True, opt=False)(shifted), 6),
    ],
    ids=["plain", "declared", "debug"],
)
def test_a_numba_kernel_takes_new_arrays_numbers_and_shapes(checks, make, full_checks):
    kernel = gpulab.kernel(make())
    for shape in ((2, 3), (3, 2)):
        for i in range(3):
            x, out = np.arange(6, dtype=np.float32).reshape(shape), gpulab.empty(shape)
            kernel[1, (4, 4)](gpulab.to_device(x), out, 0.5 + i, i)
            assert np.array_equal(out.get(), x * i + 0.5 + i)
    assert checks.count == full_checks


def test_streams_threads_and_traces_are_heeded():
    import cupy

    count, total = gpulab.kernel("__global__ void count(int* total) { atomicAdd(total, 1); }"), gpulab.zeros(1, "i4")
    count[1, 1](total)
    stream = cupy.cuda.Stream()
    for captured in (lambda: count[1, 1](total), lambda: count[1, 1, stream](total)) * 2:
        with stream:  # a graph holds just what went to its stream
            stream.begin_capture()
            captured()
            graph = stream.end_capture()
        graph.launch()
        graph.launch()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: count[1, 1](total), range(100)))
    with gpulab.trace() as trace:
        count[1, 1](total)
    assert (trace.counters["global_atomics"], total.get()[0]) == (1, 1 + 8 + 100 + 1)


def test_cublas_takes_new_arrays_and_factors(checks):
    handle = cublas.Handle()
    for i in range(1, 4):
        x, y = (gpulab.to_device(np.full(5, value, np.float32)) for value in (i, 1))
        cublas.saxpy(handle, 5, float(i), x, 1, y, 1)
        assert cublas.sdot(handle, 5, x, 1, y, 1) == 5 * i * (i * i + 1)
    assert checks.count == 2
    for alpha in (2, 3, np.int64(4), np.int64(5), np.float32(6), np.float32(7)):
        cublas.sscal(handle, 5, alpha, y := gpulab.to_device(np.ones(5, np.float32)), 1)
        assert (y.get() == alpha).all()


def test_a_warm_cublas_call_refuses_what_a_cold_one_does():
    handle, (a, b, c) = cublas.Handle(), gpulab.zeros((3, 4, 4))

    def gemm(a=a, c=c, alpha=1.0, m=4):
        cublas.sgemm(handle, cublas.OP_N, cublas.OP_N, m, 4, 4, alpha, a, 4, b, 4, 0.0, c, 4)

    for change, message in [
        ({"c": a}, "overlaps"),
        ({"alpha": 1e39}, "does not fit"),
        ({"m": 4.0}, "whole"),
        ({"a": a[:2]}, "need 16"),
    ]:
        gemm()
        with pytest.raises(cublas.CublasError, match=message):
            gemm(**change)
    cublas.set_pointer_mode(handle, cublas.POINTER_MODE_DEVICE)
    with pytest.raises(cublas.CublasError, match="must be a device array"):
        gemm()
    cublas.set_pointer_mode(handle, cublas.POINTER_MODE_HOST)
    handle.close()
    with pytest.raises(cublas.CublasError, match="NOT_INITIALIZED"):
        gemm()


@pytest.mark.parametrize("method", ["auto", "pipelined", "cublas"])
def test_a_warm_matmul_heeds_where_its_matrices_lie(method):
    values = np.arange(200, dtype=np.float32)
    space, out = gpulab.to_device(values), gpulab.empty((8, 8))
    for first in (0, 1, 4, 3):
        a, on_host = (x[first : first + 64].reshape(8, 8) for x in (space, values))
        assert np.array_equal(gpulab.matmul(a, a, method, out).get(), on_host @ on_host)
    with pytest.raises(ValueError, match="shares memory"):
        gpulab.matmul(a, a, method, a)
