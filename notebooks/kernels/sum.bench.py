"""The benchmark of sum.cu, against a device copy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulab import empty, kernel, source
from gpulab.core import allocate

DTYPE, BASELINE, GIBIBYTES = "float32", "Copy", 0
THREADS, CHUNK = 256, 8192  # of a block of sum.cu, and the elements that it adds
Call = Callable[[], object]


def work(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape), 4 * math.prod(shape)


def launch(x: Any, out: Any) -> Call:
    """Each call clears the result again, so that is part of its time."""
    add_up = kernel(source("sum"))[-(-x.size // CHUNK), THREADS]

    def call() -> None:
        out.fill(0)
        add_up(x, out, x.size)

    return call


def for_estimate(shape: tuple[int, ...]) -> Call:
    return launch(allocate(math.prod(shape), DTYPE), allocate(1, DTYPE))


def on_gpu(shape: tuple[int, ...]) -> tuple[Call, Call, list[tuple[Any, Any, Any]]]:
    import cupy

    size = math.prod(shape)
    x, out = cupy.random.default_rng().random(size, np.float32), empty(1)
    call = launch(x, out)
    call()
    exact = x.sum(dtype=np.float64)
    allowed = 4 * float(np.finfo(np.float32).eps) * np.sqrt(1 + size / CHUNK) * exact
    return call, partial(cupy.copyto, empty(size), x), [(out, exact, allowed)]
