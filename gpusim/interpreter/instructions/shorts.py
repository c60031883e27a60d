"""The short floats that NumPy lacks, which are float32 without its last bits: bfloat16 and TF32."""

import numpy as np

from ...heap import Array
from .rounding import narrow

DROPPED_BY_BFLOAT16, DROPPED_BY_TF32 = 16, 13
TF32_BITS = np.uint32(2**32 - 2**DROPPED_BY_TF32)
BFLOAT16_NAN = 0x7FFF


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << DROPPED_BY_BFLOAT16).view(np.float32)


def to_bfloat16(exact: Array, mode: str) -> Array:
    """`mode` is rn, rz, rm or rp."""
    towards_zero = narrow(exact, np.dtype(np.float32), "rz")
    bits = towards_zero.view(np.uint32) | (towards_zero != exact)  # the last bit remembers that something was lost
    kept, lost, half = *np.divmod(bits, 2**DROPPED_BY_BFLOAT16), 2 ** (DROPPED_BY_BFLOAT16 - 1)
    if mode == "rn":
        away = (lost > half) | ((lost == half) & (kept % 2 == 1))
    else:
        away = (lost > 0) & (np.signbit(exact) == (mode == "rm")) & (mode != "rz")
    return np.where(np.isnan(exact), BFLOAT16_NAN, kept + away).astype(np.uint16)


def to_tf32(x: Array) -> Array:
    """To the nearest, and a tie away from zero."""
    bits = x.view(np.uint32)
    return np.where(np.isnan(x), bits, bits + 2 ** (DROPPED_BY_TF32 - 1)) & TF32_BITS
