"""The driver's calls that ask about the device, about errors, and for the driver's own functions."""

import ctypes
import re
from functools import cache
from pathlib import Path

from ...compile import DRIVER, driver_functions
from ...h100 import CAPABILITY, PROPERTIES
from .calls import CPointer, Failure, check_flags, serves
from .device_calls import choose, write_string
from .state import Runtime

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUdriverProcAddress_flags
FOUND, NOT_FOUND, TOO_NEW = range(3)  # CUdriverProcAddressQueryResult
LAZY_LOADING = 2


@serves("cuDeviceGet")
def get_device(runtime: Runtime, out: CPointer, number: int) -> None:
    choose(runtime, number)
    out.set(number)


@serves("cuDeviceGetName")
def name_of_device(runtime: Runtime, out: int, size: int, device: int) -> None:
    choose(runtime, device)
    write_string(runtime, out, size, PROPERTIES["name"])


@serves("cuDeviceGetUuid", "cuDeviceGetUuid_v2")
def uuid_of_device(runtime: Runtime, out: CPointer, device: int) -> None:
    """The saved properties leave it out, so it is all zeros, as it is among the runtime's."""
    choose(runtime, device)
    out.set({})


@serves("cuDeviceTotalMem_v2")
def memory_of_device(runtime: Runtime, out: CPointer, device: int) -> None:
    choose(runtime, device)
    out.set(PROPERTIES["totalGlobalMem"])


@serves("cuDeviceComputeCapability")
def capability_of_device(runtime: Runtime, major: CPointer, minor: CPointer, device: int) -> None:
    choose(runtime, device)
    major.set(CAPABILITY[0])
    minor.set(CAPABILITY[1])


@serves("cuModuleGetLoadingMode")
def loading_mode(runtime: Runtime, out: CPointer) -> None:
    out.set(LAZY_LOADING)


@serves("cuGetErrorName", "cuGetErrorString")
def drivers_error_in_words(runtime: Runtime, code: int, out: CPointer) -> int:
    """The runtime has the same words for the same number."""
    if not (name := runtime.ffi.typeof("CUresult").elements.get(code)):
        out.set(0)
        return runtime.code_of("CUDA_ERROR_INVALID_VALUE")
    runtime.causes.notice(name, by_its_result=True)
    in_words = ctypes.CDLL(str(runtime.shims.real["cudart"])).cudaGetErrorString
    in_words.restype = ctypes.c_char_p
    out.set(runtime.process.lasting(name.encode() if runtime.call.name == "cuGetErrorName" else in_words(code)))
    return 0


@cache
def _versions(toolkit: Path) -> dict[str, list[tuple[int, str]]]:
    """For each function, its symbols from the newest, each with the version of CUDA that brought it."""
    typedefs = "".join(header.read_text("latin-1") for header in toolkit.glob("include/cuda*Typedefs.h"))
    symbols, releases = dict[str, list[str]](), dict[str, set[int]]()
    for symbol in (symbol for symbol in driver_functions(toolkit) if not symbol.endswith(("_ptds", "_ptsz"))):
        symbols.setdefault(re.sub(r"_v\d$", "", symbol), []).append(symbol)
    for name, release in re.findall(r"\*PFN_(\w+?)_v(\d+)\)", typedefs):
        releases.setdefault(name, set()).add(int(release))
    return {
        name: list(zip(sorted(releases.get(name, {0}), reverse=True), reversed(each), strict=False))
        for name, each in symbols.items()
    }


def _entry_point(
    runtime: Runtime, name: int, out: CPointer, version: int, flags: int, status_out: CPointer | None
) -> int:
    check_flags(flags, LEGACY_STREAM | PER_THREAD_STREAM)
    if version > runtime.version:
        raise Failure("cudaErrorInvalidValue", f"It asks for CUDA {version}, and the driver is of {runtime.version}.")
    versions = _versions(runtime.shims.toolkit).get(runtime.process.string_at(name), [])
    symbol = next((symbol for release, symbol in versions if release <= version), None)
    if symbol and (flags == PER_THREAD_STREAM or (not flags and runtime.call.name.endswith("_ptsz"))):
        per_thread = {f"{symbol}_ptds", f"{symbol}_ptsz"}.intersection(driver_functions(runtime.shims.toolkit))
        symbol = min(per_thread, default=symbol)
    out.set(address := runtime.symboliser.address_of(runtime.shims.libraries[DRIVER], symbol) if symbol else 0)
    if status_out:
        status_out.set(FOUND if symbol else TOO_NEW if versions else NOT_FOUND)
    return address


@serves("cuGetProcAddress_v2")
def find_function(runtime: Runtime, name: int, out: CPointer, version: int, flags: int, status_out: CPointer) -> None:
    _entry_point(runtime, name, out, version, flags, status_out)


@serves("cuGetProcAddress")
def find_function_or_fail(runtime: Runtime, name: int, out: CPointer, version: int, flags: int) -> None:
    if not _entry_point(runtime, name, out, version, flags, None):
        raise Failure("CUDA_ERROR_NOT_FOUND", f"The driver has no {runtime.process.string_at(name)} of this version.")


serves("cudaGetDriverEntryPointByVersion")(find_function)


@serves("cudaGetDriverEntryPoint")
def find_newest_function(runtime: Runtime, name: int, out: CPointer, flags: int, status_out: CPointer) -> None:
    _entry_point(runtime, name, out, runtime.version, flags, status_out)
