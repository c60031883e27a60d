"""What a kernel asks of the driver: printing, stopping, launching, and telling a debugger of its variables."""

import struct
from functools import partial

import numpy as np

from ...findings import Fatal, Site, Stopped, unsupported
from ...ptx import ARENA_BYTES, TYPES, Address, ExceptionNote, Instruction, each, symbols_in
from ..device_runtime import Caller, DeviceRuntime
from ..machine import Machine
from ..observers import Footprints, Observer
from ..requests import Target
from . import memory, printf
from .decoder import Decoder, Step
from .operands import pick

MAX_PRINTED = 10_000
BEYOND_LIMITS = {  # by the mark on a trap of the linker's own
    "recursion": "recursion as deep as this in the debugger (use a smaller problem)",
    "heap": f"kernels that hold so much from malloc and new, for which it has {ARENA_BYTES >> 20} MiB (pass them an "
    "array instead)",
}
UNKNOWN_FIELD = (
    "A GPU's printf does not know {}, and may print garbage for that value and for those after it. It knows the "
    "lengths h, l and ll, and a precision that is written as a number. Cast the value, and use %d or %llu."
)
UNSET_ARGUMENT = "{} gives this call a value that nothing has written. Set it first."
BUILD_THERE = "Construct the object in a kernel, as in new (pointer) Type(...), and copy only plain data from the host."
FAULTS = {  # by the mark on a trap of the linker's own: the kind of finding, and what the thread does
    "pointer": (
        "out-of-bounds",
        "calls through a pointer that leads to no device function. A function's address must be taken on the device: "
        "in a kernel, or in a __device__ variable that the host reads with cudaMemcpyFromSymbol.",
    ),
    "host": (
        "out-of-bounds",
        "calls a virtual function of an object that was built on the host. Such an object, and any copy of its bytes, "
        f"points to the host's table of virtual functions, which a kernel cannot use. {BUILD_THERE}",
    ),
    "unbuilt": (
        "out-of-bounds",
        "calls a virtual function of an object whose constructor has not run, so it has no table of virtual "
        f"functions. Neither allocating memory nor assigning to it runs one. {BUILD_THERE}",
    ),
    "foreign": (
        "free",
        "frees a pointer that no kernel's malloc or new returned. Pass the very pointer that it gave. Memory that "
        "the host allocated must be freed by the host.",
    ),
    "overrun": (
        "out-of-bounds",
        "goes past the end of memory from a kernel's malloc or new. Is the index too large? Or is a sizeof missing, "
        "since malloc counts bytes?",
    ),
    "dangling": (
        "out-of-bounds",
        "uses memory from a kernel's malloc or new after it was freed. Free it last. If other threads use it too, "
        "put a barrier before the free.",
    ),
    "freed": (
        "free",
        "frees memory that is already free, or a pointer into the middle of it. Just one thread must free each "
        "pointer from malloc or new, and just once.",
    ),
}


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


class _LaterAccesses(Observer):
    """Notes what a grid does once it has started other work, which may by then be running."""

    spaces = ("global",)

    def __init__(self, runtime: DeviceRuntime) -> None:
        self._runtime = runtime

    def accessing(self, target: Target) -> None:
        if target.request.ptx_line and (target := target.without_speculation()).slots.size:  # not malloc's own
            key = len(self._runtime.commands), target.request.site
            self._runtime.later_accesses.setdefault(key, Footprints()).accessing(target)


def _local_variable(machine: Machine, slot: int, address: int) -> tuple[np.ndarray, np.ndarray]:
    """A thread's bytes of it, and which have been written."""
    region = machine.space.array_at(address)
    assert region
    buffer, own = machine.batch.buffer_of(region), slice(start := slot * region.stride, start + region.size)
    return buffer.data[own], buffer.flags()[own]


def call_the_runtime(decoder: Decoder, instruction: Instruction) -> Step:
    (name,), (answer, result, *arguments), site = instruction.modifiers, instruction.operands, instruction.site
    loads = (i for block in decoder.blocks for i in block.body if i.op == "ld" and result in symbols_in(i.operands))
    is_checked = any(decoder.read_registers.intersection(load.written) for load in loads)
    answer_at, *places = (pick(decoder.addresses, variable) for variable in (answer, *arguments))

    def step(machine: Machine) -> None:
        batch, runtime = machine.batch, machine.run.runtime
        for slot in batch.slots:
            variable_at = partial(_local_variable, machine, slot)
            caller = Caller(int(batch.block[slot]), int(batch.thread[slot]), site, variable_at)
            given = list(map(variable_at, places))
            if not all(written.all() for _, written in given):
                machine.run.report("uninitialized", site, UNSET_ARGUMENT.format(batch.name(slot).capitalize()))
            numbers = [int.from_bytes(data.tobytes(), "little") for data, _ in given]
            struct.pack_into("qq", variable_at(answer_at)[0].data, 0, *runtime.serve(name, caller, numbers, is_checked))
        if runtime.commands and not isinstance(machine.observers[0], _LaterAccesses):
            machine.observers.insert(0, _LaterAccesses(runtime))

    return step


def stop(decoder: Decoder, instruction: Instruction) -> Step:
    def step(machine: Machine) -> None:
        who, site = machine.batch.name(machine.batch.slots[0]), instruction.site
        if instruction.modifiers[:1] == ("raise",):
            note = ExceptionNote.of(instruction)
            raise Fatal(note.kind, site, f"{who.capitalize()} {note.words}")
        if fault := FAULTS.get("".join(instruction.modifiers)):
            raise Fatal(fault[0], site, f"{who.capitalize()} {fault[1]}")
        if instruction.op == "trap" and instruction.modifiers:
            raise unsupported(BEYOND_LIMITS[instruction.modifiers[0]], site)
        raise Stopped(who, site, instruction.op == "trap")

    return step


def note(decoder: Decoder, instruction: Instruction) -> Step:
    readers = [decoder.word_reader(o, getattr(o, "dtype", TYPES["u64"])) for o in instruction.operands]

    def step(machine: Machine) -> None:
        words = [read(machine) for read in readers]
        for observer in machine.observers:
            observer.noted(instruction, machine.batch, words)

    return step
