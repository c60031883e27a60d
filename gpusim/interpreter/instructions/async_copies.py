"""cp.async. A copy's target holds garbage from its start until its thread waits for it: it may land at any time."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...findings import Site
from ...heap import UNWRITTEN_WORD, Array
from ...ptx import TYPES, Instruction
from .. import explanations
from ..machine import Machine
from ..requests import Request
from ..tags import BYTES
from .decoder import Decoder, Step
from .operands import PRED, U32, require

CURES = {  # by how the source spells the copy
    r"__pipeline_memcpy_async": "A barrier does not wait for it. Call __pipeline_commit() and "
    "__pipeline_wait_prior(0), and then __syncthreads(). __pipeline_wait_prior(N) does not wait for the newest N "
    "groups.",
    r"\bmemcpy_async.*bar": "__syncthreads() does not wait for it. Wait on the barrier that the copy was given, as "
    "with arrive_and_wait(), before the data is used.",
    r"cuda::memcpy_async|\bmemcpy_async.*pipe": "__syncthreads() does not wait for it. Wait on the barrier that it was "
    "given, or call its pipeline's producer_commit() and consumer_wait(). After those, a pipeline of one thread needs "
    "__syncthreads() too.",
    r"\bmemcpy_async": "A barrier, such as the group's sync(), does not wait for it. Call "
    "cooperative_groups::wait(group) before the data is used. wait_prior<N> does not wait for the newest N copies.",
    r"": "The thread must commit the copy and wait for its group, and then a barrier must follow. wait_group N does "
    "not wait for the newest N groups.",
}
# One object for each, since a line's copies get one finding only if they have the same cause.
CAUSES = {spelling: partial(explanations.copy_in_flight, cure) for spelling, cure in CURES.items()}


def cause_in_flight(site: Site) -> Callable[[str], str]:
    return next(cause for spelling, cause in CAUSES.items() if re.search(spelling, site.text))


class AsyncCopy(NamedTuple):
    request: Request
    number: int  # how many the batch had started before it
    slots: Array
    groups: Array  # how many groups each thread had committed before this copy
    targets: Array
    words: Array  # a row for each thread
    tags: Array


def copy(decoder: Decoder, instruction: Instruction) -> Step:
    match instruction.modifiers, instruction.operands:
        case ("async", "commit_group"), ():
            return _commit
        case ("async", "wait_all"), ():
            return lambda machine: _wait(machine, -1)  # it also takes the group that is still open
        case ("async", "wait_group"), (int(newest),):
            return lambda machine: _wait(machine, newest)
    require(instruction.modifiers[:2] in (("async", "ca"), ("async", "cg")))
    require("L2::cache_hint" not in instruction.modifiers and instruction.operands[2:3] in ((4,), (8,), (16,)))
    return _start(decoder, instruction)


def _start(decoder: Decoder, instruction: Instruction) -> Step:
    (to, source, size, *limit), site = instruction.operands, instruction.site
    write = decoder.request(instruction, to, "write", "shared", U32, size // 4)
    whole = decoder.request(instruction, source, "read", "global", U32, size // 4)
    read_target, read_source = decoder.address(to, site), decoder.address(source, site)
    cause = cause_in_flight(site)
    ignores = bool(limit) and getattr(limit[0], "dtype", None) == PRED
    read_limit = decoder.checked_reader([*limit, size][0], PRED if ignores else U32, site, "indexes with")

    def step(machine: Machine) -> None:
        batch, slots = machine.batch, machine.batch.slots
        wanted = np.broadcast_to(read_limit(machine), slots.shape)
        wanted = np.where(wanted, 0, size) if ignores else np.minimum(wanted, size)
        words, tags = np.zeros((slots.size, write.length), U32), np.zeros((slots.size, write.length), np.int64)
        for count in np.unique(wanted[wanted > 0]).tolist():  # the rest of the target is filled with zeros
            dtype, chosen = TYPES["u8" if count % 4 else "u32"], wanted == count
            read = whole._replace(
                dtype=dtype, length=size // dtype.itemsize, used=tuple(range(count // dtype.itemsize))
            )
            with batch.only(slots[chosen]):
                for index, (value, tag) in enumerate(machine.load(read, read_source(machine))):
                    words.view(dtype)[chosen, index] = value
                    if tag is not None:
                        word, byte = divmod(index * dtype.itemsize, 4)
                        earlier = tags[chosen, word]
                        which = BYTES.of(earlier) | BYTES.of(tag) << byte
                        tags[chosen, word] = BYTES.replaced(np.where(earlier, earlier, tag), which)
        targets = np.broadcast_to(read_target(machine), slots.shape)
        in_flight = machine.unwritten.new_tags(batch, slots, site, cause)
        machine.store(write, targets, [(np.array([UNWRITTEN_WORD], U32), in_flight)] * write.length)
        landing, groups = write._replace(counted=False), batch.committed[slots]
        batch.copies.append(AsyncCopy(landing, batch.copies_started, slots, groups, targets, words, tags))
        batch.copies_started += 1

    return step


def _commit(machine: Machine) -> None:
    machine.batch.committed[machine.batch.slots] += 1


def _wait(machine: Machine, newest: int) -> None:
    """Land the active threads' copies, but for those of their `newest` groups."""
    batch = machine.batch
    due_before = np.zeros(batch.size, np.int64)
    due_before[batch.slots] = batch.committed[batch.slots] - newest
    _land(machine, lambda copy: copy.groups < due_before[copy.slots], is_stamped=True)


def land_awaited(machine: Machine) -> None:
    """Land the copies, of any threads, that belong to a phase of an mbarrier whose end has been seen."""
    _land(machine, lambda copy: copy.number < machine.batch.copies_due[copy.slots], is_stamped=False)


def _land(machine: Machine, is_due: Callable[[AsyncCopy], Array], is_stamped: bool) -> None:
    batch = machine.batch
    pending, batch.copies = batch.copies, []
    for copy in pending:
        if (due := is_due(copy)).any():
            request = copy.request._replace(is_stamped=is_stamped)
            columns = zip(copy.words[due].T.copy(), copy.tags[due].T, strict=True)
            with batch.only(copy.slots[due]):
                machine.store(request, copy.targets[due], [(w, tag if tag.any() else None) for w, tag in columns])
        if not due.all():
            batch.copies.append(AsyncCopy(copy.request, copy.number, *(column[~due] for column in copy[2:])))
