"""The code of cp.async. A copy's bytes land at once, but count as unwritten until its thread has waited for them."""

from functools import partial
from typing import Any

import numpy as np

from ..interpreter.instructions import PRED, cause_in_flight
from ..interpreter.machine import Machine
from ..interpreter.requests import Request
from ..interpreter.tags import all_written
from ..ptx import Instruction
from .access_log import CHANGED, NBYTES, THREAD, append
from .array_rows import FLAGS, START
from .emitter import I64, IrFunction
from .frame_layout import U32, Place, Words, records
from .garbage import GarbageOrigin
from .loads_and_stores import MemoryLowering, explain
from .thread import ThreadEmitter

# A thread's queue: how many copies have started and landed, how many groups it has committed, the groups that must
# now land, and the frame. Then come the copies in flight, each as the log will have it, and with its group.
STARTED, LANDED, COMMITTED, DUE, FRAME, COPIES = range(6)
MOST_IN_FLIGHT, COPY_WORDS = 128, 4  # when there are more, the oldest lands
QUEUE_BYTES = (COPIES + MOST_IN_FLIGHT * COPY_WORDS) * I64.itemsize


def queue_of(frame: Place, thread: Any) -> Words:
    return Words(frame.constant("queues_at") + thread * QUEUE_BYTES)


def _queue(thread: ThreadEmitter) -> Words:
    return queue_of(thread.frame, thread.number)


def _copy_in(queue: Words, number: Any) -> Words:
    return Words(queue.address + (COPIES + number % MOST_IN_FLIGHT * COPY_WORDS) * I64.itemsize)


def start_block(frame: Place) -> None:
    code = frame.address.code
    with code.when(frame["queues_at"] != 0), code.each(frame["threads"]) as thread:
        queue = queue_of(frame, thread)
        queue[STARTED] = queue[LANDED] = queue[COMMITTED] = 0
        queue[FRAME] = code.address_of(frame.address)


def _landing() -> IrFunction:
    code = IrFunction("land")
    queue = Words(code.argument)
    with code.loop() as out:
        code.leave_if((count := queue[STARTED] - queue[LANDED]) == 0, out)
        copy = _copy_in(queue, queue[LANDED])
        code.leave_if((copy[3] >= queue[DUE]) & (count < MOST_IN_FLIGHT), out)
        append(Place(records()[0], code.pointer(queue[FRAME])), copy[0], copy[1], copy[2])
        _land_oldest(queue)
    return code


def _land_oldest(queue: Words) -> None:
    code, copy = queue.address.code, _copy_in(queue, queue[LANDED])
    header, row, address = copy[0], copy[1], copy[2]
    flags = code.pointer(Words(row)[FLAGS] + address - Words(row)[START])
    with code.each(NBYTES.of(header), U32.itemsize) as offset:
        code.store(flags + offset, code.load(flags + offset, U32) & all_written(U32.itemsize))
    queue[LANDED] += 1


def land_up_to(queue: Words, count: Any) -> None:
    """For an mbarrier. It orders the accesses that started the copies, so nothing more is logged."""
    with (code := queue.address.code).loop() as out:
        code.leave_if(queue[LANDED] >= count, out)
        _land_oldest(queue)


def _land(thread: ThreadEmitter, due: Any) -> None:
    """The copies of the groups before that one."""
    if "land" not in thread.helpers:
        thread.helpers["land"] = _landing()
    (queue := _queue(thread))[DUE] = due
    thread.code.run(thread.helpers["land"], queue.address)


def copy(memory: MemoryLowering, instruction: Instruction) -> None:
    thread, queue = memory.thread, _queue(memory.thread)
    match instruction.modifiers[1], instruction.operands:
        case "commit_group", _:
            queue[COMMITTED] += 1
        case "wait_all", _:
            _land(thread, queue[COMMITTED] + 1)
        case "wait_group", (newest,):
            _land(thread, queue[COMMITTED] - newest)
        case _:
            _start(memory, instruction, queue)


def _start(memory: MemoryLowering, instruction: Instruction, queue: Words) -> None:
    (to, source, size, *limit), thread, code = instruction.operands, memory.thread, memory.thread.code
    write = thread.program.decoder.request(instruction, to, "write", "shared", U32, size // 4)
    read = thread.program.decoder.request(instruction, source, "read", "global", U32, size // 4)
    ignores = bool(limit) and getattr(limit[0], "dtype", None) == PRED
    wanted = thread.value([*limit, size][0], PRED if ignores else U32)
    wanted = (np.where(wanted, 0, size) if ignores else np.minimum(wanted, size)).astype(I64)
    target, origin = memory.checked([(write, 0)], thread.base(to) + to.offset), thread.base(source) + source.offset
    words, byte = range(0, size, 4), np.dtype(np.uint8)
    with code.when(wanted == size if limit else True):
        target.store(write, words, memory.read(memory.checked([(read, 0)], origin), read, words, U32))
    if limit:
        with code.when(wanted != size, is_rare=True):  # the rest of the target is filled with zeros
            target.store(write, words, [(code.lift(0, U32), None)] * len(words))
            with code.when(wanted > 0):
                part = memory.span(read, origin, 0, wanted, origin % size != 0, partial(_explain_part, read))
                with code.each(wanted) as index:
                    target.store(write, [index], part.load(read, [index], byte))
                for word in words if memory.log.watches(read) else ():
                    with code.when(wanted >= word + 4):
                        memory.log.access(read, part.row.address(), origin + word, 4)
    target.set_in_flight(words, GarbageOrigin(instruction.site, cause_in_flight(instruction.site), 0))
    memory.log.access(write, target.row.address(), target.base, size, changed=1)
    in_flight, header = _copy_in(queue, queue[STARTED]), memory.log.header(write, size) | CHANGED.holding(1)
    for index, word in enumerate((header | THREAD.holding(thread.number), target.row.address(), target.base)):
        in_flight[index] = word
    in_flight[3], queue[STARTED] = queue[COMMITTED], queue[STARTED] + 1
    with code.when(queue[STARTED] - queue[LANDED] == MOST_IN_FLIGHT, is_rare=True):
        _land(thread, 0)


def _explain_part(request: Request, machine: Machine, base: int, size: int) -> None:
    in_bytes = request._replace(dtype=np.dtype(np.uint8), length=request.width, used=tuple(range(size)))
    explain([(in_bytes, 0)], machine, base, 0)
