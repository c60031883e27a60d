"""Tensor maps: what TMA needs to know to move a float16 matrix in swizzled squares."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

SIDE = 64  # as in hopper.cuh
SQUARE = SIDE, SIDE
MAP_BYTES = 128


def padded(columns: int) -> int:
    """The length to give a row of halves, as in halves.cu. TMA needs whole eights, and is fastest with whole lines."""
    multiple = 8 if columns < SIDE else SIDE
    return -(-columns // multiple) * multiple


def map_of(matrix: Any, box: tuple[int, int] = SQUARE) -> np.void:
    """`box` is the rows and columns that one copy moves."""
    return _map(matrix.data.ptr, *matrix.shape, matrix.shape[1], box)


@lru_cache(1024)
def maps_of_halves(address: int, m: int, n: int, k: int) -> np.void:
    """Of A's high and low halves, and then B's, which lie one after the other as halves.cu leaves them."""
    maps = b""
    for rows, columns in ((m, k), (m, k), (k, n), (k, n)):
        maps += _map(address, rows, columns, padded(columns)).tobytes()
        address += 2 * rows * padded(columns)
    return np.void(maps)


@lru_cache(4096)  # a map holds nothing but these numbers, so it never goes stale
def _map(address: int, rows: int, columns: int, row_length: int, box: tuple[int, int] = SQUARE) -> np.void:
    import cupy
    from cuda.bindings import driver

    cupy.cuda.Device().use()  # a new thread has no context until it asks for one
    status, description = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        2,
        address,
        [driver.cuuint64_t(columns), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(2 * row_length)],
        [driver.cuuint32_t(side) for side in reversed(box)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The driver cannot describe a matrix of shape {rows, columns} for TMA: {status.name}.")
    return np.void(ctypes.string_at(description.getPtr(), MAP_BYTES))
