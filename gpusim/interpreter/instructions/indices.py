"""Checks an index against its own axis, where the compiler has been made to leave a note of it."""

import numpy as np

from ...findings import Fatal, Site
from ...heap import Array
from ...ptx import IndexNote, Instruction
from .. import explanations
from ..machine import Machine
from .decoder import Decoder, Step
from .operands import S64


def index(decoder: Decoder, instruction: Instruction) -> Step:
    note, site = IndexNote.of(instruction), instruction.site
    read_index = decoder.checked_reader(instruction.operands[0], S64, site, "indexes with")
    read_size = decoder.reader(instruction.operands[1], S64)
    return lambda m: check_indices(m, note, site, read_index(m), read_size(m.batch, m.batch.active))


def check_indices(machine: Machine, note: IndexNote, site: Site, indices: Array, sizes: Array) -> None:
    outside = indices.view(np.uint64) >= sizes.view(np.uint64)  # as unsigned, a negative index is huge
    if not outside.any():
        return
    indices, sizes = np.broadcast_arrays(indices, sizes)
    beyond = outside & ((indices >= 0) | (indices < -sizes))
    bad = np.argmax(beyond if beyond.any() else outside)
    who, index, size = machine.batch.name(machine.batch.slots[bad]), int(indices[bad]), int(sizes[bad])
    if note.rule == "cpp":
        machine.run.report("suspect", site, explanations.off_row(who, note.place, index, size))
    elif beyond.any():
        region = machine.space.named(note.array)
        raise Fatal("out-of-bounds", site, explanations.off_axis(who, note.place, region, index, size))
    elif note.rule == "python_variable":
        machine.run.report("suspect", site, explanations.from_the_end(who, note.place, index, size))
