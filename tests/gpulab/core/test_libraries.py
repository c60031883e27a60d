"""What CUDA's headers and Numba offer runs, and the rest is refused in plain words."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab.core import simulating

SORT = """#include <cub/cub.cuh>
__global__ void k(int* x, int* total) {
    using Sort = cub::BlockRadixSort<int, 64, 2>;
    using Sum = cub::BlockReduce<int, 64>;
    __shared__ Sort::TempStorage for_sort;
    __shared__ Sum::TempStorage for_sum;
    int t = threadIdx.x, keys[2] = {x[2 * t], x[2 * t + 1]};
    Sort(for_sort).Sort(keys);
    x[2 * t] = keys[0], x[2 * t + 1] = keys[1];
    int sum = Sum(for_sum).Sum(keys[0] + keys[1]);
    if (t == 0) *total = sum;
}"""
RANDOM = """#include <curand_kernel.h>
__global__ void k(unsigned* bits, float* normal) {
    curandStatePhilox4_32_10_t state;
    curand_init(0, threadIdx.x, 0, &state);
    bits[threadIdx.x] = curand(&state);
    normal[threadIdx.x] = curand_normal(&state);
}"""


def test_constants_that_nvcc_gives_with_no_include(side):
    out = np.zeros(4)
    source = "__global__ void k(double* y) { y[0] = -INFINITY; y[1] = NAN; y[2] = M_PI; y[3] = INT_MAX; }"
    gpulab.kernel(source)[1, 1](out)
    np.testing.assert_array_equal(out, [-np.inf, np.nan, np.pi, 2**31 - 1])


def test_cub_sorts_and_sums_a_block(side):
    x, total = np.random.default_rng(0).integers(-999, 999, 128, np.int32), np.zeros(1, np.int32)
    expected = np.sort(x)
    gpulab.kernel(SORT)[1, 64](x, total)
    assert x.tolist() == expected.tolist() and total[0] == expected.sum()


def test_curand_draws_the_published_numbers(side):
    bits, normal = np.zeros(1024, np.uint32), np.zeros(1024, np.float32)
    gpulab.kernel(RANDOM)[1, 1024](bits, normal)
    assert bits[0] == 0x6627E8D5  # Philox4x32-10 of a zero counter and a zero key
    assert abs(normal.mean()) < 0.1 and 0.9 < normal.std() < 1.1


def test_cudas_own_spelling_of_an_asynchronous_copy(build):
    x, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    gpulab.kernel("""#include <cuda_pipeline.h>
    __global__ void k(const float* x, float* out) {
        __shared__ float s[64]; int t = threadIdx.x;
        __pipeline_memcpy_async(&s[t], &x[t], 4); __pipeline_commit(); __pipeline_wait_prior(0);
        __syncthreads(); out[t] = s[63 - t];
    }""")[1, 64](x, out)
    assert out.tolist() == x[::-1].tolist()


def test_bfloat16_arithmetic(build):
    def rounded(values):
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)

    a, b = rounded(np.random.default_rng(0).normal(size=(2, 64)))
    out = np.zeros((5, 64), np.float32)
    gpulab.kernel("""#include <cuda_bf16.h>
    __global__ void k(const float* as, const float* bs, float out[][64]) {
        int t = threadIdx.x; __nv_bfloat16 a = as[t], b = bs[t];
        out[0][t] = a + b; out[1][t] = a * b; out[2][t] = __hmax(a, -b); out[3][t] = a < b;
        out[4][t] = __hsub2({a, b}, {b, a}).y;
    }""")[1, 64](a, b, out)
    np.testing.assert_array_equal(out, rounded(np.array([a + b, a * b, np.maximum(a, -b), a < b, b - a])))


def test_numba_computes_in_float16(build):
    @gpulab.kernel
    def kernel(v):
        t = cuda.threadIdx.x
        v[t] = v[t] + v[t] * v[t] if v[t] > v[t] * v[t] else -v[t]

    v = np.float16([0.1, 0.3, 2, 1000])
    expected = np.float16([v[0] + v[0] * v[0], v[1] + v[1] * v[1], -2, -1000])
    kernel[1, 4](v)
    np.testing.assert_array_max_ulp(v, expected, 1)  # a GPU may fuse the product and the sum


def test_float16_runs_on_this_side_after_a_trace_of_it(side):
    @cuda.jit(device=True)
    def square(x):
        return x * x

    @gpulab.kernel
    def kernel(v):
        v[0] = square(v[0]) if v[0] > v[1] else -v[0]

    with gpulab.trace():
        kernel[1, 1](v := np.float16([3, 0]))
    kernel[1, 1](v)
    assert v[0] == 81


def test_a_device_function_with_a_signature_converts_its_arguments(build):
    @cuda.jit("int32(int32)", device=True)
    def square(x):
        return x * x

    @gpulab.kernel
    def kernel(v):
        v[cuda.threadIdx.x] = square(v[cuda.threadIdx.x])

    kernel[1, 3](v := np.int64([1, 2, 3]))
    assert v.tolist() == [1, 4, 9]


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("__device__ float elsewhere(float);\n__global__ void k(float* x) { *x = elsewhere(*x); }", "to elsewhere,"),
    ],
)
def test_what_cannot_run_is_refused_by_its_own_name(source, phrase):
    with simulating(), pytest.raises(gpulab.SimulatorError, match=phrase) as error:
        gpulab.kernel(source)[1, 1](np.ones(2, np.float32))
    assert "line 2" in str(error.value) and "_Z" not in str(error.value)


def test_numbas_own_simulator_still_works_beside_gpulab():
    script = "import gpulab; from numba import cuda; cuda.jit(lambda: print(cuda.grid(1)))[1, 1]()"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "0\n"
