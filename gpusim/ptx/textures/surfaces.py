"""Reads and writes of a surface. They move bytes, whatever its format, and x counts bytes."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

from ..syntax import TYPES, Instruction, each
from .samplers import Fault, Sampler
from .writer import PtxWriter

UNITS = {"x": "bytes in a row", "y": "rows", "z": "slices", "layer": "layers"}
OUTSIDE = (
    "{verb} a surface at {axis} = {{:,}}, and its array has {{:,}} {unit}. Add a bounds check, or pass "
    "cudaBoundaryModeZero or cudaBoundaryModeClamp."
)
MISALIGNED = (
    "{verb} {size} bytes of a surface at x = {{:,}}, which is not a multiple of {size}. A surface's x counts bytes, "
    "so multiply the column by the sizeof of an element."
)


def access_surface(
    write: PtxWriter, sampler: Sampler, instruction: Instruction, coordinates: Sequence[Any], layer: Any
) -> None:
    *_, vector, kind, mode = instruction.modifiers
    is_read = instruction.op == "suld"
    values = each(instruction.operands[not is_read])
    size, verb = TYPES[kind].itemsize * len(values), "reads" if is_read else "writes"
    width, height, depth = (write.field("size", axis) for axis in range(3))
    row = write("mul.lo.u32", width, sampler.format.size)
    is_misaligned = write("setp.ne.u32", write("and.b32", coordinates[0], size - 1), 0)
    write.fail_if(is_misaligned, Fault("misaligned", MISALIGNED.format(verb=verb, size=size)), coordinates[0])

    whole, layer_pitch = write("and.b32", row, -size), write("mul.lo.u32", row, height)
    axes = list(zip("xyz", coordinates, (whole, height, depth), (1, row, layer_pitch), strict=False))
    axes += [("layer", layer, depth, layer_pitch)] * (layer is not None)
    offset: Any = 0
    outside = []
    for axis, index, extent, stride in axes:
        outside.append(write("setp.ge.u32", index, extent))
        if mode == "trap":
            words = OUTSIDE.format(verb=verb, axis=axis, unit=UNITS[axis])
            write.fail_if(outside[-1], Fault("out-of-bounds", words), index, row if axis == "x" else extent)
        elif mode == "clamp":
            index = write("and.b32", write.clamped(index, extent), -size if axis == "x" else -1)
        offset = write("mad.lo.u32", index, stride, offset)

    for value in values if is_read and mode == "zero" else ():
        write.emit(f"mov.{kind}", value, 0)
    form, moved = (f"global.{vector}.{kind}", values) if len(values) > 1 else (f"global.{kind}", values[0])
    with write.unless(reduce(lambda *both: write("or.pred", *both), outside)) if mode == "zero" else nullcontext():
        if is_read:
            write.emit(f"ld.{form}", moved, write.address(offset))
        else:
            write.emit(f"st.{form}", write.address(offset), moved)
