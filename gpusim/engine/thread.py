"""What the code of any instruction needs: the thread's registers, its frame, and a way to report."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..h100 import SMS
from ..interpreter.batch import as_held
from ..interpreter.instructions import SPECIAL, reader
from ..interpreter.machine import Machine
from ..interpreter.program import Program
from ..interpreter.tags import UNWRITTEN_REGISTER, narrowed
from ..ptx import CARRY, Address, Register
from ..ptx.timers import LAUNCH_CLOCK
from .emitter import I64, IrFunction, IrVariable
from .frame_layout import U32, FrameField, Lanes, Place, records

# Is handed a machine whose one active thread is the guilty one, and two numbers. It reports, or raises Fatal.
Explain = Callable[[Machine, int, int], object]
Word = tuple[Any, Any]  # a value, and its tags, or None if it is sure to be written


class Registers(dict[str, Any]):
    """The values that the current basic block has read or written."""

    def __init__(self, variables: dict[str, IrVariable]) -> None:
        self._variables = variables
        self.constants: dict[str, Any] = {}  # written once, with a number or a parameter, and so never restored

    def __missing__(self, name: str) -> Any:
        return self.constants[name] if name in self.constants else self.setdefault(name, self._variables[name].get())


class ThreadEmitter:
    warp: Place
    own: Lanes
    width: int  # 1, or the threads of a group, whose registers are then vectors
    lane: Any  # that of the first
    number: Any  # in its block

    def __init__(self, program: Program) -> None:
        self.program, self.code = program, IrFunction("run_threads")
        self.block_record, self.warp_record = records()
        self.frame, self.stop = Place(self.block_record, self.code.argument), self.code.label()
        self.checks: list[Explain] = []
        self.helpers: dict[str, IrFunction] = {}
        self.at_the_end: list[Callable[[], None]] = []  # of a round. They write what variables hold to the frame
        self._tags: dict[Register, Register] = {}  # for those that may hold garbage
        self.exchange_words = 0
        self._failed, self._found = self.code.label(), [IrVariable(self.code, I64) for _ in range(4)]
        self._variables: dict[str, IrVariable] = {}
        self._writes = Counter(r for instruction in program.code for r in instruction.written)
        self._writes.update([CARRY, CARRY, *program.unwritten])
        self.values = Registers(self._variables)

    def become(self, first_of_warp: Any, lane: Any, width: int) -> None:
        """The code that follows is for this many threads, from this lane on."""
        self.lane, self.number, self.width = lane, first_of_warp + lane, width
        self.own = Lanes(self.warp, lane, width)
        self._variables.clear()

    # Registers

    def variable(self, register: Register) -> IrVariable:
        if register.name not in self._variables:
            self._variables[register.name] = IrVariable(self.code, register.dtype, self.width)
        return self._variables[register.name]

    def read(self, operand: Any, dtype: np.dtype) -> Any:
        if operand == "%smid":
            return (self.frame.constant("block") % SMS).astype(dtype)
        if operand in SPECIAL:
            if operand.startswith(("%ntid", "%nctaid", LAUNCH_CLOCK)):  # which all threads share
                self.block_record.add(operand, I64, 1)
            if operand in self.block_record.fields:
                return self.frame.constant(operand).astype(dtype)
            return self.own[operand].astype(dtype)
        if isinstance(register := getattr(operand, "register", operand), Register):
            self.variable(register)
        return reader(operand, dtype, self.program.layout.addresses)(self, None)  # type: ignore[arg-type]

    def value(self, operand: Any, dtype: np.dtype) -> Any:
        """As `read`, but an IrValue even where the operand is a constant."""
        return self.code.lift(self.read(operand, dtype))

    def base(self, address: Address) -> Any:
        is_narrow = isinstance(address.base, Register) and address.base.dtype.itemsize == 4
        return self.value(address.base, U32 if is_narrow else I64).astype(I64)

    def give_tags_to(self, registers: Iterable[Register]) -> None:
        self._tags = {register: Register(f"{register.name} tags", I64) for register in registers}

    def has_tags(self, registers: Iterable[Register]) -> bool:
        return not self._tags.keys().isdisjoint(registers)

    def tags(self, operand: Any, dtype: np.dtype) -> Any:
        """Those of the operand's bytes that a read as `dtype` takes; or None, if it is sure to be written."""
        register = getattr(operand, "register", operand)
        if not isinstance(register, Register) or register not in self._tags:
            return None
        if (tags := self.value(self._tags[register], I64)).number == 0:
            return None
        return narrowed(tags, dtype.itemsize) if dtype.itemsize < register.dtype.itemsize else tags

    def word(self, operand: Any, dtype: np.dtype) -> Word:
        return self.value(operand, dtype), self.tags(operand, dtype)

    def write(self, register: Any, value: Any, tags: Any = None) -> None:
        if register in self._tags:
            self.write(self._tags[register], self.code.lift(0 if tags is None else tags, I64))
        if register != "_":
            self.values[register.name] = value = as_held(self.code.lift(value), register.dtype)
            self.variable(register).set(value)
            if self._writes[register] == 1 and self.code.is_known_everywhere(value):
                self.values.constants[register.name] = value

    def clear(self) -> None:
        for register in sorted({CARRY, *self.program.unwritten}, key=lambda register: register.name):
            self.write(register, np.zeros(1, register.dtype), None if register is CARRY else UNWRITTEN_REGISTER)

    def keep(self, register: Register) -> None:
        for kept in filter(None, (register, self._tags.get(register))):
            self.own[kept] = self.variable(kept).get()

    def restore(self, register: Register) -> None:
        for kept in filter(None, (register, self._tags.get(register))):
            self.variable(kept).set(self.own[kept])

    # Reports

    def fail_if(self, condition: Any, explain: Explain, a: Any = 0, b: Any = 0) -> None:
        self.checks.append(explain)
        with self.code.when(condition, then=self._failed, is_rare=True):
            for variable, value in zip(self._found, (len(self.checks), *self.guilty(condition, a, b)), strict=True):
                variable.set(value)

    def guilty(self, condition: Any, *numbers: Any) -> list[Any]:
        """The first thread for which the condition holds, and its numbers."""
        lane = self.code.lift(condition, bool).first_true()
        return [self.number + lane, *(self.code.lift(number, I64).at(lane) for number in numbers)]

    def write_failure(self) -> None:
        """The code that all failed checks go to."""
        self.code.start(self._failed)
        for name, variable in zip(("fault", "fault_thread", "fault_a", "fault_b"), self._found, strict=True):
            self.frame[name] = variable.get()
        self.code.jump(self.stop)

    def remark_if(self, condition: Any, explain: Explain, a: Any = 0, b: Any = 0) -> None:
        """The thread goes on. Only the first to come here is noted."""
        name = self.block_record.add(FrameField("remark", len(self.checks)), I64, 4)
        self.checks.append(explain)
        with self.code.when(condition, is_rare=True), self.code.when(self.frame[name, 0] == 0):
            for index, value in enumerate((self.frame.constant("block") + 1, *self.guilty(condition, a, b))):
                self.frame[name, index] = value

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For code that only some paths run. The registers that it reads are read again afterwards."""
        before = dict(self.values)
        yield
        self.values.clear()
        self.values.update(before)
