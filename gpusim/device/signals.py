"""A host may work beside a running kernel, through volatile accesses or system-wide atomics in memory that both see.

The device does a launch at once, before the host has done its part. So a launch that polls such memory is put off,
with all that must come after it, until the host waits.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from ..heap import Allocation, Heap
from ..interpreter import Program
from ..interpreter.addressing import AddressSpace
from ..interpreter.requests import Request
from .queues import Event, Queues, Stream
from .work import Launch, parameters_of


class Signals(NamedTuple):
    memory: frozenset[Allocation] = frozenset()  # that the host may use while the kernel runs
    polls: bool = False
    sends: bool = False


_requests: WeakKeyDictionary[Program, tuple[list[Request], list[Request]]] = WeakKeyDictionary()


def _signalling(program: Program) -> tuple[list[Request], list[Request]]:
    """The accesses that the host could see or answer, and those of them that a loop polls."""
    if program not in _requests:
        lines = {i.ptx_line for i in program.code if {"sys", "volatile"}.intersection(i.modifiers)}
        found = [r for r in program.requests if r.ptx_line in lines and r.space in (None, "global")]
        polled = {instruction.ptx_line for instruction in program.waits.flag_loads if instruction.op == "ld"}
        _requests[program] = found, [request for request in found if request.ptx_line in polled]
    return _requests[program]


def signals_of(launch: Launch, heap: Heap) -> Signals:
    """For one whose arrays are all the device's."""
    simulated = launch.code.for_simulator(launch.values, launch.optimise, heap)
    requests, polls = _signalling(simulated.program)
    if not requests:
        return Signals()
    space = AddressSpace(simulated.program.layout, launch.geometry, parameters_of(simulated, launch.arrays), heap)

    def shared(chosen: list[Request]) -> frozenset[Allocation]:
        return frozenset(allocation for allocation in space.reached_by(chosen) if allocation.is_shared)

    return Signals(shared(requests), bool(shared(polls)), bool(shared([r for r in requests if r.kind != "read"])))


class Backlog:
    """The work that has been put off, in the order in which it was given."""

    def __init__(self, queues: Queues) -> None:
        self._queues, self._stalled, self._work = queues, WeakSet[Stream | Event](), list[Callable[[], None]]()
        self.is_clearing, self.askers = False, set[Hashable]()
        self.may_signal = False  # whether the host may be waiting for it in a way of its own

    def __bool__(self) -> bool:
        return bool(self._work)

    def holds_up(self, mark: Stream | Event | None) -> bool:
        if not self._work or mark is None or mark in self._stalled:
            return bool(self._work)
        stalled = (each for each in self._stalled if isinstance(each, Stream))
        return isinstance(mark, Stream) and any(self._queues.take_turns(mark, other) for other in stalled)

    def add(self, work: Callable[[], None], *stalled: Stream | Event) -> None:
        self._work.append(work)
        self._stalled.update(stalled)

    def clear_before(self, mark: Stream | Event | None = None) -> None:
        if self.holds_up(mark):
            work, self._work, self.may_signal, self.is_clearing = self._work, [], False, True
            self._stalled.clear()
            self.askers.clear()
            try:
                for do in work:
                    do()
            finally:
                self.is_clearing = False
