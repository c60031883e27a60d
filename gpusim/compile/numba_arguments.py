"""Python values as the arguments of a Numba kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array_kinds import View, is_array
from ..errors import Refused
from .code import Pieces

PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}  # in bytes: a GPU has no long double


def converted(names: Sequence[str], arguments: Sequence[Any], signatures: list[tuple[Any, ...]]) -> list[Any]:
    """With `signatures`, the one that Numba would choose gives the numbers their types."""
    values = list(map(_plain, names, arguments))
    return list(map(_as_declared, names, values, _chosen(names, values, signatures))) if signatures else values


def _chosen(names: Sequence[str], values: list[Any], signatures: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    from numba import types
    from numba.cuda.descriptor import cuda_target

    def spelt(kinds: Sequence[Any]) -> str:
        return ", ".join(f"{name}: {kind}" for name, kind in zip(names, kinds, strict=False))

    def refusal(problem: str) -> Refused:
        declared = "".join(f"\n    {spelt(signature)}" for signature in signatures)
        return Refused("argument", f"{problem} It declares:{declared}")

    # A NumPy array counts in its own order, or else in C's, which its copy on the device has.
    staged = [numba_type(value) for value in values]
    own = [
        kind.copy(layout="F") if isinstance(value, np.ndarray) and np.isfortran(value) else kind
        for kind, value in zip(staged, values, strict=True)
    ]
    cases, resolve = [types.void(*signature) for signature in signatures], cuda_target.typing_context.resolve_overload
    for given in (own, staged):
        try:
            if found := resolve("the kernel", cases, given, {}, allow_ambiguous=False):
                return tuple(found.args)
        except TypeError:
            problem = f"Several of the kernel's signatures suit {spelt(given)} equally well, and Numba will not choose."
            advice = "Give each number its type, as in np.float32(x)."
            raise refusal(f"{problem} {advice}") from None
    raise refusal(f"The kernel is given {spelt(own)}, and no signature suits that.")


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, tuple) and not any(map(is_array, value)):
        return tuple(_plain(name, item) for item in value)
    if type(value) in PYTHON_NUMBERS:
        try:
            return PYTHON_NUMBERS[type(value)](value)
        except OverflowError:
            raise Refused("argument", f"{name} is {value}, which does not fit in 64 bits.") from None
    if not is_array(value) and (not isinstance(value, np.generic) or value.dtype.names):
        raise Refused("argument", f"{name} is a {type(value).__name__}. A kernel takes arrays and numbers.")
    if not _is_on_gpus(value.dtype):
        raise Refused(
            "argument",
            f"{name} holds {value.dtype}. A kernel takes integers and floats of up to 64 bits, in the machine's "
            "byte order, and complex numbers and records that are made of them.",
        )
    return value


def _is_on_gpus(dtype: np.dtype) -> bool:
    if dtype.fields:
        return all(_is_on_gpus(field.base) for field, *_ in dtype.fields.values())
    return dtype.isnative and 0 < dtype.itemsize <= WIDEST.get(dtype.kind, 0)


def _as_declared(name: str, value: Any, declared: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_declared(name, item, kind) for item, kind in zip(value, declared, strict=True))
    if not isinstance(value, np.generic) or str(declared) not in np.sctypeDict:
        return value
    if value.dtype.kind == "f" and np.dtype(str(declared)).kind in "biu":
        raise Refused("argument", f"The kernel's signature declares {name} as {declared}, but it is the float {value}.")
    return value.astype(str(declared))


def numba_type(value: Any) -> Any:
    from numba.cuda.typing.typeof import typeof

    if not is_array(value):
        return typeof(value)
    return typeof(np.empty((2,) * value.ndim, value.dtype)).copy(layout=layout(value))


def layout(array: Any) -> str:
    """Arrays are staged in C's order. Only those of plain Numba can be on the device in another."""
    flags = array.contents.flags if isinstance(array, View) else None
    return "C" if flags is None or flags.c_contiguous else "F" if flags.f_contiguous else "A"


def flattened(name: str, value: Any) -> Pieces:
    """One argument as the parameters that Numba makes of it."""
    if is_array(value):
        strides = [value.itemsize * math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim)]
        strides = strides if layout(value) == "C" else value.contents.strides
        words = [np.int64(n).tobytes() for n in (0, 0, value.size, value.itemsize, *value.shape, *strides)]
        return [*words[:4], name, *words[4:]]
    if isinstance(value, np.complexfloating):
        value = (value.real, value.imag)
    return [part for item in value for part in flattened(name, item)] if isinstance(value, tuple) else [value.tobytes()]


def as_numba_array(array: Any) -> Any:
    """Left to itself, Numba would wait for the GPU before each launch on a CuPy array, and lose a record's fields."""
    from numba import cuda

    return cuda.from_cuda_array_interface(array.__cuda_array_interface__ | {"typestr": array.dtype}, array, sync=False)
