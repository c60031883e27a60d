"""Estimates one launch: from its profile to its demands, from those to ceilings, and from the ceilings to a time."""

import math
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..findings import Fatal, Site
from ..heap import Allocation, Heap
from ..interpreter.addressing import AddressSpace
from ..interpreter.program import Program
from ..interpreter.regions import Argument, Parameter
from ..interpreter.run import Run
from .cards import Card, Room, room_for
from .demands import Demands, blend, ceiling_of, demands_of
from .machine_code import MachineCode, assemble
from .nsight import Cycles, Nsight, SourceLine, dram_share
from .profile import Blind, Line, Profile, lines_of, profile_of
from .reasons import Reasons
from .steps import Step

LONE_SM = 2  # with L2 to itself, an SM gets this many times its share


class Setting(NamedTuple):
    card: Card
    is_cold: bool = False
    stale: Collection[int] = ()  # the addresses of arrays that a launch which was not run would have written
    deadline: float = math.inf  # by time.monotonic. Past it, TimeoutError is raised


@dataclass(frozen=True)
class LaunchEstimate(Step):
    occupancy: float = math.nan  # the share of an SM's places for warps that this kernel can fill
    ceilings: dict[str, float] = field(default_factory=dict)  # the seconds that each alone would need, longest first
    metrics: dict[str, float] = field(default_factory=dict, repr=False)  # by Nsight Compute's names
    lines: tuple[SourceLine, ...] = field(default=(), repr=False)
    sampled_blocks: int = 0

    @property
    def limit(self) -> str | None:
        """The ceiling that binds."""
        return next(iter(self.ceilings), None)

    def after_other_work(self, card: Card) -> "LaunchEstimate":
        return replace(self, seconds=self.seconds - card.launch_seconds(True) + card.launch_seconds(False))


class Sampled(NamedTuple):
    estimate: LaunchEstimate
    steering: set[Allocation]  # in which other data might give another time
    written: set[Allocation]  # by the launch, if it were run


def estimate_launch(
    program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap, setting: Setting
) -> Sampled | None:
    """The arrays stay as they are. After a fault in the sample there is no estimate, and `run` has the finding."""
    helper = ThreadPoolExecutor(1)  # the assembler is another process, so it can work while the sample runs
    assembling = helper.submit(assemble, program.ptx, program.entry, setting.card.capability)
    helper.shutdown(wait=False)
    space = AddressSpace(program.layout, run.geometry, parameters, heap)
    if (buffers := space.written_by(program.requests)) is None:
        buffers = {piece.allocation for parameter in parameters for piece in parameter if isinstance(piece, Argument)}
    written = {buffer for buffer in buffers if isinstance(buffer, Allocation)}
    try:
        if program.has_real_calls:
            raise Blind("It uses recursion, malloc, launches or a call through a pointer, whose cost is not known.")
        profile = profile_of(program, run, space, setting.stale, setting.deadline)
        code = assembling.result(setting.deadline - time.monotonic() if setting.deadline < math.inf else None)
        estimate = _timed(run.kernel, profile, code, lines_of(program), program.shared_bytes(run.geometry), setting)
        steering, stored = (set(filter(None, map(heap.find, found))) for found in (profile.steering, profile.written))
        if steering & stored:  # what it stores there may come from any array
            steering |= space.reached_by(program.requests)
        return Sampled(estimate, steering, written | stored)
    except Blind as blind:
        return Sampled(LaunchEstimate(run.kernel, math.nan, str(blind)), space.reached_by(program.requests), written)
    except Fatal as fault:
        run.start_again()
        run.report(fault.kind, fault.site, fault.message, **fault.details)
        return None


def _timed(
    kernel: str, profile: Profile, code: MachineCode, ptx_blocks: list[list[Line]], shared_bytes: int, setting: Setting
) -> LaunchEstimate:
    card, geometry = setting.card, profile.geometry
    room = room_for(card, geometry, code.registers, shared_bytes)
    if not room.blocks:
        needs = f"{geometry.threads:,} threads with {code.registers} registers each and {shared_bytes:,} shared bytes"
        message = f"An SM of the {card.name} has too few {room.limit} for a block of {needs}. Use smaller blocks."
        raise Fatal("launch", Site(), message.replace("few shared", "little shared"))
    demands = demands_of(profile, code, ptx_blocks, card, room, setting.is_cold)
    cycles, total = _ceilings_of(demands, card, room, geometry.blocks)
    if (waited := profile.waited * -(-geometry.blocks // (card.sms * room.blocks))) > total:
        seconds = card.seconds(waited) + card.launch_seconds(is_first=True)
        return LaunchEstimate(kernel, seconds, "Its threads wait for the clock.")
    ceilings = {name: float(card.seconds(value)) for name, value in cycles.items() if value}
    ceilings["launch"] = card.launch_seconds(is_first=False)  # the least that a launch costs
    ceilings = dict(sorted(ceilings.items(), key=lambda ceiling: -ceiling[1]))
    reasons = Reasons(profile, ptx_blocks, code, demands, card, room)
    profiled = Cycles(*_ceilings_of(demands, card, room, geometry.blocks, dram_share(demands, card)))
    nsight = Nsight(demands, profiled, code, card, geometry, shared_bytes)
    return LaunchEstimate(
        kernel,
        float(card.seconds(total)) + card.launch_seconds(is_first=True),
        reasons.why(ceilings),
        tuple(reasons.doubts(ceilings)),
        room.blocks * profile.warps / card.warps_per_sm,
        ceilings,
        nsight.metrics(),
        tuple(nsight.source_lines(ptx_blocks)),
        len(profile.sample.blocks),
    )


def _ceilings_of(
    demands: Demands, card: Card, room: Room, blocks: int, of_dram: float = 1
) -> tuple[dict[str, float], float]:
    """The cycles that each limit alone would need, and those of the launch. DRAM has a share `of_dram` of its work."""
    full, rest = divmod(blocks, card.sms * room.blocks)
    life = sum(demands.waits.values()) + card.block_turnover_cycles
    waves = [(full, card.sms * room.blocks), (1, rest)]
    ceilings, total = dict[str, float](), 0.0
    waves = [wave for wave in waves if wave[0] and wave[1]]
    for number, (count, size) in enumerate(waves, 1):
        extra = (demands.unevenness - 1) / count * (number == len(waves))  # somebody gets the longest block
        on_an_sm = -(-size // card.sms) + extra
        limits: dict[str, float] = {}
        for part, lines in demands.of_an_sm.items():
            cycles = sum(lines.values()) / blocks * on_an_sm
            limits[ceiling_of(part)] = max(limits.get(ceiling_of(part), 0), cycles)
        limits["L2"] = limits.get("L2", 0) * max(1 / LONE_SM, size / card.sms / on_an_sm)
        limits |= {name: sum(lines.values()) / blocks * size for name, lines in demands.of_the_card.items()}
        limits["memory"] = limits.get("memory", 0) * of_dram
        limits["latency"] = life * (1 + extra)
        blended = blend(limits.values())
        limits["block starts"] = card.block_start_cycles * size / card.sms  # at a steady pace, so it blends with none
        total += count * max(blended, limits["block starts"])
        for name, cycles in limits.items():
            ceilings[name] = ceilings.get(name, 0) + count * cycles
    return ceilings, total
