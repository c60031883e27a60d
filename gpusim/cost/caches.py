"""What gets past L1, and what gets past L2.

A cache keeps what was used last. So a place is still there if less than the cache's size has come in since its last
use, by this block or by another that ran at about the same time.
"""

from typing import NamedTuple

import numpy as np

from ..heap import Array
from ..interpreter.observers import SECTOR
from .cards import Card
from .global_accesses import Touches
from .profile import LINE

BURST, VISIT = 64, 256  # memory is read in bursts; and to go to a new place in it takes longer than one burst
SCATTERED = 4  # an array is used at random if one instruction of one block ranges over a quarter of it


def evicted(nbytes: Array | float, capacity: float) -> Array:
    """The chance that a place has gone. It rises gradually, since warps do not keep in step."""
    return np.clip(nbytes / capacity - 1, 0, 1)


def l1_misses(touches: Touches, l1_bytes: int, resident: int, blocks_of_an_sm: int) -> tuple[Array, Array]:
    """For each row that reads, the chance that it goes to L2; and the chance that it waits for L2, which it also
    does if another warp has only just asked for the same sector."""
    ages, choice = touches.ages(SECTOR)[0], touches.survey.choice
    misses, is_first = evicted(resident * touches.bytes_between(ages), l1_bytes), np.isinf(ages)
    # An SM's blocks come from all over the grid. So the spread blocks show what it may have from another block.
    places, is_spread = touches.places(SECTOR)[is_first], np.isin(touches.block[is_first], choice.spread)
    theirs = np.sort(places[is_spread])
    others = np.searchsorted(theirs, places, "right") - np.searchsorted(theirs, places) - is_spread
    kept = l1_bytes / touches.bytes_between(np.array(np.inf))
    chance = others / np.maximum(len(choice.spread) - is_spread, 1)
    waits = misses.copy()
    for chances, company in ((misses, max(resident - 1, kept)), (waits, kept)):
        chances[is_first] = 1 / (1 + chance * min(company, blocks_of_an_sm - 1))
    return misses * touches.reads, waits[touches.ages(SECTOR)[1]] * touches.reads


class Memory(NamedTuple):
    """For each array, over the whole launch."""

    read: Array  # bytes
    written: Array
    visits: Array


class _Sharing:
    """How many different pieces of each array a run of consecutive blocks touches."""

    def __init__(self, touches: Touches) -> None:
        self.touches, self.geometry, self.choice = touches, touches.survey.geometry, touches.survey.choice
        shape, cells = (touches.arrays, len(self.choice.blocks)), (touches.array, touches.block)
        low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
        np.minimum.at(low, cells, touches.sector * float(SECTOR))
        np.maximum.at(high, cells, (touches.sector + 1.0) * SECTOR)
        self.extent, self.own_extent = high.max(axis=1) - low.min(axis=1), (high - low).max(axis=1)
        self.drift = self.extent / self.geometry.blocks  # how far the addresses move from one block to the next
        for distance, block in next(filter(None, self.choice.neighbours), {}).items():
            moved = np.abs(np.nan_to_num(low[:, block] - low[:, self.choice.centre], posinf=0, neginf=0))
            self.drift = np.maximum(self.drift, moved / distance)
        starts = np.flatnonzero(np.diff(touches.step << 16 | touches.block, prepend=-1))
        ranges = np.maximum.reduceat(touches.sector, starts) - np.minimum.reduceat(touches.sector, starts)
        sizes = np.diff(starts, append=touches.step.size)
        wide = (ranges * SECTOR * SCATTERED > self.extent[touches.array[starts]]) & (ranges > 8 * sizes)
        self.is_scattered = 2 * touches.by_array(wide.repeat(sizes)) > touches.by_array(np.ones(1))

    def pieces(self, blocks: Array, size: int, kind: str) -> Array:
        """A row for each array, and a column for each number of blocks."""
        touches, is_first = self.touches, np.isinf(self.touches.ages(size, kind)[0])
        own = touches.by_array(is_first)[:, None] / self.geometry.blocks
        keys, owners, arrays = touches.places(size)[is_first], touches.block[is_first], touches.array[is_first]
        is_new = ~np.isin(keys, keys[owners == self.choice.centre])
        cells, shape = arrays * len(self.choice.blocks) + owners, (touches.arrays, len(self.choice.blocks))
        new, every = (np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in (is_new, None))
        # The blocks make a box in the grid, and each layer of it adds what a neighbour has that the centre has not.
        count, left = own * np.minimum(blocks, 1), np.maximum(blocks, 1)
        for side, neighbours in zip(self.geometry.grid, self.choice.neighbours, strict=True):
            shares = [np.where(every[:, n], new[:, n] / every[:, n], 1) / d for d, n in neighbours.items()]
            count = count * (1 + (np.minimum(left, side) - 1) * np.max(shares or [np.ones(1)], axis=0)[:, None])
            left = np.maximum(left / side, 1)
        extent = np.ceil(self.extent[:, None] / size)
        reach = np.minimum((self.own_extent[:, None] + self.drift[:, None] * blocks) / size + 1, extent)
        return np.where(
            self.is_scattered[:, None], -extent * np.expm1(-own * blocks / extent), np.minimum(count, reach)
        )


def memory_traffic(touches: Touches, card: Card, in_flight: int, is_cold: bool) -> Memory:
    sharing, total = _Sharing(touches), touches.survey.geometry.blocks
    runs = np.geomspace(1e-4, total, 200)
    held = LINE * sharing.pieces(runs, LINE, "any").sum(axis=0)
    remembered = float(np.interp(card.l2_common_bytes, held, runs))  # so many blocks' data fits in L2
    together = max(remembered, in_flight)
    unkept = 1 if is_cold else evicted(held[-1], card.l2_common_bytes)  # from the call before this one
    company = np.interp(in_flight, runs, held) / np.interp(1, runs, held)

    def traffic(size: int, kind: str) -> Array:
        kept, shared, whole = sharing.pieces(np.array([remembered, together, total]), size, kind).T
        ages = touches.ages(size, kind)[0]
        first = touches.by_array(np.isinf(ages))
        again = touches.by_array(np.isfinite(ages) * evicted(company * touches.bytes_between(ages), card.l2_bytes))
        orderly = shared * total / together * (1 + again / np.maximum(first, 1)) * unkept
        repeated = touches.by_array(ages > 0) * (1 - kept / np.ceil(sharing.extent / size)) * (remembered < total)
        return np.where(sharing.is_scattered, np.maximum(np.minimum(repeated, first + again), whole * unkept), orderly)

    read, written = BURST * traffic(BURST, "read"), BURST * traffic(BURST, "write")
    # A sector that leaves L2 partly written must first be filled in from memory.
    covered = touches.by_array(touches.amount * touches.writes) / (SECTOR * traffic(SECTOR, "write"))
    fills = np.nan_to_num(np.clip(2 * (1 - covered), 0, 1)) * (read == 0)
    read += fills * written
    visits = traffic(VISIT, "read") + traffic(VISIT, "write") * (1 + fills)
    return Memory(read, written, np.where(sharing.is_scattered, (read + written) / BURST, visits))
