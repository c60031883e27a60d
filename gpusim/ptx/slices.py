"""Backward slices: which instructions a value can come from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .syntax import Address, Instruction, Register, registers_in

# On float32 and float16, these treat every NaN alike.
ON_VALUES = {"add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "min", "max", "setp"}


def conditions(code: Iterable[Instruction]) -> list[Register]:
    """The registers that decide its branches."""
    return [register for i in code if i.guard or i.op == "brx" for register in i.read]


def addresses(code: Iterable[Instruction]) -> list[Register]:
    """The registers that decide where it reads and writes."""
    return registers_in(tuple(operand for i in code for operand in i.operands if isinstance(operand, Address)))


def backward_slice(code: list[Instruction], registers: Iterable[Register]) -> set[Instruction]:
    """The instructions whose results can reach these registers, directly or through memory that is not global."""
    makers: defaultdict[Any, list[Instruction]] = defaultdict(list)
    for instruction in code:
        for place in _memory(instruction) if instruction.op in ("st", "cp") else instruction.written:
            makers[place].append(instruction)
    found: set[Instruction] = set()
    pending: list[Any] = list(registers)
    while pending:
        for maker in makers.pop(pending.pop(), ()):
            found.add(maker)
            pending += [*maker.read, *(_memory(maker) if maker.op == "ld" else ())]
    return found


def seen_as_bits(code: list[Instruction]) -> set[Register]:
    """The registers whose very bits may show, as they do when stored, and not just the numbers that they stand for."""
    passing = [i for i in code if i.op in ("mov", "selp")]
    showing = (i for i in code if i.op not in ("mov", "selp") and not (i.op in ON_VALUES and _is_narrow_float(i)))
    seen = {register for instruction in showing for register in instruction.read}
    seen.update(r for i in passing if any(isinstance(o, tuple) for o in i.operands) for r in i.read)
    return seen.union(*(instruction.read for instruction in backward_slice(passing, seen)))


def _is_narrow_float(instruction: Instruction) -> bool:
    return instruction.modifiers[-1:] in (("f32",), ("f16",))


def _memory(instruction: Instruction) -> list[str]:
    if "param" in instruction.modifiers:
        return [operand.base for operand in instruction.operands if isinstance(operand, Address)]
    return [] if "global" in instruction.modifiers and instruction.op != "cp" else ["shared or local"]
