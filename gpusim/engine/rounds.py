"""The machine code that all kernels share. It starts blocks and runs them in rounds, until a slice of work is spent.

In a round, each thread that can runs until it yields. After it, its log is checked for races, and the threads that
have all met are let go on.
"""

from typing import Any

import numpy as np

from ..geometry import WARP
from ..heap import UNWRITTEN_WORD
from ..interpreter.tags import all_written
from . import barrier_table, copy_queues, race_search
from .emitter import I64, IrFunction
from .frame_layout import U32, WAIT, WARP_BYTES, Place, Wait, records, warp_of
from .stamps import Stamps

ROUND_COST = 30  # for each warp
NO_STATE = 0xFFFFFFFF


def _waiting(states: Any, wait: Wait) -> Any:
    return WAIT.of(states) == int(wait)


class _Rounds:
    def __init__(self) -> None:
        self.code = code = IrFunction("run_blocks")
        block_record, self._warp_record = records()
        self.frame = frame = Place(block_record, code.argument)
        self._stamps, self.helpers = Stamps(frame, self._warp_record), (*race_search.checker(), barrier_table.server())
        with code.when(frame["passes_grid_barrier"] != 0):
            self._pass_grid_barrier()
        with code.loop() as out:
            with code.when(frame["is_running"] == 0):
                code.leave_if(frame["next_block"] >= frame["end_block"], out)
                self._start_block()
            code.run(frame["run_threads"], code.argument)
            with code.when(frame["log_end"] != frame["log_at"]):
                code.run(self.helpers[0], code.argument)
            code.leave_if(frame["fault"] != 0, out)
            with code.when(frame["barriers_at"] != 0):
                code.run(self.helpers[-1], code.argument)
                code.leave_if(frame["misuse"] != 0, out)
            self._end_round()
            frame["spent"] += frame["warps"] * ROUND_COST
            must_stop = frame["is_stuck"] | frame["is_out_of_time"] | frame["is_at_grid_barrier"]
            code.leave_if((frame["spent"] >= frame["slice"]) | (must_stop != 0), out)

    def _warp(self, number: Any) -> Place:
        return warp_of(self.frame, self._warp_record, number)

    def _start_block(self) -> None:
        code, frame = self.code, self.frame
        frame["block"] = block = frame["next_block"]
        frame["next_block"], frame["is_running"] = block + 1, 1
        row, frame["%ctaid.x"] = np.divmod(block, frame["grid_x"])
        frame["%ctaid.z"], frame["%ctaid.y"] = np.divmod(row, frame["grid_y"])
        with code.each(frame["warps"]) as number:
            (warp := self._warp(number)).set_lanes("state", warp.lanes("first_state"))
        self._stamps.start_block()
        copy_queues.start_block(frame)
        frame["written_up_to"] = frame["is_short_handed"] = frame["barriers"] = frame["failed_tests"] = 0
        start, flags, first_flags = (code.pointer(frame[f"{name}_at"]) for name in ("private", "flags", "first_flags"))
        tags, size = code.pointer(frame["tags_at"]), frame["private_bytes"]
        with code.each(size, WARP_BYTES) as offset:  # so that a block's garbage does not depend on the one before
            code.store(start + offset, code.lift(UNWRITTEN_WORD, U32, WARP))
            code.store(flags + offset, code.load(first_flags + offset, U32, WARP))
        with code.each(frame["tags_bytes"], WARP_BYTES) as offset:
            code.store(tags + offset, code.lift(0, U32, WARP))
        frame["spent"] += size // 16

    def _end_round(self) -> None:
        code, frame = self.code, self.frame
        waits, some, every = (code.variable(U32, first, WARP) for first in (0, 0, NO_STATE))
        with code.each(frame["warps"]) as number:
            states = (warp := self._warp(number)).lanes("state")
            with code.when(((WAIT.of(states) > int(Wait.BARRIER)) & (WAIT.of(states) < int(Wait.EXITED))).bits() != 0):
                self._release_lanes(number, warp, states)
            at_barrier = _waiting(states := warp.lanes("state"), Wait.BARRIER)
            waits.set(waits.get() | 1 << WAIT.of(states))
            some.set(some.get() | np.where(at_barrier, states, 0))
            every.set(every.get() & np.where(at_barrier, states, NO_STATE))
        found = waits.get().reduce("or") & ~np.uint32(1 << Wait.EXITED)
        with code.when(found == 0):
            frame["is_running"], frame["finished"] = 0, frame["finished"] + 1
            self._stamps.end_block()
        with code.when((found != 0) & (found & (1 << Wait.NOTHING | 1 << Wait.A_FLAG) == 0)):
            have_met = (found == 1 << Wait.BARRIER) & (some.get().reduce("or") == every.get().reduce("and"))
            frame["is_at_grid_barrier"] = is_at_grid_barrier = found & 1 << Wait.GRID_BARRIER != 0
            frame["is_stuck"] = ~have_met & ~is_at_grid_barrier
            with code.when(have_met):
                self._release_block()
            with code.when(~is_at_grid_barrier & (found & 1 << Wait.BARRIER_UNIT != 0)):
                frame["is_stuck"] = ~barrier_table.give_up(frame, self._warp_record)

    def _pass_grid_barrier(self) -> None:
        self.frame["passes_grid_barrier"] = self.frame["is_at_grid_barrier"] = 0
        self._stamps.grid_barrier()
        with self.code.each(self.frame["warps"]) as number:
            is_there = _waiting(states := (warp := self._warp(number)).lanes("state"), Wait.GRID_BARRIER)
            warp.set_lanes("state", np.where(is_there, states - int(Wait.GRID_BARRIER), states))

    def _release_block(self) -> None:
        frame = self.frame
        frame["had_arrived"], frame["had_agreed"] = frame["arrived"], frame["agreeing"]
        frame["arrived"] = frame["agreeing"] = 0
        code, present = self.code, self.code.variable(I64, 0)
        with code.each(frame["warps"]) as number:
            is_there = _waiting(states := (warp := self._warp(number)).lanes("state"), Wait.BARRIER)
            warp.set_lanes("state", np.where(is_there, states - int(Wait.BARRIER), states))
            present.set(present.get() + np.bitwise_count(is_there.bits()))
        frame["is_short_handed"] |= present.get() < frame["threads"]
        self._stamps.block_barrier()
        with code.loop() as out:  # once all of shared memory is written, its accesses need not look at its flags
            code.leave_if((offset := frame["written_up_to"]) >= frame["shared_bytes"], out)
            flags = code.load(code.pointer(frame["flags_at"]) + offset, U32, WARP)
            code.leave_if(flags != all_written(U32.itemsize), out)
            frame["written_up_to"] = offset + WARP_BYTES

    def _release_lanes(self, number: Any, warp: Place, states: Any) -> None:
        """A lane goes on when its mask names no live lane that is at another meeting, or at none."""
        code, frame, masks = self.code, self.frame, warp.lanes("mask")
        alive, at_barriers = (~_waiting(states, Wait.EXITED)).bits(), _waiting(states, Wait.WARP_BARRIER).bits()
        left, going = code.variable(U32, at_barriers | _waiting(states, Wait.COLLECTIVE).bits()), code.variable(U32, 0)
        with code.loop() as out:
            code.leave_if((lanes := left.get()) == 0, out)
            group = lanes & (warp.lanes("meeting") == warp["meeting", lanes.truths().first_true()]).bits()
            complete = group & (masks & (alive & ~group) == 0).bits()
            warp.set_lanes("members", np.where(complete.truths(), masks & complete, warp.lanes("members")))
            going.set(going.get() | complete)
            left.set(lanes & ~group)
        with code.when((passing := going.get() & at_barriers) != 0):
            self._stamps.warp_barrier(number, passing, masks)
        # The active lanes are known once no other can still arrive. The earliest basic block goes first.
        with code.when((going.get() == 0) & (_waiting(states, Wait.NOTHING).bits() == 0)):
            asking: Any = np.where(_waiting(states, Wait.ACTIVE_MASK), states, NO_STATE)
            going.set((states == asking.reduce("min")).bits())
            warp.set_lanes("members", code.lift(going.get(), U32, WARP))
        self._stamps.share_acquires(warp, going.get())
        warp.set_lanes("state", np.where(going.get().truths(), states - WAIT.of(states), states))
        offered, agreed = warp.address + frame["offered_at"], warp.address + frame["agreed_at"]
        with code.each(frame["exchange_bytes"], WARP_BYTES) as offset:
            code.store(agreed + offset, code.load(offered + offset, U32, WARP))


def text() -> str:
    rounds = _Rounds()
    return rounds.code.module(*rounds.helpers)
