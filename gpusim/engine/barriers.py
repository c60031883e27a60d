"""The code of barriers, shuffles and votes.

Each has two halves. Before it yields, a thread puts its words in the warp's record, under "offered". When all who
take part have, rounds.py copies those to "agreed", where no lane that runs ahead can spoil them, and notes the
"members". The second half then works out the thread's result.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..findings import Fatal, Site
from ..geometry import WARP
from ..interpreter import explanations
from ..interpreter.instructions import COUNTS, PRED, form_of_barrier, pack, pick, require, shuffle_sources, unpack
from ..interpreter.machine import Machine
from ..ptx import TYPES, Instruction, each
from ..ptx.synchronising import action_of
from .emitter import I64, IrPointer
from .frame_layout import U32, WARP_BYTES
from .garbage import GarbageOrigin, UnwrittenLowering
from .thread import ThreadEmitter


def offer(thread: ThreadEmitter, words: Sequence[Any]) -> None:
    thread.exchange_words = max(thread.exchange_words, len(words))
    own = thread.warp.address + thread.frame.constant("offered_at") + thread.lane * U32.itemsize
    for number, word in enumerate(words):
        thread.code.store(own + number * WARP_BYTES, word)


def agreed_address(thread: ThreadEmitter) -> IrPointer:
    return thread.warp.address + thread.frame.constant("agreed_at")


def agreed(thread: ThreadEmitter, number: int, lane: Any = None) -> Any:
    """One lane's word of that number, or a vector of all lanes'."""
    address = agreed_address(thread) + number * WARP_BYTES
    return (
        thread.code.load(address, U32, WARP) if lane is None else thread.code.load(address + lane * U32.itemsize, U32)
    )


def words_of(thread: ThreadEmitter, tags: Sequence[Any]) -> list[Any]:
    """To offer tags, two words for each."""
    return [word for own in tags for word in unpack(thread.code.lift(0 if own is None else own, I64).view("u8"), U32)]


def agreed_tags(thread: ThreadEmitter, number: Any, lane: Any) -> Any:
    return pack([agreed(thread, number + half, lane) for half in range(2)], np.dtype(np.uint64)).view(I64)


def _outside_the_mask(site: Site, machine: Machine, mask: int, _: int) -> None:
    raise Fatal(
        "barrier-divergence", site, explanations.outside_the_mask(machine.batch.name(machine.batch.slots[0]), mask)
    )


def wait_for_mask(thread: ThreadEmitter, instruction: Instruction) -> None:
    mask = thread.value(instruction.operands[-1], U32)
    thread.fail_if(mask >> thread.lane & 1 == 0, partial(_outside_the_mask, instruction.site), mask)
    thread.own["mask"] = mask


def before_barrier(thread: ThreadEmitter, instruction: Instruction) -> None:
    if (form := form_of_barrier(instruction)) == "warp.sync":
        return wait_for_mask(thread, instruction)
    require(instruction.operands[form != "sync"] == 0)
    if form != "sync":
        thread.frame["arrived"] += 1
        thread.frame["agreeing"] += thread.value(instruction.operands[2], PRED)


def after_barrier(thread: ThreadEmitter, instruction: Instruction) -> None:
    if finish := COUNTS.get(form_of_barrier(instruction)):
        thread.write(instruction.operands[0], finish(thread.frame["had_agreed"], thread.frame["had_arrived"]))


def before_barrier_unit(thread: ThreadEmitter, instruction: Instruction) -> None:
    _, place, value, flag = instruction.operands
    thread.own["action"], thread.own["place"] = int(action_of(instruction)), thread.base(place) + place.offset
    thread.own["value"], thread.own["flag"] = thread.value(value, U32), thread.value(flag, U32)


def after_barrier_unit(thread: ThreadEmitter, instruction: Instruction) -> None:
    thread.write(instruction.operands[0], thread.own["answer"])


def after_active_mask(thread: ThreadEmitter, instruction: Instruction) -> None:
    thread.write(instruction.operands[0], thread.own["members"])


def _words(thread: ThreadEmitter, instruction: Instruction) -> tuple[Any, ...]:
    dtype = PRED if instruction.op == "vote" else pick(TYPES, instruction.modifiers[-1])
    value = thread.value(instruction.operands[1], dtype)
    return (value.astype(U32),) if dtype == PRED else unpack(value, U32)


def before_exchange(thread: ThreadEmitter, unwritten: UnwrittenLowering, instruction: Instruction) -> None:
    wait_for_mask(thread, instruction)
    tags = [thread.tags(instruction.operands[1], U32)] if instruction.op == "shfl" and unwritten.follows else []
    offer(thread, [*_words(thread, instruction), *words_of(thread, tags)])


def after_shuffle(thread: ThreadEmitter, unwritten: UnwrittenLowering, instruction: Instruction) -> None:
    mode = next(word for word in instruction.modifiers if word not in ("sync", "b32"))
    results, _, amount, control, _ = instruction.operands
    source, is_inside = shuffle_sources(mode, thread.lane, thread.value(amount, U32), thread.value(control, U32))
    is_there, tags = thread.own["members"] >> source & 1 == 1, None
    if unwritten.follows:
        tags = agreed_tags(thread, 1, source)
    if "shuffles" in unwritten.follows:
        tags = np.where(
            is_there, tags, unwritten.new_tags(GarbageOrigin(instruction.site, explanations.absent_lane, 0))
        )
    else:
        unwritten.stop_if(~is_there, {"shuffles"})
    words = (agreed(thread, 0, np.where(is_there, source, thread.lane)), tags), (is_inside, None)
    for result, word in zip(each(results), words, strict=False):
        thread.write(result, *word)


# From the members, those of them whose first word is not 0, and those whose words equal this thread's.
VOTES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "vote.ballot": lambda members, true, equal: true,
    "vote.all": lambda members, true, equal: true == members,
    "vote.any": lambda members, true, equal: true != 0,
    "vote.uni": lambda members, true, equal: equal == members,
    "match.any": lambda members, true, equal: equal,
    "match.all": lambda members, true, equal: (members * (equal == members), equal == members),
}


def after_collective(thread: ThreadEmitter, instruction: Instruction) -> None:
    *name, kind = (word for word in (instruction.op, *instruction.modifiers) if word != "sync")
    members, count = thread.own["members"], 1 + (kind == "b64")
    everyones, own = ([agreed(thread, n, lane) for n in range(count)] for lane in (None, thread.lane))
    if instruction.op == "redux":
        neutral = 0 if name[1] in ("add", "xor") else own[0]
        chosen: Any = np.where(members.truths(), everyones[0], neutral)
        results = chosen.view(TYPES[kind]).reduce(name[1])
    else:
        equal = members
        for vector, word in zip(everyones, own, strict=True):
            equal = equal & (vector == word).bits()
        results = VOTES[".".join(name)](members, members & (everyones[0] != 0).bits(), equal)
    for result, value in zip(each(instruction.operands[0]), each(results), strict=False):
        thread.write(result, value)
