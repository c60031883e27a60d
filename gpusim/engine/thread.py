"""What the code of any instruction needs: the thread's registers, its frame, and a way to report."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..interpreter.batch import as_held
from ..interpreter.instructions import SPECIAL, reader
from ..interpreter.machine import Machine
from ..interpreter.program import Program
from ..ptx import CARRY, Address, Register
from .emitter import I64, IrFunction, IrVariable
from .frame_layout import U32, Lanes, Place, records

# Is handed a machine whose one active thread is the guilty one, and two numbers. It reports, or raises Fatal.
Explain = Callable[[Machine, int, int], object]


class RemarkField(NamedTuple):
    """The name of a remark's field in the frame. It holds 1 + the block, the thread, and the two numbers."""

    number: int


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
        self.held: dict[tuple[Hashable, int], IrVariable] = {}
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
        if operand in SPECIAL:
            if operand.startswith(("%ntid", "%nctaid")):  # which all threads share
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

    def write(self, register: Any, value: Any) -> None:
        if register != "_":
            self.values[register.name] = value = as_held(self.code.lift(value), register.dtype)
            self.variable(register).set(value)
            if self._writes[register] == 1 and self.code.is_known_everywhere(value):
                self.values.constants[register.name] = value

    def clear(self) -> None:
        for register in sorted({CARRY, *self.program.unwritten}, key=lambda register: register.name):
            self.write(register, np.zeros(1, register.dtype))

    def keep(self, register: Register) -> None:
        self.own[register] = self.variable(register).get()

    def restore(self, register: Register) -> None:
        self.variable(register).set(self.own[register])

    def held_field(self, name: Hashable, index: int = 0) -> IrVariable:
        """An item of the block's record, which is held in a variable for the round. Call this at its start."""
        self.held[name, index] = variable = self.code.variable(I64, self.frame[name, index])
        return variable

    # Reports

    def fail_if(self, condition: Any, explain: Explain, a: Any = 0, b: Any = 0) -> None:
        self.checks.append(explain)
        with self.code.when(condition, then=self._failed, is_rare=True):
            for variable, value in zip(self._found, (len(self.checks), *self._guilty(condition, a, b)), strict=True):
                variable.set(value)

    def _guilty(self, condition: Any, *numbers: Any) -> list[Any]:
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
        name = self.block_record.add(RemarkField(len(self.checks)), I64, 4)
        self.checks.append(explain)
        with self.code.when(condition, is_rare=True), self.code.when(self.frame[name, 0] == 0):
            for index, value in enumerate((self.frame.constant("block") + 1, *self._guilty(condition, a, b))):
                self.frame[name, index] = value

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For code that only some paths run. The registers that it reads are read again afterwards."""
        before = dict(self.values)
        yield
        self.values.clear()
        self.values.update(before)
