"""What a kernel asks of the driver: printing, and stopping."""

import numpy as np

from ...findings import Fatal, Site, Stopped, unsupported
from ...ptx import Address, ExceptionNote, Instruction, each, symbols_in
from ..machine import Machine
from . import memory, printf
from .decoder import Decoder, Step
from .operands import pick

MAX_PRINTED = 10_000
BEYOND_LIMITS = {  # by the mark on a trap of the linker's own
    "recursion": "recursion as deep as this (use a loop)",
    "heap": "kernels that take more than 32 MiB in all from malloc and new (pass them an array instead)",
}
UNKNOWN_FIELD = (
    "A GPU's printf does not know {}, and may print garbage for that value and for those after it. It knows the "
    "lengths h, l and ll, and a precision that is written as a number. Cast the value, and use %d or %llu."
)
NO_FUNCTION = (
    "calls through a pointer that leads to no device function. A function's address, and an object with virtual "
    "functions, must be made on the device."
)


def print_formatted(decoder: Decoder, instruction: Instruction) -> Step:
    (results, *names), site = instruction.take(3), instruction.site
    template, values = (pick(decoder.addresses, name) for name in names)
    statuses = [pick(decoder.addresses, name) for name in each(results)]
    written = [memory.store(decoder, Instruction("st", ("b32",), (Address(r, 0), 0), site=site)) for r in each(results)]

    def step(machine: Machine) -> None:
        for store in written:
            store(machine)
        output = machine.run.output
        for slot in machine.batch.slots[: MAX_PRINTED + 1 - len(output)]:
            text, count = _printed(machine, slot, template, values, site)
            output.append(text if len(output) < MAX_PRINTED else f"(cut after {MAX_PRINTED:,} prints)\n")
            for status in statuses:
                machine.space.bytes_at(status, machine.batch, slot, site)[:4].view(np.int32)[0] = count

    return step


def _printed(machine: Machine, slot: int, template: int, values: int, site: Site) -> tuple[str, int]:
    """The text, and printf's result. `template` and `values` are the addresses of its arguments, which are pointers."""

    def bytes_at(address: int) -> np.ndarray:
        return machine.space.bytes_at(address, machine.batch, slot, site)

    def string_at(address: int) -> bytes:
        return printf.c_string(bytes_at(address))

    text_at, packed = (int.from_bytes(bytes_at(address)[:8].tobytes(), "little") for address in (template, values))
    if not text_at:
        return "", -1
    if field := printf.unknown_to_gpus(text := string_at(text_at)):
        machine.run.report("suspect", site, UNKNOWN_FIELD.format(field))
    arguments = bytes_at(packed) if packed else np.zeros(0, np.uint8)
    return printf.render(text, arguments, string_at), printf.count_of_values(text)


def stop(decoder: Decoder, instruction: Instruction) -> Step:
    def step(machine: Machine) -> None:
        who, site = machine.batch.name(machine.batch.slots[0]), instruction.site
        if instruction.modifiers[:1] == ("raise",):
            note = ExceptionNote.of(instruction)
            raise Fatal(note.kind, site, f"{who.capitalize()} {note.words}")
        names = (name for block in decoder.blocks for other in block.body for name in symbols_in(other.operands))
        if instruction.op == "trap" and "%envreg1" in names:  # grid.sync() traps in an ordinary launch
            raise unsupported("a grid-wide barrier", site)
        if instruction.modifiers == ("pointer",):
            raise Fatal("out-of-bounds", site, f"Here {who} {NO_FUNCTION}")
        if instruction.op == "trap" and instruction.modifiers:
            raise unsupported(BEYOND_LIMITS[instruction.modifiers[0]], site)
        raise Stopped(who, site, instruction.op == "trap")

    return step
