"""The launches that estimates are held to. A job makes its arrays, and returns some ways to do it, by name."""

import random
from functools import cache, partial
from pathlib import Path

import numpy as np

import gpulab
from gpulab.core import Kernel
from gpusim.compile import CppKernel, CppModule

from . import in_python as py

JOBS = {}
KINDS = {}  # the names of the jobs of each kind
M = 2**20


def job(kind):
    def register(function):
        JOBS[function.__name__] = function
        KINDS.setdefault(kind, []).append(function.__name__)
        return function

    return register


def set_aside():
    """A third of each kind's jobs, drawn by lot. The model was built without a look at their times."""
    lot = random.Random(1)
    return {name for names in KINDS.values() for name in lot.sample(names, -(-len(names) // 3))}


@cache
def _module(file):
    return CppModule(Path(__file__).with_name(f"{file}.cu").read_text())


@cache
def _kernel(file, name):
    return Kernel(CppKernel(_module(file), name))


def launch(file, name, grid, block, *arguments):
    return partial(_kernel(file, name)[grid, block], *arguments)


streaming, grids, totals, arithmetic = (partial(launch, f) for f in ("streaming", "grids", "totals", "arithmetic"))


def floats(*shape, dtype=np.float32):
    """From 0 to 1. They repeat after a million or so, which saves time and changes no address."""
    return gpulab.to_device(np.resize(np.random.default_rng(0).random(M + 7).astype(dtype), shape))


def integers(size, below, dtype=np.int32):
    return gpulab.to_device(np.random.default_rng(1).integers(0, below, size, dtype))


def ints(*shape):
    return gpulab.zeros(shape, np.int32)


def covering(n, *block):
    return tuple(-(-n // side) for side in block), block


@job("streaming")
def vector_add():
    n = 32 * M
    arrays = floats(n), floats(n), gpulab.zeros(n)
    return {
        "one each": streaming("add", n // 256, 256, *arrays, n),
        "float4": streaming("add4", n // 1024, 256, *arrays, n),
        "grid-stride loop": streaming("add_loop", 1056, 256, *arrays, n),
        "chunks of 16": streaming("add_chunks", n // 4096, 256, *arrays, 16),
        "chunks of 256": streaming("add_chunks", n // 65536, 256, *arrays, 256),
    }


@job("streaming")
def saxpy():
    n = 50_000_000
    arguments = 0.5, floats(n), floats(n), n
    return {
        "one each": streaming("saxpy", -(-n // 512), 512, *arguments),
        "loop": streaming("saxpy_loop", 4096, 256, *arguments),
    }


@job("streaming")
def triad():
    n = 16 * M
    arguments = floats(n, dtype=float), floats(n, dtype=float), gpulab.zeros(n, float), n
    return {f"blocks of {block}": streaming("triad", n // block, block, *arguments) for block in (64, 1024)}


@job("streaming")
def strided_reads():
    n = 16 * M
    a, b = floats(n * 8), gpulab.zeros(n)
    return {f"stride {s}": streaming("read_strided", n // 256, 256, a, b, s) for s in (2, 4, 8)}


@job("streaming")
def far_reads():
    n = 4 * M
    a, b = floats(n * 64), gpulab.zeros(n)
    return {f"stride {s}": streaming("read_strided", n // 256, 256, a, b, s) for s in (17, 32, 64)}


@job("streaming")
def strided_writes():
    n = 8 * M
    a, b = floats(n), gpulab.zeros(n * 32)
    return {f"stride {s}": streaming("write_strided", n // 256, 256, a, b, s) for s in (3, 8, 32)}


@job("streaming")
def strided_updates():
    n = 16 * M
    a = floats(n * 16)
    return {f"stride {s}": streaming("update_strided", n // 256, 256, a, s) for s in (2, 5, 16)}


@job("streaming")
def wrapped_reads():
    n = 32 * M
    a, b = floats(n), gpulab.zeros(n)
    return {f"stride {s}": streaming("read_wrapped", n // 256, 256, a, b, s, n) for s in (1, 7, 1025)}


@job("streaming")
def plain_copies():
    n = 64 * M
    a, b = floats(n + 32), gpulab.zeros(n + 32)
    return {
        "aligned": streaming("shifted", n // 256, 256, a, b, 0),
        "off by one": streaming("shifted", n // 256, 256, a, b, 1),
        "reversed": streaming("reversed", n // 256, 256, a, b, n),
    }


@job("streaming")
def fill():
    n = 64 * M
    return {"one each": streaming("set", n // 512, 512, gpulab.zeros(n), 1)}


@job("streaming")
def invert():
    n = 128 * M
    a, b = gpulab.zeros(n, np.uint8), gpulab.zeros(n, np.uint8)
    a.fill(77)
    return {
        "bytes": streaming("invert_bytes", n // 256, 256, a, b),
        "words": streaming("invert_words", n // 1024, 256, a.view(np.uint32), b.view(np.uint32)),
    }


@job("streaming")
def grey():
    n = 32 * M
    arrays = integers(3 * n, 256, np.uint8), gpulab.zeros(n, np.uint8)
    return {
        "interleaved": streaming("grey", n // 512, 512, *arrays),
        "planes": streaming("grey_planes", n // 512, 512, *arrays, n),
    }


@job("streaming")
def particles():
    n = 8 * M
    p = floats(8 * n)
    return {
        "structs": streaming("move_structs", n // 256, 256, p),
        "arrays": streaming("move_arrays", n // 256, 256, p, n),
    }


@job("streaming")
def halves():
    n = 64 * M
    arrays = floats(n, dtype=np.float16), gpulab.zeros(n, np.float16)
    return {
        "half": streaming("scale_half", n // 256, 256, *arrays),
        "half2": streaming("scale_half2", n // 512, 256, *arrays),
    }


@job("streaming")
def matrix_add():
    n = 6000
    arguments = floats(n, n), floats(n, n), gpulab.zeros((n, n)), n
    return {
        "along rows": streaming("matadd", *covering(n, 16, 16), *arguments),
        "down columns, 16×16": streaming("matadd_down", *covering(n, 16, 16), *arguments),
        "down columns, 32×32": streaming("matadd_down", *covering(n, 32, 32), *arguments),
        "down columns, 256×1": streaming("matadd_down", *covering(n, 256, 1), *arguments),
    }


@job("streaming")
def matrix_add_in_python():
    n = 4096
    arrays = floats(n, n), floats(n, n), gpulab.zeros((n, n))
    return {
        "along rows": partial(py.matadd[covering(n, 32, 8)], *arrays),
        "down columns": partial(py.matadd_down[covering(n, 32, 8)], *arrays),
    }


@job("gathers")
def gather():
    n = 16 * M
    table, out = floats(64 * M), gpulab.zeros(n)
    indices = {f"from {size:,}": integers(n, size) for size in (4096, M, 64 * M)}
    indices["in order"] = gpulab.to_device(np.arange(n, dtype=np.int32))
    return {name: streaming("gather", n // 256, 256, table, index, out) for name, index in indices.items()}


@job("gathers")
def permute():
    n = 16 * M
    arrays = floats(n), gpulab.to_device(np.random.default_rng(2).permutation(n).astype(np.int32)), gpulab.zeros(n)
    return {name: streaming(name, n // 256, 256, *arrays) for name in ("gather", "scatter")}


@job("gathers")
def scatter():
    n = 8 * M
    a, out = floats(n), gpulab.zeros(64 * M)
    return {f"into {size:,}": streaming("scatter", n // 256, 256, a, integers(n, size), out) for size in (M, 64 * M)}


@job("gathers")
def embedding():
    n, width = M // 4, 128
    arrays = floats(M // 2, width), integers(n, M // 2), gpulab.zeros((n, width))
    return {
        "a thread a row": streaming("rows_by_thread", n // 128, 128, *arrays, width),
        "a block a row": streaming("rows_by_block", n, width, *arrays),
    }


@job("gathers")
def sparse_product():
    n, rng = M // 2, np.random.default_rng(3)
    start = np.append(0, rng.integers(8, 56, n).cumsum()).astype(np.int32)
    arrays = gpulab.to_device(start), integers(start[-1], n), floats(start[-1]), floats(n), gpulab.zeros(n)
    return {
        "a thread a row": streaming("sparse_by_thread", n // 256, 256, *arrays),
        "a warp a row": streaming("sparse_by_warp", n // 8, 256, *arrays),
    }


@job("gathers")
def chains():
    n = 32 * M
    links, out = integers(n, n), ints(M)
    return {
        "few and long": streaming("chase", 32, 128, links, out, 1024),
        "many and short": streaming("chase", M // 128, 128, links, out, 4),
    }


@job("gathers")
def binary_search():
    n, keys = 4 * M, np.random.default_rng(4).random(4 * M, np.float32)
    table, out = gpulab.to_device(np.linspace(0, 1, M, dtype=np.float32)), ints(n)
    return {
        name: streaming("search", n // 256, 256, table, M, gpulab.to_device(order), out)
        for name, order in (("random keys", keys), ("sorted keys", np.sort(keys)))
    }


@job("stencils")
def moving_sum():
    n = 32 * M
    arguments = floats(n), gpulab.zeros(n), n
    return {
        "global": grids("window", n // 256, 256, *arguments, 8),
        "shared": grids("window_shared", n // 256, 256, *arguments),
    }


@job("stencils")
def jacobi():
    n = 8192
    arguments = floats(n, n), gpulab.zeros((n, n)), n
    return {
        "32×8": grids("jacobi", *covering(n, 32, 8), *arguments),
        "8×8": grids("jacobi", *covering(n, 8, 8), *arguments),
        "256×1": grids("jacobi", *covering(n, 256, 1), *arguments),
        "down columns": grids("jacobi_down", *covering(n, 32, 8), *arguments),
    }


@job("stencils")
def jacobi_in_python():
    n = 5000
    arrays = floats(n, n), gpulab.zeros((n, n))
    return {f"{x}×{y}": partial(py.jacobi[covering(n, x, y)], *arrays) for x, y in ((16, 16), (2, 64))}


@job("stencils")
def heat():
    n = 384
    arguments = floats(n, n, n), gpulab.zeros((n, n, n)), n
    return {
        "8×8×8": grids("heat", *covering(n, 8, 8, 8), *arguments),
        "64×2×2": grids("heat", *covering(n, 64, 2, 2), *arguments),
        "marching": grids("heat_marching", *covering(n, 32, 4), *arguments),
    }


@job("stencils")
def blur():
    n = 4096
    a, b, shape = floats(n, n), gpulab.zeros((n, n)), covering(n, 16, 16)
    return {
        "guarded": grids("blur", *shape, a, floats(49), b, n, 3),
        "clamped": grids("blur_clamped", *shape, a, b, n),
        "shared": grids("blur_shared", *shape, a, b, n),
    }


@job("stencils")
def life():
    n = 4096
    arguments = integers(n * n, 2, np.uint8), gpulab.zeros(n * n, np.uint8), n
    return {f"{x}×{y}": grids("life", *covering(n, x, y), *arguments) for x, y in ((32, 8), (4, 4))}


@job("transposes")
def transpose():
    n = 8192
    arguments, tiles = (floats(n, n), gpulab.zeros((n, n)), n), (n // 32, n // 32)
    return {
        "reading rows": grids("transpose_reading_rows", *covering(n, 32, 8), *arguments),
        "writing rows": grids("transpose_writing_rows", *covering(n, 32, 8), *arguments),
        "tile": grids("transpose_tile", tiles, (32, 8), *arguments),
        "padded tile": grids("transpose_padded", tiles, (32, 8), *arguments),
        "one each": grids("transpose_one_each", tiles, (32, 32), *arguments),
    }


@job("transposes")
def transpose_shapes():
    n = 5120
    arguments = floats(n, n), gpulab.zeros((n, n)), n
    return {
        f"{way} rows, {x}×{y}": grids(f"transpose_{way}_rows", *covering(n, x, y), *arguments)
        for way in ("reading", "writing")
        for x, y in ((8, 32), (256, 1))
    }


@job("transposes")
def transpose_doubles():
    n = 4096
    arguments, tiles = (floats(n, n, dtype=float), gpulab.zeros((n, n), float), n), (n // 32, n // 32)
    return {
        "direct": grids("transpose_doubles", *covering(n, 16, 16), *arguments),
        "tile": grids("transpose_doubles_tile", tiles, (32, 8), *arguments),
        "padded tile": grids("transpose_doubles_padded", tiles, (32, 8), *arguments),
    }


@job("transposes")
def transpose_in_python():
    n = 4096
    arrays = floats(n, n), gpulab.zeros((n, n))
    return {k.name: partial(k[covering(n, 32, 32)], *arrays) for k in (py.transpose, py.transpose_padded)}


@job("reductions")
def block_sums():
    n = 64 * M
    a, out = floats(n), gpulab.zeros(n // 256)
    ways = {name: totals(f"sum_{name}", n // 256, 256, a, out) for name in ("modulo", "conflicts", "tree")}
    return ways | {"loop": totals("sum_loop", 1024, 256, a, out, n)}


@job("reductions")
def atomic_sums():
    n = 4 * M
    arrays = floats(n), gpulab.zeros(1)
    return {name: totals(f"sum_{name}", n // 256, 256, *arrays) for name in ("atomic", "warps", "shared_atomic")}


@job("reductions")
def dot():
    n = 32 * M
    arrays = floats(n), floats(n), gpulab.zeros(1)
    return {
        "trees of 128": totals("dot_tree", n // 128, 128, *arrays),
        "trees of 1024": totals("dot_tree", n // 1024, 1024, *arrays),
        "loop": totals("dot_loop", 528, 512, *arrays, n),
    }


@job("reductions")
def sums_of_lines():
    n = 8192
    arguments = floats(n, n), gpulab.zeros(n), n
    return {
        "a thread a row": totals("row_sums_by_thread", n // 128, 128, *arguments),
        "a block a row": totals("row_sums_by_block", n, 256, *arguments),
        "a thread a column": totals("column_sums", n // 128, 128, *arguments),
    }


@job("reductions")
def softmax():
    rows, n = 32768, 1024
    arguments = floats(rows, n), gpulab.zeros((rows, n)), n
    return {
        "a warp a row": totals("softmax_by_warp", rows // 8, 256, *arguments),
        "a thread a row": totals("softmax_by_thread", rows // 128, 128, *arguments),
    }


@job("reductions")
def scan():
    n = 32 * M
    arrays = floats(n), gpulab.zeros(n)
    return {name: totals(f"scan_{name}", n // 512, 512, *arrays) for name in ("shared", "shuffles")}


@job("reductions")
def sum_in_python():
    n = 64 * M
    arrays = floats(n), gpulab.zeros(1)
    return {f"{blocks:,} blocks": partial(py.sum_tree[blocks, 256], *arrays) for blocks in (64, 2048, n // 256)}


@job("histograms")
def histogram():
    n = 32 * M
    a, bins = integers(n, 256), ints(256)
    return {
        "global": totals("histogram", n // 256, 256, a, bins),
        "private": totals("histogram_private", 1056, 256, a, bins, n),
        "private, one each": totals("histogram_private", n // 256, 256, a, bins, n),
        "private floats": totals("histogram_private_floats", 1056, 256, a, gpulab.zeros(256), n),
    }


@job("histograms")
def numbers_of_bins():
    n = 8 * M
    return {f"{k:,} bins": totals("histogram", n // 256, 256, integers(n, k), ints(k)) for k in (8, 4096, M, 32 * M)}


@job("histograms")
def skewed_bytes():
    n = 64 * M
    block = np.minimum(np.random.default_rng(5).exponential(12, M + 7), 255).astype(np.uint8)
    a, bins = gpulab.to_device(np.resize(block, n)), ints(256)
    return {
        "global": totals("histogram_bytes", n // 256, 256, a, bins),
        "private": totals("histogram_bytes_private", 528, 256, a, bins, n),
    }


@job("histograms")
def weighted_bins():
    n = 8 * M
    weights = floats(n)
    return {
        f"{k:,} bins": totals("histogram_weighted", n // 256, 256, integers(n, k), weights, gpulab.zeros(k))
        for k in (64, 65536)
    }


@job("histograms")
def compaction():
    n = 32 * M
    arrays = floats(n), gpulab.zeros(n), gpulab.zeros(1, np.uint32)
    return {f"above {limit}": totals("keep_large", n // 256, 256, *arrays, limit, n) for limit in (0.5, 0.995)}


@job("histograms")
def histogram_in_python():
    n = 8 * M
    a = floats(n)
    return {f"{k:,} bins": partial(py.histogram[n // 256, 256], a, ints(k)) for k in (100, 10000)}


def _matrices(n, dtype=np.float32):
    return floats(n, n, dtype=dtype), floats(n, n, dtype=dtype), gpulab.zeros((n, n), dtype)


@job("products")
def naive_products():
    n = 2048
    arguments = *_matrices(n), n
    return {
        "16×16": totals("product", *covering(n, 16, 16), *arguments),
        "32×32": totals("product", *covering(n, 32, 32), *arguments),
        "down columns": totals("product_down", *covering(n, 32, 32), *arguments),
        "flat": totals("product_flat", n * n // 256, 256, *arguments),
        "in place": totals("product_in_place", *covering(n, 16, 16), *arguments),
    }


@job("products")
def tiled_products():
    n = 2048
    arguments = *_matrices(n), n
    ways = {f"tiles of {t}": totals(f"tiles{t}", *covering(n, t, t), *arguments) for t in (8, 16, 32)}
    return ways | {"B turned": totals("tiles_turned", *covering(n, 32, 32), *arguments)}


@job("products")
def ragged_products():
    n = 1000
    arrays = _matrices(n)
    return {
        "naive, 8×8": totals("product", *covering(n, 8, 8), *arrays, n),
        "down columns": totals("product_down", *covering(n, 16, 16), *arrays, n),
        **{method: partial(gpulab.matmul, *arrays[:2], method, arrays[2]) for method in ("tiled", "coarsened", "wide")},
    }


@job("products")
def products_of_doubles():
    n = 1536
    arguments = *_matrices(n, float), n
    return {name: totals(name, *covering(n, 16, 16), *arguments) for name in ("product_doubles", "tiles_doubles")}


@job("products")
def ladder():
    a, b, c = _matrices(4096)
    methods = "naive", "tiled", "coarsened", "outer", "wide", "warptiled", "pipelined"
    return {method: partial(gpulab.matmul, a, b, method, c) for method in methods}


@job("products")
def register_tiles():
    a, b, c = _matrices(3072)
    shapes = (32, 2), (64, 4), (64, 8), (128, 4)
    rungs = (gpulab.rung("outer", BM=block, BN=block, TM=thread, TN=thread) for block, thread in shapes)
    return {str(rung): partial(gpulab.matmul, a, b, rung, c) for rung in rungs}


@job("products")
def tensor_cores():
    a, b, c = _matrices(4096, np.float16)
    return {method: partial(gpulab.matmul, a, b, method, c) for method in ("wmma", "ldmatrix", "mma")}


@job("products")
def products_in_python():
    n = 1536
    arrays = _matrices(n)
    kernels = py.product, py.product_in_float64, py.product_tiled
    return {k.name: partial(k[covering(n, 16, 16)], *arrays) for k in kernels}


@job("products")
def matrix_by_vector():
    n = 8000
    arguments = floats(n, n), floats(n), gpulab.zeros(n), n
    return {
        "a thread a row": totals("matvec_by_thread", n // 64, 64, *arguments),
        "a warp a row": totals("matvec_by_warp", n // 4, 128, *arguments),
    }


@job("arithmetic")
def logistic():
    a = floats(4 * M)
    return {kind: arithmetic(f"logistic_{kind}", M // 64, 256, a, 500) for kind in ("floats", "doubles", "mixed")}


@job("arithmetic")
def waves():
    arrays = floats(4 * M), gpulab.zeros(4 * M)
    return {name: arithmetic(name, M // 64, 256, *arrays, 40) for name in ("waves", "waves_fast", "waves_doubles")}


@job("arithmetic")
def newton():
    arrays = floats(4 * M), gpulab.zeros(4 * M)
    return {kind: arithmetic(f"newton_{kind}", M // 64, 256, *arrays, 50) for kind in ("floats", "doubles")}


@job("arithmetic")
def hashes():
    out = gpulab.zeros(4 * M, np.uint32)
    return {
        "shifts": arithmetic("hash", M // 64, 256, out, 200),
        "modulo": arithmetic("hash_modulo", M // 64, 256, out, 200, 1_000_003),
        "64-bit modulo": arithmetic("hash_wide", M // 64, 256, out, 200, 2**61 - 1),
    }


@job("arithmetic")
def gravity():
    n = 65536
    arguments = floats(n, 4), gpulab.zeros(n), n
    return {name: arithmetic(name, n // 256, 256, *arguments) for name in ("gravity", "gravity_shared")}


@job("arithmetic")
def options():
    n = 32 * M
    return {"one each": arithmetic("options", n // 256, 256, floats(n), floats(n), gpulab.zeros(n))}


@job("arithmetic")
def bell_curves():
    arguments = floats(8 * M), gpulab.zeros(8 * M), 32
    return {k.name: partial(k[M // 32, 256], *arguments) for k in (py.bell_curves, py.bell_curves_float32)}


@job("arithmetic")
def constant_table():
    out = gpulab.zeros(M)
    return {f"spread {spread}": arithmetic("look_up", M // 256, 256, out, spread, 512) for spread in (0, 1)}


@job("arithmetic")
def banks():
    out = gpulab.zeros(M)
    return {f"stride {stride}": arithmetic("walk_banks", M // 256, 256, out, stride, 1000) for stride in (1, 4, 32)}


@job("divergence")
def mandelbrot():
    n = 4096
    arguments = ints(n, n), n, 256
    return {
        "floats": arithmetic("mandelbrot", *covering(n, 16, 16), *arguments),
        "doubles": arithmetic("mandelbrot_doubles", *covering(n, 16, 16), *arguments),
    }


@job("divergence")
def collatz():
    return {"one each": arithmetic("collatz", M // 64, 256, ints(4 * M))}


@job("divergence")
def four_ways():
    a = floats(4 * M)
    return {f"groups of {group}": arithmetic("four_ways", M // 64, 256, a, group, 400) for group in (1, 16, 32)}


@job("divergence")
def uneven_loops():
    n = 4 * M
    a, turns = floats(n), np.random.default_rng(6).exponential(150, n).astype(np.int32)
    return {
        name: arithmetic("given_turns", n // 256, 256, gpulab.to_device(order), a)
        for name, order in (("mixed", turns), ("sorted", np.sort(turns)))
    }


@job("divergence")
def rare_work():
    n = 16 * M
    arrays = floats(n), gpulab.zeros(n)
    return {f"below {limit}": arithmetic("rare_work", n // 256, 256, *arrays, limit) for limit in (0.002, 0.1)}


@job("divergence")
def triangle():
    n = 65536
    return {"one each": arithmetic("smaller_before", n // 256, 256, floats(n), ints(n))}


@job("divergence")
def insertion_sort():
    n = 2 * M
    return {"local arrays": arithmetic("sort_own", n // 256, 256, floats(16 * n), gpulab.zeros(n), n)}


@job("launch shapes")
def small_blocks():
    n = 16 * M
    arguments = floats(n), floats(n), gpulab.zeros(n), n
    return {f"blocks of {b}": streaming("add", -(-n // b), b, *arguments) for b in (1, 8, 32, 100)}


@job("launch shapes")
def few_blocks():
    n = 16 * M
    arguments = floats(n), floats(n), gpulab.zeros(n), n
    shapes = (1, 256), (1, 1024), (16, 256), (132, 64), (133, 1024)
    return {f"{grid} of {block}": streaming("add_loop", grid, block, *arguments) for grid, block in shapes}


@job("launch shapes")
def lone_threads():
    n = M // 2
    arguments = floats(n), gpulab.zeros(1), n
    return {f"{grid} of {block}": totals("sum_loop", grid, block, *arguments) for grid, block in ((1, 32), (4, 64))}


@job("launch shapes")
def one_thread():
    n = M // 8
    arguments = floats(n), floats(n), gpulab.zeros(n), n
    return {f"{grid} of 1": streaming("add_loop", grid, 1, *arguments) for grid in (1, 64)}


@job("launch shapes")
def darts():
    hits, shapes = ints(M), ((32, 32), (140, 1024), (8192, 16), (4096, 256))
    return {f"{g} of {b}": arithmetic("darts", g, b, hits, 2**28 // (g * b)) for g, b in shapes}


@job("launch shapes")
def few_blocks_in_python():
    arrays = floats(32 * M), gpulab.zeros(32 * M)
    return {f"{g} of {b}": partial(py.scale_loop[g, b], *arrays) for g, b in ((8, 128), (256, 32), (1024, 256))}
