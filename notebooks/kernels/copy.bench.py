"""A copy within the device. add and sum are held against it, and it is the memory's ceiling in a roofline."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpulab import empty

DTYPE, BASELINE, GIBIBYTES = "float32", "Copy", 0
Call = Callable[[], object]


def work(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape), 2 * 4 * math.prod(shape)


def on_gpu(shape: tuple[int, ...]) -> tuple[Call, Call, list[tuple[Any, Any, Any]]]:
    import cupy

    size = math.prod(shape)
    copy = partial(cupy.copyto, empty(size), cupy.random.default_rng().random(size, np.float32))
    return copy, copy, []
