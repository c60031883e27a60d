"""`matmul`: checks the matrices, and gives them the form that the chosen method needs."""

from functools import cache
from typing import Any

import numpy as np

from .. import cublas
from ..core import Kernel, address, allocate, empty, is_array, kernel, note, overlap
from .rungs import MAX_INDEX, RUNGS, Rung, rung
from .sources import text_of

METHODS = ("naive", "tiled", "cublas", *list(RUNGS)[2:])
C_TYPES = {"float32": "float", "float16": "half"}

_handle = cache(cublas.Handle)


def matmul(a: Any, b: Any, method: str | Rung = "tiled", out: Any = None) -> Any:
    """`a @ b` in float32 or float16, by one of METHODS or by a `rung`. The result is a NumPy array if both are."""
    if not isinstance(method, Rung) and method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    _check_types({"a": a, "b": b, "out": a if out is None else out})
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k:
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape}: a has {k} columns but b has {b.shape[0]} rows.")
    if out is None:
        on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        out = (np.empty if on_host else empty)((m, n), a.dtype)
    elif out.shape != (m, n):
        raise ValueError(f"out must have shape {(m, n)}, not {out.shape}.")
    elif overlap(out, a) or overlap(out, b):
        raise ValueError("out shares memory with an input, which would be overwritten while it is read.")

    note("course_kernels")
    if 0 in (m, n, k):
        out.fill(0)
    elif method == "cublas":
        _by_cublas(a, b, out)
    elif method == "cutlass" and a.dtype == np.float16:
        _by_rung(rung("cutlass_half"), a, b, out)
    else:
        _by_rung(method if isinstance(method, Rung) else rung(method), a, b, out)
    return out


def _check_types(arrays: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if not is_array(array):
            raise TypeError(f"{name} must be a NumPy or device array, not {type(array).__name__}.")
        if array.dtype not in (np.float32, np.float16):
            raise TypeError(
                f"{name} holds {array.dtype}, and matmul takes float32 or float16. Use .astype(np.float32)."
            )
        if array.dtype != arrays["a"].dtype:
            raise TypeError(f"a holds {arrays['a'].dtype} but {name} holds {array.dtype}. Give them one type.")
        if array.ndim != 2:
            raise ValueError(f"{name} must be a matrix, but has shape {array.shape}.")


def _by_cublas(a: Any, b: Any, out: Any) -> None:
    a, b, c = (np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in (a, b, out))
    (m, k), n = a.shape, b.shape[1]
    start = (_handle(), cublas.OP_N, cublas.OP_N, n, m, k, 1.0)
    if a.dtype == np.float32:
        cublas.sgemm(*start, b, n, a, k, 0.0, c, n)
    else:
        half = cublas.R_16F
        cublas.gemm_ex(*start, b, half, n, a, half, k, 0.0, c, half, n, cublas.COMPUTE_32F, cublas.GEMM_DEFAULT)
    if c is not out:
        out[...] = c


def _by_rung(chosen: Rung, a: Any, b: Any, out: Any) -> None:
    chosen._require_card()
    dtype, multiple = chosen._needs.dtype, chosen._needs.multiple
    m, n, k = len(a), *(-(-size // multiple) * multiple for size in b.shape[::-1])
    if n * k > MAX_INDEX:
        raise ValueError(f"b has {b.size:,} elements, and {chosen} takes at most {MAX_INDEX:,}, padding included.")

    def suited(array: Any, *shape: int) -> Any:
        """The array itself if the kernel can use it, or else an unwritten one that it can."""
        aligned = multiple == 1 or isinstance(array, np.ndarray) or address(array) % 16 == 0
        if aligned and (array.shape, array.dtype) == (shape, dtype):
            return array
        return allocate(shape, dtype)

    new_a, new_b, new_out = suited(a, m, k), suited(b, k, n), suited(out, m, n)
    _resize(a, new_a)
    _resize(b, new_b)
    chosen._launch(new_a, new_b, new_out)
    _resize(new_out, out)


@cache
def _resizer(source: str, target: str) -> Kernel:
    return kernel(text_of("resize"), name=f"resize<{C_TYPES[source]}, {C_TYPES[target]}>")


def _resize(source: Any, target: Any) -> None:
    band = MAX_INDEX // max(source.shape[1], target.shape[1])
    for top in range(0, len(target) if source is not target else 0, band):
        part, copy = source[top : top + band], target[top : top + band]
        launch = _resizer(source.dtype.name, target.dtype.name)[-(-copy.size // 1024), 256]
        launch(part, copy, *part.shape, copy.shape[1], copy.size)
