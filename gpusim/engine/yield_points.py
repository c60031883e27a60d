"""Where a thread stops so that others can run, and which of its registers it must keep in the frame meanwhile.

It always yields before a basic block that needs other threads. In a loop it yields now and then: that lets it wait for
a flag, bounds the time until the stop button is next polled, and keeps neighbouring threads in the same cache lines.
"""

from ..interpreter.program import DecodedBasicBlock, Program
from ..ptx import Register, search
from .frame_layout import Wait

WAITS = {
    "block": Wait.BARRIER,
    "barrier_unit": Wait.BARRIER_UNIT,
    "grid_barrier": Wait.GRID_BARRIER,
    "activemask": Wait.ACTIVE_MASK,
}


def _wait_before(basic_block: DecodedBasicBlock) -> Wait | None:
    first = basic_block.code[0] if basic_block.code else None
    if first is None:
        return None
    if basic_block.gathers == "warp":
        return Wait.WARP_BARRIER if first.op == "bar" else Wait.COLLECTIVE
    return WAITS.get(basic_block.gathers or first.op)


def _in_order(registers: set[Register]) -> list[Register]:
    return sorted(registers, key=lambda register: register.name)


class YieldPoints:
    def __init__(self, program: Program, at_any_edge: bool) -> None:
        """`at_any_edge` says that a thread may also yield at the end of any basic block, as when its group parts."""
        self._basic_blocks, self._live, self._at_any_edge = program.basic_blocks, program.live, at_any_edge
        self.always = {
            pc: wait for pc, basic_block in enumerate(self._basic_blocks) if (wait := _wait_before(basic_block))
        }
        self._onward = [
            [pc for pc in basic_block.successors if pc not in self.always] for basic_block in self._basic_blocks
        ]
        self.back_edges = search(self._onward, [0, *self.always])[1]
        self.in_loops = {pc: Wait.A_FLAG if pc in program.waits.carried else Wait.NOTHING for _, pc in self.back_edges}
        self._writes = [{r for i in basic_block.code for r in i.written} for basic_block in self._basic_blocks]
        self._changed = self._find_changed(program.unwritten)
        self._needed = self._find_needed()

    def _find_changed(self, at_the_start: set[Register]) -> list[set[Register]]:
        """At the end of each basic block, those that may have been written since the last sure yield."""
        changed, pending = [set(written) for written in self._writes], list(range(len(self._basic_blocks)))
        changed[0] |= at_the_start
        for pc in pending:
            for successor in self._onward[pc]:
                if new := (changed[pc] & self._live[successor]) - changed[successor]:
                    changed[successor] |= new
                    pending.append(successor)
        return changed

    def _find_needed(self) -> list[set[Register]]:
        """At the start of each basic block, those that may be read, or kept, before the next sure yield."""
        needed = []
        for pc, basic_block in enumerate(self._basic_blocks):
            own = {r for i in basic_block.code for r in i.read} & self._live[pc]
            for successor in basic_block.successors:
                later = set[Register]()
                if self._at_any_edge or successor in self.always or (pc, successor) in self.back_edges:
                    later.update(self.to_keep(pc, successor))
                if successor in self.always:  # a thread offers its operands before it waits
                    later.update(self._basic_blocks[successor].code[0].read)
                own |= later - self._writes[pc]
            needed.append(own)
        size = -1
        while size < (size := sum(map(len, needed))):
            for pc in reversed(range(len(needed))):
                needed[pc].update(*(needed[successor] - self._writes[pc] for successor in self._onward[pc]))
        return needed

    def to_keep(self, pc: int, successor: int) -> list[Register]:
        return _in_order(self._changed[pc] & self._live[successor])

    def to_restore(self, pc: int) -> list[Register]:
        return _in_order(self._needed[pc])
