"""The driver's calls that make contexts, make them current, and end them."""

from typing import Any

from ...device import Event
from .calls import CannotServe, CPointer, Failure, check_flags, serves
from .contexts import PRIMARY, DriverContext, context_for, current_context, driver_of, end_context, owner_of, stack_of
from .device_calls import choose
from .settings import SCHEDULE
from .state import Runtime
from .twins import call_twin

SPACING = 0x10  # of the contexts' handles
API_VERSION = 3020
ENDED = " That ended its context, and all that was made in it."


def _end(runtime: Runtime, context: DriverContext) -> None:
    runtime.device.before_a_wait()
    end_context(runtime, context, ENDED, context)


def _named(runtime: Runtime, handle: int) -> DriverContext:
    """A null handle names the current one."""
    driver = driver_of(runtime)
    if not handle:
        return current_context(runtime)
    if not (context := driver.primary if handle == PRIMARY else driver.created.get(handle)):
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "This context was never created.", "argument")
    if not context.is_live and context is not driver.primary:
        raise Failure("CUDA_ERROR_CONTEXT_IS_DESTROYED", "This context has been destroyed.", "argument", context)
    return context


def _checked_flags(flags: int) -> int:
    check_flags(flags, 0xFF)
    if (flags & SCHEDULE).bit_count() > 1:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "Choose just one of the CU_CTX_SCHED flags.")
    return flags


@serves("cuInit")
def start_the_driver(runtime: Runtime, flags: int) -> None:
    check_flags(flags, 0)
    driver_of(runtime).is_started = True


@serves("cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4")
def create_context(runtime: Runtime, out: CPointer, *others: Any) -> None:
    (*wishes, flags, device), created = others, driver_of(runtime).created
    choose(runtime, device)
    given = wishes[0].get() if len(wishes) == 1 and wishes[0] else None  # the newest version has them in a struct
    if any(wishes[1:]) or (given and (given.numExecAffinityParams or given.cigParams)):
        raise CannotServe("The simulator has no contexts with a part of the SMs, or with graphics interoperability.")
    context = DriverContext(PRIMARY + SPACING * (len(created) + 1), _checked_flags(flags))
    out.set(context.handle)
    created[context.handle] = context
    stack_of(runtime).append(context)


@serves("cuCtxDestroy_v2", "cuCtxDestroy", "cuCtxDetach")
def destroy_context(runtime: Runtime, handle: int) -> None:
    if not handle:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "The context is a null pointer.")
    if handle == PRIMARY:
        message = "The primary context is shared. Give it back with cuDevicePrimaryCtxRelease."
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", message, "argument")
    _end(runtime, context := _named(runtime, handle))
    if stack_of(runtime)[-1:] == [context]:
        stack_of(runtime).pop()


@serves("cuCtxPushCurrent_v2", "cuCtxPushCurrent")
def push_context(runtime: Runtime, handle: int) -> None:
    if not handle:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "The context is a null pointer.")
    stack_of(runtime).append(_named(runtime, handle))


@serves("cuCtxPopCurrent_v2", "cuCtxPopCurrent")
def pop_context(runtime: Runtime, out: CPointer) -> None:
    if not (stack := stack_of(runtime)):
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "This thread has no current context to pop.")
    popped = stack.pop()
    if out:
        out.set(popped.handle)


@serves("cuCtxSetCurrent")
def set_context(runtime: Runtime, handle: int) -> None:
    stack_of(runtime)[-1:] = [_named(runtime, handle)] if handle else []


@serves("cuCtxGetCurrent")
def get_context(runtime: Runtime, out: CPointer) -> None:
    out.set(stack[-1].handle if (stack := stack_of(runtime)) else 0)


@serves("cuCtxGetDevice", "cuCtxGetDevice_v2")
def device_of_context(runtime: Runtime, out: CPointer, handle: int = 0) -> None:
    _named(runtime, handle)
    out.set(0)


@serves("cuCtxSynchronize", "cuCtxSynchronize_v2")
def wait_for_context(runtime: Runtime, handle: int = 0) -> None:
    _named(runtime, handle)
    runtime.wait()


@serves("cuCtxGetApiVersion")
def version_of_context(runtime: Runtime, handle: int, out: CPointer) -> None:
    _named(runtime, handle)
    out.set(API_VERSION)


@serves("cuCtxGetId")
def number_of_context(runtime: Runtime, handle: int, out: CPointer) -> None:
    out.set((_named(runtime, handle).handle - PRIMARY) // SPACING + 1)


@serves("cuCtxGetFlags")
def flags_of_context(runtime: Runtime, out: CPointer) -> None:
    out.set(current_context(runtime).flags)


@serves("cuCtxSetFlags")
def set_flags_of_context(runtime: Runtime, flags: int) -> None:
    current_context(runtime).flags = _checked_flags(flags)


@serves("cuStreamGetCtx", "cuStreamGetCtx_v2")
def context_of_stream(runtime: Runtime, handle: int, out: CPointer, green_out: CPointer | None = None) -> None:
    runtime.find_stream(handle)
    out.set((context_for(runtime, handle) or current_context(runtime)).handle)
    if green_out:
        green_out.set(0)


@serves("cuEventRecord", "cuEventRecordWithFlags")
def record_in_context(runtime: Runtime, event: int, stream: int, flags: int = 0) -> None:
    runtime.find(event, Event)
    if owner_of(runtime, event) is not context_for(runtime, stream):
        raise Failure("CUDA_ERROR_INVALID_HANDLE", "The event and the stream belong to different contexts.", "argument")
    call_twin("cudaEventRecordWithFlags", runtime, event, stream, flags)


def _primary(runtime: Runtime, device: int) -> DriverContext:
    choose(runtime, device)
    return driver_of(runtime).primary


@serves("cuDevicePrimaryCtxRetain")
def retain_primary(runtime: Runtime, out: CPointer, device: int) -> None:
    primary = _primary(runtime, device)
    out.set(primary.handle)
    primary.is_live = True
    driver_of(runtime).retained += 1


@serves("cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease")
def release_primary(runtime: Runtime, device: int) -> None:
    primary, driver = _primary(runtime, device), driver_of(runtime)
    if not driver.retained:
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "The primary context is released more often than it was retained.")
    driver.retained -= 1
    if not driver.retained:
        driver.is_used_by_the_runtime = False
        _end(runtime, primary)


@serves("cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxReset")
def reset_primary(runtime: Runtime, device: int) -> None:
    _end(runtime, _primary(runtime, device))


@serves("cuDevicePrimaryCtxSetFlags_v2", "cuDevicePrimaryCtxSetFlags")
def set_flags_of_primary(runtime: Runtime, device: int, flags: int) -> None:
    _primary(runtime, device).flags = _checked_flags(flags)


@serves("cuDevicePrimaryCtxGetState")
def state_of_primary(runtime: Runtime, device: int, flags_out: CPointer, is_active_out: CPointer) -> None:
    primary = _primary(runtime, device)
    flags_out.set(primary.flags)
    is_active_out.set(primary.is_live)
