"""The real CuPy. Unless a test asks for the simulator, it holds on a GPU too."""

import gc
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpulab
from gpusim.device.durations import LaunchTimes
from gpusim.errors import NeedsGpu, Unavailable
from gpusim.frontends.session import SESSION

SCRIPTS = Path(__file__).parents[1] / "data/cupy"
SCALE = r"""
extern "C" __global__ void scale(float* x, float factor, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] *= factor;
}"""
SHIFT = r"""
__device__ int calls;
__constant__ float by;
extern "C" __global__ void shift(float* x) { x[threadIdx.x] += by; atomicAdd(&calls, 1); }
"""


def python(*arguments, **variables):
    path = os.pathsep.join([str(SCRIPTS.parents[2]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


def reported():
    return [(finding.kind, finding.source.strip()) for finding in SESSION.finish()]


@pytest.mark.parametrize("name", ["arrays", "libraries", "kernels"])
def test_a_script_prints_what_a_gpu_printed(name, tmp_path):
    """The expected text is the script's output on an H200, under plain Python."""
    done = python("-m", "gpulab", "run", SCRIPTS / f"{name}.py", "--json", tmp_path / "run.json", "--timeout", 0)
    assert done.stdout.splitlines() == (SCRIPTS / f"{name}.txt").read_text().splitlines(), done.stderr
    assert json.loads((tmp_path / "run.json").read_text()) == {"version": 1, "status": 0, "findings": []}


@pytest.mark.parametrize(
    "imports", ["import gpulab, sys; assert 'cupy' not in sys.modules; import cupy", "import cupy, cupyx, gpulab"]
)
def test_to_import_gpulab_is_enough_in_either_order(imports):
    done = python("-c", f"{imports}; x = cupy.arange(3) * 2; print(x, cupy.sort(-x))", CUDA_VISIBLE_DEVICES="")
    assert (done.stdout, done.returncode) == ("[0 2 4] [-4 -2  0]\n", 0), done.stderr
    assert "Exception" not in done.stderr


def test_another_version_is_refused():
    done = python("-c", "import cupy; cupy.__version__ = '13.6.0'; import gpulab; cupy.zeros(1)", GPULAB_BACKEND="sim")
    assert done.returncode and "this is CuPy 13.6.0" in done.stderr and '".[cupy' in done.stderr


def test_without_cupy_the_rest_works_and_the_extra_is_named():
    program = "import sys; sys.modules['cupy'] = None; import gpulab; x = gpulab.zeros(2); print(x.get()); x + 1"
    done = python("-c", program, GPULAB_BACKEND="sim")
    assert done.stdout == "[0. 0.]\n" and "CuPy is not installed" in done.stderr and "[cupy" in done.stderr


def test_a_trace_counts_cupys_own_kernels(cp):
    x = cp.arange(1000, dtype=cp.float32)
    with gpulab.trace() as t:
        y = cp.sqrt(x * x) + 1
    assert (len(t.runs), t.counters["global_load_bytes"], t.counters["global_store_bytes"]) == (3, 16_000, 12_000)
    assert not t.findings and np.allclose(y.get(), np.arange(1, 1001))


def test_a_trace_counts_a_large_sum(cp):
    x = cp.ones(2**18 + 5, cp.float32)
    with gpulab.trace(exact=True) as t:
        total = x.sum()
    assert total == x.size and x.nbytes <= t.counters["global_load_bytes"] < 1.01 * x.nbytes and not t.findings


def test_an_estimate_has_every_step_and_changes_nothing(cp):
    x, host, a = cp.ones(2**22), np.ones(2**20), cp.ones((64, 64), cp.float32)

    def work():
        x[:] *= 2
        cp.asnumpy(cp.asarray(host) + 1)
        cp.zeros(9)
        a @ a

    names = [step.name.partition("__")[0] for step in gpulab.estimate(work).steps]
    expected = ["cupy_multiply", "copy to the device", "cupy_add", "copy to the host", "fill", "cuBLAS gemm_ex"]
    assert [name for name in names if name != "copy on the device"] == expected and x[-1] == 1


def test_fusing_saves_the_passes(cp):
    def chain(x):
        return cp.sqrt(x * 2 + 1)

    x, fused = cp.ones(2**23), cp.fuse(chain)
    apart, together = gpulab.estimate(lambda: chain(x)), gpulab.estimate(lambda: fused(x))
    assert (len(apart.launches), len(together.launches)) == (3, 1) and 2.4 < apart.seconds / together.seconds < 3.3
    assert "unknown line" not in repr(apart) and not apart.doubts


@pytest.mark.parametrize(
    "call",
    ["cp.sort(x)", "cp.fft.fft(x)", "cp.linalg.inv(x)", "cp.random.rand(3)", "rng.random(3)", "cp.linalg.det(x)"],
)
def test_precompiled_code_is_never_left_out(cp, call):
    names = {"cp": cp, "x": cp.eye(3), "rng": cp.random.default_rng(0)}
    if SESSION.has_begun:
        found = gpulab.estimate(lambda: eval(call, names))
        assert found.doubts or math.isnan(found.seconds)
        with gpulab.trace() as t:
            eval(call, names)
        assert "precompiled" in repr(t)
    else:
        with pytest.raises(Unavailable, match="precompiled"):
            gpulab.estimate(lambda: eval(call, names))
        with pytest.raises(Unavailable, match="precompiled"), gpulab.trace():
            eval(call, names)
        eval(call, names)


def test_a_reduction_that_a_gpu_would_share_out_is_doubted(cp):
    x = cp.ones(2**20, cp.float32)
    assert "CUB" in gpulab.estimate(x.any).doubts[0] and not gpulab.estimate(x.sum).doubts


def test_an_overrun_by_one_element_is_found_on_its_line_in_this_file(cp):
    x, _neighbour = cp.ones(100, cp.float32), cp.ones(100, cp.float32)
    with gpulab.trace() as t:
        cp.RawKernel(SCALE, "scale")((1,), (128,), (x, cp.float32(2), x.size))
    [finding] = t.findings
    assert (finding.kind, finding.file) == ("out-of-bounds", __file__) and "x[100]" in finding.message
    assert Path(__file__).read_text().splitlines()[finding.line - 1] == "    if (i <= n) x[i] *= factor;"


def test_an_elementwise_kernel_is_blamed_on_its_operation(cp):
    x = cp.ones(8)
    differences = cp.ElementwiseKernel("raw T x", "T y", "y = x[i + 1] - x[i]", "differences")
    with gpulab.trace() as t:
        differences(x, cp.empty(8))
    assert [(f.kind, "x[i + 1] - x[i]" in f.source) for f in t.findings] == [("out-of-bounds", True)]


def test_a_traced_kernel_has_its_modules_variables(cp):
    module, x = cp.RawModule(code=SHIFT), cp.zeros(4, cp.float32)
    cp.ndarray(1, cp.float32, module.get_global("by")).fill(5)
    with gpulab.trace():
        module.get_function("shift")((1,), (4,), (x,))
    assert x.tolist() == [5] * 4 and cp.ndarray((), cp.int32, module.get_global("calls")) == 4


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ("x, 2.0, 3", "argument", "cp.float32(...)"),
        ("x, 2, 3", "argument", "Python int"),
        ("x, cp.float32(2), 1e-310", "argument", "takes int32"),
        ("x.astype(float), cp.float32(2), 3", "argument", "holds float64"),
        ("x[::2], cp.float32(2), 3", "suspect", "not contiguous"),
    ],
)
def test_arguments_whose_bytes_would_be_misread(cp, arguments, kind, words):
    given = eval(arguments, {"cp": cp, "x": cp.ones(64, cp.float32)})
    with gpulab.trace() as t:
        cp.RawKernel(SCALE, "scale")((1,), (32,), given)
    assert [(f.kind, words in f.message) for f in t.findings] == [(kind, True)]


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ("(1,), (32,), (x,)", "takes 3 arguments"),
        ("(1,), (2048,), (x, f, 3)", "limit is 1,024"),
        ("(1,), (32,), (x, f, 3), shared_mem=50_000", "max_dynamic_shared_size_bytes"),
        ("(1,), (128,), (x, f, 100)", "bounds check"),
    ],
)
def test_a_launch_that_cannot_go_on_raises(simulated_cp, launch, words):
    cp = simulated_cp
    with pytest.raises(gpulab.KernelError, match=words):
        eval(f"k({launch})", {"k": cp.RawKernel(SCALE, "scale"), "x": cp.ones(64, "f"), "f": cp.float32(2)})
    SESSION.finish()


def test_a_kernel_without_extern_c_is_explained(simulated_cp):
    with pytest.raises(gpulab.CompileError, match='extern "C"'):
        simulated_cp.RawKernel("__global__ void plain() {}", "plain")((1,), (1,), ())


def test_code_for_nvcc_may_include_the_hosts_headers(simulated_cp, tools):
    code = '#include <stdio.h>\n#include <stdint.h>\nextern "C" __global__ void put(int32_t* x) { *x = INT32_MAX; }'
    simulated_cp.RawKernel(code, "put", backend="nvcc")((1,), (1,), (x := simulated_cp.empty(1, "i"),))
    assert x.item() == 2**31 - 1


def test_the_configuration_can_be_shown(simulated_cp, capsys):
    simulated_cp.show_config()
    assert "(simulated)" in capsys.readouterr().out


def test_an_edited_header_is_compiled_again(simulated_cp, tmp_path):
    cp, got = simulated_cp, []
    for number in (1, 2):
        (tmp_path / "mine.h").write_text(f"#define NUMBER {number}")
        cp.clear_memo()
        code = '#include <mine.h>\nextern "C" __global__ void put(int* x) { *x = NUMBER; }'
        cp.RawKernel(code, "put", (f"-I{tmp_path}",))((1,), (1,), (x := cp.empty(1, "i"),))
        got.append(x.item())
    assert got == [1, 2]


def test_memory_that_the_pool_would_reuse_is_still_garbage(simulated_cp):
    cp = simulated_cp
    cp.zeros(4)
    (cp.empty(4) + 1).get()
    cp.sort(cp.empty(4)).get()
    assert reported() == [("uninitialized", "(cp.empty(4) + 1).get()"), ("uninitialized", "cp.sort(cp.empty(4)).get()")]


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("use", ["x + 1", "cp.sort(x)", "x @ x"])
def test_streams_that_share_an_array_must_be_ordered(simulated_cp, use, waits):
    cp = simulated_cp
    with cp.cuda.Stream(non_blocking=True) as first:
        x = cp.ones((4, 4))
    with cp.cuda.Stream(non_blocking=True) as second:
        if waits:
            second.wait_event(first.record())
        eval(use, {"cp": cp, "x": x})
    cp.cuda.Device().synchronize()
    assert {kind for kind, _ in reported()} == (set() if waits else {"race"})


def test_nothing_is_estimated_unless_the_user_holds_an_event(simulated_cp, monkeypatch):
    cp, estimated = simulated_cp, []
    monkeypatch.setattr(LaunchTimes, "sample", lambda *given: estimated.append(given) or 1 / 0)
    gc.collect()
    cp.cuda.Event().record()
    assert (cp.asarray(np.ones(3)) * 1.25).sum() == 3.75 and not estimated
    (event := cp.cuda.Event()).record()
    with pytest.raises(ZeroDivisionError):
        cp.ones(3) * 1.25
    del event, estimated[:]


@pytest.mark.parametrize("waits", [False, True])
def test_pinned_memory_must_not_be_read_before_its_copy_is_done(simulated_cp, waits):
    import cupyx

    host = cupyx.zeros_pinned((2, 2), "f", order="F")
    with simulated_cp.cuda.Stream() as stream:
        (simulated_cp.asarray(host) + 1).get(out=host, blocking=False)
    if waits:
        stream.synchronize()
    assert host.sum() == 4
    stream.synchronize()
    assert reported() == [("unsynchronized", "assert host.sum() == 4")] * (not waits)


def test_a_failed_assertion_is_a_finding_while_events_are_timed(simulated_cp):
    (event := simulated_cp.cuda.Event()).record()
    with pytest.raises(gpulab.KernelError, match="assertion"):
        simulated_cp.RawKernel('extern "C" __global__ void odd() { assert(threadIdx.x); }', "odd")((1,), (2,), ())
    event.synchronize()
    assert [kind for kind, _ in reported()] == ["assert"]


def test_a_copy_in_hides_no_race(simulated_cp):
    cp = simulated_cp
    with cp.cuda.Stream(non_blocking=True):
        arrays = [cp.asarray(np.ones(3)) for _ in range(5)]
    arrays[0] + 1
    cp.cuda.Device().synchronize()
    assert reported() == [("race", "arrays[0] + 1")]


def test_times_are_labelled_as_estimates(simulated_cp, capsys):
    from cupyx.profiler import benchmark

    x = simulated_cp.ones(2**20)
    result, estimated = benchmark(lambda: x + 1), gpulab.estimate(lambda: x + 1)
    assert "estimated for an H100" in str(result) and "not measurements" in capsys.readouterr().err
    assert result.gpu_times.shape == (1, 10_000) and result.gpu_times.mean() == pytest.approx(estimated.seconds, 0.01)


def test_a_cooperative_raw_kernel_on_memory_from_cudas_own_pool(simulated_cp):
    cp, source = (
        simulated_cp,
        """#include <cooperative_groups.h>
    extern "C" __global__ void pass_on(int* x, int* y) {
        x[blockIdx.x] = 10 * blockIdx.x;
        cooperative_groups::this_grid().sync();
        y[blockIdx.x] = x[(blockIdx.x + 1) % gridDim.x];
    }""",
    )
    with cp.cuda.using_allocator((pool := cp.cuda.MemoryAsyncPool()).malloc):
        x, y = cp.empty(3, "i"), cp.empty(3, "i")
    cp.RawKernel(source, "pass_on", enable_cooperative_groups=True)((3,), (1,), (x, y))
    assert y.tolist() == [10, 20, 0]
    used = pool.used_bytes()
    del x
    assert 0 < pool.used_bytes() == used // 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("cp.cuda.cub.device_scan(cp.ones(4), 0)", "device_scan"),
        ("__import__('cupyx.lapack').lapack.posv(cp.eye(2), cp.ones(2))", "cupyx.lapack.posv .*cuSOLVER"),
    ],
)
def test_what_is_lacking_is_refused_by_name(simulated_cp, call, words):
    with pytest.raises(NeedsGpu, match=words):
        eval(call, {"cp": __import__("cupy.cublas")})


def test_a_singular_matrix_raises_only_if_asked_to(cp):
    import cupyx

    assert not cp.isfinite(cp.linalg.inv(cp.zeros((2, 2)))).any()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cp.linalg.inv(cp.zeros((2, 2)))


def test_a_generator_follows_its_seed_and_its_distribution(cp):
    first, again = (cp.random.default_rng(5).standard_normal(20_000, cp.float32).get() for _ in range(2))
    assert (first == again).all() and abs(first.mean()) < 0.03 and abs(first.std() - 1) < 0.03
    assert cp.random.default_rng(5).uniform(2, 3, 50, cp.float32).get().astype(int).tolist() == [2] * 50
