"""Runs one launch whose arrays are in the device's memory, and decides how closely to look at one in a loop."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..array_kinds import View, address
from ..engine import reach, rehearse, simulate
from ..errors import CompileError
from ..findings import SURVIVABLE, Finding, SimulatorError, Stopped
from ..h100 import SHARED_BYTES_OPT_IN
from ..heap import Allocation, Heap
from ..interpreter import Footprint, Home, Program, Replay, Run
from ..limits import check_resources
from .queues import Accesses, StreamAccess
from .repeats import Repeats
from .work import Launch, parameters_of

# A kernel is studied as usual until the interpreter has done this much work on it. After that, only a few of its
# launches are sampled. The engine checks the bounds of all.
STUDY_WORK, LAUNCH_WORK = 10**9, 10**7
MOST_FOOTPRINTS = 64
LIBRARIES = ("cub::", "thrust::")  # which rely on races and on garbage in ways that they know to be safe


class Execution:
    def __init__(self, launch: Launch, placed: Mapping[str, View], heap: Heap) -> None:
        """Raises Refused."""
        self.launch, self.placed, self.heap = launch, placed, heap
        self.simulated = launch.code.for_simulator(launch.values, launch.optimise, heap)
        self.program, self.parameters = self.simulated.program, parameters_of(self.simulated, placed)
        static = self.program.layout.bytes_in("shared")
        allowed = min(launch.allowed_shared, SHARED_BYTES_OPT_IN - static)
        check_resources(launch.geometry, static, self.program.max_threads, allowed)

    @cached_property
    def reach(self) -> tuple[set[Allocation], ...]:
        """The allocations that it could read, and those that it could write."""
        return reach(self.program, self.launch.run, self.parameters, self.heap)

    @cached_property
    def case(self) -> Hashable:
        """All that its work depends on, besides its program and the contents of memory."""
        outlines = tuple((array.data.ptr, array.shape, array.strides) for array in self.placed.values())
        return self.launch.geometry, repr(self.simulated.parameters), outlines

    @property
    def for_later(self) -> dict[str, Any]:
        """What the host hears of once it waits for an asynchronous launch."""
        if self.launch.is_synchronous:
            return {}
        failures = (finding for finding in self.launch.run.findings if finding.kind not in SURVIVABLE)
        return {"output": "".join(self.launch.run.output), "failure": next(failures, None)}

    def run(self) -> None:
        launch, run = self.launch, self.launch.run
        launch.replay = self._replay() if launch.keeps_a_replay else None
        hidden = self._hidden_by_the_optimiser() if launch.optimise else []
        try:
            simulate(self.program, run, self.parameters, self.heap, launch.progress)
        except Stopped as stop:
            if launch.is_synchronous:
                raise
            what = "runs into a trap" if stop.is_trap else "fails this assertion"
            run.report("trap" if stop.is_trap else "assert", stop.site, f"{stop.who.capitalize()} {what}.")
        finally:
            if launch.is_synchronous:
                print("".join(run.output), end="")
        findings = self._not_allowed(run)
        if not any(finding.is_fault for finding in findings):
            findings[:0] = hidden
        run.findings, launch.has_run = [finding.advised(launch.advice) for finding in findings], True

    def _not_allowed(self, run: Run) -> list[Finding]:
        return [finding for finding in run.findings if finding.kind not in self.launch.allowed_findings]

    def _replay(self) -> Replay:
        homes = {}
        for name, array in self.launch.arrays.items():
            if (copy := self.placed[name]) is not array:
                is_strided = isinstance(array, np.ndarray) and not array.flags.c_contiguous
                layout = (address(array), array.shape, array.strides) if is_strided else None
                homes[copy.allocation.address] = Home(address(array) - copy.offset, layout, array)
        return Replay(self.program, self.launch.run, self.parameters, self.heap, homes)

    def _hidden_by_the_optimiser(self) -> list[Finding]:
        """It folds `float sum;` into a constant, and `tile[r][c]` into one index. The unoptimised build keeps both."""
        launch, code = self.launch, self.launch.code
        if len(code.cleared) >= code.rehearsals:
            return []
        shapes = tuple(array.shape for array in self.placed.values())
        if (
            case := (launch.geometry, shapes, repr(self.simulated.parameters), launch.allowed_findings)
        ) in code.cleared:
            return []
        run = Run(code.name, launch.geometry)
        with suppress(SimulatorError, CompileError):  # some kernels suit the optimised build alone
            plain = code.for_simulator(launch.values, False, self.heap)
            rehearse(plain.program, run, parameters_of(plain, self.placed), self.heap)
        if not (findings := self._not_allowed(run)):
            code.cleared.add(case)
        return findings


@dataclass
class _Study:
    launches: int = 0
    work: float = 0
    footprints: dict[Hashable, Footprint] = field(default_factory=dict)


class Studies:
    """What the device has learnt about each kernel from its asynchronous launches, of which a program makes many."""

    def __init__(self, repeats: Repeats) -> None:
        self._repeats = repeats
        self._of: WeakKeyDictionary[Program, _Study] = WeakKeyDictionary()

    def run(self, execution: Execution) -> None:
        """Skips a launch whose result is known, unless somebody is waiting for its findings."""
        if execution.launch.is_synchronous:
            with self._repeats.anything_may_change():
                return execution.run()
        launch, run, study = execution.launch, execution.launch.run, self._of.setdefault(execution.program, _Study())
        launch.reads, launch.writes = execution.reach

        def work() -> bool:
            study.launches += 1
            if not run.is_traced and (study.work > STUDY_WORK or run.kernel.startswith(LIBRARIES)):
                run.scrutiny = "sample" if study.launches.bit_count() == 1 else "none"
            run.footprint = None if run.scrutiny == "none" else {}
            execution.run()
            study.work += run.work + LAUNCH_WORK
            return not run.output and all(finding.kind in SURVIVABLE for finding in run.findings)

        if launch.is_collected:
            with self._repeats.anything_may_change():
                work()
        else:
            self._repeats.do((execution.program, execution.case), launch.reads, launch.writes, work)
        if run.footprint:
            study.footprints = dict(list(study.footprints.items())[-MOST_FOOTPRINTS:]) | {execution.case: run.footprint}

    def accesses(self, execution: Execution) -> Accesses:
        """As far as the interpreter has seen them, in this launch or in an earlier one just like it."""
        layout = execution.program.layout
        names = {array.allocation.address: f"its argument {name}" for name, array in [*execution.placed.items()][::-1]}

        def name_at(start: int) -> str:
            variables = (layout.label(v).name for v in layout.variables if layout.addresses[v.name] == start)
            return names.get(start) or next(variables, "an array")

        return [
            (allocation, StreamAccess(kind, spans, name_at(start)))
            for (start, kind), spans in self._of[execution.program].footprints.get(execution.case, {}).items()
            if (allocation := execution.heap.find(start))
        ]
