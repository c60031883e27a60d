"""A backend that adds up what a card would take for the work that it is handed."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import wrapt

from gpusim.array_kinds import address, is_on_device, is_pinned, whole_of
from gpusim.compile import SIMULATED_CAPABILITY, Code, Simulated
from gpusim.cost import (
    LaunchEstimate,
    NotForThisCard,
    Setting,
    Step,
    copy_step,
    device_copy_step,
    estimate_launch,
    fill_step,
    product_step,
)
from gpusim.errors import KernelError, Unavailable
from gpusim.interpreter import Run
from gpusim.limits import check_resources
from gpusim.views import FromDevice, forced_backend

from .interface import Backend, BlasCall, Launch
from .selection import simulating, using
from .simulator import SIMULATOR, parameters_of
from .staging import Staging

MAX_STEPS, MAX_SAMPLED = 20_000, 500
STREAMS = "It uses streams. The model adds up the steps, though those in different streams may overlap."


class _Known(NamedTuple):
    """About a launch that has been sampled."""

    estimate: LaunchEstimate
    is_steered: bool
    arguments_written: list[str]
    others_written: list[Any]  # variables, and arrays behind pointers


class Estimator(Backend):
    """Arrays stay in the memory of the usual backend, which also does whatever is really run."""

    def __init__(self, usual: Backend, setting: Setting, runs: bool, on_step: Callable[[], object]) -> None:
        self.usual, self.has_libcublas = usual, usual.has_libcublas
        self.device = replace(usual.device, sm_count=setting.card.sms)  # for launches that are sized by it
        self.setting, self.card, self.runs, self.on_step = setting, setting.card, runs, on_step
        self.steps: list[Step] = []
        self.doubts: dict[str, None] = {}
        self._known: dict[Any, _Known] = {}
        # Whole arrays, by address. Holding them keeps a new array from getting the same address.
        self._stale: dict[int, Any] = {}  # those that a launch which was not run would have written
        self._settled: dict[int, Any] = {}  # those that need not be put back, or already will be
        self._changes, self._has_read_stale, self._undo = 0, False, ExitStack()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self.usual.can_time:
            _watch_cupy()
        with self._undo, using(self):
            yield

    def _add(self, step: Step) -> None:
        if len(self.steps) >= MAX_STEPS or len(self._known) > MAX_SAMPLED:
            raise Unavailable(
                f"An estimate takes at most {MAX_STEPS:,} launches and copies, and {MAX_SAMPLED} different launches. "
                "Estimate one turn of the loop" + ", or if it waits for a result, pass run=True" * (not self.runs) + "."
            )
        if time.monotonic() > self.setting.deadline:
            raise TimeoutError
        self.steps.append(step)
        self.on_step()

    def can_run(self, oldest: tuple[int, int], and_newer: bool = True) -> bool:
        return and_newer and oldest <= min(self.card.capability, SIMULATED_CAPABILITY)

    def lack(self, oldest: tuple[int, int]) -> str:
        if oldest > self.card.capability:
            return "the {} has {}.{}".format(self.card.name, *self.card.capability)
        return "the model behind estimates cannot follow them"

    # Arrays

    def holds(self, array: Any) -> bool:
        return self.usual.holds(array)

    def _made(self, make: Callable[[Any, np.dtype], Any], shape: Any, dtype: np.dtype) -> Any:
        with using(self.usual):
            return self.take_as_new(make(shape, dtype))

    def take_as_new(self, array: Any) -> Any:
        """It was made during the estimate, so there is nothing in it to put back."""
        self._stale.pop(address(array), None)
        self._settled[address(array)] = None
        return array

    def allocate(self, shape: Any, dtype: np.dtype) -> Any:
        return self._made(self.usual.allocate, shape, dtype)

    def empty(self, shape: Any, dtype: np.dtype) -> Any:
        return self._made(self.usual.empty, shape, dtype)

    def variable(self, code: Code, name: str) -> Any:
        return self.usual.variable(code, name)

    def copy_to_host(self, array: Any, *arguments: Any, **options: Any) -> np.ndarray:
        with using(self.usual):
            values = array.get(*arguments, **options)
        self._add(copy_step(self.card, array.nbytes, False, is_pinned(values)))
        self._has_read_stale |= self._is_stale(array)
        return values

    def copy_to_device(self, array: Any, values: np.ndarray, *arguments: Any, **options: Any) -> None:
        with self._overwriting(array):
            array.set(values, *arguments, **options)
        if isinstance(values, FromDevice) or is_on_device(values):  # only a variable takes these
            self._add(device_copy_step(self.card, array.nbytes, not self.steps))
        else:
            self._add(copy_step(self.card, array.nbytes, True, is_pinned(values)))

    def fill(self, array: Any, value: Any) -> None:
        with self._overwriting(array):
            array.fill(value)
        self._add(fill_step(self.card, array.nbytes, not self.steps))

    @contextmanager
    def _overwriting(self, array: Any) -> Iterator[None]:
        """It is really done, since a launch's path may depend on it; and undone at the end, if nothing is run."""
        whole = whole_of(array)
        with using(self.usual):
            if not self.runs and address(whole) not in self._settled:
                self._settled[address(whole)] = whole
                self._undo.callback(self.usual.restorer(whole))
            yield
        self._changes += 1
        if array.nbytes == whole.nbytes:
            self._stale.pop(address(whole), None)

    # Work

    def _around(self, arrays: dict[str, Any], written: set[str], stream: Any, step: Step, run: Callable) -> None:
        """NumPy arguments are copied in, and unless they are read-only, back."""
        on_host = {address(array): array for array in arrays.values() if not is_on_device(array)}
        for array in on_host.values():
            self._add(copy_step(self.card, array.nbytes, True))
        self._add(step)
        for name in written:
            if not is_on_device(arrays[name]):
                self._add(copy_step(self.card, arrays[name].nbytes, False))
        if stream:
            self.doubts[STREAMS] = None
        if self._has_read_stale:
            doubt = "The host read results that were not computed. If they decide what it does next, pass run=True."
            self.doubts[doubt] = None
        if self.runs:
            with using(self.usual):
                run()
            self._changes += 1

    def _mark_stale(self, arrays: list[Any]) -> None:
        for whole in map(whole_of, () if self.runs else arrays):
            self._changes += address(whole) not in self._stale
            self._stale[address(whole)] = whole

    def run_blas(self, call: BlasCall) -> None:
        written = call.arrays.keys() - call.read_only
        if call.bytes_copied is not None:
            step = copy_step(self.card, call.bytes_copied, bool(written))
        elif product := call.product:
            step = product_step(self.card, call.name, *product, not self.steps)
        else:
            raise Unavailable(
                f"There is no estimate for this call of cuBLAS's {call.name}. The model cannot see cuBLAS's code, and "
                "knows its speed only for real matrix products in float16, float32 and float64, without TF32."
            )
        self._around(call.arrays, written, call.stream, step, lambda: self.usual.run_blas(call))
        self._mark_stale([call.arrays[name] for name in written])

    def launch(self, launch: Launch) -> None:
        code, arrays, heap = launch.code, launch.arrays, SIMULATOR.heap
        simulated = code.for_estimate(launch.values, heap)
        program, static = simulated.program, simulated.program.layout.bytes_in("shared")
        check_resources(launch.geometry, static, program.max_threads, launch.allowed_shared)
        # A launch in a loop is sampled once, unless data that steers it may have changed.
        places = [address(array) for array in arrays.values()]
        outlines = tuple((a.shape, at % 512, places.index(at)) for a, at in zip(arrays.values(), places, strict=True))
        case = program, launch.geometry, repr(simulated.parameters), outlines
        if not (known := self._known.get(case)):
            # No backend hears when the host changes its own arrays.
            on_host = tuple(hash(array.tobytes()) for array in arrays.values() if not is_on_device(array))
            exactly = case, tuple(places), self._changes, on_host
            known = self._known.get(exactly) or self._sample(launch, simulated)
            self._known[exactly if known.is_steered else case] = known
        step = known.estimate.after_other_work(self.card) if self.steps else known.estimate
        copied_back = {name for name in arrays if not code.is_read_only(name)}
        self._around(arrays, copied_back, launch.stream, step, lambda: self.usual.launch(launch))
        self._mark_stale([*(arrays[name] for name in known.arguments_written), *known.others_written])

    def _sample(self, launch: Launch, simulated: Simulated) -> "_Known":
        code, run, storage = launch.code, Run(launch.code.name, launch.geometry), simulated.program.layout.storage
        with SIMULATOR.heap.lock, simulating():
            placed = Staging(SIMULATOR, launch.arrays, lambda name: True).placed
            for name, allocation in storage.items() if not self.usual.can_trace else ():
                with suppress(KeyError, TypeError):  # it is not one that the host can set
                    allocation.data[:] = self.usual.variable(code, name).get()
            stale = {placed[n].data.ptr - placed[n]._start for n, a in launch.arrays.items() if self._is_stale(a)}
            setting = self.setting._replace(stale=stale | self._stale.keys())
            try:
                sampled = estimate_launch(
                    simulated.program, run, parameters_of(simulated, placed), SIMULATOR.heap, setting
                )
            except NotForThisCard as lack:
                raise Unavailable(f"{code.name} cannot run on the {self.card.name}: {lack}.") from None
        if sampled is None:
            raise KernelError(run.findings)
        names = [name for name, array in placed.items() if array._allocation in sampled.written]
        others = sampled.written - {array._allocation for array in placed.values()}
        return _Known(sampled.estimate, bool(sampled.steering), names, list(map(SIMULATOR.whole, others)))

    def _is_stale(self, array: Any) -> bool:
        return address(whole_of(array)) in self._stale


@cache
def _watch_cupy() -> None:
    """CuPy's arrays do not ask a backend, as the simulator's do. So three of their methods are made to."""
    import cupy

    def redirect(method: str, to: str) -> None:
        def wrapper(wrapped: Callable, array: Any, arguments: tuple, options: dict) -> Any:
            is_watched = isinstance(watcher := forced_backend.get(), Estimator)
            return getattr(watcher, to)(array, *arguments, **options) if is_watched else wrapped(*arguments, **options)

        wrapt.wrap_function_wrapper(cupy.ndarray, method, wrapper)

    for method, to in (("get", "copy_to_host"), ("set", "copy_to_device"), ("fill", "fill")):
        redirect(method, to)
