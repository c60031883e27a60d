"""What cuBLAS requires of its arguments. It is checked before either side is called."""

import numbers
from typing import Any

import numpy as np

from .._arrays import is_array
from ..sim import ShortError

OP_N, OP_T, OP_C = 0, 1, 2


class CublasError(ShortError):
    """`status` is the name of cuBLAS's status, such as CUBLAS_STATUS_INVALID_VALUE."""

    def __init__(self, message: str, status: str = "CUBLAS_STATUS_INVALID_VALUE") -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def operation(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or value not in (OP_N, OP_T, OP_C):
        raise CublasError(f"{name} must be cublas.OP_N, OP_T or OP_C, not {value!r}.")


def count(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**31:
        raise CublasError(f"{name} must be a whole number from 0 to 2**31 - 1, not {_short(value)}.")


def scalar(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real):
        raise CublasError(f"{name} must be a number, not {_short(value)}.")


def matrix(name: str, array: Any, dtype: np.dtype, rows: int, columns: int, leading: Any) -> None:
    """`array` must hold a column-major matrix whose columns start `leading` elements apart."""
    if not is_array(array) or array.dtype != dtype:
        raise CublasError(f"{name} must be an array of {dtype}, not {_short(array)}.")
    if isinstance(array, np.ndarray) and not (array.flags.c_contiguous or array.flags.f_contiguous):
        raise CublasError(f"{name} is not contiguous. Pass np.ascontiguousarray({name}) instead.")
    count(f"ld{name}", leading)
    place = {"a": "the first matrix", "b": "the second matrix", "c": "the result"}[name]
    if leading < max(1, rows):
        raise CublasError(
            f"ld{name} is {leading}, but must be at least {max(1, rows)}, the length of a column of {place}."
        )
    needed = int(leading) * (int(columns) - 1) + int(rows) if rows and columns else 0
    if array.size < needed:
        raise CublasError(
            f"{name} ({place}) has {array.size} elements, but {columns} columns of {rows}, "
            f"with ld{name} = {leading}, need {needed}."
        )


def _short(value: Any) -> str:
    return f"an array of {value.dtype}" if is_array(value) else repr(value)[:40]
