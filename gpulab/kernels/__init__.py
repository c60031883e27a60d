"""The ladder of matrix products: one .cu file a rung, and the table that launches them."""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from .. import cublas
from .._arrays import empty, is_array, overlap
from .._events import note
from .._geometry import LIMITS
from .._kernel import Kernel, kernel

MAX_INDEX = 2**31 - 1024  # the kernels index with int, and a ragged block looks a little past the edge


class _Rung(NamedTuple):
    block: tuple[int, int]  # threads along x and y
    tile: tuple[int, int]  # the columns and rows of C that a block computes


_RUNGS = {"naive": _Rung((16, 16), (16, 16)), "tiled": _Rung((16, 16), (16, 16))}
METHODS = (*_RUNGS, "cublas")


class _Source(str):
    def _repr_markdown_(self) -> str:
        return f"```cpp\n{self}```"


def source(method: str) -> str:
    """The CUDA C++ of a rung. A notebook shows it as code."""
    if method not in _RUNGS:
        raise ValueError(f"There is source for {', '.join(_RUNGS)}, but none for {method!r}.")
    return _Source((files(__name__) / f"{method}.cu").read_text(encoding="utf-8"))


@cache
def _kernel(method: str) -> Kernel:
    return kernel(source(method), name=method)


_handle = cache(cublas.Handle)


def matmul(a: Any, b: Any, method: str = "tiled", out: Any = None) -> Any:
    """`a @ b` for float32 matrices, by one of METHODS. The result is a NumPy array if both inputs are."""
    if method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    for name, array in {"a": a, "b": b, "out": a if out is None else out}.items():
        if not is_array(array):
            raise TypeError(f"{name} must be a NumPy or device array, not {type(array).__name__}.")
        if array.dtype != np.float32:
            raise TypeError(f"{name} holds {array.dtype}, and matmul takes float32. Use .astype(np.float32).")
        if array.ndim != 2:
            raise ValueError(f"{name} must be a matrix, but has shape {array.shape}.")
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k:
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape}: a has {k} columns but b has {b.shape[0]} rows.")
    if out is None:
        on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        out = (np.empty if on_host else empty)((m, n), np.float32)
    elif out.shape != (m, n):
        raise ValueError(f"out must have shape {(m, n)}, not {out.shape}.")
    elif overlap(out, a) or overlap(out, b):
        raise ValueError("out shares memory with an input, which would be overwritten while it is read.")

    note("course_kernels")
    if 0 in (m, n, k):
        out.fill(0)
    elif method == "cublas":
        a, b, c = (np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in (a, b, out))
        cublas.sgemm(_handle(), cublas.OP_N, cublas.OP_N, n, m, k, 1.0, b, n, a, k, 0.0, c, n)
        if c is not out:
            out[...] = c
    else:
        _launch(method, a, b, out)
    return out


def _launch(method: str, a: Any, b: Any, out: Any) -> None:
    (m, k), n, (block, (columns, rows)) = a.shape, b.shape[1], _RUNGS[method]
    if b.size > MAX_INDEX:
        raise ValueError(f"b has {b.size:,} elements, and {method} takes at most {MAX_INDEX:,}.")
    band = min(rows * LIMITS["grid"][1], MAX_INDEX // max(n, k))  # a very tall product takes several launches
    for top in range(0, m, band):
        part, result = (a, out) if m <= band else (a[top : top + band], out[top : top + band])
        grid = (-(-n // columns), -(-len(part) // rows))
        _kernel(method)[grid, block](part, b, result, len(part), n, k)
