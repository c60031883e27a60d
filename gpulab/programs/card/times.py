"""The estimated time of each launch, once a program has shown that it wants times."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from ...core import card_named
from ...sim import Geometry, Heap, NotForThisCard, Parameter, Program, Run, Setting, Step, estimate_launch
from .description import CARD_NAME

# An estimate takes a good part of a second. Past these numbers, a kernel's launch is scaled from its most alike.
MOST_BETWEEN_EVENTS, MOST = 6, 80


@dataclass
class _Known:
    """About one kernel."""

    seconds: dict[tuple[Geometry, Hashable], float] = field(default_factory=dict)  # beyond the cost of a launch
    since_event: int = 0


class Times:
    def __init__(self, say: Callable[[str], None]) -> None:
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

    def of_launch(
        self, program: Program, run: Run, parameters: Sequence[Parameter], case: Hashable, heap: Heap
    ) -> float:
        known, geometry, start = self._known[program], run.geometry, self.card.launch_seconds(self.follows_an_event)
        if (
            (geometry, case) not in known.seconds
            and known.since_event < MOST_BETWEEN_EVENTS
            and len(known.seconds) < MOST
        ):
            known.since_event += 1
            try:
                sampled = estimate_launch(program, Run(run.kernel, geometry), parameters, heap, Setting(self.card))
                step: Step = sampled.estimate if sampled else Step(run.kernel, math.nan, "It has a fault.")
            except NotForThisCard as lack:
                step = Step(run.kernel, math.nan, f"The assembler says: {lack}.")
            known.seconds[geometry, case] = self.of_step(step) - self.card.launch_seconds(is_first=True)
        self.follows_an_event = False
        if (geometry, case) in known.seconds:
            return start + known.seconds[geometry, case]
        nearest = min(
            reversed(known.seconds), key=lambda other: abs(math.log(self._load(geometry) / self._load(other[0])))
        )
        self._doubts[f"{run.kernel} had many different launches, and some of their times are scaled from others."] = (
            None
        )
        return start + known.seconds[nearest] * self._load(geometry) / self._load(nearest[0])

    def _load(self, geometry: Geometry) -> int:
        """A launch that does not fill the card takes about as long as one that just does."""
        return max(geometry.blocks * geometry.slots, self.card.sms * 1024)

    def explain(self) -> None:
        """For when the program is given a time."""
        self.say(
            f"Times from CUDA events are estimates for an {CARD_NAME}, and not measurements. They include any long "
            "stretch of the host's own code, as it ran on this machine."
        )
        for doubt in self._doubts:
            self.say(doubt)
