"""The sample's accesses to global memory as one table, and how long ago each block last used the same place."""

from functools import cache, cached_property

import numpy as np

from ..heap import Array
from ..interpreter.observers import SECTOR
from .profile import LINE, Profile

ARRAY_SHIFT, BLOCK_SHIFT = 28, 44  # in a key, above the number of a sector in its array


class GlobalAccesses:
    """A row is a sector that a warp accesses in one instruction. A block's rows are in the order of time."""

    def __init__(self, profile: Profile) -> None:
        steps, self.profile = profile.steps, profile
        self.instances = list(dict.fromkeys(step.instance for step in steps))
        numbers, sizes = {instance: n for n, instance in enumerate(self.instances)}, [s.warps.size for s in steps]
        self.warp, self.sector, self.amount, self.factor, self.clock = (
            np.concatenate([getattr(step, name) for step in steps])
            for name in ("warps", "sectors", "amounts", "factors", "clocks")
        )
        self.step = np.arange(len(steps)).repeat(sizes)
        self.instance = np.array([numbers[step.instance] for step in steps]).repeat(sizes)
        self.array = np.array([step.region for step in steps]).repeat(sizes)
        self.block, self.arrays = self.warp // profile.warps, int(self.array.max()) + 1
        self.weight = self.factor * profile.sample.weights[self.block]  # the rows of the launch that it stands for
        kinds = np.array([instance.kind for instance in self.instances])
        self.reads, self.writes = (kinds == "read")[self.instance], (kinds == "write")[self.instance]
        is_new = (np.diff(self.step, prepend=-1) != 0) | (np.diff(self.warp, prepend=-1) != 0)
        self.warp_starts = np.flatnonzero(is_new)  # where the rows of each warp's instruction start
        self.line_starts = np.flatnonzero(is_new | (np.diff(self.places(LINE), prepend=-1) != 0))  # and of each line
        self.ages = cache(self._ages)

    def places(self, size: int) -> Array:
        """The granule of this many bytes that each row lies in."""
        return self.array << ARRAY_SHIFT | self.sector >> (size // SECTOR).bit_length() - 1

    def _ages(self, size: int, kind: str = "any") -> tuple[Array, Array]:
        """The steps since the block last used the same granule (infinite if it never has), and each row's leader:
        the row that came first to that granule in this step. Rows of another kind have the age 0."""
        rows = np.flatnonzero(~self.writes if kind == "read" else ~self.reads if kind == "write" else self.step >= 0)
        keys = self.block[rows] << BLOCK_SHIFT | self.places(size)[rows]
        order = keys.argsort(kind="stable")
        rows, ages, leaders = rows[order], np.zeros(self.step.size), np.arange(self.step.size)
        ages[rows] = ordered = np.where(np.diff(keys[order], prepend=-1), np.inf, np.diff(self.clock[rows], prepend=0))
        leaders[rows] = rows[np.maximum.accumulate(np.arange(rows.size) * (ordered > 0))]
        return ages, leaders

    def by_array(self, values: Array) -> Array:
        """Totals over the whole launch."""
        return np.bincount(self.array, values * self.weight, self.arrays)

    def by_instance(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        return np.bincount(self.instance[rows], values * self.weight[rows], len(self.instances))

    def bytes_between(self, ages: Array) -> Array:
        """What an average block brings into a cache in so many steps. A cache takes it in whole lines."""
        return LINE * np.interp(ages, *self._working_set)

    @cached_property
    def _working_set(self) -> tuple[Array, Array]:
        """Some numbers of steps, and the different lines that an average block uses in each."""
        line_ages = self.ages(LINE)[0]
        durations = np.zeros(len(self.profile.sample.blocks))
        np.maximum.at(durations, self.block, self.clock)
        total_time = durations @ self.profile.sample.weights
        # A line is new to an interval of time if its last use was before that interval began.
        spans = np.append(0, np.geomspace(1, durations.max() + 1, 24))
        counts = np.bincount(bins := np.searchsorted(spans, line_ages), self.weight, spans.size + 1)
        sums = np.bincount(bins, self.weight * np.minimum(line_ages, spans[-1]), spans.size + 1)
        lines = (sums.cumsum()[:-1] + spans * (counts.sum() - counts.cumsum()[:-1])) / total_time
        return spans, np.minimum(lines, counts[-1] * durations.max() / total_time)
