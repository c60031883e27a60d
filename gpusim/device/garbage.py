"""Programs often warm up on arrays that nothing has written. That is a fault only if the result is looked at."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..findings import Finding
from ..heap import Allocation

HARMLESS = " Nothing that was computed from it reached the host, so this is only a remark."


class Garbage:
    def __init__(self, report: Callable[[Finding], None]) -> None:
        self._report, self._held = report, dict[tuple[str, int | None], Finding]()
        self._spoilt: WeakKeyDictionary[Allocation, set[tuple[str, int | None]]] = WeakKeyDictionary()

    def spreads(self, reads: Iterable[Allocation], writes: Iterable[Allocation], found: Iterable[Finding] = ()) -> None:
        """`found` are the reads of unwritten memory by work that reads and writes these."""
        new = {(finding.file, finding.line): finding for finding in found}
        self._held = new | self._held
        if causes := set(new).union(*(self._spoilt.get(allocation, ()) for allocation in reads)):
            for allocation in writes:
                self._spoilt.setdefault(allocation, set()).update(causes)
                if allocation.is_mapped:
                    self.reaches_the_host(allocation)

    def overwritten(self, allocation: Allocation) -> None:
        self._spoilt.pop(allocation, None)

    def reaches_the_host(self, allocation: Allocation) -> None:
        for cause in self._spoilt.pop(allocation, ()):
            if finding := self._held.pop(cause, None):
                self._report(finding)

    def finish(self) -> None:
        for finding in self._held.values():
            self._report(replace(finding, kind="suspect", message=finding.message + HARMLESS))
        self._held.clear()
