"""A fault in any one block of a large launch is found as an exact run finds it, and correct code is not accused."""

import random
from functools import cache

import numpy as np
import pytest
from numba import cuda, int32

import gpulab
from gpulab.core import simulating
from gpusim.engine import chunks, engine, simulation

THREADS, LARGE = 128, 2**15  # blocks
# Each is correct, but for the block in which BAD holds, which is `where`. `other` is another block.
PARTS = {
    "no barrier after a write": (
        "race",
        "s[t] = v;\nif (!BAD) __syncthreads();\nv += s[127 - t]; // here\n__syncthreads();",
    ),
    "no barrier after a read": (
        "race",
        "s[t] = v; __syncthreads();\nv += s[t ^ 64];\nif (!BAD) __syncthreads();\ns[t] = v + 1; // here\n"
        "__syncthreads(); v += s[t ^ 1]; __syncthreads();",
    ),
    "one index for two threads": (
        "race",
        "s[t] = 0; __syncthreads();\ns[BAD && t == 70 ? 3 : t] = t + 1; // here\n"
        "__syncthreads(); v += s[t ^ 1]; __syncthreads();",
    ),
    "no warp barrier": (
        "race",
        "s[t] = v + t;\nif (!BAD) __syncwarp();\nv += s[t ^ 5]; // here\n__syncthreads();",
    ),
    "too narrow a warp barrier": (
        "race",
        "s[t] = v + t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff);\nv += s[t ^ (BAD ? 16 : 8)]; // here\n"
        "__syncthreads();",
    ),
    "a distant block's element": ("race", "a[BAD && t == 9 ? other * 128 + 5 : i] = i + 1; // here"),
    "a lost update": ("race", "b[BAD && t == 9 ? other * 128 + 5 : i] += 1; // here"),
    "a neighbour in global memory": (
        "race",
        "c[i] = i + 1;\nif (!BAD) __syncthreads();\nv += c[i ^ 32]; // here",
    ),
    "one byte for two threads": ("race", "((char*)d)[4 * i + t % 4 - (BAD && t == 9) * 5] = t + 1; // here"),
    "a plain store among atomics": (
        "race",
        "s[t] = 0; __syncthreads(); atomicAdd(s + t % 4, 1);\nif (BAD && t == 99) s[2] = 7; // here\n"
        "__syncthreads(); v += s[t % 4]; __syncthreads();",
    ),
    "unwritten shared memory": (
        "uninitialized",
        "__shared__ int u[128]; if (!BAD || t != 77) u[t] = v; __syncthreads();\nv += u[t ^ 3]; // here",
    ),
    "unwritten shared memory, which every block reads in vain": (
        "uninitialized",
        "__shared__ int w[128]; if (t < 100) w[t] = v; __syncthreads();\nint ahead = ((volatile int*)w)[t]; // here\n"
        "v += t < 100 || BAD ? ahead : 0;",
    ),
    "an unwritten local array": (
        "uninitialized",
        "int own[8]; for (int j = 0; j < 8 - BAD; ++j) own[j] = v + j;\nv += own[t % 8]; // here",
    ),
    "unwritten global memory": ("uninitialized", "v += holed[BAD && t == 3 ? 1 : 0]; // here"),
    "an unwritten vote at a barrier": (
        "uninitialized",
        "__shared__ int ayes[128]; if (!BAD || t != 3) ayes[t] = v; __syncthreads();\n"
        "v += __syncthreads_or(ayes[t ^ 1] > 5); // here",
    ),
    "an absent lane": (
        "uninitialized",
        "if (t % 32 < 16) v += __shfl_sync(0xffff, v, BAD ? 20 : 2); // here",
    ),
    "no wait for a copy": (
        "uninitialized",
        "__shared__ int landing[128];\n__pipeline_memcpy_async(landing + t, x + i, 4); // here\n"
        "__pipeline_commit(); if (!BAD) __pipeline_wait_prior(0);\nv += landing[t];",
    ),
}
# The first kernel's threads run in groups, and the second's one at a time.
IN_GROUPS = [
    name
    for name, (_, body) in PARTS.items()
    if not any(w in body for w in ("warp(", "shfl", "async", "atomic", "_or("))
]
KERNELS = [IN_GROUPS, [name for name in PARTS if name not in IN_GROUPS]]


@pytest.fixture(autouse=True)
def on_three_cores(monkeypatch):
    monkeypatch.setattr(engine, "_cores", lambda: 3)
    with simulating():
        yield


@cache
def kernel_with(*names):
    numbers = {name: number for number, name in enumerate(PARTS)}
    parts = (PARTS[name][1].replace("BAD", f"(faults >> {numbers[name]} & (blockIdx.x == where))") for name in names)
    body = "\n".join(f"{{ {part}\n}}".replace("// here", f"// {name}") for name, part in zip(names, parts, strict=True))
    return gpulab.kernel(f"""#include <cuda_pipeline.h>
    __global__ void k(const int* x, const int* holed, int* a, int* b, int* c, int* d, int* out, int faults, int where,
                      int other) {{
        __shared__ int s[128];
        int t = threadIdx.x, i = blockIdx.x * 128 + t, v = x[i];
        {body}
        out[i] = v;
    }}""")


def faults_in(launch, exact=False):
    """The kind and the line of each."""
    if exact:
        with gpulab.trace(exact=True) as trace:
            launch()
        return sorted((finding.kind, finding.source) for finding in trace.findings if finding.is_fault)
    try:
        launch()
    except gpulab.KernelError as error:
        return sorted((finding.kind, finding.source) for finding in error.findings)
    return []


def planted(names, chosen, blocks, where, other):
    n, holed = blocks * THREADS, gpulab.empty(2, np.int32)
    holed[:1].fill(1)
    arrays = gpulab.to_device(np.arange(n, dtype=np.int32)), holed, *(gpulab.zeros(n, np.int32) for _ in range(5))
    mask = sum(1 << number for number, name in enumerate(PARTS) if name in chosen)
    return lambda: kernel_with(*names)[blocks, THREADS](*arrays, mask, where, other)


@pytest.mark.parametrize("name", PARTS)
def test_a_fault_in_one_middle_block_of_a_large_launch(name):
    [names] = [names for names in KERNELS if name in names]
    [(kind, source)] = faults_in(planted(names, [name], LARGE // 8, 2345, 17))
    assert kind == PARTS[name][0] and source.endswith(f"// {name}")


@pytest.mark.parametrize("seed", range(40))
def test_faults_in_random_blocks_are_those_of_an_exact_run(monkeypatch, seed):
    monkeypatch.setattr(simulation, "SMALL_THREADS", 0)
    monkeypatch.setattr(engine, "BRIEF", 1)
    rng = random.Random(seed)
    names, blocks = rng.choice(KERNELS), rng.randrange(2, 300)
    chosen, places = rng.sample(names, seed % 4), rng.sample(range(blocks), 2)
    found = faults_in(planted(names, chosen, blocks, *places))
    assert found == faults_in(planted(names, chosen, blocks, *places), exact=True)
    assert {kind for kind, _ in found} == {PARTS[name][0] for name in chosen}


def reverse(x, out, skipped):
    tile, t = cuda.shared.array(THREADS, int32), cuda.threadIdx.x
    tile[t] = x[cuda.grid(1)]
    if cuda.blockIdx.x != skipped:
        cuda.syncthreads()
    out[cuda.grid(1)] = tile[THREADS - 1 - t]


def test_the_last_of_many_launches_is_checked_like_the_first():
    kernel, x = gpulab.kernel(reverse), gpulab.to_device(np.arange(8 * THREADS, dtype=np.int32))
    out = gpulab.zeros(x.size, np.int32)
    for _ in range(500):
        kernel[8, THREADS](x, out, -1)
    with pytest.raises(
        gpulab.KernelError, match=r"of block 5 writes tile.*barrier is probably missing after the write"
    ):
        kernel[8, THREADS](x, out, 5)


def test_an_unset_variable_is_found_after_a_clean_launch():
    kernel = gpulab.kernel("__global__ void k(int* a, int skip) { int v; if (blockIdx.x != skip) v = 0; a[0] = v; }")
    kernel[4, 1](a := np.zeros(1, np.int32), -1)
    with pytest.raises(gpulab.KernelError, match=r"(?s)uninitialized.*block 2"):
        kernel[4, 1](a, 2)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("float v; if (b != 7001) v = 0; out[i] = v + 1;", "uninitialized"),
        (
            "float a[4]; for (int j = 0; j < 4; ++j) if (b != 7001 || j) a[j] = t; out[i] = a[0] + a[3];",
            "uninitialized",
        ),
        (
            "__shared__ float s[8][16]; s[t / 16][t % 16] = 1; __syncthreads(); out[i] = s[0][t % 16 + (b == 7001)];",
            "suspect",
        ),
    ],
)
def test_what_the_optimiser_deletes_is_found_in_a_middle_block(body, kind):
    out = gpulab.zeros(LARGE * THREADS)
    kernel = gpulab.kernel(
        f"__global__ void k(float* out) {{ int t = threadIdx.x, b = blockIdx.x, i = b * 128 + t; {body} }}"
    )
    with gpulab.trace() as trace:
        kernel[LARGE, THREADS](out)
    assert [finding.kind for finding in trace.findings] == [kind] and "block 7001" in trace.findings[0].message


# Each adds up its blocks' numbers, and is a race if the one block leaves out FENCE.
HANDOVERS = {
    "a lock": "if (!t) { while (atomicCAS(flags, 0, 1)) {} __threadfence(); *total += b; FENCE atomicExch(flags, 0); }",
    "a chain of flags": "if (!t) { while (b && !seen[b - 1]) {} __threadfence(); parts[b] = b + (b ? parts[b - 1] : 0);"
    "if (b == gridDim.x - 1) *total = parts[b]; FENCE seen[b] = 1; }",
    "the last block": "__shared__ bool last; if (t == 5) parts[b] = b; __syncthreads();"
    "if (!t) { FENCE last = atomicAdd(flags, 1) == gridDim.x - 1; } __syncthreads();"
    "if (last) for (int j = t; j < gridDim.x; j += 128) atomicAdd(total, parts[j]);",
}


@pytest.mark.parametrize("name", HANDOVERS)
def test_a_handover_is_accused_only_where_one_block_has_no_fence(name):
    kernel = gpulab.kernel(f"""__global__ void k(int* flags, int* parts, int* total, int unfenced) {{
        int t = threadIdx.x, b = blockIdx.x; volatile int* seen = flags;
        {HANDOVERS[name].replace("FENCE", "if (b != unfenced) __threadfence();")}
    }}""")

    def launch(unfenced):
        flags, parts, total = (np.zeros(LARGE, np.int32) for _ in range(3))
        kernel[LARGE, THREADS](flags, parts, total, unfenced)
        return total[0]

    assert launch(-1) == sum(range(LARGE))
    assert {kind for kind, _ in faults_in(lambda: launch(20_000))} == {"race"}


LOCK, UNLOCK = "while (atomicCAS(z, 0, 1)) {} __threadfence();", "__threadfence(); atomicExch(z, 0);"
TICKET = "if (!t && atomicAdd(z, 1) == gridDim.x - 1) for (int j = 0; j < gridDim.x; ++j)\nz[1] += a[64 * j + 40];"
# Each is correct unless BAD, with some words of its race.
SLIPS = {
    "the wrong lock": (
        "z += 2 * BAD; if (!t) {" + LOCK + "\n*a += 1;\n" + UNLOCK + "}",
        "nothing to settle",
    ),
    "a lock opened too soon": (
        "if (!t) {" + LOCK + "if (BAD) atomicExch(z, 0);\n*a += 1;\n__threadfence(); if (!BAD) atomicExch(z, 0); }",
        "needs __threadfence()",
    ),
    "lanes that do not wait for their lock": (
        "if (t < 32) { if (!t) {" + LOCK + "} if (!BAD) __syncwarp();\na[t] += 1;\n"
        "__syncwarp(); if (!t) {" + UNLOCK + "} }",
        "lose updates",
    ),
    "an update beside the lock": (
        "if (!t) { if (BAD) *a += 1;\n" + LOCK + "*a += 2;" + UNLOCK + "}",
        "nothing to settle",
    ),
    "a ticket before another warp's fence": (
        "a[i] = 1; __threadfence(); if (!BAD) __syncthreads();" + TICKET + "__syncthreads();",
        "needs __threadfence()",
    ),
    "a wrong index after an atomic on another word": (
        "int v = atomicAdd(z + 2, 1);\na[BAD && t == 9 ? i - 200 : i] = v + 1;\n"
        "__syncthreads(); __threadfence();" + TICKET,
        "share one index",
    ),
    "a wrong index between malloc and free": (
        "int* p = (int*)malloc(8); *p = i + 1;\na[BAD && t == 9 ? 5 : i] = *p;\nfree(p);",
        "share one index",
    ),
    "no warp barrier before a ticket": (
        "__shared__ int s[64]; s[t] = 0; __syncthreads(); s[t] = i; if (!BAD) __syncwarp();\n"
        "if (!t) a[i + 40] = s[1];\nif (!t) __threadfence();" + TICKET,
        "lanes of one warp",
    ),
    "a plain store among many blocks' atomics": (
        "if (BAD && !t) *a = 0;\natomicAdd(a, 1);",
        "atomically updates",
    ),
    "a load that the compiler takes out of its branch": (
        "__shared__ int s[64]; s[t] = i; __syncwarp(); int v = z[t];\nif (t == (BAD ? 40 : 0)) v += s[1];\na[i] = v;",
        "thread 40 of block 290 reads",
    ),
    "the same, in threads that run in groups": (
        "__shared__ int s[64]; s[t] = i; int v = z[t];\nif (t == 5 + BAD) v += s[5];\na[i] = v;",
        "thread 6 of block 290 reads",
    ),
}


@pytest.mark.parametrize("name", SLIPS)
def test_both_sides_find_a_slip_on_one_line_and_accuse_nothing_else(monkeypatch, name):
    monkeypatch.setattr(simulation, "SMALL_THREADS", 0)
    body, words = SLIPS[name]
    kernel = gpulab.kernel(f"""__global__ void k(int* a, int* z, int where) {{
        int t = threadIdx.x, i = blockIdx.x * 64 + t; bool BAD = blockIdx.x == where;
        {body}
    }}""")

    def launch(where):
        return lambda: kernel[300, 64](np.zeros(300 * 64, np.int32), np.zeros(64, np.int32), where)

    assert faults_in(launch(-1)) == faults_in(launch(-1), exact=True) == []
    with pytest.raises(gpulab.KernelError) as error:
        launch(290)()
    [finding] = error.value.findings
    assert words in finding.message and faults_in(launch(290), exact=True) == [("race", finding.source)]


def test_a_kernel_with_no_fence_at_all_is_told_of_fences(engine_alone):
    kernel = gpulab.kernel(
        "__global__ void k(int* a, int* z) { int t = threadIdx.x; a[blockIdx.x * 64 + t] = 1;"
        f"__syncthreads(); {TICKET} }}"
    )
    engine_alone()
    with pytest.raises(gpulab.KernelError, match="__threadfence"):
        kernel[8, 64](np.zeros(8 * 64, np.int32), np.zeros(2, np.int32))


def test_chunks_that_have_met_are_not_tried_again(engine_alone, monkeypatch):
    monkeypatch.setattr(engine, "BRIEF", 1)
    tries, usual = [], engine.Engine._try
    monkeypatch.setattr(engine.Engine, "_try", lambda *given: (tries.append(len(given[1])), usual(*given)))
    kernel = gpulab.kernel("__global__ void k(int* a) { a[threadIdx.x * gridDim.x + blockIdx.x] = 1; }")
    engine_alone()
    for _ in range(2):
        kernel[6, 32](np.zeros(6 * 32, np.int32))
    assert tries == [6, 1, 1]


def test_an_array_behind_a_pointer_is_counted_in_bytes_if_it_has_no_type():
    data = gpulab.zeros(64, np.uint8)
    kernel = gpulab.kernel("__global__ void k(int* table) { (*(int**)table)[5] = threadIdx.x; }")
    with pytest.raises(gpulab.KernelError, match="writes byte 20 of the array at"):
        kernel[1, 2](gpulab.to_device(np.uint64([data.data.ptr]).view(np.int32)))


def test_tensor_cores_spread_garbage_only_along_its_row(engine_alone):
    kernel = gpulab.kernel(
        """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(float* out, int rows, int apart) {
        __shared__ __align__(32) half a[16][16], b[16][16]; __shared__ __align__(32) float c[16][16];
        int t = threadIdx.x;
        for (int j = t; j < 256; j += 32) { b[0][j] = 1; if (j < 12 * 16) a[0][j] = 1; }
        __syncwarp();
        fragment<matrix_a, 16, 16, 16, half, row_major> fa; fragment<matrix_b, 16, 16, 16, half, row_major> fb;
        fragment<accumulator, 16, 16, 16, float> fc; fill_fragment(fc, 0);
        load_matrix_sync(fa, &a[0][0], 16); // garbage
        load_matrix_sync(fb, t == 7 && apart ? &a[0][0] : &b[0][0], 16); // apart
        mma_sync(fc, fa, fb, fc); store_matrix_sync(&c[0][0], fc, 16, mem_row_major);
        __syncwarp();
        for (int j = t; j < rows * 16; j += 32) out[j] = c[0][j];
    }""",
    )
    engine_alone()
    out = np.zeros(256, np.float32)
    kernel[1, 32](out, 12, 0)
    assert (out[:192] == 16).all()
    [(kind, source)] = faults_in(lambda: kernel[1, 32](out, 13, 0))
    assert kind == "uninitialized" and source.endswith("garbage")
    [(kind, source)] = faults_in(lambda: kernel[1, 32](out, 12, 1))
    assert kind == "barrier-divergence" and source.endswith("apart")


def test_a_structs_padding_may_be_garbage_but_not_its_fields(engine_alone):
    kernel = gpulab.kernel("""struct __align__(8) Pair { int key; char flag; };
    __global__ void k(Pair* out, int unset) {
        __shared__ Pair s[32];
        int t = threadIdx.x;
        s[t].key = t; if (t != unset) s[t].flag = 1;
        __syncthreads();
        ((long long*)out)[t] = ((long long*)s)[31 - t];
    }""")
    engine_alone()
    out = np.zeros(32, np.dtype([("key", "i4"), ("flag", "i1")], align=True))
    kernel[1, 32](out, -1)
    assert out["key"][0] == 31
    assert [kind for kind, _ in faults_in(lambda: kernel[1, 32](out, 4))] == ["uninitialized"]


def test_a_launch_that_starts_again_to_follow_garbage_does_its_work_once(engine_alone, capsys):
    kernel = gpulab.kernel("""__global__ void k(int* counts) {
        __shared__ volatile int never[32];
        counts[blockIdx.x] += 1;
        if (blockIdx.x % 6 == 1) printf("%d ", blockIdx.x);
        if (blockIdx.x == 7) never[0];
    }""")
    engine_alone()
    kernel[9, 1](counts := np.zeros(9, np.int32))
    assert (counts == 1).all() and capsys.readouterr().out == "1 7 "


def test_a_launch_leaves_alone_the_allocations_that_it_never_touches(engine_alone, monkeypatch):
    rows = [gpulab.zeros(32, np.int32) for _ in range(300)]
    table = gpulab.to_device(np.uint64([row.data.ptr for row in rows]).view(np.int32))
    kernel = gpulab.kernel("__global__ void k(int* rows, int v) { ((int**)rows)[v][threadIdx.x / (v / 9 + 1)] += v; }")
    prepared, usual = [], engine.CompiledLaunch.will_write
    monkeypatch.setattr(engine.CompiledLaunch, "will_write", lambda *both: (prepared.append(both[1]), usual(*both)))
    engine_alone()
    kernel[1, 32](table, 7)
    assert prepared == [rows[7].allocation] and (rows[7].get() == 7).all()
    assert [kind for kind, _ in faults_in(lambda: kernel[1, 32](table, 200))] == ["race"]


@pytest.mark.parametrize("side", ["interpreter", "engine"])
def test_lanes_meet_at_like_shuffles_in_the_arms_of_a_branch(engine_alone, side):
    kernel = gpulab.kernel("""__global__ void k(int* a, int* b) {
        int t = threadIdx.x;
        if (t % 2) { a[t] = __shfl_xor_sync(~0u, 100 + t, 1); a[32 + t] = __popc(__ballot_sync(~0u, t < 9)); }
        else { atomicAdd(b + t, __shfl_xor_sync(~0u, -t, 3)); atomicAdd(b + 32 + t, __popc(__ballot_sync(~0u, 1))); }
    }""")
    if side == "engine":
        engine_alone()
    kernel[1, 32](a := np.zeros(64, np.int32), b := np.zeros(64, np.int32))
    assert (a + b).tolist() == [-(t ^ 1) if t % 2 else 100 + (t ^ 3) for t in range(32)] + [20] * 32


@pytest.mark.parametrize(
    ("loop", "ends"),
    [
        ("while (j < n && !*(volatile int*)x) ++j;", True),
        ("for (int k = 0; k < n; ++k) j += 1 + x[(k + t) % 64];", True),
        ("for (int pass = 0; pass < 2 + x[0]; ++pass) for (int k = 0; k < n / 2; ++k) j += 1 + x[(k + t) % 64];", True),
        ("for (int k = 0; k < n; k += x[k % 64]) j += x[t];", False),
        ("while (!x[j % 64]) for (int k = 0; k < n / 50; ++k) j += x[(k + t) % 64];", False),
    ],
)
def test_a_loop_that_counts_its_way_to_its_end_is_not_stopped(monkeypatch, engine_alone, loop, ends):
    for name, value in {"PATIENCE": 2**22, "SLICE": 2**18, "SHORT_SLICE": 2**16, "QUIET_SLICES": 10}.items():
        monkeypatch.setattr(chunks, name, value)
    kernel = gpulab.kernel(f"""__global__ void k(int* x, int* out, int n) {{
        int t = threadIdx.x, j = 0; {loop} out[t] = j;
    }}""")
    engine_alone()
    out = np.zeros(32, np.int32)
    found = faults_in(lambda: kernel[1, 32](np.zeros(64, np.int32), out, 200_000))
    assert (found == [] and (out == 200_000).all()) if ends else [kind for kind, _ in found] == ["timeout"]


@pytest.mark.parametrize("side", ["interpreter", "engine"])
@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (
            "if (a[t] != 0) return;\nfor (int j = 1; j < 4; ++j) if (a[(t + j) % 64] < 0) a[(t + j) % 64] = 1;",
            "atomicCAS",
        ),
        ("if (t > a[1])\na[1] = t;", "atomicMax"),
        ("if (*a >= 0 && atomicAdd(a, 1) < 9) atomicAdd(a + 1, 1);", "the atomic returns"),
        ("if (a[4] >= 0 && atomicAdd(a + 4, 1) < 9) atomicAdd(a + 1, 1);", "the atomic returns"),
        ("for (int d = 32; d; d /= 2) if (t < d && a[t + d] != a[t]) a[t] = a[t + d] + t + d;", "barrier between each"),
    ],
)
def test_a_race_that_may_be_meant_gets_one_report_about_atomics(engine_alone, side, body, advice):
    if side == "engine":
        engine_alone()
    a = np.where(np.arange(64) % 4, -1 - np.arange(64), 0).astype(np.int32)
    with pytest.raises(gpulab.KernelError) as error:
        gpulab.kernel(f"__global__ void k(int* a) {{ int t = threadIdx.x;\n{body} }}")[1, 64](a)
    [finding] = error.value.findings
    assert advice in finding.message and ('allow("race")' in finding.message) == ("barrier" not in advice)
