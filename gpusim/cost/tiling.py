"""The time of a tiled matrix product, reckoned from its shape and its tile's step times. Nothing is run.

A product takes as long as its busiest SM. That SM gets a block in each wave, and a block goes along K in
steps. Small tiles and a split of K make more blocks, so that the last wave is fuller, but small tiles take
longer for the same work, and a split leaves partials to add up.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..tensor_maps import padded

LAUNCH_NS, EARLY_LAUNCH_NS = 2500, 1400  # what a further launch adds, and one that starts before the last has ended
# The bytes that each SM moves in a nanosecond: tiles from L2, split-K partials, and copies of whole matrices.
TILE_RATE, PARTIAL_RATE, COPY_RATE = 95, 45, 16
LINE_BYTES, ASTRIDE = 128, 1.6  # rows that are not whole lines of the cache take this much more of its time
L2_BYTES, MEMORY_NS = 32e6, 1400  # a larger matrix comes from memory, and a load from there takes this long
MOST_WAVES = 8  # with more, the last one hardly matters, so K is not split to make more
TILING_COLUMNS = "     tile  step  parts  blocks  waves  last wave     steps × each + other  =   cost"

Shapes = tuple[tuple[int, int], ...]  # of A, B and C


class Gemm(NamedTuple):
    """An M by K matrix A times a K by N matrix B, into C. All are row-major."""

    m: int
    n: int
    k: int
    dtype: np.dtype
    aligned: tuple[bool, ...] = (True, True, True)  # whether each starts at a multiple of 16 bytes

    @property
    def shapes(self) -> Shapes:
        return (self.m, self.k), (self.k, self.n), (self.m, self.n)

    @property
    def has_wide_rows(self) -> bool:
        """Whether they can be moved four values at a time."""
        return self.n % 4 == self.k % 4 == 0 and all(self.aligned)


@dataclass(frozen=True)
class GemmKernel:
    """What all the tiles of one kernel have in common."""

    multiple: int = 1  # of N and K, where rows must start at multiples of 16 bytes
    takes_maps: bool = False  # whether TMA reads A and B. It gives zeros past their edges, so B needs no further rows
    guards_c: bool = False  # whether it can store rows of any length, even where A and B must be padded
    splits_k: bool = False
    longest_sum: int = 0  # the most terms that one partial may have, if it has such a limit
    sums_in_one_chain: bool = False  # whether one thread adds all of a partial's terms, one after another
    cuts_inputs: bool = False  # whether a launch before it copies both inputs, as halves in whole lines
    overlaps_copies: bool = False  # whether it starts before the launch that pads its inputs has ended
    loads_one_step_ahead: bool = False
    narrow_factor: float = 1  # what narrow loads and stores do to its time

    def row_length(self, columns: int) -> int:
        if columns % self.multiple == 0:
            return columns
        return padded(columns) if self.takes_maps else _ceil_div(columns, self.multiple) * self.multiple

    def padded_shapes(self, gemm: Gemm) -> Shapes:
        m, wide_n, wide_k = gemm.m, self.row_length(gemm.n), self.row_length(gemm.k)
        return (m, wide_k), (gemm.k if self.takes_maps else wide_k, wide_n), (m, gemm.n if self.guards_c else wide_n)


class Tile(NamedTuple):
    family: str  # of the tiles that suit the same matrices and cards
    name: str  # of its kernel
    kernel: GemmKernel
    constants: dict[str, int]  # that give the kernel this tile
    rows: int
    columns: int
    step: int  # along K
    crowded: float  # the nanoseconds that a step adds to an SM's work, when other blocks there fill its waits
    alone: float  # the nanoseconds that a step takes when nothing fills them
    ends: float  # what starting and storing a tile cost, counted in steps
    cluster: int = 1  # the blocks that share their loads of B
    runs_in_pairs: bool = False  # an odd block costs an SM as much as two: just two fit, or each has just two warps

    def count_in(self, gemm: Gemm) -> int:
        return _ceil_div(gemm.m, self.rows * self.cluster) * self.cluster * _ceil_div(gemm.n, self.columns)


class Tiling(NamedTuple):
    """One way to compute a product, and what it would take."""

    tile: Tile
    partials: int  # into which K is split
    blocks: int
    waves: int
    steps: int  # of each block
    step_ns: float  # what the busiest SM takes for one step of all its blocks
    other_ns: float  # the ends of its tiles and further launches, without the one launch that all tilings need

    @property
    def cost(self) -> float:
        return self.steps * self.step_ns + self.other_ns

    def as_row(self, sms: int) -> str:
        """How its cost adds up, in microseconds, under TILING_COLUMNS."""
        tile, partials, blocks, waves, steps, step_ns, other_ns = self
        last, size = (blocks - (waves - 1) * sms) / sms, f"{tile.rows}×{tile.columns}"
        return (
            f"{size:>9} {tile.step:5} {partials:6} {blocks:7} {waves:6} {last:5.0%} full {steps:9} "
            f"{step_ns / 1000:6.2f} {other_ns / 1000:7.1f} {self.cost / 1000:9.1f}"
        )


def reckon(tile: Tile, partials: int, gemm: Gemm, sms: int) -> Tiling:
    blocks = tile.count_in(gemm) * partials
    waves, steps = _ceil_div(blocks, sms), _ceil_div(gemm.k, tile.step * partials)
    turns = waves + waves % 2 if tile.runs_in_pairs and waves > 1 else waves
    working, loading = max(turns * tile.crowded, tile.alone), blocks * _bytes_a_step(tile, gemm) / (sms * TILE_RATE)
    step = max(math.hypot(working, loading), _wait_for_memory(tile.kernel, gemm))  # work and loads overlap, imperfectly
    narrow = 1 if gemm.has_wide_rows else tile.kernel.narrow_factor
    other = narrow * tile.ends * working
    if partials > 1:
        other += EARLY_LAUNCH_NS + 2 * 4 * partials * gemm.m * gemm.n / (sms * PARTIAL_RATE)
    for size in _copies(tile.kernel, gemm):
        other += EARLY_LAUNCH_NS if tile.kernel.overlaps_copies else LAUNCH_NS
        other += 2 * gemm.dtype.itemsize * size / (sms * COPY_RATE)
    return Tiling(tile, partials, blocks, waves, steps, narrow * step, other)


def tilings(tile: Tile, gemm: Gemm, sms: int, most_partials: int) -> list[Tiling]:
    """The cheapest first: with the fewest partials allowed, and with as many as just fill one wave, two, and so on."""
    if not tile.kernel.splits_k:
        return [reckon(tile, 1, gemm, sms)]
    fewest = fewest_partials(tile.kernel, gemm)
    wanted = (max(waves * sms // tile.count_in(gemm), fewest) for waves in range(MOST_WAVES + 1))
    splits = {partials_used(gemm.k, tile.step, min(partials, most_partials)) for partials in wanted}
    return sorted((reckon(tile, partials, gemm, sms) for partials in sorted(splits)), key=lambda tiling: tiling.cost)


def fewest_partials(kernel: GemmKernel, gemm: Gemm) -> int:
    """Short sums round less. cuBLAS splits K where C is thin or small, so a kernel must too, to be as accurate."""
    if kernel.longest_sum:
        return _ceil_div(gemm.k, kernel.longest_sum)
    if not kernel.sums_in_one_chain or gemm.dtype != np.float32 or gemm.m * gemm.n >= 2**22:
        return 1
    return _ceil_div(gemm.k, min(max(64 * min(gemm.m, gemm.n), 256), 2048))


def partials_used(k: int, step: int, partials: int) -> int:
    """Each sums a whole number of steps, so a short K may leave nothing for the last few."""
    steps = _ceil_div(k, step)
    return _ceil_div(steps, _ceil_div(steps, partials))


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _bytes_a_step(tile: Tile, gemm: Gemm) -> float:
    """What a block loads."""

    def waste(row_length: int) -> float:
        is_copied = tile.kernel.cuts_inputs or row_length % tile.kernel.multiple  # into whole lines
        return ASTRIDE if row_length * gemm.dtype.itemsize % LINE_BYTES and not is_copied else 1

    of_a, of_b = min(tile.rows, gemm.m), min(tile.columns, gemm.n) / tile.cluster
    return (of_a * waste(gemm.k) + of_b * waste(gemm.n)) * tile.step * gemm.dtype.itemsize


def _wait_for_memory(kernel: GemmKernel, gemm: Gemm) -> float:
    """The least that a step takes."""
    is_beyond_l2 = max(gemm.m, gemm.n) * gemm.k * gemm.dtype.itemsize > L2_BYTES
    return MEMORY_NS if kernel.loads_one_step_ahead and is_beyond_l2 else 0


def _copies(kernel: GemmKernel, gemm: Gemm) -> list[int]:
    """The elements that each further launch copies: to cut floats into halves, or to pad rows for wide loads."""
    if kernel.cuts_inputs:
        return [(gemm.m + gemm.n) * gemm.k]
    pairs = zip(gemm.shapes, kernel.padded_shapes(gemm), strict=True)
    a, b, c = (math.prod(old) if new != old else 0 for old, new in pairs)
    return [size for size in (a + b, c) if size]
