"""Where a thread stops so that others can run, and which of its registers it must keep in the frame meanwhile.

It always pauses before a stretch that needs other threads. In a loop it pauses now and then: that lets it wait for a
flag, bounds the time until the next look at the stop button, and keeps neighbouring threads in the same cache lines.
"""

from ..program import Program, Stretch
from ..ptx import Register, search, written_and_read
from .layout import Wait


def _wait_before(stretch: Stretch) -> Wait | None:
    first = stretch.code[0] if stretch.code else None
    if first is None or (first.op == "wmma" and "mma" not in first.modifiers):  # a lane loads and stores its own part
        return None
    if stretch.gathers == "warp":
        return Wait.WARP_BARRIER if first.op == "bar" else Wait.COLLECTIVE
    return Wait.BARRIER if stretch.gathers else Wait.ACTIVE_MASK if first.op == "activemask" else None


class Pauses:
    def __init__(self, program: Program) -> None:
        stretches = program.stretches
        self.always = {pc: wait for pc, stretch in enumerate(stretches) if (wait := _wait_before(stretch))}
        onward = [[pc for pc in stretch.successors if pc not in self.always] for stretch in stretches]
        self.back_edges = search(onward, [0, *self.always])[1]
        self.in_loops = {
            pc: Wait.A_FLAG if pc in program.waits.carried else Wait.NOTHING for _, pc in sorted(self.back_edges)
        }
        # Written since the last pause, on some path to the end of each stretch, and still needed.
        writes = [{r for i in stretch.code for r in written_and_read(i)[0]} for stretch in stretches]
        self._changed, self._live, pending = (
            [set(written) for written in writes],
            program.live,
            [*range(len(stretches))],
        )
        self._changed[0] |= program.unwritten
        for pc in pending:
            for successor in onward[pc]:
                if new := (self._changed[pc] & self._live[successor]) - self._changed[successor]:
                    self._changed[successor] |= new
                    pending.append(successor)
        # Read, or stored, before the next pause that always comes.
        reads = [{r for i in stretch.code for r in written_and_read(i)[1]} for stretch in stretches]
        self._needed = [reads[pc] & self._live[pc] for pc in range(len(stretches))]
        is_growing = True
        while is_growing:
            before = sum(map(len, self._needed))
            for pc in reversed(range(len(stretches))):
                for successor in stretches[pc].successors:
                    later = (
                        self._needed[successor] if successor in onward[pc] else self._read_by_pause(program, successor)
                    )
                    pauses = successor in self.always or (pc, successor) in self.back_edges
                    self._needed[pc] |= (later | set(self.to_keep(pc, successor) if pauses else ())) - writes[pc]
            is_growing = sum(map(len, self._needed)) > before

    @staticmethod
    def _read_by_pause(program: Program, pc: int) -> set[Register]:
        """A thread offers these to the others before it waits."""
        return set(written_and_read(program.stretches[pc].code[0])[1])

    def to_keep(self, pc: int, successor: int) -> list[Register]:
        return sorted(self._changed[pc] & self._live[successor], key=lambda register: register.name)

    def to_restore(self, pc: int) -> list[Register]:
        return sorted(self._needed[pc], key=lambda register: register.name)
