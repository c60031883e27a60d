"""A listener that keeps each launch's figures, and the order of all the work."""

import math
from collections.abc import Callable
from typing import Any

from ..cost import Card, LaunchEstimate, Setting, Step
from ..device import (
    DEVICE,
    STREAMS,
    BlasCall,
    Copy,
    Device,
    Direction,
    Estimator,
    Launch,
    LibraryCall,
    Operation,
    Proceed,
    Stream,
    Work,
    listeners,
)
from ..errors import KernelError, Unavailable
from ..findings import Stopped
from .annotations import Annotations
from .sections import LaunchProfile, ProfileReport
from .timelines import Timeline

UNSEEN_WAITS = (
    "With a GPU, the timeline cannot see events or the host's waits, so streams may overlap less than it shows."
)


class Profiler(Estimator):
    """As under Nsight Compute, each launch finds the caches empty."""

    def __init__(
        self,
        card: Card,
        runs: bool,
        stream_meant: Callable[[Any], Stream | int],
        on_step: Callable[[], object] = lambda: None,
        variable_on_gpu: Any = None,
        device: Device = DEVICE,
    ) -> None:
        """`stream_meant` gives the simulator's stream, or a GPU's handle, for the one that a piece of work names."""
        self._stream_meant = stream_meant
        super().__init__(Setting(card, is_cold=True), runs, on_step, variable_on_gpu, device)
        self.card, self.launches, self.timeline = card, list[LaunchProfile](), Timeline()
        self._pending: list[tuple[Step, Direction | None]] = []

    def report(self) -> ProfileReport:
        return ProfileReport(
            self.card, self.launches, self.timeline, [doubt for doubt in self.doubts if doubt != STREAMS]
        )

    def add(self, step: Step, work: Work, direction: Direction | None = None) -> None:
        super().add(step, work, direction)
        self._pending.append((step, direction))
        if isinstance(step, LaunchEstimate) and isinstance(work, Launch):
            self.launches.append(LaunchProfile(step, work.geometry, self.card))

    def _placed(self, handle: Callable[[Any, Proceed], None], work: Work, proceed: Proceed) -> None:
        """The device's queues know what each piece of work must come after."""
        queues, meant = self.device.queues, self._stream_meant(work.stream)
        stream, waited_for = meant if isinstance(meant, Stream) else queues.default, dict(queues.host)
        handle(work, proceed)
        if not (operation := work.operation) or operation.stream is not stream:
            queues.submit(operation := Operation("", work.place, stream), [], work.direction, 0)
        if is_a_gpus := meant and meant is not stream:
            self.doubts[UNSEEN_WAITS] = None
        clocks = [waited_for] if is_a_gpus else [waited_for, stream.clock]
        after = {each: max(clock.get(each, 0) for clock in clocks) for each in set[Stream]().union(*clocks)}
        for step, direction in self._pending:
            way, is_pinned = direction or work.direction, getattr(work, "is_pinned", False)
            holds_host = way != "on the device" and (work.is_synchronous or not is_pinned)
            self.timeline.add(step, None if meant is queues.default else meant or None, way, after, holds_host)
            self.timeline.name_last(stream, operation.number)
        self._pending.clear()

    def on_launch(self, launch: Launch, proceed: Proceed) -> None:
        self._placed(super().on_launch, launch, proceed)

    def on_copy(self, copy: Copy, proceed: Proceed) -> None:
        self._placed(super().on_copy, copy, proceed)

    def on_blas(self, call: BlasCall, proceed: Proceed) -> None:
        self._placed(super().on_blas, call, proceed)

    def on_library(self, call: LibraryCall, proceed: Proceed) -> None:
        self._placed(super().on_library, call, proceed)


class ProgramProfiler(Profiler):
    """A program must run on, whatever the model makes of its work."""

    def _placed(self, handle: Callable[[Any, Proceed], None], work: Work, proceed: Proceed) -> None:
        if self.is_full:
            self.doubts["The profile stops early, since the program makes so many launches and copies."] = None
            return proceed()
        has_run = False

        def run() -> None:
            nonlocal has_run
            has_run = True
            proceed()

        def leniently(work: Work, run: Proceed) -> None:
            try:
                handle(work, run)
            except (KernelError, Stopped, Unavailable) as error:
                if not self.is_full:
                    name = work.code.name if isinstance(work, Launch) else f"cuBLAS {getattr(work, 'name', '')}"
                    why = str(error) if isinstance(error, Unavailable) else "It has a fault."
                    self.add((LaunchEstimate if isinstance(work, Launch) else Step)(name, math.nan, why), work)
                if not has_run:
                    run()

        super()._placed(leniently, work, run)


def annotations_kept() -> list[Annotations]:
    """Those of each profiler that is listening."""
    return [each.timeline.annotations for each in listeners() if isinstance(each, Profiler)]
