"""The fused attention of lesson 21, against the unfused form: two batched cuBLAS products, and CuPy between them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulab import empty, kernel, source

DTYPE, BASELINE, GIBIBYTES = "float32", "Unfused", 2
SHAPE = (16, 4096, 64)  # heads, tokens and width
WIDTH, QUERIES, THREADS = 64, 64, 128  # as in attention.cu
Call = Callable[[], object]


def work(shape: tuple[int, ...]) -> tuple[int, int]:
    """Two products, of which the mask leaves half; and four arrays."""
    return 2 * math.prod(shape) * shape[1], 4 * 4 * math.prod(shape)


def launch(q: Any, k: Any, v: Any, out: Any) -> Call:
    heads, n, _ = q.shape
    if any(array.shape != (heads, n, WIDTH) for array in (q, k, v, out)):
        raise ValueError(f"q, k, v and out must all have the shape {(heads, n, WIDTH)}: heads, tokens and width.")
    return partial(kernel(source("attention"))[heads * -(-n // QUERIES), THREADS], q, k, v, out, heads, n)


def on_gpu(shape: tuple[int, ...]) -> tuple[Call, Call, list[tuple[Any, Any, Any]]]:
    import cupy

    rng = cupy.random.default_rng()
    q, k, v = (rng.standard_normal(shape, np.float32) for _ in range(3))
    call = launch(q, k, v, out := empty(shape))
    call()

    # One head is enough to judge, and its scores in float64 take little memory.
    last_q, last_k, last_v = (array[-1].astype(np.float64) for array in (q, k, v))
    weights = cupy.exp(last_q @ last_k.T / WIDTH**0.5) * cupy.tri(shape[1])
    weights /= weights.sum(axis=1, keepdims=True)
    allowed = WIDTH * float(np.finfo(np.float32).eps) * (weights @ abs(last_v))  # a score is rounded WIDTH times
    return call, _unfused(q, k, v, empty(shape)), [(out[-1], weights @ last_v, allowed)]


def _unfused(q: Any, k: Any, v: Any, out: Any) -> Call:
    """The scale and the mask ride along with other passes, and the division is done on the small output."""
    import cupy

    heads, n, _ = q.shape
    scores, peaks, sums = empty((heads, n, n)), empty((heads, n, 1)), empty((heads, n, 1))
    keys = cupy.arange(n, dtype=np.int32)
    find_peaks = cupy.ReductionKernel(
        "float32 score, int32 query, int32 key",
        "float32 peak",
        "key <= query ? score : -3e38f",
        "fmaxf(a, b)",
        "peak = a",
        "-3e38f",
        "find_peaks",
    )
    make_terms = cupy.ElementwiseKernel(
        "float32 peak, int32 query, int32 key",
        "float32 score",
        f"score = key <= query ? expf((score - peak) * {WIDTH**-0.5}f) : 0",
        "make_terms",
    )

    def call() -> None:
        cupy.matmul(q, k.transpose(0, 2, 1), out=scores)
        find_peaks(scores, keys[:, None], keys, peaks, axis=2, keepdims=True)
        make_terms(peaks, keys[:, None], keys, scores)
        scores.sum(axis=2, out=sums, keepdims=True)
        cupy.matmul(scores, v, out=out)
        cupy.divide(out, sums, out=out)

    return call
