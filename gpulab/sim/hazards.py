"""Which accesses are ordered by barriers, and which race.

Every access has a stamp: (block, barriers passed, warp, warp barriers passed, lane, source line) in one
integer. For each kind of access a memory cell keeps two stamps: the greatest, and the greatest with block,
warp and lane reversed. These are the latest accesses by the two threads that lie furthest apart, so if any
earlier access is unordered with a new one, one of these two is.
"""

from collections.abc import Iterator

import numpy as np

from .findings import SimulatorError
from .floats import Array
from .geometry import WARP, Geometry

SITE_BITS, LANE_BITS, WARP_BITS = 11, 5, 5

# A compare-and-swap loop starts from a plain read, and checks that read when it swaps.
CONFLICTS = {
    "read": ("write", "atomic"),
    "write": ("write", "read", "atomic", "swap"),
    "atomic": ("write", "read"),
    "swap": ("write",),
}


class Shadow:
    """The stamps of one buffer's cells."""

    def __init__(self) -> None:
        self.stamps: dict[str, tuple[Array, Array]] = {}
        self.open: set[str] = set()  # the kinds of access that no barrier has yet ordered for everyone


class Ordering:
    """The barriers that the threads of the running batch have passed."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.count_bits = (63 - SITE_BITS - LANE_BITS - WARP_BITS - geometry.blocks.bit_length()) // 2
        self.clock_shift = SITE_BITS + LANE_BITS
        self.warp_shift = self.clock_shift + self.count_bits
        self.epoch_shift = self.warp_shift + WARP_BITS
        self.block_shift = self.epoch_shift + self.count_bits
        blocks = (1 << geometry.blocks.bit_length()) - 1
        self.identity = blocks << self.block_shift | 31 << self.warp_shift | 31 << SITE_BITS
        # For each block, the last epoch in which it ran a fence and then an atomic.
        self.published = np.zeros(geometry.blocks, np.int64)

    def start(self, block: Array, thread: Array) -> None:
        self.stamp = block << self.block_shift | 1 << self.epoch_shift
        self.stamp |= thread // WARP << self.warp_shift | thread % WARP << SITE_BITS
        self.fenced = np.zeros(block.size, bool)
        self.warp_clock = np.zeros(block.size // WARP, np.int64)
        # known[t, lane]: that lane's accesses with a lower clock come before all that thread t does next.
        self.known: Array | None = None

    def _count(self, stamps: Array, shift: int) -> Array:
        return stamps >> shift & (1 << self.count_bits) - 1

    def _room_for(self, count: Array) -> None:
        if count.max() + 1 >= 1 << self.count_bits:
            raise SimulatorError("The launch is too large to simulate: too many barriers in too many blocks.")

    def epochs(self, lanes: Array | slice) -> Array:
        return self._count(self.stamp[lanes], self.epoch_shift)

    def block_barrier(self, lanes: Array) -> None:
        self._room_for(self.epochs(lanes))
        self.stamp[lanes] += 1 << self.epoch_shift

    def warp_barrier(self, lanes: Array, masks: Array) -> None:
        if self.known is None:
            self.known = np.zeros((self.stamp.size, WARP), np.int32)
        self._room_for(self.warp_clock)
        self.warp_clock[lanes // WARP] += 1
        known = self.known.reshape(-1, WARP, WARP)
        for mask in np.unique(masks):
            warps = np.unique(lanes[masks == mask] // WARP)
            members = np.flatnonzero(mask >> np.arange(WARP) & 1)
            joined = known[warps[:, None], members].max(axis=1)
            joined[:, members] = self.warp_clock[warps, None]
            known[warps[:, None], members] = joined[:, None]
        ticks = self.warp_clock[lanes // WARP] - self._count(self.stamp[lanes], self.clock_shift)
        self.stamp[lanes] += ticks << self.clock_shift

    def publish(self, lanes: Array) -> None:
        """A fence and then an atomic is how one block hands its results to the block that finishes last."""
        lanes = lanes[self.fenced[lanes]]
        self.published[self.stamp[lanes] >> self.block_shift] = self.epochs(lanes)

    def record(self, shadow: Shadow, kind: str, cells: Array, size: int, stamps: Array) -> None:
        if kind not in shadow.stamps:
            shadow.stamps[kind] = np.zeros(size, np.int64), np.zeros(size, np.int64)
        shadow.open.add(kind)
        greatest, reverse = shadow.stamps[kind]
        np.maximum.at(greatest, cells, stamps)
        np.maximum.at(reverse, cells, stamps ^ self.identity)

    def races(self, shadow: Shadow, kind: str, cells: Array, lanes: Array) -> Iterator[tuple[int, int]]:
        """Recorded accesses of `kind` that race with these: (position in `lanes`, stamp), one a source line."""
        if kind not in shadow.open:
            return
        mine = self.stamp[lanes]
        for stamps, flip in zip(shadow.stamps[kind], (0, self.identity), strict=True):
            stored = stamps[cells]
            other = stored ^ flip
            difference = other ^ mine
            same_epoch = difference >> self.epoch_shift == 0
            unordered = (same_epoch | (difference >> self.block_shift != 0)) & (difference & self.identity != 0)
            found = np.flatnonzero(unordered & (stored != 0))
            if found.size:
                found = found[~self._otherwise_ordered(other[found], lanes[found])]
                _, firsts = np.unique(other[found] & (1 << SITE_BITS) - 1, return_index=True)
                yield from ((int(position), int(other[position])) for position in found[firsts])

    def _otherwise_ordered(self, other: Array, lanes: Array) -> Array:
        mine = self.stamp[lanes]
        my_block, other_block = mine >> self.block_shift, other >> self.block_shift
        handed_over = self.published[other_block] >= self._count(other, self.epoch_shift)
        ordered = (my_block != other_block) & handed_over & (self.published[my_block] > 0)
        if self.known is not None:
            synced = self._count(other, self.clock_shift) < self.known[lanes, other >> SITE_BITS & 31]
            ordered |= synced & ((other ^ mine) >> self.warp_shift == 0)
        return ordered

    def owner(self, stamp: int) -> tuple[int, int, int]:
        """The block, thread and site number of a stamp."""
        thread = (stamp >> self.warp_shift & 31) * WARP + (stamp >> SITE_BITS & 31)
        return stamp >> self.block_shift, thread, stamp & (1 << SITE_BITS) - 1
