"""The rule behind `method="auto"`. It reckons each tile's time from the shape, and runs nothing.

A product takes as long as its busiest SM. That SM gets a block in each wave, and a block takes a
step for each stretch of K. Small tiles and a split of K make more blocks, so that the last wave is
fuller, but small tiles have a worse pace, and a split leaves layers to add up.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpusim.cost import card_named
from gpusim.h100 import SMS

from ..core import launcher
from . import tiles
from .plans import Matrices
from .rungs import HOPPER, MAX_CONSTANT, RUNGS, Rung, parts_used, rung
from .tiles import Tile

LAUNCH_NS, EARLY_LAUNCH_NS = 2500, 1400  # what a further launch adds, and one that starts early (see early.cuh)
# The bytes that each SM moves in a nanosecond: tiles from L2, layers, and copies of whole matrices.
TILE_RATE, LAYER_RATE, COPY_RATE = 95, 45, 16
LINE_BYTES, ASTRIDE = 128, 1.6  # rows that are not whole lines of the cache take this much more of its time
L2_BYTES, MEMORY_NS = 32e6, 1400  # a larger matrix comes from memory, and a load from there takes this long
GUARDED = {"small": 1.06, "split": 1.15, "split_small": 1.45}  # what narrow loads and stores do to the time
MOST_WAVES = 8  # with more, the last one hardly matters, so K is not split to make more
SPLITTING = ("small", "matvec", "hopper_small", "split", "split_small")  # these can split K. The first is then splitk
# matvec has two launches, and 32 lanes on each row. It takes a matrix this large, with rows this long, to repay those.
MATVEC_ELEMENTS, MATVEC_K = 2**20, 256


class Abilities(NamedTuple):
    sms: int
    can_run: Callable[[tuple[int, int]], bool]


class Candidate(NamedTuple):
    tile: Tile
    parts: int  # of K
    blocks: int
    waves: int
    steps: int  # of each block
    step_ns: float  # what the busiest SM takes for one step of all its blocks, on an H200
    other_ns: float  # the ends of its tiles and further launches, without the one launch that all candidates need

    @property
    def cost(self) -> float:
        return self.steps * self.step_ns + self.other_ns

    @property
    def method(self) -> str:
        return "splitk" if self.tile.method == "small" and self.parts > 1 else self.tile.method


def _round_up(count: int, size: int) -> int:
    return -(-count // size)


def _tiles_in_c(tile: Tile, m: int, n: int) -> int:
    cluster = tile.constants.get("CLUSTER", 1)
    return _round_up(m, tile.rows * cluster) * cluster * _round_up(n, tile.columns)


def reckon(tile: Tile, parts: int, matrices: Matrices, sms: int) -> Candidate:
    """The rule itself."""
    m, n, k = matrices[:3]
    blocks = _tiles_in_c(tile, m, n) * parts
    waves, steps = _round_up(blocks, sms), _round_up(k, tile.step * parts)
    turns = waves + waves % 2 if tile.runs_in_pairs and waves > 1 else waves
    working, loading = max(turns * tile.crowded, tile.alone), blocks * _bytes_a_step(tile, matrices) / (sms * TILE_RATE)
    step = max(math.hypot(working, loading), _wait_for_memory(tile, matrices))  # work and loads overlap, imperfectly
    narrow = 1 if _has_wide_rows(matrices) else GUARDED.get(tile.method, 1)
    other = narrow * tile.ends * working
    if parts > 1:
        other += EARLY_LAUNCH_NS + 2 * 4 * parts * m * n / (sms * LAYER_RATE)
    for size in _copies(tile, matrices):
        other += EARLY_LAUNCH_NS if tile.method == "hopper_small" else LAUNCH_NS
        other += 2 * matrices.dtype.itemsize * size / (sms * COPY_RATE)
    return Candidate(tile, parts, blocks, waves, steps, narrow * step, other)


def candidates(tile: Tile, matrices: Matrices, sms: int) -> list[Candidate]:
    """With K whole, and split into as many parts as just fill one wave, two waves, and so on."""
    if tile.method not in SPLITTING:
        return [reckon(tile, 1, matrices, sms)]
    count = _tiles_in_c(tile, matrices.m, matrices.n)
    wanted = (max(waves * sms // count, _fewest_parts(tile, matrices)) for waves in range(MOST_WAVES + 1))
    splits = {parts_used(matrices.k, tile.step, min(parts, MAX_CONSTANT)) for parts in wanted}
    return [reckon(tile, parts, matrices, sms) for parts in sorted(splits)]


def _fewest_parts(tile: Tile, matrices: Matrices) -> int:
    """Short sums round less. cuBLAS splits K where C is thin or small, so we must too, to be as accurate."""
    m, n, k = matrices[:3]
    if tile.method == "matvec":
        return _round_up(k, 32 * 256)  # its lanes split each part again
    if tile.method not in ("small", "pipelined") or matrices.dtype != np.float32 or m * n >= 2**22:
        return 1
    return _round_up(k, min(max(64 * min(m, n), 256), 2048))


def _bytes_a_step(tile: Tile, matrices: Matrices) -> float:
    """What a block loads. The blocks of a cluster share their loads of B."""
    m, n, k, dtype = matrices[:4]

    def waste(row_length: int) -> float:
        is_copied = tile.method == "split" or row_length % RUNGS[tile.method].multiple  # into whole lines
        return ASTRIDE if row_length * dtype.itemsize % LINE_BYTES and not is_copied else 1

    of_a, of_b = min(tile.rows, m), min(tile.columns, n) / tile.constants.get("CLUSTER", 1)
    return (of_a * waste(k) + of_b * waste(n)) * tile.step * dtype.itemsize


def _wait_for_memory(tile: Tile, matrices: Matrices) -> float:
    """The least that a step takes, in a kernel that loads just one step ahead."""
    m, n, k, dtype = matrices[:4]
    return MEMORY_NS if tile.method in ("small", "pipelined") and max(m, n) * k * dtype.itemsize > L2_BYTES else 0


def _has_wide_rows(matrices: Matrices) -> bool:
    return matrices.n % 4 == matrices.k % 4 == 0 and all(matrices.aligned)


def _copies(tile: Tile, matrices: Matrices) -> list[int]:
    """The elements that each further launch copies: to cut floats into halves, or to pad rows for wide loads."""
    (m, n, k), needs = matrices[:3], RUNGS[tile.method]
    if tile.method == "split":
        return [m * k + k * n]
    given = (m, k), (k, n), (m, n)
    a, b, c = (math.prod(old) if new != old else 0 for old, new in zip(given, needs.shapes(m, n, k), strict=True))
    return [size for size in (a + b, c) if size]


def _tiles(method: str, matrices: Matrices, card: Abilities) -> list[Tile]:
    if method == "split":
        return tiles.HOPPER_FLOATS
    if matrices.n == 1 and matrices.m * matrices.k >= MATVEC_ELEMENTS and matrices.k >= MATVEC_K:
        return tiles.FOR_VECTORS
    if matrices.dtype == np.float32:
        return tiles.PLAIN + [tile for tile in tiles.LARGEST if _fewest_parts(tile, matrices) == 1]
    for family in (tiles.HOPPER_HALVES, tiles.BY_WARPS):
        if usable := [tile for tile in family if card.can_run(RUNGS[tile.method].oldest_card)]:
            return usable + tiles.PLAIN  # which can still win, since they need no padding and can split K
    return tiles.PLAIN


def as_rung(chosen: Candidate, matrices: Matrices) -> Rung:
    constants = chosen.tile.constants | ({"PARTS": chosen.parts} if chosen.parts > 1 else {})
    return rung(chosen.method, **constants, **_switches(chosen.method, matrices))


def _switches(method: str, matrices: Matrices) -> dict[str, int]:
    """Those of a rung's constants that just follow from the matrices."""
    switches = {"WIDE": _has_wide_rows(matrices), "HALF": matrices.dtype == np.float16}
    return {name: 1 for name, is_on in switches.items() if is_on and name in rung(method).constants}


@dataclass(frozen=True, repr=False)
class Choice:
    """The rung that suits a shape, and why. Pass its `rung` to `matmul` as the method."""

    rung: Rung
    _best_of_each: list[Candidate]
    _sms: int

    def __repr__(self) -> str:
        lines = [
            f"{self.rung}, for {self._sms} SMs",
            "The times are the rule's estimates in µs, from paces that were measured on an H200.",
            "",
            "     tile  step  parts  blocks  waves  last wave     steps × each + other  =   cost  rung",
        ]
        for each in self._best_of_each:
            tile, parts, blocks, waves, steps, step_ns, other_ns = each
            last, size = (blocks - (waves - 1) * self._sms) / self._sms, f"{tile.rows}×{tile.columns}"
            lines.append(
                f"{size:>9} {tile.step:5} {parts:6} {blocks:7} {waves:6} {last:5.0%} full {steps:9} "
                f"{step_ns / 1000:6.2f} {other_ns / 1000:7.1f} {each.cost / 1000:9.1f}  {each.method}"
            )
        return "\n".join(lines)


def _choice(method: str, matrices: Matrices, card: Abilities) -> Choice:
    cost: Any = operator.attrgetter("cost")
    usable = _tiles(method, matrices, card)
    best = sorted((min(candidates(tile, matrices, card.sms), key=cost) for tile in usable), key=cost)
    return Choice(as_rung(best[0], matrices), best, card.sms)


def _card(name: str | None) -> Abilities:
    if name is None:
        runner = launcher()
        return Abilities(runner.device.sm_count or SMS, lambda oldest: not runner.lack(oldest, oldest != HOPPER))
    row = card_named(name)
    return Abilities(row.sms, lambda oldest: row.capability == HOPPER if oldest == HOPPER else row.capability >= oldest)


def choose(m: int, n: int, k: int, dtype: DTypeLike = np.float32, *, card: str | None = None) -> Choice:
    """What `method="auto"` takes for an M by K matrix times a K by N one: on this machine, or on a named card."""
    if not all(isinstance(size, int | np.integer) and 1 <= size < 2**40 for size in (m, n, k)):
        raise ValueError(
            f"choose takes M, N and K as whole numbers from 1 to 2**40, not {m!r:.20}, {n!r:.20}, {k!r:.20}."
        )
    if np.dtype(dtype) not in (np.float32, np.float16):
        raise TypeError(f"matmul takes float32 or float16, not {np.dtype(dtype)}.")
    return _choice("auto", Matrices(int(m), int(n), int(k), np.dtype(dtype), (True,) * 3, True), _card(card))


def rung_for(method: str, matrices: Matrices) -> Rung:
    """The rung that a method's name stands for, with these matrices."""
    if method in ("auto", "split"):
        return _choice(method, matrices, _card(None)).rung
    if method == "cutlass" and matrices.dtype == np.float16:
        return rung("cutlass_half")
    return rung(method, **_switches(method, matrices))
