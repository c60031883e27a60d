"""CuPy's calls of cuBLAS, which go to the device's."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...array_kinds import View
from ...device import DEVICE
from ...device.blas import ROUTINES, CublasError, Settings, call_with_pointers, checked_mode, constants
from ...errors import Unavailable
from ..session import SESSION
from .cuda_calls import array_at, held, hold
from .cupy_kernels import CUPY
from .on_the_host import in_current_stream

Call = Callable[..., None]  # takes a routine's name, and then the arguments of the C API


class CuPyPointees:
    """As call_with_pointers asks for them. `find` gives the array that starts at an address."""

    def __init__(self, find: Callable[[int, np.dtype | None], Any]) -> None:
        self._find, self.must_wait = find, False

    def on_device(self, name: str, address: int, dtype: np.dtype) -> Any:
        if (array := self._find(address, np.dtype(np.uint8))) is None:
            raise CublasError(f"{name} must point to device memory.")
        return array[: array.size // dtype.itemsize * dtype.itemsize].view(dtype)

    def from_host(self, name: str, address: int, dtype: np.dtype, count: int) -> np.ndarray:
        if self._find(address, None) is not None:
            raise CublasError(f"{name} must point to the host's memory.")
        return np.frombuffer(bytearray(ctypes.string_at(address, count * dtype.itemsize)), dtype)

    def to_host(self, address: int, values: np.ndarray) -> None:
        ctypes.memmove(address, values.tobytes(), values.nbytes)
        self.must_wait = True


def _on_the_simulator(name: str, handle: int, *arguments: Any) -> None:
    routine, settings, options = ROUTINES[name], held[handle], in_current_stream()
    settings.stream, memory = options.pop("stream"), CuPyPointees(array_at)
    given = dict(zip(routine.parameters[1:], arguments, strict=True))
    call_with_pointers(DEVICE.run_blas, routine, settings, given, memory, **options)
    if memory.must_wait:
        SESSION.wait(settings.stream or DEVICE.queues.default)


def _listed_batch(letter: str, *arguments: Any) -> None:
    """Matrices that are evenly spaced take one call."""
    *start, a, lda, b, ldb, beta, c, ldc, count = arguments
    tables = [View(DEVICE, side.allocation, side.contents.view(np.int64)[:count]) for side in map(_table, (a, b, c))]
    if any(table.has_garbage for table in tables):
        raise Unavailable("This product broadcasts, by a table of addresses that a kernel computes. Pass run=True.")
    starts, itemsize = np.array([table.contents for table in tables]), ROUTINES[f"{letter}gemm"].dtype.itemsize
    steps = np.diff(starts) // itemsize
    is_even = count > 1 and (steps == steps[:, :1]).all() and (steps >= 0).all()
    apart = steps[:, 0].tolist() if is_even else [0, 0, 0]
    for a, b, c in starts.T[: 1 if is_even else count].tolist():
        matrices = a, lda, apart[0], b, ldb, apart[1], beta, c, ldc, apart[2]
        _on_the_simulator(f"{letter}gemm_strided_batched", *start, *matrices, count if is_even else 1)


def _table(address: int) -> View:
    return CuPyPointees(array_at).on_device("a batch", address, np.dtype(np.uint8))


def products(call: Call) -> dict[str, Callable[..., None]]:
    """By CuPy's names."""
    return {re.sub("_(.)", lambda start: start[1].upper(), name): partial(call, name) for name in ROUTINES}


def _set_mode(mode: str, handle: int, value: int) -> None:
    held[handle].modes[mode] = checked_mode(mode, value)


FOR_CUBLAS: dict[str, Any] = {f"CUBLAS_{name}": value for name, value in vars(constants).items() if name.isupper()}
FOR_CUBLAS |= {name: call for name, call in products(_on_the_simulator).items() if not name.startswith(("set", "get"))}
FOR_CUBLAS |= {f"{letter}gemmBatched": partial(_listed_batch, letter) for letter in "sdcz"}
FOR_CUBLAS |= {"create": lambda: hold(Settings(library=CUPY)), "destroy": held.pop, "setStream": lambda *given: None}
FOR_CUBLAS |= {"getStream": lambda handle: getattr(held[handle].stream, "ptr", 0)}
for _name, _mode in (("PointerMode", "pointer_mode"), ("MathMode", "math_mode")):
    FOR_CUBLAS[f"set{_name}"] = partial(_set_mode, _mode)
    FOR_CUBLAS[f"get{_name}"] = partial(lambda mode, handle: held[handle].modes.get(mode, 0), _mode)
