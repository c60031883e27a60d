"""A thread's stack, for the calls that cannot be inlined because they recurse, and for alloca.

It is made of plain instructions and local memory, so the interpreter and the engine need to know nothing of it.
A call is a branch, and a return is a `brx` among the places that have such a call.

CALL_STACK has the size that a card's stack has. Each call takes as much of it as on a card, and keeps its way back in
the last of those bytes, so that an overflow is an access past its end. The rest of each frame lies in FRAMES, which is
several times as large, since arguments that a card passes in registers go there too.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from ..findings import Site
from .flow import basic_blocks, live_registers
from .syntax import TYPES, Address, Function, Instruction, Register, Variable

CALL_STACK, FRAMES = "call stack", "stack frames"
USUAL_STACK_BYTES = 1024
STACK_OPS = {"alloca", "stacksave", "stackrestore"}
HOLDS = "holds::"  # starts a modifier that says whose value a place in a frame holds
LINK_BYTES, ALIGNMENT = 8, 16

# In bytes of the call stack: how much is in use, and where the current call's part starts.
DEPTH, BASE = (Register(f"{name}#stack", TYPES["u32"]) for name in ("depth", "base"))
# How many times as large FRAMES is; and the number of the call to return to.
SCALE, LINK = (Register(f"{name}#stack", TYPES["u32"]) for name in ("scale", "link"))
# The addresses of the current call's frame, of its callee's, and of the end of a call's part of the call stack.
FRAME, CALLEE, END = (Register(f"{name}#stack", TYPES["u64"]) for name in ("frame", "callee", "end"))


def _rounded(size: int, step: int) -> int:
    return -(-size // step) * step


def _saved_bytes(register: Register) -> int:
    return max(register.dtype.itemsize, 2)


@dataclass(eq=False)
class Subroutine:
    """One copy of a recursive function. Its frame has its results, parameters and local arrays, and then registers."""

    function: Function
    label: str
    code: list[Instruction] = field(default_factory=list)
    returns: list[str] = field(default_factory=list)  # the labels that follow its calls
    frame_bytes: int = 0
    stack_bytes: int = 0  # that a card would take

    def __post_init__(self) -> None:
        self.formals = self.function.results + self.function.parameters
        self.arrays = [variable for variable in self.function.variables if variable.space == "local"]
        self.offsets, self.variable_bytes = dict[str, int](), 0
        for variable in self.formals + self.arrays:
            self.offsets[variable.name] = self.variable_bytes
            self.variable_bytes += _rounded(variable.size or 0, ALIGNMENT)

    def in_frame(self, step: Instruction) -> Instruction:
        """With the frame in the place of the names of its variables."""
        for position, operand in enumerate(step.operands):
            name = operand.base if isinstance(operand, Address) else operand
            if not isinstance(name, str) or name not in self.offsets:
                continue
            at = self.offsets[name]
            if step.op in ("mov", "cvta"):
                return replace(step, op="add", modifiers=("u64",), operands=(step.operands[0], FRAME, at))
            if isinstance(operand, Address):
                place = Address(FRAME, at + operand.offset)
                holds = (HOLDS + self.label + name,) * ("param" in step.modifiers)
                modifiers = (*holds, *("local" if word == "param" else word for word in step.modifiers))
                operands = (*step.operands[:position], place, *step.operands[position + 1 :])
                return replace(step, modifiers=modifiers, operands=operands)
        return step


Recursion = dict[str, Subroutine]  # functions that call each other, by name


@dataclass
class _Call:
    callee: Subroutine
    actuals: list[Variable]
    back: str  # a label
    starts: Recursion  # empty unless it is the first call of these routines, whose code then follows it
    saved: list[Register] = field(default_factory=list)


class Stack:
    """The linker leaves calls in the code. They are written out last, once the size of each frame is known."""

    def __init__(self, on_a_card: Callable[[], Mapping[str, int]]) -> None:
        """`on_a_card` gives the size of each function's frame there, if that is known."""
        self._on_a_card = on_a_card
        self._calls: dict[Instruction, _Call] = {}
        self._routines: dict[Subroutine, frozenset[Subroutine]] = {}  # each with those of its recursion
        self._numbers = count()

    def call(self, callee: Subroutine, actuals: list[Variable], starts: Recursion, site: Site) -> Instruction:
        callee.returns.append(back := f"back#{next(self._numbers)}")
        self._routines |= dict.fromkeys(starts.values(), frozenset(starts.values()))
        self._calls[instruction := Instruction("call", site=site)] = _Call(callee, actuals, back, starts)
        return instruction

    def finished(self, kernel: str, code: list[Instruction]) -> tuple[list[Instruction], list[Variable]]:
        """The kernel's whole code, and the variables that it needs."""
        if not self._calls and not any(instruction.op in STACK_OPS for instruction in code):
            return code, []
        known = self._on_a_card() if self._routines else {}
        for routine in self._routines:
            self._measure(routine)
            arrays = sum(variable.size or 0 for variable in routine.arrays)
            routine.stack_bytes = _rounded(max(known.get(routine.function.name, arrays), LINK_BYTES), LINK_BYTES)
        ratios = (-(-routine.frame_bytes // routine.stack_bytes) for routine in self._routines)
        scale = _rounded(max([1, *ratios]), ALIGNMENT // LINK_BYTES)
        own, frames = known.get(kernel, 0), {routine.function.name: routine.stack_bytes for routine in self._routines}
        size = max(USUAL_STACK_BYTES, own + sum(frames.values()))  # a driver makes room for all that does not recurse
        start = [Instruction("mov", ("u32",), pair) for pair in ((DEPTH, own), (BASE, 0), (SCALE, scale))]
        sizes = {CALL_STACK: size, FRAMES: scale * size}
        return [*start, *self._written_out(code)], [Variable(v, "local", TYPES["b8"], n) for v, n in sizes.items()]

    def _measure(self, routine: Subroutine) -> None:
        """A call that may come back into the same routine must keep the registers that are needed after it."""
        blocks = basic_blocks([*routine.code, Instruction("exit")])
        live, routine.frame_bytes = live_registers(blocks), routine.variable_bytes
        for block in blocks:
            alive = set[Register]().union(*(live[successor] for successor in block.successors))
            for instruction in reversed(block.code):
                if (call := self._calls.get(instruction)) and call.callee in self._routines[routine]:
                    call.saved = sorted(alive - {FRAME}, key=lambda r: (-_saved_bytes(r), r.name))
                    size = routine.variable_bytes + sum(map(_saved_bytes, call.saved))
                    routine.frame_bytes = max(routine.frame_bytes, size)
                alive = alive.difference(instruction.written).union(instruction.read)

    def _written_out(self, code: list[Instruction], caller: Subroutine | None = None) -> Iterator[Instruction]:
        for instruction in code:
            if instruction in self._calls:
                steps = self._call(self._calls[instruction], caller)
            elif instruction.op in STACK_OPS:
                steps = self._move_the_top(instruction)
            else:
                yield instruction
                continue
            for step in steps:
                step.site = step.site if step.site.line else instruction.site
                yield step

    def _call(self, call: _Call, caller: Subroutine | None) -> Iterator[Instruction]:
        callee, saves_at = call.callee, caller.variable_bytes if caller else 0
        passed = list(zip(call.actuals, callee.formals, strict=True))
        results, arguments = passed[: len(callee.function.results)], passed[len(callee.function.results) :]
        yield Instruction("mad", ("wide", "u32"), (END, DEPTH, 1, CALL_STACK))
        way_back = callee.returns.index(call.back), BASE
        yield Instruction("st", ("local", "v2", "b32"), (Address(END, callee.stack_bytes - LINK_BYTES), way_back))
        yield from self._registers("st", call.saved, saves_at)
        yield Instruction("mad", ("wide", "u32"), (FRAME, DEPTH, SCALE, FRAMES))
        for actual, formal in arguments:
            yield from self._copy(actual, callee, formal, FRAME)
        yield Instruction("mov", ("u32",), (BASE, DEPTH))
        yield Instruction("add", ("u32",), (DEPTH, DEPTH, callee.stack_bytes))
        yield Instruction("bra", operands=(callee.label,))
        for routine in call.starts.values():
            yield from self._routine(routine)
        yield Instruction("label", operands=(call.back,))
        for actual, formal in results:
            yield from self._copy(actual, callee, formal, CALLEE)
        yield from self._registers("ld", call.saved, saves_at)

    def _routine(self, routine: Subroutine) -> Iterator[Instruction]:
        yield Instruction("label", operands=(routine.label,))
        yield from self._written_out(routine.code, routine)
        yield Instruction("mov", ("u32",), (DEPTH, BASE))
        yield Instruction("mov", ("u64",), (CALLEE, FRAME))
        yield Instruction("mad", ("wide", "u32"), (END, BASE, 1, CALL_STACK))
        yield Instruction("ld", ("local", "v2", "b32"), ((LINK, BASE), Address(END, routine.stack_bytes - LINK_BYTES)))
        yield Instruction("mad", ("wide", "u32"), (FRAME, BASE, SCALE, FRAMES))
        yield Instruction("brx", ("idx", "predicated"), (LINK, *routine.returns))

    def _registers(self, op: str, registers: list[Register], offset: int) -> Iterator[Instruction]:
        """Saves or restores them. Memory cannot hold a predicate, so that goes as a number."""
        for register in registers:
            is_truth, size = register.dtype == bool, _saved_bytes(register)
            held = self._temporary(size) if is_truth else register
            if is_truth and op == "st":
                yield Instruction("selp", ("b16",), (held, 1, 0, register))
            yield _access(op, (HOLDS + register.name, "local"), held, Address(FRAME, offset))
            if is_truth and op == "ld":
                yield Instruction("setp", ("ne", "b16"), (register, held, 0))
            offset += size

    def _copy(self, actual: Variable, callee: Subroutine, formal: Variable, frame: Register) -> Iterator[Instruction]:
        """An argument to its callee's frame, or a result from there."""
        size, modifiers = min(actual.size or 0, formal.size or 0), (HOLDS + callee.label + formal.name, "local")
        for offset in range(0, size, width := next(width for width in (8, 4, 2, 1) if size % width == 0)):
            held = self._temporary(width)
            outside = ("param",), held, Address(actual.name, offset)
            inside = modifiers, held, Address(frame, callee.offsets[formal.name] + offset)
            source, target = (inside, outside) if formal in callee.function.results else (outside, inside)
            yield from (_access("ld", *source), _access("st", *target))

    def _move_the_top(self, instruction: Instruction) -> Iterator[Instruction]:
        first = instruction.operands[0]
        if instruction.op == "stacksave":
            yield Instruction("cvt", (instruction.modifiers[-1], "u32"), (first, DEPTH))
        elif instruction.op == "stackrestore":
            yield Instruction("cvt", ("u32", instruction.modifiers[-1]), (DEPTH, first))
        else:
            size, wide = self._temporary(4), self._temporary(8)
            yield Instruction("mad", ("wide", "u32"), (first, DEPTH, SCALE, FRAMES))
            yield Instruction("min", ("u64",), (wide, instruction.operands[1], 2**20))  # which no stack holds
            yield Instruction("cvt", ("u32", "u64"), (size, wide))
            yield Instruction("or", ("b32",), (size, size, LINK_BYTES - 1))
            yield Instruction("add", ("u32",), (DEPTH, DEPTH, size))
            yield Instruction("mad", ("wide", "u32"), (END, DEPTH, 1, CALL_STACK))
            yield Instruction("st", ("local", "b8"), (Address(END, 0), 0))
            yield Instruction("add", ("u32",), (DEPTH, DEPTH, 1))

    def _temporary(self, size: int) -> Register:
        return Register(f"held#{next(self._numbers)}", TYPES[f"b{8 * size}"])


def _access(op: str, modifiers: tuple[str, ...], register: Register, place: Address) -> Instruction:
    operands = (register, place) if op == "ld" else (place, register)
    return Instruction(op, (*modifiers, f"b{8 * register.dtype.itemsize}"), operands)
