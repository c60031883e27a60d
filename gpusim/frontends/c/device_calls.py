"""The calls that ask about the device and about errors. There is one device."""

import ctypes
import re

from ...h100 import ATTRIBUTES, DRIVER_ATTRIBUTES, PROPERTIES
from ...interpreter import initialise_variables, kernel_heap_in
from .calls import CPointer, Failure, check_flags, serves
from .contexts import driver_of, end_context
from .settings import set_flags
from .state import LOST, RESET, Runtime

FLAGS_ARE_VALID = 1  # for cudaInitDevice
ON_THE_BUS = [PROPERTIES.get(f"pci{part}ID", 0) for part in ("Domain", "Bus", "Device")]


@serves("cudaSetDevice")
def choose(runtime: Runtime, device: int) -> None:
    if device:
        raise Failure("cudaErrorInvalidDevice", f"There is no device {device}. The simulator has one, numbered 0.")


@serves("cudaInitDevice")
def start(runtime: Runtime, device: int, device_flags: int, flags: int) -> None:
    choose(runtime, device)
    if flags & FLAGS_ARE_VALID:
        set_flags(runtime, device_flags)


@serves("cudaGetDeviceCount")
def count(runtime: Runtime, out: CPointer) -> None:
    out.set(1)


@serves("cudaGetDevice", "cudaChooseDevice")
def current(runtime: Runtime, out: CPointer, wishes: int = 0) -> None:
    out.set(0)


@serves("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
def properties(runtime: Runtime, out: CPointer, device: int) -> None:
    choose(runtime, device)
    older = {name[0].lower() + name[1:]: ATTRIBUTES[name] for name in ("ClockRate", "MemoryClockRate")}  # until 12.9
    out.set(PROPERTIES | older | {"deviceOverlap": 1})


@serves("cudaDeviceGetAttribute")
def attribute(runtime: Runtime, out: CPointer, number: int, device: int) -> None:
    choose(runtime, device)
    names = [name for name, value in runtime.ffi.typeof("enum cudaDeviceAttr").relements.items() if value == number]
    if not 0 < number < runtime.ffi.typeof("CUdevice_attribute").relements["CU_DEVICE_ATTRIBUTE_MAX"]:
        raise Failure("cudaErrorInvalidValue", f"There is no attribute {number}.")
    values = (ATTRIBUTES.get(name.removeprefix("cudaDevAttr"), 0) for name in names)
    out.set(max(values, key=abs, default=DRIVER_ATTRIBUTES.get(number, 0)))


@serves("cudaDeviceGetPCIBusId")
def bus_of_device(runtime: Runtime, out: int, size: int, device: int) -> None:
    choose(runtime, device)
    write_string(runtime, out, size, "{:04X}:{:02X}:{:02X}.0".format(*ON_THE_BUS))


@serves("cudaDeviceGetByPCIBusId")
def device_on_bus(runtime: Runtime, out: CPointer, address: int) -> None:
    """The domain and the function may be left out."""
    numbers = [
        int(digits, 16) for digits in re.findall(r"(?i)[\da-f]+", runtime.process.string_at(address).split(".")[0])
    ]
    if numbers not in (ON_THE_BUS, ON_THE_BUS[1:]):
        raise Failure("cudaErrorInvalidDevice", "No device is at that place on the bus.")
    out.set(0)


def write_string(runtime: Runtime, address: int, size: int, text: str) -> None:
    """As much of it as fits."""
    if size < 1 or not address:
        raise Failure("cudaErrorInvalidValue", "It needs a buffer with room for at least one character.", "argument")
    runtime.memory.write_host(address, text.encode()[: size - 1] + b"\0")


@serves("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def version(runtime: Runtime, out: CPointer) -> None:
    out.set(runtime.version)


@serves("cudaDeviceCanAccessPeer")
def can_reach(runtime: Runtime, out: CPointer, device: int, peer: int) -> None:
    choose(runtime, device or peer)
    out.set(0)


@serves("cudaDeviceEnablePeerAccess")
def reach(runtime: Runtime, peer: int, flags: int) -> None:
    check_flags(flags, 0)
    choose(runtime, peer)
    raise Failure("cudaErrorPeerAccessUnsupported", "A device is not its own peer.")


@serves("cudaProfilerStart", "cudaProfilerStop")
def no_profiler_is_attached(runtime: Runtime) -> None:
    pass


@serves("cudaDeviceReset")
def reset(runtime: Runtime) -> None:
    """A kernel's attributes and the last error outlast it. After a kernel's fault, nothing brings the card back."""
    runtime.reset_handles.update(end_context(runtime, driver_of(runtime).primary, f" {RESET}", RESET))
    for module in (module for module in runtime.modules.values() if module.storage):
        for allocation in initialise_variables(module.variables.values(), module.storage):
            runtime.device.repeats.changed(allocation)
            runtime.sanitizer.overwritten(allocation)
    for allocation in kernel_heap_in(runtime.device.heap).reset():
        runtime.device.repeats.changed(allocation)
    runtime.settings.clear()
    runtime.sticky = runtime.sticky and LOST


@serves("cudaGetLastError", "cudaPeekAtLastError")
def last_error(runtime: Runtime) -> int:
    error = runtime.thread.last_error
    runtime.causes.notice(error)
    if runtime.call.name == "cudaGetLastError":
        runtime.thread.last_error = "cudaSuccess"
    return runtime.code_of(error)


@serves("cudaGetErrorString", "cudaGetErrorName", "cublasGetStatusString", "cublasGetStatusName")
def error_in_words(runtime: Runtime, code: int) -> int:
    """NVIDIA's library needs no driver for this."""
    is_blas = runtime.call.name.startswith("cublas")
    function = getattr(ctypes.CDLL(str(runtime.shims.real["cublas" if is_blas else "cudart"])), runtime.call.name)
    function.restype = ctypes.c_char_p
    if not is_blas:
        runtime.causes.notice(runtime.ffi.typeof("cudaError_t").elements.get(code, ""), by_its_result=True)
    return runtime.process.lasting(function(code))
