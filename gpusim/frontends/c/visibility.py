"""Catches the host in managed or pinned memory that the card may still be using, by protecting those pages."""

import mmap
from collections.abc import Iterator

from ...device import Device, Reports, StreamAccess
from ...findings import Finding, Site
from ...heap import Allocation
from ...spans import Spans
from .process import Process

PAGE, MOST_RUNS = mmap.PAGESIZE, 32
OPEN, CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
Run = tuple[int, int, int]  # of pages: an offset, a size, and their protection


class Guard:
    def __init__(self, process: Process, device: Device, reports: Reports) -> None:
        self._process, self._device, self._reports = process, device, reports
        self._protected: dict[Allocation, list[Run]] = {}
        self._excused: set[Allocation] = set()  # reported once since the host last waited

    def update(self) -> None:
        """Before the program goes on."""
        pending = [allocation for allocation in self._device.queues.pending if allocation.is_mapped]
        self._excused.intersection_update(pending)
        wanted = {allocation: list(self._runs(allocation)) for allocation in pending if allocation not in self._excused}
        for allocation in wanted.keys() | self._protected.keys():
            if (runs := wanted.get(allocation, [])) != (old := self._protected.get(allocation, [])):
                for offset, size, protection in [(0, allocation.data.size, OPEN)] * bool(old) + runs:
                    self._process.call("mprotect", allocation.address + offset, size, protection)
        self._protected = wanted

    def _runs(self, allocation: Allocation) -> Iterator[Run]:
        """Whole pages where there are some: a system call on a protected page would fail, and not be caught."""
        accesses = {id(access.spans): access for _, access in self._device.queues.unfinished(allocation)}.values()
        for protection in (mmap.PROT_READ, CLOSED):
            if chosen := [access.spans for access in accesses if (access.kind == "read") == (protection != CLOSED)]:
                spans = Spans.union(chosen)
                outer = Spans.of(spans.starts // PAGE, -(-spans.ends // PAGE))
                for first, last in zip(*(ends[:MOST_RUNS].tolist() for ends in outer), strict=True):
                    if last - first > 2:
                        first += self._meets(spans, first * PAGE) is None
                        last -= self._meets(spans, min(last * PAGE, allocation.data.size) - 1) is None
                    yield first * PAGE, (last - first) * PAGE, protection

    def _meets(self, spans: Spans, offset: int) -> int | None:
        return Spans.of(offset, offset + 1).first_in_common(spans)

    def excuses(self, address: int, site: Site) -> bool:
        """Whether a fault at this address is the guard's doing. If so, the program may go on."""
        if (allocation := self._device.heap.find(address)) not in self._protected or allocation is None:
            return False
        offset = address - allocation.address
        covering = [protection for start, size, protection in self._protected[allocation] if 0 <= offset - start < size]
        if not covering:
            return False
        host = StreamAccess("read" if CLOSED in covering else "write", Spans.of(offset, offset + 1), "")
        for operation, access in self._device.queues.unfinished(allocation):
            if host.meets(access) is not None:
                verb, doing = ("changes", "reading") if access.kind == "read" else ("uses", "writing")
                message = (
                    f"The host {verb} this memory while {operation} may still be {doing} it. That call only queued "
                    "its work. Wait first, for that very stream or for the whole device."
                )
                self._reports.add(Finding.at(site, "unsynchronized", message))
                self._excused.add(allocation)
                self.update()
                return True
        self._process.call("mprotect", address // PAGE * PAGE, PAGE, OPEN)  # other bytes of the page are in use
        return True
