"""Runs one launch: a small one on the interpreter, and a large one by a sample and the compiled engine."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..findings import Fatal, LaunchInterrupted, Site
from ..heap import Allocation, Heap
from ..interpreter.addressing import AddressSpace
from ..interpreter.budget import MAX_WORK, Progress, TooLarge, WorkMeter
from ..interpreter.interpreting import BATCH_BYTES, block_bytes, interpret
from ..interpreter.machine import Machine
from ..interpreter.observers import Counters, Footprints, Log, Observer, Races, Undo, slow_lines
from ..interpreter.program import Program
from ..interpreter.regions import Argument, Parameter
from ..interpreter.run import Run
from .engine import Engine
from .lowering import Lacks
from .sampling import Sample

MAX_THREADS, MAX_INTERPRETED_THREADS = 2**34, 2**24
SMALL_THREADS, SMALL_WORK = 2**21, 2 * 10**9  # a launch within both is small
MAX_BLOCK_BYTES = 4 * BATCH_BYTES


def simulate(program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap, progress: Progress) -> None:
    """Change the arrays in place and fill in `run`."""
    run.listing, run.shared_bytes = program.listing, program.shared_bytes(run.geometry)
    arrays = [piece for parameter in parameters for piece in parameter if isinstance(piece, Argument)]
    launch = Simulation(program, run, AddressSpace(program.layout, run.geometry, parameters, heap), progress)
    try:
        launch.go(tuple(array.shape for array in arrays))
    except Fatal as fault:
        run.report(fault.kind, fault.site, fault.message, **fault.details)
    except KeyboardInterrupt:
        sites = (i.site for pc in run.lately for i in program.basic_blocks[pc].code if i.site.line)
        raise LaunchInterrupted(run.kernel, max(sites, key=lambda site: site.line or 0, default=Site())) from None
    # A read that lost a race also looks unwritten, so the race is the one to read first.
    run.findings.sort(key=lambda finding: (finding.kind != "race", not finding.is_fault))
    if launch.footprints:
        run.footprint = launch.footprints.footprint()
    if launch.counters:
        launch.counters.finish()
        has_float64 = any(_holds_float64(array.dtype) for array in arrays)
        for site, message in list(slow_lines(program.code, launch.counters, has_float64)):
            run.report("slow", site, message, (site, message))


class Simulation:
    def __init__(self, program: Program, run: Run, space: AddressSpace, progress: Progress) -> None:
        self.program, self.run, self.space, self.progress = program, run, space, progress
        self.threads, self.is_logged = run.geometry.blocks * run.geometry.slots, run.log is not None
        self.counters: Counters | None = None
        self.footprints: Footprints | None = None

    def go(self, shapes: object) -> None:
        program, run, case = self.program, self.run, (self.run.geometry, shapes)
        if self.threads > MAX_THREADS or block_bytes(program, run.geometry) > MAX_BLOCK_BYTES:
            raise self._too_large(f"the limits are {MAX_THREADS:,} threads, and 1 GiB of state a block")
        if run.exact:
            return self._interpret_whole("an exact run interprets every block")
        is_known = case in program.known_large or run.scrutiny == "sample"  # a launch may stand in a loop
        if (
            run.scrutiny != "none"
            and self.threads <= SMALL_THREADS
            and self._is_small(SMALL_WORK / (40 if is_known else 1))
        ):
            return None
        try:
            engine = Engine(program, self.space, run)
        except Lacks as lack:
            return self._interpret_whole(f"the engine for large launches lacks {lack}")
        sample = Sample(program, run, self.space)
        try:
            sample.run_with(engine, self._watchers(sample.weights), self.progress)
        except TooLarge:
            raise self._too_large("it would take more than about half an hour on one core") from None
        finally:
            if self.counters and engine.has_finished:
                self.counters.true_visits = engine.visits
        run.thread_work = engine.visits @ np.array(program.thread_work, float)
        program.known_large.add(case)

    def _watchers(self, weights: dict[int, float] | None = None) -> list[Observer]:
        """Those that fill in what the caller has asked for. They start afresh."""
        self.run.log = [] if self.is_logged else None
        self.counters = Counters(self.run, self.program.basic_blocks, weights) if self.run.is_traced else None
        self.footprints = None if self.run.footprint is None else Footprints(self.run)
        watchers = self.counters, self.footprints, Log(self.run) if self.is_logged else None
        return [watcher for watcher in watchers if watcher]

    def _interpret(self, work: WorkMeter, others: list[Observer]) -> None:
        blocks = range(self.run.geometry.blocks)
        races = Races(self.run, self.space, self.program.requests, blocks)
        machine = Machine(self.run, self.space, [*others, *self._watchers(), races])
        try:
            interpret(self.program, machine, blocks, work)
        finally:
            self.run.work += work.done
        self.run.thread_work = work.of_threads
        machine.unwritten.finish()

    def _is_small(self, limit: float) -> bool:
        """Runs it to find out, and if it is not, leaves no trace of that."""
        if not self.program.loops and self.threads * sum(self.program.thread_work) <= limit:
            self._interpret_whole("")
            return True
        undo = Undo()
        try:
            self._interpret(WorkMeter(self.program.basic_blocks, limit, self.progress, is_trial=True), [undo])
        except TooLarge:
            undo.put_back()
            self.run.start_again()
            return False
        return True

    def _interpret_whole(self, why: str) -> None:
        with suppress(TooLarge):
            if self.threads <= MAX_INTERPRETED_THREADS:
                return self._interpret(WorkMeter(self.program.basic_blocks, MAX_WORK, self.progress), [])
        limits = f"the interpreter's limits are {MAX_INTERPRETED_THREADS:,} threads, and about a minute of work"
        raise self._too_large(f"{why}, and {limits}" if why else limits)

    def _too_large(self, why: str) -> Fatal:
        shape = f"{self.run.geometry.blocks:,} blocks of {self.run.geometry.threads:,} threads"
        message = f"This launch ({shape}) is too large to simulate: {why}. Use a smaller problem."
        return Fatal("launch", Site(), message, topic="exact run" if self.run.exact else "")


def _holds_float64(dtype: np.dtype) -> bool:
    fields = (field for field, *_ in (dtype.fields or {}).values())
    return dtype.base in (np.float64, np.complex128) or any(map(_holds_float64, fields))


def reach(program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap) -> tuple[set[Allocation], ...]:
    """The allocations that a launch could read, and those that it could write."""
    space = AddressSpace(program.layout, run.geometry, parameters, heap)
    return tuple(space.reached_by(r for r in program.requests if r.kind != other) for other in ("write", "read"))
