"""The named barriers and mbarriers of a batch's blocks. ptx/synchronising.py says what threads can ask of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..findings import Fatal
from ..geometry import WARP
from ..heap import Array
from ..ptx.synchronising import MOST_ARRIVALS, NAMED_BARRIERS, PRESENT_SHIFT, WHOLE_BLOCK, Action, action_of
from .barrier_faults import FAILED_TESTS, BarrierUse, Misuse, misused, waiting_for_ever
from .batch import BlockBatch
from .machine import Machine
from .program import DecodedBasicBlock

SERVED = -1  # in the place of an action


@dataclass(eq=False)
class BarrierState:
    """A named barrier has a new one each time that it is used."""

    expected: int
    arrived: int = 0
    dropped: int = 0  # in this phase
    phase: int = 0
    tally: int = 0  # the answer, at a named barrier
    waiting: list[Array] = field(default_factory=list)  # slots, at a named barrier
    attached: list[tuple[Array, int]] = field(default_factory=list)  # slots, and the copies started by then
    landing: list[tuple[Array, int]] = field(default_factory=list)  # the same, of phases that are complete


class BarrierUnit:
    def __init__(self, machine: Machine, batch: BlockBatch, basic_blocks: list[DecodedBasicBlock]) -> None:
        self.machine, self.batch, self._basic_blocks = machine, batch, basic_blocks
        self._pcs, self._actions, self._places, self._values, self._flags = np.full((5, batch.size), SERVED)
        self._barriers: dict[tuple[int, int], BarrierState] = {}  # by block and place
        self._failed_tests = Counter[int]()  # by block
        batch.answers, batch.copies_due = np.zeros(batch.size, np.uint32), np.zeros(batch.size, np.int64)

    def ask(self, pc: int, slots: Array) -> None:
        basic_block = self._basic_blocks[pc]
        self.batch.select(slots)
        self._pcs[slots], self._actions[slots] = pc, action_of(basic_block.code[0])
        for column, read in zip((self._places, self._values, self._flags), basic_block.asks, strict=True):
            column[slots] = read(self.machine)

    def is_served(self, slots: Array) -> Array:
        return self._actions[slots] == SERVED

    def serve(self, slots: Array) -> None:
        """As many of these threads as can be."""
        slots = np.sort(slots)
        actions = self._actions[slots]
        for key, group in self._grouped(slots[actions < Action.TEST]):
            self._change(key, group)
        for key, group in self._grouped(slots[actions == Action.TEST]):
            self._test(self._mbarrier(key, group[0]), group)
        named = slots[(actions == Action.NAMED_ARRIVE) | (actions == Action.NAMED_SYNC)]
        alive = self.batch.alive.reshape(-1, WARP).sum(axis=1)
        for warp in np.flatnonzero((np.bincount(named // WARP, minlength=alive.size) == alive) & (alive > 0)):
            self._count_warp(named[slice(*np.searchsorted(named, [warp * WARP, (warp + 1) * WARP]))])
        threads = WARP * np.count_nonzero(alive.reshape(self.batch.blocks.size, -1), axis=1)
        for key, barrier in list(self._barriers.items()):
            if key[1] < NAMED_BARRIERS and barrier.expected == WHOLE_BLOCK and barrier.arrived >= threads[key[0]]:
                self._open(key)

    def give_up(self, slots: Array) -> None:
        """Nothing else can run in the blocks of these threads. Their tests fail, and any other wait is for ever."""
        blocks, slots = self.batch.local_block, np.sort(slots)
        testing = slots[self._actions[slots] == Action.TEST]
        if (stuck := slots[~np.isin(blocks[slots], blocks[testing])]).size:
            slot = stuck[self._actions[stuck].argmin()]
            raise self._misused(waiting_for_ever(self._actions[slot]), slot)
        for block, first in zip(*np.unique(blocks[testing], return_index=True), strict=True):
            self._failed_tests[block] += 1
            if self._failed_tests[block] > FAILED_TESTS:
                raise self._misused(Misuse.NEVER_COMPLETES, testing[first])
        self._answer(testing, 0)

    def _grouped(self, slots: Array) -> Iterator[tuple[tuple[int, int], Array]]:
        """Those that ask the same of one barrier."""
        keys = (self._actions[slots] << 48) + (self.batch.local_block[slots] << 32) + self._places[slots]
        order = np.argsort(keys, kind="stable")
        for group in np.split(slots[order], np.flatnonzero(np.diff(keys[order])) + 1) if slots.size else ():
            yield self._key(group[0]), group

    def _key(self, slot: int) -> tuple[int, int]:
        return int(self.batch.local_block[slot]), int(self._places[slot])

    def _answer(self, slots: Array, answers: Array | int) -> None:
        self.batch.answers[slots], self._actions[slots] = answers, SERVED

    def _misused(self, misuse: Misuse, slot: int) -> Fatal:
        batch, barrier = self.batch, self._barriers.get(self._key(slot), BarrierState(0))
        who = batch.block[slot], batch.thread[slot], self._basic_blocks[self._pcs[slot]].code[0].site
        asked = int(self._places[slot]), int(self._values[slot])
        use = BarrierUse(*who, *asked, barrier.expected, barrier.arrived, barrier.phase)
        return misused(misuse, use, batch.geometry, self.machine.space)

    def _arriving(self, barrier: BarrierState, slots: Array, count: int) -> None:
        barrier.arrived += count
        self.machine.changes += 1  # so a loop that arrives is not stuck
        self._failed_tests[self.batch.local_block[slots[0]]] = 0
        for observer in self.machine.observers:
            observer.arrived(self.batch, barrier, slots)

    # mbarriers

    def _mbarrier(self, key: tuple[int, int], slot: int) -> BarrierState:
        if key not in self._barriers:
            raise self._misused(Misuse.NOT_INITIALISED, slot)
        return self._barriers[key]

    def _change(self, key: tuple[int, int], slots: Array) -> None:
        action, last = self._actions[slots[0]], slots[-1]
        if action == Action.INIT:
            if not 1 <= self._values[last] <= MOST_ARRIVALS:
                raise self._misused(Misuse.BAD_COUNT, last)
            self._barriers[key] = BarrierState(int(self._values[last]))
        elif action == Action.INVALIDATE:
            self._barriers.pop(key, None)
        else:
            while slots.size:
                slots = self._arrive(self._mbarrier(key, slots[0]), slots, action)
        self._answer(slots, 0)

    def _arrive(self, barrier: BarrierState, slots: Array, action: int) -> Array:
        """Until the phase is complete. Returns the threads that are left for the next."""
        totals, pending = np.cumsum(self._values[slots]), barrier.expected - barrier.arrived
        slots, left = np.split(slots, [np.searchsorted(totals, pending) + 1])
        counts, total = self._values[slots], int(totals[slots.size - 1])
        if total > pending or (total == pending and self._flags[slots[-1]]):
            barrier.arrived += total - int(counts[-1])
            raise self._misused(Misuse.TOO_MANY_ARRIVALS if total > pending else Misuse.COMPLETES, slots[-1])
        self._answer(slots, pending - totals[: slots.size] + counts << 1 | barrier.phase & 1)
        self._arriving(barrier, slots, total)
        barrier.dropped += total * bool(action == Action.DROP)
        barrier.attached += [(slots, self.batch.copies_started)] * bool(action == Action.ATTACH_COPIES)
        if total == pending:
            barrier.expected, barrier.phase = barrier.expected - barrier.dropped, barrier.phase + 1
            barrier.landing += barrier.attached
            barrier.arrived, barrier.dropped, barrier.attached = 0, 0, []
            for observer in self.machine.observers:
                observer.completed(self.batch, barrier)
        return left

    def _test(self, barrier: BarrierState, slots: Array) -> None:
        if (passing := slots[self._values[slots] != barrier.phase & 1]).size:
            self._answer(passing, 1)
            for owners, started in barrier.landing:
                self.batch.copies_due[owners] = np.maximum(self.batch.copies_due[owners], started)
            barrier.landing.clear()
            for observer in self.machine.observers:
                observer.waited(self.batch, barrier, passing)

    # Named barriers

    def _count_warp(self, slots: Array) -> None:
        first = slots[0]
        key, count = self._key(first), int(self._values[first])
        if (self._places[slots] != key[1]).any():
            raise self._misused(Misuse.WARP_IS_SPLIT, first)
        if key[1] >= NAMED_BARRIERS or count % WARP or count > self.batch.geometry.slots:
            raise self._misused(Misuse.BAD_NAMED, first)
        barrier = self._barriers.setdefault(key, BarrierState(count))
        if (count or self.batch.geometry.slots) != (barrier.expected or self.batch.geometry.slots):
            raise self._misused(Misuse.COUNTS_DIFFER, first)
        self._arriving(barrier, slots, WARP)
        barrier.tally += int(self._flags[slots].sum()) + (slots.size << PRESENT_SHIFT)
        barrier.waiting.append(waiting := slots[self._actions[slots] == Action.NAMED_SYNC])
        self._answer(slots, 0)
        self._actions[waiting] = Action.NAMED_WAIT
        if barrier.arrived == barrier.expected:
            self._open(key)

    def _open(self, key: tuple[int, int]) -> None:
        barrier = self._barriers.pop(key)
        self._answer(waiting := np.concatenate(barrier.waiting), barrier.tally)
        for observer in self.machine.observers:
            observer.completed(self.batch, barrier)
            observer.waited(self.batch, barrier, waiting)
