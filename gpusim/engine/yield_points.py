"""Where a thread stops so that others can run, and which of its registers it must keep in the frame meanwhile.

It always pauses before a stretch that needs other threads. In a loop it pauses now and then: that lets it wait for a
flag, bounds the time until the next look at the stop button, and keeps neighbouring threads in the same cache lines.
"""

from ..interpreter.program import Program, Stretch
from ..ptx import Register, search, written_and_read
from .frame_layout import Wait


def _wait_before(stretch: Stretch) -> Wait | None:
    first = stretch.code[0] if stretch.code else None
    if first is None or (first.op == "wmma" and "mma" not in first.modifiers):  # a lane loads and stores its own part
        return None
    if stretch.gathers == "warp":
        return Wait.WARP_BARRIER if first.op == "bar" else Wait.COLLECTIVE
    return Wait.BARRIER if stretch.gathers else Wait.ACTIVE_MASK if first.op == "activemask" else None


def _in_order(registers: set[Register]) -> list[Register]:
    return sorted(registers, key=lambda register: register.name)


class Pauses:
    def __init__(self, program: Program, at_any_edge: bool) -> None:
        """`at_any_edge` says that a thread may also pause at the end of any stretch, as when its group parts."""
        self._stretches, self._live, self._at_any_edge = program.stretches, program.live, at_any_edge
        self.always = {pc: wait for pc, stretch in enumerate(self._stretches) if (wait := _wait_before(stretch))}
        self._onward = [[pc for pc in stretch.successors if pc not in self.always] for stretch in self._stretches]
        self.back_edges = search(self._onward, [0, *self.always])[1]
        self.in_loops = {pc: Wait.A_FLAG if pc in program.waits.carried else Wait.NOTHING for _, pc in self.back_edges}
        self._writes = [{r for i in stretch.code for r in written_and_read(i)[0]} for stretch in self._stretches]
        self._changed = self._find_changed(program.unwritten)
        self._needed = self._find_needed()

    def _find_changed(self, at_the_start: set[Register]) -> list[set[Register]]:
        """At the end of each stretch, those that may have been written since the last pause that always comes."""
        changed, pending = [set(written) for written in self._writes], list(range(len(self._stretches)))
        changed[0] |= at_the_start
        for pc in pending:
            for successor in self._onward[pc]:
                if new := (changed[pc] & self._live[successor]) - changed[successor]:
                    changed[successor] |= new
                    pending.append(successor)
        return changed

    def _find_needed(self) -> list[set[Register]]:
        """At the start of each stretch, those that may be read, or kept, before the next pause that always comes."""
        needed = []
        for pc, stretch in enumerate(self._stretches):
            own = {r for i in stretch.code for r in written_and_read(i)[1]} & self._live[pc]
            for successor in stretch.successors:
                later = set[Register]()
                if self._at_any_edge or successor in self.always or (pc, successor) in self.back_edges:
                    later.update(self.to_keep(pc, successor))
                if successor in self.always:  # a thread offers its operands before it waits
                    later.update(written_and_read(self._stretches[successor].code[0])[1])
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
