"""Catches the host in managed or pinned memory that the card may still be using, by protecting those pages."""

import mmap
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from ...device import Device, Operation, Place, Reports, StreamAccess
from ...findings import Finding
from ...heap import Allocation, Array
from ...spans import Spans
from .process import Process

PAGE = mmap.PAGESIZE
OPEN, CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
MOST_STEPS = 4096  # through pages that the host and the card are both using. Each takes four messages
MOST_RUNS = 256  # of pages. Each takes a call, so past that number the gaps between them are protected too


@dataclass
class _Pages:
    """Those of the program's that hold an allocation."""

    start: int
    first_byte: int  # the address of the allocation's
    protections: Array
    version: Hashable = None


class Guard:
    def __init__(
        self, process: Process, device: Device, reports: Reports, see: Callable[[list[Operation]], None]
    ) -> None:
        self._process, self._queues, self._reports = process, device.queues, reports
        self._signalled, self._see = device.signalled, see
        self._host_functions, self._shared = device.host_functions, device.shared
        self._registered: WeakKeyDictionary[Allocation, tuple[int, range]] = WeakKeyDictionary()
        self._protected: dict[Allocation, _Pages] = {}
        self._excused: set[Allocation] = set()  # reported once since the host last waited
        self.is_stepping, self._steps = False, 0

    def watch(self, allocation: Allocation, first_byte: int, addresses: range) -> None:
        """For one that stands for the host's own memory, of which the pages at these addresses may be protected."""
        if addresses:
            self._registered[allocation] = first_byte, addresses

    def update(self) -> None:
        """Before the program goes on."""
        in_use = self._queues.pending  # either this or the other may hold thousands, so the shorter is searched
        candidates = min(in_use, self._shared, key=len)
        pending = {each for each in candidates if each.is_mapped and each in in_use} | {
            each for each in self._registered if each in in_use
        }
        self._excused &= pending
        for allocation in self._protected.keys() - (wanted := pending - self._excused):
            pages = self._protected.pop(allocation)
            self._protect(pages, np.full_like(pages.protections, OPEN))
        for allocation in wanted:
            pages = self._protected[allocation] = self._protected.get(allocation) or self._pages_of(allocation)
            if pages.version != (version := self._queues.version_of(allocation)):
                self._protect(pages, self._protections(allocation, pages))
                pages.version = version

    def _pages_of(self, allocation: Allocation) -> _Pages:
        own = allocation.address, range(allocation.address, allocation.address + allocation.data.size)
        first_byte, addresses = self._registered.get(allocation, own)
        return _Pages(addresses.start, first_byte, np.full(len(addresses[::PAGE]), OPEN, np.int8))

    def _protections(self, allocation: Allocation, pages: _Pages) -> Array:
        protections, shift = np.full_like(pages.protections, OPEN), pages.first_byte - pages.start
        in_use = list(self._queues.in_use(allocation))
        for protection in (mmap.PROT_READ, CLOSED):
            if chosen := [spans for kind, spans in in_use if (kind == "read") == (protection != CLOSED)]:
                for first, last in _runs(Spans.union(chosen), shift, allocation.data.size):
                    protections[max(first, 0) : max(last, 0)] = protection
        return protections

    def _protect(self, pages: _Pages, protections: Array) -> None:
        is_changed = protections != pages.protections
        borders = np.flatnonzero(np.diff(np.where(is_changed, protections, -1), prepend=-1, append=-1)).tolist()
        for first, last in pairwise(borders):
            if is_changed[first]:
                self._process.call(
                    "mprotect", pages.start + first * PAGE, (last - first) * PAGE, int(protections[first])
                )
        pages.protections = protections

    def excuses(self, address: int, is_write: bool, place: Place) -> bool:
        """Whether a fault at this address is the guard's doing. If so, the program may go on."""
        for allocation, pages in self._protected.items():
            page = (address - pages.start) // PAGE
            if 0 <= page < pages.protections.size and pages.protections[page] != OPEN:
                kind = "write" if is_write or pages.protections[page] != CLOSED else "read"
                self._open(allocation, pages, address, kind, place)
                return True
        return False

    def _open(self, allocation: Allocation, pages: _Pages, address: int, kind: str, place: Place) -> None:
        page, offset = (address - pages.start) // PAGE, address - pages.first_byte
        host = StreamAccess(kind, Spans.of(offset, offset + 1), "")
        self.is_stepping = False
        if (end := self._signalled.get(allocation)) and not self._queues.has_passed(end):
            self._see(self._queues.wait(end))  # the kernel's signal may have told the host all that it needs to know
            self.update()
        elif offset >= 0 and (unfinished := self._queues.conflict(allocation, host)):
            message = unfinished.too_early() + " To queue a host function is no wait." * bool(self._host_functions)
            self._reports.add(Finding.at(place(), "unsynchronized", message))
            self._excused.add(allocation)
            self.update()
        else:  # other bytes are in use, so the page is protected again after this instruction, or at the next call
            self.is_stepping, self._steps = self._steps < MOST_STEPS, self._steps + 1
            pages.protections[page], pages.version = OPEN, None
            if self._process.call("mprotect", pages.start + page * PAGE, PAGE, OPEN) % 2**32:  # too many mappings
                self._protect(pages, np.full_like(pages.protections, OPEN))


def _runs(spans: Spans, shift: int, size: int) -> Iterator[tuple[int, int]]:
    """The first page of each, and the one after its last. `shift` is how far into a page the allocation starts."""
    firsts, lasts = Spans.of((spans.starts + shift) // PAGE, -(-(spans.ends + shift) // PAGE))
    if firsts.size > MOST_RUNS:
        firsts, lasts = firsts[:1], lasts[-1:]
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        # Whole pages where there are some: a system call on a protected page would fail, and not be caught.
        if last - first > 2:
            first += not _has(spans, max(first * PAGE - shift, 0))
            last -= not _has(spans, min(last * PAGE - shift, size) - 1)
        yield first, last


def _has(spans: Spans, offset: int) -> bool:
    return bool(spans.starts.searchsorted(offset, "right") > spans.ends.searchsorted(offset, "right"))
