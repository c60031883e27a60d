"""The limits on a launch's work. They count instructions, so that a verdict does not depend on the machine."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from .batch import Batch
from .findings import Fatal, Site
from .geometry import Geometry
from .heap import Array
from .program import Stretch

THREAD_BUDGET = 1_500_000  # instructions, weighted by program.COSTS
MAX_WORK = 60 * 10**9  # for a launch. A unit takes about a nanosecond, so this is about a minute
ISSUE_WORK = 4_000  # for each instruction, however few threads run it
PROGRESS_EVERY = 2**14  # instructions


class Work:
    """What a whole launch has done."""

    def __init__(
        self, stretches: list[Stretch], geometry: Geometry, limit: float, progress: Callable[[int], object]
    ) -> None:
        self.stretches, self.geometry, self.limit, self.progress = stretches, geometry, limit, progress
        self.visits = [0] * len(stretches)  # by how many threads
        self.done, self.allowance = 0, 0.0  # past its allowance, it is plain that the whole would take too long

    def too_large(self) -> Fatal:
        return Fatal(
            "launch",
            Site(),
            f"This launch ({self.geometry.blocks:,} blocks of {self.geometry.threads:,} threads) is too large to "
            "simulate: it would take more than about a minute. Use a smaller problem, such as 256 by 256.",
        )


class Budget:
    """What the threads of one batch have spent."""

    def __init__(self, work: Work, batch: Batch) -> None:
        self.work, self.batch, self.issued = work, batch, 0
        self._spent = np.zeros(batch.size, np.int64)
        self._recent: Counter[int] = Counter()

    def spend(self, pc: int, slots: Array) -> int | None:
        """Returns a thread that has used up its budget, if there is one."""
        work, stretch = self.work, self.work.stretches[pc]
        work.visits[pc] += slots.size
        work.done += stretch.cost * ISSUE_WORK + stretch.thread_work * slots.size
        self._spent[... if slots.size == self.batch.size else slots] += stretch.cost
        self.issued += stretch.cost
        if self.issued % PROGRESS_EVERY < stretch.cost:
            work.progress(0)
        if work.done > 2 * work.limit:
            raise work.too_large()
        if self.issued > THREAD_BUDGET // 2:
            self._recent[pc] += 1
            if self.issued > THREAD_BUDGET and self._spent[slots].max() > THREAD_BUDGET:
                return int(slots[self._spent[slots].argmax()])
        return None

    def loop_around(self, pc: int) -> list[int]:
        """The stretches that have lately run about as often as this one."""
        return sorted(number for number, visits in self._recent.items() if visits >= min(self._recent[pc], 100))

    def timeout(self, slot: int, pc: int) -> Fatal:
        loop = [self.work.stretches[number] for number in self.loop_around(pc)]
        code = [i for stretch in loop for i in stretch.code] + [stretch.code[-1] for stretch in loop if stretch.choose]
        site = next((i.site for i in reversed(code) if i.site.line), Site())
        message = (
            f"Its budget of instructions is spent, and {self.batch.name(slot)} is still in this loop. The step is "
            "probably 0 or the condition never fails; if the loop is only long, simulate a smaller problem."
        )
        if any(stretch.carried is not None for stretch in loop):
            message += " If it waits for another thread, this may be a deadlock."
        return Fatal("timeout", site, message)
