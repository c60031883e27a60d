"""The general matrix product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import is_cupy, staged
from .._device import device
from .._errors import Refused
from .._events import note
from . import _contract as contract
from ._contract import OP_N, CublasError
from ._handle import Handle, require_open


def _gemm(name: str, dtype: np.dtype) -> Callable[..., None]:
    def gemm(
        handle: Handle, transa: int, transb: int, m: int, n: int, k: int,
        alpha: float, a: Any, lda: int, b: Any, ldb: int, beta: float, c: Any, ldc: int,
    ) -> None:  # fmt: skip
        """C = alpha op(A) op(B) + beta C, where op(A) is m by k, op(B) is k by n, and all are column-major."""
        require_open(handle)
        for check, values in (
            (contract.operation, {"transa": transa, "transb": transb}),
            (contract.count, {"m": m, "n": n, "k": k}),
            (contract.scalar, {"alpha": alpha, "beta": beta}),
        ):
            for argument, value in values.items():
                check(argument, value)
        stored = {
            "a": (a, *((m, k) if transa == OP_N else (k, m)), lda),
            "b": (b, *((k, n) if transb == OP_N else (n, k)), ldb),
            "c": (c, m, n, ldc),
        }
        for argument, (array, rows, columns, leading) in stored.items():
            contract.matrix(argument, array, dtype, rows, columns, leading)
        if c is a or c is b:
            raise CublasError("c is also an input, which would be overwritten while it is read.")
        if isinstance(c, np.ndarray) and not c.flags.writeable:
            raise CublasError("c is a read-only array.")
        note("cublas_calls")
        on_gpu = device().is_gpu
        try:
            with staged({key: _memory(value[0]) for key, value in stored.items()}, on_gpu, {"a", "b"}) as arrays:
                if on_gpu:
                    factors = np.array([alpha, beta], dtype)
                    at_alpha, at_beta = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
                    at_a, at_b, at_c = (array.data.ptr for array in arrays.values())
                    handle._call(name, transa, transb, m, n, k, at_alpha, at_a, lda, at_b, ldb, at_beta, at_c, ldc)
                else:
                    matrices = (_column_major(arrays[key], *value[1:]) for key, value in stored.items())
                    _on_host(name, transa, transb, alpha, beta, *matrices)
        except Refused as refusal:
            raise CublasError(str(refusal)) from None

    gemm.__name__ = gemm.__qualname__ = name
    return gemm


def _memory(array: Any) -> Any:
    """The elements in the order that a pointer would see them."""
    if isinstance(array, np.ndarray):
        return array.ravel("A")
    return array.T if is_cupy(array) and not array.flags.c_contiguous else array


def _column_major(array: np.ndarray, rows: int, columns: int, leading: int) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(array, (rows, columns), (array.itemsize, leading * array.itemsize))


def _on_host(name: str, transa: int, transb: int, alpha: float, beta: float, *matrices: np.ndarray) -> None:
    from scipy.linalg import blas

    a, b, c = matrices
    if c.size and a.size and alpha:
        c[...] = getattr(blas, name)(alpha, a, b, beta, c, trans_a=transa, trans_b=transb)
    else:
        c[...] = beta * c if beta else 0


sgemm = _gemm("sgemm", np.dtype(np.float32))
dgemm = _gemm("dgemm", np.dtype(np.float64))
