"""The driver's contexts. Each owns what was made while it was current, and the runtime works in one too."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from ...device import Stream
from .calls import CPointer, Failure, check_flags, serves
from .device_calls import choose
from .settings import MAP_HOST, SCHEDULE
from .state import Runtime

PRIMARY, SPACING = 0xC000_0000, 0x10  # of the contexts' handles
API_VERSION = 3020
NEEDS = {  # by a pattern for the calls' names. The first that fits counts
    r"cu(Init|GetError|GetProcAddress|DriverGet)|__cuda(?!Launch)|cuda(GetError|\w+Version$)|nv": "nothing",
    r"cuda(GetDevice|DeviceGetAttr|ChooseDevice|GetLast|PeekAt|GetDriverEntry)": "the runtime",
    r"cuda|__cuda|cublas|curand": "the runtime's context",
    r"cuCtx(Create|Destroy|Push|Pop|[GS]etCurrent|GetApiVersion|GetId|\w+_v2$)|cuMemAllocFromPool": "the driver",
    r"cu(Ctx|Mem(Alloc|HostAlloc|HostRegister|GetInfo|cpy|set|Prefetch)|ModuleLoad|LinkCreate|Launch)": "a context",
    r"cu(Stream|EventCreate|EventRecord|Array(3D)?Create|(Tex|Surf)ObjectCreate|Graph(Launch|Inst))": "a context",
    r"cu(KernelGetFunction|LibraryGet(Global|Module))": "a context",
    r"": "the driver",
}
NOT_STARTED = "The driver has not been started. Call cuInit(0) before any other of its functions."
NO_CONTEXT = (
    "This thread has no current context. Make one with cuCtxCreate, or give one that exists, such as that of "
    "cuDevicePrimaryCtxRetain, to cuCtxSetCurrent. Each thread must do so for itself."
)
DESTROYED = "This thread's current context has been destroyed, or released for the last time."
ENDED = " That ended its context, and all that was made in it."


@dataclass(eq=False)
class DriverContext:
    handle: int
    flags: int = 0
    users: int = 1  # it lives while it has any


@dataclass
class DriverState:
    is_started: bool = False
    primary: DriverContext = field(default_factory=lambda: DriverContext(PRIMARY, users=0))
    is_used_by_the_runtime: bool = False
    created: dict[int, DriverContext] = field(default_factory=dict)
    stacks: dict[int, list[DriverContext]] = field(default_factory=lambda: defaultdict(list))  # by thread
    acting: DriverContext | None = None  # in which the latest call was made
    owners: dict[object, DriverContext | None] = field(default_factory=dict)  # of blocks and handles


_states: WeakKeyDictionary[Runtime, DriverState] = WeakKeyDictionary()


def driver_of(runtime: Runtime) -> DriverState:
    return _states.get(runtime) or _states.setdefault(runtime, DriverState())


def _stack(runtime: Runtime) -> list[DriverContext]:
    return driver_of(runtime).stacks[runtime.call.thread]


@cache
def _need_of(call: str) -> str:
    return next(need for pattern, need in NEEDS.items() if re.match(pattern, call))


def admit(runtime: Runtime, call: str, arguments: Sequence[Any]) -> None:
    """Comes before each call. The runtime starts the driver and finds a context by itself, and the driver does not."""
    if (need := _need_of(call)) == "nothing":
        return
    driver, stack = driver_of(runtime), _stack(runtime)
    driver.is_started |= need.startswith("the runtime")
    if not driver.is_started:
        raise Failure("CUDA_ERROR_NOT_INITIALIZED", NOT_STARTED, cause=NOT_STARTED)
    if need == "the runtime's context" and (not stack or stack[-1] is driver.primary or call == "cudaSetDevice"):
        stack[-1:] = [driver.primary]
        driver.primary.users += not driver.is_used_by_the_runtime
        driver.is_used_by_the_runtime = True
    if stack and stack[-1] is not driver.acting:
        _settle_owners(runtime)
        driver.acting = stack[-1]
    if need.endswith("context") and not (stack and stack[-1].users):
        handles = (runtime.handles.get(each) for each in arguments if isinstance(each, CPointer))
        if stack and need != "a context":
            raise Failure("cudaErrorContextIsDestroyed", DESTROYED, cause=DESTROYED)
        if not any(isinstance(each, Stream) for each in handles):  # which knows its own
            current_context(runtime)


def current_context(runtime: Runtime) -> DriverContext:
    if not (stack := _stack(runtime)):
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", NO_CONTEXT, cause=NO_CONTEXT)
    if not stack[-1].users:
        raise Failure("CUDA_ERROR_CONTEXT_IS_DESTROYED", DESTROYED, cause=DESTROYED)
    return stack[-1]


def _settle_owners(runtime: Runtime) -> None:
    """All that has no owner yet was made since the last change of context."""
    driver = driver_of(runtime)
    for things in (runtime.memory.blocks.values(), runtime.handles):
        for thing in things:
            driver.owners.setdefault(thing, driver.acting)


def owner_of(runtime: Runtime, thing: object) -> DriverContext | None:
    """Of a block or a handle."""
    driver = driver_of(runtime)
    return driver.owners.get(thing, driver.acting)


def without_an_owner(runtime: Runtime, thing: object) -> None:
    """For what outlives every context."""
    driver_of(runtime).owners[thing] = None


def _end(runtime: Runtime, context: DriverContext) -> None:
    runtime.device.before_a_wait()
    runtime.see(runtime.device.queues.wait())
    for block in (block for block in runtime.allocated() if owner_of(runtime, block) is context):
        runtime.memory.free(block, lambda: ENDED, context)
    for handle in [handle for handle in runtime.handles if owner_of(runtime, handle) is context]:
        del runtime.handles[handle]
        runtime.kernels.pop(handle, None)


def _named(runtime: Runtime, handle: int) -> DriverContext:
    """A null handle names the current one."""
    driver = driver_of(runtime)
    if not handle:
        return current_context(runtime)
    if not (context := driver.primary if handle == PRIMARY else driver.created.get(handle)):
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "This context was never created.", "argument")
    if not context.users and context is not driver.primary:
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
def create_context(runtime: Runtime, out: CPointer, *others: int) -> None:
    (*_, flags, device), created = others, driver_of(runtime).created
    choose(runtime, device)
    context = DriverContext(PRIMARY + SPACING * (len(created) + 1), _checked_flags(flags))
    out.set(context.handle)
    created[context.handle] = context
    _stack(runtime).append(context)


@serves("cuCtxDestroy_v2", "cuCtxDestroy", "cuCtxDetach")
def destroy_context(runtime: Runtime, handle: int) -> None:
    if not handle:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "The context is a null pointer.")
    if handle == PRIMARY:
        message = "The primary context is shared. Give it back with cuDevicePrimaryCtxRelease."
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", message, "argument")
    _end(runtime, context := _named(runtime, handle))
    context.users = 0
    if _stack(runtime)[-1:] == [context]:
        _stack(runtime).pop()


@serves("cuCtxPushCurrent_v2", "cuCtxPushCurrent")
def push_context(runtime: Runtime, handle: int) -> None:
    if not handle:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "The context is a null pointer.")
    _stack(runtime).append(_named(runtime, handle))


@serves("cuCtxPopCurrent_v2", "cuCtxPopCurrent")
def pop_context(runtime: Runtime, out: CPointer) -> None:
    if not (stack := _stack(runtime)):
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "This thread has no current context to pop.")
    popped = stack.pop()
    if out:
        out.set(popped.handle)


@serves("cuCtxSetCurrent")
def set_context(runtime: Runtime, handle: int) -> None:
    _stack(runtime)[-1:] = [_named(runtime, handle)] if handle else []


@serves("cuCtxGetCurrent")
def get_context(runtime: Runtime, out: CPointer) -> None:
    out.set(stack[-1].handle if (stack := _stack(runtime)) else 0)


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
    out.set(current_context(runtime).flags | MAP_HOST)


@serves("cuCtxSetFlags")
def set_flags_of_context(runtime: Runtime, flags: int) -> None:
    current_context(runtime).flags = _checked_flags(flags)


@serves("cuStreamGetCtx", "cuStreamGetCtx_v2")
def context_of_stream(runtime: Runtime, handle: int, out: CPointer, green_out: CPointer | None = None) -> None:
    runtime.find_stream(handle)
    out.set((owner_of(runtime, handle) or current_context(runtime)).handle)
    if green_out:
        green_out.set(0)


def _primary(runtime: Runtime, device: int) -> DriverContext:
    choose(runtime, device)
    return driver_of(runtime).primary


@serves("cuDevicePrimaryCtxRetain")
def retain_primary(runtime: Runtime, out: CPointer, device: int) -> None:
    primary = _primary(runtime, device)
    out.set(primary.handle)
    primary.users += 1


@serves("cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease")
def release_primary(runtime: Runtime, device: int) -> None:
    if not (primary := _primary(runtime, device)).users:
        raise Failure("CUDA_ERROR_INVALID_CONTEXT", "The primary context is released more often than it was retained.")
    primary.users -= 1
    if not primary.users:
        driver_of(runtime).is_used_by_the_runtime = False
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
    is_active_out.set(primary.users > 0)
