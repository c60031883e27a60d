"""Runs one launch, a batch of blocks at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from .addressing import AddressSpace
from .batch import Batch
from .budget import MAX_WORK, Work
from .findings import Fatal, Site
from .geometry import Geometry
from .heap import Heap
from .machine import Machine
from .observers import Counters, Log, Races, Undo, advice
from .program import Program
from .regions import Argument, Parameter
from .run import Run
from .scheduler import Scheduler

MAX_THREADS = 2**24
BATCH_THREADS = 2**14  # enough to hide Python's overhead, few enough to stay in the cache
BATCH_BYTES = 2**28
REHEARSAL_WORK = MAX_WORK / 300  # a fraction of a second
REHEARSAL_THREADS = 2**11
# How many blocks can wait for each other is the card's to say. These are an H100's figures.
SMS, SM_BLOCKS, SM_THREADS, SM_SHARED_BYTES = 132, 32, 2048, 228 * 1024


def simulate(
    program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap, progress: Callable[[int], object]
) -> None:
    """Change the arrays in place and fill in `run`. `progress` is told of blocks as they finish."""
    geometry, blocks = run.geometry, range(run.geometry.blocks)
    run.listing, run.shared_bytes = program.listing, program.layout.bytes_in("shared") + geometry.shared_bytes
    if geometry.blocks * geometry.slots > MAX_THREADS or _block_bytes(program, geometry) > 4 * BATCH_BYTES:
        message = (
            f"This launch ({geometry.blocks:,} blocks of {geometry.threads:,} threads) is too large to simulate: "
            f"the limits are {MAX_THREADS:,} threads, and 1 GiB of state a block. Use a smaller problem."
        )
        return run.report("launch", Site(), message)
    space, counters = AddressSpace(program.layout, geometry, parameters, heap), Counters(run)
    logs = [Log(run)] if run.log is not None else []
    machine = Machine(run, space, [counters, *logs, Races(run, space, program.requests, blocks)])
    work = Work(program.stretches, geometry, MAX_WORK, progress)
    try:
        _run_blocks(program, machine, blocks, work)
    except Fatal as fault:
        run.report(fault.kind, fault.site, fault.message)

    for observer in machine.observers:
        observer.finish()
    for stretch, visits in zip(program.stretches, work.visits, strict=True):
        for (site, name), count in stretch.flops.items() if visits else ():
            run.counters[site][name] += count * visits
    # A read that lost a race also looks unwritten, so the race is the one to read first.
    run.findings.sort(key=lambda finding: (finding.kind != "race", not finding.is_fault))
    arrays = (piece for parameter in parameters for piece in parameter if isinstance(piece, Argument))
    has_float64 = any(_holds_float64(array.dtype) for array in arrays)
    for site, message in list(advice(program.code, counters, has_float64)):
        run.report("slow", site, message, (site, message))


def rehearse(program: Program, run: Run, parameters: Sequence[Parameter], heap: Heap) -> None:
    """Run the start of a few blocks for their unwritten values and their indices alone, and then undo it."""
    geometry, undo = run.geometry, Undo()
    blocks = geometry.sample(REHEARSAL_THREADS // geometry.slots)
    if len(blocks) * _block_bytes(program, geometry) > BATCH_BYTES:
        return
    machine = Machine(run, AddressSpace(program.layout, geometry, parameters, heap), [undo])
    try:
        with suppress(Fatal):
            _run_blocks(program, machine, blocks, Work(program.stretches, geometry, REHEARSAL_WORK, lambda _: None))
    finally:
        undo.put_back()


def _holds_float64(dtype: np.dtype) -> bool:
    fields = (field for field, *_ in (dtype.fields or {}).values())
    return dtype.base in (np.float64, np.complex128) or any(map(_holds_float64, fields))


def _block_bytes(program: Program, geometry: Geometry) -> int:
    """The simulator's own, for one block. A byte of shared or local memory brings up to about 16 more."""
    layout = program.layout
    thread_bytes = 8 * program.registers + 16 * layout.bytes_in("local")
    return geometry.slots * thread_bytes + 16 * (layout.bytes_in("shared") + geometry.shared_bytes) + 1


def _run_blocks(program: Program, machine: Machine, blocks: Sequence[int], work: Work) -> None:
    """A batch that waits for blocks outside it is set aside while more start, for as long as a GPU would have room."""
    geometry, started, resident = machine.run.geometry, 0, list[Scheduler]()
    size = max(1, min(BATCH_THREADS // geometry.slots, BATCH_BYTES // _block_bytes(program, geometry)))
    shared_bytes = program.layout.bytes_in("shared") + geometry.shared_bytes
    capacity = SMS * min(SM_BLOCKS, SM_THREADS // geometry.slots, SM_SHARED_BYTES // max(shared_bytes, 1))
    may_go_on = False
    with np.errstate(all="ignore"):
        while resident or started < len(blocks):
            room = min(size, len(blocks) - started, capacity - sum(s.batch.blocks_alive for s in resident))
            if room > 0 and not may_go_on:
                batch = Batch(geometry, np.array(blocks[started : started + room]), started, program.unwritten)
                for observer in machine.observers:
                    observer.started(batch)
                resident.append(Scheduler(machine, batch, work))
                started += room
                work.allowance += work.limit * room / len(blocks)
            elif all(scheduler.is_stuck for scheduler in resident):
                pc, slots = min(resident[0].queues.parked.items())
                waiting = sum(slots.size for s in resident for slots in s.queues.parked.values())
                raise resident[0].deadlock(pc, slots[0], waiting, len(blocks) - started)
            for scheduler in list(resident):
                scheduler.resume()
                if not scheduler.batch.living:
                    resident.remove(scheduler)
                    work.progress(scheduler.batch.blocks.size)
                    for observer in machine.observers:
                        observer.ended(scheduler.batch)
            may_go_on = any(scheduler.has_been_woken for scheduler in resident)
