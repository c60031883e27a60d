"""A listener that reports the findings of a program's asynchronous work.

Programs often warm up on arrays that nothing has written. That is a fault only if the result reaches the host, so
such a finding is held back until then.
"""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..array_kinds import View
from ..findings import SURVIVABLE, Finding
from ..heap import Allocation
from .blas import BlasCall, effects
from .libraries import the_users
from .listener import Listener, Proceed
from .reports import Reports
from .work import Copy, Launch, LibraryCall

HARMLESS = " Nothing that was computed from it reached the host, so this is only a remark."


class Sanitizer(Listener):
    def __init__(self, reports: Reports) -> None:
        self._reports, self._held = reports, dict[tuple[str, int | None], Finding]()
        self._spoilt: WeakKeyDictionary[Allocation, set[tuple[str, int | None]]] = WeakKeyDictionary()

    def on_finding(self, finding: Finding, proceed: Proceed) -> None:
        self._reports.add(finding)

    def on_copy(self, copy: Copy, proceed: Proceed) -> None:
        proceed()
        sources = [copy.source.allocation] if isinstance(copy.source, View) else []
        if not isinstance(copy.target, View) or copy.target.allocation.is_shared:
            self.reaches_the_host(*sources)
            if sources and copy.source.size and not copy.is_synchronous:
                self.remark(copy.source.owner.outputs.hole_in(sources[0], copy.source, copy.place))
        if not isinstance(copy.target, View):
            return
        if copy.nbytes == copy.target.allocation.data.size:
            self.overwritten(copy.target.allocation)
        self._spreads(sources, [copy.target.allocation])

    def remark(self, finding: Finding | None) -> None:
        """About a result. After a fault, which may well be its cause, it would only distract."""
        if finding and not any(earlier.is_fault for earlier in self._reports.findings):
            self._reports.add(finding)

    def on_launch(self, launch: Launch, proceed: Proceed) -> None:
        """A fault that ends the launch is the front end's to report, since it knows more about the arguments."""
        run = launch.run
        proceed()
        if launch.is_synchronous or launch.is_collected:
            return
        survivable = [finding for finding in run.findings if finding.kind in (*SURVIVABLE, "unchecked")]
        can_wait = launch.writes and not run.output and len(survivable) == len(run.findings)
        findings = [ours for finding in survivable if (ours := the_users(finding, launch.place))]
        held = [finding for finding in findings if finding.kind == "uninitialized" and can_wait]
        self._spreads(launch.reads, launch.writes, held)
        for finding in (finding for finding in findings if finding not in held):
            self._reports.add(finding)

    def on_blas(self, call: BlasCall, proceed: Proceed) -> None:
        messages = [] if call.is_synchronous else list(effects.unwritten(call))
        proceed()
        garbage = [Finding.at(call.place(), "uninitialized", message) for message in messages]
        self._spreads(call.reads, call.writes, garbage)
        if not call.writes:  # so its result goes to the host
            self.reaches_the_host(*call.reads)
            for finding in garbage:
                self._reports.add(finding)

    def on_library(self, call: LibraryCall, proceed: Proceed) -> None:
        message = f"{call.name} reads elements of an array that nothing has written."
        garbage = [Finding.at(call.place(), "uninitialized", message) for array in call.inputs if array.has_garbage]
        proceed()
        self._spreads(call.reads, call.writes, garbage)

    def _spreads(
        self, reads: Iterable[Allocation], writes: Iterable[Allocation], found: Iterable[Finding] = ()
    ) -> None:
        """`found` are the reads of unwritten memory by work that reads and writes these."""
        new = {(finding.file, finding.line): finding for finding in found}
        self._held = new | self._held
        if causes := set(new).union(*(self._spoilt.get(allocation, ()) for allocation in reads)):
            for allocation in writes:
                self._spoilt.setdefault(allocation, set()).update(causes)
                if allocation.is_shared:
                    self.reaches_the_host(allocation)

    def overwritten(self, allocation: Allocation) -> None:
        self._spoilt.pop(allocation, None)

    def reaches_the_host(self, *allocations: Allocation) -> None:
        for cause in (cause for allocation in allocations for cause in self._spoilt.pop(allocation, ())):
            if finding := self._held.pop(cause, None):
                self._reports.add(finding)

    def finish(self) -> None:
        for finding in (finding for finding in self._held.values() if finding.kind not in self._reports.allowed):
            self._reports.add(replace(finding, kind="suspect", message=finding.message + HARMLESS))
        self._held.clear()
