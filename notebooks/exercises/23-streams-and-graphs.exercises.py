"""The exercises of lesson 23."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.random import Generator

from gpulab.exercises import Answer, ArrayExercise, Budget, Failed, blamed
from gpusim.device import RELAXED, Device, Event, Executable, Graph, Node, Operation, Stream, StreamAccess
from gpusim.findings import Finding, Site
from gpusim.spans import Spans

COPY_MS, KERNEL_MS = 4, 3


class Part(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"This make-believe CuPy has only streams, events and graphs, and no {name}.")


class StreamPart(Part):
    def __enter__(self) -> "StreamPart":
        self.entered.append(self.own)
        return self

    def __exit__(self, *error: object) -> None:
        self.entered.pop()


class Model:
    """CuPy's streams, events and graphs, on a simulated device whose work only takes time and passes on a label."""

    def __init__(self) -> None:
        self.device, self.mistakes = Device(), list[str]()
        self.queues, self.queues.report = self.device.queues, lambda finding: None
        self.done, self.calls, self.calls_at_first_wait = list[str](), 0, 0
        self._current, self._buffers, self._labels = [self.queues.default], dict[str, Any](), dict[str, str]()
        stream: Any = lambda null=False, non_blocking=False: self._stream(Stream(is_blocking=not non_blocking))  # noqa: E731
        stream.null = self._stream(self.queues.default)
        cuda = Part(Stream=stream, Event=self._event, get_current_stream=lambda: self._stream(self._current[-1]))
        cuda.Device = lambda *number: Part(synchronize=self._wait)
        cuda.runtime = Part(deviceSynchronize=self._wait)
        self.cupy = Part(cuda=cuda)

    def _meant(self, stream: Any) -> Stream:
        return self._current[-1] if stream is None else stream.own

    def _wait(self, until: Stream | Event | None = None) -> None:
        self.device.before_a_wait(until)
        if not (self.queues.has_passed(until) if until else self.queues.is_idle):
            self.calls_at_first_wait = self.calls_at_first_wait or self.calls
        self.queues.wait(until)

    def _event(self, block: bool = False, disable_timing: bool = False) -> Part:
        own = Event(is_timed=False)
        return Part(
            own=own,
            record=lambda stream=None: self.device.record(own, self._meant(stream)),
            synchronize=partial(self._wait, own),
        )

    def _stream(self, own: Stream) -> Part:
        def record(event: Any = None) -> Any:
            self.device.record((event := event or self._event()).own, own)
            return event

        def wait_event(event: Any) -> None:
            if not isinstance(event, Part) or not isinstance(event.own, Event):
                raise TypeError(
                    f"wait_event takes an event, such as a stream's record() returns, and not {event!r:.30}."
                )
            self.device.hold(own, event.own)

        return StreamPart(
            own=own,
            entered=self._current,
            use=lambda: self._current.__setitem__(-1, own),
            record=record,
            wait_event=wait_event,
            synchronize=partial(self._wait, own),
            begin_capture=lambda: self.device.captures.begin(own, RELAXED, Site, Graph()),
            end_capture=lambda: Part(launch=partial(self._launch, Executable(self.device.captures.end(own)))),
        )

    def _launch(self, graph: Executable, stream: Any = None) -> None:
        self.calls += 1
        self.device.launch_graph(graph, self._meant(stream))

    def queue(self, what: str, ms: int, unit: str, writes: str, reads: str = "", expects: str = "") -> None:
        """Work in the current stream, which `expects` that its input was last written by that other work."""

        def issue(stream: Stream) -> None:
            self.queues.record(Event(), stream)
            accesses = []
            for name, kind in ((reads, "read"), (writes, "write"))[not reads :]:
                if name not in self._buffers:
                    self._buffers[name] = self.device.heap.allocate((1,), np.dtype(np.uint8))
                accesses.append((self._buffers[name], access := StreamAccess(kind, Spans.of(0, 1), name)))
                if earlier := self.queues.conflict(self._buffers[name], access, stream):
                    self.mistakes.append(
                        f"{what} may {kind} {name} while {earlier.operation.what} is still "
                        f"{earlier.kind.removesuffix('e')}ing it. They are in different streams, and nothing says "
                        "which comes first."
                    )
            if expects and (found := self._labels.get(reads)) != expects:
                held = f"what {found} put there" if found else "nothing yet"
                self.mistakes.append(f"{what} needs the result of {expects}, but {reads} holds {held}.")
            self._labels[writes] = what
            self.done.append(what)
            self.queues.submit(Operation(what, Site, stream), accesses, unit, ms)

        if self.device.captures.of and self._current[-1] not in self.device.captures.of:
            raise RuntimeError(
                "This work goes to another stream than the one that is being captured. Is a `with` missing?"
            )
        self.calls += 1
        self.device.give(self._current[-1], Node("Kernel", what, issue))

    def require(self, case: str, wanted: list[str]) -> None:
        """That all of this was done safely, and no more, and has been waited for."""
        if self.mistakes:
            raise Failed(f"{case}: {self.mistakes[0]}", mistake="Work in the wrong order")
        for what in dict.fromkeys([*wanted, *self.done]):
            if (times := self.done.count(what)) != (owed := wanted.count(what)):
                cause = " Work that is captured does not run until its graph is launched." * (
                    "step" in what and times < owed
                )
                raise Failed(f"{case}: {what} ran {times} times, and should run {owed}.{cause}", mistake="Wrong work")
        if not self.queues.is_idle:
            raise Failed(
                f"{case}: your function returned while work was still queued, so its caller could read the results "
                "too soon. Wait for all of it at the end. A stream's synchronize covers only the work that went to "
                "that stream, and work outside a `with` goes to the default stream.",
                mistake="Does not wait",
            )

    def require_overlap(self, case: str, ms: int, advice: str) -> None:
        if 0 < self.calls_at_first_wait < self.calls:
            raise Failed(
                f"{case}: the order is safe, but the host waits before it has queued everything. "
                "Leave the waiting to the streams, and call synchronize only at the end.",
                mistake="The host waits in the loop",
            )
        if self.queues.now > ms:
            message = f"{case}: the order is safe, but it takes {self.queues.now:.0f} ms, and {ms} are enough."
            message += f" (Here a copy takes {COPY_MS} ms, and a kernel {KERNEL_MS}.)"
            raise Failed(f"{message} {advice}", mistake="Too little overlap")


def _steps(names: str, count: int) -> list[str]:
    return [f"{name}({i})" for i in range(count) for name in names.split()]


@dataclass(frozen=True)
class Overlap:
    call = "f(upload, compute, download, count, cp)"
    hints = (
        "Inside `with stream:`, all three steps go to that stream. Make a few with cp.cuda.Stream().",
        "Keep the three steps of one piece in one stream, and give the next piece to the next stream.",
        "Use streams[i % len(streams)] for piece i. After the loop, call cp.cuda.Device().synchronize().",
    )

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        for count in (1, 3, int(rng.integers(8, 13))):
            model, case = Model(), f"With {count} piece{'s' * (count > 1)}"

            def upload(i: int, queue: Callable[..., None] = model.queue) -> None:
                queue(f"upload({i})", COPY_MS, "in", f"input {i}")

            def compute(i: int, queue: Callable[..., None] = model.queue) -> None:
                queue(f"compute({i})", KERNEL_MS, "SMs", f"output {i}", f"input {i}", f"upload({i})")

            def download(i: int, queue: Callable[..., None] = model.queue) -> None:
                queue(f"download({i})", COPY_MS, "out", f"result {i}", f"output {i}", f"compute({i})")

            with blamed(case):
                answer(upload, compute, download, count, model.cupy)
            model.require(case, _steps("upload compute download", count))
            advice = "Work in one stream never overlaps, and work in the default stream waits for the other streams."
            model.require_overlap(case, 6 * count + 8, advice)
        return "Right for 3 counts: each piece keeps its order, and the pieces overlap.", []


@dataclass(frozen=True)
class TwoBuffers:
    call = "f(upload, compute, count, cp)"
    hints = (
        "upload(i) overwrites buffer i % 2. Which kernel was the last to read that buffer?",
        "Record an event after each compute, and keep it. Before upload(i), make the copier wait for an earlier one.",
        "The event to wait for is the one after compute(i - 2). The first two uploads have none to wait for.",
    )

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        for count in (1, 2, 3, int(rng.integers(8, 13))):
            model, case = Model(), f"With {count} piece{'s' * (count > 1)}"

            def upload(i: int, queue: Callable[..., None] = model.queue) -> None:
                queue(f"upload({i})", COPY_MS, "in", f"buffer {i % 2}")

            def compute(i: int, queue: Callable[..., None] = model.queue) -> None:
                queue(f"compute({i})", KERNEL_MS, "SMs", "the state", f"buffer {i % 2}", f"upload({i})")

            with blamed(case):
                answer(upload, compute, count, model.cupy)
            model.require(case, _steps("upload compute", count))
            if [what for what in model.done if "compute" in what] != _steps("compute", count):
                raise Failed(f"{case}: each kernel carries on from the one before, so they must run in order.")
            advice = "An upload needs to wait only for the kernel that used its own buffer, and not for the latest."
            model.require_overlap(case, COPY_MS * count + KERNEL_MS, advice)
        return "Right for 4 counts: no buffer is used too soon, and the copies overlap the kernels.", []


@dataclass(frozen=True)
class Replay:
    call = "f(step, count, cp)"
    hints = (
        "Make a stream. Inside `with stream:`, call begin_capture, then step() 20 times, and then end_capture.",
        "Capturing runs nothing, so all the steps must come from launches. How many launches is that?",
        "Still inside the `with`, call graph.launch() count // 20 times, and then stream.synchronize().",
    )

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        for count in (20, 20 * int(rng.integers(20, 30))):
            model, case = Model(), f"With a count of {count}"
            with blamed(case):
                answer(partial(model.queue, "step()", 1, "SMs", "the rod"), count, model.cupy)
            model.require(case, ["step()"] * count)
        if model.calls > count // 5:
            raise Failed(
                f"{case}: the right steps ran, but the host made {model.calls} calls of step and of launch together, "
                f"and {20 + count // 20} are enough. Capture 20 steps once, and launch that one graph again and again.",
                mistake="Too many calls",
            )
        return f"Right for 2 counts. For {count} steps, the host made {model.calls} calls.", []


EXERCISES = {
    "overlap-pieces": Overlap(),
    "two-buffers": TwoBuffers(),
    "replay-steps": Replay(),
    "row-shares": ArrayExercise(
        "f(x, out)",
        "rows, cols",
        [(3, 5), (1, 1), (5, 8), (37, 19), (64, 24)],
        lambda rng, rows, cols: [rng.random((rows, cols), np.float32) + np.float32(0.5)],
        lambda x: x / x.sum(axis=1, keepdims=True),
        terms=lambda rows, cols: cols,
        when_wrong="A row may have more than 8 columns, so each lane loops: once to add up, and once to store.",
        budgets=[
            Budget(
                "global_load_bytes",
                "Each lane should add up only its own columns, and get the other lanes' sums from cg::reduce.",
                at_most=64 * 24 * 4 * 2,
            ),
            Budget("the bytes moved for each byte loaded", "Neighbouring lanes should read neighbouring columns.", 1.5),
        ],
        hints=[
            "The lane of rank r takes the columns r, r + 8, r + 16 and so on. Add those up first.",
            "cg::reduce(tile, mine, cg::plus<float>()) gives the total to all 8 lanes. Call it once, outside any loop.",
            "Then loop over the same columns again, and store x[row * cols + c] / total.",
        ],
    ),
}
