"""A chunk of the grid is a range of blocks that one core runs in order, a time slice at a time.

Its limits count instructions and not seconds, so that a verdict does not depend on the machine.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator

import numpy as np

from ..findings import Fatal
from ..heap import Array
from ..interpreter.barrier_faults import absent_from_grid
from ..interpreter.budget import TooLarge, deadlock, timeout
from .frame_layout import Wait
from .frames import BlockSnapshot, Frame
from .loop_progress import Countdown, Extent
from .records import ChunkRecords, CompiledLaunch

SLICE, SHORT_SLICE = 2**26, 2**20  # instructions, of which a core runs some 5 to 10 a nanosecond
FOLLOWING_SLICE = 2**13  # for each thread, so that the interpreter can repeat it
PATIENCE = 2**33  # for a block that reaches no new part of any array
MAX_WORK = 2**44
FRAME_COST, GRID_DISCOUNT = 2**16, 2**5  # of a turn between grid barriers. A whole grid may take longer than a block
QUIET_SLICES = 100  # beyond two for each waiting block, in which nothing changes, and that make a deadlock

Follow = Callable[[BlockSnapshot, set[int]], bool]  # is told which basic blocks a slice ran; returns whether to go on


class Chunk:
    def __init__(self, launch: CompiledLaunch, blocks: range, follow: Follow | None = None) -> None:
        self.launch, self.blocks, self._unstarted, self._follow = launch, blocks, blocks, follow
        self._program = program = launch.translation.program
        self.frames: dict[Frame, tuple[Extent, Countdown]] = {}
        self.records = ChunkRecords(launch)
        self.finished = self.spent = self._quiet = self._grids_work = 0
        self._held: list[Frame] = []  # at a grid barrier
        self.failure: Fatal | None = None
        self._idle: Counter[Frame | None] = Counter()  # work that led nowhere; under None, that of all waiting blocks
        self._lately = np.zeros(len(program.basic_blocks), bool)  # the basic blocks run in the later part of that work
        self._is_for_waiting = np.zeros(len(program.basic_blocks), bool)
        self._is_for_waiting[[pc for first in program.waits.carried for pc in program.loops[first]]] = True

    def _new_frame(self) -> Frame:
        frame = Frame(self.launch, self.records)
        # A new dict, since another thread may be reading the old.
        self.frames = self.frames | {frame: (Extent(frame), Countdown(frame))}
        return frame

    def slices(self) -> Iterator[None]:
        """A block that waits for a later one is set aside while more start, for as long as a GPU would have room."""
        resident, capacity = deque([self._new_frame()]), self._program.resident_blocks(self.launch.run.geometry)
        while resident:
            is_waiting = self._slice(frame := resident[0])
            if frame["is_at_grid_barrier"] and not frame.has_failed:
                self._held.append(resident.popleft())
                resident.extendleft([self._new_frame()] if self._unstarted else ())
                if resident:
                    continue
            elif not frame["is_running"] and not self._unstarted:
                resident.popleft()
            elif is_waiting:
                resident.rotate(-1)
                if self._unstarted and len(resident) < capacity:
                    resident.appendleft(self._new_frame())
            if self._held and not resident:
                resident = self._pass_grid_barrier()
            if self._quiet > 2 * len(resident) + QUIET_SLICES:
                self.failure = self._deadlock(resident)
            if self.failure or frame.has_failed:
                break
            yield
        self.records.free()

    def _pass_grid_barrier(self) -> deque[Frame]:
        held, self._held = self._held, []
        if len(held) < len(self.blocks):
            absent = min(set(self.blocks) - {frame["block"] for frame in held})
            site = held[0].site_of(int((held[0].waits == Wait.GRID_BARRIER).argmax()))
            self.failure = absent_from_grid(site, self.launch.run.geometry, held[0]["block"], absent)
        time = max(frame.next_time for frame in held)
        for frame in held:
            frame.pass_grid_barrier(time)
        return deque(held)

    def _slice(self, frame: Frame) -> bool:
        """Returns whether the block has only waited."""
        visits, finished, changes = frame.visits, frame["finished"], frame["changes"]
        work, before = SHORT_SLICE if self._program.waits.carried else SLICE, None
        if self._follow and not self.finished and frame["block"] == 0 and len(self.frames) == 1:
            work, before = FOLLOWING_SLICE * frame["threads"], frame.snapshot()
        self._unstarted = range(frame.run(self._unstarted[:1] if before else self._unstarted, work), self.blocks.stop)
        self.spent += (spent := frame["spent"])
        if frame["is_at_grid_barrier"]:
            self._quiet, self._grids_work = 0, self._grids_work + spent + FRAME_COST
            if frame["block"]:  # the first block's loops stand for those of all
                return False
            spent, self._grids_work = self._grids_work // GRID_DISCOUNT + FRAME_COST, 0
        ran, (reach, countdown) = frame.visits > visits, self.frames[frame]
        has_grown = reach.has_grown(frame)
        if before and self._follow and not self._follow(before, set(np.flatnonzero(ran).tolist())):
            self._follow = None
        self.launch.run.lately = np.flatnonzero(frame.visits - visits == (frame.visits - visits).max()).tolist()
        if frame["finished"] > finished:
            self.finished += frame["finished"] - finished
            self._check_size(0)
            self._idle.clear()
            self._lately[:], self._quiet = False, 0
            return False
        is_waiting = not has_grown and bool(self._is_for_waiting[ran].all())
        self._quiet = self._quiet + 1 if is_waiting and frame["changes"] == changes else 0
        if countdown.has_come_closer(frame, frame["spent"] + FRAME_COST * frame["is_at_grid_barrier"]):
            self._idle[frame] = self._idle[None] = self._quiet = 0
            self._check_size(countdown.work_left * (not self.finished and not is_waiting))
        elif reach.is_marching:
            self._idle[frame] = 0
        elif not (has_grown or self._quiet):
            self._count_as_idle(frame, None if is_waiting else frame, ran, spent)
        self._waiting_in = ran
        return is_waiting

    def _check_size(self, left: float) -> None:
        """By the blocks that have started, each of which has this much work left."""
        each = self.spent / max(self.finished, len(self.frames)) + left
        if self.spent > PATIENCE and each * self.launch.run.geometry.blocks > MAX_WORK:
            raise TooLarge("it would take more than about half an hour on one core")

    def _count_as_idle(self, frame: Frame, account: Frame | None, ran: Array, spent: int) -> None:
        self._idle[account] += spent
        self._lately |= ran & (self._idle[account] > PATIENCE // 2)
        if self._idle[account] > PATIENCE:
            if site := self.frames[frame][1].too_long:
                raise TooLarge(f"the loop on {site} is nearing its end, but one block would need minutes or more")
            self.failure = timeout(self._basic_blocks(self._lately), self._who(frame))

    def _basic_blocks(self, chosen: Array) -> list:
        return [self._program.basic_blocks[pc] for pc in np.flatnonzero(chosen)]

    def _who(self, frame: Frame) -> str:
        return self.launch.run.geometry.name(frame["block"], int(frame.waits.argmin()))

    def _deadlock(self, resident: deque[Frame]) -> Fatal:
        waiting = sum(int(np.count_nonzero(frame.waits <= Wait.A_FLAG)) for frame in resident)
        return deadlock(self._basic_blocks(self._waiting_in), self._who(resident[-1]), waiting, len(self._unstarted))

    @property
    def has_failed(self) -> bool:
        return self.failure is not None or any(frame.has_failed for frame in self.frames)
