"""Branches, calls, barriers, warp-wide instructions and printing."""

from functools import cache

import numpy as np
import pytest
from numba import cuda, int32
from numpy.testing import assert_array_equal

import gpulab

compiled = cache(gpulab.kernel)
T = np.arange(64)
LANE, WARP_START = T % 32, T // 32 * 32
V = T * T % 23


def run(statements, preamble="", threads=64):
    """The `r` that each statement leaves in each thread of the second of two blocks."""
    body = "\n".join(
        f"{{ long long r = 0; {s}; out[{row} * blockDim.x + t] = r; }}" for row, s in enumerate(statements)
    )
    source = f"""{preamble}
    #define ALL 0xffffffffu
    __global__ void each(long long* out) {{
        int t = threadIdx.x, lane = t % 32, v = t * t % 23;
        out += blockIdx.x * {len(statements)} * blockDim.x;
        {body}
    }}"""
    out = np.zeros((2, len(statements), threads), np.int64)
    compiled(source)[2, threads](out)
    return dict(zip(statements, out[1], strict=True))


def assert_table(table, preamble="", threads=64):
    for statement, got in run(table, preamble, threads).items():
        assert_array_equal(got, np.broadcast_to(table[statement], 64)[:threads], statement)


def per_group(reduce, values, size=32):
    return reduce(values.reshape(-1, size), axis=1).repeat(size)


def ballot(condition):
    return per_group(np.sum, condition.astype(np.int64) << LANE)


def test_shuffles_votes_and_matches(build):
    table = {
        "r = __shfl_sync(ALL, v, 5)": V[WARP_START + 5],
        "r = __shfl_sync(ALL, v, lane + 1, 8)": V[T // 8 * 8 + (T + 1) % 8],
        "r = __shfl_up_sync(ALL, v, 3)": V[T - 3 * (LANE >= 3)],
        "r = __shfl_up_sync(ALL, v, 3, 16)": V[T - 3 * (T % 16 >= 3)],
        "r = __shfl_down_sync(ALL, v, 2, 4)": V[T + 2 * (T % 4 < 2)],
        "r = __shfl_xor_sync(ALL, v + 0.5, 9) * 2": 2 * V[T ^ 9] + 1,
        "r = __shfl_xor_sync(ALL, (long long)v << 40, 1)": V[T ^ 1] << 40,
        "r = __shfl_sync(ALL, 7, 0)": 7,
        "if (lane < 16) r = __shfl_xor_sync(0xffff, v, 1)": V[T ^ 1] * (LANE < 16),
        "r = __ballot_sync(ALL, v > 8)": ballot(V > 8),
        "r = __ballot_sync(lane < 8 ? 0xff : ~0xffu, 1) >> lane & 1": 1,
        "r = __any_sync(ALL, t == 40) + 2 * __all_sync(ALL, t < 40)": np.where(T < 32, 2, 1),
        "r = __match_any_sync(ALL, lane / 4)": 15 << LANE // 4 * 4,
        "int same; r = __match_all_sync(ALL, t / 48, &same); r += same": (T < 32) << 32,
        "r = __reduce_add_sync(ALL, v) + 1000 * __reduce_min_sync(ALL, -v)": per_group(np.sum, V) - 1000 * V.max(),
    }
    assert_table(table)


def test_counting_barriers_in_a_block_of_one_and_a_half_warps(build):
    table = {
        "r = __syncthreads_count(v > 8)": (V[:48] > 8).sum(),
        "r = !!__syncthreads_and(t < 48) + 2 * !!__syncthreads_and(t)": 1,
        "r = !!__syncthreads_or(t == 47) + 2 * !!__syncthreads_or(t == 48)": 1,
        "while (__syncthreads_or(r < t)) r++": 47,
    }
    assert_table(table, threads=48)


def test_cooperative_groups(build):
    preamble = """
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    #define TILE(n) cg::tiled_partition<n>(cg::this_thread_block())
    """
    table = {
        "__shared__ int s[64]; auto b = cg::this_thread_block(); s[b.thread_rank()] = v; b.sync(); r = s[63 - t]": V[
            ::-1
        ],
        "__shared__ int s[64]; s[t] = v; TILE(8).sync(); r = s[t ^ 7]": V[T ^ 7],
        "r = TILE(16).shfl(v, 3) + 100 * TILE(16).meta_group_rank()": V[T // 16 * 16 + 3] + T // 16 * 100,
        "r = cg::reduce(TILE(32), v, cg::plus<int>())": per_group(np.sum, V),
        "r = cg::reduce(TILE(8), (float)v, cg::greater<float>())": per_group(np.max, V, 8),
        "r = cg::this_grid().thread_rank() % 64": T,
        "if (v % 2) { auto g = cg::coalesced_threads(); r = g.shfl(v, 0) % 2; }": V % 2,
    }
    assert_table(table, preamble)


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def test_branches_loops_and_calls(build):
    preamble = """
    __device__ __noinline__ int steps(int n) { int s = 0; for (; n != 1; s++) n = n % 2 ? 3 * n + 1 : n / 2; return s; }
    __device__ __noinline__ void bump(long long* p, signed char by) { if (by < -9) return; *p += by + steps(2); }
    __device__ __noinline__ float2 pair(float x) { return make_float2(x, 2 * x); }
    """
    cases = " ".join(f"case {i}: r += steps({i + 1}); {'break;' * (i != 3)}" for i in range(12))
    table = {
        "r = steps(t + 1)": [collatz(t + 1) for t in T],
        "bump(&r, -v); bump(&r, 1)": np.where(V > 9, 2, 3 - V),
        "r = pair(v).y": 2 * V,
        f"switch (v) {{ {cases} default: r = -1; }}": [collatz(v + 1) + 5 * (v == 3) if v < 12 else -1 for v in V],
        "for (int i = 0; ; i++) { if (i % 2) continue; if (i > v) break; r++; }": V // 2 + 1,
        "for (int i = 0; i < 9; i++) for (int j = 0; j < 9; j++) { if (i * 9 + j == t) goto done; r++; } done:": T,
        "auto twice = [&](int x) { return x * 2 + t; }; r = twice(v)": 2 * V + T,
    }
    assert_table(table, preamble)


@cuda.jit(device=True)
def warp_sum(value):
    for step in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, step)
    return value


@gpulab.kernel
def python_together(a, out):
    t = cuda.threadIdx.x
    out[0, t] = warp_sum(a[t])
    out[1, t] = cuda.ballot_sync(0xFFFFFFFF, a[t] > 8) & 0xFFFFFFFF
    out[2, t] = cuda.syncthreads_count(int32(a[t] > 8))
    out[3, t] = cuda.match_any_sync(0xFFFFFFFF, cuda.laneid // 4) & 0xFFFFFFFF
    cuda.syncwarp()
    out[4, t] = out[3, t ^ 4]


def test_python_warps_and_barriers(build):
    out, matches = np.zeros((5, 64), np.int64), 15 << LANE // 4 * 4
    python_together[1, 64](V, out)
    assert_array_equal(out, [per_group(np.sum, V), ballot(V > 8), [(V > 8).sum()] * 64, matches, matches[T ^ 4]])


def test_printf(build, capsys):
    source = r"""__global__ void say(float x) {
        if (threadIdx.x == 1) printf("%d %5.2f %s %c %llu %#x %e %-3u| %*d 100%%\n",
            -7, x, "hi", 'A', 1ull << 40, 255, 1e3, 4, 3, 5);
        if (threadIdx.x == 1) printf("plain\n");
    }"""
    compiled(source)[1, 2](1.5)
    assert capsys.readouterr().out == "-7  1.50 hi A 1099511627776 0xff 1.000000e+03 4  |   5 100%\nplain\n"


@gpulab.kernel
def python_print(x):
    print("thread", cuda.threadIdx.x, x)


def test_python_print(build, capsys):
    python_print[1, 2](0.5)
    assert sorted(capsys.readouterr().out.splitlines()) == ["thread 0 0.500000", "thread 1 0.500000"]


ASSERTS = "__global__ void positive(int* a) {\n assert(a[threadIdx.x] > 0);\n a[threadIdx.x]++;\n}"


def test_an_assertion_that_holds(build):
    a = np.ones(4, np.int32)
    compiled(ASSERTS)[1, 4](a)
    assert (a == 2).all()


def test_an_assertion_that_fails_names_its_thread_and_line():
    with gpulab.trace(), pytest.raises(gpulab.SimulatorError, match="thread 2 of block 0 on line 2"):
        compiled(ASSERTS)[1, 4](np.array([1, 1, 0, 1], np.int32))
