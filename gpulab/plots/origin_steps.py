"""Sorts the values behind a result into launches and steps, for both ways of drawing them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from gpusim.interpreter import Value, behind

MOST_TURNS = 6  # of a loop over global memory that get a step each
T = TypeVar("T")
Key = TypeVar("Key")
Step = list[Value]  # reads of one array, or shuffles, none of which had to wait for another


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def indices(values: list[Value]) -> np.ndarray:
    """Of the elements that they read or wrote in one array: a row for each axis."""
    return np.array(np.unravel_index([i for value in values for i in value.elements], values[0].label.shape))


def givers(value: Value) -> list[Value]:
    """The writes or sends that a read or a shuffle took. Behind an atomic stand those that came before it."""
    found = list(value.sources)
    for giver in found:
        found += [source for source in giver.sources if giver.kind == "atomic" and source.kind in ("atomic", "write")]
    return found


class Launch:
    """One launch's part in a result."""

    def __init__(self, values: list[Value], is_last: bool, is_alone: bool) -> None:
        self.flow, self.is_last = values[0].flow, is_last
        self.heading = f"Launch {self.flow.number}: " * (not is_alone) + self.flow.kernel
        passed_on = {source for value in values for source in value.sources if value.kind == "read"}
        writes = (v for v in values if v.space == "global" and v.kind != "read" and v not in passed_on)
        self.results = list(grouped(writes, lambda write: write.label).values())
        # What a total started from is not worth a step, unless it has a history or is garbage.
        totals = {(value.label, value.offset) for value in values if value.kind == "atomic"}
        takes = [v for v in values if v.kind in ("read", "shuffle")]
        takes = [v for v in takes if v.sources or v.is_unwritten or (v.label, v.offset) not in totals]
        self.steps = _steps(takes, by_turns=True)
        if sum(step[0].space == "global" for step in self.steps) > MOST_TURNS:
            self.steps = _steps(takes, by_turns=False)

    def came_from(self, reads: list[Value]) -> str:
        """Such as "from launch 2", if earlier launches wrote what they read."""
        numbers = sorted({source.flow.number for read in reads for source in read.sources} - {self.flow.number})
        return f"from launch{'es' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" * bool(numbers)


def _steps(takes: list[Value], by_turns: bool) -> list[Step]:
    """What one instruction took joins an earlier step, unless a barrier or a shuffle came between."""
    steps, still_open = list[Step](), dict[object, Step]()
    for taken in grouped(takes, lambda value: value.time).values():
        first = taken[0]
        step = still_open.get(key := (first.label, first.phase))
        if step and _can_join(step, taken, by_turns):
            step += taken
        else:
            steps.append(taken)
            is_parted = first.kind == "shuffle" or (len(steps) > 1 and steps[-2][0].kind == "shuffle")
            still_open = ({} if is_parted else still_open) | {key: taken}
    return steps


def _can_join(step: Step, taken: list[Value], by_turns: bool) -> bool:
    start = step[0].time
    if step[0].kind == "shuffle":  # a pair, such as a maximum and a sum, goes the same way in two shuffles
        old, new = ({(v.thread, sent.thread) for v in values for sent in v.sources} for values in (step, taken))
        return bool(old & new) and set(step).isdisjoint(behind(taken, passes=lambda value: value.time > start))
    if by_turns and step[0].space == "global":
        old_readers, new_readers = ({(v.block, v.thread, v.event.site) for v in values} for values in (step, taken))
        if old_readers & new_readers:
            return False
    return all(source.time < start for value in taken for source in value.sources)
