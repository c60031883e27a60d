"""The calls that ask about the device and about errors. There is one device."""

import ctypes
from functools import partial

from ..card import ATTRIBUTES, PROPERTIES
from .calls import Failure, Pointer, serves
from .state import Runtime

LIMITS = {0: 1024, 1: 8_650_752, 2: 2**23}  # of the stack, printf's buffer and the heap, as on an H100


@serves("cudaSetDevice", "cudaInitDevice")
def choose(runtime: Runtime, device: int, *flags: int) -> None:
    if device:
        raise Failure("cudaErrorInvalidDevice", f"There is no device {device}. The simulator has one, numbered 0.")


@serves("cudaGetDeviceCount")
def count(runtime: Runtime, out: Pointer) -> None:
    out.set(1)


@serves("cudaGetDevice", "cudaChooseDevice")
def current(runtime: Runtime, out: Pointer, wishes: int = 0) -> None:
    out.set(0)


@serves("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
def properties(runtime: Runtime, out: Pointer, device: int) -> None:
    choose(runtime, device)
    older = {name[0].lower() + name[1:]: ATTRIBUTES[name] for name in ("ClockRate", "MemoryClockRate")}  # until 12.9
    out.set(PROPERTIES | older | {"deviceOverlap": 1})


@serves("cudaDeviceGetAttribute")
def attribute(runtime: Runtime, out: Pointer, number: int, device: int) -> None:
    choose(runtime, device)
    names = [name for name, value in runtime.ffi.typeof("enum cudaDeviceAttr").relements.items() if value == number]
    if not names:
        raise Failure("cudaErrorInvalidValue", f"There is no attribute {number}.")
    out.set(max((ATTRIBUTES.get(name.removeprefix("cudaDevAttr"), 0) for name in names), key=abs))


@serves("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def version(runtime: Runtime, out: Pointer) -> None:
    out.set(runtime.version)


@serves("cudaDeviceCanAccessPeer")
def can_reach(runtime: Runtime, out: Pointer, device: int, peer: int) -> None:
    choose(runtime, device or peer)
    out.set(0)


@serves("cudaDeviceEnablePeerAccess")
def reach(runtime: Runtime, peer: int, flags: int) -> None:
    choose(runtime, peer)
    raise Failure("cudaErrorPeerAccessUnsupported", "A device is not its own peer.")


@serves("cudaDeviceSetLimit")
def set_limit(runtime: Runtime, limit: int, value: int) -> None:
    runtime.settings[limit] = value


@serves("cudaDeviceGetLimit")
def get_limit(runtime: Runtime, out: Pointer, limit: int) -> None:
    out.set(runtime.settings.get(limit, LIMITS.get(limit, 0)))


def _set(setting: str, runtime: Runtime, value: int) -> None:
    runtime.settings[setting] = value


def _get(setting: str, runtime: Runtime, out: Pointer) -> None:
    out.set(runtime.settings.get(setting, 0))


for _name in ("cuda{}DeviceFlags", "cudaDevice{}CacheConfig", "cudaDevice{}SharedMemConfig"):
    serves(_name.format("Set"))(partial(_set, _name))
    serves(_name.format("Get"))(partial(_get, _name))


@serves("cudaProfilerStart", "cudaProfilerStop")
def no_profiler_is_attached(runtime: Runtime) -> None:
    pass


@serves("cudaDeviceReset")
def reset(runtime: Runtime) -> None:
    runtime.see(runtime.card.queues.wait())
    variables = {allocation for module in runtime.modules.values() for allocation in module.storage.values()}
    for block in list(runtime.memory.blocks.values()):
        if not block.freed and block.allocation not in variables:
            runtime.memory.free(block)
    runtime.handles.clear()
    runtime.sticky, runtime.thread.last_error = None, "cudaSuccess"


@serves("cudaGetLastError", "cudaPeekAtLastError")
def last_error(runtime: Runtime) -> int:
    error = runtime.thread.last_error
    runtime.notice(error)
    if runtime.call.name == "cudaGetLastError":
        runtime.thread.last_error = "cudaSuccess"
    return runtime.code_of(error)


@serves("cudaGetErrorString", "cudaGetErrorName", "cublasGetStatusString", "cublasGetStatusName")
def error_in_words(runtime: Runtime, code: int) -> int:
    """NVIDIA's library needs no driver for this."""
    is_blas = runtime.call.name.startswith("cublas")
    function = getattr(ctypes.CDLL(str(runtime.libraries.real["cublas" if is_blas else "cudart"])), runtime.call.name)
    function.restype = ctypes.c_char_p
    if not is_blas:
        runtime.notice(runtime.ffi.typeof("cudaError_t").elements.get(code, ""), by_its_result=True)
    return runtime.process.lasting(function(code))
