"""The simulator as a backend: arrays in its heap, launches on its interpreter, and BLAS by SciPy."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpusim.array_kinds import address
from gpusim.compile import SIMULATED_CAPABILITY, Code, Simulated
from gpusim.engine import rehearse, simulate
from gpusim.errors import CompileError, KernelError, NeedsGpu, Refused
from gpusim.events import note
from gpusim.findings import Finding, SimulatorError, wrapped
from gpusim.heap import UNWRITTEN_WORD, Allocation, Heap, fill_with_garbage, whole_elements
from gpusim.host import free_memory
from gpusim.interpreter import Argument, Home, Parameter, Replay, Run
from gpusim.limits import check_resources
from gpusim.views import SimArray

from ..devices import SIMULATED_DEVICE
from ..progress import progress_bar
from ..traces import current_trace
from .gpu import came_from_empty
from .interface import Backend, BlasCall, Launch

MAX_ARRAY_BYTES = 2**32
SMALL_BYTES = 2**26  # of an array, which is not worth asking the system about


class TooLarge(NeedsGpu, Refused):
    """To make such an array is an error, and to pass one to a launch is a finding."""

    def __init__(self, outline: np.ndarray, why: str) -> None:
        what = f"An array of shape {outline.shape}, which is {outline.nbytes / 2**30:,.1f} GiB,"
        Refused.__init__(self, "launch", f"{what} is too large to simulate: {why}. Use a smaller problem.")


class Simulator(Backend):
    device, can_trace = SIMULATED_DEVICE, True

    def __init__(self, heap: Heap) -> None:
        self.heap = heap

    def __reduce__(self) -> str:
        return "SIMULATOR"

    def can_run(self, oldest: tuple[int, int], and_newer: bool = True) -> bool:
        return and_newer and oldest <= SIMULATED_CAPABILITY

    # Arrays

    def holds(self, array: Any) -> bool:
        return isinstance(array, SimArray) and array._owner.heap is self.heap

    def whole(self, allocation: Allocation) -> SimArray:
        return SimArray(self, allocation, np.ndarray(allocation.shape, allocation.dtype, allocation.data))

    def allocate(self, shape: Any, dtype: np.dtype, stays_unwritten: bool = False) -> SimArray:
        outline = np.broadcast_to(np.empty((), dtype), shape)
        if outline.nbytes > MAX_ARRAY_BYTES:
            raise TooLarge(outline, f"the limit is {MAX_ARRAY_BYTES // 2**30} GiB")
        needed = outline.nbytes * (1 + stays_unwritten)  # with the record of which bytes have been written
        if needed > SMALL_BYTES and needed > (free := free_memory()):
            raise TooLarge(outline, f"it needs {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB is free")
        return self.whole(self.heap.allocate(outline.shape, outline.dtype))

    def empty(self, shape: Any, dtype: np.dtype) -> SimArray:
        array = Simulator.allocate(self, shape, dtype, stays_unwritten=True)
        fill_with_garbage(array._allocation.data)
        array._allocation.written = np.full(array.nbytes, False)  # now, so that the next array's check counts it
        return array

    def borrow(self, array: Any) -> SimArray:
        """A GPU keeps no record of what it has written, so in an array from `empty`, the fill stands for one."""
        copy = super().borrow(array)
        if came_from_empty(array):
            is_fill = whole_elements(copy._allocation.data, np.dtype(np.uint32)) == UNWRITTEN_WORD
            copy._allocation.written = np.append(~is_fill.repeat(4), np.ones(copy.size % 4, bool))
        return copy

    def copy_to_host(self, array: SimArray) -> np.ndarray:
        note("bytes_to_host", array.nbytes)
        with self.heap.lock:
            return array._values.copy()

    def copy_to_device(self, array: SimArray, values: np.ndarray) -> None:
        note("bytes_to_device", array.nbytes)
        with self.heap.lock:
            array._values[...] = values
            _written_by_the_host(array)

    def fill(self, array: SimArray, value: Any) -> None:
        with self.heap.lock:
            array._values.fill(value)
            _written_by_the_host(array)

    def restorer(self, array: SimArray) -> Callable[[], None]:
        allocation = array._allocation
        data, written = allocation.data.copy(), None if allocation.written is None else allocation.written.copy()

        def restore() -> None:
            allocation.data[:], allocation.written = data, written

        return restore

    def variable(self, code: Code, name: str) -> SimArray:
        return self.whole(code.variable_on_simulator(name, self.heap))

    def run_blas(self, call: BlasCall) -> None:
        with self.heap.lock, self.staged(call.arrays, call.read_only.__contains__) as placed:
            call.with_scipy({name: array._values.ravel() for name, array in placed.items()})
            for name, array in placed.items():
                if name not in call.read_only and (written := array._allocation.written) is not None:
                    flags = written[array._start :][: array.nbytes].view(f"V{array.itemsize}")
                    call.elements_used(name, flags)[...] = np.ones(array.itemsize, bool).tobytes()

    # Launches

    def launch(self, launch: Launch) -> None:
        self.carry_out(launch, Run(launch.code.name, launch.geometry))

    def carry_out(self, launch: Launch, run: Run) -> None:
        """Fills in `run`. Its findings go to the trace, or else its faults are raised."""
        trace = current_trace.get()
        allowed = frozenset() if trace and trace._judging else launch.allowed_findings
        run.log = [] if trace and trace._logs != "none" else None
        run.is_traced, run.exact = trace is not None, trace is not None and trace._exact
        with self.heap.lock, self.staged(launch.arrays, launch.code.is_read_only) as placed:
            optimise = trace is None or trace._optimise
            simulated = launch.code.for_simulator(launch.values, optimise, self.heap)
            replay = self._replay(launch, placed, simulated, run) if trace and trace._logs == "last" else None
            self._simulate(launch, placed, simulated, run, allowed, optimise)
            if trace:
                trace._add(run, replay)
            elif faults := [finding for finding in run.findings if finding.is_fault]:
                raise KernelError(faults)
            else:
                _mention_suspects(launch.code, run.findings)

    def _replay(self, launch: Launch, placed: Mapping[str, SimArray], simulated: Simulated, run: Run) -> Replay:
        homes = {}
        for name, array in launch.arrays.items():
            if (copy := placed[name]) is not array:
                is_strided = isinstance(array, np.ndarray) and not array.flags.c_contiguous
                layout = (address(array), array.shape, array.strides) if is_strided else None
                homes[copy._allocation.address] = Home(address(array) - copy._start, layout, array)
        return Replay(simulated.program, run, parameters_of(simulated, placed), self.heap, homes)

    def _simulate(
        self,
        launch: Launch,
        placed: Mapping[str, SimArray],
        simulated: Simulated,
        run: Run,
        allowed: frozenset[str],
        optimise: bool,
    ) -> None:
        program, static = simulated.program, simulated.program.layout.bytes_in("shared")
        allowed_shared = min(launch.allowed_shared, self.device.shared_bytes_opt_in - static)
        check_resources(launch.geometry, static, program.max_threads, allowed_shared)
        hidden = self._hidden_by_the_optimiser(launch, placed, simulated, allowed) if optimise else []
        # No rate or clock: the simulator's speed says nothing about a GPU's.
        description, layout = f"Simulating {run.kernel}", "{desc}: {n:,} of {total:,} blocks {bar}"
        with progress_bar(description, total=run.geometry.blocks, bar_format=layout, delay=3, miniters=0) as bar:
            try:
                simulate(
                    program, run, parameters_of(simulated, placed), self.heap, lambda done: bar.update(done - bar.n)
                )
            finally:
                print("".join(run.output), end="")
        run.findings = [finding for finding in run.findings if finding.kind not in allowed]
        if not any(finding.is_fault for finding in run.findings):
            run.findings[:0] = hidden

    def _hidden_by_the_optimiser(
        self, launch: Launch, placed: Mapping[str, SimArray], simulated: Simulated, allowed: frozenset[str]
    ) -> list[Finding]:
        """It folds `float sum;` into a constant, and `tile[r][c]` into one index. The unoptimised build keeps both."""
        code, run = launch.code, Run(launch.code.name, launch.geometry)
        shapes = tuple(array.shape for array in placed.values())
        case = launch.geometry, shapes, repr(simulated.parameters), allowed
        if len(code.cleared) >= code.rehearsals or case in code.cleared:
            return []
        with suppress(SimulatorError, CompileError):  # some kernels suit the optimised build alone
            plain = code.for_simulator(launch.values, False, self.heap)
            rehearse(plain.program, run, parameters_of(plain, placed), self.heap)
        if not (findings := [finding for finding in run.findings if finding.kind not in allowed]):
            code.cleared.add(case)
        return findings


SIMULATOR = Simulator(Heap())


def parameters_of(simulated: Simulated, placed: Mapping[str, SimArray]) -> list[Parameter]:
    def argument(name: str) -> Argument:
        array, as_structs = placed[name], name in simulated.as_structs
        allocation, dtype = array._allocation, array.dtype
        if array._values.flags.c_contiguous and simulated.knows_bounds:
            return Argument(name, allocation, array._start, array.shape, dtype, as_structs)
        return Argument(name, allocation, 0, (allocation.data.size // dtype.itemsize,), dtype, as_structs, array._start)

    return [[argument(p) if isinstance(p, str) else p for p in pieces] for pieces in simulated.parameters]


def _written_by_the_host(array: SimArray) -> None:
    array._allocation.mark_written(array._start, array.nbytes)
    if (trace := current_trace.get()) and trace._replays:
        trace._replays[-1].overwritten.add(range(array.data.ptr, array.data.ptr + array.nbytes))


def _mention_suspects(code: Code, findings: list[Finding]) -> None:
    """Outside a trace nobody would see them. Once is enough, since a launch may stand in a loop."""
    for finding in findings:
        if finding.kind == "suspect" and finding.line not in code.mentioned:
            code.mentioned.add(finding.line)
            print(wrapped(finding), file=sys.stderr)
