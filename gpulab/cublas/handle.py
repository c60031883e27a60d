"""The library's context, and its settings."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, Self

from gpusim.device.blas import CublasError, Settings, checked_mode, short

from ..core import backend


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
        self.is_open, self.settings = True, Settings()
        self.native: int | None = None
        self._native_stream = 0
        if backend().has_libcublas:
            self._create()

    def _create(self) -> None:
        self.native = library("create")
        # Running a cell again drops its handle, which would otherwise keep its device memory.
        self._destroy = weakref.finalize(self, library, "destroy", self.native)
        self._destroy.atexit = False
        for setting, mode in self.settings.modes.items():
            library(f"set_{setting}", self.native, mode)

    def call(self, name: str, *arguments: Any) -> None:
        if self.native is None:  # it was made while a check ran on the simulator
            self._create()
        # Work goes where kernels and CuPy put theirs, so that it stays in order with them.
        if (stream := (self.settings.stream or _cupy_streams()()).ptr) != self._native_stream:
            self.use_stream(stream)
        library(name, self.native, *arguments)

    def use_stream(self, stream: int) -> None:
        library("set_stream", self.native, stream)
        self._native_stream = stream

    def close(self) -> None:
        if self.native is not None:
            self._destroy()
        self.native, self.is_open = None, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def opened(handle: Any) -> Handle:
    if not isinstance(handle, Handle) or not handle.is_open:
        raise CublasError("The first argument must be an open cublas.Handle.", "CUBLAS_STATUS_NOT_INITIALIZED")
    return handle


def as_stream(stream: Any) -> Any:
    if hasattr(stream, "ptr"):
        return stream
    if stream is None or (isinstance(stream, int) and stream == 0):
        return 0
    raise CublasError(f"stream must be a CuPy stream or 0, not {short(stream)}.")


def set_stream(handle: Handle, stream: Any) -> None:
    """Queue the handle's later work in a CuPy stream. With 0, it goes to whichever stream is current."""
    opened(handle).settings.stream = stream = as_stream(stream)
    if handle.native is not None:
        handle.use_stream(stream and stream.ptr)


def get_stream(handle: Handle) -> Any:
    """The stream that was set, or 0."""
    return opened(handle).settings.stream


def _mode(setting: str, meaning: str) -> tuple[Callable[[Handle, int], None], Callable[[Handle], int]]:
    def set_mode(handle: Handle, mode: int) -> None:
        mode = checked_mode(setting, mode)
        if opened(handle).native is not None:
            library(f"set_{setting}", handle.native, mode)
        handle.settings.modes[setting] = mode

    def get_mode(handle: Handle) -> int:
        if opened(handle).native is None:
            return handle.settings.modes.get(setting, 0)
        return int(library(f"get_{setting}", handle.native))

    for way, function in (("set", set_mode), ("get", get_mode)):
        function.__name__, function.__qualname__, function.__doc__ = f"{way}_{setting}", f"{way}_{setting}", meaning
    return set_mode, get_mode


set_pointer_mode, get_pointer_mode = _mode(
    "pointer_mode", "Whether alpha, beta and single results are host numbers, or device arrays of one element."
)
set_atomics_mode, get_atomics_mode = _mode(
    "atomics_mode", "Whether routines may use atomics, which can change the last digits from run to run."
)
set_math_mode, get_math_mode = _mode(
    "math_mode", "Whether routines may trade precision for speed. Without a GPU they never do."
)
