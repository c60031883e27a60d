"""Faulty kernels get one finding of the right kind on the line marked `here`; correct ones get none."""

import inspect
import linecache
from functools import cache

import numpy as np
import pytest
from numba import cuda, float32

import gpulab
from gpulab.core import Trace, simulating
from gpusim.device import listening
from gpusim.interpreter import budget, interpreting, scheduler

compiled = cache(gpulab.kernel)
both_builds = pytest.mark.parametrize("optimise", [True, False], ids=["optimised", "unoptimised"])


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(budget, "THREAD_BUDGET", 30_000)
    monkeypatch.setattr(scheduler, "SUSPICIOUS", 3_000)
    with simulating():
        yield


def cpp(body):
    """A kernel with a statement on each line, for two blocks of 64 threads and arrays of 128."""
    return (
        "#define ALL 0xffffffffu\n__global__ void k(float* a, float* out, int* count, int n) {\n"
        "__shared__ float s[64]; int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;\n" + body + "\n}"
    )


def trace_of(source, optimise=True, grid=2, block=64, a=None, out=None):
    a = np.arange(1, 129, dtype=np.float32) if a is None else a
    with listening(trace := Trace(optimise)):
        compiled(source)[grid, block](a, gpulab.empty(128) if out is None else out, np.zeros(128, np.int32), 128)
    return trace


def faults(trace):
    return [finding for finding in trace.findings if finding.is_fault]


def assert_one(findings, kind, *phrases):
    assert [finding.kind for finding in findings] == [kind], findings
    assert "here" in findings[0].source, findings[0]
    for phrase in phrases:
        assert phrase in findings[0].message


# name: (body, kind, phrases of the message)
FAULTY = {
    "one past the end": (
        "out[i] = a[i + 1]; // here",
        "out-of-bounds",
        "a[128]",
        "hread 63 of block 1",
        "128 elements",
    ),
    "before the start": ("out[i] = a[i - 1]; // here", "out-of-bounds", "a[-1]", "negative"),
    "unsigned wraps": ("out[i] = a[threadIdx.x - 1]; // here", "out-of-bounds", "a[4294967295]", "unsigned"),
    "shared by global index": ("s[i] = 1; // here\n__syncthreads(); out[i] = s[t];", "out-of-bounds", "s[64]"),
    "shared before the start": ("s[t] = a[i]; __syncthreads();\nout[i] = s[t - 1]; // here", "out-of-bounds", "s[-1]"),
    "shared far off": ("s[t] = a[i]; __syncthreads();\nout[i] = s[t * n * n * n]; // here", "out-of-bounds"),
    "local": ("float own[4] = {1, 2, 3, n};\nout[i] = own[t]; // here", "out-of-bounds", "local"),
    "null": ("float* p = n ? nullptr : a;\nout[i] = *(volatile float*)p; // here", "out-of-bounds"),
    "atomic past the end": ("atomicAdd(count + i + 1, 1); // here", "out-of-bounds", "count[128]", "atomically"),
    "no dynamic bytes": ("extern __shared__ float d[];\nd[t] = 1; // here", "out-of-bounds", "shared_bytes"),
    "cast at an offset": ("out[i] = *(double*)(a + 1); // here", "misaligned", "a[1]", "8 bytes"),
    "sum without atomic": ("count[0] += t; // here", "race", "count[0]", "atomic"),
    "increment without atomic": ("count[0]++; // here", "race", "count[0]", "atomic"),
    "blockIdx forgotten": ("out[t] = i; // here", "race", "out[0]", "block 0", "block 1"),
    "no barrier": ("s[t] = a[i];\nout[i] = s[63 - t]; // here", "race", "after the write"),
    "no barrier in a warp": ("s[t] = a[i];\nout[i] = s[t ^ 1]; // here", "race", "warp"),
    "syncwarp across warps": ("s[t] = a[i]; __syncwarp();\nout[i] = s[t ^ 32]; // here", "race"),
    "syncwarp across masks": (
        "s[t] = a[i]; __syncwarp(t & 16 ? 0xffff0000 : 0xffff);\nout[i] = s[t ^ 16]; // here",
        "race",
    ),
    "fence is no barrier": ("s[t] = a[i]; __threadfence_block();\nout[i] = s[t ^ 32]; // here", "race"),
    "shift in place": ("s[t] = a[i]; __syncthreads();\nif (t) s[t] = s[t - 1]; // here", "race"),
    "shift in global": ("if (i) a[i] = a[i - 1]; // here", "race"),
    "warp-synchronous sum": (
        "volatile float* v = s; v[t] = a[i]; __syncthreads();\n"
        "if (t < 32) { v[t] += v[t + 32]; v[t] += v[t + 16]; } // here",
        "race",
    ),
    "barrier across blocks": ("a[i] = i; __syncthreads();\nout[i] = a[127 - i]; // here", "race", "different blocks"),
    "zeroed by one thread": (
        "if (i == 0) count[0] = 0; __syncthreads();\natomicAdd(count, 1); // here",
        "race",
        "different blocks",
    ),
    "read during atomics": ("atomicAdd(count, 1);\nout[i] = count[0]; // here", "race"),
    "mixed widths": ("count[i] = i;\nout[i] = ((char*)count)[4 * (i ^ 1) + 2]; // here", "race"),
    "narrow under wide": ("if (t == 1) ((char*)s)[1] = n;\nif (t == 0) *(volatile float*)s = 2; // here", "race"),
    "one value, then another": ("volatile int* c = count; c[0] = 1;\nif (i == 127) c[0] = 2; // here", "race"),
    "barrier in each branch": (
        "if (t < 9) { s[t] = 1; __syncthreads(); out[i] = s[0]; } // here\n"
        "else { a[i] = 2; __syncthreads(); count[i] = 1; } // here",
        "barrier-divergence",
    ),
    "barrier in an uneven loop": (
        "for (int j = t; j < n - 9; j += 64) { a[i]++; __syncthreads(); } // here\n"
        "count[i] = 1; __syncthreads(); out[i] = 1; // here",
        "barrier-divergence",
    ),
    "lane not in the mask": ("out[i] = __shfl_sync(0xffff, a[i], 0); // here", "barrier-divergence", "0x0000ffff"),
    "mask names absent lanes": (
        "if (t < 9) out[i] = __shfl_sync(ALL, a[i], 0); // here\n__syncthreads(); count[i] = 1;",
        "barrier-divergence",
    ),
    "half a tile": ("if (t < 32) s[t] = a[i]; __syncthreads();\nout[i] = s[t]; // here", "uninitialized", "s[32]"),
    "exited before filling": (
        "if (i >= 100) return; s[t] = a[i]; __syncthreads();\nout[i] = s[63 - t]; // here",
        "uninitialized",
        "exited",
    ),
    "shared bins not zeroed": ("atomicAdd(s + t % 4, 1); // here", "uninitialized", "s[0]"),
    "unset sum": ("float sum; for (int j = 0; j < n; j++) sum += a[j]; out[i] = sum; // here", "uninitialized"),
    "unset local element": ("float own[8]; own[t % 8] = 1;\nout[i] = own[n % 8] + 1; // here", "uninitialized"),
    "accumulating into empty": ("out[i] += a[i]; // here", "uninitialized", "out[0]", "gpulab.zeros"),
    "atomic into empty": ("atomicAdd(out, a[i]); // here", "uninitialized", "out[0]"),
    "branch on empty": ("if (out[i] > 0) count[i] = 1; // here", "uninitialized", "out[0]"),
    "shuffle from an exited lane": (
        "if (t >= 20) return;\nout[i] = __shfl_down_sync(ALL, a[i], 4); // here",
        "uninitialized",
        "exited",
    ),
    "step of zero": ("for (int j = 0; j < n; j += count[i]) a[i] += 1; // here", "timeout"),
    "unsigned countdown": ("for (unsigned j = n; j >= 0; j--) a[i] += 1; // here", "timeout"),
}


@both_builds
@pytest.mark.parametrize("name", FAULTY)
def test_faulty_cpp(name, optimise):
    body, kind, *phrases = FAULTY[name]
    found = faults(trace_of(cpp(body), optimise))
    assert_one(found, kind, *phrases)


CORRECT = {
    "early return": "if (t >= 40) return; s[t] = a[i]; __syncthreads(); out[i] = s[39 - t];",
    "written before returning": "s[t] = a[i]; if (t >= 32) return; __syncthreads(); out[i] = s[t + 32];",
    "barrier in a uniform branch": "if (blockIdx.x) { s[t] = a[i]; __syncthreads(); out[i] = s[63 - t]; }",
    "blocks loop unequally": "for (int j = 0; j <= blockIdx.x; j++) { s[t] = j; __syncthreads(); "
    "out[i] = s[63 - t]; __syncthreads(); }",
    "same value": "if (a[i] > 3) count[0] = 1;",
    "same value in shared": "s[0] = n; __syncthreads(); out[i] = s[0];",
    "syncwarp": "s[t] = a[i]; __syncwarp(); out[i] = s[t ^ 31];",
    "syncwarp in halves": "s[t] = a[i]; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); out[i] = s[t ^ 15];",
    "syncwarp in a branch": "if (t < 8) { s[t] = a[i]; __syncwarp(0xff); out[i] = s[7 - t]; }",
    "syncwarp in both branches": "if (t % 2) { s[t] = 1; __syncwarp(); out[i] = s[t - 1]; } else { s[t] = a[i]; "
    "__syncwarp(); }",
    "warp sum": "s[t] = a[i]; __syncthreads(); if (t < 32) for (int d = 32; d; d /= 2) "
    "{ float v = s[t] + s[t + d]; __syncwarp(); s[t] = v; __syncwarp(); } if (!t) out[i] = s[0];",
    "tree": "s[t] = a[i]; for (int d = 32; d; d /= 2) { __syncthreads(); if (t < d) s[t] += s[t + d]; "
    "} if (!t) out[i] = s[0];",
    "ragged shuffle sum": "unsigned m = __ballot_sync(ALL, t < 20); if (t < 20) { float v = a[i]; "
    "for (int d = 16; d; d /= 2) "
    "{ float o = __shfl_down_sync(m, v, d); if (t + d < 20) v += o; } out[i] = v; }",
    "half-warp shuffle sum": "if (t < 16) { float v = a[i]; for (int d = 8; d; "
    "d /= 2) v += __shfl_down_sync(0xffff, v, d); if (!t) out[i] = v; }",
    "padded tile": "__shared__ float p[8][9]; p[t / 8][t % 8] = a[i]; __syncthreads(); out[i] = p[t % 8][t / 8];",
    "garbage read but unused": "if (t < 9) s[t] = a[i]; __syncthreads(); float v = s[t]; out[i] = t < 9 ? v : 0;",
    "set on the path that uses it": "float v; if (t < 9) v = a[i]; __syncthreads(); if (t < 9) out[i] = v;",
    "histogram": "s[t] = 0; __syncthreads(); atomicAdd(s + i % 5, 1); __syncthreads(); atomicAdd(count + t, s[t]);",
    "compaction": "if (a[i] > 9) out[atomicAdd(count, 1)] = a[i];",
    "exchange into empty": "atomicExch(out, 1.0f);",
    "compare-and-swap loop": "int old = *count, seen; do { seen = old; old = atomicCAS(count, seen, seen + t); "
    "} while (old != seen);",
    "neighbouring bytes": "((char*)count)[i] = i;",
    "three of a float4": "if (t < 48) s[t / 3 * 4 + t % 3] = a[i]; __syncthreads(); float* p = s + t / 4 * 4; "
    "out[i] = p[0] + p[1] + p[2];",
    "last block sums": "__shared__ bool last; if (!t) { out[blockIdx.x] = a[i]; __threadfence(); "
    "last = atomicAdd(count, 1) == 1; } "
    "__syncthreads(); if (last && !t) out[2] = out[0] + out[1];",
    "grid-stride": "for (int j = i; j < n; j += gridDim.x * blockDim.x) a[j] *= 2;",
}


@both_builds
@pytest.mark.parametrize("name", CORRECT)
def test_correct_cpp(name, optimise):
    assert faults(trace_of(cpp(CORRECT[name]), optimise)) == []


def unguarded(a, out, count, n):
    i = cuda.grid(1)
    out[i] = a[i + 1]  # here


def tile_too_small(a, out, count, n):
    tile = cuda.shared.array((4, 8), float32)
    tile[cuda.threadIdx.x // 8, cuda.threadIdx.x % 8] = 1  # here
    cuda.syncthreads()
    out[cuda.grid(1)] = tile[0, n % 8]


def not_atomic(a, out, count, n):
    count[int(a[cuda.grid(1)]) % 4] += 1  # here


def no_barrier(a, out, count, n):
    tile = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    tile[t] = a[t]
    out[cuda.grid(1)] = tile[63 - t]  # here


def barrier_in_branch(a, out, count, n):
    i = cuda.grid(1)
    if a[i] < 9:
        count[i] = 1
        cuda.syncthreads()  # here
    out[i] = 1
    cuda.syncthreads()  # here
    a[i] = 0


def accumulates(a, out, count, n):
    out[cuda.grid(1)] += a[0]  # here


def never_advances(a, out, count, n):
    i = cuda.grid(1)
    while i < n:  # here
        a[i] += 1  # here


@both_builds
@pytest.mark.parametrize(
    ("function", "kind", "phrase"),
    [
        (unguarded, "out-of-bounds", "a[128]"),
        (tile_too_small, "out-of-bounds", "too small for the block"),
        (not_atomic, "race", "atomic"),
        (no_barrier, "race", "tile["),
        (barrier_in_branch, "barrier-divergence", "same barrier"),
        (accumulates, "uninitialized", "out[0]"),
        (never_advances, "timeout", "loop"),
    ],
    ids=lambda value: value.__name__ if inspect.isfunction(value) else "",
)
def test_faulty_python(function, kind, phrase, optimise):
    assert_one(faults(trace_of(function, optimise)), kind, phrase)


def block_maximum(a, out, count, n):
    best, i = cuda.shared.array(1, float32), cuda.grid(1)
    if cuda.threadIdx.x == 0:
        best[0] = 0
    cuda.syncthreads()
    if i >= 100:
        return
    cuda.atomic.max(best, 0, a[i])
    cuda.syncthreads()
    out[i] = best[0]
    count[0] = 1


@both_builds
def test_correct_python(optimise):
    assert trace_of(block_maximum, optimise).findings == []


@pytest.mark.parametrize("body", ["out[t] = i; // here", "if (i == 0) a[0] = 0;\nif (i == 127) out[0] = a[0]; // here"])
def test_blocks_in_different_batches_race(monkeypatch, body):
    monkeypatch.setattr(interpreting, "BATCH_THREADS", 64)
    assert_one(faults(trace_of(cpp(body))), "race", "different blocks")


@both_builds
def test_a_read_that_overtakes_the_only_write_blames_the_barrier_after_that_write(optimise):
    race = faults(trace_of(cpp("__shared__ float v; if (t == 0) v = a[i];\nout[i] = v;"), optimise))[0]
    assert race.kind == "race"
    assert "missing after the write" in race.message


def test_slices_of_one_array_race_only_where_they_overlap():
    source, whole = cpp("out[i] = a[i] + 1; // here"), gpulab.zeros(256)
    assert_one(faults(trace_of(source, a=whole[:128], out=whole[1:129])), "race")
    assert faults(trace_of(source, a=whole[:128], out=whole[128:])) == []
    assert faults(trace_of(source, a=whole, out=whole)) == []


def test_a_slice_has_its_own_bounds():
    assert_one(faults(trace_of(cpp("out[i] = 1; // here"), out=gpulab.zeros(256)[64:128])), "out-of-bounds", "out[64]")


def test_launches_are_ordered_and_empty_stays_unwritten_between_them():
    out = gpulab.empty(128)
    assert faults(trace_of(cpp("if (i < 100) out[i] = 1;"), out=out)) == []
    assert_one(faults(trace_of(cpp("a[i] = 2 * out[127 - i]; // here"), out=out)), "uninitialized", "out[127]")


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("out[i] = a[i] * 0.1; // here", "float64"),
        ("out[i] = a[i] + i * 0.1; // here", "float64"),
        ("__shared__ float w[2048];\nw[t * 32] = a[i]; // here\n__syncthreads(); out[i] = w[n];", "Bank conflicts"),
        ("out[i] = a[t % 16 * 8]; // here", "sectors"),
    ],
)
def test_slow(body, phrase):
    assert_one(trace_of(cpp(body)).findings, "slow", phrase)


@pytest.mark.parametrize("body", ["out[i] = sinf(a[i] * 1e9f) + powf(a[i], 0.3f);", 'if (!i) printf("%f", a[i]);'])
def test_float64_inside_the_library_is_not_the_learners(body):
    assert trace_of(cpp(body)).findings == []


def test_outside_a_trace_a_fault_raises():
    with pytest.raises(gpulab.KernelError, match="out-of-bounds in unguarded"):
        compiled(unguarded)[1, 4](gpulab.zeros(4), gpulab.zeros(4), 0, 0)


def test_too_many_threads_are_refused():
    [finding] = trace_of(cpp("a[0] = 1;"), grid=(2**15, 2**4)).findings
    assert (finding.kind, finding.topic) == ("launch", "exact run")
    assert "too large to simulate: an exact run interprets every block" in finding.message
    assert finding.message.endswith("`check` and `trace(exact=True)` ask for an exact run.")


def test_too_much_work_is_refused_after_a_small_part_of_it():
    trace = trace_of(
        cpp("float v = 0; for (int j = 0; j < n; j++) v += a[j]; if (v < 0) out[0] = v;"), True, 2**14, 1024
    )
    assert [finding.kind for finding in faults(trace)] == ["launch"]
    assert trace.counters["global_load_bytes"] < 2**24 * 128 * 4 / 100


@pytest.mark.parametrize("who", ["true", "blockIdx.x == 200", "t == 5"])
def test_an_endless_loop_in_a_large_launch_is_a_timeout(who):
    body = f"float v = 0;\nif ({who}) for (int j = 0; j < n; j += count[0]) v += a[j]; // here\nif (v < 0) out[0] = v;"
    trace = trace_of(cpp(body), grid=1024)
    assert_one(faults(trace), "timeout")


def test_an_interrupt_leaves_the_kernel_usable(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    source, out = cpp("s[t] = a[i]; __syncthreads(); out[i] = s[63 - t];"), gpulab.zeros(128)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(budget.BatchBudget, "spend", interrupt)
        trace_of(source, out=out)
    assert trace_of(source, out=out).findings == []
    assert out.get()[0] == 64


@pytest.mark.parametrize(
    "body",
    [
        "float sum; for (int j = 0; j < 4; ++j) sum += a[j]; out[i] = sum;",
        "int j = 0, sum; for (; j < 4; ++j) sum += a[j]; out[i] = sum;",
        "float most; for (int j = 0; j < 4; ++j) if (a[j] > most) most = a[j]; out[i] = most;",
        "float sums[2]; for (int j = 0; j < 4; ++j) sums[j % 2] += a[j]; out[i] = sums[1];",
    ],
)
def test_an_unset_variable_that_the_optimiser_folds_away_is_found_every_time(body):
    for _ in range(2):
        assert [(f.kind, f.line) for f in faults(trace_of(cpp(body)))] == [("uninitialized", 4)]


def test_looking_for_unset_variables_changes_nothing(capsys):
    kernel = gpulab.kernel(
        '__device__ int calls; __global__ void k(int* out) { int one; one = 1; calls += one; ++*out; printf("x"); }'
    )
    kernel[1, 1](out := np.zeros(1, np.int32))
    assert (out, kernel.variable("calls", np.int32).get(), capsys.readouterr().out) == (1, 1, "x")


@both_builds
def test_an_unsigned_index_below_zero_names_its_shared_array(optimise):
    [finding] = faults(trace_of(cpp("s[t] = 1; __syncthreads(); out[i] = s[threadIdx.x - 1];"), optimise))
    assert "s has 64 elements" in finding.message


@both_builds
def test_a_fault_in_a_device_function_is_on_its_own_line(optimise):
    @cuda.jit(device=True)
    def next_one(a, i):
        return a[i + 1]

    def caller(a, out, count, n):
        out[cuda.grid(1)] = next_one(a, cuda.grid(1))

    assert [f.source.strip() for f in faults(trace_of(caller, optimise))] == ["return a[i + 1]"]


def test_threads_that_finish_after_the_barrier_are_not_blamed_for_unwritten_memory():
    [finding] = faults(trace_of(cpp("s[t] += a[i]; __syncthreads(); if (t < 16) out[i] = s[t + 1];")))
    assert "starts as garbage" in finding.message
    [finding] = faults(trace_of(cpp("if (t == 63) s[t] = 0; __syncthreads(); if (t < 16) out[i] = s[t];")))
    assert "starts as garbage" in finding.message


def fills_with_padding(a, out, count, n):
    tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
    if t < n - 70:
        tile[t] = a[t]  # here
    else:
        tile[t] = 0
    out[cuda.grid(1)] = tile[63 - t]


def test_a_store_that_two_branches_share_is_not_blamed_on_the_padding():
    line = inspect.getsourcelines(fills_with_padding)[1] + 3
    assert f"on line {line}," in faults(trace_of(fills_with_padding))[0].message


def test_a_finding_in_another_cells_device_function_names_that_function():
    names = {"cuda": cuda}
    cells = {
        "helper-cell.py": "@cuda.jit(device=True)\ndef ninth(x):\n    return x[9]\n",
        "kernel-cell.py": "def calling(x):\n    x[0] = ninth(x)\n",
    }
    for file, source in cells.items():
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), names)
    with gpulab.trace() as trace:
        gpulab.kernel(names["calling"])[1, 1](np.zeros(4))
    assert str(trace.findings[0]).startswith("out-of-bounds in calling, line 3 of ninth:\n    return x[9]")


def test_a_finding_in_a_long_asm_statement_quotes_its_first_line():
    kernel = gpulab.kernel(
        """__global__ void k(float* x) { float v;
        asm volatile("ld.global.f32 %0, [%1];"
                     : "=f"(v)
                     : "l"(x + 9));
        x[0] = v; }"""
    )
    with gpulab.trace() as trace:
        kernel[1, 1](np.zeros(4, np.float32))
    assert (trace.findings[0].line, trace.findings[0].source.split()[0]) == (2, "asm")
