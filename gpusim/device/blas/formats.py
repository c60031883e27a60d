"""cuBLAS's types of data, by their codes. NumPy lacks bfloat16 and fp8, so their bits travel as whole numbers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...interpreter.instructions.rounding import from_bfloat16, to_bfloat16
from .constants import C_32F, C_64F, R_8I, R_16BF, R_16F, R_32F, R_32I, R_64F

R_8F_E4M3, R_8F_E5M2 = FP8 = 28, 29
Conversion = Callable[[np.ndarray], np.ndarray]


class NumberFormat(NamedTuple):
    name: str
    dtype: str
    widened: Conversion = np.asarray  # to a type that BLAS has, and that holds each value exactly
    rounded: Conversion = np.asarray  # back, to the nearest even


def _whole(name: str, dtype: str) -> NumberFormat:
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return NumberFormat(name, dtype, partial(np.asarray, dtype="f8"), lambda x: np.rint(x).clip(least, most))


def _fp8(name: str, fraction_bits: int, specials: list[float]) -> NumberFormat:
    """`specials` are the values of the last codes. A number that is too large becomes the largest there is."""
    exponents, fractions = np.divmod(np.arange(128 - len(specials)), 2**fraction_bits)
    bias = 2 ** (6 - fraction_bits) - 1
    finite = np.ldexp((exponents > 0) + fractions / 2**fraction_bits, np.maximum(exponents, 1) - bias)
    values, halfway = np.append(finite, specials).astype("f4"), (finite[:-1] + finite[1:]) / 2

    def rounded(x: np.ndarray) -> np.ndarray:
        lower, upper = np.searchsorted(halfway, abs(x)), np.searchsorted(halfway, abs(x), "right")
        return np.where(np.isnan(x), 127, np.where(lower % 2, upper, lower) + 128 * np.signbit(x))

    return NumberFormat(name, "u1", np.append(values, -values).__getitem__, rounded)


FORMATS = {
    R_32F: NumberFormat("R_32F", "f4"),
    R_64F: NumberFormat("R_64F", "f8"),
    C_32F: NumberFormat("C_32F", "c8"),
    C_64F: NumberFormat("C_64F", "c16"),
    R_16F: NumberFormat("R_16F", "f2", partial(np.asarray, dtype="f4")),
    R_16BF: NumberFormat("R_16BF", "u2", from_bfloat16, partial(to_bfloat16, mode="rn")),
    R_8I: _whole("R_8I", "i1"),
    R_32I: _whole("R_32I", "i4"),
    R_8F_E4M3: _fp8("R_8F_E4M3", 3, [np.nan]),
    R_8F_E5M2: _fp8("R_8F_E5M2", 2, [np.inf, np.nan, np.nan, np.nan]),
}


def type_name(code: int) -> str:
    return FORMATS[code].name if code in FORMATS else f"type {code}"


def wide_dtype(code: int) -> np.dtype:
    """The type in which the simulator does the arithmetic on such numbers."""
    return FORMATS[code].widened(np.zeros(0, FORMATS[code].dtype)).dtype
