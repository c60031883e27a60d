"""The benchmark of add.cu, against a device copy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpulab import empty, kernel, source
from gpulab.core import allocate

DTYPE, BASELINE, GIBIBYTES = "float32", "Copy", 0
THREADS = 256  # as in add.cu
CHUNK = 2**24  # the elements that are checked at a time, since all of them in float64 would need much memory
Call = Callable[[], object]


def work(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape), 3 * 4 * math.prod(shape)


def launch(a: Any, b: Any, out: Any) -> Call:
    return partial(kernel(source("add"))[-(-a.size // (4 * THREADS)), THREADS], a, b, out, a.size)


def for_estimate(shape: tuple[int, ...]) -> Call:
    return launch(*(allocate(math.prod(shape), DTYPE) for _ in range(3)))


def on_gpu(shape: tuple[int, ...]) -> tuple[Call, Call, Iterator[tuple[Any, Any, Any]]]:
    import cupy

    size, rng = math.prod(shape), cupy.random.default_rng()
    a, b, out = rng.random(size, np.float32), rng.random(size, np.float32), empty(size)
    call = launch(a, b, out)
    call()

    def checked(chunk: slice) -> tuple[Any, Any, Any]:
        exact = a[chunk].astype(np.float64) + b[chunk]
        return out[chunk], exact, float(np.finfo(np.float32).eps) * exact

    chunks = (slice(first, first + CHUNK) for first in range(0, size, CHUNK))
    return call, partial(cupy.copyto, out, a), map(checked, chunks)
