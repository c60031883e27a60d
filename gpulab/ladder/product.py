"""`matmul`: checks the matrices, and follows the plan for their shape."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpusim.array_kinds import is_array, overlap
from gpusim.cost import Gemm

from ..core import backend, launcher
from .auto import rung_for
from .launchers import Product
from .plans import by_cublas, by_rung
from .rungs import RUNGS, Rung

METHODS = ("naive", "tiled", "cublas", *list(RUNGS)[2:], "auto")


def matmul(a: Any, b: Any, method: str | Rung = "tiled", out: Any = None) -> Any:
    """`a @ b` in float32 or float16, by one of METHODS or by a `rung`. The result is a NumPy array if both are."""
    if not isinstance(method, Rung) and method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    runner = launcher()
    key = (fast_paths := runner.fast_paths) and (method, fast_paths.signature_of((a, b, out)))
    if not (plan_for := fast_paths and fast_paths.find(key)):
        _check(a, b, out)
        are_held = all(runner.holds(array) for array in (a, b, out) if array is not None)
        plan_for = _planner(method, len(a), b.shape[1], len(b), a.dtype, are_held)
        if fast_paths and are_held:
            fast_paths.remember(key, plan_for)

    if out is None:
        on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        out = (np.empty if on_host else backend().allocate)((len(a), b.shape[1]), a.dtype)
    elif overlap(out, a) or overlap(out, b):
        raise ValueError("out shares memory with an input, which would be overwritten while it is read.")
    plan_for(*[isinstance(x, np.ndarray) or x.data.ptr % 16 == 0 for x in (a, b, out)])(a, b, out)
    return out


def _check(a: Any, b: Any, out: Any) -> None:
    for name, array in {"a": a, "b": b, "out": a if out is None else out}.items():
        if not is_array(array):
            raise TypeError(f"{name} must be a NumPy or device array, not {type(array).__name__}.")
        if array.dtype not in (np.float32, np.float16):
            raise TypeError(
                f"{name} holds {array.dtype}, and matmul takes float32 or float16. Use .astype(np.float32)."
            )
        if array.dtype != a.dtype:
            raise TypeError(f"a holds {a.dtype} but {name} holds {array.dtype}. Give them one type.")
        if array.ndim != 2:
            raise ValueError(f"{name} must be a matrix, but has shape {array.shape}.")
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k:
        raise ValueError(f"Cannot multiply {a.shape} by {b.shape}: a has {k} columns but b has {b.shape[0]} rows.")
    if out is not None and out.shape != (m, n):
        raise ValueError(f"out must have shape {(m, n)}, not {out.shape}.")


def _planner(method: str | Rung, m: int, n: int, k: int, dtype: np.dtype, are_held: bool) -> Callable[..., Product]:
    """It takes whether each matrix is aligned, which may differ from call to call."""

    @cache
    def plan_for(*aligned: bool) -> Product:
        gemm = Gemm(m, n, k, dtype, aligned)
        if 0 in (m, n, k):
            return lambda a, b, c: c.fill(0)
        if method == "cublas":
            return by_cublas(gemm, are_held)
        return by_rung(method if isinstance(method, Rung) else rung_for(method, gemm), gemm, are_held)

    return plan_for
