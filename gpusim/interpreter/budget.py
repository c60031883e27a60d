"""The limits on a launch's work. They count instructions, so that a verdict does not depend on the machine."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ..findings import Fatal, Site
from ..heap import Array
from . import explanations
from .batch import BlockBatch
from .program import DecodedBasicBlock

THREAD_BUDGET = 1_500_000  # instructions, weighted by program.COSTS
MAX_WORK = 60 * 10**9  # for a launch. A unit takes about a nanosecond, so this is about a minute
ISSUE_WORK = 4_000  # for each instruction, however few threads run it
PROGRESS_EVERY = 2**14  # instructions
TRIAL_BYTES = 2**28  # that the observers of a trial may take

Progress = Callable[[int], object]  # it is told how many blocks have finished


class TooLarge(Exception):
    """A run would pass its limit of work or memory."""


class WorkMeter:
    """What a whole run has done. A trial may be undone, and ends as soon as it looks too large."""

    def __init__(
        self, basic_blocks: list[DecodedBasicBlock], limit: float, progress: Progress, is_trial: bool = False
    ) -> None:
        self.basic_blocks, self.limit, self.progress, self.is_trial = basic_blocks, limit, progress, is_trial
        self.seen: set[int] = set()  # the basic blocks that have run
        self.done = self.finished = 0
        self.of_threads = 0  # the part of `done` that is the kernel's own, and not the interpreter's
        # Past this, it is plain that the whole would take too long. It grows as blocks start.
        self.allowance = limit / 20 if is_trial else 0.0


class BatchBudget:
    """What the threads of one batch have spent."""

    def __init__(self, work: WorkMeter, batch: BlockBatch) -> None:
        self.work, self.batch, self.issued = work, batch, 0
        self._spent = np.zeros(batch.size, np.int64)
        self._recent: Counter[int] = Counter()

    def spend(self, pc: int, slots: Array) -> int | None:
        """Returns a thread that has used up its budget, if there is one."""
        work, basic_block = self.work, self.work.basic_blocks[pc]
        work.seen.add(pc)
        work.of_threads += (of_threads := basic_block.thread_work * slots.size)
        work.done += basic_block.cost * ISSUE_WORK + of_threads
        self._spent[... if slots.size == self.batch.size else slots] += basic_block.cost
        self.issued += basic_block.cost
        if self.issued % PROGRESS_EVERY < basic_block.cost:
            work.progress(work.finished)
        if work.done > 2 * work.limit:
            raise TooLarge
        if self.issued > THREAD_BUDGET // 2:
            self._recent[pc] += 1
            if self.issued > THREAD_BUDGET and self._spent[slots].max() > THREAD_BUDGET:
                return int(slots[self._spent[slots].argmax()])
        return None

    def loop_around(self, pc: int) -> list[int]:
        """The basic blocks that have lately run about as often as this one."""
        return sorted(number for number, visits in self._recent.items() if visits >= min(self._recent[pc], 100))


def timeout(loop: list[DecodedBasicBlock], who: str) -> Fatal:
    code = [i for basic_block in loop for i in basic_block.code]
    code += [basic_block.code[-1] for basic_block in loop if basic_block.choose]
    site = next((i.site for i in reversed(code) if i.site.line), Site())
    may_be_waiting = any(basic_block.carried is not None for basic_block in loop)
    return Fatal("timeout", site, explanations.timeout(who, may_be_waiting))


def deadlock(loop: list[DecodedBasicBlock], who: str, waiting: int, unstarted: int) -> Fatal:
    code = (instruction for basic_block in loop for instruction in basic_block.code)
    site = next((i.site for i in code if i.op in ("ld", "atom") and "param" not in i.modifiers), Site())
    return Fatal("deadlock", site, explanations.deadlock(who, waiting, unstarted))
