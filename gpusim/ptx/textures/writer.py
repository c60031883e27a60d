"""Writes plain instructions in the place of one that uses a texture or a surface."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from ..syntax import TYPES, Address, Instruction, Register
from .samplers import RECORD, Fault, offset_of


class TextureUnitStep(Instruction):
    """A card does this in its texture units, so it counts as none of the kernel's arithmetic."""


@dataclass(eq=False)
class ObjectCheck(Instruction):
    """Ends the launch if its first operand is true. The other two are numbers for the {} in the fault's words."""

    fault: Fault = Fault("", "")  # noqa: RUF009


class PtxWriter:
    record = Address(None, 0)  # of the object that the code is being written for

    def __init__(self, original: Instruction, code: list[Instruction]) -> None:
        self._original, self._code = original, code
        self._names = map(f"texture#{len(code)}.{{}}".format, count())

    def emit(self, name: str, *operands: Any, guard: Register | None = None) -> None:
        (op, *modifiers), original = name.split("."), self._original
        place: Any = {"positions": original.positions, "ptx_line": original.ptx_line, "site": original.site}
        self._code.append(TextureUnitStep(op, tuple(modifiers), operands, guard, **place))

    def register(self, kind: str) -> Register:
        return Register(next(self._names), TYPES[kind])

    def __call__(self, name: str, *operands: Any) -> Register:
        """Emits an instruction with a new register for its result, and returns that."""
        kinds = [word for word in name.split(".") if word in TYPES]
        result = self.register("pred" if name.startswith("setp") else "u64" if "wide" in name else kinds[0])
        self.emit(name, result, *operands)
        return result

    def label(self, name: str) -> None:
        self._code.append(Instruction("label", operands=(name,)))

    def new_label(self) -> str:
        return next(self._names)

    @contextmanager
    def unless(self, condition: Register) -> Iterator[None]:
        self.emit("bra.predicated", skip := self.new_label(), guard=condition)
        yield
        self.label(skip)

    def fail_if(self, condition: Register | int, fault: Fault, a: Any = 0, b: Any = 0) -> None:
        self._code.append(ObjectCheck("check", operands=(condition, a, b), site=self._original.site, fault=fault))

    def field(self, name: str, index: int = 0) -> Register:
        dtype = RECORD[name].base
        place = Address(self.record.base, self.record.offset + offset_of(name) + index * dtype.itemsize)
        return self(f"ld.param.{dtype.kind}{8 * dtype.itemsize}", place)

    def clamped(self, index: Any, size: Any) -> Register:
        return self("max.s32", self("min.s32", index, self("sub.s32", size, 1)), 0)

    def address(self, offset: Any) -> Address:
        """Of a byte of the object's memory. A mad keeps the offset from being taken for another pointer."""
        return Address(self("mad.wide.u32", offset, 1, self.field("address")), 0)
