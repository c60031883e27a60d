"""Runs blocks of a launch again, a line at a time, on a copy of the memory that it started with."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..engine import run_first_blocks
from ..errors import UserError
from ..findings import Fatal, Stopped
from ..geometry import number_of
from ..heap import Array, base_of
from ..interpreter import Replay, Run
from ..interpreter.batch import BlockBatch
from ..interpreter.budget import MAX_WORK, TooLarge, WorkMeter
from ..interpreter.interpreting import batch_size, pass_grid_barrier
from ..interpreter.machine import Machine
from ..interpreter.observers import Observer
from ..interpreter.regions import Region
from ..interpreter.scheduler import Scheduler
from ..interpreter.tags import Word
from ..ptx import Instruction
from .stops import Stop, build_for

FAULTS = Fatal, Stopped


class Unreadable(UserError):
    """An expression has no value here, and the message says why."""


def checked_number(what: str, index: Any, extent: tuple[int, ...]) -> int:
    """Of a block or a thread. A plain number counts with x fastest."""
    parts = tuple(index) if isinstance(index, tuple | list) else (index,)
    if not (0 < len(parts) <= 3 and all(isinstance(part, int | np.integer) for part in parts)):
        raise TypeError(f"{what} takes a number, or a tuple such as (x, y), not {index!r:.40}.")
    limits = extent if isinstance(index, tuple | list) else (int(np.prod(extent)),)
    if not all(0 <= part < limit for part, limit in zip(parts, limits, strict=False)):
        size = " by ".join(map(str, extent[: max([1] + [n for n, side in enumerate(extent, 1) if side > 1])]))
        raise UserError(f"There is no {what} {index}. This launch has {size}, and they are counted from 0, x first.")
    return number_of(tuple(map(int, parts)), extent)


class Assigned:
    """What a variable was last given, in each thread."""

    def __init__(self, size: int) -> None:
        self.layouts: list[Any] = []
        self.layout = np.full(size, -1)  # which of those it has; -1 where it has no value
        self.words = np.zeros((0, size), np.uint64)


class Halt(NamedTuple):
    """Threads that are about to go on from one stop."""

    pc: int
    stop: Stop
    slots: Array
    moved: Array  # those that were last seen elsewhere, if only in a function that this line called
    new: Array  # those that are starting the line


class Rerun:
    """One more run of a launch."""

    def __init__(self, replay: Replay) -> None:
        if not replay.is_kept:
            raise UserError(
                f"The arrays of {replay.kernel} take {replay.nbytes / 2**30:.1f} GiB, and there was too little free "
                "memory to keep a copy of them. Use a smaller problem."
            )
        self.replay, self.build, self.geometry = replay, build_for(replay), replay.geometry
        self.space, self._arrays = replay.memory_for(self.build.program)
        program = self.build.program
        self.batch_size = self.geometry.blocks if program.grid_barriers else batch_size(program, self.geometry)
        self.work = WorkMeter(self.build.program.basic_blocks, MAX_WORK / 2, lambda finished: None)
        self.work.allowance = np.inf

    def start(self, blocks: Sequence[int], *observers: Observer) -> "Stepping":
        return Stepping(self, blocks, observers)

    def start_with(self, block: int, *observers: Observer) -> "Stepping":
        """Alone, unless it can learn what other blocks have done. Then earlier ones come first, or run beside it."""
        program, geometry = self.replay.program, self.geometry
        if not program.grid_barriers and not any(
            (request.acquires or request.is_volatile) and request.space != "shared" for request in program.requests
        ):
            return self.start([block], *observers)
        first = block - block % self.batch_size
        if first:
            space = self.replay.space_in(self._arrays, program)
            with self.limited(), suppress(*FAULTS):  # a GPU may have started this block before that one's fault
                run_first_blocks(program, Run(self.replay.kernel, geometry), space, first)
        return self.start(range(first, min(first + self.batch_size, geometry.blocks)), *observers)

    def batches(self, *observers: Observer) -> Iterator["Stepping"]:
        """The whole launch. Each must be run to its end before the next is taken."""
        for first in range(0, self.geometry.blocks, self.batch_size):
            yield self.start(range(first, min(first + self.batch_size, self.geometry.blocks)), *observers)

    @contextmanager
    def limited(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except TooLarge:
            raise UserError(
                f"Following {self.replay.kernel} this far would take over a minute. Name one block, or use a smaller "
                "problem."
            ) from None


class Stepping(Observer):
    """Blocks whose threads all stand at the start of a line, or wait for others."""

    spaces = ()

    def __init__(self, rerun: Rerun, blocks: Sequence[int], observers: Sequence[Observer]) -> None:
        self.rerun, self.build, self.space, self.geometry = rerun, rerun.build, rerun.space, rerun.geometry
        self.batch = BlockBatch(self.geometry, np.array(blocks), 0, self.build.program.unwritten)
        self.run = Run(rerun.replay.kernel, self.geometry)
        self.assigned: dict[Hashable, Assigned] = {}
        self.last = np.full(self.batch.size, -1)  # the stop that each thread has last gone on from
        self._places = cache(lambda pc: self.build.stops[pc].place if pc >= 0 else ())
        machine = Machine(self.run, self.space, [self, *observers])
        for observer in machine.observers:
            observer.started(self.batch)
        self._scheduler = Scheduler(machine, self.batch, rerun.work)
        self.stopped = self._scheduler.queues.stopped
        with rerun.limited():
            self._scheduler.resume()

    def slot_of(self, block: int, thread: int) -> int | None:
        found = np.flatnonzero(self.batch.blocks == block)
        return int(found[0]) * self.geometry.slots + thread if found.size else None

    def positions(self) -> Array:
        """For each thread, the stop where it stands, or else the last in the line where it waits or has ended."""
        found = self.last.copy()
        for pc, slots in self.stopped.items():
            found[slots] = pc
        return found

    def stop_of(self, slot: int) -> Stop | None:
        return self.build.stops.get(int(self.positions()[slot]))

    def next_arrival(self, among: range | None = None) -> Halt | None:
        """The earliest code goes first, so that threads which have parted meet again. `among` holds slots."""
        queues = self._scheduler.queues
        while not self.stopped and (queues.parked or queues.for_grid) and among is None:
            if not queues.parked:
                pass_grid_barrier(self._scheduler.machine, [self._scheduler], self.batch.blocks.tolist())
            elif self._scheduler.is_stuck:
                pc, slots = min(self._scheduler.queues.parked.items())
                raise self._scheduler.deadlock(pc, slots[0], slots.size, 0)
            with self.rerun.limited():
                self._scheduler.resume()
        for pc, slots in sorted(self.stopped.items()):
            if (slots := slots if among is None else slots[(slots >= among.start) & (slots < among.stop)]).size:
                here, before = self._places(pc), self.last[slots]
                places = {last: self._places(last) for last in np.unique(before).tolist()}
                moved = slots[np.isin(before, [last for last, place in places.items() if place != here])]
                new = slots[np.isin(before, [last for last, place in places.items() if place[: len(here)] != here])]
                return Halt(pc, self.build.stops[pc], slots, moved, new)
        return None

    def go_on(self, arrival: Halt) -> None:
        """Raises one of FAULTS."""
        self.last[arrival.slots] = arrival.pc
        with self.rerun.limited():
            self._scheduler.release(arrival.pc, arrival.slots)

    def __iter__(self) -> Iterator[Halt]:
        while arrival := self.next_arrival():
            yield arrival
            self.go_on(arrival)

    def noted(self, note: Instruction, batch: BlockBatch, words: list[Word]) -> None:
        if note not in self.build.assignments:
            return
        key, layout = self.build.assignments[note]
        variable = self.assigned.get(key) or self.assigned.setdefault(key, Assigned(batch.size))
        if layout not in variable.layouts:
            variable.layouts.append(layout)
        if len(words) > len(variable.words):
            variable.words = np.pad(variable.words, ((0, len(words) - len(variable.words)), (0, 0)))
        variable.layout[batch.slots] = variable.layouts.index(layout) if words or layout else -1
        for row, (values, tags) in zip(variable.words, words, strict=False):
            row[batch.slots] = values.view(f"u{values.itemsize}")
            if tags is not None and layout is None and not values.any():  # a register that nothing has written
                variable.layout[batch.slots[tags != 0]] = -1

    def region_at(self, address: int) -> Region | None:
        return self.space.array_at(address) if 0 < address < 2**63 else None

    def bytes_of(self, region: Region, slot: int) -> tuple[Array, Array | None]:
        """The thread's own copy of a region, and which of those bytes have been written."""
        buffer, start = self.batch.buffer_of(region), self._copy_start(region, slot)
        own = slice(start, start + region.start + region.size)
        return buffer.data[own], None if buffer.written is None else buffer.written[own]

    def _copy_start(self, region: Region, slots: Any) -> Any:
        return region.stride * {"local": slots, "shared": self.batch.local_block[slots]}.get(region.space, 0)

    def read(self, addresses: Array, slots: Array, size: int) -> tuple[Array, Array]:
        """For each thread a row of bytes, and which of them have been written."""
        raw, known = np.zeros((slots.size, size), np.uint8), np.ones((slots.size, size), bool)
        for base in np.unique(bases := base_of(addresses)).tolist():
            region, offsets = self.region_at(base), addresses[ours := bases == base] - base
            end = region.start + region.size if region else 0
            if (outside := (offsets < 0) | (offsets + size > end)).any() or not region:
                offset = int(offsets[outside.argmax()])
                why = f", which is outside {region.label.name}" if region else ""
                raise Unreadable(f"Cannot access memory at address {(base + offset) % 2**64:#x}{why}.")
            buffer = self.batch.buffer_of(region)
            places = (offsets + self._copy_start(region, slots[ours]))[:, None] + np.arange(size)
            raw[ours], known[ours] = buffer.data[places], True if buffer.written is None else buffer.written[places]
        return raw, known
