"""Sets of bytes in an allocation."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .heap import Array


class Spans(NamedTuple):
    """In order, and with gaps between them."""

    starts: Array
    ends: Array

    @classmethod
    def of(cls, starts: Any, ends: Any) -> "Spans":
        """They may overlap, and come in any order."""
        starts, ends = np.array(starts).ravel(), np.array(ends).ravel()
        if starts.size < 2:
            return cls(starts, ends)
        starts.sort()
        ends.sort()
        gaps = np.flatnonzero(starts[1:] > ends[:-1])
        return cls(np.append(starts[:1], starts[gaps + 1]), np.append(ends[gaps], ends[-1:]))

    @classmethod
    def union(cls, several: Iterable["Spans"]) -> "Spans":
        return cls.of(*map(np.concatenate, zip(*several, strict=True)))

    @classmethod
    def under(cls, view: Array, data: Array) -> "Spans":
        """The bytes of `data` that a view of it covers. The view may not be empty."""
        starts, length = np.array([view.ctypes.data - data.ctypes.data]), view.itemsize
        for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
            if stride == length:
                length *= size
            else:
                starts = np.add.outer(np.arange(size) * stride, starts).ravel()
        return cls.of(starts, starts + length)

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def first_in_common(self, other: "Spans") -> int | None:
        following = np.minimum(np.searchsorted(other.ends, self.starts, "right"), other.ends.size - 1)
        lows = np.maximum(self.starts, other.starts[following])
        common = lows[lows < np.minimum(self.ends, other.ends[following])]
        return int(common[0]) if common.size else None
