"""Interprets a few blocks of a launch, on the real arrays, and then undoes what they did."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

import numpy as np

from ..findings import Fatal, Stopped
from ..interpreter.addressing import AddressSpace
from ..interpreter.budget import TooLarge, WorkMeter
from ..interpreter.interpreting import batch_size, interpret
from ..interpreter.machine import Machine
from ..interpreter.observers import Observer, Undo
from ..interpreter.program import Program
from ..interpreter.run import Run
from ..interpreter.scheduler import Scheduler
from .block_samples import sample_edges
from .chunks import Follow
from .frames import BlockSnapshot

SAMPLE_THREADS, SAMPLE_WORK = 2**11, 10**9
REHEARSAL_WORK = SAMPLE_WORK / 5
MOST_STEPS, MOST_RESUMPTIONS = 2**15, 3  # in following the first block through a long loop


@contextmanager
def undone(run: Run, space: AddressSpace, observers: Sequence[Observer]) -> Iterator[Machine]:
    undo = Undo()
    try:
        yield Machine(run, space, [undo, *observers])
    finally:
        undo.put_back()


def trial(program: Program, limit: float) -> WorkMeter:
    return WorkMeter(program.basic_blocks, limit, lambda finished: None, is_trial=True)


class Sample:
    """The blocks of a large launch that its counters and its log come from. Its faults are the engine's to find."""

    def __init__(self, program: Program, run: Run, space: AddressSpace) -> None:
        self.program, self.run, self.space, geometry = program, run, space, run.geometry
        kinds_of_block = 3 ** sum(size > 1 for size in geometry.grid)  # first, last and between, along each axis
        most = batch_size(program, geometry)  # which costs little more than a few, if there is no loop
        wanted = max(SAMPLE_THREADS // geometry.slots, kinds_of_block, 6) if program.loops else most
        sample = sample_edges(geometry, min(wanted, most))
        run.sample, self.weights = list(sample.blocks), dict(zip(sample.blocks, sample.weights.tolist(), strict=True))
        self._unseen = {pc for pc, basic_block in enumerate(program.basic_blocks) if basic_block.is_observed}
        self._steps = self._resumptions = 0

    def show_to(self, watchers: list[Observer]) -> Follow | None:
        """If the blocks are too long for that, it returns a function for the engine to call as it runs the first."""
        self._watchers, run = watchers, self.run
        # If they are the whole launch, it is already known that they will not come to their end.
        work = trial(self.program, SAMPLE_WORK if len(run.sample) < run.geometry.blocks else REHEARSAL_WORK)
        with self._machine() as machine, suppress(Fatal, Stopped):
            try:
                interpret(self.program, machine, run.sample, work)
            except TooLarge:
                self._unseen, run.skips_iterations = self._unseen - work.seen, True
        # A snapshot of a block has no state of its barriers.
        can_follow = not (self.program.has_barrier_unit or self.program.grid_barriers)
        return self._follow if run.skips_iterations and can_follow else None

    def _machine(self) -> AbstractContextManager[Machine]:
        """What it finds and prints is thrown away."""
        return undone(Run(self.run.kernel, self.run.geometry), self.space, self._watchers)

    def _follow(self, before: BlockSnapshot, reached: set[int]) -> bool:
        """A loop that is too long for the sample hides what comes after it. So the engine takes the first block
        through in short steps, and a step that reaches new code is interpreted too. Returns whether to go on so."""
        self._steps += 1
        if reached & self._unseen:
            batch, ready = before.resumed()
            with self._machine() as machine, np.errstate(all="ignore"):
                for observer in machine.observers:
                    observer.started(batch)
                scheduler = Scheduler(machine, batch, work := trial(self.program, SAMPLE_WORK))
                work.allowance = work.limit
                scheduler.queues = scheduler.queues._replace(ready=ready)
                with suppress(Fatal, Stopped, TooLarge):
                    scheduler.resume()
            self._unseen -= work.seen | reached
            self._resumptions += 1
            return batch.living > 0 and self._resumptions < MOST_RESUMPTIONS
        return bool(self._unseen) and self._steps < MOST_STEPS
