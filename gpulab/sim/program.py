"""A kernel made ready to run: its memory laid out and its instructions decoded."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from .findings import SimulatorError, Site, Unsupported
from .heap import Heap
from .instructions import PRED, U32, CheckedReader, Decoder, Reader, Step, decode, require
from .layout import Layout, Storage
from .ptx import (
    BARRIERS,
    TENSOR,
    WARP_WIDE,
    BasicBlock,
    Instruction,
    Linker,
    Locate,
    Module,
    Pointers,
    Register,
    basic_blocks,
    find_waits,
    flops_of,
    live_registers,
    written_and_read,
)

# What an instruction costs: (in a thread's budget, in the launch's work for each thread that runs it).
COSTS = {"ld": (10, 30), "st": (20, 60), "atom": (30, 150), "red": (30, 150), "index": (0, 1)}
COSTS |= dict.fromkeys(BARRIERS | WARP_WIDE, (20, 40))
COSTS |= dict.fromkeys((*TENSOR, "cp"), (40, 250))
PLAIN_COST = (1, 1)
STRETCH_COST = (3, 1)  # choosing who runs next


@dataclass
class Stretch:
    """A decoded basic block. Here, a block is always one of threads."""

    code: list[Instruction]
    steps: list[Step]
    successors: list[int]
    choose: CheckedReader | None  # a branch's condition, or a switch's index
    gathers: str | None  # "block" or "warp", if it starts with an instruction that needs one
    mask: Reader | None  # the lanes that a warp-wide instruction gathers
    carried: list[Register] | None  # if it starts a loop that waits for another thread, those that pass between turns
    cost: int
    thread_work: int
    flops: Counter[tuple[Site, str]]  # for each thread


class Program:
    def __init__(self, module: Module, entry: str, locate: Locate, storage: Storage, heap: Heap) -> None:
        if entry not in module.functions:
            raise SimulatorError(f"The PTX holds no kernel named {entry}.")
        kernel, self.ptx, self.entry = module.functions[entry], module.text, entry
        self.max_threads = kernel.max_threads
        try:
            linked = Linker(module, kernel, locate)
            self.code, self.listing, self.located = linked.code, linked.listing, linked.located
            self.layout = Layout(linked.variables.values(), kernel.parameters, self.code, storage, heap)
            self.basic_blocks = blocks = basic_blocks(self.code)
            live = live_registers(blocks)
            waits, pointers = find_waits(blocks, live), Pointers(self.code, {p.name for p in kernel.parameters})
            decoder = Decoder(blocks, self.layout.addresses, pointers, waits.flag_loads)
            self.stretches = [_stretch(decoder, block, waits.carried.get(n)) for n, block in enumerate(blocks)]
        except Unsupported:
            raise SimulatorError(f"The PTX of {entry} is malformed.") from None
        self.unwritten, self.requests = live[0], decoder.requests
        self.registers = len({r for instruction in self.code for r in written_and_read(instruction)[0]})


def _stretch(decoder: Decoder, block: BasicBlock, carried: list[Register] | None) -> Stretch:
    jump, first = block.jump, block.body[0] if block.body else None
    choose = mask = gathers = None
    if jump and jump.op == "brx":
        require(jump.operands)
        choose = decoder.checked_reader(jump.operands[0], U32, jump.site, "branches on")
    elif jump and jump.guard:
        choose = decoder.checked_reader(jump.guard, PRED, jump.site, "branches on")
    if jump and jump.op == "bra":
        require(len(block.successors) == 1 + bool(jump.guard))
    steps = [decode(decoder, instruction) for instruction in block.body]
    if first and (first.op in WARP_WIDE or (first.op in BARRIERS and "warp" in first.modifiers)):
        gathers, mask = "warp", decoder.reader(-1 if first.op in TENSOR else first.operands[-1], U32)
    elif first and first.op in BARRIERS:
        gathers = "block"
    cost, work = np.sum([STRETCH_COST, *(COSTS.get(i.op, PLAIN_COST) for i in block.code)], axis=0).tolist()
    flops: Counter[tuple[Site, str]] = Counter()
    for instruction in block.body:
        if count := flops_of(instruction):
            flops[instruction.site, "flops"] += count
            flops[instruction.site, "float64_flops"] += count * ("f64" in instruction.modifiers)
            flops[instruction.site, "tensor_flops"] += count * (instruction.op in TENSOR)
    return Stretch(block.code, steps, block.successors, choose, gathers, mask, carried, cost, work, flops)
