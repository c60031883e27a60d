"""Keeps a launch's accesses and shuffles, for pictures and for the checker."""

from collections import Counter

import numpy as np

from ...heap import Array
from ..batch import BlockBatch
from ..requests import Target
from ..run import Access, Run, Shuffle
from .observer import Observer

MAX_LOGGED = 8_000_000  # threads' accesses
ENTRY_WEIGHT = 100  # an entry takes as much memory as this many, however few threads it has


class Log(Observer):
    def __init__(self, run: Run) -> None:
        self.run, self._logged = run, Counter[object]()

    def _room_for(self, slots: Array, sort: object) -> list[Access | Shuffle] | None:
        """A whole launch's log is complete or is dropped. A sample's keeps the first of each sort of access."""
        sort = sort if self.run.sample else None
        self._logged[sort] += max(slots.size, ENTRY_WEIGHT)
        if self._logged[sort] <= MAX_LOGGED:
            return self.run.log
        self.run.log = self.run.log if self.run.sample else None
        return None

    def accessing(self, target: Target) -> None:
        request, batch, region = target.request, target.batch, target.region
        if request.counted and (log := self._room_for(target.slots, (region.base, request.kind))) is not None:
            kind = "atomic" if request.kind == "swap" else request.kind
            array = region.space, region.label, region.base, region.start, region.size
            offsets = target.offsets.astype(np.int32 if region.size < 2**31 else np.int64)
            threads = batch.blocks, target.slots, offsets, batch.barriers_passed
            log.append(Access(kind, *array, request, *threads, sum(copy.words.nbytes for copy in batch.copies)))

    def shuffle(self, batch: BlockBatch, sources: Array) -> None:
        if (log := self._room_for(batch.slots, Shuffle)) is not None:
            log.append(Shuffle(batch.blocks, batch.slots, sources))
