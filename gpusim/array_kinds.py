"""What can be asked of any array: NumPy's, CuPy's or the simulator's."""

import sys
from typing import Any

import numpy as np

from .views import SimArray


def is_cupy(value: Any) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def is_on_device(value: Any) -> bool:
    return isinstance(value, SimArray) or is_cupy(value)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_on_device(value)


def to_host(value: Any) -> np.ndarray:
    return value.get() if is_on_device(value) else np.asarray(value)


def peek(array: Any) -> np.ndarray:
    """Its values, for gpulab's own checks: on the simulator, this does not count as a copy to the host."""
    return array._values if isinstance(array, SimArray) else to_host(array)


def address(array: Any) -> int:
    """Where an array starts, in whichever memory holds it."""
    return int(array.data.ptr if is_on_device(array) else array.ctypes.data)


def overlap(a: Any, b: Any) -> bool:
    if is_on_device(a) and is_on_device(b):
        return bool(a.size and b.size and -b.nbytes < b.data.ptr - a.data.ptr < a.nbytes)
    return not is_on_device(a) and not is_on_device(b) and np.shares_memory(a, b)


def whole_of(array: Any) -> Any:
    """The device array that this one is a slice of."""
    if isinstance(array, SimArray):
        return array._owner.whole(array._allocation)
    return array.base if is_cupy(array) and array.base is not None and array.base.flags.c_contiguous else array


def is_pinned(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return "cupy" in sys.modules and isinstance(values, sys.modules["cupy"].cuda.PinnedMemoryPointer)
