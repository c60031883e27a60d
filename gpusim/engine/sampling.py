"""Interprets a few blocks of a launch, on the real arrays, and then undoes what they did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from ..findings import Fatal
from ..heap import Heap
from ..interpreter.addressing import AddressSpace
from ..interpreter.budget import Progress, TooLarge, WorkMeter
from ..interpreter.interpreting import BATCH_BYTES, batch_size, block_bytes, interpret
from ..interpreter.machine import Machine
from ..interpreter.observers import Observer, Races, Undo
from ..interpreter.program import Program
from ..interpreter.regions import Parameter
from ..interpreter.run import Run
from ..interpreter.scheduler import Scheduler
from .block_samples import sample_edges
from .engine import Engine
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


def rehearse(program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap) -> None:
    """Run the start of a few blocks, for their unwritten values and their indices alone."""
    geometry = run.geometry
    blocks = sample_edges(geometry, SAMPLE_THREADS // geometry.slots).blocks
    if len(blocks) * block_bytes(program, geometry) <= BATCH_BYTES:
        _rehearse(program, run, AddressSpace(program.layout, geometry, parameters, heap), blocks)


def _rehearse(program: Program, run: Run, space: AddressSpace, blocks: list[int]) -> None:
    with undone(run, space, []) as machine, suppress(Fatal, TooLarge):
        interpret(program, machine, blocks, trial(program, REHEARSAL_WORK))


class Sample:
    """The interpreter's part in a large launch."""

    def __init__(self, program: Program, run: Run, space: AddressSpace) -> None:
        self.program, self.run, self.space, geometry = program, run, space, run.geometry
        kinds_of_block = 3 ** sum(size > 1 for size in geometry.grid)  # first, last and between, along each axis
        most = batch_size(program, geometry)  # which costs little more than a few, if there is no loop
        wanted = max(SAMPLE_THREADS // geometry.slots, kinds_of_block, 6) if program.loops else most
        sample = sample_edges(geometry, 1 if run.scrutiny == "none" else min(wanted, most))
        run.sample, self.weights = list(sample.blocks), dict(zip(sample.blocks, sample.weights.tolist(), strict=True))
        self._unseen = {pc for pc, basic_block in enumerate(program.basic_blocks) if basic_block.is_observed}
        self._steps = self._resumptions = 0

    def run_with(self, engine: Engine, watchers: list[Observer], progress: Progress) -> None:
        self._watchers = watchers
        self.run.skips_iterations = self.run.scrutiny != "none" and not self._interpret_blocks()
        self.run.output.clear()  # the engine prints it again
        engine.compute(progress, self._follow if self.run.skips_iterations else None)
        for block, flags in engine.unwritten_reads.values():
            self._rerun_unwritten_read(block, flags)
        engine.forget_flags()

    def _observers(self, blocks: list[int]) -> list[Observer]:
        return [*self._watchers, Races(self.run, self.space, self.program.requests, blocks)]

    def _interpret_blocks(self) -> bool:
        """Returns whether they came to their end."""
        # If they are the whole launch, it is already known that they will not.
        work = trial(self.program, SAMPLE_WORK if len(self.run.sample) < self.run.geometry.blocks else REHEARSAL_WORK)
        with undone(self.run, self.space, self._observers(self.run.sample)) as machine:
            try:
                interpret(self.program, machine, self.run.sample, work)
            except TooLarge:
                self._unseen -= work.seen
                return False
            except Fatal:
                if not self.program.waits.carried:
                    raise
                # Blocks that wait for others go astray without them, so the engine is the judge.
            finally:
                self.run.work += work.done
        return True

    def _follow(self, before: BlockSnapshot, reached: set[int]) -> bool:
        """A loop that is too long for the sample hides what comes after it. So the engine takes the first block
        through in short steps, and a step that reaches new code is interpreted too. Returns whether to go on so."""
        self._steps += 1
        if reached & self._unseen:
            printed, (batch, ready) = len(self.run.output), before.resumed()
            with undone(self.run, self.space, self._observers([0])) as machine, np.errstate(all="ignore"):
                for observer in machine.observers:
                    observer.started(batch)
                scheduler = Scheduler(machine, batch, work := trial(self.program, SAMPLE_WORK))
                work.allowance = work.limit
                scheduler.queues = scheduler.queues._replace(ready=ready)
                with suppress(Fatal, TooLarge):
                    scheduler.resume()
            del self.run.output[printed:]
            self._unseen -= work.seen | reached
            self._resumptions += 1
            return batch.living > 0 and self._resumptions < MOST_RESUMPTIONS
        return bool(self._unseen) and self._steps < MOST_STEPS

    def _rerun_unwritten_read(self, block: int, flags: np.ndarray) -> None:
        """The engine saw it, but cannot tell whether the value matters. `flags` are those of the bytes then read."""
        printed, now = len(self.run.output), flags.copy()
        try:
            flags[:] = False
            _rehearse(self.program, self.run, self.space, [block])
        finally:
            flags[:] = now
            del self.run.output[printed:]
