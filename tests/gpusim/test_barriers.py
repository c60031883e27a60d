"""Grid barriers, named barriers and mbarriers order what they should and no more, on the interpreter and the engine."""

import json
import re
from dataclasses import asdict

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab.core import simulating
from gpusim.compile import CppKernel

# One kernel holds many cases, since each build takes a second or two. A finding must be on a line that names its case.
BARRIERS = """
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>
#define SYNC(id, n) asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(n) : "memory")
#define ARRIVE(id, n) asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(n) : "memory")
#define WAIT(bar, token) while (!__mbarrier_test_wait(bar, token)) {}
#define PARITY(bar, parity) asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity.b64 p, [%0], %1;" \\
    "@!p bra again; }" :: "l"(bar), "r"(int(parity)) : "memory")
enum { CASES };
__global__ void k(const int* in, int* out, int mode) {
    __shared__ int tile[128];
    __shared__ __mbarrier_t bars[2];
    int t = threadIdx.x, v = 0;
    __mbarrier_t* bar = bars;
    if (mode < named) {
        if (t == 0) __mbarrier_init(bar + 1, 64);
        int count = mode == too_high ? 129 : mode == too_low ? 96 : mode == no_count ? 0 : 128;
        if (t == 0 && mode != no_init) __mbarrier_init(bar, count);  // no_count
        if (mode != early_use) __syncthreads();
        __pipeline_memcpy_async(tile + t, in + t, 4);  // no_wait own_copy ignored_test not_attached
        if (mode != not_attached) __pipeline_arrive_on(bar);  // no_init early_use
        if (mode == no_wait) { __syncthreads(); v = tile[127 - t]; }
        auto token = __mbarrier_arrive(bar);
        if (mode == ignored_test) __mbarrier_test_wait(bar, token);
        if (mode == own_copy || mode == ignored_test) v = tile[t];
        WAIT(bar, token);  // too_high
        v += tile[127 - t];
        token = __mbarrier_arrive(bar);
        if (mode != no_second_wait) WAIT(bar, token);  // too_low
        if (t < 64) {
            if (mode == late_write) __mbarrier_arrive(bar + 1);
            tile[t] = 2 * t;  // no_second_wait late_write
            if (mode != late_write) __mbarrier_arrive(bar + 1);
        } else {
            PARITY(bar + (mode != wrong_barrier), mode == wrong_barrier || mode == wrong_parity);
            v += tile[t - 64];  // wrong_barrier late_write
        }
    } else if (mode == by_way_of_another) {
        if (t < 32) { tile[t] = t; ARRIVE(1, 64); }
        else if (t < 64) { SYNC(1, 64); ARRIVE(2, 64); }
        else if (t < 96) { SYNC(2, 64); v = tile[t - 64]; }
    } else if (mode == until_told) {
        volatile int* told = tile;
        if (t == 0) *told = 0;
        __syncthreads();
        if (t < 32) for (int i = 0; i < 40; i++) { if (i == 39) *told = 1; SYNC(1, 128); SYNC(2, 128); }
        else do { SYNC(1, 128); v = *told; SYNC(2, 128); } while (!v);
    } else {
        int count = mode == halves ? 64 : mode == ragged ? 100 : mode == unequal && t > 63 ? 96 : 128;
        tile[t] = in[t];
        if (mode != never_full || t < 96) SYNC(1 + (mode == split) * t % 2, count);  // ragged unequal never_full split
        v = tile[127 - t];  // halves
    }
    out[blockIdx.x * 128 + t] = v;
}"""
T = np.arange(128)
RIGHT = {
    "mbarrier": 127 - T + (T >= 64) * 2 * (T - 64),
    "named": 127 - T,
    "by_way_of_another": (T // 32 == 2) * (T - 64),
    "until_told": T >= 32,
}
WRONG = {  # the kind of a finding, and some of its words
    "too_high": ("deadlock", r"bars\[0\].*128 of the 129"),
    "too_low": ("deadlock", "64 of the 96"),
    "no_count": ("barrier", "a count of 0"),
    "no_init": ("barrier", "nothing has initialised"),
    "early_use": ("barrier", "nothing has initialised"),
    "no_wait": ("uninitialized", "before it is sure to have landed"),
    "own_copy": ("uninitialized", "before it is sure to have landed"),
    "ignored_test": ("uninitialized", "before it is sure to have landed"),
    "not_attached": ("uninitialized", "before it is sure to have landed"),
    "no_second_wait": ("race", "tile"),
    "late_write": ("race", "tile"),
    "wrong_barrier": ("race", "tile"),
    "wrong_parity": ("deadlock", "in phase 1"),
    "halves": ("race", "with the right count"),
    "ragged": ("barrier", "multiple of 32"),
    "unequal": ("barrier", "96 threads, while others are waiting there with a count of 128"),
    "never_full": ("deadlock", "128 threads, but only 96"),
    "split": ("barrier-divergence", "whole warps"),
}
FIRST_NAMED = list(WRONG).index("halves")
CASES = ["mbarrier", *list(WRONG)[:FIRST_NAMED], *list(RIGHT)[1:], *list(WRONG)[FIRST_NAMED:]]

GRID = """
#include <cooperative_groups.h>
__global__ void k(int* x, int steps, int skipped, int leaving) {
    auto grid = cooperative_groups::this_grid();
    int i = grid.thread_rank(), barrier = 0;
    x[i] = i;
    if (blockIdx.x == leaving) return;
    for (int step = 0; step < steps; step++) {
        if (barrier++ != skipped) grid.sync();
        int next = x[(i + blockDim.x) % grid.size()];
        if (barrier++ != skipped) grid.sync();
        x[i] = next + 1;
    }
}"""


@pytest.fixture(scope="module")
def barriers():
    return gpulab.kernel(BARRIERS.replace("CASES", ", ".join(CASES)))


@pytest.fixture(scope="module")
def rotate():
    return gpulab.kernel(GRID)


def found(kind, launch, *arguments):
    with pytest.raises(gpulab.KernelError) as error:
        launch(*arguments)
    return next(finding for finding in error.value.findings if finding.kind == kind)


@pytest.mark.parametrize("case", RIGHT)
def test_barriers_that_are_used_rightly(either, barriers, case):
    out = np.zeros((2, 128), np.int32)
    barriers[2, 128](T.astype(np.int32), out, CASES.index(case))
    assert (out == RIGHT[case]).all()


@pytest.mark.parametrize("case", WRONG)
def test_a_mistake_with_a_barrier_is_found_on_its_line(either, barriers, case):
    kind, words = WRONG[case]
    finding = found(kind, barriers[2, 128], T.astype(np.int32), np.zeros(256, np.int32), CASES.index(case))
    assert re.search(words, finding.message) and case in finding.source, finding


def test_a_fence_and_a_flag_hand_over_what_a_named_barrier_has_ordered(either):
    kernel = gpulab.kernel("""__global__ void k(int* flag, int* x, bool is_late) {
        int t = threadIdx.x;
        if (blockIdx.x == 1 && !is_late) x[t] = t;
        if (blockIdx.x == 0 && t == 0) while (!atomicAdd(flag, 0)) {}
        asm volatile("bar.sync 1, 64;" ::: "memory");
        if (blockIdx.x == 1 && is_late) x[t] = t;
        if (blockIdx.x == 1 && t == 0) { __threadfence(); atomicExch(flag, 1); }
        if (blockIdx.x == 0) x[64 + t] = x[63 - t];
    }""")
    kernel[2, 64](np.zeros(1, np.int32), x := np.zeros(128, np.int32), False)
    assert (x[64:] == 63 - T[:64]).all()
    assert "x[" in found("race", kernel[2, 64], np.zeros(1, np.int32), x, True).message


def test_a_grid_barrier_orders_all_blocks(either, rotate):
    rotate[20, 1024](x := np.zeros(20 * 1024, np.int32), 3, -1, -1)  # more than the interpreter runs in one batch
    assert (x == np.roll(np.arange(x.size), -3 * 1024) + 3).all()


@pytest.mark.parametrize("skipped", range(4))
def test_each_missing_grid_barrier_is_a_race(either, rotate, skipped):
    finding = found("race", rotate[3, 64], np.zeros(3 * 64, np.int32), 2, skipped, -1)
    assert "grid.sync() is probably missing" in finding.message
    assert json.dumps(asdict(finding))  # as the findings of a script are passed on


def test_a_block_that_leaves_before_a_grid_barrier(either, rotate):
    finding = found("deadlock", rotate[3, 64], np.zeros(3 * 64, np.int32), 1, -1, 1)
    assert "block 1 has exited" in finding.message and "grid.sync" in finding.source


def test_a_grid_barrier_needs_a_cooperative_launch(either, rotate, monkeypatch):
    monkeypatch.setattr(CppKernel, "is_cooperative", property(lambda kernel: False))  # as with <<<...>>>
    finding = found("trap", rotate[3, 64], np.zeros(3 * 64, np.int32), 1, -1, -1)
    assert "cudaLaunchCooperativeKernel" in finding.message and "grid.sync" in finding.source


def test_numbas_grid_barrier_works_for_as_many_blocks_as_numba_allows():
    @cuda.jit("void(int32[:, ::1])")
    def reverse_rows(rows):
        column, grid = cuda.grid(1), cuda.cg.this_grid()
        for row in range(1, rows.shape[0]):
            rows[row, column] = rows[row - 1, rows.shape[1] - 1 - column] + 1
            grid.sync()

    with simulating():
        [overload] = reverse_rows.overloads.values()
        most = overload.max_cooperative_grid_blocks(512)
        rows = np.zeros((4, most * 512), np.int32)
        rows[0] = np.arange(most * 512)
        reverse_rows[most, 512](on_device := cuda.to_device(rows))
        assert most > 132 and (on_device.copy_to_host()[3] == rows[0, ::-1] + 3).all()
        with pytest.raises(gpulab.KernelError, match=f"room for {most}"):
            reverse_rows[most + 1, 512](on_device)


def test_a_wait_for_the_clock_is_quick_and_overshoots_little(either):
    kernel = gpulab.kernel("""__global__ void k(long long* out, long long cycles) {
        long long start = out[0] = clock64();
        while (clock64() - start < cycles) {}
        out[1] = clock64();
        unsigned narrow = clock();
        while ((unsigned)clock() - narrow < 4000000000u) {}
    }""")
    first, second = np.zeros((2, 2), np.int64)
    for out in (first, second):
        kernel[1, 1](out, 10**9)
    assert 1 <= (first[1] - first[0]) / 10**9 < 1.05 and second[0] > first[1]


def test_a_cooperative_grid_must_fit_the_card(rotate):
    with simulating():
        rotate[2 * 132, 1024](x := np.zeros(3 * 132 * 1024, np.int32), 0, -1, -1)
        assert "room for 264" in found("launch", rotate[2 * 132 + 1, 1024], x, 0, -1, -1).message


def test_the_debugger_follows_a_thread_through_grid_barriers(rotate):
    with simulating(), gpulab.trace() as trace:
        rotate[3, 32](np.zeros(3 * 32, np.int32), 2, -1, -1)
    line = GRID.split("\n").index("        x[i] = next + 1;") + 1
    assert trace.watch("next", line, block=1, thread=5) == [69, 6]


def test_a_bit_field_that_was_set_is_not_garbage():
    """cuda::pipeline keeps its state so."""
    kernel = gpulab.kernel("""__global__ void k(int* out, bool given) {
        struct { bool first : 1, second : 1; } flags;
        flags.first = given;
        if (flags.first) *out = 1;
    }""")
    with simulating():
        kernel[1, 1](out := np.zeros(1, np.int32), True)
    assert out[0] == 1


def test_the_estimate_of_a_wait_for_the_clock_is_that_wait():
    kernel = gpulab.kernel("__global__ void k(long long cycles) { for (cycles += clock64(); clock64() < cycles;) {} }")
    with simulating():
        assert 0.009 < gpulab.estimate(lambda: kernel[1, 32](18_000_000)).seconds < 0.011
