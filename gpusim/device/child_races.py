"""Finds the races between the commands of one grid, and between those and what the grid itself does afterwards."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..findings import Finding, Site
from ..heap import Array
from ..interpreter import Footprint
from ..interpreter.device_runtime import TAIL, Command
from ..spans import Spans
from .ledger import Ledger
from .queues import VERBS

if TYPE_CHECKING:
    from .execution import Execution

Report = Callable[[Finding], None]
MOST_COMPARED_BYTES = 2**12
APART = (
    "Here {second} {verb} {array}, and {first} on {site} {earlier} the same bytes. They are in different streams, and "
    "nothing says which comes first. Put both in one stream, or launch the second into cudaStreamTailLaunch. Each "
    "block has a default stream of its own."
)
NO_WAIT = (
    "Here the kernel {verb} {array}, and {first} on {site} {earlier} the same bytes. A kernel does not wait for the "
    "work that it starts, not even at __syncthreads(). Do this before the launch, or in another kernel that is "
    "launched into cudaStreamTailLaunch."
)


@dataclass
class Effects:
    """Those of a command, with all that it starts."""

    what: str
    footprint: Footprint
    releases: bool = False  # whether it has fences, by which it may hand data over
    acquires: bool = False
    # By allocation, the places and values of a few bytes that it wrote. To write the same again is no race.
    stored: dict[int, tuple[Array, Array]] = field(default_factory=dict)


class _Sibling(NamedTuple):
    number: int
    command: Command
    effects: Effects


class Siblings:
    """Is told of a grid's commands in the order of their numbers, but for those of the tail, which come last."""

    def __init__(self, parent: "Execution") -> None:
        self._parent, run, program = parent, parent.launch.run, parent.program
        self._all = Effects(f"the launch of {run.kernel}", {}, program.has_own_fences)
        self._all.acquires = any(request.acquires for request in program.requests)
        self._pieces = defaultdict(list, {key: [spans] for key, spans in (run.footprint or {}).items()})
        self._ledgers = defaultdict[tuple[int, str], Ledger[_Sibling]](Ledger)
        self._later = [
            (count, site, self._with_values(Effects("", seen.footprint(), self._all.releases, self._all.acquires)))
            for (count, site), seen in reversed(run.runtime.later_accesses.items())
        ]
        streams = {command.stream for command in run.runtime.commands} - {TAIL}
        self._may_race = len(streams) > 1 or bool(self._later)

    def add(self, number: int, command: Command, effects: Effects, report: Report) -> None:
        self._all.releases |= effects.releases
        self._all.acquires |= effects.acquires
        for key, spans in effects.footprint.items():
            self._pieces[key].append(spans)
        if command.stream == TAIL or not self._may_race:
            return
        self._with_values(effects)
        for key, earlier, kind in self._conflicts(effects):
            if command.after.get(earlier.command.stream, -1) < earlier.number:
                report(self._race(APART, command.site, effects, key, earlier, kind))
        for key, spans in effects.footprint.items():
            if spans.starts.size:
                self._ledgers[key].add(number + 1, spans, _Sibling(number, command, effects))
        self._check_the_parent(number + 1, report)

    def finish(self, report: Report) -> Effects:
        self._check_the_parent(np.inf, report)
        self._all.footprint = {key: Spans.union(some) if some[1:] else some[0] for key, some in self._pieces.items()}
        return self._all

    def _check_the_parent(self, commands: float, report: Report) -> None:
        """What it did when it had given no more commands than these."""
        while self._later and self._later[-1][0] <= commands:
            count, site, effects = self._later.pop()
            for key, earlier, kind in self._conflicts(effects):
                if earlier.number < count:
                    report(self._race(NO_WAIT, site, effects, key, earlier, kind))

    def _with_values(self, effects: Effects) -> Effects:
        for (start, kind), spans in effects.footprint.items():
            allocation = self._parent.heap.find(start)
            if allocation and kind == "write" and 0 < spans.size <= MOST_COMPARED_BYTES:
                places = np.concatenate([np.arange(*pair) for pair in zip(*spans, strict=True)])
                effects.stored[start] = places, allocation.data[places]
        return effects

    def _conflicts(self, effects: Effects) -> Iterator[tuple[tuple[int, str], _Sibling, str]]:
        """For each access, the latest command of each kind that has used the same bytes."""
        for (start, ours), spans in effects.footprint.items():
            for kind in (kind for kind in ("write", "atomic", "read") if kind != ours or kind == "write"):
                ledger = self._ledgers.get((start, kind))
                if not (earlier := ledger and ledger.last_in(spans, 0)) or _hand_over(earlier.effects, effects):
                    continue
                if kind != ours or not _agree(earlier.effects, effects, start):
                    yield (start, ours), earlier, kind

    def _race(
        self, form: str, site: Site, effects: Effects, key: tuple[int, str], first: _Sibling, kind: str
    ) -> Finding:
        words = {"second": effects.what, "verb": VERBS[key[1]], "array": self._parent.name_at(key[0])}
        message = form.format(**words, first=first.effects.what, site=first.command.site, earlier=VERBS[kind])
        return Finding.at(site, "race", message, self._parent.launch.code.name)


def _hand_over(one: Effects, other: Effects) -> bool:
    """Whether flags may order them, which is not followed from one grid to another."""
    return (one.releases and other.acquires) or (other.releases and one.acquires)


def _agree(one: Effects, other: Effects, start: int) -> bool:
    """Whether they have written the same values."""
    if start not in one.stored or start not in other.stored:
        return False
    (places, values), (other_places, other_values) = one.stored[start], other.stored[start]
    _, ours, theirs = np.intersect1d(places, other_places, assume_unique=True, return_indices=True)
    return bool((values[ours] == other_values[theirs]).all())
