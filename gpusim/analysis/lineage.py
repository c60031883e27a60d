"""Sorts the backward slice of a result into launches, and each launch's values into steps."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..findings import SURVIVABLE
from ..interpreter import MAX_KEPT_BYTES, Flow, Replay, Run, Value, dynamic_slice
from .accesses import check_name, flat_index

MOST_TURNS = 6  # of a loop over global memory that get a step each
T = TypeVar("T")
Key = TypeVar("Key")
Step = list[Value]  # reads of one array, or shuffles, none of which had to wait for another


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def indices(values: list[Value]) -> np.ndarray:
    """Of the elements that they read or wrote in one array: a row for each axis."""
    return np.array(np.unravel_index([i for value in values for i in value.elements], values[0].label.shape))


def givers(value: Value) -> list[Value]:
    """The writes or sends that a read or a shuffle took. With an atomic come those that went before it."""
    found = list(value.sources)
    for giver in found:
        found += [source for source in giver.sources if giver.kind == "atomic" and source.kind in ("atomic", "write")]
    return found


def last_writes(
    runs: Sequence[Run], replays: Sequence[Replay], element: int | tuple[int, ...], array: str | None
) -> tuple[str, list[Value]]:
    """The element's name, and the write that gave it its value (or several, if it was written in pieces).

    `replays` are those of the latest of the runs. The array is by default the one that was written last.
    """
    run = runs[-1]
    check_name(array)
    for fault in (finding for finding in run.findings if finding.is_fault and finding.kind not in SURVIVABLE):
        raise ValueError(f"A fault stopped {run.kernel}, so there is no result to follow.\n{fault}")
    if run.sample:
        raise ValueError(
            f"{run.kernel} is a large launch, so the simulator watched only {run.sampling}, and a value cannot be "
            "followed through a sample. Trace a smaller problem, such as 64 by 64."
        )
    if not replays:
        raise ValueError(
            f"The arrays of {run.kernel} take more than {MAX_KEPT_BYTES // 2**20} MiB, which is too much to follow a "
            "value through. Trace a smaller problem, such as 64 by 64."
        )
    flow: Flow | None = Flow(replays, len(runs))
    names: dict[str, None] = {}
    while flow:
        for region in flow.outputs():
            names[(label := flow.labels[region]).name] = None
            if label.name == (array := array or label.name):
                size = label.itemsize
                offset = size * flat_index(label.name, label.shape, element)
                if writes := flow.result_in(region.base, region.start + offset, size):
                    return label.element(offset, size), writes
                raise ValueError(f"No thread wrote {label.element(offset, size)}.")
        flow = flow.earlier
    others = f" They wrote {', '.join(names)}." * bool(names)
    raise ValueError(f"The kernels of this trace did not write {array or 'global memory'}.{others}")


class Contribution:
    """One launch's part in a result."""

    def __init__(self, values: list[Value], is_last: bool, is_alone: bool) -> None:
        self.flow, self.is_last = values[0].flow, is_last
        self.heading = f"Launch {self.flow.number}: " * (not is_alone) + self.flow.kernel
        passed_on = {source for value in values for source in value.sources if value.kind == "read"}
        writes = (v for v in values if v.space == "global" and v.kind != "read" and v not in passed_on)
        self.results = list(grouped(writes, lambda write: write.label).values())
        # What an accumulator started from is not worth a step, unless it has a history or is garbage.
        accumulators = {(value.label, value.offset) for value in values if value.kind == "atomic"}
        takes = [v for v in values if v.kind in ("read", "shuffle")]
        takes = [v for v in takes if v.sources or v.is_unwritten or (v.label, v.offset) not in accumulators]
        self.steps = _steps(takes, by_turns=True)
        if sum(step[0].space == "global" for step in self.steps) > MOST_TURNS:
            self.steps = _steps(takes, by_turns=False)

    @cached_property
    def blocks(self) -> list[int]:
        """Those whose threads had a part."""
        takes = [value for step in self.steps for value in step]
        values = [*takes, *(giver for take in takes for giver in givers(take)), *(w for r in self.results for w in r)]
        return sorted({value.block for value in values if value.flow is self.flow})

    def came_from(self, reads: list[Value]) -> str:
        """Such as "from launch 2", if earlier launches wrote what they read."""
        numbers = sorted({source.flow.number for read in reads for source in read.sources} - {self.flow.number})
        return f"from launch{'es' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" * bool(numbers)


def contributions(writes: list[Value]) -> list[Contribution]:
    """One for each launch that had a part in what these writes stored, the earliest first."""
    launches = list(grouped(dynamic_slice(writes), lambda value: value.flow).values())
    return [Contribution(values, is_last=values is launches[-1], is_alone=len(launches) == 1) for values in launches]


def _reads(launches: list[Contribution]) -> list[Value]:
    return [value for launch in launches for step in launch.steps for value in step if value.kind == "read"]


def count_inputs(launches: list[Contribution]) -> dict[str, int]:
    """For each array, how many of the elements that the host gave reached the result."""
    given = (read for read in _reads(launches) if not read.sources and not read.is_unwritten)
    arrays = grouped(given, lambda read: read.label.name)
    return {name: len({i for read in reads for i in read.elements}) for name, reads in arrays.items()}


def count_unwritten(launches: list[Contribution]) -> int:
    """How many places that nobody had written reached the result."""
    garbage = (read for read in _reads(launches) if read.is_unwritten)
    return len({(read.flow, read.label, read.block * (read.space == "shared"), read.offset) for read in garbage})


def combine_along_a_row(steps: list[Step]) -> bool:
    """Whether threads combine each other's results, and keep to one row of each array, as in a reduction or a scan."""
    arrays = grouped((v for step in steps for v in step if v.space), lambda value: (value.flow, value.label))
    if any(np.ptp(indices(values)[:-1], axis=1).any() for values in arrays.values() if values[0].space == "global"):
        return False
    rounds = grouped((step for step in steps if step[0].space == "shared"), lambda step: (step[0].flow, step[0].label))
    return any(step[0].kind in ("shuffle", "atomic") for step in steps) or any(len(r) > 1 for r in rounds.values())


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
        return bool(old & new) and set(step).isdisjoint(dynamic_slice(taken, passes=lambda value: value.time > start))
    if by_turns and step[0].space == "global":
        old_readers, new_readers = ({(v.block, v.thread, v.event.site) for v in values} for values in (step, taken))
        if old_readers & new_readers:
            return False
    return all(source.time < start for value in taken for source in value.sources)
