"""The benchmark of convolution.cu: a general 5×5 filter, against a device copy of the picture."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulab import empty, kernel, source

DTYPE, BASELINE, GIBIBYTES = "float32", "Copy", 2
SHAPE = (8192, 8192)
RADIUS, TILE_COLS, TILE_ROWS, STRIP = 2, 128, 32, 16  # as in convolution.cu
WIDTH = 2 * RADIUS + 1
CHECKED_ROWS = 256  # at the top, and again at the bottom, since all of them in float64 would need much memory


def work(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape), 2 * 4 * math.prod(shape)


def launch(picture: Any, weights: Any, out: Any) -> Callable[[], object]:
    """The weights go into constant memory now, once, as they would for the frames of a film."""
    convolution, (rows, cols) = kernel(source("convolution")), picture.shape
    convolution.variable("WEIGHTS").set(weights)
    grid, block = (-(-cols // TILE_COLS), -(-rows // TILE_ROWS)), (TILE_COLS, TILE_ROWS // STRIP)
    return partial(convolution[grid, block], picture, out, rows, cols)


def on_gpu(shape: tuple[int, ...]) -> tuple[Callable[[], object], Callable[[], object], list[tuple[Any, Any, Any]]]:
    import cupy

    rng, (rows, cols) = cupy.random.default_rng(), shape
    picture, weights = rng.standard_normal(shape, np.float32), rng.standard_normal((WIDTH, WIDTH), np.float32)
    out = empty(shape)
    call = launch(picture, weights, out)
    call()

    checked = cupy.asarray([row for row in range(rows) if min(row, rows - 1 - row) < CHECKED_ROWS])
    padded, exact, scale = cupy.pad(picture, RADIUS), 0, 0
    for (i, j), weight in np.ndenumerate(weights.get()):
        term = float(weight) * padded[checked + i][:, j : j + cols].astype(np.float64)
        exact, scale = exact + term, scale + abs(term)
    allowed = WIDTH**2 * float(np.finfo(np.float32).eps) / 2 * scale  # half a last place for each addition
    return call, partial(cupy.copyto, out, picture), [(out[checked], exact, allowed)]
