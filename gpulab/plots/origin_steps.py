"""Sorts the values behind a result into steps, for both ways of drawing them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from ..sim import Value

MOST_TURNS = 6  # of a loop over global memory that get a step each
T, Key = TypeVar("T"), TypeVar("Key")


class Step(NamedTuple):
    """Reads of one array, none of which had to wait for another; or shuffles; or writes of a launch's results."""

    values: list[Value]
    is_result: bool = False

    @property
    def first(self) -> Value:
        return self.values[0]


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('ch') else 's') * (count != 1)}"


def shape_behind(value: Value) -> tuple[int, ...]:
    """That of the array which it read or wrote."""
    assert value.event.region
    return value.label.shape or (value.event.region.size // (value.label.itemsize or value.event.width),)


def indices(values: list[Value]) -> np.ndarray:
    """Of the elements that they read or wrote in one array: a row for each axis."""
    return np.array(np.unravel_index([i for value in values for i in value.elements], shape_behind(values[0])))


def givers(value: Value) -> list[Value]:
    """The writes or sends that a read or a shuffle took. Behind an atomic stand those that came before it."""
    found = list(value.sources)
    for giver in found:
        found += [source for source in giver.sources if giver.kind == "atomic" and source.kind in ("atomic", "write")]
    return found


def launch_name(value: Value, skipped: int) -> str:
    return f"launch {value.flow.number + skipped}"


def steps_of(values: list[Value]) -> list[Step]:
    """For the values of one launch, in order of time."""
    updates = {(value.event.region, value.offset) for value in values if value.kind == "atomic"}
    takes = [
        value
        for value in values
        if value.kind in ("read", "shuffle")
        # What a total started from is not worth a step, unless something is wrong with it.
        and (value.sources or value.is_unwritten or (value.event.region, value.offset) not in updates)
    ]
    taken = {source for value in values for source in value.sources if value.kind == "read"}
    writes = (v for v in values if v.space == "global" and v.kind != "read" and v not in taken)
    results = [Step(found, is_result=True) for found in grouped(writes, lambda value: value.label).values()]
    steps = _merged(takes, by_turns=True)
    strips = grouped((step for step in steps if step.first.space == "global"), lambda step: step.first.label)
    is_long = len(strips) > 2 or any(len(turns) > MOST_TURNS for turns in strips.values())
    return (_merged(takes, by_turns=False) if is_long else steps) + results


def _merged(takes: list[Value], by_turns: bool) -> list[Step]:
    """An instruction's reads join an earlier step if no barrier, shuffle or write that they needed came between."""
    steps, still_open = list[Step](), dict[object, Step]()
    for batch in grouped(takes, lambda value: value.time).values():
        first = batch[0]
        step = still_open.get(key := (first.label, first.phase))
        if step and by_turns and first.space == "global":
            readers = {(value.block, value.thread, value.event.site) for value in step.values}
            step = None if any((v.block, v.thread, v.event.site) in readers for v in batch) else step
        if step and all(source.time < step.first.time for value in batch for source in value.sources):
            step.values.extend(batch)
        else:
            steps.append(step := Step(batch))
            still_open = {} if first.kind == "shuffle" else still_open | {key: step}
    return steps
