"""The device. It does all work at once, and then puts it in its streams and on its clock as a card would have."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from ..array_kinds import View, peek, was_made_unwritten
from ..errors import CallFailed, KernelError, NeedsGpu, Refused
from ..findings import Finding, Site
from ..heap import UNWRITTEN_WORD, Allocation, Heap, fill_with_garbage, whole_elements
from ..host import free_memory
from ..spans import Spans
from .blas import BlasCall, effects
from .capture import Captures
from .clock import EventClock
from .execution import Execution
from .graphs import Executable, Node
from .host_functions import HostFunctions
from .listener import Listener, announce, report
from .outputs import Outputs
from .queues import Accesses, Event, Operation, Place, Queues, Stream, StreamAccess
from .repeats import Repeats
from .signals import Backlog, Signals, signals_of
from .staging import staged
from .studies import Studies
from .work import Copy, Launch, LibraryCall, Work

MAX_ARRAY_BYTES = 2**32
SMALL_BYTES = 2**26  # of an array, which is not worth asking the system about
OVERLAP = (
    "This copy's source and destination overlap. A card copies many bytes at once and in any order, so it may "
    "overwrite some before it has read them. Copy to a spare array first, and from there to the destination."
)
KEEPS_ADDRESSES = "A graph keeps the addresses that it was given, so its arrays must last as long as it is launched."
W = TypeVar("W", bound=Work)


class ArrayTooLarge(NeedsGpu, Refused):
    """To make such an array is an error, and to pass one to a launch is a finding."""

    def __init__(self, outline: np.ndarray, why: str) -> None:
        what = f"An array of shape {outline.shape}, which is {outline.nbytes / 2**30:,.1f} GiB,"
        Refused.__init__(self, "launch", f"{what} is too large to simulate: {why}. Use a smaller problem.")


class Device:
    """A process has one, DEVICE. Whoever serves or replays another process makes that one's."""

    def __init__(self, heap: Heap | None = None) -> None:
        self.heap = heap or Heap()
        self.listeners: list[Listener] = []  # to every thread, after each thread's own
        self.queues = Queues(partial(report, last=self.listeners))
        self.host_functions, self.outputs, self.repeats = HostFunctions(self.queues), Outputs(), Repeats()
        self._studies = Studies(self.repeats)
        self.clock = EventClock(self.heap, self.repeats)
        self.shared = WeakSet[Allocation]()  # those that the host uses without a copy
        self.captures, self.backlog = Captures(self.queues), Backlog(self.queues)
        self.signalled = WeakKeyDictionary[Allocation, Event]()  # the end of the latest kernel that signals there
        self.dormant = WeakSet[Allocation]()  # a graph's own memory, while it is not allocated
        self.stream_meant: Callable[[Any], Any] = lambda named: named  # by work that names none of ours
        self.has_worked = self._is_apart = False
        self._current_stream = self.queues.default  # that of the work whose arrays are being staged

    # Memory

    def holds(self, array: Any) -> bool:
        return isinstance(array, View) and array.owner is self

    def whole(self, allocation: Allocation) -> View:
        return View(self, allocation, np.ndarray(allocation.shape, allocation.dtype, allocation.data))

    def allocate(self, shape: Any, dtype: np.dtype, stays_unwritten: bool = False) -> View:
        outline = np.broadcast_to(np.empty((), dtype), shape)
        if outline.nbytes > MAX_ARRAY_BYTES:
            raise ArrayTooLarge(outline, f"the limit is {MAX_ARRAY_BYTES // 2**30} GiB")
        needed = outline.nbytes * (1 + stays_unwritten)  # with the record of which bytes have been written
        if needed > SMALL_BYTES and needed > (free := free_memory()):
            why = f"it needs {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB is free"
            raise ArrayTooLarge(outline, why)
        array = self.whole(self.heap.allocate(outline.shape, outline.dtype))
        announce("on_allocation", array, lambda: None, self.listeners)
        return array

    def empty(self, shape: Any, dtype: np.dtype) -> View:
        """As `allocate`, filled with garbage that is easy to spot."""
        array = self.allocate(shape, dtype, stays_unwritten=True)
        fill_with_garbage(array.allocation.data)
        array.allocation.written = np.full(array.nbytes, False)  # now, so that the next array's check counts it
        return array

    def to_device(self, values: np.ndarray) -> View:
        (array := self.allocate(values.shape, values.dtype)).set(np.asarray(values, order="C"))
        return array

    def borrow(self, array: Any) -> View:
        """A copy of the bytes of another device's array."""
        copy = self.to_device(array.get().reshape(-1).view(np.uint8))
        if was_made_unwritten(array):
            is_fill = whole_elements(copy.allocation.data, np.dtype(np.uint32)) == UNWRITTEN_WORD
            copy.allocation.written = np.append(~is_fill.repeat(4), np.ones(copy.size % 4, bool))
        return copy

    def share(self, allocation: Allocation) -> None:
        """For a new allocation of managed or pinned memory."""
        allocation.start_untouched()
        self.shared.add(allocation)

    def may_surprise_the_host(self, allocation: Allocation) -> bool:
        """Whether a host that uses this shared memory now could be too early, or could meet a hole."""
        return allocation in self.queues.pending or self.outputs.may_have_holes(allocation)

    def in_order(self, kind: Literal["allocate", "free"], allocation: Allocation, stream: Stream, place: Place) -> None:
        """To allocate or free memory in a stream is like writing all of it."""
        access = StreamAccess(kind, Spans.of(0, allocation.data.size), "this memory")
        work = Work(stream=stream, place=place, is_synchronous=False)
        self._submit(work, "the free" if kind == "free" else "the allocation", [(allocation, access)], 0)

    # Work

    def copy(self, target: Any, source: Any, move: Callable[[], None] | None = None, **options: Any) -> None:
        """`options` are those of a Copy. A front end that reaches the host's memory in its own way gives `move`."""

        def do(copy: Copy) -> None:
            announce("on_copy", copy, partial(self._copy, copy, move or partial(_move, copy)), self.listeners)

        copy = Copy(target, source, **options)
        if self.backlog and not copy.is_pinned and copy.direction == "to the device":  # the host may change it next
            self.backlog.clear_before(self._stream_of(copy))
        self._give(copy, "Memset" if copy.is_fill else "Memcpy", "", (target, source), do)

    def launch(self, launch: Launch) -> None:
        """Raises Refused if it must not start."""
        arrays = launch.arrays.values()
        if self.captures.of and all(map(self.holds, arrays)):
            Execution(launch, launch.arrays, self.heap)  # a capture refuses what a launch would
        self._give(launch, "Kernel", launch.code.name, arrays, self._launch_in_turn)

    def run_blas(self, call: BlasCall) -> None:
        def do(call: BlasCall) -> None:
            announce("on_blas", call, partial(self._run_blas, call), self.listeners)

        if call.on_host.keys() & {"result", "info"}:
            self.before_a_wait(self._stream_meant(call))
        self._give(call, "Kernel", call.name, call.arrays.values(), do)

    def call_library(self, call: LibraryCall) -> None:
        def do(call: LibraryCall) -> None:
            announce("on_library", call, partial(self._call_library, call), self.listeners)

        self._give(call, "Kernel", call.name, (*call.inputs, *call.outputs), do)

    def call_host(self, stream: Stream, call: Callable[[Event], None], place: Place = Site) -> None:
        """`call` is given the event that it must wait for first."""
        self.give(stream, Node("Host", "", lambda stream: self.host_functions.add(stream, call), place))
        self.backlog.may_signal |= bool(self.backlog)

    def launch_graph(self, executable: Executable, stream: Stream) -> None:
        """Two launches of one graph take turns, whatever their streams."""
        if stream in self.captures.of:
            self.captures.check_wait(stream)
        self.hold(stream, executable.latest_launch)
        executable.schedule.run(stream, self.record, self.hold)
        self.record(executable.latest_launch, stream)

    def give(self, stream: Stream, node: Node) -> None:
        """Any work for a stream. It is captured, put off, or done."""
        if not (self.captures.of and self.captures.takes(stream, node)):
            self._in_turn(stream, node.issue)

    def _in_turn(self, stream: Stream, issue: Callable[[Stream], None], *marks: Event) -> None:
        if self.backlog.holds_up(stream):
            return self.backlog.add(partial(issue, stream), stream, *marks)
        issue(stream)

    def _give(self, work: W, kind: str, name: str, arrays: Collection[Any], do: Callable[[W], None]) -> None:
        def checked(work: W) -> None:
            for array in (array for array in arrays if isinstance(array, View)):
                if array.allocation in self.dormant or self.heap.find(array.allocation.address) is None:
                    what = f"The work on {work.place()} uses memory that has been freed."
                    raise CallFailed("cudaErrorInvalidValue", f"{what} {KEEPS_ADDRESSES}", "freed")
            do(work)

        def again(stream: Stream) -> None:
            self._in_turn(stream, lambda stream: checked(replace(work, stream=stream, is_in_a_graph=True)))

        if self.captures.of:
            stream = self._stream_meant(work)
            if stream in self.captures.of and kind == "Kernel" and not all(map(self.holds, arrays)):
                self.captures.check_wait(stream)  # as the copy back to a NumPy argument would
            if self.captures.takes(stream, Node(kind, name, again, work.place)):
                return
        if work.is_synchronous:
            self.backlog.clear_before()
        elif self.backlog:
            return self._in_turn(self._stream_of(work), lambda stream: checked(work))
        (checked if self.dormant else do)(work)

    def _stream_meant(self, work: Work) -> Stream:
        meant = work.stream if isinstance(work.stream, Stream) else self.stream_meant(work.stream)
        return meant if isinstance(meant, Stream) else self._current_stream

    def _launch_in_turn(self, launch: Launch) -> None:
        arrays, signals, stream = launch.arrays.values(), Signals(), self._stream_of(launch)
        if not launch.is_synchronous and all(map(self.holds, arrays)):
            has_shared = self.shared or any(array.allocation.is_shared for array in arrays)
            signals = signals_of(launch, self.heap) if has_shared else signals
        if signals.polls and not self.backlog.is_clearing:
            Execution(launch, launch.arrays, self.heap)  # which may refuse it
            self.backlog.add(partial(self._launch_in_turn, launch), stream)
            self.backlog.may_signal |= signals.sends
            return
        launch.around(launch, partial(announce, "on_launch", launch, partial(self._launch, launch), self.listeners))
        if signals.memory:
            self.queues.record(end := Event(is_timed=False), stream)
            self.signalled.update(dict.fromkeys(signals.memory, end))

    def _copy(self, copy: Copy, move: Callable[[], None]) -> None:
        with self.heap.lock:
            self.host_functions.call_before(self._stream_of(copy))
            move()
            target = copy.target.allocation if isinstance(copy.target, View) else None
            if target:
                self.repeats.changed(target)
            if isinstance(copy.source, View):
                self.outputs.copied(copy.source.allocation, target)
            sides = ("write", copy.target, "its destination"), ("read", copy.source, "its source")
            accesses = [
                (side.allocation, StreamAccess(kind, Spans.under(side.contents, side.allocation.data), name))
                for kind, side, name in sides
                if isinstance(side, View) and side.size and not copy.is_synchronous
            ]
            if _overlap(accesses):
                report(Finding.at(copy.place(), "overlap", OVERLAP), self.listeners)
            what = "the memset" if copy.is_fill else "the copy"
            self._submit(copy, what, accesses, self.clock.of_work(copy), caveat=copy.caveat)

    def _launch(self, launch: Launch) -> None:
        with self._staged(launch, launch.arrays, launch.code.is_read_only) as placed:
            execution = Execution(launch, placed, self.heap)
            unfilled = {each for each in self.shared if each.written is not None and not launch.is_synchronous}
            for allocation in unfilled and unfilled & (execution.reach.reads | execution.reach.writes):
                allocation.notice_the_hosts_writes()
            run = partial(self._studies.run, execution, self.queues.may_overlap(self._stream_of(launch)))
            seconds = self.clock.of_launch(execution, run)
            accesses = [] if launch.is_synchronous else self._studies.accesses(execution)
            self._submit(launch, f"the launch of {launch.code.name}", accesses, seconds, **execution.for_later)
            self.outputs.launched(execution, _written(execution, accesses))
            is_raised = launch.is_synchronous and not launch.is_collected
            if is_raised and (faults := [finding for finding in launch.run.findings if finding.is_fault]):
                raise KernelError(faults)

    def _run_blas(self, call: BlasCall) -> None:
        with self._staged(call, call.arrays, call.read_only.__contains__) as placed:
            accesses = [] if call.is_synchronous else effects.accesses_of(call)
            if call.is_synchronous:
                with self.repeats.anything_may_change():
                    effects.compute(call, placed)
            else:
                call.reads, call.writes = effects.reach_of(call, accesses)
                self.repeats.do(effects.identity(call), call.reads, call.writes, partial(effects.compute, call, placed))
            self.outputs.computed(array.allocation for name, array in placed.items() if name not in call.read_only)
            for array in placed.values() if call.on_host.keys() - {"alpha", "beta"} else ():
                self.outputs.copied(array.allocation, None)
            self._submit(call, f"cuBLAS's {call.name}", accesses, self.clock.of_work(call))

    def _call_library(self, call: LibraryCall) -> None:
        with self.heap.lock:
            self.host_functions.call_before(self._stream_of(call))
            call.compute()
            call.reads, call.writes = ({array.allocation for array in arrays} for arrays in (call.inputs, call.outputs))
            for array in call.outputs:
                array.allocation.mark_written(array.offset, array.nbytes)
                self.repeats.changed(array.allocation)
            self.outputs.computed(call.writes)
            accesses = [
                (array.allocation, StreamAccess(kind, Spans.under(array.contents, array.allocation.data), name))
                for kind, arrays, name in (("read", call.inputs, "its input"), ("write", call.outputs, "its result"))
                for array in arrays
                if array.size
            ]
            self._submit(call, call.name, accesses, self.clock.of_work(call))

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For copies that gpulab makes for its own ends, which must not count as waits of the program's."""
        with self.heap.lock:
            was_apart, self._is_apart = self._is_apart, True
            try:
                yield
            finally:
                self._is_apart = was_apart

    @contextmanager
    def _staged(
        self, work: Work, arrays: Mapping[str, Any], is_read_only: Callable[[str], bool]
    ) -> Iterator[dict[str, View]]:
        with self.heap.lock:
            outer, self._current_stream = self._current_stream, self._stream_of(work)
            try:
                self.host_functions.call_before(self._current_stream)
                with staged(self, arrays, is_read_only) as placed:
                    yield placed
            finally:
                self._current_stream = outer

    def _stream_of(self, work: Work) -> Stream:
        """One of a real card's, which a traced launch may name, means nothing here."""
        return work.stream if isinstance(work.stream, Stream) else self._current_stream

    def _submit(self, work: Work, what: str, accesses: Accesses, seconds: float, **results: Any) -> None:
        if self._is_apart or (work.is_synchronous and not seconds and self.queues.is_idle):  # no order or time changes
            return
        work.operation, self.has_worked = Operation(what, work.place, self._stream_of(work), **results), True
        self.queues.submit(work.operation, accesses, work.direction, seconds)
        if work.is_synchronous:
            self.queues.wait(work.operation.stream)

    # Events

    def record(self, event: Event, stream: Stream) -> None:
        def now(stream: Stream) -> None:
            self.host_functions.call_before(stream)
            self.queues.record(event, stream)
            if event.is_timed:
                self.clock.event_recorded(event)

        if not self.captures.takes_record(event, stream):
            self._in_turn(stream, now, event)

    def hold(self, stream: Stream, event: Event) -> None:
        """Makes the stream's later work wait for the event."""
        if self.captures.takes_hold(stream, event):
            return
        if self.backlog.holds_up(event) or self.backlog.holds_up(stream):
            return self.backlog.add(partial(self.queues.hold, stream, event), stream)
        self.queues.hold(stream, event)

    def is_ready(self, mark: Stream | Event, asker: Hashable) -> bool:
        """The answer to a query. Work that was put off is done when the same place in the program asks again."""
        self.captures.check_wait(mark)
        if self.backlog.holds_up(mark) and asker not in self.backlog.askers:
            self.backlog.askers.add(asker)
            return False
        self.backlog.clear_before(mark)
        return self.queues.is_ready(mark, asker)

    def before_a_wait(self, until: Stream | Event | None = None) -> None:
        """Does all that the host is about to wait for. Raises CallFailed if that is being captured."""
        self.captures.check_wait(until)
        self.backlog.clear_before(until)
        self.host_functions.call_before(until)

    def seconds_between(self, start: Event, end: Event) -> float:
        """An estimate. `clock.caveats` has what the program's user should know about it."""
        return end.at - start.at if start.blind_spots == end.blind_spots else math.nan


def _overlap(accesses: Accesses) -> bool:
    """Of a copy's two sides. To copy bytes onto themselves changes nothing, in any order."""
    if len(accesses) < 2 or accesses[0][0] is not accesses[1][0]:
        return False
    target, source = (access.spans for _, access in accesses)
    return target.first_in_common(source) is not None and not np.array_equal(target, source)


def _written(execution: Execution, accesses: Accesses) -> set[Allocation]:
    """For a synchronous launch, only those with unwritten bytes matter, and to find the others takes time."""
    if not execution.launch.is_synchronous:
        return {allocation for allocation, access in accesses if access.kind != "read"}
    unfilled = {array.allocation for array in execution.placed.values() if array.allocation.written is not None}
    return unfilled and unfilled & execution.reach.writes


def _move(copy: Copy) -> None:
    target, source = copy.target, copy.source
    if copy.is_fill:
        peek(target).fill(source)
    else:
        peek(target)[...] = peek(source)
    if not isinstance(target, View):
        return
    if isinstance(source, View):
        source.allocation.notice_the_hosts_writes(source.offset, source.nbytes)
    if isinstance(source, View) and source.allocation.written is not None and not target.allocation.is_shared:
        _flags_under(target)[...] = _flags_under(source)
        target.allocation.forget_if_all_written()
    elif target.contents.flags.forc:
        target.allocation.mark_written(target.offset, target.nbytes)
    elif target.allocation.written is not None:
        _flags_under(target)[...] = True


def _flags_under(array: View) -> np.ndarray:
    """Whether each byte of each element is written. A copy's rows may lie apart."""
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    return np.ndarray(shape, bool, array.allocation.flags(), array.offset, strides)


DEVICE = Device()
