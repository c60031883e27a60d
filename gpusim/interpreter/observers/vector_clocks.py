"""Which accesses a block's named barriers and mbarriers have put in order.

A vector clock has an entry for each thread of a block: that thread's accesses with a lower clock are known to be over.
Each warp has one, and each barrier two: for the arrivals so far, and for those of its phases that are complete. A wait
takes in the second, so it orders nothing but what came before the arrivals at that very barrier. As with flags, what
one lane has waited for counts for its whole warp. A last entry carries the latest release of a flag that is known.
"""

from weakref import WeakKeyDictionary

import numpy as np

from ...geometry import WARP
from ...heap import Array
from ..batch import BlockBatch

GATHERED, COMPLETE = range(2)


class VectorClocks:
    """Those of one batch. The slots that a method is given are all of one block."""

    def __init__(self, batch: BlockBatch) -> None:
        self._threads, self._thread = batch.geometry.slots, batch.thread
        self.of_warps = np.zeros((batch.size // WARP, self._threads + 1), np.int32)
        self._of_barriers: WeakKeyDictionary[object, Array] = WeakKeyDictionary()

    def arrive(self, barrier: object, slots: Array, clocks: Array, known: Array | None, acquired: Array) -> None:
        """`clocks` are the slots' own, and `known` and `acquired` are the batch's, as ordering.py keeps them."""
        if barrier not in self._of_barriers:
            self._of_barriers[barrier] = np.zeros((2, self._threads + 1), np.int32)
        gathered, warps, threads = self._of_barriers[barrier][GATHERED], np.unique(slots // WARP), self._thread[slots]
        np.maximum(gathered, self.of_warps[warps].max(axis=0), out=gathered)
        gathered[threads], gathered[-1] = clocks, max(gathered[-1], acquired[warps].max())
        if known is not None:
            np.maximum.at(gathered[:-1].reshape(-1, WARP), threads // WARP, known[slots])

    def complete(self, barrier: object) -> None:
        self._of_barriers[barrier][COMPLETE] = self._of_barriers[barrier][GATHERED]

    def wait(self, barrier: object, slots: Array, acquired: Array) -> None:
        if barrier in self._of_barriers:  # a fresh mbarrier lets a wait for parity 1 pass
            complete, warps = self._of_barriers[barrier][COMPLETE], np.unique(slots // WARP)
            self.of_warps[warps] = np.maximum(self.of_warps[warps], complete)
            acquired[warps] = np.maximum(acquired[warps], complete[-1])

    def known_to(self, slots: Array) -> Array:
        """For each warp of the batch, the clocks of its lanes that any of these threads, of any blocks, knows of."""
        warps, per_block = np.unique(slots // WARP), self._threads // WARP
        known = np.zeros((len(self.of_warps) // per_block, self._threads), np.int32)
        np.maximum.at(known, warps // per_block, self.of_warps[warps, :-1])
        return known.reshape(-1, WARP)
