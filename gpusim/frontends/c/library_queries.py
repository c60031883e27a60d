"""What a program may ask about cuBLAS, cuBLASLt and cuRAND themselves. NVIDIA's own code answers, with no card."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

from .calls import CPointer, Failure, serves
from .state import Runtime

NO_LOG = "cuBLAS's log stays empty, since the simulator does the library's work. `gpulab profile` lists its calls."


@cache
def _loaded(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def nvidias(runtime: Runtime, name: str) -> Any:
    """The real function."""
    library = next(library for library in ("cublasLt", "cublas", "curand") if name.startswith(library))
    return _loaded(runtime.shims.real[library])[name]


@serves("cublasGetProperty", "cublasLtGetProperty", "curandGetProperty", "curandGetVersion")
def version_number(runtime: Runtime, *arguments: Any) -> None:
    *which, out = arguments
    if nvidias(runtime, runtime.call.name)(*which, ctypes.byref(number := ctypes.c_int())):
        error = "CURAND_STATUS_OUT_OF_RANGE" if "curand" in runtime.call.name else "CUBLAS_STATUS_INVALID_VALUE"
        raise Failure(error, "It gives just MAJOR_VERSION, MINOR_VERSION and PATCH_LEVEL.")
    out.set(number.value)


@serves("cublasLtGetVersion", "cublasLtGetCudartVersion", "cublasGetCudartVersion")
def version(runtime: Runtime) -> int:
    return int(nvidias(runtime, runtime.call.name)())


@serves("cublasGetVersion_v2")
def version_of_cublas(runtime: Runtime, handle: int, out: CPointer) -> None:
    nvidias(runtime, runtime.call.name)(None, ctypes.byref(number := ctypes.c_int()))
    out.set(number.value)


@serves("cublasLtGetStatusName", "cublasLtGetStatusString")
def status_in_words(runtime: Runtime, status: int) -> int:
    (function := nvidias(runtime, runtime.call.name)).restype = ctypes.c_char_p
    return runtime.process.lasting(function(status))


@serves("cublasLtHeuristicsCacheSetCapacity")
def set_capacity(runtime: Runtime, capacity: int) -> None:
    nvidias(runtime, runtime.call.name)(ctypes.c_size_t(capacity))


@serves("cublasLtHeuristicsCacheGetCapacity")
def get_capacity(runtime: Runtime, out: CPointer) -> None:
    nvidias(runtime, runtime.call.name)(ctypes.byref(capacity := ctypes.c_size_t()))
    out.set(capacity.value)


@serves("cublasLoggerConfigure", "cublasSetLoggerCallback", "cublasLtLoggerForceDisable")
@serves(*(f"cublasLtLogger{name}" for name in ("SetCallback", "SetFile", "OpenFile", "SetLevel", "SetMask")))
def configure_log(runtime: Runtime, is_on: int = 0, *others: int) -> None:
    if is_on:
        runtime.reports.say(NO_LOG)
    if runtime.call.name == "cublasSetLoggerCallback":
        runtime.settings["cuBLAS's logger"] = int(is_on)


@serves("cublasGetLoggerCallback")
def logger(runtime: Runtime, out: CPointer) -> None:
    out.set(runtime.settings.get("cuBLAS's logger", 0))
