"""The last operation to use each byte. A stream finishes its work in order, so the earlier ones add nothing."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from ..heap import Array
from ..spans import Spans

MOST_WAITING = 64  # entries that have not been merged
T = TypeVar("T")


class Ledger(Generic[T]):
    """Entries come with rising numbers. Its size follows the bytes that they cover, and not how many there were."""

    def __init__(self) -> None:
        self.latest = 0
        # From each edge to the next, the bytes belong to the entry of that number. 0 is none.
        self._edges, self._numbers = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._entries: dict[int, T] = {}
        # Most are never asked about, and a loop repeats its spans.
        self._waiting: dict[Hashable, tuple[Spans, int]] = {}

    def add(self, number: int, spans: Spans, entry: T) -> None:
        key = (spans.starts.item(), spans.ends.item()) if spans.starts.size == 1 else id(spans)
        self._waiting.pop(key, None)
        self.latest, self._entries[number], self._waiting[key] = number, entry, (spans, number)
        if len(self._waiting) > MOST_WAITING or self._is_cluttered:
            self._merge()

    def after(self, number: int) -> Spans:
        """The bytes of the later entries."""
        self._merge()
        borders = self._edges[np.flatnonzero(np.diff(self._numbers > number, prepend=False))]
        return Spans(borders[::2], borders[1::2])

    def last_in(self, spans: Spans, after: int) -> T | None:
        """The latest entry that has any of these bytes, if its number is above `after`."""
        if self.latest <= after or not spans.starts.size:
            return None
        self._merge()
        _, numbers, is_inside = self._cut_by(spans, *self._around(spans))
        return self._entries[number] if (number := int(numbers[is_inside].max(initial=0))) > after else None

    @property
    def _is_cluttered(self) -> bool:
        """With entries whose bytes later ones have taken."""
        return len(self._entries) > 2 * (self._numbers.size + MOST_WAITING)

    def _around(self, spans: Spans) -> tuple[int, int]:
        first, last = self._edges.searchsorted([spans.starts[0], spans.ends[-1]], "right").tolist()
        return first - 1, last

    def _cut_by(self, spans: Spans, first: int, last: int) -> tuple[Array, Array, Array]:
        """Those edges and the spans' own; and from each on, the number, and whether the spans have the bytes."""
        edges = np.sort(np.concatenate([self._edges[first:last], *spans]), kind="stable")
        edges = edges[np.append(True, edges[1:] != edges[:-1])]
        is_inside = spans.starts.searchsorted(edges, "right") > spans.ends.searchsorted(edges, "right")
        return edges, self._numbers[self._edges.searchsorted(edges, "right") - 1], is_inside

    def _merge(self) -> None:
        for spans, number in self._waiting.values():
            edges, numbers, is_inside = self._cut_by(spans, *(around := self._around(spans)))
            numbers[is_inside] = number
            is_new = np.append(True, numbers[1:] != numbers[:-1])
            self._edges = np.concatenate([self._edges[: around[0]], edges[is_new], self._edges[around[1] :]])
            self._numbers = np.concatenate([self._numbers[: around[0]], numbers[is_new], self._numbers[around[1] :]])
        self._waiting.clear()
        if self._is_cluttered:
            self._entries = {number: self._entries[number] for number in self._numbers.tolist() if number}
