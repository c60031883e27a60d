"""Tells a loop that is only long from one that never ends, by what changes from one time slice to the next."""

import numpy as np

from ..findings import Site
from .frames import Frame

LONGEST = 2**41  # instructions, for a block whose loop is counting its way to its end


class Extent:
    """How far a block's loops have come through their arrays. A loop that keeps reaching further has an end."""

    def __init__(self, frame: Frame) -> None:
        self.low = self.high = frame.latest_offsets
        self.block = -1

    def has_grown(self, frame: Frame) -> bool:
        offsets, is_new = frame.latest_offsets, self.block != frame["block"]
        has_grown = is_new or bool(((offsets < self.low) | (offsets > self.high)).any())
        self.low = offsets if is_new else np.minimum(self.low, offsets)
        self.high = offsets if is_new else np.maximum(self.high, offsets)
        self.block = frame["block"]
        return has_grown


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
