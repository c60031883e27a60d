"""Computes a launch, with the same bits as if its blocks ran one after another.

Chunks of the grid run on all cores, in the hope that they keep to different parts of the arrays that the kernel
writes. If two of them meet, all is put back, and the launch runs on one core.
"""

import itertools
import os
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ..heap import Array
from ..interpreter.addressing import AddressSpace
from ..interpreter.budget import Progress
from ..interpreter.program import Program
from ..interpreter.run import Run
from . import jit
from .alias_sets import AliasSets
from .chunks import Chunk, Follow
from .frames import CompiledLaunch, shared_machine_code
from .lowering import Lacks
from .translation import Translation

MOST_CORES, CHUNKS_A_CORE = 16, 8
MAX_BACKUP_BYTES = 2**27  # of the arrays that may have to be put back. With more, a kernel runs on one core
POLL_EVERY = 0.02  # seconds
BRIEF = 3 * 10**7  # instructions
MOST_UNWRITTEN_READS = 4


def _cores() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_CORES)


def compiled_for(program: Program, alias_sets: AliasSets) -> tuple[Translation, jit.HostCode]:
    """A program keeps its machine code, for each way in which its pointers may be set."""
    if (key := tuple(alias_sets.shapes.values())) not in program.compiled:
        try:
            translation = Translation(program, alias_sets.shapes)
            shared_machine_code()
            program.compiled[key] = translation, jit.HostCode(translation.text, translation.code.name)
        except Lacks as lack:
            program.compiled[key] = str(lack)
    if isinstance(found := program.compiled[key], str):
        raise Lacks(found)
    return found


def _meet(chunks: list[Chunk]) -> bool:
    ranges = sorted((*pair, n) for n, chunk in enumerate(chunks) for frame in chunk.frames for pair in frame.ranges)
    reach, owner = 0, -1
    for low, high, number in ranges:
        if low < reach and number != owner:
            return True
        reach, owner = max((reach, owner), (high, number))
    return False


class Engine:
    def __init__(self, program: Program, space: AddressSpace, run: Run) -> None:
        """Raises Lacks. The compiler works on in the background."""
        self._program, self._alias_sets = program, AliasSets(program.requests, space)
        self._launch = CompiledLaunch(*compiled_for(program, self._alias_sets), self._alias_sets, space, run)
        self._done: list[Chunk] = []
        self.has_finished = False
        # By the instruction's check: the first block to make one, and the flags of the bytes that it read.
        self.unwritten_reads: dict[int, tuple[int, Array]] = {}

    @property
    def visits(self) -> Array:
        """For each basic block, how many times a thread ran it."""
        return np.sum([frame.visits for chunk in self._done for frame in chunk.frames], axis=0)

    def compute(self, progress: Progress, follow: Follow | None) -> None:
        """Raises Fatal or TooLarge."""
        self._progress, blocks = progress, range(self._launch.run.geometry.blocks)
        geometry, brief = self._launch.run.geometry, self._program.known_brief
        if self._program.waits.carried or self._launch.translation.opcodes.prints or geometry in brief:
            self._on_one_core(Chunk(self._launch, blocks, follow))
        else:
            if follow:
                self._on_one_core(Chunk(self._launch, blocks[:1], follow))
            if (rest := blocks[bool(follow) :]) and not self._on_all_cores(rest):
                self._on_one_core(Chunk(self._launch, rest))
        self.has_finished = True
        (brief.add if sum(chunk.spent for chunk in self._done) < BRIEF else brief.discard)(geometry)

    def forget_flags(self) -> None:
        for buffer in filter(None, self._alias_sets.written):
            buffer.forget_if_all_written()

    def _on_one_core(self, chunk: Chunk) -> None:
        # An interrupt would be lost, if it came as machine code called Python.
        if self._launch.translation.opcodes.prints:
            self._in_other_threads([chunk])
        else:
            for _ in chunk.slices():
                self._progress(chunk.blocks.start + chunk.finished)
        self._accept(chunk)

    def _in_other_threads(self, chunks: list[Chunk]) -> None:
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
                while pending and not _meet(chunks):
                    wait([future for _, future in pending], POLL_EVERY)
                    self._progress(chunks[0].blocks.start + sum(chunk.finished for chunk in chunks))
                    while pending and pending[0][1].done():
                        chunk, future = pending.popleft()
                        future.result()
                        if chunk.has_failed:
                            return
            finally:
                stop.set()

    def _accept(self, chunk: Chunk) -> None:
        self._done.append(chunk)
        for block, check, address, size in sorted(read for frame in chunk.frames for read in frame.report()):
            if len(self.unwritten_reads) < MOST_UNWRITTEN_READS:
                self.unwritten_reads.setdefault(check, (block, self._launch.space.flags_at(address, size)))
        if chunk.failure:
            raise chunk.failure

    def _chunks(self, blocks: range) -> list[Chunk]:
        """Of whole rows or layers of the grid, since those of a matrix lie apart in memory."""
        (x, y, z), wanted = self._launch.run.geometry.grid, CHUNKS_A_CORE * _cores()
        unit = x * y if z > 1 else x if y > 1 else 1
        step = unit * -(-x * y * z // unit // wanted)
        starts = [blocks.start, *range(blocks.start // step * step + step, blocks.stop, step), blocks.stop]
        return [Chunk(self._launch, range(*pair)) for pair in itertools.pairwise(starts)]

    def _on_all_cores(self, blocks: range) -> bool:
        """Returns whether that could be done."""
        # Blocks that read each other's results out of turn may store anywhere. Any others store just what the
        # run on one core will store again.
        at_risk = filter(None, self._alias_sets.written if self._alias_sets.reads_its_writes else ())
        arrays = [array for buffer in at_risk for array in (buffer.data, buffer.written) if array is not None]
        chunks = self._chunks(blocks)
        if min(_cores(), len(chunks)) < 2 or sum(array.size for array in arrays) > MAX_BACKUP_BYTES:
            return False
        backup = [array.copy() for array in arrays]
        self._in_other_threads(chunks)
        if _meet(chunks):
            for array, before in zip(arrays, backup, strict=True):
                array[:] = before
            return False
        for chunk in chunks:
            self._accept(chunk)
        return True
