"""Which accesses are ordered, by barriers or by a fence and a flag.

Every access has a stamp: its block's turn in the launch, the barriers that it has passed, its warp, that warp's
clock, its lane and its source line, in one integer. A cell of memory keeps the greatest stamp, and the greatest with
turn, warp and lane reversed. These are the latest accesses by the two threads that lie furthest apart, so if no
barrier orders some earlier access with a new one, the same is true of one of these two.

A flag orders two accesses if the first was followed by a fence and then a release (an atomic, or a volatile store),
and the second follows an acquire (an atomic, or a load that waits) of a flag that was released then or later. That
takes in every chain of flags without following any, so it can miss a race, and never invents one.

Named barriers and mbarriers are in vector_clocks.py. After a grid barrier, all stamps are forgotten.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...bitfields import fields
from ...findings import SimulatorError
from ...geometry import WARP, Geometry
from ...heap import Array
from ...host import lazy_zeros
from ..batch import BlockBatch
from ..requests import Target
from .vector_clocks import VectorClocks

SITE_BITS, LANE_BITS, WARP_BITS = 11, 5, 5
NEVER = np.iinfo(np.int64).max
FLAG_BYTES, FLAG_PLACES = 4, 2**20
UNRELEASED = 1  # the time that is acquired from a flag which nobody has released. The clock starts there
RUN, MET, COUNTING = range(3)  # the stages of a fence
TOO_MANY_BARRIERS = "The launch is too large to simulate: too many barriers in too many blocks."


def flag_places(address: Any, nbytes: int) -> list[Any]:
    """Of a flag's words, in the table of their latest releases. Flags that share a place count as one."""
    first = (address >> FLAG_BYTES.bit_length() - 1) + (address >> 24) * 648_055  # which spreads the arrays out
    return [first + word & FLAG_PLACES - 1 for word in range(max(nbytes // FLAG_BYTES, 1))]


@dataclass
class Clocks:
    """Where the threads of one batch stand."""

    stamps: Array
    ticks: Array  # for each warp, how many warp barriers and fences it has run
    acquired: Array  # for each warp, the time of the latest release that it knows of
    known: Array | None = None  # known[slot, lane]: that lane's accesses with a lower clock come before the slot's next
    vectors: VectorClocks | None = None


class Fences:
    """The accesses that fences of one scope have made safe to hand over. A fence counts from the next release by its
    own warp, or by any that it has met at a barrier."""

    def __init__(self, blocks: int, geometry: Geometry) -> None:
        self._warps = geometry.slots // WARP
        # These are for each warp: of the fences that it has run, of those before its last barrier, and that count.
        self.clocks = np.zeros((3, blocks * self._warps, WARP), np.int32)  # a thread's own, with a lower clock
        self.epochs = np.zeros((2, blocks * self._warps), np.int64)  # the whole block's, with a lower epoch
        self.epoch = np.zeros(blocks, np.int64)  # the greatest that counts
        self.has_run = np.zeros(blocks, bool)
        self.released = np.full(blocks, NEVER)  # the time of a block's first release after a fence

    def meet(self, warps: Array) -> None:
        self.clocks[MET, warps], self.epochs[MET, warps] = self.clocks[RUN, warps], self.epochs[RUN, warps]

    def hand_over(self, releasing: Array) -> None:
        everyone = (np.unique(releasing // self._warps)[:, None] * self._warps + np.arange(self._warps)).ravel()
        for stage, warps in ((MET, everyone), (RUN, releasing)):
            self.clocks[COUNTING, warps] = np.maximum(self.clocks[COUNTING, warps], self.clocks[stage, warps])
            np.maximum.at(self.epoch, warps // self._warps, self.epochs[stage, warps])


class Ordering:
    def __init__(self, geometry: Geometry, blocks: int) -> None:
        self.geometry, self.blocks, self.time = geometry, blocks, UNRELEASED
        count_bits = (63 - SITE_BITS - LANE_BITS - WARP_BITS - blocks.bit_length()) // 2
        widths = SITE_BITS, LANE_BITS, count_bits, WARP_BITS, count_bits, blocks.bit_length()
        self.site, self.lane, self.clock, self.warp, self.epoch, self.turn = fields(*widths)
        self.identity = self.turn.mask | self.warp.mask | self.lane.mask
        self.clocks: dict[BlockBatch, Clocks] = {}
        self.has_fenced = self._has_acquired = False

    @cached_property
    def _fences(self) -> tuple[Fences, Fences]:
        """Those that a thread's own block can rely on, and those that all blocks can."""
        return Fences(self.blocks, self.geometry), Fences(self.blocks, self.geometry)

    @cached_property
    def _releases(self) -> Array:
        return lazy_zeros(FLAG_PLACES * 8, is_dense=False).view(np.int64)

    def start(self, batch: BlockBatch) -> None:
        warp, lane = np.divmod(batch.thread, WARP)
        stamps = self.turn.holding(batch.local_block + batch.first_turn) | self.epoch.holding(1)
        stamps |= self.warp.holding(warp) | self.lane.holding(lane)
        self.clocks[batch] = Clocks(stamps, *np.zeros((2, batch.size // WARP), np.int64))

    def _check_room(self, counts: Array) -> None:
        if counts.max() >= self.epoch.largest:
            raise SimulatorError(TOO_MANY_BARRIERS)

    def block_barrier(self, batch: BlockBatch) -> None:
        clocks = self.clocks[batch]
        self._check_room(batch.barriers_passed)
        clocks.stamps[... if batch.active is None else batch.slots] += self.epoch.holding(1)
        for fences in self._fences if self.has_fenced else ():
            fences.meet(self._warps_of(batch, batch.slots))
        if self._has_acquired:
            passed = np.flatnonzero(np.bincount(batch.local_block[batch.slots]))
            acquired = clocks.acquired.reshape(batch.blocks.size, -1)
            acquired[passed] = acquired[passed].max(axis=1, keepdims=True)

    def _warps_of(self, batch: BlockBatch, slots: Array) -> Array:
        """Numbered through the whole launch."""
        return np.flatnonzero(np.bincount(slots // WARP)) + batch.first_turn * self.geometry.slots // WARP

    def _tick(self, clocks: Clocks, slots: Array) -> None:
        self._check_room(clocks.ticks)
        clocks.ticks[slots // WARP] += 1
        clocks.stamps[slots] = self.clock.replaced(clocks.stamps[slots], clocks.ticks[slots // WARP])

    def warp_barrier(self, batch: BlockBatch, slots: Array, masks: Array) -> None:
        clocks = self.clocks[batch]
        if clocks.known is None:
            clocks.known = np.zeros((batch.size, WARP), np.int32)
        self._tick(clocks, slots)
        known = clocks.known.reshape(-1, WARP, WARP)
        for mask in np.unique(masks):
            warps = np.unique(slots[masks == mask] // WARP)
            members = np.flatnonzero(mask >> np.arange(WARP) & 1)
            joined = known[warps[:, None], members].max(axis=1)
            joined[:, members] = clocks.ticks[warps, None]
            known[warps[:, None], members] = joined[:, None]

    def vectors(self, batch: BlockBatch) -> VectorClocks:
        clocks = self.clocks[batch]
        clocks.vectors = clocks.vectors or VectorClocks(batch)
        return clocks.vectors

    def arrive(self, batch: BlockBatch, barrier: object, slots: Array) -> None:
        self._tick(clocks := self.clocks[batch], slots)
        self.vectors(batch).arrive(barrier, slots, clocks.ticks[slots // WARP], clocks.known, clocks.acquired)

    def fence(self, batch: BlockBatch, for_all_blocks: bool) -> None:
        clocks, slots, self.has_fenced = self.clocks[batch], batch.slots, True
        self._tick(clocks, slots)
        stamps = clocks.stamps[slots]
        for fences in self._fences[: 1 + for_all_blocks]:
            own = fences.clocks[RUN].ravel()[batch.first_turn * self.geometry.slots :][: batch.size]
            own[slots] = self.clock.of(stamps)
            if clocks.known is not None:
                np.maximum.at(own.reshape(-1, WARP), slots // WARP, clocks.known[slots])
            fences.epochs[RUN, (batch.first_turn * self.geometry.slots + slots) // WARP] = self.epoch.of(stamps)
            fences.has_run[self.turn.of(stamps)] = True
            if clocks.vectors:  # what other warps did before a barrier counts at once
                counting = fences.clocks[COUNTING, batch.first_turn * self.geometry.slots // WARP :]
                known = clocks.vectors.known_to(slots)
                counting[: len(known)] = np.maximum(counting[: len(known)], known)

    def release(self, target: Target) -> bool:
        """Returns whether any of these threads' blocks had run a fence. The others pass on what they have acquired."""
        if not self.has_fenced:
            return False
        batch, slots, self.time = target.batch, target.slots, self.time + 1
        turns, warps = batch.local_block[slots] + batch.first_turn, self._warps_of(batch, slots)
        for fences in self._fences:
            fences.hand_over(warps)
            fenced = turns[fences.has_run[turns]]
            fences.released[fenced] = np.minimum(fences.released[fenced], self.time)
        has_fenced = self._fences[0].has_run[turns]
        times = np.where(has_fenced, self.time, self.clocks[batch].acquired[slots // WARP])
        for places in flag_places(target.addresses, target.request.width):
            np.maximum.at(self._releases, places, times)
        return bool(has_fenced.any())

    def acquire(self, target: Target) -> None:
        acquired, warps, self._has_acquired = self.clocks[target.batch].acquired, target.slots // WARP, True
        acquired[warps] = np.maximum(acquired[warps], UNRELEASED)
        for places in flag_places(target.addresses, target.request.width) if self.has_fenced else ():
            np.maximum.at(acquired, warps, self._releases[places])

    def unordered(
        self, batch: BlockBatch, slots: Array, earlier: list[Array], are_releases: bool, by_flags: bool
    ) -> Iterator[tuple[int, int]]:
        """Which of the `earlier` stamps, two for each slot, race with the slots' next access: (position in `slots`,
        stamp), one for each source line."""
        mine = self.clocks[batch].stamps[slots]
        for stored, flip in zip(earlier, (0, self.identity), strict=True):
            other = stored ^ flip
            difference = other ^ mine
            no_barrier = (self.epoch.and_above(difference) == 0) | (self.turn.and_above(difference) != 0)
            found = np.flatnonzero(no_barrier & (difference & self.identity != 0) & (stored != 0))
            if found.size:
                found = found[~self._otherwise_ordered(batch, slots[found], other[found], are_releases, by_flags)]
                _, firsts = np.unique(self.site.of(other[found]), return_index=True)
                yield from ((int(position), int(other[position])) for position in found[firsts])

    def _otherwise_ordered(
        self, batch: BlockBatch, slots: Array, other: Array, are_releases: bool, by_flags: bool
    ) -> Array:
        clocks, ordered = self.clocks[batch], np.zeros(slots.size, bool)
        difference, (turn, thread, _) = other ^ clocks.stamps[slots], self.owner(other)
        if clocks.known is not None:
            same_warp = self.warp.and_above(difference) == 0
            ordered |= same_warp & (self.clock.of(other) < clocks.known[slots, self.lane.of(other)])
        in_scope = self.turn.of(difference) == 0, True
        if clocks.vectors:
            ordered |= in_scope[0] & (self.clock.of(other) < clocks.vectors.of_warps[slots // WARP, thread])
        for fences, applies in zip(self._fences, in_scope, strict=True) if self.has_fenced and by_flags else ():
            fenced = self.clock.of(other) < fences.clocks[COUNTING].ravel()[turn * self.geometry.slots + thread]
            fenced |= (self.epoch.of(other) < fences.epoch[turn]) | are_releases
            ordered |= applies & fenced & (fences.released[turn] <= clocks.acquired[slots // WARP])
        return ordered

    def owner(self, stamp: Any) -> tuple[Any, Any, Any]:
        """The turn of the block, the thread and the site's number, for a stamp or an array of them."""
        return self.turn.of(stamp), self.warp.of(stamp) * WARP + self.lane.of(stamp), self.site.of(stamp)
