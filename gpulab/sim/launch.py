"""Run one launch, a batch of blocks at a time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy

import numpy as np

from .advice import advice
from .findings import Fatal, Finding, SimulatorError
from .geometry import Geometry
from .machine import Machine, Run
from .memory import SHARED_SPACING, SPACING, Argument, Buffer, Label, Region
from .program import Program
from .scheduler import Scheduler
from .threads import Threads

__all__ = ["MAX_THREADS", "Run", "rehearse", "simulate"]

MAX_THREADS = 2**24
BATCH_THREADS = 2**14  # enough to hide Python's overhead, few enough to stay in the cache
BATCH_BYTES = 2**28
REHEARSAL_SHARE = 1 / 300  # of a launch's work, so a fraction of a second


def simulate(
    program: Program,
    run: Run,
    parameters: Sequence[Argument | bytes],
    labels: Mapping[str, Label],
    progress: Callable[[int], object],
) -> None:
    """Change the arrays in place and fill in `run`. `labels` names the PTX's variables; `progress` takes blocks."""
    geometry = run.geometry
    run.listing, run.shared_bytes = program.listing, program.bytes_in("shared") + geometry.shared_bytes
    # A byte of shared or local memory brings up to about 16 more, in stamps and poison.
    thread_bytes = 8 * program.registers + 16 * program.bytes_in("local")
    block_bytes = geometry.lanes * thread_bytes + 16 * run.shared_bytes
    batch = max(1, min(BATCH_THREADS // geometry.lanes, BATCH_BYTES // (block_bytes + 1)))
    if geometry.blocks * geometry.lanes > MAX_THREADS or block_bytes > 4 * BATCH_BYTES:
        message = (
            f"This launch ({geometry.blocks:,} blocks of {geometry.threads:,} threads) is too large to simulate: "
            f"the limits are {MAX_THREADS:,} threads, and 1 GiB of state a block. Use a smaller problem."
        )
        run.findings.append(Finding("launch", None, message, kernel=run.kernel))
        return
    regions = _regions(program, geometry, parameters, labels)
    machine = Machine(run, regions, program.sites, regions.get(SHARED_SPACING))
    scheduler = Scheduler(program, machine, progress)
    try:
        with np.errstate(all="ignore"):
            for first in range(0, geometry.blocks, batch):
                blocks = min(batch, geometry.blocks - first)
                machine.start(Threads(geometry, first, blocks, program.unwritten))
                scheduler.run_batch()
                progress(blocks)
    except Fatal as fault:
        machine.report(fault.kind, fault.site, fault.message)

    for (site, region), tally in machine.traffic.items():
        run.counters[site].update(tally)
        run.stored[region.label.name, region.size] += tally["global_store_bytes"] + 4 * tally["global_atomics"]
    for block, visits in zip(program.blocks, scheduler.visits, strict=True):
        for (site, name), count in block.flops.items() if visits else ():
            run.counters[site][name] += count * visits
    # A read that lost a race also looks unwritten, so the race is the one to read first.
    run.findings.sort(key=lambda finding: finding.kind != "race")
    has_float64 = any(isinstance(p, Argument) and p.array.dtype in (np.float64, np.complex128) for p in parameters)
    for site, message in list(advice(program, machine, has_float64)):
        machine.report("slow", site, message, (site, message))


def rehearse(program: Program, run: Run, parameters: Sequence[Argument | bytes], labels: Mapping[str, Label]) -> None:
    """Run the start of the first block on copies of its arrays, for its findings alone."""
    if run.geometry.lanes * program.bytes_in("local") > BATCH_BYTES // 16:
        return
    program = copy(program)
    program.storage, parameters = deepcopy((program.storage, parameters))
    regions = _regions(program, run.geometry, parameters, labels)
    machine = Machine(run, regions, program.sites, regions.get(SHARED_SPACING))
    machine.start(Threads(run.geometry, 0, 1, program.unwritten))
    with suppress(Fatal), np.errstate(all="ignore"):
        Scheduler(program, machine, lambda blocks: None, REHEARSAL_SHARE).run_batch()


def _regions(
    program: Program, geometry: Geometry, parameters: Sequence[Argument | bytes], labels: Mapping[str, Label]
) -> dict[int, Region]:
    regions = {}
    for variable in program.variables:
        label = labels.get(variable.name, Label("a local array" if variable.space == "local" else variable.name))
        size = geometry.shared_bytes if variable.size is None else variable.size
        buffer = Buffer(program.storage[variable.name]) if variable.name in program.storage else None
        regions[program.addresses[variable.name]] = Region(label, variable.space, size, buffer)

    if len(parameters) != len(program.parameters):
        raise SimulatorError(f"The PTX takes {len(program.parameters)} parameters, not {len(parameters)}.")
    buffers: dict[int, Buffer] = {}
    for number, (formal, value) in enumerate(zip(program.parameters, parameters, strict=True)):
        if isinstance(value, Argument):
            array, base = value.array, (len(program.addresses) + number + 1) * SPACING
            whole = array.base if isinstance(array.base, np.ndarray) else array
            if id(whole) not in buffers:
                buffers[id(whole)] = Buffer.of(whole)
            start = array.ctypes.data - whole.ctypes.data if array.size else 0
            label = Label(value.name, array.shape, array.itemsize)
            regions[base] = Region(label, "global", array.nbytes, buffers[id(whole)], start)
            value = np.int64(base + start).tobytes()
        data = np.frombuffer(value, np.uint8)
        regions[program.addresses[formal.name]] = Region(Label("a parameter"), "const", data.size, Buffer(data))
    return regions
