"""The library's context, and its settings."""

import weakref
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Self

from ..core import backend
from .constants import MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
from .contract import CublasError, choice, constants, short, whole


@cache
def _bindings() -> Any:
    from nvmath.bindings import cublas

    return cublas


@cache
def _cupy_streams() -> Callable[[], Any]:
    from cupy.cuda import get_current_stream

    return get_current_stream  # type: ignore[no-any-return]


def library(name: str, *arguments: Any) -> Any:
    """One call of libcublas."""
    cublas = _bindings()
    try:
        return getattr(cublas, name)(*arguments)
    except cublas.cuBLASError as error:
        status = f"CUBLAS_STATUS_{cublas.Status(error.status).name}"
        raise CublasError(f"libcublas refused or failed {name}.", status) from None


class Handle:
    """`cublasCreate`, with `cublasDestroy` at `close()` or the end of a `with` block."""

    def __init__(self) -> None:
        self._open = True
        self._stream: Any = 0
        self._modes: dict[str, int] = {}
        self._native: int | None = None
        self._native_stream = 0
        if backend().has_libcublas:
            self._create()

    def _create(self) -> None:
        self._native = library("create")
        # Running a cell again drops its handle, which would otherwise keep its device memory.
        self._destroy = weakref.finalize(self, library, "destroy", self._native)
        self._destroy.atexit = False
        for setting, mode in self._modes.items():
            library(f"set_{setting}", self._native, mode)

    def _call(self, name: str, *arguments: Any) -> None:
        if self._native is None:  # it was made while a check ran on the simulator
            self._create()
        # Work goes where kernels and CuPy put theirs, so that it stays in order with them.
        if (stream := (self._stream or _cupy_streams()()).ptr) != self._native_stream:
            self._use_stream(stream)
        library(name, self._native, *arguments)

    def _use_stream(self, stream: int) -> None:
        library("set_stream", self._native, stream)
        self._native_stream = stream

    def close(self) -> None:
        if self._native is not None:
            self._destroy()
        self._native, self._open = None, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def opened(handle: Any) -> Handle:
    if not isinstance(handle, Handle) or not handle._open:
        raise CublasError("The first argument must be an open cublas.Handle.", "CUBLAS_STATUS_NOT_INITIALIZED")
    return handle


def handle_with(modes: Iterable[tuple[str, int]]) -> Handle:
    handle = Handle()
    for setting, mode in modes:
        _set(handle, setting, mode)
    return handle


def as_stream(stream: Any) -> Any:
    if hasattr(stream, "ptr"):
        return stream
    if stream is None or (isinstance(stream, int) and stream == 0):
        return 0
    raise CublasError(f"stream must be a CuPy stream or 0, not {short(stream)}.")


def set_stream(handle: Handle, stream: Any) -> None:
    """Queue the handle's later work in a CuPy stream. With 0, it goes to whichever stream is current."""
    opened(handle)._stream = stream = as_stream(stream)
    if handle._native is not None:
        handle._use_stream(stream and stream.ptr)


def get_stream(handle: Handle) -> Any:
    """The stream that was set, or 0."""
    return opened(handle)._stream


def _set(handle: Handle, setting: str, mode: int) -> None:
    if opened(handle)._native is not None:
        library(f"set_{setting}", handle._native, mode)
    handle._modes[setting] = mode


def _get(handle: Handle, setting: str) -> int:
    if opened(handle)._native is None:
        return handle._modes.get(setting, 0)
    return int(library(f"get_{setting}", handle._native))


def set_pointer_mode(handle: Handle, mode: int) -> None:
    """Whether alpha, beta and single results are host numbers, or device arrays of one element."""
    _set(handle, "pointer_mode", choice("mode", mode, constants("POINTER_MODE_.*")))


def get_pointer_mode(handle: Handle) -> int:
    return _get(handle, "pointer_mode")


def set_atomics_mode(handle: Handle, mode: int) -> None:
    """Whether routines may use atomics, which can change the last digits from run to run."""
    _set(handle, "atomics_mode", choice("mode", mode, constants("ATOMICS_.*")))


def get_atomics_mode(handle: Handle) -> int:
    return _get(handle, "atomics_mode")


def set_math_mode(handle: Handle, mode: int) -> None:
    """Whether routines may trade precision for speed. Without a GPU they never do."""
    flag = whole("mode", mode, 0) & MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    _set(handle, "math_mode", choice("mode", mode - flag, constants(".*_MATH")) | flag)


def get_math_mode(handle: Handle) -> int:
    return _get(handle, "math_mode")
