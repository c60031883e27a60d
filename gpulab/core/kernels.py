"""`gpulab.kernel`, and its launches on either side."""

import inspect
import operator
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from tqdm import tqdm

from ..sim import Finding, Geometry, Run, SimulatorError, Site, rehearse, simulate
from . import traces as _trace
from .arrays import is_array, staged
from .compile import Code, CppKernel, CppModule, PythonKernel, Resources
from .devices import SIMULATOR, device
from .errors import CompileError, KernelError, NotSolved, Refused, Unavailable
from .limits import check_resources, geometry

HOW_TO_LAUNCH = "Launch a kernel as {0}[grid, block](...), with the grid and the block in square brackets."
RECORDED_CAPABILITY = (9, 0)  # of the cards that the lessons were recorded on


class Kernel:
    """A kernel of either language. Launch it as `kernel[grid, block](arguments)`."""

    def __init__(self, code: Code) -> None:
        self._code, self._allowed_shared = code, 0
        self.name = code.name

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def __call__(self, *arguments: Any) -> None:
        raise KernelError([Finding("launch", None, HOW_TO_LAUNCH.format(self.name), kernel=self.name)])

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            self()
        return _Launch(self._code, self._allowed_shared, *configuration)

    def allow_shared(self, nbytes: int) -> "Kernel":
        """Let launches ask for this much dynamic shared memory, past the usual 48 KiB. Returns the kernel."""
        if not isinstance(self._code, CppKernel):
            raise TypeError("allow_shared is for C++ kernels.")
        self._allowed_shared = operator.index(nbytes)
        return self

    def resources(self, compute_capability: tuple[int, int] | None = None) -> Resources:
        """The registers and memory of a C++ kernel on a kind of card: by default this one, or with none, 9.0."""
        return self._code.resources(compute_capability or device().compute_capability or RECORDED_CAPABILITY)

    def variable(self, name: str, dtype: DTypeLike = np.float32) -> Any:
        """A `__constant__` or `__device__` variable of the kernel's source, as a flat device array."""
        return self._code.variable(name, np.dtype(dtype))


@dataclass(repr=False)
class _Launch:
    code: Code
    allowed_shared: int
    grid: Any
    block: Any
    stream: Any = 0
    shared_bytes: Any = 0

    def __repr__(self) -> str:
        return f"<{self.code.name}, ready to launch: call it with its arguments in parentheses>"

    def __call__(self, *arguments: Any, **named: Any) -> None:
        code, trace = self.code, _trace.current.get()
        if line := code.stub_line:
            raise NotSolved(f"{code.name} still has its placeholder on line {line}.")
        on_gpu = trace is None and device().is_gpu
        try:
            launch = geometry(self.grid, self.block, self.shared_bytes)
            if named:
                raise Refused("argument", f"A kernel takes its arguments in order: leave out {next(iter(named))}=.")
            values = self._convert(arguments)
            with self._queue(on_gpu):
                self._run(launch, values, on_gpu)
        except Refused as refusal:
            site = code.site if refusal.kind == "argument" else Site()
            finding = Finding(refusal.kind, site.line, str(refusal), site.text, code.name)
            if trace is None:
                raise KernelError([finding]) from None
            trace._add(Run(code.name, Geometry((1, 1, 1), (1, 1, 1)), [finding], accesses=[]))

    def _run(self, launch: Geometry, values: dict[str, Any], on_gpu: bool) -> None:
        given = {name: value for name, value in values.items() if is_array(value)}
        with staged(given, on_gpu, self.code.read_only) as arrays:
            (self._on_gpu if on_gpu else self._on_simulator)(launch, list((values | arrays).values()))

    def _queue(self, on_gpu: bool) -> Any:
        """Makes the launch's stream the current one, so that copies of NumPy arguments use it too."""
        if self.stream and not hasattr(self.stream, "ptr"):
            raise Refused(
                "launch",
                f"The third item of a launch is a CuPy stream or 0, not {self.stream!r}. "
                "A 2D block needs parentheses, as in kernel[grid, (16, 16)], and shared memory comes fourth.",
            )
        return self.stream if self.stream and on_gpu else nullcontext()

    def _convert(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        names = self.code.parameter_names
        if len(arguments) != len(names):
            wanted = f"{len(names)} argument{'s' * (len(names) != 1)} ({', '.join(names)})"
            raise Refused("argument", f"{self.code.name} takes {wanted}, but was given {len(arguments)}.")
        return {name: self.code.convert(position, arguments[position]) for position, name in enumerate(names)}

    def _on_simulator(self, launch: Geometry, arguments: list[Any]) -> None:
        trace = _trace.current.get()
        optimise = trace is None or trace._optimise
        program, parameters, labels = self.code.for_simulator(arguments, optimise)
        static = program.bytes_in("shared")
        allowed = min(self.allowed_shared, SIMULATOR.shared_bytes_opt_in - static)
        check_resources(launch, static, program.max_threads, allowed)
        unset = self._unset_variables(launch, arguments) if optimise and self.code.may_leave_unset else []
        run = Run(self.code.name, launch, accesses=[] if trace and trace._keep_accesses else None)
        description = f"Simulating {self.code.name}"
        # No rate or clock: the simulator's speed says nothing about a GPU's.
        layout = "{desc}: {n:,} of {total:,} blocks {bar}"
        with tqdm(desc=description, total=launch.blocks, bar_format=layout, delay=3, leave=False, miniters=0) as bar:
            try:
                simulate(program, run, parameters, labels, bar.update)
            finally:
                print("".join(run.output), end="")
        if all(finding.kind == "slow" for finding in run.findings):
            run.findings[:0] = unset
        if trace:
            trace._add(run)
        elif faults := [finding for finding in run.findings if finding.kind != "slow"]:
            raise KernelError(faults)

    def _unset_variables(self, launch: Geometry, arguments: list[Any]) -> list[Finding]:
        """In a short loop the optimiser folds `float sum;` into a constant. The unoptimised build keeps it."""
        run = Run(self.code.name, launch)
        with suppress(SimulatorError, CompileError):  # some kernels suit the optimised build alone
            program, parameters, labels = self.code.for_simulator(arguments, optimise=False)
            rehearse(program, run, parameters, labels)
        findings = [finding for finding in run.findings if finding.kind == "uninitialized"]
        self.code.may_leave_unset = bool(findings)
        return findings

    def _on_gpu(self, launch: Geometry, arguments: list[Any]) -> None:
        import cupy

        stream = cupy.cuda.get_current_stream()
        native = self.code.for_gpu(arguments)
        check_resources(launch, native.static_shared_bytes, native.max_threads, self.allowed_shared)
        if (shared := native.static_shared_bytes + launch.shared_bytes) > (card := device()).shared_bytes_opt_in:
            raise Unavailable(
                f"{self.code.name} needs {shared:,} bytes of shared memory a block, and the {card.name} gives "
                f"at most {card.shared_bytes_opt_in:,}. Use smaller tiles, or fewer stages."
            )
        if native.prints:
            from wurlitzer import pipes

            # The driver prints to the C library's stdout, which a notebook does not show, at the next wait.
            with pipes(stderr=None) as (output, _):
                native.launch(launch, stream)
                stream.synchronize()
            print(output.read(), end="")
        else:
            native.launch(launch, stream)


def kernel(source: Any, name: str | None = None) -> Kernel:
    """A kernel from a Python function, a `cuda.jit` kernel, or CUDA C++ text (`name` picks one of several)."""
    if isinstance(source, Kernel):
        return source
    if inspect.isfunction(getattr(source, "py_func", source)):
        return Kernel(PythonKernel(source))
    if not isinstance(source, str):
        raise TypeError(f"gpulab.kernel takes a function or CUDA C++ text, not {type(source).__name__}.")
    module = CppModule(source, instance=name if name and "<" in name else None)
    if not module.entries:
        raise CompileError('The text has no __global__ function. For a template, name an instance: name="add<16>".')
    if name is None and len(module.entries) == 1:
        [name] = module.entries
    if name is None or name not in module.entries:
        raise CompileError(f"Choose a kernel with name=. The text holds {', '.join(module.entries)}.")
    return Kernel(CppKernel(module, name))
