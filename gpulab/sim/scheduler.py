"""Who runs next. The lowest waiting block goes first, so that divergent threads meet again."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from .findings import Fatal, Site, unsupported
from .floats import Array
from .geometry import WARP
from .machine import Machine
from .parser import Instruction
from .program import Program
from .warps import lane_bits

THREAD_BUDGET = 1_500_000  # instructions, weighted by program.COSTS
MAX_WORK = 60 * 10**9  # for a launch. A unit takes about a nanosecond, so this is about a minute
ISSUE_WORK = 4_000  # for each instruction, however few lanes run it
SUSPICIOUS = 20_000  # instructions, after which one block runs ahead to see whether it ever ends

Groups = dict[int, Array]  # the lanes that stand at each basic block


def _join(groups: Groups, pc: int, lanes: Array) -> None:
    if lanes.size:
        groups[pc] = np.sort(np.concatenate((groups[pc], lanes)), kind="stable") if pc in groups else lanes


class Scheduler:
    def __init__(self, program: Program, machine: Machine, progress: Callable[[int], object], share: float = 1) -> None:
        """`share` is the part of a launch's limit on work that it may use."""
        self.blocks, self.machine, self.progress = program.blocks, machine, progress
        self.visits = [0] * len(self.blocks)  # by how many threads, over the whole launch
        self.work, self.max_work = 0, share * MAX_WORK

    def run_batch(self) -> None:
        threads = self.threads = self.machine.threads
        self.executed = np.zeros(threads.size, np.int64)
        self.issued, self.next_look = 0, SUSPICIOUS
        self.recent: Counter[int] = Counter()
        # Stop as soon as it is plain that the whole launch would take too long.
        self.allowance = self.max_work * (threads.first_block + threads.blocks) / threads.geometry.blocks
        self._run({0: threads.lanes}, {}, {}, alone=False)

    def _run(self, ready: Groups, held: Groups, waiting: Groups, alone: bool) -> None:
        """`held` lanes wait for their warp; `waiting` lanes for their block."""
        while ready or held or waiting:
            if not alone and (self.issued > self.next_look or self.work > self.allowance):
                self._run_one_block_ahead(ready, held, waiting)
            elif ready:
                pc = min(ready)
                queue = {"warp": held, "block": waiting, None: None}[self.blocks[pc].waits_for]
                if queue is None:
                    self._execute(pc, ready.pop(pc), ready)
                else:
                    _join(queue, pc, ready.pop(pc))
                    if queue is held:
                        self._release_warps([pc], held, ready)
            elif held:
                syncs = [pc for pc in held if self.blocks[pc].code[0].op == "bar"]
                if not any(self._release_warps(pcs, held, ready) for pcs in [*([pc] for pc in held), syncs] if pcs):
                    raise self._stuck_warp(held, waiting)
            else:
                self._check_one_barrier(waiting)
                for pc in list(waiting):
                    self._execute(pc, waiting.pop(pc), ready)

    def _run_one_block_ahead(self, *state: Groups) -> None:
        """Blocks are independent, and an endless loop is found far sooner in one than in all at once."""
        geometry, work = self.threads.geometry, self.work
        end = (min(lanes[0] for groups in state for lanes in groups.values()) // geometry.lanes + 1) * geometry.lanes
        ahead: list[Groups] = [{}, {}, {}]
        for groups, taken in zip(state, ahead, strict=True):
            for pc in list(groups):
                lanes = groups.pop(pc)
                _join(taken, pc, lanes[lanes < end])
                _join(groups, pc, lanes[lanes >= end])
        self._run(ahead[0], ahead[1], ahead[2], alone=True)
        self.allowance += self.work - work  # one block alone is slow, and says nothing of the rest
        if self.work > self.allowance:
            raise self._too_large()
        self.next_look = 4 * self.issued

    def _execute(self, pc: int, lanes: Array, ready: Groups) -> None:
        block, threads, machine = self.blocks[pc], self.threads, self.machine
        threads.select(lanes)
        for step in block.steps:
            step(machine)
        self._account(pc, lanes)
        if block.choose is None:
            self._go(block.successors[0] if block.successors else None, lanes, ready)
            return
        choice = block.choose(machine)
        if choice.dtype == bool:
            choice = ~choice  # successors are [taken, not taken]
        low, high = int(choice.min()), int(choice.max())
        if high >= len(block.successors):
            raise unsupported("a jump outside its table", block.code[-1].site)
        if low == high:
            self._go(block.successors[low], lanes, ready)
            return
        for way in range(low, high + 1):
            self._go(block.successors[way], lanes[choice == way], ready)
        if "predicated" not in block.code[-1].modifiers:
            warps = lanes // WARP
            split = warps[1:][(warps[1:] == warps[:-1]) & (choice[1:] != choice[:-1])]
            machine.run.counters[block.code[-1].site]["divergent_branches"] += np.unique(split).size

    def _go(self, pc: int | None, lanes: Array, ready: Groups) -> None:
        for _ in range(3):  # threads that have only to jump to the end exit at once, which speeds up the rest
            if pc is not None and not self.blocks[pc].steps and len(self.blocks[pc].successors) < 2:
                pc = next(iter(self.blocks[pc].successors), None)
        if pc is None:
            self.threads.alive[lanes] = False
            self.threads.living -= lanes.size
        else:
            _join(ready, pc, lanes)

    # Limits

    def _account(self, pc: int, lanes: Array) -> None:
        block = self.blocks[pc]
        self.visits[pc] += lanes.size
        self.executed[... if self.threads.active is None else lanes] += block.cost
        self.work += block.cost * ISSUE_WORK + block.lane_work * lanes.size
        self.issued += block.cost
        if self.issued % 16384 < block.cost:
            self.progress(0)
        if self.issued > THREAD_BUDGET // 2:
            self.recent[pc] += 1
            if self.issued > THREAD_BUDGET and self.executed[lanes].max() > THREAD_BUDGET:
                raise self._timeout(lanes[self.executed[lanes].argmax()], pc)
        if self.work > 2 * self.max_work:
            raise self._too_large()

    def _timeout(self, lane: int, pc: int) -> Exception:
        loop = [number for number, visits in self.recent.items() if visits >= min(self.recent[pc], 100)]
        code = [instruction for number in sorted(loop) for instruction in self.blocks[number].code]
        if spin := next(filter(_polls, code), None):
            return unsupported("a spin lock or grid-wide barrier (a loop that waits for another thread)", spin.site)
        branches = [self.blocks[number].code[-1] for number in sorted(loop) if self.blocks[number].choose]
        site = next((i.site for i in reversed(code + branches) if i.site.line), Site())
        return Fatal(
            "timeout",
            site,
            f"Its budget of instructions is spent, and {self.threads.name(lane)} is still in this loop. The step is "
            "probably 0 or the condition never fails; if the loop is only long, simulate a smaller problem.",
        )

    def _too_large(self) -> Fatal:
        geometry = self.threads.geometry
        return Fatal(
            "launch",
            Site(),
            f"This launch ({geometry.blocks:,} blocks of {geometry.threads:,} threads) is too large to simulate: "
            "it would take more than about a minute. Use a smaller problem, such as 256 by 256.",
        )

    # Barriers

    def _release_warps(self, pcs: list[int], held: Groups, ready: Groups) -> bool:
        """Run the lanes at these warp-wide instructions whose mask names no live lane that is elsewhere."""
        threads = self.threads
        lanes = np.concatenate([held[pc] for pc in pcs])
        masks = np.concatenate([self._masks(pc, held[pc]) for pc in pcs])
        missing = np.packbits(threads.alive, bitorder="little").view(np.uint32) & ~lane_bits(lanes, threads.size)
        complete = masks & missing[lanes // WARP] == 0
        if not complete.any():
            return False
        if self.blocks[pcs[0]].code[0].op == "bar":
            self.machine.ordering.warp_barrier(lanes[complete], masks[complete])
        for pc in pcs:
            group = held.pop(pc)
            go, complete = complete[: group.size], complete[group.size :]
            _join(held, pc, group[~go])
            if go.any():
                self._execute(pc, group[go], ready)
        return True

    def _masks(self, pc: int, lanes: Array) -> Array:
        block = self.blocks[pc]
        assert block.mask
        masks = np.broadcast_to(block.mask(self.threads, lanes), lanes.shape)
        if (outside := masks >> lanes % WARP & 1 == 0).any():
            raise Fatal(
                "barrier-divergence",
                block.code[0].site,
                f"The mask {masks[outside][0]:#010x} leaves out {self.threads.name(lanes[outside][0])}, which runs "
                "this line. A mask has a bit for each lane that takes part: 0xffffffff for the whole warp.",
            )
        return masks

    def _stuck_warp(self, held: Groups, waiting: Groups) -> Fatal:
        pc = min(held)
        lane = held[pc][0]
        others = [(p, lanes[lanes // WARP == lane // WARP]) for p, lanes in (held | waiting).items() if p != pc]
        other_pc, other = next((p, lanes[0]) for p, lanes in others if lanes.size)
        cause = "The mask names lanes that do not come this way: move the line out of the branch, or narrow the mask."
        return self._divergence(pc, lane, other_pc, other, cause)

    def _check_one_barrier(self, waiting: Groups) -> None:
        if len(waiting) == 1:
            return
        first: dict[int, tuple[int, int]] = {}
        for pc, lanes in sorted(waiting.items()):
            blocks, positions = np.unique(self.threads.local_block[lanes], return_index=True)
            for block, lane in zip(blocks.tolist(), lanes[positions].tolist(), strict=True):
                if block in first:
                    cause = "All threads of a block must reach the same barrier: move it out of the branch or loop."
                    raise self._divergence(*first[block], pc, lane, cause)
                first[block] = pc, lane

    def _divergence(self, pc: int, lane: int, other_pc: int, other: int, cause: str) -> Fatal:
        site, other_site = self.blocks[pc].code[0].site, self.blocks[other_pc].code[0].site
        return Fatal(
            "barrier-divergence",
            site,
            f"While {self.threads.name(lane)} waits here, {self.threads.name(other)} waits on {other_site}. {cause}",
        )


def _polls(instruction: Instruction) -> bool:
    """Whether a loop around this instruction is watching for another thread's write."""
    if instruction.op == "atom":
        return bool({"cas", "exch"} & set(instruction.modifiers)) or instruction.operands[-1] == 0
    return instruction.op == "ld" and bool({"volatile", "acquire", "relaxed"} & set(instruction.modifiers))
