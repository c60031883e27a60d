"""The host's side of each kind of rung: its grid, and what it takes in place of plain matrices."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core import CppKernel, CppModule, Kernel, address, allocate, device
from .sources import text_of

SIDE, STRIP = 64, 8  # as in hopper.cuh and halves.cu
MAP = np.dtype([("words", np.uint64, 16)])


class Built(NamedTuple):
    """A rung's kernel, and the launch that its constants ask for."""

    kernel: Kernel
    x: int  # a block's threads
    y: int
    columns: int  # a block's tile of C
    rows: int
    shared: int  # dynamic, in bytes
    cluster: int = 1

    def for_each_tile(self, m: int, n: int) -> Callable[..., None]:
        return self.kernel[(-(-n // self.columns), -(-m // self.rows)), (self.x, self.y), 0, self.shared]

    def for_each_sm(self, m: int, n: int) -> Callable[..., None]:
        tiles = -(-n // self.columns) * -(-m // (self.rows * self.cluster))
        waves = -(-tiles // ((device().sm_count or 0) // self.cluster))
        clusters = -(-tiles // waves)  # more would need as many waves, and measure slower
        return self.kernel[clusters * self.cluster, (self.x, self.y), 0, self.shared]


def plainly(built: Built, a: Any, b: Any, c: Any) -> None:
    built.for_each_tile(*c.shape)(a, b, c, *c.shape, len(b))


def with_maps(built: Built, a: Any, b: Any, c: Any) -> None:
    built.for_each_tile(*c.shape)(_map(a), _map(b), c, *c.shape, len(b))


def persistently(built: Built, a: Any, b: Any, c: Any) -> None:
    built.for_each_sm(*c.shape)(_map(a), _map(b), _map(c), c, *c.shape, len(b))


def in_halves(built: Built, a: Any, b: Any, c: Any) -> None:
    parts = [*cut_rows(a), *cut_columns(b)]  # held until the launch, since a map does not keep its matrix alive
    built.for_each_sm(*c.shape)(*(_map(part) if part.ndim == 2 else part for part in parts), c, *c.shape, len(b))


def cut_rows(a: Any) -> tuple[Any, Any, Any]:
    """The high parts, the low parts, and a power for each row."""
    (m, k), high, low = a.shape, allocate(a.shape, np.float16), allocate(a.shape, np.float16)
    powers = allocate(m, np.int32)
    _halves()["cut_rows"][m, min(512, k // 4)](a, high, low, powers, k // 4)
    return high, low, powers


def cut_columns(b: Any) -> tuple[Any, Any, Any]:
    (k, n), high, low = b.shape, allocate(b.shape, np.float16), allocate(b.shape, np.float16)
    powers = allocate(n, np.int32)
    _halves()["cut_columns"][-(-n // (4 * STRIP)), (STRIP, min(k, 1024 // STRIP))](b, high, low, powers, k, n // 4)
    return high, low, powers


@cache
def _halves() -> dict[str, Kernel]:
    module = CppModule(text_of("halves"))
    return {name: Kernel(CppKernel(module, name)) for name in module.entries}


def _map(matrix: Any) -> np.void:
    """What TMA needs to know to move a float16 matrix in swizzled squares. Columns come before rows."""
    import cupy
    from cuda.bindings import driver

    cupy.cuda.Device().use()  # a new thread has no context until it asks for one
    rows, columns = matrix.shape
    status, description = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        2,
        address(matrix),
        [driver.cuuint64_t(columns), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(columns * matrix.itemsize)],
        [driver.cuuint32_t(SIDE)] * 2,
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The driver cannot describe a matrix of shape {matrix.shape} for TMA: {status.name}.")
    return np.frombuffer(ctypes.string_at(description.getPtr(), MAP.itemsize), MAP)[0]
