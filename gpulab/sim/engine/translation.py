"""A kernel as one LLVM function, which runs each thread of a block from where it paused until it pauses again."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..findings import Unsupported
from ..geometry import WARP
from ..instructions import COMPUTING, PRED, Step, check_indices, computation_of
from ..machine import Machine
from ..program import Program
from ..ptx import IndexNote, Instruction, each
from . import tensor, warps
from .accesses import Memory
from .code import I64
from .layout import RESUME, U32, WAIT, Lane, Place, Wait
from .pauses import Pauses
from .thread import Thread
from .values import CALL_COST
from .windows import Shape, Window

TURN = 1000  # instructions, after which a thread in a loop pauses
PAUSE_COST = 10
MAX_LINES = 200_000  # of LLVM's text. The longest rung has a quarter of that


class Lacks(Exception):
    """The engine cannot run an instruction that the interpreter can."""


def _counted_at(program: Program, pauses: Pauses) -> list[int]:
    """A stretch that always follows another, with no pause, has the same count of visits."""
    entries = Counter(pc for stretch in program.stretches for pc in stretch.successors)
    places = list(range(len(program.stretches)))
    for pc, stretch in enumerate(program.stretches):
        match stretch.successors:
            case [following] if following > pc and entries[following] == 1 and following not in pauses.always:
                places[following] = places[pc]
    return places


class Translation:
    def __init__(self, program: Program, shapes: dict[Window, Shape]) -> None:
        self.program, self.pauses = program, Pauses(program)
        self.thread = thread = Thread(program)
        self.code, self.memory = thread.code, Memory(thread, shapes)
        self.prints: list[Step] = []
        self.counted_at = _counted_at(program, self.pauses)
        memory, with_thread = self.memory, lambda function: partial(function, thread)
        self._before: dict[str, Callable[[Instruction], None]] = {
            **dict.fromkeys(("bar", "barrier"), with_thread(warps.before_barrier)),
            **dict.fromkeys(("shfl", "vote", "match", "redux"), with_thread(warps.before_exchange)),
            **dict.fromkeys(("mma", "wmma"), with_thread(tensor.before_product)),
            "ldmatrix": partial(tensor.before_load_matrix, memory),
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
            **dict.fromkeys(("bar", "barrier"), with_thread(warps.after_barrier)),
            "activemask": with_thread(warps.after_active_mask),
            "shfl": with_thread(warps.after_shuffle),
            **dict.fromkeys(("vote", "match", "redux"), with_thread(warps.after_collective)),
            "mma": with_thread(tensor.after_product),
            "wmma": self._wmma,
            "ldmatrix": with_thread(tensor.after_load_matrix),
            "index": self._index,
            "vprintf": self._print,
            **dict.fromkeys(("trap", "__assertfail"), self._stop),
        }
        with np.errstate(all="ignore"):
            self._all_threads()
        for name in ("offered", "agreed"):
            thread.warp_record.add(name, U32, thread.exchange_words * WARP)
        self.text = self.code.module(*thread.helpers.values())
        if self.text.count("\n") > MAX_LINES:
            raise Lacks("the room for so long a kernel")

    def _all_threads(self) -> None:
        thread, code, frame = self.thread, self.code, self.thread.frame
        thread.block_record.add("visits", I64, len(self.program.stretches))
        self._spent, threads = thread.held_field("spent"), frame["threads"]
        self._labels = [code.label() for _ in self.program.stretches]
        with code.each(frame["warps"]) as warp:
            thread.warp = Place(thread.warp_record, code.pointer(frame["warps_at"]) + warp * frame["warp_bytes"])
            with code.each(np.minimum(threads - warp * WARP, WARP)) as lane:
                if self.pauses.always or self.pauses.in_loops:
                    # From a table, or LLVM would keep a running address for each register, with no room for more.
                    lane = Lane(thread.warp, lane)["%laneid"].astype(I64)
                thread.lane, thread.own = lane, Lane(thread.warp, lane)
                thread.number, self._next_thread = warp * WARP + thread.lane, code.label()
                self._turn_ends = self._spent.get() + TURN
                self._dispatch()
                in_loops = set().union(*self.program.loops.values())
                for pc in range(len(self.program.stretches)):
                    self._stretch(pc, pc in in_loops)
                thread.write_failure()
                code.start(self._next_thread)
        code.jump(thread.stop)
        code.start(thread.stop)
        for item, variable in thread.held.items():
            frame[item] = variable.get()

    def _dispatch(self) -> None:
        thread, code, pauses = self.thread, self.code, self.pauses
        resumptions = {pc: code.label() for pc in (*pauses.always, *pauses.in_loops)}
        if resumptions:
            state, start = thread.own["state"], code.label()
            code.leave_if(WAIT.of(state) > int(Wait.A_FLAG), self._next_thread)
            code.switch(RESUME.of(state), {pc + 1: label for pc, label in resumptions.items()}, start)
            for pc, label in resumptions.items():
                code.start(label)
                for register in pauses.to_restore(pc):
                    thread.restore(register)
                code.jump(self._labels[pc])
            code.start(start)
        thread.clear()
        if 0 in pauses.always:
            self._pause(0, sorted(self.program.unwritten, key=lambda register: register.name))
        else:
            code.jump(self._labels[0])

    def _stretch(self, pc: int, is_in_a_loop: bool) -> None:
        thread, code, block = self.thread, self.code, self.program.basic_blocks[pc]
        code.start(self._labels[pc])
        thread.values.clear()
        self._checked_indices: set[object] = set()
        self.memory.enter(block.body, is_in_a_loop)
        cost = code.cost
        if self.counted_at[pc] == pc:
            thread.frame["visits", pc] += 1
        for instruction, step in zip(block.body, self.program.stretches[pc].steps, strict=True):
            self._step = step
            self._translate(self._opcodes, instruction)
        self._spent.set(self._spent.get() + (code.cost - cost + 1 + PAUSE_COST * (pc in self.pauses.always)))
        ways = [code.label() for _ in block.successors]
        if not ways:
            thread.own["state"] = int(Wait.EXITED)
            code.jump(self._next_thread)
        elif block.jump and block.jump.op == "brx":
            code.switch(thread.value(block.jump.operands[0], U32), dict(enumerate(ways)), ways[-1])
        elif block.jump and block.jump.guard:
            code.branch(thread.value(block.jump.guard, PRED), *ways)
        else:
            code.jump(ways[0])
        for way, successor in zip(ways, block.successors, strict=True):
            code.start(way)
            if (pc, successor) in self.pauses.back_edges:
                code.branch(self._spent.get() >= self._turn_ends, rest := code.label(), self._labels[successor], True)
                code.start(rest)
            if (pc, successor) in self.pauses.back_edges or successor in self.pauses.always:
                self._pause(successor, self.pauses.to_keep(pc, successor))
            else:
                code.jump(self._labels[successor])

    def _pause(self, pc: int, kept: list[Any]) -> None:
        thread = self.thread
        for register in kept:
            thread.keep(register)
        if pc in self.pauses.always:
            with thread.apart():
                self._translate(self._before, self.program.stretches[pc].code[0])
        wait = self.pauses.always.get(pc) or self.pauses.in_loops[pc]
        thread.own["state"] = RESUME.holding(pc + 1) | int(wait)
        self.code.jump(self._next_thread)

    def _translate(self, table: dict[str, Callable[[Instruction], None]], instruction: Instruction) -> None:
        try:
            table[instruction.op](instruction)
        except Unsupported:
            raise Lacks(f"the instruction `{instruction.name}`, which {instruction.site} needs") from None

    def _compute(self, instruction: Instruction) -> None:
        function, results, operands = computation_of(instruction)
        values = each(function(*(self.thread.read(*operand) for operand in operands)))
        for (result, _), value in zip(results, values, strict=True):
            self.thread.write(result, value)

    def _wmma(self, instruction: Instruction) -> None:
        if "mma" in instruction.modifiers:
            tensor.after_product(self.thread, instruction)
        else:
            tensor.move_fragment(self.memory, instruction)

    def _index(self, instruction: Instruction) -> None:
        thread, note = self.thread, IndexNote.of(instruction)
        index, size = (thread.value(operand, I64) for operand in instruction.operands[:2])
        is_plainly_right = index.name.isdigit() and size.name.isdigit() and int(index.name) < int(size.name)
        if is_plainly_right or (check := (index.name, size.name, note, instruction.site)) in self._checked_indices:
            return
        self._checked_indices.add(check)

        def explain(machine: Machine, index: int, size: int) -> None:
            check_indices(machine, note, instruction.site, np.array([index]), np.array([size]))

        with self.code.when(index.view(np.uint64) >= size.view(np.uint64), is_rare=True):
            if note.rule != "cpp":
                thread.fail_if((index >= 0) | (index < -size), explain, index, size)
            if note.rule != "python_constant":
                thread.remark(explain, index, size)

    def _print(self, instruction: Instruction) -> None:
        """Python does it, with the interpreter's own step, and clears the address when enough has been printed."""
        with self.code.when((address := self.thread.frame["print"]) != 0):
            self.code.run(address, self.code.lift(len(self.prints), I64), self.thread.number, cost=CALL_COST)
        self.prints.append(self._step)

    def _stop(self, instruction: Instruction) -> None:
        step = self._step
        self.thread.fail_if(True, lambda machine, a, b: step(machine))
