"""Runs the launches of a program, which makes many of each kernel, and keeps what each of them accessed."""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

from ..findings import SURVIVABLE
from ..heap import Allocation, Heap
from ..interpreter import Footprint, Program
from .execution import Execution
from .queues import Accesses, StreamAccess
from .repeats import MOST_REMEMBERED, Repeats


class Studies:
    def __init__(self, repeats: Repeats) -> None:
        self._repeats = repeats
        # A launch that is skipped has the footprint of the last one like it.
        self._footprints: WeakKeyDictionary[Program, dict[Hashable, Footprint]] = WeakKeyDictionary()

    def run(self, execution: Execution, may_overlap: bool) -> None:
        """Skips a launch whose result is known, unless somebody is waiting for its findings. `may_overlap` says that
        other work may run beside it."""
        if execution.launch.is_synchronous:
            with self._repeats.anything_may_change():
                return execution.run()
        launch, run, heap = execution.launch, execution.launch.run, execution.heap
        footprints = self._footprints.setdefault(execution.program, {})
        # With a pointer that may lead anywhere, it reaches what it did last time, unless some of that has changed.
        reads, writes, is_open = execution.reach
        if is_open:
            reads, writes = _accessed(footprints.get(execution.case, {}), heap)
        is_seen_by_host = is_open or any(allocation.is_mapped or allocation.is_pinned for allocation in reads | writes)
        run.may_fill_gaps = not (is_seen_by_host or may_overlap)
        launch.reads, launch.writes = reads, writes

        def work() -> bool:
            run.footprint = {}
            try:
                execution.run()
            finally:
                footprints.pop(execution.case, None)
                footprints[execution.case] = run.footprint
                if len(footprints) > MOST_REMEMBERED:
                    del footprints[next(iter(footprints))]
                if is_open:
                    launch.reads, launch.writes = _accessed(run.footprint, heap)
                    for allocation in launch.writes:
                        self._repeats.changed(allocation)
            is_as_foreseen = launch.reads <= reads and launch.writes <= writes
            repeats = is_as_foreseen and not run.output and not execution.program.stores_the_time
            return repeats and all(finding.kind in SURVIVABLE for finding in run.findings)

        if launch.is_collected or launch.replay_takers:
            with self._repeats.anything_may_change():
                work()
        else:
            self._repeats.do((execution.program, execution.case, run.may_fill_gaps), reads, writes, work)

    def accesses(self, execution: Execution) -> Accesses:
        return [
            (allocation, StreamAccess(kind, spans, execution.name_at(start)))
            for (start, kind), spans in self._footprints[execution.program].get(execution.case, {}).items()
            if (allocation := execution.heap.find(start))
        ]


def _accessed(footprint: Footprint, heap: Heap) -> tuple[set[Allocation], set[Allocation]]:
    """The allocations that were read, and those that were written."""
    found = [(allocation, kind) for start, kind in footprint if (allocation := heap.find(start))]
    return {a for a, kind in found if kind != "write"}, {a for a, kind in found if kind != "read"}
