"""Stream capture: between its beginning and its end, the work that a stream is given goes into a graph instead."""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, NoReturn
from weakref import WeakKeyDictionary

from ..errors import CallFailed
from ..findings import Finding
from .graphs import Graph, Node
from .queues import Event, Place, Queues, Stream

GLOBAL, THREAD_LOCAL, RELAXED = range(3)  # cudaStreamCaptureMode
ERROR = "cudaErrorStreamCapture"
NOT_RUNNING = "Captured work does not run until its graph is launched."
ESCAPES = (
    "This work goes to {}, which is not part of the capture that began on {}. So it runs now, once, and the graph "
    "will lack it. Give it the stream that is being captured, or one that has waited for an event from that."
)


@dataclass(eq=False)
class Capture:
    origin: Stream
    mode: int
    thread: Hashable
    place: Place
    graph: Graph
    number: int = field(default_factory=count(1).__next__)
    latest: dict[Stream, list[Node]] = field(default_factory=dict)  # which each stream's next node will come after
    is_spoilt: bool = False


class CapturedEvent(NamedTuple):
    capture: Capture
    after: list[Node]


class Captures:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.thread: Callable[[], Hashable] = threading.get_ident  # the host's thread that is calling
        self.of: dict[Stream, Capture] = {}
        self._events: WeakKeyDictionary[Event, CapturedEvent] = WeakKeyDictionary()
        self._modes: dict[Hashable, int] = {}  # of threads

    def begin(self, stream: Stream, mode: int, place: Place, graph: Graph, after: Iterable[Node] = ()) -> None:
        if stream is self._queues.default:
            cure = "Create a stream, and give the work to that."
            raise CallFailed(f"{ERROR}Unsupported", f"The default stream cannot be captured. {cure}")
        if stream in self.of:
            raise CallFailed("cudaErrorIllegalState", f"A capture of this stream began on {self.of[stream].place()}.")
        self.of[stream] = Capture(stream, mode, self.thread(), place, graph, latest={stream: list(after)})

    def end(self, stream: Stream) -> Graph:
        if not (capture := self.of.get(stream)):
            raise CallFailed("cudaErrorIllegalState", "This stream is not being captured.")
        if stream is not capture.origin:
            _spoil([capture], f"{ERROR}Unmatched", "A capture must end in the stream in which it began.")
        self.abandon(stream)
        _check(capture)
        if capture.mode != RELAXED and capture.thread != self.thread():
            raise CallFailed(f"{ERROR}WrongThread", "A capture must end in the thread in which it began.")
        reached, pending = set[Node](), list(capture.latest[stream])
        while pending:
            if (node := pending.pop()) not in reached:
                reached.add(node)
                pending += node.after
        for node in (node for nodes in capture.latest.values() for node in nodes if node not in reached):
            raise CallFailed(
                f"{ERROR}Unjoined",
                f"The stream that was given the work on {node.place()} has joined the capture, and has not come back. "
                "Record an event in it, and make the first stream wait for that before the capture ends.",
            )
        return capture.graph

    def abandon(self, stream: Stream) -> None:
        """To destroy the stream in which a capture began ends it."""
        if (capture := self.of.get(stream)) and capture.origin is stream:
            for joined in capture.latest:
                del self.of[joined]

    def takes(self, stream: Stream, node: Node) -> bool:
        """Whether the work has gone into a graph."""
        if capture := self._capture_of(stream):
            capture.latest[stream] = [capture.graph.add(node, capture.latest[stream])]
        elif own := next((each for each in self.of.values() if each.thread == self.thread()), None):
            where = "the default stream" if stream is self._queues.default else "a stream"
            self._queues.report(Finding.at(node.place(), "suspect", ESCAPES.format(where, own.place())))
        return bool(capture)

    def takes_record(self, event: Event, stream: Stream) -> bool:
        self._events.pop(event, None)
        if capture := self._capture_of(stream):
            self._events[event] = CapturedEvent(capture, capture.latest[stream])
        return bool(capture)

    def takes_hold(self, stream: Stream, event: Event) -> bool:
        """To wait for a captured event is how a second stream joins a capture."""
        own, captured = self._capture_of(stream), self._events.get(event)
        if not captured:
            if own and event.clock is not None:
                message = "A captured stream can wait only for an event that was recorded in the same capture."
                _spoil([own], f"{ERROR}Isolation", message)
            return bool(own)
        if (capture := captured.capture) is not self.of.get(capture.origin):
            raise CallFailed("cudaErrorInvalidValue", "This event was last recorded in a capture that has ended.")
        if own and own is not capture:
            _spoil([own, capture], f"{ERROR}Merge", "The event and the stream belong to two different captures.")
        if stream is self._queues.default:
            _spoil([capture], f"{ERROR}Implicit", "The default stream cannot join a capture.")
        self.of[stream] = capture
        capture.latest[stream] = list(dict.fromkeys([*capture.latest.get(stream, ()), *captured.after]))
        return True

    def _capture_of(self, stream: Stream) -> Capture | None:
        if capture := self.of.get(stream):
            _check(capture)
        elif stream is self._queues.default and (blocking := [c for s, c in self.of.items() if s.is_blocking]):
            message = (
                f"This uses the default stream, which would wait for the stream whose capture began on "
                f"{blocking[0].place()}. Give the work to that stream, or end the capture first."
            )
            _spoil(blocking, f"{ERROR}Implicit", message)
        return capture

    def check_wait(self, until: Stream | Event | None) -> None:
        """For a call that asks to wait, or asks whether it would have to."""
        if isinstance(until, Event) and (captured := self._events.get(until)):
            message = f"This event was recorded in a capture, where it only marks an order. {NOT_RUNNING}"
            if captured.capture in self.of.values():
                _spoil([captured.capture], "cudaErrorCapturedEvent", message)
            raise CallFailed("cudaErrorInvalidValue", message)
        own = self._capture_of(until) if isinstance(until, Stream) else None
        if captures := [own] if own else list(self.of.values()) if until is None else []:
            message = f"The host waits for the capture that began on {captures[0].place()}. {NOT_RUNNING}"
            _spoil(captures, f"{ERROR}Unsupported", f"{message} Wait after the launch of the graph.")

    def check_unsafe(self) -> None:
        """For a call, such as cudaMalloc, whose effect a graph would not repeat."""
        thread, mode = self.thread(), self._modes.get(self.thread(), GLOBAL)
        captures = [
            capture
            for capture in self.of.values()
            if RELAXED not in (mode, capture.mode) and (capture.thread == thread or mode == capture.mode == GLOBAL)
        ]
        if captures:
            message = f"It is not allowed during the capture that began on {captures[0].place()}"
            _spoil(captures, f"{ERROR}Unsupported", f"{message}, since no graph can repeat it. Call it beforehand.")

    def exchange_mode(self, mode: int) -> int:
        earlier, self._modes[self.thread()] = self._modes.get(self.thread(), GLOBAL), mode
        return earlier


def _spoil(captures: Iterable[Capture], error: str, message: str) -> NoReturn:
    for capture in captures:
        capture.is_spoilt = True
    raise CallFailed(error, message)


def _check(capture: Capture) -> None:
    if capture.is_spoilt:
        message = f"An earlier error has spoilt the capture that began on {capture.place()}."
        raise CallFailed(f"{ERROR}Invalidated", message, is_a_consequence=True)
