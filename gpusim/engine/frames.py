"""A frame as Python sees it: it fills one in, runs it for a slice, and puts what stopped it into words."""

import ctypes
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..geometry import WARP
from ..heap import Array, Buffer
from ..interpreter.addressing import AddressSpace
from ..interpreter.batch import BlockBatch
from ..interpreter.instructions import MAX_PRINTED, SPECIAL
from ..interpreter.machine import Machine
from ..interpreter.regions import Region
from ..interpreter.run import Run
from ..interpreter.scheduler import divergence
from ..ptx import Register
from . import jit, rounds
from .alias_sets import ROW, AliasSets
from .emitter import I64
from .frame_layout import BLOCK_FIELDS, RESUME, WAIT, WARP_BYTES, Wait
from .loads_and_stores import FrameField
from .raw_memory import unwritten_read
from .thread import RemarkField
from .translation import Translation

Print = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
CACHE_LINE = 64


class CompiledLaunch(NamedTuple):
    """What the frames of one launch share."""

    translation: Translation
    machine_code: jit.HostCode
    alias_sets: AliasSets
    space: AddressSpace
    run: Run


@cache
def shared_machine_code() -> jit.HostCode:
    return jit.HostCode(rounds.text(), "run_blocks")


def _aligned(nbytes: int) -> Array:
    memory = np.zeros(nbytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes]


class Frame:
    def __init__(self, launch: CompiledLaunch) -> None:
        self.launch, thread, geometry = launch, launch.translation.thread, launch.run.geometry
        self._block_fields, self._warp_fields = thread.block_record.fields, thread.warp_record.fields
        self._record = _aligned(thread.block_record.size).view(I64)
        self._warps = _aligned(geometry.slots // WARP * thread.warp_record.size).reshape(geometry.slots // WARP, -1)
        self._lay_out_private_memory()
        self._error: BaseException | None = None
        self._run_blocks = jit.Function(shared_machine_code().address)
        self._print = Print(self._print_for) if launch.translation.opcodes.prints else None
        offered, agreed = (self._warp_fields[name].offset for name in ("offered", "agreed"))
        settings = {
            "grid_x": geometry.grid[0],
            "grid_y": geometry.grid[1],
            "threads": geometry.threads,
            "warps": len(self._warps),
            "warps_at": self._warps.ctypes.data,
            "warp_bytes": thread.warp_record.size,
            "print": ctypes.cast(self._print, ctypes.c_void_p).value if self._print else 0,
            "private_at": self._private.ctypes.data,
            "private_bytes": self._private.size,
            "offered_at": offered,
            "agreed_at": agreed,
            "exchange_bytes": agreed - offered,
        }
        for name, value in settings.items():
            self[name] = value
        self._pointed_to: list[Array | None] = []  # which must last as long as the frame
        for name in self._named(FrameField):
            self._describe(name)
        batch = BlockBatch(geometry, np.zeros(1, int), 0, set())
        self._lanes("first_state")[...] = np.where(batch.alive, 0, int(Wait.EXITED)).reshape(-1, WARP)
        for special in SPECIAL.keys() & self._warp_fields.keys():
            self._lanes(special)[...] = np.resize(SPECIAL[special](batch), batch.size).astype(int).reshape(-1, WARP)
        for special in (SPECIAL.keys() & self._block_fields.keys()) - set(BLOCK_FIELDS):
            self[special] = SPECIAL[special](batch)[0]
        self._ranges = [self.field(name) for name in self._named(FrameField, "range")]
        self._latest = [self._block_fields[name].offset // I64.itemsize for name in self._named(FrameField, "latest")]

    def _lay_out_private_memory(self) -> None:
        threads, regions = self.launch.run.geometry.slots, self.launch.space.private
        sizes = [region.stride * (threads if region.space == "local" else 1) for region in regions]
        self._private = _aligned(-(-sum(sizes) // WARP_BYTES) * WARP_BYTES)
        self._copies = dict(zip(regions, np.split(self._private, np.cumsum(sizes, dtype=int)), strict=False))

    def _row(self, region: Region) -> list[int]:
        buffer, stride = region.buffer, region.stride * (region.space == "local")
        data, written = (buffer.data, buffer.written) if buffer else (self._copies[region], None)
        self._pointed_to += [data, written]
        flags = 0 if written is None else written.ctypes.data + region.start
        return [region.base + region.start, region.size, data.ctypes.data + region.start, flags, stride]

    def _describe(self, name: FrameField) -> None:
        if name.what == "range":
            self.field(name)[:] = np.iinfo(I64).max, 0
        elif not isinstance(name.of, int):
            table = np.array([self._row(region) for region in self.launch.alias_sets.regions[name.of]] or [[0] * ROW])
            self._pointed_to.append(table)
            self.field(name)[:] = table[0] if name.what == "row" else (table.ctypes.data, len(table))

    # Fields

    def field(self, name: Hashable) -> Array:
        offset, _, count = self._block_fields[name]
        return self._record[offset // I64.itemsize :][:count]

    def __getitem__(self, name: str) -> int:
        return self._record.item(self._block_fields[name].offset // I64.itemsize)

    def __setitem__(self, name: str, value: Any) -> None:
        self._record[self._block_fields[name].offset // I64.itemsize] = value

    def _lanes(self, name: Hashable, warps: Array | None = None) -> Array:
        offset, dtype, count = self._warp_fields[name]
        return (self._warps if warps is None else warps)[:, offset : offset + count * dtype.itemsize].view(dtype)

    def _named(self, kind: type, what: str = "") -> list[Any]:
        return [name for name in self._block_fields if isinstance(name, kind) and what in ("", name[0])]  # type: ignore[index]

    @property
    def visits(self) -> Array:
        """For each basic block, how many times a thread has run it."""
        return self.field("visits")[self.launch.translation.counted_at]

    @property
    def latest_offsets(self) -> Array:
        """Those of the latest access that each instruction in a loop made to global memory."""
        return self._record[self._latest]

    @property
    def ranges(self) -> list[list[int]]:
        """Of the addresses that it has accessed, in the arrays that the kernel can write."""
        return [pair for field in self._ranges if (pair := field.tolist())[1]]

    @property
    def waits(self) -> Array:
        return WAIT.of(self._lanes("state").ravel())

    # Running

    def run(self, blocks: range, work: int) -> int:
        """Go on for a slice of about this much work, starting any of `blocks`. Returns the first not started."""
        self["next_block"], self["end_block"], self["spent"], self["slice"] = blocks.start, blocks.stop, 0, work
        self["run_threads"] = self.launch.machine_code.address
        self._run_blocks(self._record.ctypes.data)
        if self._error:
            raise self._error
        return self["next_block"]

    def _machine(self, block: int, thread: int) -> Machine:
        """The interpreter's, for one thread, on this frame's memory."""
        machine = Machine(self.launch.run, self.launch.space, [])
        machine.batch = BlockBatch(self.launch.run.geometry, np.array([block]), 0, set())
        machine.batch.buffers = _buffers(self._copies)
        machine.batch.select(np.array([thread]))
        return machine

    def _print_for(self, number: int, thread: int) -> None:
        try:
            self.launch.translation.opcodes.prints[number](self._machine(self["block"], thread))
        except BaseException as error:  # which cannot pass through machine code
            self._error, self["slice"] = error, 0
        if self._error or len(self.launch.run.output) > MAX_PRINTED:
            self["print"] = 0

    @property
    def has_failed(self) -> bool:
        return bool(self["fault"] or self["is_stuck"])

    def report(self) -> list[tuple[int, int, int, int]]:
        """Raises Fatal if it has failed. Returns the block, check, address and size of some unwritten reads."""
        unwritten, checks = [], self.launch.translation.thread.checks
        for name in self._named(RemarkField):
            after_block, thread, a, b = self.field(name).tolist()
            if after_block and checks[name.number] is unwritten_read:
                unwritten.append((after_block - 1, name.number, a, b))
            elif after_block:
                checks[name.number](self._machine(after_block - 1, thread), a, b)
        if self["is_stuck"]:
            raise self._divergence()
        if self["fault"]:
            checks[self["fault"] - 1](
                self._machine(self["block"], self["fault_thread"]), self["fault_a"], self["fault_b"]
            )
            raise AssertionError("The engine found a fault, and the interpreter none.")
        return unwritten

    def _divergence(self) -> Exception:
        states, waits = self._lanes("state").ravel(), self.waits
        is_waiting, pcs = waits != Wait.EXITED, RESUME.of(states).astype(int) - 1
        for_a_warp = is_waiting & (waits != Wait.BARRIER)
        first = int(np.where(for_a_warp if for_a_warp.any() else is_waiting, pcs, np.inf).argmin())
        in_its_group = np.arange(pcs.size) // WARP == first // WARP if for_a_warp.any() else True
        other = int(np.argmax(is_waiting & in_its_group & (pcs != pcs[first])))
        basic_blocks, batch = self.launch.translation.program.basic_blocks, self._machine(self["block"], 0).batch
        return divergence(basic_blocks, batch, (pcs[first], first), (pcs[other], other))

    def snapshot(self) -> "BlockSnapshot":
        warps = self._warps.copy()
        states = self._lanes("state" if self["is_running"] else "first_state", warps)
        registers = {name.name: self._lanes(name, warps) for name in self._warp_fields if isinstance(name, Register)}
        private = {region: data.copy() for region, data in self._copies.items()}
        return BlockSnapshot(self.launch, states, registers, private)


def _buffers(copies: dict[Region, Array]) -> dict[Region, Buffer]:
    buffers = {region: Buffer(0, is_written=True) for region in copies}
    for region, buffer in buffers.items():
        buffer.data = copies[region]
    return buffers


class BlockSnapshot(NamedTuple):
    """A copy of the launch's first block between two slices."""

    launch: CompiledLaunch
    states: Array  # with a row for each warp, as each register has
    registers: dict[str, Array]
    private: dict[Region, Array]

    def resumed(self) -> tuple[BlockBatch, dict[int, Array]]:
        """For the interpreter: the block, and the threads that stand at each basic block."""
        geometry, program, states = self.launch.run.geometry, self.launch.translation.program, self.states.ravel()
        batch = BlockBatch(geometry, np.zeros(1, int), 0, program.unwritten)
        batch.values |= {name: lanes.flatten() for name, lanes in self.registers.items()}
        batch.tags, batch.buffers, batch.alive = {}, _buffers(self.private), WAIT.of(states) != Wait.EXITED
        batch.living, pcs = int(batch.alive.sum()), np.maximum(RESUME.of(states).astype(int) - 1, 0)
        return batch, {pc: np.flatnonzero(batch.alive & (pcs == pc)) for pc in set(pcs[batch.alive].tolist())}
