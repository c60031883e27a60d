"""A listener that adds up what a card would take for the work that it hears of."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..array_kinds import View, address, is_on_device, whole_of
from ..compile import Code
from ..cost import Setting, Step, copy_step
from ..errors import Unavailable
from ..limits import check_resources
from .blas import BlasCall
from .device import DEVICE, Device
from .durations import LaunchTimes, SampledLaunch, step_of
from .graphs import GRAPHS_SAVING
from .listener import Listener, Proceed, listening
from .staging import Staging
from .work import Copy, Direction, Launch, LibraryCall, Work

MAX_STEPS, MAX_SAMPLED = 20_000, 500
STREAMS = "It uses streams. The model adds up the steps, though those in different streams may overlap."
STALE = "The host read results that were not computed. If they decide what it does next, pass run=True."


class Estimator(Listener):
    """The arrays may be the simulator's or a GPU's. Unless it `runs` the work, it leaves them as they were."""

    def __init__(
        self,
        setting: Setting,
        runs: bool,
        on_step: Callable[[], object],
        variable_on_gpu: Callable[[Code, str], Any] | None = None,
        device: Device = DEVICE,
    ) -> None:
        self.device = device
        self.is_dry_run, self._setting, self._card = not runs, setting, setting.card
        self._on_step, self._variable_on_gpu = on_step, variable_on_gpu
        self.steps: list[Step] = []
        self.doubts: dict[str, None] = {}
        self._times = LaunchTimes(self.device.heap, setting, self._version)
        # Whole arrays, by address. Holding them keeps a new array from getting the same address.
        self._stale: dict[int, Any] = {}  # those that a launch which was not run would have written
        self._settled: dict[int, Any] = {}  # those that need not be put back, or already will be
        self._changes, self._has_read_stale, self._undo = 0, False, ExitStack()

    @contextmanager
    def listening(self) -> Iterator[None]:
        with listening(alone=True), self._undo, listening(self):
            yield

    @property
    def is_full(self) -> bool:
        return len(self.steps) >= MAX_STEPS or len(self._times) > MAX_SAMPLED

    def add(self, step: Step, work: Work, direction: Direction | None = None) -> None:
        """A `direction` marks a copy that the work needs, of a NumPy argument."""
        if self.is_full:
            raise Unavailable(
                f"An estimate takes at most {MAX_STEPS:,} launches and copies, and {MAX_SAMPLED} different launches. "
                "Estimate one turn of the loop" + ", or if it waits for a result, pass run=True" * self.is_dry_run + "."
            )
        if time.monotonic() > self._setting.deadline:
            raise TimeoutError
        self.steps.append(step)
        self._on_step()

    def on_allocation(self, array: Any, proceed: Proceed) -> None:
        """It was made during the estimate, so there is nothing in it to put back."""
        self._stale.pop(address(array), None)
        self._settled[address(array)] = None
        proceed()

    def on_copy(self, copy: Copy, proceed: Proceed) -> None:
        """It is really done, since a launch's path may depend on it."""
        with listening(alone=True):
            if is_on_device(copy.target):
                self._overwrite(copy.target, proceed)
            else:
                proceed()
                self._has_read_stale |= self._is_stale(copy.source)
        self.add(step_of(copy, self._card, not self.steps), copy)

    def _overwrite(self, array: Any, proceed: Proceed) -> None:
        whole = whole_of(array)
        if self.is_dry_run and address(whole) not in self._settled:
            self._settled[address(whole)] = whole
            if isinstance(whole, View):
                self._undo.callback(whole.owner.repeats.restorer([whole.allocation]))
            else:
                self._undo.callback(partial(whole.__setitem__, ..., whole.copy()))
        proceed()
        self._changes += 1
        if array.nbytes == whole.nbytes:
            self._stale.pop(address(whole), None)

    def on_blas(self, call: BlasCall, proceed: Proceed) -> None:
        if call.settings and not call.product:
            raise Unavailable(
                f"There is no estimate for this call of cuBLAS's {call.name}. The model cannot see cuBLAS's code, and "
                "knows its speed only for real matrix products in float16, float32 and float64, without TF32."
            )
        step = step_of(call, self._card, not self.steps)
        written = [array for name, array in call.arrays.items() if name not in call.read_only]
        self._between_copies(call, step, written, proceed)
        self._mark_stale(written)

    def on_library(self, call: LibraryCall, proceed: Proceed) -> None:
        self.add(step_of(call, self._card, not self.steps), call)
        self._do(call, proceed)
        self._mark_stale(call.outputs)

    def on_launch(self, launch: Launch, proceed: Proceed) -> None:
        code, arrays = launch.code, launch.arrays
        program = code.for_estimate(launch.values, self.device.heap).program
        check_resources(launch.geometry, program.layout.bytes_in("shared"), program.max_threads, launch.allowed_shared)
        sampled = self._times.known(launch, arrays) or self._sample(launch, program.layout.storage)
        if sampled.error:
            raise sampled.error
        step = sampled.estimate.after_other_work(self._card) if self.steps else sampled.estimate
        if self.steps and launch.is_in_a_graph:
            step = replace(step, seconds=step.seconds - GRAPHS_SAVING * self._card.launch_seconds(is_first=False))
        launch.is_timed = False  # once is enough
        self._between_copies(launch, step, [a for name, a in arrays.items() if not code.is_read_only(name)], proceed)
        others = map(self.device.whole, filter(None, map(self.device.heap.find, sampled.others_written)))
        self._mark_stale([*(arrays[name] for name in sampled.arguments_written), *others])

    def _between_copies(self, work: Launch | BlasCall, step: Step, writable: list[Any], proceed: Proceed) -> None:
        """NumPy arguments are copied in, and unless they are read-only, back."""
        for array in {address(array): array for array in work.arrays.values() if not is_on_device(array)}.values():
            self.add(copy_step(self._card, array.nbytes, is_to_device=True), work, "to the device")
        self.add(step, work)
        for array in writable:
            if not is_on_device(array):
                self.add(copy_step(self._card, array.nbytes, is_to_device=False), work, "to the host")
        self._do(work, proceed)

    def _do(self, work: Launch | BlasCall | LibraryCall, proceed: Proceed) -> None:
        self.doubts |= dict.fromkeys([STREAMS] * bool(work.stream) + [STALE] * self._has_read_stale)
        if not self.is_dry_run:
            with listening(alone=True):  # since its copies have been counted
                proceed()
            self._changes += 1

    def _version(self, launch: Launch, steering: Sequence[int]) -> Hashable:
        """Nobody hears when the host changes its own arrays."""
        return self._changes, tuple(hash(a.tobytes()) for a in launch.arrays.values() if not is_on_device(a))

    def _sample(self, launch: Launch, variables: dict[str, Any]) -> SampledLaunch:
        with self.device.apart(), listening(alone=True):
            placed = Staging(self.device, launch.arrays, lambda name: True).placed
            for name, allocation in variables.items():
                with suppress(KeyError, TypeError):  # it is not one that the host can set
                    if self._variable_on_gpu:
                        allocation.data[:] = self._variable_on_gpu(launch.code, name).get()
            stale = {placed[name].allocation.address for name, array in launch.arrays.items() if self._is_stale(array)}
            return self._times.sample(launch, launch.arrays, placed, stale | self._stale.keys())

    def _mark_stale(self, arrays: Iterable[Any]) -> None:
        for whole in map(whole_of, arrays if self.is_dry_run else ()):
            self._changes += address(whole) not in self._stale
            self._stale[address(whole)] = whole

    def _is_stale(self, array: Any) -> bool:
        return address(whole_of(array)) in self._stale
