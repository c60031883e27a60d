"""Computes a launch, with the same bits as if its blocks ran one after another, and finds the faults of every block.

Chunks of the grid run on all cores, in the hope that they keep to different parts of the arrays that the kernel
writes. If two of them meet, all is put back, and the launch runs on one core. It also starts again if it meets garbage
that its machine code does not follow.
"""

import itertools
import math
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ..geometry import Geometry
from ..heap import Array
from ..host import cores, free_memory
from ..interpreter.addressing import AddressSpace
from ..interpreter.budget import Progress
from ..interpreter.program import Program
from ..interpreter.run import Run
from . import jit
from .alias_sets import AliasSets
from .chunks import Chunk, Follow
from .frames import shared_machine_code
from .garbage import MustFollow
from .lowering import Lacks
from .records import CompiledLaunch
from .reporter import Reporter
from .translation import Translation

MOST_CORES, CHUNKS_A_CORE = 16, 8
SMALL_BYTES = 2**27  # of copies, which are not worth asking the system about
POLL_EVERY = 0.02  # seconds
BRIEF = 10**8  # instructions, which are not worth a chunk of their own: a group runs them in a millisecond


@dataclass
class _Habits:
    """What a kernel's earlier launches have shown."""

    follows: frozenset[str] = frozenset()  # the sources of garbage that they met
    spent: dict[Geometry, int] = field(default_factory=dict)  # instructions
    have_met: set[Geometry] = field(default_factory=set)  # their chunks have, and so they keep to one core
    written_bytes: int = 0  # the size of the arrays that the last one could write


_habits: WeakKeyDictionary[Program, _Habits] = WeakKeyDictionary()


def _cores() -> int:
    return min(cores(), MOST_CORES)


def compiled_for(program: Program, alias_sets: AliasSets, follows: frozenset[str]) -> tuple[Translation, jit.HostCode]:
    """A program keeps its machine code, for each way in which its pointers may be set."""
    if (key := (*alias_sets.shapes.values(), follows)) not in program.compiled:
        try:
            translation = Translation(program, alias_sets.shapes, follows)
            shared_machine_code()
            program.compiled[key] = translation, jit.HostCode(translation.text, translation.code.name)
        except Lacks as lack:
            program.compiled[key] = str(lack)
    if isinstance(found := program.compiled[key], str):
        raise Lacks(found)
    return found


def _meet(chunks: list[Chunk]) -> bool:
    ranges = sorted((*pair, n) for n, chunk in enumerate(chunks) for pair in chunk.records.ranges)
    reach, owner = 0, -1
    for low, high, number in ranges:
        if low < reach and number != owner:
            return True
        reach, owner = max((reach, owner), (high, number))
    return False


class Engine:
    def __init__(self, program: Program, space: AddressSpace, run: Run, blocks: int | None = None) -> None:
        """With `blocks`, it runs just the first so many. Raises Lacks. The compiler works on in the background."""
        self._program, self._space, self._run, self._blocks = program, space, run, blocks or run.geometry.blocks
        self._habits, self._done = _habits.setdefault(program, _Habits()), list[Chunk]()
        self.has_finished = False
        self._prepare(self._habits.follows)

    def _prepare(self, follows: frozenset[str]) -> None:
        """For a try at the launch."""
        program, run, habits = self._program, self._run, self._habits
        alias_sets = partial(AliasSets, program.requests, self._space, run.footprint is not None, not run.may_fill_gaps)
        for buffer in alias_sets().written if "copies" in follows else ():
            buffer.written = np.ones(buffer.data.size, bool) if buffer.written is None else buffer.written
        translation, machine_code = compiled_for(program, sets := alias_sets(), follows)
        keeps_order = program.waits.carried or translation.opcodes.prints or program.layout.uses_malloc
        keeps_order = keeps_order or bool(program.grid_barriers) or run.geometry in habits.have_met
        worth = min(habits.spent.get(run.geometry, math.inf) / BRIEF, CHUNKS_A_CORE * _cores())
        self._chunks_wanted = 1 if keeps_order or _cores() < 2 else max(int(worth), 1)
        at_risk = max(sum(buffer.data.size for buffer in sets.written), habits.written_bytes * bool(sets.open))
        needs_backup = sets.reads_its_writes and (self._chunks_wanted > 1 or self._could_meet_garbage(sets))
        has_backup = needs_backup and (at_risk < SMALL_BYTES or 2 * at_risk < free_memory())
        self.backup_bytes, may_be_undone = at_risk * has_backup, has_backup or not sets.reads_its_writes
        self._chunks_wanted = self._chunks_wanted if may_be_undone else 1
        self._launch = CompiledLaunch(translation, machine_code, sets, self._space, run, may_be_undone)

    def _could_meet_garbage(self, sets: AliasSets) -> bool:
        has_flags = any(shape.has_flags for alias_set, shape in sets.shapes.items() if alias_set.kind != "write")
        return has_flags or bool(self._program.unwritten) or any(i.op == "shfl" for i in self._program.code)

    @property
    def visits(self) -> Array:
        """For each basic block, how many times a thread ran it."""
        return np.sum([frame.visits for chunk in self._done for frame in chunk.frames], axis=0)

    def compute(self, progress: Progress, follow: Follow | None) -> None:
        """Raises Fatal, TooLarge or Lacks."""
        self._progress, habits = progress, self._habits
        try:
            while not self.has_finished:
                follows = self._launch.translation.opcodes.unwritten.follows
                try:
                    self._try(self._chunks(), follow)
                except MustFollow as met:
                    if not self._launch.may_be_undone:
                        raise MemoryError from None
                    follows |= met.sources
                    habits.follows = follows - {"copies"}  # which costs time in every launch
                if not self.has_finished:
                    self._launch.undo()
                    self._prepare(follows)
        finally:
            self._finish()
        habits.spent[self._run.geometry] = sum(chunk.spent for chunk in self._done)

    def _finish(self) -> None:
        self._habits.written_bytes = sum(buffer.data.size for buffer in self._launch.written)
        for buffer in self._launch.written:
            buffer.forget_if_all_written()
        if self._run.footprint is not None:
            self._run.footprint = self._launch.footprint([chunk.records for chunk in self._done])

    def _try(self, chunks: list[range], follow: Follow | None) -> None:
        launch, self._done = self._launch, []
        first, *others = Chunk(launch, chunks[0], follow), *(Chunk(launch, blocks) for blocks in chunks[1:])
        # An interrupt would be lost, if it came as machine code called Python. Following uses the real arrays.
        calls_python = launch.translation.opcodes.prints or launch.alias_sets.open
        if others and not follow:
            self._in_other_threads([first, *others], [])
        else:
            if calls_python:
                self._in_other_threads([first], [])
            else:
                for _ in first.slices():
                    self._progress(first.finished)
            if others and not first.has_failed:
                self._in_other_threads(others, [first])
        if others and _meet([first, *others]):
            self._habits.have_met.add(self._run.geometry)
        else:
            self._accept([first, *others])

    def _in_other_threads(self, chunks: list[Chunk], earlier: list[Chunk]) -> None:
        """Until all are done, or two meet, or one has failed and those before it are done."""
        stop = threading.Event()
        assert self._launch.machine_code.address  # wait for it here, where an interrupt is felt

        def run(chunk: Chunk) -> None:
            for _ in () if stop.is_set() else chunk.slices():
                if stop.is_set():
                    return

        with ThreadPoolExecutor(_cores()) as pool:
            try:
                pending = deque((chunk, pool.submit(run, chunk)) for chunk in chunks)
                while pending and not (len(earlier + chunks) > 1 and _meet(earlier + chunks)):
                    wait([future for _, future in pending], POLL_EVERY)
                    self._progress(chunks[0].blocks.start + sum(chunk.finished for chunk in chunks))
                    while pending and pending[0][1].done():
                        chunk, future = pending.popleft()
                        future.result()
                        if chunk.has_failed:
                            return
            finally:
                stop.set()

    def _accept(self, chunks: list[Chunk]) -> None:
        reporter = Reporter(self._launch)
        try:
            for chunk in chunks:
                self._done.append(chunk)
                reporter.report(chunk)
                for frame in chunk.frames:
                    frame.report()
                if chunk.failure:
                    raise chunk.failure
            self.has_finished = True
        except MustFollow:
            reporter = Reporter(self._launch)  # the next try finds them again, and has more to tell them by
            raise
        finally:
            reporter.races.finish()

    def _chunks(self) -> list[range]:
        """Of whole rows or layers of the grid, since those of a matrix lie apart in memory."""
        (x, y, z), wanted = self._run.geometry.grid, self._chunks_wanted
        unit = x * y if z > 1 else x if y > 1 else 1
        step = unit * -(-x * y * z // unit // wanted)
        return [range(*pair) for pair in itertools.pairwise([*range(0, self._blocks, step), self._blocks])]
