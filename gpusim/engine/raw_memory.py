"""Reads and writes memory whose bounds have been checked, and keeps its record of written bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..interpreter.machine import Machine
from .alias_sets import Shape
from .emitter import I64, IrFunction, IrVariable
from .frame_layout import GROUP
from .thread import ThreadEmitter

ALL_WRITTEN = 0x0101010101010101
# What the helper for scattered addresses is handed: each lane's offset, an address to add to it, and each lane's value.
OFFSETS_AT, START_AT, VALUES_AT, PACKET_BYTES = 0, 8 * GROUP, 8 * GROUP + 8, 16 * GROUP + 8


def unwritten_read(machine: Machine, address: int, size: int) -> None:
    """Stands for that remark's explanation. Whether the value matters is for the interpreter to find out."""


class _OneAddress:
    def __init__(self, start: Any, offset: Any) -> None:
        self._code, self._pointer = start.code, start.code.pointer(start) + offset

    def load(self, further: Any, dtype: np.dtype) -> Any:
        return self._code.load(self._pointer + further, dtype)

    def store(self, further: Any, value: Any) -> None:
        self._code.store(self._pointer + further, value)


class _ManyAddresses:
    """Those of a group. They mostly lie side by side, or are all the same, and one instruction then serves them."""

    def __init__(self, thread: ThreadEmitter, start: Any, offsets: Any, itemsize: int) -> None:
        self._thread, self._start, code = thread, start, thread.code
        self._first, distances = code.pointer(start) + offsets.at(0), offsets - offsets.at(0)
        self._are_in_a_row, self._are_alike = ((distances == code.count_up(GROUP) * n).all() for n in (itemsize, 0))
        self._packet = code.scratch(PACKET_BYTES)
        code.store(self._packet + OFFSETS_AT, offsets)

    def _one_at_a_time(self, further: int, dtype: np.dtype, is_store: bool) -> None:
        code, name = self._thread.code, f"{'scatter' if is_store else 'gather'}_{dtype.itemsize}"
        if name not in self._thread.helpers:
            self._thread.helpers[name] = _helper(name, np.dtype(f"u{dtype.itemsize}"), is_store)
        code.store(self._packet + START_AT, self._start + further)
        code.run(self._thread.helpers[name], self._packet)

    def load(self, further: int, dtype: np.dtype) -> Any:
        code = self._thread.code
        result, done, cost = IrVariable(code, dtype, GROUP), code.label(), code.cost
        with code.when(self._are_in_a_row, then=done):
            result.set(code.load(self._first + further, dtype, GROUP))
        with code.when(self._are_alike, then=done):
            result.set(code.load(self._first + further, dtype))
        self._one_at_a_time(further, dtype, is_store=False)
        result.set(code.load(self._packet + VALUES_AT, dtype, GROUP))
        code.jump(done)
        code.start(done)
        code.cost = cost + 2
        return result.get()

    def store(self, further: int, value: Any) -> None:
        code = self._thread.code
        value, done = code.lift(value, value.dtype, GROUP), code.label()
        with code.when(self._are_in_a_row, then=done):
            code.store(self._first + further, value)
        code.store(self._packet + VALUES_AT, value)
        self._one_at_a_time(further, value.dtype, is_store=True)
        code.jump(done)
        code.start(done)


def _helper(name: str, dtype: np.dtype, is_store: bool) -> IrFunction:
    code = IrFunction(name)
    start = code.pointer(code.load(code.argument + START_AT, I64))
    for lane in range(GROUP):
        in_memory = start + code.load(code.argument + OFFSETS_AT + lane * I64.itemsize, I64)
        source, target = (code.argument + VALUES_AT + lane * dtype.itemsize, in_memory)[:: 1 if is_store else -1]
        code.store(target, code.load(source, dtype))
    return code


class Span:
    """Its loads and stores are at offsets from a base address."""

    def __init__(
        self, thread: ThreadEmitter, shape: Shape, base: Any, offset: Any, itemsize: int, host: Any, flags: Any
    ) -> None:
        """`offset` is that of `base` in its array, whose bytes are at `host`, and its record of them at `flags`."""
        self._thread, self._shape, self._base = thread, shape, base

        def addresses(start: Any) -> Any:
            return _OneAddress(start, offset) if offset.lanes == 1 else _ManyAddresses(thread, start, offset, itemsize)

        self._data = addresses(host)
        if shape.has_flags:
            self._flags, self._has_flags = addresses(flags), shape.is_single or flags != 0

    def load(self, offsets: Sequence[Any], dtype: np.dtype, is_used: bool = True) -> list[Any]:
        thread, code, bits = self._thread, self._thread.code, np.dtype(f"u{dtype.itemsize}")
        if self._shape.has_flags and is_used:
            with code.when(self._has_flags):
                for offset in offsets:
                    is_unwritten = self._flags.load(offset, bits) != code.lift(ALL_WRITTEN, bits)
                    thread.remark_if(is_unwritten, unwritten_read, self._base + offset, dtype.itemsize)
        return [self._data.load(offset, dtype) for offset in offsets]

    def store(self, offsets: Sequence[Any], values: Sequence[Any]) -> None:
        thread, code = self._thread, self._thread.code
        words = [value.view(f"u{value.itemsize}") for value in values]
        for offset, word in zip(offsets, words, strict=True):
            if thread.program.waits.carried and self._shape.spaces != {"local"}:
                thread.frame["changes"] += self._data.load(offset, word.dtype) != word
            self._data.store(offset, word)
        if self._shape.has_flags:
            with code.when(self._has_flags):
                for offset, word in zip(offsets, words, strict=True):
                    self._flags.store(offset, code.lift(ALL_WRITTEN, word.dtype))
