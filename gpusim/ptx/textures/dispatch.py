"""Finds the object of each texture or surface instruction, checks that it suits, and writes the code for it."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ...findings import unsupported
from ..pointers import FROM_MEMORY, Pointers, PointerSource
from ..syntax import TYPES, Address, Instruction, Register, Variable, each, registers_in
from .samplers import END, GEOMETRIES, RECORD, RECORDS, Binding, Fault, Sampler
from .surfaces import access_surface
from .texels import TextureReader
from .writer import PtxWriter

SHAPE = r"(?P<geometry>[123]d|a[12]d|a?cube)"
# With how many operands each has. Those with more, such as a depth to compare with, come only from hand-written PTX.
FORMS = {
    rf"tex(\.base)?\.{SHAPE}\.v4\.[usf]32\.f32|tex\.1d\.v4\.[usf]32\.s32": 2,
    rf"tex\.level\.{SHAPE}\.v4\.[usf]32\.f32": 3,
    r"tex\.grad\.(?P<geometry>[123]d|a[12]d)\.v4\.[usf]32\.f32": 4,
    r"tld4\.[rgba]\.(?P<geometry>2d)\.v4\.[usf]32\.f32": 2,
    rf"su(ld|st)\.b\.{SHAPE}(\.c[agsv]|\.w[bt])?(\.v[24])?\.b\d+\.(trap|clamp|zero)": 2,
}
# By an instruction's geometry: how CUDA's function for it ends, and the other objects that it can use.
SUITS = {
    "linear": ("1Dfetch", ()),
    "1d": ("1D", ("row",)),
    "2d": ("2D", ("1d", "row")),
    "3d": ("3D", ()),
    "a1d": ("1DLayered", ()),
    "a2d": ("2DLayered", ()),
    "cube": ("Cubemap", ()),
    "acube": ("CubemapLayered", ()),
}
NO_OBJECT = Fault(
    "argument",
    "uses a texture or surface object that was never created, or has been destroyed. Check what the call that "
    "creates it returns, and destroy it only after its last kernel.",
)
OTHER_OBJECT = (
    "calls {function} on a {given} object. Make a {needed} object for it, with cudaCreate{made}Object: one array can "
    "have both."
)
OTHER_TYPE = {
    True: "reads floats from a texture that gives integers, and would get their bits. Name the integer type in <...>, "
    "or make the object with cudaReadModeNormalizedFloat, if its channels have 8 or 16 bits.",
    False: "reads integers from a texture that gives floats, and would get their bits. Name float in <...>, or check "
    "the channel format and the readMode with which the object was made.",
}


class WithObjects(NamedTuple):
    code: list[Instruction]
    parameters: list[Variable]
    # Where the kernel's parameters hold its handles. FROM_MEMORY is among them if it may use any object at all.
    handles: tuple[PointerSource, ...]


def with_objects(code: list[Instruction], parameters: list[Variable], binding: Binding | None) -> WithObjects:
    """With no binding, the code has no objects, and is good only for learning about the kernel."""
    geometries = {i: geometry for i in code if i.op in ("tex", "tld4", "suld", "sust") and (geometry := _geometry(i))}
    if not geometries:
        return WithObjects(code, parameters, ())
    pointers, read = Pointers(code, {p.name for p in parameters}), {r for i in code for r in i.read}
    lowered, handles = list[Instruction](), dict[PointerSource, None]()
    for instruction in code:
        if instruction in geometries:
            use = _ObjectUse(instruction, geometries[instruction], PtxWriter(instruction, lowered), read)
            source, *others = pointers.sources(use.handle) or [FROM_MEMORY]
            handles[source := FROM_MEMORY if others or source.offset < 0 else source] = None
            use.lower(source, binding or Binding())
        else:
            lowered.append(instruction)
    return WithObjects(lowered, [*parameters, Variable(RECORDS, "param", TYPES["b8"], RECORD.itemsize)], (*handles,))


def _geometry(instruction: Instruction) -> str | None:
    for form, operands in FORMS.items():
        if (found := re.fullmatch(form, instruction.name)) and len(instruction.operands) == operands:
            return found["geometry"] or "linear"
    return None


class _ObjectUse:
    def __init__(self, instruction: Instruction, geometry: str, write: PtxWriter, read: Collection[Register]) -> None:
        self.instruction, self.geometry, self.write = instruction, geometry, write
        self.is_surface, is_store = instruction.op.startswith("su"), instruction.op == "sust"
        place = instruction.operands[not is_store]
        if not (isinstance(place, Address) and isinstance(place.base, tuple) and len(place.base) == 2):
            raise unsupported("a texture that is no object, or has a separate sampler", instruction.site)
        self.handle, coordinates = place.base[0], each(place.base[1])
        self.layer: Any = coordinates[0] if geometry[0] == "a" else None
        self.coordinates = coordinates[geometry[0] == "a" :]
        self.results = [] if is_store else registers_in(instruction.operands[0])
        self.wanted = [channel for channel, result in enumerate(self.results[:4]) if result in read]

    def lower(self, source: PointerSource, binding: Binding) -> None:
        write = self.write
        for number, (given, sampler) in enumerate(binding.given):
            if given == source:
                write.record = Address(RECORDS, number * RECORD.itemsize)
                write.fail_if(write("setp.ne.u64", self.handle, write.field("handle")), NO_OBJECT)
                return self._use(sampler)
        self._search()
        sort, done = write.field("sort"), write.new_label()
        for number, sampler in enumerate(binding.sorts[:-1]):
            with write.unless(write("setp.ne.u32", sort, number)):
                self._use(sampler)
                write.emit("bra", done)
        self._use((NO_OBJECT, *binding.sorts)[-1])
        write.label(done)

    def _search(self) -> None:
        write = self.write
        write.record = Address(record := write("mov.u64", RECORDS), -RECORD.itemsize)
        write.label(again := write.new_label())
        write.emit("add.u64", record, record, RECORD.itemsize)
        write.fail_if(write("setp.eq.u32", write.field("sort"), END), NO_OBJECT)
        write.emit("bra", again, guard=write("setp.ne.u64", write.field("handle"), self.handle))

    def _use(self, sampler: Sampler | Fault) -> None:
        write, values = self.write, dict[int, Any]()
        if isinstance(sampler, Fault):
            write.fail_if(1, sampler)
        elif misuse := self._misuse(sampler):
            write.fail_if(1, misuse)
        elif self.is_surface:
            coordinates = self.coordinates[: GEOMETRIES[self.geometry][0]]
            return access_surface(write, sampler, self.instruction, coordinates, self.layer)
        else:
            values = self._read_texture(sampler) | {4: 1}  # a fifth result says that the texel is resident
        for number, result in enumerate(self.results):
            kind = "pred" if result.dtype == bool else f"b{8 * result.dtype.itemsize}"
            write.emit(f"mov.{kind}", result, values.get(number, 0))

    def _misuse(self, sampler: Sampler) -> Fault | None:
        (ending, others), start = SUITS[self.geometry], "surf" if self.is_surface else "tex"
        if sampler.is_surface != self.is_surface:
            given, needed = ("texture", "surface")[:: 1 if self.is_surface else -1]
            words = OTHER_OBJECT.format(
                function=f"a {start}{ending} function", given=given, needed=needed, made=needed.title()
            )
            return Fault("argument", words)
        has_faces = self.is_surface and self.geometry == "a2d" and "cube" in sampler.geometry  # which are its layers
        if sampler.geometry not in (self.geometry, *others) and not has_faces:
            right = SUITS.get(sampler.geometry, SUITS["2d"])[0]
            words = f"calls a {start}{ending} function on an object over {GEOMETRIES[sampler.geometry][1]}"
            return Fault("argument", f"{words}, which needs {start}{right}.")
        if not self.is_surface and (wants_floats := self.instruction.modifiers[-2] == "f32") != sampler.gives_floats:
            return Fault("argument", OTHER_TYPE[wants_floats])
        return None

    def _read_texture(self, sampler: Sampler) -> dict[int, Any]:
        instruction, axes = self.instruction, GEOMETRIES[self.geometry][0]
        if instruction.op == "tld4":
            reader = TextureReader(self.write, sampler, ["rgba".index(instruction.modifiers[0])])
            return dict(enumerate(reader.gather(self.coordinates)))
        reader = TextureReader(self.write, sampler, self.wanted)
        if self.geometry == "linear":
            return reader.fetch(self.coordinates[0])
        level = (*instruction.operands, np.float32(0))[2]
        if "grad" in instruction.modifiers:
            level = reader.level_for([each(gradient) for gradient in instruction.operands[2:]])
        return reader.sample(self.coordinates[: 3 if "cube" in self.geometry else axes], self.layer, level)
