"""What a warp's accesses cost: sectors of global memory, and conflicts between banks.

A wavefront is one pass over the banks, in which each serves one word.
"""

from functools import lru_cache

import numpy as np

from ...bitfields import fields
from ...geometry import WARP, WARP_SHIFT
from ...heap import Array

SECTOR = 32
SECTOR_SHIFT = SECTOR.bit_length() - 1
BANKS, BANK_BYTES = 32, 4
WIDEST_ACCESS = 16
PLACE, GROUP = fields(40, 23)  # of a key that sorts accesses by the threads that are served together


def distinct(ordered: Array) -> Array:
    """The different values of a sorted array."""
    is_new = np.ones(ordered.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return ordered[is_new]


def places(slots: Array, offsets: Array) -> Array:
    """Each warp's number, once for each different offset that it has."""
    return GROUP.and_above(distinct(np.sort(GROUP.holding(slots >> WARP_SHIFT) | offsets)))


def sectors(slots: Array, offsets: Array) -> Array:
    return places(slots, offsets >> SECTOR_SHIFT)


def bank_conflicts(slots: Array, offsets: Array, width: int, is_load: bool, block_slots: int | None) -> Array:
    """Each warp's wavefronts beyond the fewest possible. `block_slots` is given when all are active."""
    return bank_wavefronts(slots, offsets, width, is_load, block_slots)[1]


def bank_wavefronts(slots: Array, offsets: Array, width: int, may_pair: bool, block_slots: int | None) -> Array:
    """Two rows, with a column for each warp: the fewest wavefronts that it could take, and the rest."""
    if block_slots:
        blocks = offsets.reshape(-1, block_slots)
        if (blocks == blocks[0]).all():  # the usual case: every block does the same, and did so a moment ago
            pattern = blocks[0] - blocks[0].min() // WIDEST_ACCESS * WIDEST_ACCESS
            return np.tile(_block_wavefronts(pattern.tobytes(), width, may_pair), len(blocks))
    return _wavefronts(slots, offsets, width, may_pair)


@lru_cache(maxsize=256)
def _block_wavefronts(pattern: bytes, width: int, may_pair: bool) -> Array:
    offsets = np.frombuffer(pattern, np.int64)
    return _wavefronts(np.arange(offsets.size), offsets, width, may_pair)


def _wavefronts(slots: Array, offsets: Array, width: int, may_pair: bool) -> Array:
    width = max(width, BANK_BYTES)
    # A wavefront moves 128 bytes, so wide accesses are served half or a quarter of a warp at a time.
    together = BANK_BYTES * BANKS // width
    group = slots // together
    if width > BANK_BYTES and may_pair:
        group = np.where(_paired(slots, offsets)[slots // WARP], group & ~1, group)
    keys, warps = distinct(np.sort(GROUP.holding(group) | offsets // width)), slots[-1] // WARP + 1
    queues = np.bincount(GROUP.and_above(keys) * together + keys % together, minlength=warps * WARP)
    wavefronts = queues.reshape(warps, -1, together).max(axis=2)
    fewest = (wavefronts > 0).sum(axis=1)
    return np.array([fewest, wavefronts.sum(axis=1) - fewest])


def _paired(slots: Array, offsets: Array) -> Array:
    """The warps whose lanes read in pairs. The hardware serves twice as many of their lanes in a wavefront."""
    table = np.full((slots[-1] // WARP + 1, WARP), -1)
    table.flat[slots] = offsets
    partners = (table[:, np.arange(WARP) ^ distance] for distance in (1, 2))
    return np.any([((table == partner) | (table < 0) | (partner < 0)).all(axis=1) for partner in partners], axis=0)
