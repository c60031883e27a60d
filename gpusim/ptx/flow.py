"""Basic blocks, their loops, the order in which to run them, and the registers that are live in them."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..findings import SimulatorError
from .syntax import BARRIERS, JUMPS, OTHER_BARRIERS, WARP_WIDE, Instruction, Register

LEADERS = {*BARRIERS, *OTHER_BARRIERS, *WARP_WIDE, "activemask", "stop"}  # each of these starts a basic block


@dataclass
class BasicBlock:
    """Straight-line code. An instruction that waits for other threads can only be its first."""

    body: list[Instruction] = field(default_factory=list)
    jump: Instruction | None = None
    successors: list[int] = field(default_factory=list)  # for a guarded branch: [taken, not taken]

    @cached_property
    def code(self) -> list[Instruction]:
        return [*self.body, self.jump] if self.jump else self.body


def basic_blocks(code: list[Instruction]) -> list[BasicBlock]:
    """Split `code`, ordered so that running the lowest waiting block first lets divergent threads meet."""
    blocks, labels = [BasicBlock()], {}
    jumped_to = {name for i in code if i.op in JUMPS for name in i.operands if isinstance(name, str)}
    for instruction in code:
        is_target = instruction.op == "label" and instruction.operands[0] in jumped_to
        if (is_target or instruction.op in LEADERS) and blocks[-1].body:
            blocks.append(BasicBlock())
        if is_target:
            if instruction.operands[0] in labels:
                raise SimulatorError(f"The PTX defines the label {instruction.operands[0]} twice.")
            labels[instruction.operands[0]] = len(blocks) - 1
        elif instruction.op in JUMPS:
            blocks[-1].jump = instruction
            blocks.append(BasicBlock())
        elif instruction.op != "label":
            blocks[-1].body.append(instruction)
    if missing := jumped_to - labels.keys():
        raise SimulatorError(f"The PTX jumps to {min(missing)}, a label that it never defines.")
    for number, block in enumerate(blocks[:-1]):
        if block.jump:
            block.successors = [labels[name] for name in block.jump.operands if isinstance(name, str)]
        if block.jump is None or block.jump.guard:
            block.successors.append(number + 1)

    rank = {old: new for new, old in enumerate(_reconvergence_order([b.successors for b in blocks]))}
    for old in rank:
        blocks[old].successors = [rank[s] for s in blocks[old].successors]
    return [blocks[old] for old in rank]


def search(successors: list[list[int]], starts: list[int]) -> tuple[set[int], set[tuple[int, int]]]:
    """The blocks that can be reached, and the edges that close a loop."""
    back_edges, seen = set(), set[int]()
    for start in (start for start in starts if start not in seen):
        seen.add(start)
        path = {start: iter(successors[start])}
        while path:
            block = next(reversed(path))
            target = next(path[block], None)
            if target is None:
                del path[block]
            elif target in path:
                back_edges.add((block, target))
            elif target not in seen:
                seen.add(target)
                path[target] = iter(successors[target])
    return seen, back_edges


def _forward_edges(successors: list[list[int]]) -> tuple[dict[int, set[int]], set[tuple[int, int]]]:
    """For each block that can be reached, those that lead to it; and apart from these, the edges that close a loop."""
    seen, back_edges = search(successors, [0])
    before: dict[int, set[int]] = {block: set() for block in seen}
    for block in seen:
        for target in successors[block]:
            if (block, target) not in back_edges:
                before[target].add(block)
    return before, back_edges


def _loop(before: dict[int, set[int]], latch: int, header: int) -> set[int]:
    loop, frontier = {header}, {latch}
    while frontier := frontier - loop:
        loop |= frontier
        frontier = set().union(*(before[b] for b in frontier))
    return loop


def loops(blocks: Sequence[Any]) -> dict[int, set[int]]:
    """The blocks of each loop, by its first. All that a block needs to have is `successors`."""
    before, back_edges = _forward_edges([block.successors for block in blocks])
    found: dict[int, set[int]] = {}
    for latch, header in back_edges:
        found.setdefault(header, set()).update(_loop(before, latch, header))
    return found


def _reconvergence_order(successors: list[list[int]]) -> list[int]:
    """Each block after all that lead to it, and a loop's exits after the whole loop."""
    before, back_edges = _forward_edges(successors)
    seen, constraints = set(before), []
    for latch, header in back_edges:
        loop = _loop(before, latch, header)
        exits = {t for b in loop for t in successors[b] if t not in loop and (b, t) not in back_edges}
        constraints += [(latch, target) for target in exits]
    for latch, target in constraints:
        before[target].add(latch)

    after: dict[int, list[int]] = {block: [] for block in seen}
    for block in seen:
        for earlier in before[block]:
            after[earlier].append(block)
    order, ready = [], [0]
    while ready:
        order.append(block := heapq.heappop(ready))
        for target in after[block]:
            before[target].remove(block)
            if not before[target]:
                heapq.heappush(ready, target)
    return order + sorted(seen - set(order))  # only a goto into a loop leaves any; order is then for speed alone


def live_registers(blocks: list[BasicBlock]) -> list[set[Register]]:
    """For each block, the registers that some path from its start reads before it writes them."""
    live: list[set[Register]] = []
    writes: list[set[Register]] = []
    for block in blocks:
        live.append(set())
        writes.append(set())
        for instruction in block.code:
            live[-1].update(r for r in instruction.read if r not in writes[-1])
            writes[-1].update(instruction.written)
    changed = True
    while changed:
        changed = False
        for number in reversed(range(len(blocks))):
            size = len(live[number])
            for target in blocks[number].successors:
                live[number] |= live[target] - writes[number]
            changed |= len(live[number]) != size
    return live


def most_live_words(blocks: Sequence[BasicBlock], live: list[set[Register]]) -> int:
    """The most 32-bit words that its registers hold at any one time. A card keeps predicates apart."""

    def words(registers: set[Register]) -> int:
        return sum(-(-register.dtype.itemsize // 4) for register in registers if register.dtype != bool)

    most = 0
    for block in blocks:
        alive = set[Register]().union(*(live[target] for target in block.successors))
        count = words(alive)
        for instruction in reversed(block.code):
            alive -= (born := alive.intersection(instruction.written))
            alive |= (needed := set(instruction.read) - alive)
            most = max(most, count := count - words(born) + words(needed))
    return most
