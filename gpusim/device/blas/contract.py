"""What cuBLAS requires of its arguments. It is checked before either side is called."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...array_kinds import is_array, is_contiguous
from ...findings import ShortError
from . import constants as _constants
from .formats import FORMATS

INVALID_VALUE, NOT_SUPPORTED = "CUBLAS_STATUS_INVALID_VALUE", "CUBLAS_STATUS_NOT_SUPPORTED"
WHOLE = (int, np.integer)
Call = SimpleNamespace  # a call's arguments by name, and its `dtype`


class CublasError(ShortError):
    """`status` is the name of cuBLAS's status, such as CUBLAS_STATUS_INVALID_VALUE."""

    def __init__(self, message: str, status: str = INVALID_VALUE) -> None:
        super().__init__(f"{status}: {message}")
        self.status, self.reason = status, message


def short(value: Any) -> str:
    return f"an array of {value.dtype}" if is_array(value) else repr(value)[:40]


def constants(pattern: str) -> dict[int, str]:
    return {value: name for name, value in vars(_constants).items() if re.fullmatch(pattern, name)}


def choice(name: str, value: Any, allowed: dict[int, str]) -> int:
    if not isinstance(value, WHOLE) or value not in allowed:
        raise CublasError(f"{name} must be one of cublas.{', '.join(allowed.values())}, not {short(value)}.")
    return int(value)


def whole(name: str, value: Any, least: int = -(2**31) + 1, most: int = 2**31 - 1) -> int:
    if not isinstance(value, WHOLE) or not least <= int(value) <= most:
        raise CublasError(f"{name} must be a whole number from {least:,} to {most:,}, not {short(value)}.")
    return int(value)


TYPE_NAMES, COMPUTE_NAMES = constants(r"[RC]_\d.*"), constants("COMPUTE_.*")
_CHOICES = {
    **dict.fromkeys(("trans", "transa", "transb"), constants("OP_.")),
    "side": constants("SIDE_.*"),
    "uplo": constants("FILL_.*"),
    "diag": constants("DIAG_.*"),
    "compute_type": COMPUTE_NAMES,
}


def is_integer(name: str) -> bool:
    """Of a parameter that is neither an array nor a scalar. A stream is an object, as cuBLASLt's descriptors are."""
    return not name.endswith(("stream", "desc"))


def integer(name: str, value: Any, may_be_negative: Iterable[str]) -> int:
    """Its name says what it may be."""
    if name in _CHOICES or name.endswith("type"):
        return choice(name, value, _CHOICES.get(name, TYPE_NAMES))
    if name.startswith("stride"):
        return whole(name, value, 0, 2**48)
    if name == "algo":
        return whole(name, value, -1, 115)
    return whole(name, value) if name in may_be_negative else whole(name, value, 0)


_MODES = {
    "pointer_mode": constants("POINTER_MODE_.*"),
    "atomics_mode": constants("ATOMICS_.*"),
    "math_mode": constants(".*_MATH"),
}


@dataclass
class Settings:
    """What a handle holds."""

    stream: Any = 0
    modes: dict[str, int] = field(default_factory=dict)
    library: str = ""  # the one that made the handle, if the user did not

    @property
    def has_scalars_on_device(self) -> bool:
        return self.modes.get("pointer_mode") == _constants.POINTER_MODE_DEVICE


def checked_mode(setting: str, mode: Any) -> int:
    if setting != "math_mode":
        return choice("mode", mode, _MODES[setting])
    flag = whole("mode", mode, 0) & _constants.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    return choice("mode", mode - flag, _MODES[setting]) | flag


class ElementLayout:
    """The elements of an array that a call uses. Strides count elements, and `span` is the length that they need."""

    is_batch = False  # whether the first axis counts matrices or vectors
    mask: Callable[[], np.ndarray] | None = None  # if it uses just some of them, such as a triangle

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], words: str) -> None:
        self.shape, self.strides, self.words = shape, strides, words
        self.span = int(all(shape))
        for size, stride in zip(shape, strides, strict=True) if self.span else ():
            self.span += (size - 1) * abs(stride)

    def masked(self, mask: Callable[[], np.ndarray]) -> "ElementLayout":
        self.mask = mask
        return self

    def repeated(self, count: int, stride: int) -> "ElementLayout":
        kind = "vectors" if len(self.shape) == 1 else "matrices"
        words = self.words if count == 1 else f"{count} {kind}, {stride} apart, of {self.words}"
        batch = ElementLayout((count, *self.shape), (stride, *self.strides), words)
        batch.is_batch, batch.mask = True, self.mask
        return batch

    def meets(self, other: "ElementLayout", distance: int) -> bool:
        """Whether they share an element, when `other` starts that many elements later."""
        if not (self.span and other.span and -other.span < distance < self.span):
            return False
        # Views of memory that does not exist, and is never read: NumPy can tell from their addresses.
        line = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), (abs(distance) + 1,), (1,))
        return np.shares_memory(self.view(line[max(-distance, 0) :]), other.view(line[max(distance, 0) :]))

    def view(self, memory: np.ndarray) -> np.ndarray:
        backwards = self.strides[-1] < 0  # a negative increment starts at the far end
        strides = [abs(stride) * memory.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(memory, self.shape, strides)[..., :: -1 if backwards else 1]


def _strided(call: Call, name: str, one: ElementLayout) -> ElementLayout:
    """If the routine has a stride for this operand, a batch of them."""
    stride = getattr(call, f"stride_{name}", None)
    return one if stride is None else one.repeated(call.batch_count, stride)


def vector(call: Call, name: str, length: int) -> ElementLayout:
    step = getattr(call, f"inc{name}")
    return _strided(call, name, ElementLayout((max(length, 0),), (step,), f"{length} elements with inc{name} = {step}"))


def matrix(call: Call, name: str, rows: int, columns: int, op: int = _constants.OP_N) -> ElementLayout:
    """A column-major matrix that is `rows` by `columns` once `op` is applied."""
    rows, columns = (rows, columns) if op == _constants.OP_N else (columns, rows)
    leading = getattr(call, f"ld{name}")
    if leading < max(1, rows):
        place = {"a": "the first matrix", "b": "the second matrix", "c": "the result"}[name]
        raise CublasError(
            f"ld{name} is {leading}, but must be at least {max(1, rows)}, the length of a column of {place}."
        )
    words = f"{columns} columns of {rows} with ld{name} = {leading}"
    return _strided(call, name, ElementLayout((rows, columns), (1, leading), words))


class Operand(NamedTuple):
    """An argument that is a pointer in C."""

    layout: Callable[[Call], ElementLayout]
    written: bool = False
    apart: str = ""  # the operands that it may not overlap
    in_place: bool = False  # whether it may yet be exactly one of those
    dtype: Callable[[Call], Any] = lambda call: call.dtype
    optional: Callable[[Call], bool] = lambda call: False  # whether None will do
    on_host: bool = False
    pointers: bool = False  # an array of pointers, one for each matrix of a batch
    updated: bool = False  # whether it is read before it is written
    factor: str = ""  # the scalar which, if it is 0, means that it is not read
    type_code: str = ""  # the parameter that has its type, in a routine that mixes types
    follows_mode: bool = False  # whether it is on the host just when the scalars are

    def typed_by(self, parameter: str) -> "Operand":
        return self._replace(type_code=parameter, dtype=lambda call: FORMATS[getattr(call, parameter)].dtype)

    def check(self, name: str, array: Any, call: Call, layout: ElementLayout) -> None:
        dtype = np.dtype(self.dtype(call))
        if not is_array(array) or array.dtype != dtype:
            raise CublasError(f"{name} must be an array of {dtype}, not {short(array)}.")
        if not (is_contiguous(array) or is_contiguous(array, "F")):
            raise CublasError(f"{name} is not contiguous. Pass the whole array, and step through it by its stride.")
        if isinstance(array, np.ndarray):
            if self.written and not array.flags.writeable:
                raise CublasError(f"{name} is a read-only array.")
        elif self.on_host:
            raise CublasError(f"{name} must be in host memory, as a NumPy array, but is a device array.")
        if array.size < layout.span:
            raise CublasError(f"{name} has {array.size} elements, but {layout.words} need {layout.span}.")
        if self.written and any(n > 1 and not step for n, step in zip(layout.shape, layout.strides, strict=True)):
            raise CublasError(f"{name} is written, and {layout.words} would all land in one place.")
        if self.written and layout.is_batch and layout.shape[0] > 1:
            one = ElementLayout(layout.shape[1:], layout.strides[1:], "")
            if one.meets(one, layout.strides[0]):
                raise CublasError(f"{name} is written, and {layout.words} would overlap.")
