"""Gives each thread of a kernel that reads a clock a count of cycles, in a register of its own.

The count is rough, and the same on every run. In a loop that only waits for the clock, it runs ever faster.
"""

from dataclasses import replace

from .flow import basic_blocks, live_registers, loops
from .slices import backward_slice, conditions, find_waits
from .syntax import BARRIERS, JUMPS, TYPES, Instruction, Register

LAUNCH_CLOCK = "%launch_clock"  # the cycle at which the launch starts
TIME, STRIDE, SCRATCH = (Register(f"clock's {name}", TYPES["u64"]) for name in ("time", "stride", "scratch"))
NANOSECOND_SHIFT = 1  # an H100 has very nearly two cycles in a nanosecond
TIMERS = {  # each is the count, shifted right
    **dict.fromkeys(("%clock", "%clock64"), 0),
    "%clock_hi": 32,
    **dict.fromkeys(("%globaltimer", "%globaltimer_lo"), NANOSECOND_SHIFT),
    "%globaltimer_hi": NANOSECOND_SHIFT + 32,
}
CYCLES, MEMORY_CYCLES, SHARED_CYCLES = 4, 400, 30
GROWTH_SHIFT, LONGEST_STRIDE = 5, 2**26  # so a wait overshoots by 3% at most, and a clock of 32 bits skips no wrap


def _reads_a_timer(instruction: Instruction) -> bool:
    return instruction.op == "mov" and len(instruction.operands) == 2 and instruction.operands[1] in TIMERS


def _cycles(instruction: Instruction) -> int:
    if instruction.op in BARRIERS or "shared" in instruction.modifiers:
        return SHARED_CYCLES
    is_far = instruction.op in ("ld", "atom") and {"param", "local", "const"}.isdisjoint(instruction.modifiers)
    return MEMORY_CYCLES if is_far else CYCLES * (instruction.op != "label")


def _awaited(code: list[Instruction]) -> set[Instruction]:
    """The instructions that decide when a loop ends. One that also polls memory must leave others time to write."""
    blocks, found = basic_blocks(code), set[Instruction]()
    polling = find_waits(blocks, live_registers(blocks)).carried
    for header, members in loops(blocks).items():
        exits = (blocks[n].code[-1] for n in members if not members.issuperset(blocks[n].successors))
        if header not in polling:
            found |= backward_slice([i for n in members for i in blocks[n].code], conditions(exits))
    return found


def with_timers(code: list[Instruction]) -> list[Instruction]:
    if not any(map(_reads_a_timer, code)):
        return code
    awaited, timed, cycles = _awaited(code), list[Instruction](), 0

    def add(name: str, *operands: object) -> None:
        op, *modifiers = name.split(".")
        timed.append(Instruction(op, tuple(modifiers), operands, site=instruction.site))

    for instruction in code:
        if not timed:
            add("mov.u64", TIME, LAUNCH_CLOCK)
            add("mov.u64", STRIDE, 0)
        cycles += _cycles(instruction)
        if cycles and (instruction.op in (*JUMPS, "label") or _reads_a_timer(instruction)):
            add("add.u64", TIME, TIME, cycles)
            cycles = 0
        if instruction.op == "nanosleep":
            add("mad.wide.u32", TIME, instruction.operands[0], 1 << NANOSECOND_SHIFT, TIME)
        if not _reads_a_timer(instruction):
            timed.append(instruction)
            continue
        if instruction in awaited:
            add("shr.u64", SCRATCH, STRIDE, GROWTH_SHIFT)
            add("add.u64", STRIDE, STRIDE, SCRATCH)
            add("add.u64", STRIDE, STRIDE, 1)
            add("min.u64", STRIDE, STRIDE, LONGEST_STRIDE)
            add("add.u64", TIME, TIME, STRIDE)
        else:
            add("mov.u64", STRIDE, 0)
        result, timer = instruction.operands
        add("shr.u64", SCRATCH, TIME, TIMERS[timer])
        is_wide = instruction.modifiers[-1].endswith("64")
        op, modifiers = ("mov", ("u64",)) if is_wide else ("cvt", ("u32", "u64"))
        timed.append(replace(instruction, op=op, modifiers=modifiers, operands=(result, SCRATCH)))
    return timed
