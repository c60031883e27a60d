"""The loops in which a thread may be waiting for another, such as a spin lock's."""

from typing import Any, NamedTuple

from .flow import BasicBlock, loops
from .slices import backward_slice, conditions
from .syntax import FENCES, Instruction, Register

FRESH = {"volatile", "acquire", "relaxed"}  # a load with one of these is made anew each time


class Waits(NamedTuple):
    carried: dict[int, list[Register]]  # by each such loop's first block, the registers that pass between iterations
    flag_loads: set[Instruction]  # the loads that poll what is waited for


def find_waits(blocks: list[BasicBlock], live: list[set[Register]]) -> Waits:
    """A loop waits if one of its branches depends on an atomic, or on a load that can see another thread's write."""
    everything, waits = [instruction for block in blocks for instruction in block.body], Waits({}, set())
    if not any(i.op == "atom" or i.op in FENCES or FRESH.intersection(i.modifiers) for i in everything):
        return waits
    for header, members in loops(blocks).items():
        code = [instruction for number in members for instruction in blocks[number].code]
        is_fenced = any(instruction.op in FENCES for instruction in code)  # Numba has no volatile
        if acquires := [i for i in backward_slice(code, conditions(code)) if _can_see_others(i, is_fenced)]:
            written = {register for instruction in code for register in instruction.written}
            waits.carried[header] = list(written & live[header])
            # An acquire before the loop, which the compiler or the programmer has put there, is the same acquire.
            marks = {mark for acquire in acquires if acquire.op == "ld" for mark in _marks(acquire)}
            waits.flag_loads.update(i for i in everything if _can_see_others(i, is_fenced) and marks & _marks(i))
    return waits


def _can_see_others(instruction: Instruction, is_fenced: bool) -> bool:
    is_fresh = bool(FRESH.intersection(instruction.modifiers))
    is_plain_global = not {"param", "local", "shared", "const", "nc"}.intersection(instruction.modifiers)
    return instruction.op == "atom" or (instruction.op == "ld" and (is_fresh or (is_fenced and is_plain_global)))


def _marks(load: Instruction) -> set[Any]:
    return {*load.operands[1:2], *(position for position in load.positions[:1] if position.line)}
