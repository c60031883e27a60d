"""The code of loads, stores and atomics, with the checks of bounds and alignment."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..findings import Fatal, Unsupported
from ..heap import SHARED_SPACING, SPACING
from ..interpreter.instructions import PRED, SPACES, atomic_of, pick, request_of
from ..interpreter.machine import Machine
from ..interpreter.requests import Request
from ..ptx import Address, Instruction, each
from .alias_sets import FLAGS, HOST, ROW, SIZE, START, STRIDE, AliasSet, Shape
from .emitter import I64, IrVariable
from .frame_layout import U32
from .raw_memory import Span
from .thread import ThreadEmitter

OffsetRequest = tuple[Request, int]  # and its offset from a base address


class FrameField(NamedTuple):
    """The name of one of an alias set's fields in the frame."""

    what: str  # its "row", or with several, their "table"; the "range" of addresses accessed; a check's "latest" one
    of: AliasSet | int


def _explain(accesses: Sequence[OffsetRequest], machine: Machine, base: int, _: int) -> None:
    """The interpreter makes the same accesses, and so finds the same fault."""
    for request, offset in accesses:
        machine.space.targets(request, machine.batch, np.array([base]) + offset)
    raise Fatal("out-of-bounds", accesses[0][0].site, "An index is so large that it reaches from one array to another.")


def _reach(request: Request) -> int:
    return (request.used[-1] + 1) * request.dtype.itemsize


class MemoryLowering:
    """Accesses in one basic block at fixed offsets from one register, as an unrolled loop has, share a single check."""

    def __init__(self, thread: ThreadEmitter, shapes: dict[AliasSet, Shape]) -> None:
        self.thread, self._shapes, self._decoder = thread, shapes, thread.program.decoder
        self.is_in_a_loop = False
        self._accesses: dict[Instruction, tuple[Request, Address, Any]] = {}
        self._groups: dict[Any, list[OffsetRequest]] = {}
        self._spans: dict[Any, Span] = {}

    def suits_a_group(self, instruction: Instruction) -> bool:
        """For a load or a store: whether all threads use one array, and one copy of it."""
        shape = self._shapes[AliasSet.of(self._request(instruction)[0])]
        return shape.is_single and "local" not in shape.spaces

    def _request(self, instruction: Instruction) -> tuple[Request, Address]:
        kind, address = (
            ("write", instruction.operands[0]) if instruction.op == "st" else ("read", instruction.operands[1])
        )
        return request_of(self._decoder, instruction, address, kind, set()), address

    def enter(self, code: Sequence[Instruction], is_in_a_loop: bool) -> None:
        self.is_in_a_loop, self._groups, self._spans = is_in_a_loop, {}, {}
        versions: dict[Any, Instruction] = {}  # the latest to write each register
        for instruction in code:
            if instruction.op in ("ld", "ldu", "st"):
                request, address = self._request(instruction)
                access = AliasSet.of(request), request.width, request.length, address.offset % request.width
                group = address.base, versions.get(address.base), access
                self._accesses[instruction] = request, address, group
                self._groups.setdefault(group, []).append((request, address.offset))
            versions |= dict.fromkeys(instruction.written, instruction)

    def span(self, request: Request, base: Any, low: int, high: Any, is_misaligned: Any, explain: Any) -> Span:
        """Checks the bytes from `base + low` up to `base + high`. `explain` is given `base` and `high`."""
        thread, code, alias_set = self.thread, self.thread.code, AliasSet.of(request)
        shape, row = self._shapes[alias_set], self._row(alias_set, base + low)
        start, size = shape.bounds or (row(START), row(SIZE))

        def count_starts() -> Any:
            """At how many bytes of the array such a span can start."""
            return code.lift(np.maximum(size - (high - low - 1), 0), np.uint64)

        is_fixed = shape.is_single and isinstance(high, int)
        starts, offset = code.once((alias_set, high - low), count_starts) if is_fixed else count_starts(), base - start
        thread.fail_if(((offset + low).view(np.uint64) >= starts) | is_misaligned, explain, base, high)
        if shape.may_change:
            lowest, highest = code.once((alias_set, "range"), partial(self._range, alias_set))
            lowest.set(np.minimum(lowest.get(), base.reduce("min") + low))
            highest.set(np.maximum(highest.get(), base.reduce("max") + high))
        if self.is_in_a_loop and "global" in shape.spaces:
            thread.frame[thread.block_record.add(FrameField("latest", len(thread.checks)), I64, 1), 0] = offset.at(0)
        host = row(HOST) + thread.number * row(STRIDE) if "local" in shape.spaces else row(HOST)
        return Span(thread, shape, base, offset, request.dtype.itemsize, host, row(FLAGS) if shape.has_flags else None)

    def _range(self, alias_set: AliasSet) -> list[IrVariable]:
        name = self.thread.block_record.add(FrameField("range", alias_set), I64, 2)
        return [self.thread.held_field(name, index) for index in range(2)]

    def checked(self, accesses: Sequence[OffsetRequest], base: Any) -> Span:
        """They all have one width, and offsets that are equally aligned."""
        request, low = accesses[0][0], min(offset for _, offset in accesses)
        high = max(offset + _reach(request) for request, offset in accesses)
        return self.span(request, base, low, high, (base + low) % request.width != 0, partial(_explain, accesses))

    def _row(self, alias_set: AliasSet, address: Any) -> Any:
        """A function that reads the row of the array in which the address lies, if it lies in any."""
        thread, code = self.thread, self.thread.code
        if self._shapes[alias_set].is_single:
            return partial(thread.frame.constant, thread.block_record.add(FrameField("row", alias_set), I64, ROW))
        table, row_bytes = thread.block_record.add(FrameField("table", alias_set), I64, 2), ROW * I64.itemsize
        found, left = (code.variable(I64, thread.frame.constant(table, index)) for index in range(2))
        with code.loop() as out:  # a binary search
            code.leave_if(left.get() <= 1, out)
            middle = found.get() + (half := left.get() >> 1) * row_bytes
            found.set(
                np.where(code.load(code.pointer(middle) + START * I64.itemsize, I64) <= address, middle, found.get())
            )
            left.set(left.get() - half)
        return lambda index: code.load(code.pointer(found.get()) + index * I64.itemsize, I64)

    def _span_of(self, instruction: Instruction) -> tuple[Request, Span, list[int]]:
        request, address, group = self._accesses[instruction]
        if group not in self._spans:
            base = self.thread.code.lift(
                self.thread.base(address), I64, 1 if request.kind == "read" else self.thread.width
            )
            self._spans[group] = self.checked(self._groups[group], base)
        return request, self._spans[group], [address.offset + index * request.dtype.itemsize for index in request.used]

    def _parameter(self, instruction: Instruction) -> list[Any] | None:
        """If it loads one of the kernel's own, which is done once for all threads."""
        (request, address, _), code = self._accesses[instruction], self.thread.code
        shape, size = self._shapes[alias_set := AliasSet.of(request)], request.dtype.itemsize
        if not (shape.bounds and shape.spaces == {"const"} and isinstance(address.base, str)):
            return None
        if "param" not in instruction.modifiers or not 0 <= address.offset <= shape.bounds[1] - request.width:
            return None
        host, offsets = self._row(alias_set, None)(HOST), range(address.offset, address.offset + request.width, size)
        return code.once(
            (alias_set, offsets, request.dtype),
            lambda: [code.load(code.pointer(host) + o, request.dtype) for o in offsets],
        )

    def load(self, instruction: Instruction) -> None:
        if (values := self._parameter(instruction)) is not None:
            for result, value in zip(each(instruction.operands[0]), values, strict=True):
                self.thread.write(result, value)
            return
        request, span, offsets = self._span_of(instruction)
        loaded = dict(zip(request.used, span.load(offsets, request.dtype), strict=True))
        for index, result in enumerate(each(instruction.operands[0])):
            self.thread.write(result, loaded.get(index, np.zeros(1, request.dtype)))

    def store(self, instruction: Instruction) -> None:
        request, span, offsets = self._span_of(instruction)
        span.store(offsets, [self.thread.value(operand, request.dtype) for operand in each(instruction.operands[1])])

    def atomic(self, instruction: Instruction) -> None:
        """A plain update will do: blocks that access the same addresses never run on two cores."""
        name, updates, request, result, target, operands = atomic_of(self._decoder, instruction)
        values = [self.thread.value(operand, request.dtype) for operand in operands]
        span = self.checked([(request, target.offset)], self.thread.base(target))
        [old] = span.load([target.offset], request.dtype, is_used=name != "exch")
        if name == "cas":
            new = np.where(old == values[0], values[1], old)
        else:
            is_shared = self.thread.base(target) < 2**32  # the optimiser drops the choice where both are alike
            new = np.where(is_shared, updates["shared"](old, *values), updates["global"](old, *values))
        span.store([target.offset], [new])
        self.thread.write(result, old)

    def copy(self, instruction: Instruction) -> None:
        """cp.async lands at once, which is one of the times at which it may."""
        if instruction.modifiers[1] not in ("ca", "cg"):
            return
        (to, source, size, *limit), thread, code = instruction.operands, self.thread, self.thread.code
        write = self._decoder.request(instruction, to, "write", "shared", U32, size // 4)
        read = self._decoder.request(instruction, source, "read", "global", U32, size // 4)
        ignores = bool(limit) and getattr(limit[0], "dtype", None) == PRED
        wanted = thread.value([*limit, size][0], PRED if ignores else U32)
        wanted = (np.where(wanted, 0, size) if ignores else np.minimum(wanted, size)).astype(I64)
        target, origin = self.checked([(write, 0)], thread.base(to) + to.offset), thread.base(source) + source.offset
        words, byte = range(0, size, 4), np.dtype(np.uint8)
        with code.when(wanted == size):
            target.store(words, self.checked([(read, 0)], origin).load(words, U32))
        with code.when(wanted != size, is_rare=True):  # the rest of the target is filled with zeros
            target.store(words, [code.lift(0, U32)] * len(words))
            with code.when(wanted > 0):
                part = self.span(read, origin, 0, wanted, origin % size != 0, partial(_explain_part, read))
                with code.each(wanted) as index:
                    target.store([index], part.load([index], byte))

    def is_in_space(self, instruction: Instruction) -> None:
        """Arrays lie far apart, and all that is in no other space counts as global."""
        (result, pointer), layout = instruction.operands, self.thread.program.layout
        space, address = pick(SPACES, "".join(instruction.modifiers)), self.thread.value(pointer, I64)
        if space is None:
            raise Unsupported
        spaces = {v.name: v.space for v in layout.variables} | {p.name: "const" for p in layout.parameters}
        near = (
            np.abs(address - layout.addresses[name]) < (SHARED_SPACING if its_own == "shared" else SPACING) // 2
            for name, its_own in spaces.items()
            if (its_own != "global" if space == "global" else its_own == space)
        )
        self.thread.write(result, reduce(np.logical_or, near, np.zeros(1, bool)) ^ (space == "global"))


def _explain_part(request: Request, machine: Machine, base: int, size: int) -> None:
    in_bytes = request._replace(dtype=np.dtype(np.uint8), length=request.width, used=tuple(range(size)))
    _explain([(in_bytes, 0)], machine, base, 0)
