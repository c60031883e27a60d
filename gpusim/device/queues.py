"""Streams and events. Work is done at once, so their job is to know what a real card could have left undone.

A clock says, for each stream, how many of its operations are sure to have finished.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..findings import Finding, Site
from ..heap import Allocation
from ..spans import Spans

Place = Callable[[], Site]  # the host's line. It is slow to find, and seldom needed
Clock = dict["Stream", int]
REMEMBERED = 256  # of one stream's accesses of one allocation
VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}


@dataclass(eq=False)
class Stream:
    ptr: int = 0
    is_blocking: bool = True  # whether it takes turns with the default stream
    priority: int = 0
    clock: Clock = field(default_factory=dict)
    ready_at: float = 0  # in seconds on the card's clock, as are the other times here


@dataclass(eq=False)
class Event:
    is_timed: bool = True
    clock: Clock | None = None  # None until it has been recorded
    at: float = 0
    blind_spots: int = 0  # how many operations with no estimate came before it


class StreamAccess(NamedTuple):
    kind: str  # read, write or atomic
    spans: Spans
    name: str  # of the array, as the operation knows it

    def meets(self, other: "StreamAccess") -> int | None:
        """The first byte whose value depends on which of the two comes first."""
        return None if self.kind == other.kind != "write" else self.spans.first_in_common(other.spans)


Accesses = list[tuple[Allocation, StreamAccess]]


@dataclass(eq=False)
class Operation:
    what: str  # such as "the copy"
    place: Place
    stream: Stream
    number: int = 0
    output: str = ""  # what it printed
    failure: Finding | None = None

    def __str__(self) -> str:
        return f"{self.what} on {self.place()}"


class Queues:
    def __init__(self, report: Callable[[Finding], None]) -> None:
        self.report, self.default = report, Stream()
        self.host: Clock = {}
        self.now, self.blind_spots = 0.0, 0
        self.unseen: list[Operation] = []  # those with output or a failure that the host has not waited for
        self.pending: WeakKeyDictionary[Allocation, dict[Stream, deque[tuple[Operation, StreamAccess]]]] = (
            WeakKeyDictionary()
        )
        self._busy: dict[Stream, None] = {}  # those that the host has not caught up with
        self._free_at = defaultdict[str, float](float)

    @property
    def is_idle(self) -> bool:
        return not self._busy

    def _next_in(self, stream: Stream) -> None:
        """Brings a stream up to all that its next operation will come after."""
        if stream is self.default:
            others = [other for other in self._busy if other.is_blocking]
        else:
            others = [self.default] * stream.is_blocking
        for other in others:
            _join(stream.clock, other.clock)
        stream.ready_at = max(self.now, stream.ready_at, *(other.ready_at for other in others))
        self._busy[stream] = None

    def submit(self, operation: Operation, accesses: Accesses, unit: str, seconds: float) -> None:
        """Each `unit` of the card does one thing at a time."""
        self._next_in(stream := operation.stream)
        operation.number = stream.clock[stream] = stream.clock.get(stream, 0) + 1
        if math.isnan(seconds):
            self.blind_spots += 1
        elif seconds:
            stream.ready_at = self._free_at[unit] = max(stream.ready_at, self._free_at[unit]) + seconds
        for allocation, access in accesses:
            for earlier, theirs in self.unfinished(allocation, stream):
                if access.meets(theirs) is not None:
                    self._race(operation, access, earlier, theirs)
        for allocation, access in accesses:
            by_stream = self.pending.setdefault(allocation, {})
            by_stream.setdefault(stream, deque(maxlen=REMEMBERED)).append((operation, access))
        if operation.output or operation.failure:
            self.unseen.append(operation)

    def unfinished(
        self, allocation: Allocation, before: Stream | None = None
    ) -> Iterator[tuple[Operation, StreamAccess]]:
        """Latest first: those that may still be at work when that stream's next operation starts, or else now."""
        for stream, accesses in self.pending.get(allocation, {}).items():
            finished = max(self.host.get(stream, 0), before.clock.get(stream, 0) if before else 0)
            for operation, access in reversed(accesses):
                if operation.number <= finished:
                    break
                yield operation, access

    def _race(self, second: Operation, ours: StreamAccess, first: Operation, theirs: StreamAccess) -> None:
        cure = "Put both in one stream, or make the second wait for an event that is recorded after the first."
        if self.default in (first.stream, second.stream):
            cure = f"A non-blocking stream does not take turns with the default stream. {cure}"
        message = (
            f"Here {second.what} {VERBS[ours.kind]} {ours.name}, and {first} {VERBS[theirs.kind]} the same bytes. "
            f"They are in different streams, and nothing says which comes first. {cure}"
        )
        self.report(Finding.at(second.place(), "race", message))

    def record(self, event: Event, stream: Stream) -> None:
        self._next_in(stream)
        event.clock, event.at, event.blind_spots = dict(stream.clock), stream.ready_at, self.blind_spots

    def has_passed(self, mark: Stream | Event) -> bool:
        """Whether the host knows that all the work before it has finished."""
        return all(count <= self.host.get(stream, 0) for stream, count in (mark.clock or {}).items())

    def hold(self, stream: Stream, event: Event) -> None:
        """Makes the stream's later work wait for the event."""
        _join(stream.clock, event.clock or {})
        stream.ready_at, self._busy[stream] = max(stream.ready_at, event.at), None

    def wait(self, until: Stream | Event | None = None) -> list[Operation]:
        """The host waits, by default for everything. Returns what has thereby come into sight."""
        if until is self.default:
            self._next_in(self.default)
        for mark in [until] if until else self._busy:
            _join(self.host, mark.clock or {})
            self.now = max(self.now, mark.at if isinstance(mark, Event) else mark.ready_at)
        self._busy = {s: None for s in self._busy if not self.has_passed(s)}
        for allocation in [allocation for allocation in self.pending if not any(self.unfinished(allocation))]:
            del self.pending[allocation]
        seen = [operation for operation in self.unseen if operation.number <= self.host.get(operation.stream, 0)]
        self.unseen = [operation for operation in self.unseen if operation not in seen]
        return seen


def _join(clock: Clock, other: Clock) -> None:
    clock |= {stream: count for stream, count in other.items() if count > clock.get(stream, 0)}
