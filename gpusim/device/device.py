"""The backend that a whole program runs on."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from gpulab.core import BlasCall, Launch, Simulator, current_trace, parameters_of

from ..cost import copy_step, device_copy_step, fill_step
from ..engine import reach, simulate
from ..events import note
from ..findings import SURVIVABLE, Finding, Stopped
from ..heap import Allocation, Heap
from ..interpreter import Footprint, Program, Run
from ..limits import check_resources
from ..spans import Spans
from . import blas_effects
from .clock import Timed, Times
from .garbage import Garbage
from .queues import Event, Operation, Place, Queues, Stream, Touch
from .repeats import Repeats
from .reports import Reports

# A kernel is studied as usual until the interpreter has done this much work on it. After that, only a few of its
# launches are sampled. The engine checks the bounds of all.
STUDY_WORK, LAUNCH_WORK = 10**9, 10**7
MOST_FOOTPRINTS = 64
LIBRARIES = ("cub::", "thrust::")  # which rely on races and on garbage in ways that they know to be safe


@dataclass
class _Studied:
    launches: int = 0
    work: float = 0
    footprints: dict[Hashable, Footprint] = field(default_factory=dict)


def _users_trace() -> bool:
    """Whether `gpulab.trace()` is collecting the findings."""
    return (trace := current_trace.get()) is not None and not trace._judging


class ProgramCard(Simulator):
    def __init__(self, heap: Heap, reports: Reports, here: Callable[[], Place], tick: Callable[[], None]) -> None:
        """`here` gives the place of the host's present call. `tick` is called often, and may raise to stop the work."""
        super().__init__(heap)
        self.reports, self.here, self.tick = reports, here, tick
        self.queues, self.garbage, self.repeats = Queues(self._report_race), Garbage(reports.add), Repeats()
        self.estimates = Times(reports.say, self, self.repeats)
        self.pinned: WeakSet[Allocation] = WeakSet()  # those that are really the host's
        self.latest: Operation | None = None
        self._studied: dict[Program, _Studied] = {}

    def _report_race(self, finding: Finding) -> None:
        (self.refuse if _users_trace() else self.reports.add)(finding)  # the first hands it to the trace

    def _operation(self, what: str, stream: Stream | None) -> Operation:
        self.latest = Operation(what, self.here(), stream or self.queues.default)
        return self.latest

    # Events

    def record(self, event: Event, stream: Stream) -> None:
        self.queues.record(event, stream)
        if event.is_timed:
            self.estimates.event_recorded()

    def seconds_between(self, start: Event, end: Event) -> float:
        self.estimates.explain()
        return end.at - start.at if start.blind_spots == end.blind_spots else math.nan

    # Copies and fills, which the caller has made

    def moved(
        self,
        stream: Stream,
        target: tuple[Allocation, Spans] | None,
        source: tuple[Allocation, Spans] | None,
        is_pinned: bool = False,
        is_fill: bool = False,
    ) -> None:
        """A side that is None is ordinary memory of the host."""
        sides = [(kind, *side) for kind, side in (("write", target), ("read", source)) if side]
        touches = [
            (a, Touch(kind, spans, "its destination" if kind == "write" else "its source")) for kind, a, spans in sides
        ]
        card, nbytes, is_first = self.estimates.card, sides[0][2].size, self.estimates.follows_an_event
        to_device, from_device = (side is not None and side[0] not in self.pinned for side in (target, source))
        if is_fill or to_device == from_device:
            step, unit = (fill_step if is_fill else device_copy_step)(card, nbytes, is_first), "SMs"
        else:
            step = copy_step(card, nbytes, to_device, is_pinned)
            unit = step.name
            note("bytes_to_device" if to_device else "bytes_to_host", nbytes)
        if target:
            (self.overwritten if nbytes == target[0].data.size else self.repeats.changed)(target[0])
            self.garbage.spreads([source[0]] if source else [], [target[0]])
        elif source:
            self.garbage.reaches_the_host(source[0])
        self.queues.submit(
            self._operation("the memset" if is_fill else "the copy", stream),
            touches,
            unit,
            self.estimates.of_step(step),
        )

    def overwritten(self, allocation: Allocation) -> None:
        """All of it has new contents."""
        self.repeats.changed(allocation)
        self.garbage.overwritten(allocation)

    def discard(self, stream: Stream, allocation: Allocation) -> None:
        """To free memory in a stream is like writing all of it."""
        touch = Touch("write", Spans.of(0, allocation.data.size), "this memory")
        self.queues.submit(self._operation("the free", stream), [(allocation, touch)], "", 0)

    # Launches

    def launch(self, launch: Launch) -> None:
        """Its output and its fault, if it has one, are in `latest`."""
        on_host = {name: array for name, array in launch.arrays.items() if not self.holds(array)}
        if not on_host:
            return self._launch(launch)
        with self.staged(on_host, launch.code.is_read_only) as placed:  # Numba copies NumPy's arrays in and back
            sides = [(array._allocation, Spans.of(0, array.nbytes)) for array in placed.values() if array.size]
            for side in sides:
                self.moved(launch.stream, side, None)
            self._launch(replace(launch, values=launch.values | placed))
            operation = self.latest
            for side in sides:
                self.moved(launch.stream, None, side)
            self.queues.wait(launch.stream or self.queues.default)
            self.latest = operation

    def _launch(self, launch: Launch) -> None:
        with self.heap.lock:
            simulated = launch.code.for_simulator(launch.values, True, self.heap)
            program, placed = simulated.program, launch.arrays
            check_resources(
                launch.geometry, program.layout.bytes_in("shared"), program.max_threads, launch.allowed_shared
            )
            operation = self._operation(f"the launch of {launch.code.name}", launch.stream)
            run, parameters = Run(launch.code.name, launch.geometry), parameters_of(simulated, placed)
            outlines = tuple((array.data.ptr, array.shape, array._values.strides) for array in placed.values())
            case = launch.geometry, repr(simulated.parameters), outlines
            for array in placed.values():
                if array._allocation in self.pinned or array._owner is not self:  # others write those without telling
                    self.repeats.changed(array._allocation)
            studied = self._studied.setdefault(program, _Studied())
            reads, writes = reach(program, run, parameters, self.heap)

            def work() -> bool:
                self._choose_scrutiny(run, studied)
                try:
                    simulate(program, run, parameters, self.heap, lambda done: self.tick())
                except Stopped as stop:
                    what = "runs into a trap" if stop.is_trap else "fails this assertion"
                    run.report("trap" if stop.is_trap else "assert", stop.site, f"{stop.who.capitalize()} {what}.")
                studied.work += run.work + LAUNCH_WORK
                return not run.output and all(finding.kind in SURVIVABLE for finding in run.findings)

            def do() -> None:
                if not _users_trace():
                    self.repeats.do((program, case), reads, writes, work)
                    return self._pass_on(run, operation, reads, writes)
                run.footprint = {}
                for allocation in writes:
                    self.repeats.changed(allocation)
                self.carry_out(launch, run)

            seconds = 0.0
            if self.estimates.is_wanted:
                seconds = self.estimates.of_launch(self._timed(launch, run, case[1], reads & writes), do)
            else:
                do()
            if run.footprint:
                studied.footprints = dict(list(studied.footprints.items())[-MOST_FOOTPRINTS:]) | {case: run.footprint}
            names = {array._allocation.address: f"its argument {name}" for name, array in reversed(placed.items())}
            touches = [
                (allocation, Touch(kind, spans, names.get(address) or self._variable_name(program, address)))
                for (address, kind), spans in studied.footprints.get(case, {}).items()
                if (allocation := self.heap.find(address))
            ]
            self.queues.submit(operation, touches, "SMs", seconds)

    def _timed(self, launch: Launch, run: Run, scalars: str, updated: set[Allocation]) -> Timed:
        simulated, arrays = launch.code.for_estimate(launch.values, self.heap), launch.arrays.values()
        places = tuple(array.data.ptr for array in arrays)
        outlines = tuple((a.data.ptr % 512, a.shape, a._values.strides, places.index(a.data.ptr)) for a in arrays)
        parameters = parameters_of(simulated, launch.arrays)
        return Timed(simulated.program, run, parameters, (launch.geometry, scalars, outlines), places, updated)

    def _choose_scrutiny(self, run: Run, studied: _Studied) -> None:
        studied.launches += 1
        if (trace := current_trace.get()) and trace._judging:  # a check is never sampled
            run.exact, run.is_traced, run.log = True, True, [] if trace._logs == "all" else None
            trace._add(run)
        elif studied.work > STUDY_WORK or run.kernel.startswith(LIBRARIES):
            run.scrutiny = "sample" if studied.launches.bit_count() == 1 else "none"
        run.footprint = None if run.scrutiny == "none" else {}

    def _pass_on(self, run: Run, operation: Operation, reads: set[Allocation], writes: set[Allocation]) -> None:
        operation.output = "".join(run.output)
        operation.failure = next((finding for finding in run.findings if finding.kind not in SURVIVABLE), None)
        findings = [f for f in run.findings if f.kind in SURVIVABLE and not run.kernel.startswith(LIBRARIES)]
        can_wait = writes and not (operation.output or operation.failure)
        held = [finding for finding in findings if finding.kind == "uninitialized" and can_wait]
        self.garbage.spreads(reads, writes, (self.reports.placed(finding, operation.place) for finding in held))
        for finding in (finding for finding in findings if finding not in held):
            self.reports.add(self.reports.placed(finding, operation.place))

    def _variable_name(self, program: Program, address: int) -> str:
        variables = (v for v in program.layout.variables if program.layout.addresses[v.name] == address)
        return next((program.layout.label(variable).name for variable in variables), "an array")

    def run_blas(self, call: BlasCall) -> None:
        operation, touches = self._operation(f"cuBLAS's {call.name}", call.stream), blas_effects.touches_of(call)
        reads, writes = blas_effects.reach_of(call, touches)
        garbage = [
            Finding.at(operation.place(), "uninitialized", message) for message in blas_effects.unwritten(call, touches)
        ]

        def work() -> bool:
            Simulator.run_blas(self, call)
            return bool(call.product)  # some others give a result to the host

        self.repeats.do(blas_effects.identity(call), reads, writes, work)
        self.garbage.spreads(reads, writes, garbage)
        if not writes:  # so its result goes to the host
            for allocation in reads:
                self.garbage.reaches_the_host(allocation)
            for finding in garbage:
                self.reports.add(finding)
        step = blas_effects.step_of(call, touches, self.estimates.card, self.estimates.follows_an_event)
        unit = "SMs" if call.bytes_copied is None else step.name
        self.queues.submit(operation, touches, unit, self.estimates.of_step(step))
