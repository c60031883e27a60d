"""The code of each instruction."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..findings import Unsupported
from ..interpreter.instructions import COMPUTING, Step, check_indices, computation_in, form_of_barrier
from ..interpreter.machine import Machine
from ..ptx import BARRIERS, IndexNote, Instruction, each
from . import barriers, tensor_cores
from .alias_sets import AliasSet, Shape
from .emitter import I64
from .loads_and_stores import MemoryLowering
from .thread import ThreadEmitter
from .values import CALL_COST


class Lacks(Exception):
    """The engine cannot run an instruction that the interpreter can."""


def is_plain_barrier(instruction: Instruction) -> bool:
    return instruction.op in BARRIERS and form_of_barrier(instruction) == "sync"


class Opcodes:
    def __init__(self, thread: ThreadEmitter, shapes: dict[AliasSet, Shape]) -> None:
        self.thread, self.code, self.memory = thread, thread.code, MemoryLowering(thread, shapes)
        self.prints: list[Step] = []
        self._checked_indices: set[object] = set()
        memory, with_thread = self.memory, lambda function: partial(function, thread)
        self._before: dict[str, Callable[[Instruction], None]] = {
            **dict.fromkeys(("bar", "barrier"), with_thread(barriers.before_barrier)),
            **dict.fromkeys(("shfl", "vote", "match", "redux"), with_thread(barriers.before_exchange)),
            **dict.fromkeys(("mma", "wmma"), with_thread(tensor_cores.before_product)),
            "ldmatrix": partial(tensor_cores.before_load_matrix, memory),
            "activemask": lambda instruction: None,
        }
        self._opcodes: dict[str, Callable[[Instruction], None]] = {
            **dict.fromkeys(COMPUTING, self._compute),
            **dict.fromkeys(("ld", "ldu"), memory.load),
            "st": memory.store,
            **dict.fromkeys(("atom", "red"), memory.atomic),
            "cp": memory.copy,
            "isspacep": memory.is_in_space,
            **dict.fromkeys(("membar", "fence", "prefetch", "nanosleep"), lambda instruction: None),
            **dict.fromkeys(("bar", "barrier"), with_thread(barriers.after_barrier)),
            "activemask": with_thread(barriers.after_active_mask),
            "shfl": with_thread(barriers.after_shuffle),
            **dict.fromkeys(("vote", "match", "redux"), with_thread(barriers.after_collective)),
            "mma": with_thread(tensor_cores.after_product),
            "wmma": self._wmma,
            "ldmatrix": with_thread(tensor_cores.after_load_matrix),
            "index": self._index,
            "vprintf": self._print,
            **dict.fromkeys(("trap", "__assertfail"), self._stop),
        }

    def suits_a_group(self, instruction: Instruction) -> bool:
        if instruction.op in ("ld", "ldu", "st"):
            return self.memory.suits_a_group(instruction)
        return instruction.op in (*COMPUTING, "index", "bra", "exit") or is_plain_barrier(instruction)

    def write_basic_block(self, pc: int, is_in_a_loop: bool) -> None:
        basic_block = self.thread.program.basic_blocks[pc]
        self.thread.values.clear()
        self._checked_indices.clear()
        self.memory.enter(basic_block.body, is_in_a_loop)
        for instruction, step in zip(basic_block.body, basic_block.steps, strict=True):
            self._step = step  # the interpreter's
            self._translate(self._opcodes, instruction)

    def write_before_yield(self, pc: int) -> None:
        """The first half of the instruction with which that basic block starts."""
        with self.thread.apart():
            self._translate(self._before, self.thread.program.basic_blocks[pc].code[0])

    def _translate(self, table: dict[str, Callable[[Instruction], None]], instruction: Instruction) -> None:
        try:
            table[instruction.op](instruction)
        except Unsupported:
            raise Lacks(f"the instruction `{instruction.name}`, which {instruction.site} needs") from None

    def _compute(self, instruction: Instruction) -> None:
        function, results, operands = computation_in(self.thread.program.decoder, instruction)
        values = each(function(*(self.thread.read(*operand) for operand in operands)))
        for (result, _), value in zip(results, values, strict=True):
            self.thread.write(result, value)

    def _wmma(self, instruction: Instruction) -> None:
        if "mma" in instruction.modifiers:
            tensor_cores.after_product(self.thread, instruction)
        else:
            tensor_cores.move_fragment(self.memory, instruction)

    def _index(self, instruction: Instruction) -> None:
        thread, note = self.thread, IndexNote.of(instruction)
        index, size = (thread.value(operand, I64) for operand in instruction.operands[:2])
        is_plainly_right = index.number is not None and index.number < (size.number or 0)
        if is_plainly_right or (check := (index.name, size.name, note, instruction.site)) in self._checked_indices:
            return
        self._checked_indices.add(check)

        def explain(machine: Machine, index: int, size: int) -> None:
            check_indices(machine, note, instruction.site, np.array([index]), np.array([size]))

        with self.code.when(is_outside := index.view(np.uint64) >= size.view(np.uint64), is_rare=True):
            if note.rule != "cpp":
                thread.fail_if(is_outside & ((index >= 0) | (index < -size)), explain, index, size)
            if note.rule != "python_constant":
                thread.remark_if(is_outside, explain, index, size)

    def _print(self, instruction: Instruction) -> None:
        """Python does it, with the interpreter's own step, and clears the address when enough has been printed."""
        with self.code.when((address := self.thread.frame["print"]) != 0):
            self.code.run(address, self.code.lift(len(self.prints), I64), self.thread.number, cost=CALL_COST)
        self.prints.append(self._step)

    def _stop(self, instruction: Instruction) -> None:
        step = self._step
        self.thread.fail_if(True, lambda machine, a, b: step(machine))
