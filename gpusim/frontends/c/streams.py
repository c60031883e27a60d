"""The calls for streams, events and waiting."""

from functools import partial

from ...device import Event, Node, Stream
from .calls import CPointer, Failure, check_flags, serves
from .state import HostThread, Runtime

NON_BLOCKING, HIGHEST_PRIORITY = 1, -5  # of a stream
BLOCKING_SYNC, DISABLE_TIMING, INTERPROCESS = 1, 2, 4  # of an event


@serves("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def create_stream(runtime: Runtime, out: CPointer, flags: int = 0, priority: int = 0) -> None:
    check_flags(flags, NON_BLOCKING)
    stream = Stream(0, not flags & NON_BLOCKING, min(max(priority, HIGHEST_PRIORITY), 0))
    stream.ptr = runtime.new_handle(stream)
    out.set(stream.ptr)


@serves("cudaStreamDestroy")
def destroy_stream(runtime: Runtime, handle: int) -> None:
    runtime.device.captures.abandon(runtime.find(handle, Stream))
    del runtime.handles[handle]


@serves("cudaStreamGetFlags")
def stream_flags(runtime: Runtime, handle: int, out: CPointer) -> None:
    out.set(int(not runtime.stream(handle).is_blocking))


@serves("cudaStreamGetPriority")
def stream_priority(runtime: Runtime, handle: int, out: CPointer) -> None:
    out.set(runtime.stream(handle).priority)


@serves("cudaStreamGetDevice")
def stream_device(runtime: Runtime, handle: int, out: CPointer) -> None:
    runtime.find_stream(handle)
    out.set(0)


@serves("cudaStreamGetId")
def stream_id(runtime: Runtime, handle: int, out: CPointer) -> None:
    out.set(runtime.find_stream(handle).ptr)


@serves("cudaDeviceGetStreamPriorityRange")
def priorities(runtime: Runtime, least: CPointer, greatest: CPointer) -> None:
    for out, priority in ((least, 0), (greatest, HIGHEST_PRIORITY)):
        if out:
            out.set(priority)


@serves("cudaDeviceSynchronize", "cudaThreadSynchronize")
def wait_for_all(runtime: Runtime) -> None:
    runtime.wait()


@serves("cudaStreamSynchronize")
def wait_for_stream(runtime: Runtime, handle: int) -> None:
    runtime.wait(runtime.stream(handle))


@serves("cudaStreamQuery", "cudaEventQuery")
def query(runtime: Runtime, handle: int) -> int:
    """Not to be ready is no failure, so it does not become the last error."""
    mark = runtime.find(handle, Event) if "Event" in runtime.call.name else runtime.find_stream(handle)
    if not (runtime.device.is_ready(mark, runtime.call.frames) or runtime.is_doomed):
        return runtime.code_of("cudaErrorNotReady")
    runtime.wait(mark)
    return 0


def _is_a_node(runtime: Runtime, stream: Stream, flags: int) -> bool:
    """Whether the call is to be a node of its own in a graph, and not an edge."""
    check_flags(flags, 1)
    if flags and stream not in runtime.device.captures.of:
        raise Failure("cudaErrorIllegalState", "This flag is for a stream that is being captured into a graph.")
    return bool(flags)


@serves("cudaStreamWaitEvent")
def hold_stream(runtime: Runtime, handle: int, number: int, flags: int) -> None:
    stream, hold = runtime.stream(handle), partial(runtime.device.hold, event=runtime.find(number, Event))
    if _is_a_node(runtime, stream, flags):
        return runtime.device.give(stream, Node("WaitEvent", "", hold, runtime.here(), described=number))
    hold(stream)


@serves("cudaLaunchHostFunc")
def call_host(runtime: Runtime, handle: int, function: int, *arguments: int) -> None:
    if not function:
        raise Failure("cudaErrorInvalidValue", "The function to call is a null pointer.", "argument")

    def call(turn: Event) -> None:
        runtime.see(runtime.device.queues.wait(turn))
        if not runtime.sticky:
            runtime.guard.update()
            key = runtime.call.thread  # which stands in for one of the driver's
            own, runtime.threads[key] = runtime.thread, HostThread(is_in_a_host_function=True)
            runtime.process.call(function, *arguments)
            runtime.threads[key] = own

    runtime.device.call_host(stream := runtime.stream(handle), call, runtime.here())
    runtime.describe(stream, {"fn": function, "userData": arguments[-1]})
    runtime.idle_seconds = runtime.idle_seconds and 0


def _may_be_awaited(runtime: Runtime) -> bool:
    """Whether the host may be waiting, in a way of its own, for something that has been put off."""
    return bool(runtime.device.host_functions) or runtime.device.backlog.may_signal


def watch_if_needed(runtime: Runtime) -> None:
    if runtime.idle_seconds is None and _may_be_awaited(runtime):
        runtime.process.call("start_watchdog")
        runtime.idle_seconds = 0


def on_watchdog(runtime: Runtime) -> bool:
    """A thread of ours asks this again and again. Returns whether it should go on."""
    if (runtime.idle_seconds or 0) > runtime.device.host_functions.patience:
        if runtime.device.backlog.may_signal:
            runtime.device.backlog.clear_before()
        runtime.device.host_functions.lose_patience()
        runtime.guard.update()
    runtime.idle_seconds = runtime.idle_seconds if _may_be_awaited(runtime) else None
    return _may_be_awaited(runtime)


@serves("cudaStreamAddCallback")
def call_back(runtime: Runtime, handle: int, function: int, data: int, flags: int) -> None:
    check_flags(flags, 0)
    runtime.device.captures.check_wait(runtime.find_stream(handle))
    call_host(runtime, handle, function, handle, 0, data)


@serves("cudaEventCreate", "cudaEventCreateWithFlags")
def create_event(runtime: Runtime, out: CPointer, flags: int = 0) -> None:
    check_flags(flags, BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS)
    if flags & INTERPROCESS and not flags & DISABLE_TIMING:
        raise Failure("cudaErrorInvalidValue", "cudaEventInterprocess needs cudaEventDisableTiming beside it.")
    out.set(runtime.new_handle(Event(not flags & DISABLE_TIMING)))


@serves("cudaEventDestroy")
def destroy_event(runtime: Runtime, handle: int) -> None:
    runtime.find(handle, Event)
    del runtime.handles[handle]


@serves("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(runtime: Runtime, number: int, handle: int, flags: int = 0) -> None:
    stream, record = runtime.stream(handle), partial(runtime.device.record, runtime.find(number, Event))
    if _is_a_node(runtime, stream, flags):
        return runtime.device.give(stream, Node("EventRecord", "", record, runtime.here(), described=number))
    record(stream)


@serves("cudaEventSynchronize")
def wait_for_event(runtime: Runtime, handle: int) -> None:
    runtime.wait(runtime.find(handle, Event))


@serves("cudaEventElapsedTime", "cudaEventElapsedTime_v2")
def elapsed(runtime: Runtime, out: CPointer, *handles: int) -> None:
    start, end = events = [runtime.find(handle, Event) for handle in handles]
    for event in events:
        runtime.device.captures.check_wait(event)
        runtime.device.backlog.clear_before(event)
    if not all(event.is_timed and event.clock is not None for event in events):
        message = "Both events must have been recorded, and neither made with cudaEventDisableTiming."
        raise Failure("cudaErrorInvalidResourceHandle", message, "argument")
    if not all(map(runtime.device.queues.has_passed, events)):
        runtime.report(
            "unsynchronized",
            "The host asks for a time without having waited for both events. If the card has not reached them, the "
            "call fails with cudaErrorNotReady. Call cudaEventSynchronize on the later one first.",
        )
    for caveat in runtime.device.clock.caveats:
        runtime.reports.say(caveat)
    out.set(1000 * runtime.device.seconds_between(start, end))


def check_unsafe(runtime: Runtime, name: str, arguments: bytes) -> None:
    """For a call that some modes of capture forbid. A captured event has an error of its own."""
    if "Event" in name and (event := runtime.handles.get(int.from_bytes(arguments[:8], "little"))):
        runtime.device.captures.check_wait(event)
    runtime.device.captures.check_unsafe()
