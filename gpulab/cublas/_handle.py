"""The library's context."""

from typing import Any, Self

from .._device import device
from ._contract import CublasError


class Handle:
    """`cublasCreate`, with `cublasDestroy` at `close()` or the end of a `with` block."""

    def __init__(self) -> None:
        self._native: int | None = None
        self._open = True
        if device().is_gpu:
            self._library()

    def _library(self) -> tuple[Any, int]:
        from nvmath.bindings import cublas

        if self._native is None:
            self._native = cublas.create()
        return cublas, self._native

    def _call(self, name: str, *arguments: Any) -> None:
        import cupy

        cublas, handle = self._library()
        try:
            # Work goes where kernels and CuPy put theirs, so that it stays in order with them.
            if (stream := cupy.cuda.get_current_stream().ptr) != cublas.get_stream(handle):
                cublas.set_stream(handle, stream)
            getattr(cublas, name)(handle, *arguments)
        except cublas.cuBLASError as error:
            raise CublasError(f"{name} failed.", f"CUBLAS_STATUS_{cublas.Status(error.status).name}") from None

    def close(self) -> None:
        if self._native is not None:
            cublas, handle = self._library()
            cublas.destroy(handle)
        self._native, self._open = None, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def require_open(handle: Any) -> None:
    if not isinstance(handle, Handle) or not handle._open:
        raise CublasError("The first argument must be an open cublas.Handle.", "CUBLAS_STATUS_NOT_INITIALIZED")
