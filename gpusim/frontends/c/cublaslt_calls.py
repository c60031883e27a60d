"""The calls of cuBLASLt."""

from .calls import CPointer, Failure, serves
from .state import Runtime


class LtHandle:
    """It holds nothing that matters here."""


@serves("cublasLtCreate")
def create(runtime: Runtime, out: CPointer) -> None:
    if runtime.sticky:
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", "An earlier kernel failed.")
    out.set(runtime.new_handle(LtHandle()))


@serves("cublasLtDestroy")
def destroy(runtime: Runtime, number: int) -> None:
    if not isinstance(runtime.handles.get(number), LtHandle):
        message = "This handle was never given to cublasLtCreate, or has been destroyed."
        raise runtime.bad_handle("CUBLAS_STATUS_NOT_INITIALIZED", message, number)
    del runtime.handles[number]
