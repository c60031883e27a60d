"""What one machine instruction costs inside an SM's L1, which also holds shared memory, and in its constant cache."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..geometry import WARP, WARP_SHIFT
from ..heap import Array
from ..interpreter.observers import BANK_BYTES, BANKS, bank_wavefronts, distinct
from .machine_code import MachineInstruction
from .opcodes import access_width
from .profile import LINE, Instance, Profile

MOST_PATTERNS = 33
TAGS_IN_A_WAVEFRONT = 4  # L1 looks up this many lines at once
SWAP_WAVEFRONTS = 3  # to add a float in shared memory is a loop: load, add, and swap if nothing has changed
MEMORY = (
    "LD",
    "LDG",
    "LDS",
    "LDL",
    "LDSM",
    "LDGSTS",
    "ST",
    "STG",
    "STS",
    "STL",
    "ATOM",
    "ATOMG",
    "ATOMS",
    "RED",
    "REDG",
)


class Wavefronts(NamedTuple):
    """For an average warp that runs the instruction."""

    taken: float
    fewest: float
    instance: Instance | None = None


def _different(slots: Array, values: Array) -> Array:
    """For each warp."""
    return np.bincount(distinct(np.sort(slots >> WARP_SHIFT << 40 | values)) >> 40)


def _queues(slots: Array, words: Array, lengths: Array | None) -> Array:
    """For each warp, the longest queue at a bank."""
    cells = (slots >> WARP_SHIFT) * BANKS + words % BANKS
    return np.bincount(cells, lengths, (slots[-1] // WARP + 1) * BANKS).reshape(-1, BANKS).max(axis=1)


def _of_pattern(name: str, instance: Instance, slots: Array, offsets: Array, block_slots: int) -> tuple[Array, Array]:
    width = max(instance.width, access_width(name)) if instance.space == "shared" else instance.width
    if instance.space == "const":
        return _different(slots, offsets), _different(slots, 0 * offsets)
    if instance.space == "local":  # each thread's words lie in its own bank, a line apart
        fewest = _different(slots, 0 * offsets) * max(width // BANK_BYTES, 1)
        return fewest * np.ceil(_different(slots, offsets) / TAGS_IN_A_WAVEFRONT), fewest
    if name.startswith("ATOMS") and "POPC" not in name:
        words, fewest = offsets // BANK_BYTES, _different(slots, 0 * offsets)
        if "CAST" not in name:
            return _queues(slots, words, None), fewest
        # A swap also fails when another warp of the block has got in first.
        groups = (np.unique(slots // n << 32 | words, False, True, True)[1:] for n in (block_slots, WARP))
        in_block, in_warp = (counts[which] for which, counts in groups)
        return SWAP_WAVEFRONTS * _queues(slots, words, (1 + in_block / in_warp) / 2), fewest
    may_pair = name.startswith("LDS.") and instance.space == "shared"
    fewest, extra = bank_wavefronts(slots, offsets // width * width, width, may_pair, None)
    if instance.space == "global":
        return np.maximum(fewest + extra, np.ceil(_different(slots, offsets // LINE) / TAGS_IN_A_WAVEFRONT)), fewest
    return fewest + extra, fewest


def _some(patterns: dict[Any, float]) -> Iterable[tuple[Any, float]]:
    """All of a few; or of many, those at even steps of their weights."""
    if len(patterns) <= MOST_PATTERNS:
        return patterns.items()
    keys, weights = list(patterns), np.cumsum(list(patterns.values()))
    chosen = np.searchsorted(weights, (np.arange(MOST_PATTERNS) + 0.5) * (step := weights[-1] / MOST_PATTERNS))
    return [(keys[number], step) for number in chosen]


class WavefrontCounter:
    def __init__(self, profile: Profile) -> None:
        self.profile, self.instances = profile, defaultdict[int, list[Instance]](list)
        for instance in profile.patterns:
            self.instances[instance.ptx_line].append(instance)
        self._of_line = cache(self._of_line)  # type: ignore[method-assign]

    def of(self, operation: MachineInstruction) -> Wavefronts:
        if operation.opcode == "SHFL":
            return Wavefronts(1, 1)
        if operation.opcode in MEMORY or (operation.opcode == "LDC" and "[R" in operation.operands):
            return self._of_line(operation.name, operation.ptx_line)
        return Wavefronts(0, 0)

    def _of_line(self, name: str, line: int) -> Wavefronts:
        spaces = {"S": ("shared",), "G": ("global",), "L": ("local",), "C": ("const",)}
        wanted = spaces.get(name.partition(".")[0][-1] if not name.startswith("LDGSTS") else "G", ("global", "shared"))
        totals, found = np.zeros(3), None
        for instance in (instance for instance in self.instances[line] if instance.space in wanted):
            for (slots, offsets), weight in _some(self.profile.patterns[found := instance]):
                arrays = np.frombuffer(slots, np.int64), np.frombuffer(offsets, np.int64)
                taken, fewest = _of_pattern(name, instance, *arrays, self.profile.geometry.slots)
                totals += weight * np.array([taken.sum(), fewest.sum(), np.count_nonzero(fewest)])
        if not totals[2]:  # such as a register that has been spilled
            return Wavefronts(words := access_width(name) / BANK_BYTES, words)
        all_taken, all_fewest, warps = totals
        if name.startswith("LDSM"):
            warps = all_fewest / int(name[-1] if name[-2] == "." else 1)
        return Wavefronts(all_taken / warps, all_fewest / warps, found)
