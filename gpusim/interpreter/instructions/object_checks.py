"""The checks that stand in the code of a texture or surface instruction."""

import numpy as np

from ...findings import Fatal
from ...ptx import TYPES, Instruction
from ...ptx.textures import ObjectCheck
from ..machine import Machine
from .decoder import Decoder, Step
from .operands import PRED, require

CHECKED = (PRED, TYPES["s32"], TYPES["s32"])  # the types of a check's operands


def fail_check(instruction: Instruction, machine: Machine, a: int, b: int, thread: int = 0) -> None:
    """`thread` counts among the active ones."""
    assert isinstance(instruction, ObjectCheck)
    who, (kind, words) = machine.batch.name(machine.batch.slots[thread]), instruction.fault
    raise Fatal(kind, instruction.site, f"{who.capitalize()} {words.format(a, b)}")


def check(decoder: Decoder, instruction: Instruction) -> Step:
    require(isinstance(instruction, ObjectCheck))
    readers = [decoder.reader(*pair) for pair in zip(instruction.operands, CHECKED, strict=True)]

    def step(machine: Machine) -> None:
        batch = machine.batch
        if readers[0](batch, batch.active).any():
            is_bad, a, b = np.broadcast_arrays(*(read(batch, batch.active) for read in readers))
            fail_check(instruction, machine, int(a[first := int(is_bad.argmax())]), int(b[first]), first)

    return step
