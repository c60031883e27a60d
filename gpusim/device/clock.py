"""The times behind CUDA's events. They are estimates, and are made only while a program has a recorded event."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakSet

from ..cost import Card, Setting, Step, card_named
from ..h100 import CARD_NAME
from ..heap import Allocation, Heap
from ..interpreter import Program, Run
from .blas import BlasCall
from .durations import LaunchTimes, SampledLaunch, step_of
from .execution import Execution
from .graphs import GRAPHS_SAVING
from .queues import Event
from .repeats import Repeats
from .work import Copy, Launch, LibraryCall

# An estimate takes a good part of a second. Past these numbers, a kernel's launch is run first, and if its work
# proves to be ALIKE that of one with an estimate, it is scaled from that.
MOST_BETWEEN_EVENTS, MOST, ALIKE = 6, 80, 1.5
FEW = 8  # in the place of MOST, for small launches whose data decides their work, as in a search of a graph
NOT_MEASURED = (
    f"Times from CUDA events are estimates for an {CARD_NAME}, and not measurements. If the host does slow "
    "work of its own between two events, that counts too, for as long as it took on this machine."
)


class _Size(NamedTuple):
    threads: int  # A launch that does not fill the card takes about as long as one that just does.
    work_of_each: float

    def distance(self, other: "_Size") -> float:
        return max(max(ours / theirs, theirs / ours) for ours, theirs in zip(self, other, strict=True))


@dataclass
class _History:
    """Of one kernel."""

    by_size: dict[_Size, float] = field(default_factory=dict)  # its times, without the cost of a launch
    sampled: int = 0
    since_event: int = 0


class EventClock:
    def __init__(self, heap: Heap, repeats: Repeats) -> None:
        self._heap, self._repeats = heap, repeats
        self._events, self._follows_an_event = WeakSet[Event](), False
        self._histories = defaultdict[Program, _History](_History)
        self.caveats = {NOT_MEASURED: None}  # for when the program is given a time

    @cached_property
    def card(self) -> Card:
        return card_named(CARD_NAME)

    @property
    def _full(self) -> int:
        """About how many threads fill the card."""
        return self.card.sms * 1024

    @cached_property
    def _times(self) -> LaunchTimes:
        return LaunchTimes(self._heap, Setting(self.card), self._version)

    def _version(self, launch: Launch, addresses: Sequence[int]) -> Hashable:
        allocations = list(filter(None, map(self._heap.find, addresses)))
        return tuple(self._repeats.tokens_of(allocations, by_content=True).items())

    def event_recorded(self, event: Event) -> None:
        self._events.add(event)
        self._follows_an_event = True
        for history in self._histories.values():
            history.since_event = 0

    def _is_first(self) -> bool:
        """Of the work since the last event, which pays more to start."""
        is_first, self._follows_an_event = self._follows_an_event, False
        return is_first

    def _seconds(self, step: Step) -> float:
        self.caveats |= dict.fromkeys(f"The estimate for {step.name} is unsure. {doubt}" for doubt in step.doubts)
        if math.isnan(step.seconds):
            self.caveats[f"There is no estimate for {step.name}, so its time is NaN. {step.reason}"] = None
        return step.seconds

    def of_work(self, work: Copy | BlasCall | LibraryCall) -> float:
        return self._seconds(step_of(work, self.card, self._is_first())) if self._events else 0

    def of_launch(self, execution: Execution, do: Callable[[], None]) -> float:
        """`do` runs the launch, and is called once."""
        launch = execution.launch
        if not (self._events and launch.is_timed):
            do()
            return 0
        program = launch.code.for_estimate(launch.values, self._heap).program
        start = self.card.launch_seconds(is_first := self._is_first())
        start *= 1 - GRAPHS_SAVING * (launch.is_in_a_graph and not is_first)
        history, sampled = self._histories[program], self._times.known(launch, execution.placed)
        is_brief = program in self._times.steered and launch.geometry.blocks * launch.geometry.slots < self._full
        if not sampled and history.since_event < MOST_BETWEEN_EVENTS and history.sampled < (FEW if is_brief else MOST):
            sampled = self._sample(execution, history)
        updated = set[Allocation]()
        if not sampled and program in self._times.steered:
            updated = execution.reach.reads & execution.reach.writes
        put_back = self._repeats.restorer(updated)
        do()
        size = self._size(launch.run)
        if not sampled and size and history.by_size:
            nearest = min(reversed(history.by_size), key=size.distance)
            if size.distance(nearest) < ALIKE:
                doubt = "had many different launches, and some of their times are scaled from others."
                self.caveats[f"{launch.code.name} {doubt}"] = None
                return start + history.by_size[nearest] * math.prod(size) / math.prod(nearest)
        if not sampled:
            put_forward = self._repeats.restorer(updated)
            put_back()
            sampled = self._sample(execution, history)
            put_forward()
        seconds = self._seconds(sampled.estimate) - self.card.launch_seconds(is_first=True)
        if size:
            history.by_size[size] = seconds
        return start + seconds

    def _sample(self, execution: Execution, history: _History) -> SampledLaunch:
        history.sampled, history.since_event = history.sampled + 1, history.since_event + 1
        return self._times.sample(execution.launch, execution.placed, execution.placed)

    def _size(self, run: Run) -> _Size | None:
        """None if the launch was skipped, or failed."""
        threads = run.geometry.blocks * run.geometry.slots
        return _Size(max(threads, self._full), run.thread_work / threads) if run.thread_work else None
