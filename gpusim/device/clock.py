"""The estimated time of each launch, once a program has shown that it wants times."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulab.core import Simulator

from ..cost import NotForThisCard, Setting, Step, card_named, estimate_launch
from ..heap import Allocation
from ..interpreter import Parameter, Program, Run
from .description import CARD_NAME
from .repeats import Repeats

# An estimate takes a good part of a second. Past these numbers, a kernel's launch is run first, and if its work
# proves to be ALIKE that of one with an estimate, it is scaled from that.
MOST_BETWEEN_EVENTS, MOST, ALIKE = 6, 80, 1.5


class Timed(NamedTuple):
    """A launch whose time is wanted."""

    program: Program  # as a GPU would run it
    run: Run
    parameters: Sequence[Parameter]
    case: Hashable  # its sizes and numbers
    places: Hashable  # the addresses of its arrays
    updated: set[Allocation]  # those that it can both read and write


class _Size(NamedTuple):
    threads: int  # A launch that does not fill the card takes about as long as one that just does.
    work_of_each: float

    def distance(self, other: "_Size") -> float:
        return max(max(ours / theirs, theirs / ours) for ours, theirs in zip(self, other, strict=True))


@dataclass
class _Known:
    """About one kernel. Its times leave out the cost of a launch."""

    steering: dict[Hashable, list[int]] = field(default_factory=dict)  # the arrays that decide the work, by `places`
    seconds: dict[Hashable, float] = field(default_factory=dict)  # by case, and if it is steered, by that data too
    by_size: dict[_Size, float] = field(default_factory=dict)
    since_event: int = 0


class Times:
    def __init__(self, say: Callable[[str], None], simulator: Simulator, repeats: Repeats) -> None:
        self._simulator, self._repeats = simulator, repeats
        self.say, self.card, self.is_wanted = say, card_named(CARD_NAME), False
        self.follows_an_event = False
        self._known = defaultdict[Program, _Known](_Known)
        self._doubts: dict[str, None] = {}

    def event_recorded(self) -> None:
        self.is_wanted = self.follows_an_event = True
        for known in self._known.values():
            known.since_event = 0

    def of_step(self, step: Step) -> float:
        self.follows_an_event = False
        if self.is_wanted:
            self._doubts |= dict.fromkeys(f"The estimate for {step.name} is unsure. {doubt}" for doubt in step.doubts)
            if math.isnan(step.seconds):
                self._doubts[f"There is no estimate for {step.name}, so its time is NaN. {step.reason}"] = None
        return step.seconds if self.is_wanted else 0

    def of_launch(self, launch: Timed, do: Callable[[], None]) -> float:
        """`do` runs the launch, and is called once."""
        known, start = self._known[launch.program], self.card.launch_seconds(self.follows_an_event)
        seconds = known.seconds.get(launch.case, known.seconds.get(self._with_its_data(known, launch)))
        if seconds is None and known.since_event < MOST_BETWEEN_EVENTS and len(known.seconds) < MOST:
            seconds = self._estimated(known, launch)
        self.follows_an_event = False
        before = self._restorers(launch.updated if seconds is None and known.steering else ())
        do()
        size = self._size(launch.run)
        if seconds is None and size and known.by_size:
            nearest = min(reversed(known.by_size), key=size.distance)
            if size.distance(nearest) < ALIKE:
                doubt = (
                    f"{launch.run.kernel} had many different launches, and some of their times are scaled from others."
                )
                self._doubts[doubt] = None
                return start + known.by_size[nearest] * math.prod(size) / math.prod(nearest)
        if seconds is None:
            after = self._restorers(before)
            self._restore(before)
            seconds = self._estimated(known, launch)
            self._restore(after)
        if size:
            known.by_size[size] = seconds
        return start + seconds

    def _with_its_data(self, known: _Known, launch: Timed) -> Hashable:
        arrays = filter(None, map(self._simulator.heap.find, known.steering.get(launch.places, ())))
        return launch.case, launch.places, tuple(self._repeats.tokens_of(list(arrays), by_content=True).items())

    def _estimated(self, known: _Known, launch: Timed) -> float:
        run, sampled = Run(launch.run.kernel, launch.run.geometry), None
        try:
            sampled = estimate_launch(launch.program, run, launch.parameters, self._simulator.heap, Setting(self.card))
            step: Step = sampled.estimate if sampled else Step(run.kernel, math.nan, "It has a fault.")
        except NotForThisCard as lack:
            step = Step(run.kernel, math.nan, f"The assembler says: {lack}.")
        key = launch.case
        if sampled and sampled.steering:
            known.steering[launch.places] = sorted(allocation.address for allocation in sampled.steering)
            key = self._with_its_data(known, launch)
        known.since_event += 1
        known.seconds[key] = self.of_step(step) - self.card.launch_seconds(is_first=True)
        return known.seconds[key]

    def _size(self, run: Run) -> _Size | None:
        """None if the launch was skipped, or failed."""
        threads = run.geometry.blocks * run.geometry.slots
        return _Size(max(threads, self.card.sms * 1024), run.thread_work / threads) if run.thread_work else None

    def _restorers(self, allocations: Iterable[Allocation]) -> dict[Allocation, Callable[[], None]]:
        return {allocation: self._simulator.restorer(self._simulator.whole(allocation)) for allocation in allocations}

    def _restore(self, restorers: dict[Allocation, Callable[[], None]]) -> None:
        for allocation, restore in restorers.items():
            restore()
            self._repeats.changed(allocation)

    def explain(self) -> None:
        """For when the program is given a time."""
        self.say(
            f"Times from CUDA events are estimates for an {CARD_NAME}, and not measurements. They include any long "
            "stretch of the host's own code, as it ran on this machine."
        )
        for doubt in self._doubts:
            self.say(doubt)
