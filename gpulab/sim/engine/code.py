"""Writes the text of one LLVM function: its memory accesses, calls and control flow."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .values import BOOL, Value, type_of

I64 = np.dtype(np.int64)
RARELY = '!prof !{!"branch_weights", i32 1, i32 2000}'


class Variable:
    """A value that can change. LLVM keeps it in a register."""

    def __init__(self, code: "Code", dtype: DTypeLike, lanes: int = 1) -> None:
        self.code, self.dtype, self.lanes = code, np.dtype(dtype), lanes
        self._type = type_of(self.dtype, lanes)
        self._place = f"{self._type}* {code.reserve(self._type)}"

    def get(self) -> Any:
        return self.code.compute(self.dtype, f"load {self._type}, {self._place}", self.lanes, cost=0)

    def set(self, value: Any) -> None:
        self.code.do(f"store {self.code.lift(value, self.dtype, self.lanes)}, {self._place}", cost=0)


class Code:
    """The function takes one address, as an integer, and returns nothing. `cost` counts its instructions so far."""

    def __init__(self, name: str) -> None:
        self.name, self.cost = name, 0
        self.argument: Any = Value(self, I64, "%argument")
        self._numbers, self._reserved, self._lines = count(), list[str](), list[str]()
        self._at_start: dict[Hashable, Any] = {}
        self._declared: dict[str, str] = {}

    def module(self, *helpers: "Code") -> str:
        """The text of a module with this function and those that it calls."""
        parts = [self, *helpers]
        declared = {name: text for part in parts for name, text in part._declared.items()}
        lines = [text for name, text in declared.items() if name not in (part.name for part in parts)]
        for part in parts:
            lines += [f"define void @{part.name}(i64 %argument) noinline nounwind {{", *part._reserved, *part._lines]
            lines += ["ret void", "}"]
        return "\n".join(lines)

    # Values

    def do(self, text: str, cost: int = 1) -> None:
        self._lines.append(text)
        self.cost += cost

    def compute(self, dtype: np.dtype, text: str, lanes: int = 1, cost: int = 1) -> Any:
        self.do(f"%v{(number := next(self._numbers))} = {text}", cost)
        return Value(self, dtype, f"%v{number}", lanes)

    def lift(self, value: Any, dtype: DTypeLike = None, lanes: int = 1) -> Any:
        """A Value of this type, from another or from a constant."""
        to = value.dtype if dtype is None else np.dtype(dtype)
        if not isinstance(value, Value):
            bits = np.asarray(value).astype(to).reshape(1).view(f"i{to.itemsize}")[0]
            is_float = to.kind == "f" and to.itemsize > 2
            value = Value(self, to, f"bitcast (i{8 * to.itemsize} {bits} to {type_of(to)})" if is_float else str(bits))
        value = value.astype(to)
        if value.lanes == lanes:
            return value
        first = self.compute(to, f"insertelement {type_of(to, lanes)} undef, {value}, i32 0", lanes)
        return self.compute(to, f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer", lanes)

    def reserve(self, what: str) -> str:
        self._reserved.append(f"%v{(number := next(self._numbers))} = alloca {what}")
        return f"%v{number}"

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """A value that is worked out at the function's start, since it is the same wherever it is used."""
        if key not in self._at_start:
            later, self._lines, cost = self._lines, self._reserved, self.cost
            self._at_start[key] = make()
            self._lines, self.cost = later, cost
        return self._at_start[key]

    def variable(self, dtype: DTypeLike, first: Any, lanes: int = 1) -> Variable:
        variable = Variable(self, dtype, lanes)
        variable.set(first)
        return variable

    def scratch(self, nbytes: int) -> Any:
        """The address of memory that lasts for one call."""
        return self.compute(I64, f"ptrtoint [{nbytes} x i8]* {self.reserve(f'[{nbytes} x i8], align 64')} to i64")

    # Memory. Pointers are spelt with their types, which old versions of LLVM need and new ones still read.

    def _pointer(self, address: Value, to: str) -> str:
        return f"{to}* {self.compute(I64, f'inttoptr {address} to {to}*', cost=0).name}"

    def load(self, address: Value, dtype: np.dtype, lanes: int = 1) -> Any:
        if dtype == BOOL:
            return self.load(address, np.dtype(np.uint8), lanes) != 0
        kind = type_of(dtype, lanes)
        return self.compute(dtype, f"load {kind}, {self._pointer(address, kind)}, align 1", lanes)

    def store(self, address: Value, value: Value) -> None:
        value = value.astype(np.uint8) if value.dtype == BOOL else value
        self.do(f"store {value}, {self._pointer(address, value.type)}, align 1")

    def call(self, name: str, gives: np.dtype | None, *arguments: Value, lanes: int = 1, cost: int = 1) -> Any:
        returns = "void" if gives is None else type_of(gives, lanes)
        self._declared[name] = f"declare {returns} @{name}({', '.join(a.type for a in arguments)})"
        text = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        return self.do(text, cost) if gives is None else self.compute(gives, text, lanes, cost)

    def call_at(self, address: Value, *arguments: Value, cost: int = 1) -> None:
        pointer = self._pointer(address, f"void ({', '.join(a.type for a in arguments)})").rpartition(" ")[2]
        self.do(f"call void {pointer}({', '.join(map(str, arguments))})", cost)

    # Control flow. After `jump`, `branch` or `switch`, the next thing must be `start`.

    def label(self) -> str:
        return f"l{next(self._numbers)}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}", cost=0)

    def branch(self, condition: Any, yes: str, no: str, is_rare: bool = False) -> None:
        self.do(f"br {self.lift(condition, BOOL)}, label %{yes}, label %{no}" + f", {RARELY}" * is_rare)

    def switch(self, value: Value, cases: dict[int, str], otherwise: str) -> None:
        listed = " ".join(f"{value.type} {number}, label %{label}" for number, label in cases.items())
        self.do(f"switch {value}, label %{otherwise} [{listed}]")

    @contextmanager
    def when(self, condition: Any, then: str = "", is_rare: bool = False) -> Iterator[None]:
        """`then` is where to go after the body, if not on. A rare body adds nothing to the cost."""
        body, after = self.label(), self.label()
        self.branch(condition, body, after, is_rare)
        cost = self.cost
        self.start(body)
        yield
        self.jump(then or after)
        self.start(after)
        self.cost = cost if is_rare else self.cost

    def leave_if(self, condition: Any, to: str, is_rare: bool = False) -> None:
        with self.when(condition, to, is_rare):
            pass

    @contextmanager
    def loop(self) -> Iterator[str]:
        """Gives the label that leaves it."""
        again, out = self.label(), self.label()
        self.jump(again)
        self.start(again)
        yield out
        self.jump(again)
        self.start(out)

    @contextmanager
    def each(self, stop: Any, step: Any = 1) -> Iterator[Any]:
        """As `for index in range(0, stop, step)`."""
        variable = self.variable(I64, 0)
        with self.loop() as out:
            self.leave_if((index := variable.get()) >= stop, out)
            yield index
            variable.set(index + step)
