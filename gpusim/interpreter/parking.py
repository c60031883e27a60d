"""Tells when the threads in a loop are waiting for others, who must then be let run."""

from dataclasses import dataclass

import numpy as np

from ..heap import Array
from ..ptx import Register
from .machine import Machine

PATIENCE = 8  # iterations of a loop by the same threads, after which others go first
HOPELESS = 1000  # iterations in which no thread changed shared or global memory


@dataclass
class Visit:
    """The latest arrival at the start of a loop that may wait."""

    slots: Array
    state: list[bytes]  # all that the next iteration depends on
    changes: int
    iterations: int = 0
    quiet_iterations: int = 0
    was_parked: bool = False
    is_stuck: bool = False  # the last iteration changed nothing, so nor will any other, until memory changes


class Parking:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._visits: dict[int, Visit] = {}

    def must_wait(self, pc: int, slots: Array, carried: list[Register]) -> bool:
        machine, last = self.machine, self._visits.get(pc)
        machine.counts_local_changes = True
        values = (machine.batch.values[register.name] for register in carried)
        state = [(value[slots] if value.size > 1 else value).tobytes() for value in values]
        visit = self._visits[pc] = Visit(slots, [*state, b"%d" % machine.local_changes], machine.changes)
        if last is None or not np.array_equal(slots, last.slots):
            return False
        is_quiet = visit.changes == last.changes
        visit.iterations, visit.quiet_iterations = last.iterations + 1, (last.quiet_iterations + 1) * is_quiet
        # Threads that have just been woken have run no iteration since their last arrival.
        visit.is_stuck = is_quiet and visit.state == last.state and (last.is_stuck or not last.was_parked)
        visit.was_parked = visit.is_stuck or visit.iterations % PATIENCE == 0
        return visit.was_parked

    def is_stuck(self, pc: int, parked: Array) -> bool:
        """It is known only for the threads that arrived last, and only until memory changes."""
        visit = self._visits[pc]
        return visit.is_stuck and visit.changes == self.machine.changes and visit.slots.size == parked.size

    def is_woken(self, pc: int, parked: Array) -> bool:
        return self._visits[pc].is_stuck and not self.is_stuck(pc, parked)

    def is_hopeless(self, pc: int) -> bool:
        return pc in self._visits and self._visits[pc].quiet_iterations >= HOPELESS
