"""The calls that set a device's limits, flags and preferences, and read them back as an H100 would."""

from typing import NamedTuple

from ...h100 import PROPERTIES
from ...interpreter.kernel_heap import (
    HEAP_SIZE,
    PENDING_LAUNCHES,
    PRINTF_BYTES,
    STACK_SIZE,
    USUAL_LIMITS,
    kernel_heap_in,
)
from ...ptx import USUAL_HEAP_BYTES
from .calls import CPointer, Failure, check_flags, serves
from .state import Runtime

SCHEDULE, MAP_HOST, KEPT_FLAGS = 7, 8, 0x9F  # among a device's flags
FOUR_BYTE_BANKS, EIGHT_BYTE_BANKS = 1, 2  # cudaSharedMemConfig
SYNC_DEPTH, SHARED_MEMORY = 3, 7  # cudaLimit


class Limit(NamedTuple):
    first: int
    step: int = 1  # a value is rounded up to a multiple of this
    least: int = 0  # and raised to this
    most: int = 2**63  # and refused above this


LIMITS = {  # by cudaLimit
    STACK_SIZE: Limit(USUAL_LIMITS[STACK_SIZE], 16, most=2**19),
    PRINTF_BYTES: Limit(USUAL_LIMITS[PRINTF_BYTES], 256, 2**19),
    HEAP_SIZE: Limit(USUAL_HEAP_BYTES, 2**16, 2**22),
    PENDING_LAUNCHES: Limit(USUAL_LIMITS[PENDING_LAUNCHES], least=32),
    5: Limit(64, most=128),  # the bytes that L2 fetches at a time
    6: Limit(9_830_400, 3_276_800, most=PROPERTIES["persistingL2CacheMaxSize"]),
    SHARED_MEMORY: Limit(PROPERTIES["sharedMemPerBlockOptin"]),
}


def _limit(number: int) -> Limit:
    if number == SYNC_DEPTH:
        raise Failure("cudaErrorUnsupportedLimit", "Cards of compute capability 9.0 and up do not have this limit.")
    if number not in LIMITS:
        raise Failure("cudaErrorInvalidValue", f"There is no limit numbered {number}.")
    return LIMITS[number]


@serves("cudaDeviceSetLimit")
def set_limit(runtime: Runtime, number: int, value: int) -> None:
    if value > (limit := _limit(number)).most:
        raise Failure("cudaErrorInvalidValue", f"This limit can be at most {limit.most:,}.")
    if number == SHARED_MEMORY:
        raise Failure("cudaErrorNotPermitted", "This limit can only be read.")
    value = max(-(-value // limit.step) * limit.step, limit.least)
    if number == HEAP_SIZE:
        if (kernel_heap := kernel_heap_in(runtime.device.heap)).is_in_use and value != kernel_heap.limit:
            problem = "The heap's size is fixed once a kernel that uses malloc or new has been launched."
            raise Failure("cudaErrorInvalidValue", f"{problem} Set it before the first launch.")
        kernel_heap.limit = value
    kernel_heap_in(runtime.device.heap).other_limits[number] = value


@serves("cudaDeviceGetLimit")
def get_limit(runtime: Runtime, out: CPointer, number: int) -> None:
    out.set(kernel_heap_in(runtime.device.heap).other_limits.get(number, _limit(number).first))


@serves("cudaSetDeviceFlags")
def set_flags(runtime: Runtime, flags: int) -> None:
    check_flags(flags, 0xFF)
    if (flags & SCHEDULE).bit_count() > 1:
        raise Failure("cudaErrorInvalidValue", "Choose just one of the cudaDeviceSchedule flags.")
    runtime.settings["flags"] = flags & KEPT_FLAGS


@serves("cudaGetDeviceFlags")
def get_flags(runtime: Runtime, out: CPointer) -> None:
    out.set(runtime.settings.get("flags", 0) | MAP_HOST)


def checked_cache_config(config: int) -> int:
    check_flags(config, 3, "cache configuration")
    return config


@serves("cudaDeviceSetCacheConfig")
def set_cache_config(runtime: Runtime, config: int) -> None:
    runtime.settings["cache"] = checked_cache_config(config)


@serves("cudaDeviceGetCacheConfig")
def get_cache_config(runtime: Runtime, out: CPointer) -> None:
    out.set(runtime.settings.get("cache", 0))


@serves("cudaDeviceSetSharedMemConfig")
def set_bank_width(runtime: Runtime, config: int) -> None:
    """The width is fixed, so a valid wish is ignored."""
    if not 0 <= config <= EIGHT_BYTE_BANKS:
        raise Failure("cudaErrorInvalidValue", f"{config} is not a width of banks.")


@serves("cudaDeviceGetSharedMemConfig")
def get_bank_width(runtime: Runtime, out: CPointer) -> None:
    out.set(FOUR_BYTE_BANKS)
