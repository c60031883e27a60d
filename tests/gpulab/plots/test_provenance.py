"""Which inputs reach an output, exactly; and what the picture of that shows."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from numba import cuda, float32

import gpulab
from gpulab import plots
from gpulab.plots.canvas import BLUE, DARK, GREEN, ORANGE, PINK
from gpusim.analysis import last_writes
from gpusim.interpreter import dataflow, dynamic_slice, provenance

SOURCE = """
#include <cuda_pipeline_primitives.h>
#define T threadIdx.x
__global__ void blur(const float* x, float* out, int has_halo) {
    extern __shared__ float tile[];
    int top = blockIdx.y * 4 - 1, left = blockIdx.x * 4 - 1;
    for (int i = threadIdx.y * 4 + T; i < 36; i += 16) {
        int row = top + i / 6, col = left + i % 6;
        bool is_inside = row >= 0 && row < 12 && col >= 0 && col < 12;
        if (has_halo || (i / 6 % 5 && i % 6 % 5)) tile[i] = is_inside ? x[row * 12 + col] : 0;
    }
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 9; ++i) sum += tile[(threadIdx.y + i / 3) * 6 + T + i % 3];
    out[(top + 1 + threadIdx.y) * 12 + left + 1 + T] = sum;
}
__global__ void scan(const float* x, float* out, float* totals) {
    float value = x[blockIdx.x * blockDim.x + T];
    for (int gap = 1; gap < blockDim.x; gap *= 2) {
        float other = __shfl_up_sync(~0u, value, gap);
        if (T >= gap) value += other;
    }
    out[blockIdx.x * blockDim.x + T] = value;
    if (T == blockDim.x - 1) totals[blockIdx.x] = value;
}
__global__ void add(const float* offsets, float* out) {
    if (blockIdx.x) out[blockIdx.x * blockDim.x + T] += offsets[blockIdx.x - 1];
}
__global__ void copy(const float* x, float* out) { out[T] = x[T]; }
__global__ void chosen(const float* x, const int* where, float* out) {
    float a = x[T], b = x[T + 32], own[4];
    for (int i = 0; i < 4; ++i) own[i] = x[4 * T + i];
    out[T] = x[where[T]];
    out[32 + T] = where[T] > 15 ? a : b;
    out[64 + T] = own[where[T] % 4];
    out[96 + T] = where[T] > 15;
    float sum = 0;
    for (int i = 0; i < where[T]; i += 10) sum += x[i];
    out[128 + T] = sum;
}
__global__ void overwritten(const float* x, float* out) {
    __shared__ float cell[32];
    cell[T] = x[T];
    __syncthreads();
    float before = cell[31 - T];
    __syncthreads();
    if (T % 2) cell[T] = x[32 + T];
    __syncthreads();
    out[T] = before;
    out[32 + T] = cell[31 - T];
}
__global__ void atomics(const int* x, int* out) {
    int value = x[T];
    out[4 + T] = atomicAdd(&out[T % 2], value);
    atomicExch(&out[2], value);
    if (T < 3) for (int old = 0, seen = -1; old != seen;) seen = old, old = atomicCAS(&out[3], seen, seen + value);
    out[36 + T] = __reduce_add_sync(T < 8 ? 0xFF : ~0xFFu, value);
}
__global__ void wide(const float4* x, float4* out) {
    __shared__ float4 staged[32];
    __pipeline_memcpy_async(&staged[T], &x[T], 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    float4 four = staged[31 - T];
    out[T] = make_float4(four.w, four.x + four.y, 0, 0);
}
"""
KERNELS = {}


def cpp(name):
    if name not in KERNELS:
        KERNELS[name] = gpulab.kernel(SOURCE, name)
    return KERNELS[name]


def zeros(*shape, dtype=np.float32):
    """Equal values everywhere, so that nothing can be told from them."""
    return np.zeros(shape, dtype)


def traced(kernel, configuration, *arguments):
    with gpulab.trace() as trace:
        kernel[configuration](*arguments)
    return trace


def inputs(trace, element, array=None):
    """The flat indices of each array that were read and that no kernel had written."""
    found = {}
    for value in dynamic_slice(last_writes(trace.runs, trace.replays, element, array)[1]):
        if value.kind == "read" and not value.sources:
            found.setdefault("unwritten" if value.is_unwritten else value.label.name, set()).update(value.elements)
    return found


def window(rows, columns, width):
    return {row * width + column for row in rows for column in columns}


def cells(axes, colour):
    image = np.asarray(axes.images[0].get_array())
    return {index for index in np.ndindex(image.shape[:2]) if to_hex(image[index]).upper() == colour}


@gpulab.kernel
def blur(x, out, has_halo):
    tile = cuda.shared.array((6, 6), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    for y in range(ty, 6, 4):
        for z in range(tx, 6, 4):
            r, c = row - ty - 1 + y, col - tx - 1 + z
            if has_halo or (y % 5 and z % 5):
                tile[y, z] = x[r, c] if 0 <= r < 12 and 0 <= c < 12 else 0
    cuda.syncthreads()
    total = float32(0)
    for i in range(9):
        total += tile[ty + i // 3, tx + i % 3]
    out[row, col] = total


@pytest.fixture(params=["Numba", "C++"])
def blurred(request):
    kernel, shared = (blur, 0) if request.param == "Numba" else (cpp("blur"), 144)
    return lambda has_halo: traced(kernel, ((3, 3), (4, 4), 0, shared), zeros(12, 12), zeros(12, 12), has_halo)


def test_a_halo(blurred):
    trace = blurred(1)
    assert inputs(trace, (4, 7)) == {"x": window((3, 4, 5), (6, 7, 8), 12)}
    assert inputs(trace, (0, 0)) == {"x": window((0, 1), (0, 1), 12)}
    picture = plots.provenance(trace, (4, 0))
    image, tile, _ = picture.axes
    assert "6 elements of x" in picture.get_suptitle() and picture.png()
    assert (cells(image, ORANGE), cells(image, BLUE)) == ({(3, 0), (3, 1)}, {(4, 0), (4, 1), (5, 0), (5, 1)})
    assert (cells(tile, ORANGE), cells(tile, PINK)) == ({(0, 1), (0, 2)}, {(0, 0), (1, 0), (2, 0)})


def test_a_missing_halo_stands_out(blurred):
    trace = blurred(0)
    assert inputs(trace, (4, 4)) == {"x": window((4, 5), (4, 5), 12), "unwritten": {0, 1, 2, 6, 12}}
    picture = plots.provenance(trace, (4, 4))
    assert "5 cells that nobody wrote" in picture.get_suptitle()
    assert cells(picture.axes[1], DARK) == {(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)}


@gpulab.kernel
def tree(x, out):
    partial = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    partial[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    if t < 32:
        value = partial[t] + partial[t + 32]
        for step in range(5):
            value += cuda.shfl_down_sync(-1, value, 16 >> step)
            if t == 0:
                cuda.atomic.add(out, step, value)


def test_a_tree_through_shared_memory_shuffles_and_atomics():
    trace = traced(tree, (2, 64), zeros(128), zeros(5))
    for step in range(5):
        assert inputs(trace, step) == {"x": set(range(0, 128, 16 >> step)), "out": {step}}
    [axes] = plots.provenance(trace, 4).axes
    shuffles = [line.get_xdata().size for line in axes.lines if line.get_color() == GREEN]
    assert shuffles == [32, 16, 8, 4, 2]
    assert len(plots.provenance(trace, 4, view="arrays").axes) == 4


def test_values_are_followed_and_what_chose_them_is_not():
    trace = traced(cpp("chosen"), (1, 32), zeros(128), np.arange(32, dtype=np.int32)[::-1].copy(), zeros(5, 32))
    assert [inputs(trace, (row, 1)) for row in range(5)] == [
        {"x": {30}},
        {"x": {1}},
        {"x": {6}},
        {"where": {1}},
        {"x": {0, 10, 20}},
    ]
    assert [inputs(trace, (row, 31)) for row in (1, 4)] == [{"x": {63}}, {}]


def test_a_cell_holds_what_was_last_written_before_the_read():
    trace = traced(cpp("overwritten"), (1, 32), zeros(64), zeros(2, 32))
    assert [inputs(trace, element)["x"] for element in ((0, 0), (1, 0), (1, 1))] == [{31}, {63}, {30}]


def test_atomics_and_a_reduction_of_a_warp():
    trace = traced(cpp("atomics"), (1, 32), np.arange(1, 33, dtype=np.int32), zeros(68, dtype=np.int32))
    assert inputs(trace, 1) == {"x": set(range(1, 32, 2)), "out": {1}}
    assert inputs(trace, 4 + 6) == {"x": {0, 2, 4}, "out": {0}}
    assert [inputs(trace, element)["x"] for element in (2, 3, 36)] == [{31}, {0, 1, 2}, set(range(8))]


def test_vectors_and_asynchronous_copies_keep_their_elements_apart():
    trace = traced(cpp("wide"), (1, 32), zeros(128), zeros(128))
    assert [inputs(trace, element) for element in range(3)] == [{"x": {127}}, {"x": {124, 125}}, {}]


@cuda.jit(device=True)
def turned(value):
    small, large = cuda.shared.array(8, float32), cuda.shared.array(64, np.float64)
    t = cuda.threadIdx.x
    small[t], large[8 * t] = value, value
    cuda.syncthreads()
    return small[(t + 1) % 8] + large[8 * ((t + 2) % 8)]


def test_shared_arrays_without_names_are_kept_apart():
    @gpulab.kernel
    def turn(x, out):
        out[cuda.threadIdx.x] = turned(x[cuda.threadIdx.x])

    trace = traced(turn, (1, 8), zeros(8), zeros(8))
    assert inputs(trace, 3) == {"x": {4, 5}}
    marked = [cells(axes, BLUE) for axes in plots.provenance(trace, 3).axes[1:3]]
    assert sorted(marked, key=min) == [{(0, 4)}, {(0, 40)}]


def test_a_tiled_product_goes_tile_after_tile():
    with gpulab.trace() as trace:
        gpulab.matmul(zeros(20, 40), zeros(40, 20), "tiled")
    assert inputs(trace, (18, 3)) == {"a": window([18], range(40), 40), "b": window(range(40), [3], 20)}
    panels = [axes for axes in plots.provenance(trace, (18, 3)).axes if axes.get_title().startswith("a\n")]
    assert [cells(axes, BLUE) for axes in panels] == [{(18, k) for k in range(40)[s : s + 16]} for s in (0, 16, 32)]


@pytest.mark.parametrize("place", [np.asarray, gpulab.to_device])
def test_a_scan_of_three_launches(place):
    x, out, totals, offsets, spare = (place(zeros(size)) for size in (128, 128, 4, 4, 1))
    with gpulab.trace() as trace:
        cpp("scan")[4, 32](x, out, totals)
        cpp("scan")[1, 4](totals, offsets, spare)
        cpp("add")[4, 32](offsets, out)
    x.fill(1)  # the trace has its own copy
    for element in (5, 32, 77, 127):
        assert inputs(trace, element) == {"x": set(range(element + 1))}
    assert inputs(trace, 0, "totals") == {"x": set(range(128))}
    titles = [axes.get_title("left") for axes in plots.provenance(trace, 77).axes]
    assert titles == ["Launch 1: scan", "Launch 2: scan", "Launch 3: add"]


@pytest.mark.parametrize(("place", "value"), [(np.asarray, 1), (gpulab.to_device, 0)])
def test_the_host_breaks_the_chain_where_it_writes(place, value):
    first, middle, out = (place(zeros(32)) for _ in range(3))
    with gpulab.trace() as trace:
        cpp("copy")[1, 16](first, middle[16:])
        middle[20:].fill(value)
        cpp("copy")[1, 32](middle, out)
    assert [inputs(trace, element)["x"] for element in (15, 19, 20)] == [{15}, {3}, {20}]


def test_a_trace_keeps_only_its_latest_launches():
    x = gpulab.zeros(64)
    with gpulab.trace() as trace:
        for start in range(40):
            cpp("copy")[1, 1](x[start:], x[start + 1 :])
    assert len(trace.replays) == provenance.MAX_KEPT_LAUNCHES
    assert "nothing from before launch 9" in plots.provenance(trace, 0).get_suptitle()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((40,), ValueError, "no element 40"),
        ((-1,), ValueError, "no element -1"),
        (((1, 2),), ValueError, r"shape \(40,\)"),
        ((1.5,), TypeError, "whole numbers"),
        (("out",), TypeError, "whole numbers"),
        ((35,), ValueError, r"No thread wrote out\[35\]"),
        ((1, "x"), ValueError, "did not write x. They wrote out"),
        ((1, zeros(40)), TypeError, "by its name"),
        ((1, None, "graph"), ValueError, "view is"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        plots.provenance(traced(cpp("copy"), (1, 32), zeros(32), zeros(40)), *arguments)


def test_what_cannot_be_followed_is_refused(monkeypatch):
    def refused(words, trace, element=0):
        with pytest.raises(ValueError, match=words):
            plots.provenance(trace, element)

    copy = cpp("copy")
    refused("A fault stopped copy", traced(copy, (1, 32), zeros(8), zeros(32)))
    refused("more than 16 MiB", traced(copy, (1, 32), zeros(2**22), zeros(32)))
    refused("through a sample", traced(cpp("add"), (2**12 + 1, 512), zeros(2**12), zeros(2**21 + 512)))
    with gpulab.trace() as trace:
        gpulab.matmul(zeros(16, 16, dtype=np.float16), zeros(16, 16, dtype=np.float16), "wmma")
    refused("tensor cores", trace, (0, 0))
    trace = traced(cpp("scan"), (1, 32), zeros(32), zeros(32), zeros(1))
    monkeypatch.setattr(provenance, "MAX_SLICE", 10)
    refused("values lie behind", trace)
    monkeypatch.setattr(dataflow, "MAX_LINKS", 500)
    refused("too long to follow", trace)
