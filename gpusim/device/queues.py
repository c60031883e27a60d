"""Streams and events. Work is done at once, so their job is to know what a real card could have left undone.

A clock says, for each stream, how many of its operations are sure to have finished.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from ..findings import Finding, Site
from ..heap import Allocation
from ..spans import Spans
from .ledger import Ledger

Place = Callable[[], Site]  # the host's line. It is slow to find, and seldom needed
Clock = dict["Stream", int]
VERBS = {"read": "reads", "write": "writes", "atomic": "updates", "allocate": "allocates", "free": "frees"}
LONG_SECONDS = 0.05  # after which a host may fairly expect work to have finished


@dataclass(eq=False)
class Stream:
    ptr: int = 0
    is_blocking: bool = True  # whether it takes turns with the default stream
    priority: int = 0
    is_a_branch: bool = False  # of a graph, which the program never made
    clock: Clock = field(default_factory=dict)
    ready_at: float = 0  # in seconds on the card's clock, as are the other times here

    def __post_init__(self) -> None:
        if not self.is_blocking:
            _non_blocking.add(self)


_non_blocking: WeakSet[Stream] = WeakSet()


@dataclass(eq=False)
class Event:
    is_timed: bool = True
    clock: Clock | None = None  # None until it has been recorded
    at: float = 0
    blind_spots: int = 0  # how many operations with no estimate came before it


class StreamAccess(NamedTuple):
    kind: str  # one of VERBS
    spans: Spans
    name: str  # of the array, as the operation knows it


Accesses = list[tuple[Allocation, StreamAccess]]


@dataclass(eq=False)
class Operation:
    what: str  # such as "the copy"
    place: Place
    stream: Stream
    number: int = 0
    output: str = ""  # what it printed
    failure: Finding | None = None
    caveat: str = ""  # why it may be unfinished, if its call looks like a wait

    def __str__(self) -> str:
        return f"{self.what} on {self.place()}"


class Unfinished(NamedTuple):
    operation: Operation
    kind: str
    was_asked_about: bool

    def too_early(self) -> str:
        """The words for a host that uses the same bytes."""
        verb, doing = ("changes", "reading") if self.kind == "read" else ("uses", "writing")
        return (
            f"The host {verb} this memory while {self.operation} may still be {doing} it. That call only queued "
            "its work. Wait first, for that very stream or for the whole device."
        ) + " A query only asks: it is no wait until its answer says that the work is done." * self.was_asked_about


class Queues:
    def __init__(self, report: Callable[[Finding], None]) -> None:
        self.report, self.default = report, Stream()
        self.host: Clock = {}
        self.now, self.blind_spots = 0.0, 0
        self.unseen: list[Operation] = []  # those with output or a failure that the host has not waited for
        # By stream, and by kind of access.
        self.pending: WeakKeyDictionary[Allocation, dict[tuple[Stream, str], Ledger[Operation]]] = WeakKeyDictionary()
        self._asked: WeakKeyDictionary[Stream | Event, tuple[Clock, set[Hashable]]] = WeakKeyDictionary()
        self._busy: dict[Stream, None] = {}  # those that the host has not caught up with
        self._free_at = defaultdict[str, float](float)

    @property
    def is_idle(self) -> bool:
        return not self._busy

    def may_overlap(self, stream: Stream) -> bool:
        """Whether work in this stream could run beside that of another stream which exists now."""
        return stream is not self.default or bool(_non_blocking)

    def take_turns(self, one: Stream, other: Stream) -> bool:
        return self.default in (one, other) and one.is_blocking and other.is_blocking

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
            if earlier := self.conflict(allocation, access, stream):
                self._race(operation, access, earlier)
        for allocation, access in accesses:
            ledgers = self.pending.setdefault(allocation, {})
            if (key := (stream, access.kind)) not in ledgers:
                ledgers[key] = Ledger()
            if access.spans.starts.size:
                ledgers[key].add(operation.number, access.spans, operation)
        if operation.output or operation.failure:
            self.unseen.append(operation)

    def conflict(self, allocation: Allocation, access: StreamAccess, before: Stream | None = None) -> Unfinished | None:
        """An operation whose order with this access matters, and that may still be at work when that stream's next
        operation starts, or else now."""
        for (stream, kind), ledger in reversed(self.pending.get(allocation, {}).items()):
            finished = max(self.host.get(stream, 0), before.clock.get(stream, 0) if before else 0)
            if (kind != access.kind or kind == "write") and (operation := ledger.last_in(access.spans, finished)):
                asked = (clock.get(stream, 0) for clock, _ in self._asked.values())
                return Unfinished(operation, kind, max(asked, default=0) >= operation.number)
        return None

    def in_use(self, allocation: Allocation) -> Iterator[tuple[str, Spans]]:
        """The bytes that the card may still be using, with the kind of access."""
        for (stream, kind), ledger in self.pending.get(allocation, {}).items():
            yield kind, ledger.after(self.host.get(stream, 0))

    def version_of(self, allocation: Allocation) -> Hashable:
        """It changes whenever `in_use` does."""
        ledgers = self.pending.get(allocation, {}).items()
        return tuple((key, ledger.latest, self.host.get(key[0], 0)) for key, ledger in ledgers)

    def _race(self, second: Operation, ours: StreamAccess, earlier: Unfinished) -> None:
        first, where = earlier.operation, "streams"
        cure = "Put both in one stream, or make the second wait for an event that is recorded after the first."
        if first.stream.is_a_branch or second.stream.is_a_branch:
            where = "branches of a graph"
            cure = "Make one node depend on the other. In a capture, an event that one stream waits for does that."
        elif self.default in (first.stream, second.stream):
            cure = f"A non-blocking stream does not take turns with the default stream. {cure}"
        message = (
            f"Here {second.what} {VERBS[ours.kind]} {ours.name}, and {first} {VERBS[earlier.kind]} the same bytes. "
            f"{first.caveat}They are in different {where}, and nothing says which comes first. {cure}"
        )
        self.report(Finding.at(second.place(), "race", message))

    def record(self, event: Event, stream: Stream) -> None:
        self._next_in(stream)
        event.clock, event.at, event.blind_spots = dict(stream.clock), stream.ready_at, self.blind_spots

    def has_passed(self, mark: Stream | Event) -> bool:
        """Whether the host knows that all the work before it has finished."""
        return all(count <= self.host.get(stream, 0) for stream, count in (mark.clock or {}).items())

    def is_ready(self, mark: Stream | Event, asker: Hashable) -> bool:
        """The answer to a query, after which the host has waited only if it is yes. So it is no at first, as on a card,
        and yes when the same place in the program asks again, as a loop does."""
        if mark is self.default:
            self._next_in(self.default)
        clock, askers = self._asked.get(mark, ({}, set()))
        askers = askers if clock == mark.clock else set()
        self._asked[mark] = dict(mark.clock or {}), askers | {asker}
        is_long_ago = self.now - (mark.at if isinstance(mark, Event) else mark.ready_at) > LONG_SECONDS
        return self.has_passed(mark) or asker in askers or is_long_ago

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
        for allocation, ledgers in list(self.pending.items()):
            for key in [key for key, ledger in ledgers.items() if ledger.latest <= self.host.get(key[0], 0)]:
                del ledgers[key]
            if not ledgers:
                del self.pending[allocation]
        seen = [operation for operation in self.unseen if operation.number <= self.host.get(operation.stream, 0)]
        self.unseen = [operation for operation in self.unseen if operation not in seen]
        return seen


def _join(clock: Clock, other: Clock) -> None:
    clock |= {stream: count for stream, count in other.items() if count > clock.get(stream, 0)}
