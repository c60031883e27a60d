"""What a launch asks of each part of a card, in cycles, and which line of it asks."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..heap import Array
from ..interpreter.observers import SECTOR
from .caches import Memory, l1_misses, memory_traffic
from .cards import SCHEDULERS, Card, Room
from .frequencies import Frequencies
from .global_accesses import Touches
from .latency import PER_WARP_OR_PASS, Trip, Walk
from .machine_code import MachineCode
from .opcodes import unit_cycles
from .profile import LINE, Instance, Line, Survey
from .wavefronts import PassCounter, Passes

ATOMIC_PIECE = 512  # the bytes whose atomics wait for each other, since one unit of L2 serves them
CONSTANT_CYCLES = 2  # for each different address that a warp asks of the constant cache

ByLine = defaultdict[int, float]  # by line of PTX


def _by_line() -> ByLine:
    return defaultdict(float)


@dataclass
class Demands:
    """Over the whole launch. `of_an_sm` is as if one SM did it all; `of_the_card` is already shared out."""

    of_an_sm: defaultdict[str, ByLine] = field(default_factory=lambda: defaultdict(_by_line))
    of_the_card: defaultdict[str, ByLine] = field(default_factory=lambda: defaultdict(_by_line))
    waits: dict[int, float] = field(default_factory=dict)  # of an average block's longest warp
    unevenness: float = 1  # the work of the busiest block over that of the average
    uses_local_memory: bool = False
    passes: dict[int, Passes] = field(default_factory=dict)
    used: dict[int, tuple[float, Instance]] = field(default_factory=dict)  # bytes of global memory
    moved: defaultdict[str, ByLine] = field(default_factory=lambda: defaultdict(_by_line))  # bytes, by L2 and by memory

    def by_line(self, ceiling: str) -> dict[int, float]:
        if ceiling == "latency":
            return self.waits
        parts = (lines for part, lines in (self.of_an_sm | self.of_the_card).items() if ceiling_of(part) == ceiling)
        return max(parts, key=lambda lines: sum(lines.values()))


def ceiling_of(part: str) -> str:
    """Parts that work side by side, such as "L2, reading" and "L2, requests", make one ceiling."""
    return part.partition(",")[0]


def demands_of(
    survey: Survey, code: MachineCode, stretches: list[list[Line]], card: Card, room: Room, is_cold: bool
) -> Demands:
    demands, weights, blocks = Demands(), survey.choice.weights, survey.geometry.blocks
    frequencies = Frequencies(code, {line: name for stretch in stretches for line, name, _ in stretch if line})
    visits = survey.visits.reshape(len(stretches), -1, survey.warps)
    work = np.tensordot([len(stretch) for stretch in stretches], visits, 1)
    demands.unevenness = work.sum(axis=1).max() * blocks / (work.sum(axis=1) @ weights)

    def by_line(counts: Array) -> ByLine:
        lines = _by_line()
        for stretch, count in zip(stretches, counts.tolist(), strict=True):
            for line, *_ in stretch:
                lines[line] += count
        return lines

    average, passes = by_line(visits.mean(axis=2) @ weights / blocks), PassCounter(survey)
    counts = frequencies.of(average)
    _inside_an_sm(demands, code, counts, average, passes, card, blocks * survey.warps)
    with np.errstate(invalid="ignore", divide="ignore"):
        trips = _beyond_an_sm(demands, Touches(survey), code, card, room, is_cold) if survey.steps else {}
    longest = by_line(visits[:, np.arange(len(work)), work.argmax(axis=1)] @ weights / blocks)
    counts = counts if longest == average else frequencies.of(longest)
    demands.waits = Walk(card, survey.warps, passes.of, trips).cycles_by_line(code, counts)
    return demands


def _inside_an_sm(
    demands: Demands, code: MachineCode, counts: Array, lines: ByLine, passes: PassCounter, card: Card, warps: int
) -> None:
    runs = [(op, count) for piece, count in zip(code.pieces, counts.tolist(), strict=True) for op in piece.operations]
    issued: Counter[tuple[int, str]] = Counter()
    for operation, count in runs:
        issued[operation.ptx_line, operation.name] += count
    for operation, count in (run for run in runs if run[1] > 1e-9):
        line, times = operation.ptx_line, count * warps
        demands.of_an_sm["instructions"][line] += times / SCHEDULERS
        for unit, cycles in unit_cycles(operation.name, card).items():
            demands.of_an_sm[unit][line] += times * cycles
        if operation.opcode == "BAR":
            demands.of_an_sm["barriers"][line] += times * PER_WARP_OR_PASS
        taken, fewest, instance = passes.of(operation)
        if operation.is_guarded:  # it may have been issued for no lane
            times *= min(lines[line] / issued[line, operation.name], 1)
        unit, cycles = ("constants", CONSTANT_CYCLES) if operation.opcode == "LDC" else ("L1", card.l1_pass_cycles)
        demands.of_an_sm[unit][line] += times * taken * cycles
        demands.uses_local_memory |= operation.opcode in ("LDL", "STL")
        if operation.opcode == "STL":  # L1 passes every write on
            demands.of_an_sm["L2, requests"][line] += times * fewest * LINE / SECTOR * card.l2_write_cycles
        if instance:
            demands.passes[line] = Passes(taken, fewest, instance)


def _beyond_an_sm(
    demands: Demands, touches: Touches, code: MachineCode, card: Card, room: Room, is_cold: bool
) -> dict[int, Trip]:
    blocks = touches.survey.geometry.blocks
    of_an_sm = -(-blocks // card.sms)
    misses, waits = l1_misses(touches, room.l1_bytes, min(room.blocks, of_an_sm), of_an_sm)
    memory = memory_traffic(touches, card, min(blocks, room.blocks * card.sms), is_cold)
    updates = ~touches.reads & ~touches.writes
    # The assembler may have the lanes of a warp add up their integers first, and send one atomic.
    joined = {op.ptx_line for piece in code.pieces for op in piece.operations if op.opcode in ("VOTEU", "REDUX")}
    is_joined = np.array([instance.ptx_line in joined for instance in touches.instances])[touches.instance]
    turns = np.where(is_joined, 1, touches.amount) * updates
    _l2(demands, touches, card, misses, turns)
    _memory(demands, touches, card, misses, memory)
    if updates.any():
        _atomics(demands, touches, card, turns)
    return _trips(touches, waits + updates, misses + updates, memory)


def _note(into: ByLine, touches: Touches, totals: Array) -> None:
    for instance, total in zip(touches.instances, totals.tolist(), strict=True):
        into[instance.ptx_line] += total


def _l2(demands: Demands, touches: Touches, card: Card, misses: Array, turns: Array) -> None:
    """Data comes from L2 by one way. Requests, and data to be written, go to it by another."""
    starts = touches.requests
    sent = np.add.reduceat(touches.writes + turns, starts)
    is_partial = np.maximum.reduceat(touches.writes & (touches.amount < SECTOR), starts)
    outward = card.l2_request_cycles * np.maximum.reduceat(misses, starts)
    outward += card.l2_write_cycles * np.maximum(sent + is_partial, 2) * (sent > 0)
    _note(demands.of_an_sm["L2, requests"], touches, touches.by_instance(outward, starts))
    _note(demands.of_an_sm["L2, reading"], touches, touches.by_instance(misses) * card.l2_read_cycles)
    _note(demands.moved["L2"], touches, SECTOR * touches.by_instance(misses + ~touches.reads))
    for instance, used in zip(touches.instances, touches.by_instance(touches.amount).tolist(), strict=True):
        demands.used[instance.ptx_line] = used, instance


def _memory(demands: Demands, touches: Touches, card: Card, misses: Array, memory: Memory) -> None:
    nanoseconds = memory.read / card.read_gb_per_s + memory.written / card.write_gb_per_s
    cycles = np.maximum(nanoseconds, memory.visits / card.visits_per_ns) * card.clock_ghz
    sent = misses + ~touches.reads
    shares = np.nan_to_num(sent / touches.by_array(sent)[touches.array])
    _note(demands.of_the_card["memory"], touches, touches.by_instance(shares * cycles[touches.array]))
    _note(demands.moved["memory"], touches, touches.by_instance(shares * (memory.read + memory.written)[touches.array]))


def _atomics(demands: Demands, touches: Touches, card: Card, turns: Array) -> None:
    """The busiest piece of memory sets the pace."""
    rows = np.flatnonzero(turns)
    is_float = np.array([instance.is_float for instance in touches.instances])[touches.instance[rows]]
    cycles = np.where(is_float, card.float_atomic_cycles, card.integer_atomic_cycles) * turns[rows]
    pieces, weights = (
        np.unique(touches.places(ATOMIC_PIECE)[rows], return_inverse=True)[1],
        touches.survey.choice.weights,
    )
    pairs, which = np.unique(pieces * weights.size + touches.block[rows], return_inverse=True)
    own, (piece, block) = np.bincount(which, cycles * touches.factor[rows]), np.divmod(pairs, weights.size)
    # One block's use of a piece says nothing of the blocks that it stands for: they may each have their own.
    unproven = np.zeros(piece.max() + 1)
    np.maximum.at(unproven, piece, own * (weights[block] - 1))
    totals = np.bincount(piece, own * weights[block])
    busiest = (totals - unproven).argmax()
    is_common = np.isin(block[piece == busiest], touches.survey.choice.spread).sum() > 2
    instance = touches.instances[touches.instance[rows[pieces == busiest][0]]]
    demands.of_the_card["atomics"][instance.ptx_line] = totals[busiest] - unproven[busiest] * (not is_common)


def _trips(touches: Touches, waits: Array, fetches: Array, memory: Memory) -> dict[int, Trip]:
    starts, requests = touches.accesses, touches.requests
    to_l2 = np.maximum.reduceat(waits, starts)
    lines = np.add.reduceat(np.maximum.reduceat(waits, requests), np.searchsorted(requests, starts))
    share = np.minimum(np.nan_to_num(memory.read / SECTOR / touches.by_array(fetches)), 1)[touches.array[starts]]
    to_memory = to_l2 * (1 - (1 - share) ** np.maximum(lines, 1))
    runs, far, farther, fetched = (touches.by_instance(x, starts) for x in (np.ones(1), to_l2, to_memory, lines))
    columns = (far / runs, farther / runs, np.nan_to_num(fetched / far))
    return {i.ptx_line: Trip(*trip) for i, *trip in zip(touches.instances, *columns, strict=True)}
