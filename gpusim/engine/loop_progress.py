"""Tells a loop that is only long from one that never ends, by what changes from one time slice to the next."""

import numpy as np

from ..findings import Site
from .frames import Frame

LONGEST = 2**41  # instructions, for a block whose loop is counting its way to its end


class Extent:
    """How far a block's loops have come through their arrays. A loop that keeps reaching further has an end."""

    def __init__(self, frame: Frame) -> None:
        self._low = self._high = self._latest = frame.latest_offsets
        self._block, self._lead = -1, np.zeros(self._latest.size, int)  # its steps onward, less those back
        self.is_marching = False  # whether an access that has just reached further usually does, as a random one won't

    def has_grown(self, frame: Frame) -> bool:
        offsets, is_new = frame.latest_offsets, self._block != frame["block"]
        if is_new:
            self._low = self._high = self._latest = offsets
            self._block, self._lead[:] = frame["block"], 0
        is_further = (offsets < self._low) | (offsets > self._high)
        self._lead += np.where(is_further, 1, -1) * (offsets != self._latest)
        self._low, self._high, self._latest = np.minimum(self._low, offsets), np.maximum(self._high, offsets), offsets
        self.is_marching = bool((is_further & (self._lead > 0)).any())
        return is_new or bool(is_further.any())


class Countdown:
    """How far a block's loops are from their bounds. One that keeps coming closer, and fast enough, has an end."""

    def __init__(self, frame: Frame) -> None:
        self._tests, self._block = frame.loop_tests, -1
        self._depths = np.array([test.depth for test in self._tests], int)
        self._is_only_exit = np.array([test.is_only_exit for test in self._tests], bool)
        self._closest, self._spent, self._left = np.zeros((3, len(self._tests)))

    def has_come_closer(self, frame: Frame, spent: int) -> bool:
        distances, self._spent = frame.take_distances(), self._spent + spent
        if self._block != frame["block"]:
            self._block, self._closest[:], self._left[:] = frame["block"], 0, 0
        is_closer = (distances > 0) & (distances < self._closest)
        self._left[(distances > self._closest) | ((distances > 0) & (self._spent > self._left))] = 0
        self._left[is_closer] = (distances * self._spent)[is_closer] / (self._closest - distances)[is_closer]
        will_end, is_first = is_closer & (self._left < LONGEST), (distances > 0) & (self._closest == 0)
        self._closest[is_closer | is_first], self._spent[is_closer | is_first] = distances[is_closer | is_first], 0
        if (has_turned := will_end | is_first).any():  # so the loops inside start again
            self._closest[(self._depths > self._depths[has_turned].min()) & ~is_first] = 0
        return bool(will_end.any())

    @property
    def work_left(self) -> float:
        """At least, in the loops that have no other way out."""
        return float(self._left.max(initial=0, where=self._is_only_exit))

    @property
    def too_long(self) -> Site | None:
        """That of a loop which is counting its way to its end, but would take too long."""
        return next((test.site for test, left in zip(self._tests, self._left, strict=True) if left >= LONGEST), None)
