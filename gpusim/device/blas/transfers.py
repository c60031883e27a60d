"""Copies between host and device that step through either side. They take no handle."""

from functools import partial

import numpy as np

from ...array_kinds import is_array
from .contract import Call, CublasError, Operand, matrix, short, vector, whole
from .routine import routine


def _sides(source: str, on_device: str, c: Call) -> None:
    for name in {"incx", "incy"} & vars(c).keys():
        whole(name, getattr(c, name), 1)
    if isinstance(getattr(c, on_device), np.ndarray):
        raise CublasError(f"{on_device} must be a device array. The source comes first, and then the destination.")
    if not is_array(array := getattr(c, source)):
        raise CublasError(f"{source} must be an array, not {short(array)}.")
    if c.elem_size != array.itemsize:
        raise CublasError(f"elem_size is {c.elem_size}, but an element of {source} takes {array.itemsize} bytes.")
    c.dtype = array.dtype


def _copy_vector(c: Call) -> None:
    """Copy n elements from x to y, incx and incy apart. set_ goes to the device, and get_ to the host."""
    c.y[...] = c.x


def _copy_matrix(c: Call) -> None:
    """Copy a column-major matrix, rows by cols, from a to b. set_ goes to the device, and get_ to the host."""
    c.b[...] = c.a


for way, to_host in (("set", False), ("get", True)):
    for suffix, stream in (("", ""), ("_async", ", stream")):
        routine(
            f"{way}_vector{suffix}",
            f"n, elem_size, x, incx, y, incy{stream}",
            signed="incx incy",
            rule=partial(_sides, "x", "x" if to_host else "y"),
            x=Operand(lambda c: vector(c, "x", c.n), on_host=not to_host),
            y=Operand(lambda c: vector(c, "y", c.n), written=True, on_host=to_host),
        )(_copy_vector)
        routine(
            f"{way}_matrix{suffix}",
            f"rows, cols, elem_size, a, lda, b, ldb{stream}",
            rule=partial(_sides, "a", "a" if to_host else "b"),
            a=Operand(lambda c: matrix(c, "a", c.rows, c.cols), on_host=not to_host),
            b=Operand(lambda c: matrix(c, "b", c.rows, c.cols), written=True, on_host=to_host),
        )(_copy_matrix)
