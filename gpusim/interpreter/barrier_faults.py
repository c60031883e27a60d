"""The findings about named barriers, mbarriers and grid barriers, whether the interpreter or the engine met them."""

from enum import IntEnum
from typing import NamedTuple

from ..findings import Fatal, Site
from ..geometry import WARP, Geometry
from ..ptx.synchronising import MOST_ARRIVALS, NAMED_BARRIERS, WHOLE_BLOCK, Action
from .addressing import AddressSpace

FAILED_TESTS = 4096  # of an mbarrier, with nothing else to run and no arrival meanwhile, that make a deadlock


class Misuse(IntEnum):
    NOT_INITIALISED = 1
    BAD_COUNT = 2
    TOO_MANY_ARRIVALS = 3
    COMPLETES = 4
    NEVER_COMPLETES = 5
    BAD_NAMED = 6
    COUNTS_DIFFER = 7
    NEVER_FILLS = 8
    WARP_IS_SPLIT = 9


SENTENCES = {
    Misuse.NOT_INITIALISED: "{who} uses {name} as a barrier, but nothing has initialised it yet. One thread must "
    "call init on it, and a __syncthreads() must follow, before any thread uses it.",
    Misuse.BAD_COUNT: f"{{who}} gives the barrier {{name}} a count of {{value:,}}, which must be from 1 to "
    f"{MOST_ARRIVALS:,}.",
    Misuse.TOO_MANY_ARRIVALS: "{who} counts {value:,} arrivals at the barrier {name}, whose phase has had {arrived:,} "
    "of the {expected:,} that it expects. The count given to init must equal the arrivals in each phase.",
    Misuse.COMPLETES: "{who} makes the last of the {expected:,} arrivals that the barrier {name} expects, with a "
    "noComplete arrival, which must leave at least one to come.",
    Misuse.NEVER_COMPLETES: "{who} waits for a phase of the barrier {name} that never completes. The barrier is in "
    "phase {phase:,}, counted from 0, which has had {arrived:,} of the {expected:,} arrivals that it expects. The "
    "count given to init must equal the arrivals in each phase (the block has {threads:,} threads), and a thread "
    "that leaves early must call arrive_and_drop. In a pipeline, each stage must be committed before it is awaited, "
    "and released before it is acquired again.",
    Misuse.BAD_NAMED: f"{{who}} asks for barrier {{name}} with a count of {{value:,}} threads. Barriers are numbered "
    f"from 0 to {NAMED_BARRIERS - 1}, and a count must be a multiple of {WARP} that the block's warps can reach.",
    Misuse.COUNTS_DIFFER: "{who} gives barrier {name} a count of {value:,} threads, while others are waiting there "
    "with a count of {expected:,}. All who meet must give one count, and groups that meet apart need different "
    "barriers.",
    Misuse.NEVER_FILLS: "{who} waits at barrier {name} for {expected:,} threads, but only {arrived:,} ever arrive. "
    "The count must be that of all the warps that sync or arrive there, each as 32 threads.",
    Misuse.WARP_IS_SPLIT: "{who} waits at barrier {name}, but other lanes of its warp wait elsewhere. A named barrier "
    "counts whole warps: make the condition, and the barrier's number, the same for all lanes of a warp.",
}
KINDS = {
    **dict.fromkeys((Misuse.NEVER_COMPLETES, Misuse.NEVER_FILLS), "deadlock"),
    Misuse.WARP_IS_SPLIT: "barrier-divergence",
}


class BarrierUse(NamedTuple):
    """What a thread asked of a barrier, and how that barrier stood."""

    block: int
    thread: int
    site: Site
    place: int
    value: int
    expected: int
    arrived: int
    phase: int


def waiting_for_ever(action: int) -> Misuse:
    waits: dict[int, Misuse] = {Action.TEST: Misuse.NEVER_COMPLETES, Action.NAMED_WAIT: Misuse.NEVER_FILLS}
    return waits.get(action, Misuse.WARP_IS_SPLIT)


def misused(misuse: Misuse, use: BarrierUse, geometry: Geometry, space: AddressSpace) -> Fatal:
    name, facts = str(use.place), use._asdict()
    if misuse >= Misuse.BAD_NAMED:
        facts |= {count: geometry.slots for count in ("value", "expected") if facts[count] == WHOLE_BLOCK}
    elif region := space.array_at(use.place):
        name = region.label.name if region.size == 8 else region.label.element(use.place - region.base, 8)
    who = geometry.name(use.block, use.thread).capitalize()
    message = SENTENCES[misuse].format(who=who, name=name, threads=geometry.threads, **facts)
    return Fatal(KINDS.get(misuse, "barrier"), use.site, message)


def absent_from_grid(site: Site, geometry: Geometry, waiting: int, absent: int) -> Fatal:
    """Each is a block."""
    waiter, other = (geometry.index(block, geometry.grid) for block in (waiting, absent))
    return Fatal(
        "deadlock",
        site,
        f"Block {waiter} waits here for the whole grid, but block {other} has exited, or its first thread has, "
        "without coming here. Every thread of the grid must reach each grid.sync(): move it out of the branch or "
        "loop, and put a bounds check around the work, in place of an early return.",
    )


def plain_launch(site: Site) -> Fatal:
    return Fatal(
        "trap",
        site,
        "This waits for the whole grid, which needs a cooperative launch, and a GPU stops a kernel that had an "
        "ordinary one. Launch it with cudaLaunchCooperativeKernel in place of <<<...>>>, or in CuPy make the kernel "
        "with enable_cooperative_groups=True.",
    )
