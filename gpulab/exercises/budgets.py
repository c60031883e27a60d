"""What a budget can limit: one of the simulator's counters, or one of these measures of an idea."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpusim.geometry import WARP
from gpusim.interpreter import COUNTERS, SECTOR, Access, Handovers, Run, follow

from .kinds import Failed
from .observing import Observation

OVER_BUDGET = "Right values, but misses the budget on "  # how that mistake starts, in saved marks too
WIDE_BYTES = 16
HIDING_FLOPS = 64  # for each thread: a few dozen multiply-adds


class Budget(NamedTuple):
    """A limit on a counter, on one of MEASURES, or on a `measure` of its own, which `counter` then names."""

    counter: str
    advice: str
    at_most: float = np.inf
    at_least: float = 0
    measure: Any = None  # a function from an Outcome to a number

    @property
    def needs_logs(self) -> bool:
        return self.measure is not None or self.counter in FROM_THE_LOG


@dataclass
class Outcome:
    """What one call of an answer did."""

    trace: Observation
    results: int

    @property
    def runs(self) -> list[Run]:
        return self.trace.runs

    @cached_property
    def counters(self) -> dict[str, float]:
        return dict(self.trace.counters)

    @cached_property
    def handovers(self) -> Handovers:
        return follow(self.runs)

    def accesses(self, space: str, kind: str) -> Iterator[tuple[Run, Access]]:
        return ((run, a) for run in self.runs for a in run.accesses if (a.space, a.kind) == (space, kind))

    def measure(self, budget: Budget) -> float:
        name = budget.counter
        if budget.needs_logs:
            is_logged = all(run.log is not None for run in self.runs)
            return (budget.measure or FROM_THE_LOG[name])(self) if is_logged else np.inf
        return FROM_TOTALS[name](self) if name in FROM_TOTALS else self.counters[name]


def hold_to(budgets: Sequence[Budget], outcome: Outcome, case: str, mistake: str = "") -> None:
    for budget in budgets:
        counter, advice, at_most, at_least, _ = budget
        if not at_least <= (spent := outcome.measure(budget)) <= at_most:
            limit = f"at most {_figure(at_most)}" if spent > at_most else f"at least {_figure(at_least)}"
            raise Failed(
                f"The values are right, but the technique is not there yet. {case}, "
                f"{counter} came to {_figure(spent)}, and should be {limit}. {advice}",
                outcome.trace.findings,
                mistake=mistake or OVER_BUDGET + counter,
                trace=outcome.trace,
            )


def _figure(number: float) -> str:
    return f"{number:,.2f}".rstrip("0").removesuffix(".") if number < 100 else f"{number:,.0f}"


def _total(run: Run, counter: str) -> int:
    return sum(tally[counter] for tally in run.counters.values())


def _most_for_each(counter: str, group: str, unit: int = 1) -> Callable[[Outcome], float]:
    """In whichever launch has the most for each "block" or "warp"."""

    def groups(run: Run) -> int:
        return run.geometry.blocks * (run.geometry.slots // WARP if group == "warp" else 1)

    return lambda outcome: max((_total(run, counter) / unit / groups(run) for run in outcome.runs), default=0)


def _stores_for_each_result(outcome: Outcome) -> float:
    """Array by array, so that an answer may keep padded copies and other scratch arrays."""
    stored = (pair for run in outcome.runs for pair in run.stored.items())
    return max((nbytes / max(size, 4 * outcome.results) for (_, size), nbytes in stored), default=0)


def _lanes_together(outcome: Outcome) -> float:
    requests = sum(outcome.counters[f"global_{way}_requests"] for way in ("load", "store", "atomic"))
    return sum(_total(run, "global_lanes") for run in outcome.runs) / max(requests, 1)


def _moved_for_each_byte(way: str) -> Callable[[Outcome], float]:
    return lambda o: SECTOR * o.counters[f"global_{way}_sectors"] / max(o.counters[f"global_{way}_bytes"], 1)


def _atomics_after_loading(group: str) -> Callable[[Outcome], float]:
    """The most that a "block" or a "warp" makes in global memory before it next loads anything."""

    def measure(outcome: Outcome) -> float:
        most = 0
        for run in outcome.runs:
            size = WARP if group == "warp" else run.geometry.slots
            counts = np.zeros(run.geometry.blocks * run.geometry.slots // size, int)
            for access in (access for access in run.accesses if access.space == "global"):
                groups = run.threads_of(access) // size
                if access.kind == "read":
                    counts[groups] = 0
                elif access.kind == "atomic":
                    np.add.at(counts, groups, 1)
                    most = max(most, int(counts[groups].max()))
        return most

    return measure


def _gaps_between_readers(outcome: Outcome) -> float:
    slots = (access.slots for _, access in outcome.accesses("shared", "read"))
    return sum(int(np.count_nonzero((np.diff(s) > 1) & (np.diff(s // WARP) == 0))) for s in slots)


def _unused_shared_bytes(outcome: Outcome) -> float:
    def unused(run: Run) -> int:
        writes = [access for access in run.accesses if access.space == "shared" and access.kind != "read"]
        used = {
            a.base + offset + byte
            for a in writes
            for offset in np.unique(a.offsets).tolist()
            for byte in range(a.width)
        }
        return run.shared_bytes - len(used)

    return max(map(unused, outcome.runs), default=0)


def _percentage(space: str, kind: str, holds: Callable[[Access], bool]) -> Callable[[Outcome], float]:
    def measure(outcome: Outcome) -> float:
        nbytes = Counter[bool]()
        for _, access in outcome.accesses(space, kind):
            nbytes[holds(access)] += access.slots.size * access.width
        return 100 * nbytes[True] / max(nbytes.total(), 1)

    return measure


def _bytes_under_way(outcome: Outcome) -> float:
    for_a_block = [access.bytes_under_way / access.blocks.size for _, access in outcome.accesses("shared", "read")]
    return sum(for_a_block) / max(len(for_a_block), 1)


def _warp_elongation(outcome: Outcome) -> float:
    """From the rows and the columns of a matrix in which a warp stores results."""
    rows: dict[tuple[int, int], set[int]] = {}
    columns: dict[tuple[int, int], set[int]] = {}
    for run, access in outcome.accesses("global", "write"):
        if len(access.label.shape) == 2:
            row, first = np.divmod(access.offsets // access.label.itemsize, access.label.shape[1])
            for warp, y, x in zip((run.threads_of(access) // WARP).tolist(), row.tolist(), first.tolist(), strict=True):
                rows.setdefault((id(run), warp), set()).add(y)
                columns.setdefault((id(run), warp), set()).update(range(x, x + access.width // access.label.itemsize))
    sides = (sorted((len(rows[warp]), len(columns[warp]))) for warp in rows)
    return max((long / max(short, 1) for short, long in sides), default=0)


def _share_of_k(outcome: Outcome) -> float:
    """Where K is by far the longest side: of the places along it, in whichever matrix, the most that a block reads."""
    places: dict[tuple[int, int, int], list[np.ndarray]] = {}
    for run, access in outcome.accesses("global", "read"):
        if len(shape := access.label.shape) == 2 and _total(run, "flops"):
            along = np.divmod(access.offsets // access.label.itemsize, shape[1])[int(shape[1] > shape[0])]
            codes = run.threads_of(access) // run.geometry.slots * max(shape) + along
            for beside in range(access.width // access.label.itemsize if shape[1] > shape[0] else 1):
                places.setdefault((id(run), access.base, max(shape)), []).append(np.unique(codes) + beside)
    k = max((length for *_, length in places), default=1)
    counts = (np.bincount(np.unique(np.concatenate(codes)) // k) for key, codes in places.items() if key[2] == k)
    return 100 * max((count.max() for count in counts), default=k) / k


FROM_TOTALS: dict[str, Callable[[Outcome], float]] = {
    "the stores for each result": _stores_for_each_result,
    "the threads of a warp that use memory together": _lanes_together,
    "the threads launched": lambda o: sum(run.geometry.blocks * run.geometry.threads for run in o.runs),
    "the bytes moved for each byte loaded": _moved_for_each_byte("load"),
    "the bytes moved for each byte stored": _moved_for_each_byte("store"),
    "the bytes copied to the device": lambda o: o.trace.bytes_copied["to the device"],
    "the bytes copied to the host": lambda o: o.trace.bytes_copied["to the host"],
    "the barriers of each block": _most_for_each("barriers", "block"),
    "the shared bytes of all blocks together": lambda o: sum(run.geometry.blocks * run.shared_bytes for run in o.runs),
    "the shared atomics for each warp": _most_for_each("shared_atomics", "warp"),
    "the words stored in shared memory for each warp": _most_for_each("shared_store_bytes", "warp", unit=4),
}
FROM_THE_LOG: dict[str, Callable[[Outcome], float]] = {
    "the longest chain of values handed from thread to thread": lambda o: o.handovers.longest_chain,
    "the values exchanged through shared memory": lambda o: o.handovers.through_shared,
    "the global atomics of a block": _atomics_after_loading("block"),
    "the global atomics of a warp": _atomics_after_loading("warp"),
    "the gaps between the lanes that read shared memory": _gaps_between_readers,
    "the shared bytes of a block that are never written": _unused_shared_bytes,
    "the percentage of shared memory stored 16 bytes at a time": _percentage(
        "shared", "write", lambda a: a.width == WIDE_BYTES
    ),
    "the percentage of loads that arithmetic can hide": _percentage(
        "global", "read", lambda a: a.request.flops_before_use() >= HIDING_FLOPS
    ),
    "the bytes under way during an average read of shared memory": _bytes_under_way,
    "the long side of a warp's results over the short side": _warp_elongation,
    "the percentage of K that one block covers": _share_of_k,
}
MEASURES = {*COUNTERS, "arithmetic_intensity", *FROM_TOTALS, *FROM_THE_LOG}
