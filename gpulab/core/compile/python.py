"""Kernels in Python, compiled by Numba."""

import ast
import dis
import inspect
import linecache
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from ...sim import Argument, Geometry, Label, Program, Site, parse
from ..arrays import is_array, is_cupy
from ..errors import CompileError, Refused
from .axes import marking_indices
from .cells import lines_above
from .code import SIMULATED_CAPABILITY, Native, Resources, Simulated
from .complaints import numba_places, numba_summary
from .labels import python_labels

PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


class PythonKernel:
    def __init__(self, function: Any) -> None:
        """`function` is plain, or already under `cuda.jit`."""
        self._given = function
        self.function: Callable[..., Any] = getattr(function, "py_func", function)
        self.name = self.function.__name__
        self.parameter_names = list(inspect.signature(self.function).parameters)
        self.read_only: set[str] = set()
        self.may_leave_unset = False  # Numba zeroes its variables
        self._offsets: dict[str, int] = {}
        self._programs: dict[Any, tuple[Program, dict[str, Label]]] = {}
        self._natives: dict[Any, tuple[int, int, bool]] = {}
        code, tree = self.function.__code__, _tree(self.function)
        self.site = self._locate(code.co_filename, code.co_firstlineno + (tree.lineno - 1 if tree else 0)) or Site()

    def _with_callees(self) -> dict[Any, Any]:
        """The kernel's function and every device function that it names, each with its dispatcher."""
        found, pending = {self.function: self._given}, [self.function]
        for function in pending:
            named = [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # a name that is not bound yet
                    named.append(cell.cell_contents)
            for callee in named:
                if inspect.isfunction(called := getattr(callee, "py_func", None)) and called not in found:
                    found[called] = callee
                    pending.append(called)
        return found

    def _locate(self, file: str, line: int) -> Site | None:
        own = self.function.__code__.co_filename
        file = own if Path(file).name == Path(own).name else file
        if file != own and (not file or {"numba", "numba_cuda"} & set(Path(file).parts)):
            return None
        lines = linecache.getlines(file)
        if file not in self._offsets:
            self._offsets[file] = lines_above("".join(lines)) or 0
        return Site(line + self._offsets[file], lines[line - 1].rstrip() if line <= len(lines) else "", file)

    @cached_property
    def stub_line(self) -> int | None:
        """Numba compiles `raise NotImplementedError` to nothing, so look in the Python code."""
        for function in self._with_callees():
            for step in dis.get_instructions(function):
                if step.opname == "LOAD_GLOBAL" and step.argval == "NotImplementedError" and step.positions:
                    site = self._locate(function.__code__.co_filename, step.positions.lineno or 1)
                    return site.line if site else 1
        return None

    def convert(self, position: int, value: Any) -> Any:
        name = self.parameter_names[position]
        if isinstance(value, tuple) and not any(map(is_array, value)):
            return tuple(self.convert(position, item) for item in value)
        if type(value) in PYTHON_NUMBERS:
            try:
                return PYTHON_NUMBERS[type(value)](value)
            except OverflowError:
                raise Refused("argument", f"{name} is {value}, which does not fit in 64 bits.") from None
        if not (is_array(value) or isinstance(value, np.generic)):
            raise Refused("argument", f"{name} is a {type(value).__name__}. A kernel takes arrays and numbers.")
        if value.dtype.kind not in "biufc" or not value.dtype.isnative:
            raise Refused("argument", f"{name} holds {value.dtype}. A kernel takes arrays of plain numbers.")
        return value

    @contextmanager
    def _short_errors(self, types: tuple[Any, ...]) -> Iterator[None]:
        for function, dispatcher in self._with_callees().items():
            self._refuse_uncalled_barrier(function)
            if function is not self.function and not dispatcher.targetoptions.get("debug"):
                dispatcher.targetoptions["lineinfo"] = True  # or its faults would be blamed on the line that calls it
        try:
            yield
        except Exception as error:  # Numba raises all sorts, down to KeyError
            site = next(filter(None, (self._locate(*place) for place in numba_places(error))), self.site)
            given = ", ".join(f"{name}: {kind}" for name, kind in zip(self.parameter_names, types, strict=True))
            raise _error(site, f"{numba_summary(error)}\n(It was compiling {self.name} for {given}.)") from None

    def _refuse_uncalled_barrier(self, function: Any) -> None:
        """Python allows `cuda.syncthreads` without its parentheses, and it then does nothing."""
        code, tree = function.__code__, _tree(function)
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Attribute) and "sync" in node.value.attr:
                site = self._locate(code.co_filename, code.co_firstlineno + node.lineno - 1) or self.site
                raise _error(site, f"This line does nothing. Call it: {ast.unparse(node)}().")

    def _key(self, arguments: Any) -> tuple[Any, ...]:
        return tuple(self._key(a) if isinstance(a, tuple) else (a.dtype, a.ndim, is_array(a)) for a in arguments)

    def for_simulator(self, arguments: list[Any], optimise: bool) -> Simulated:
        key = (self._key(arguments), optimise)
        if key not in self._programs:
            self._programs[key] = self._compile(tuple(map(_numba_type, arguments)), optimise)
        program, labels = self._programs[key]
        named = zip(self.parameter_names, arguments, strict=True)
        return Simulated(program, [part for name, value in named for part in _flatten(name, value)], labels)

    def _compile(self, types: tuple[Any, ...], optimise: bool) -> tuple[Program, dict[str, Label]]:
        from numba import cuda

        given = getattr(self._given, "targetoptions", {})
        options = {name: given[name] for name in ("fastmath", "launch_bounds") if given.get(name)}
        # A call to a device function asks the current GPU what it is.
        card = SimpleNamespace(compute_capability=SIMULATED_CAPABILITY)
        marking = nullcontext() if optimise else marking_indices(self.name)
        with self._short_errors(types), marking, patch("numba.cuda.dispatcher.get_current_device", lambda: card):
            text, _ = cuda.compile_ptx(
                self.function, types, cc=SIMULATED_CAPABILITY, lineinfo=True, opt=optimise, **options
            )
        module = parse(text)
        entry = next(function.name for function in module.functions.values() if function.is_kernel)
        program = Program(module, entry, self._locate, {})
        return program, python_labels(program.variables, self.function, _tree(self.function))

    @cached_property
    def _dispatcher(self) -> Any:
        from numba import cuda

        warnings.filterwarnings("ignore", ".*Grid size .* will likely result in GPU under-utilization")
        return cuda.jit(self.function) if self._given is self.function else self._given

    def for_gpu(self, arguments: list[Any]) -> Native:
        from numba import cuda

        dispatcher, key = self._dispatcher, self._key(arguments)
        # Left to itself, Numba would wait for the GPU before each launch on a CuPy array.
        values = [cuda.as_cuda_array(a, sync=False) if is_cupy(a) else a for a in arguments]
        if key not in self._natives:
            types = tuple(map(_numba_type, arguments))
            with self._short_errors(types):
                compiled = (
                    dispatcher.compile(types) if dispatcher._can_compile else next(iter(dispatcher.overloads.values()))
                )
            prints = "vprintf" in compiled.inspect_asm(cuda.get_current_device().compute_capability)
            self._natives[key] = compiled.shared_mem_per_block, compiled.max_threads_per_block, prints

        def launch(geometry: Geometry, stream: Any) -> None:
            queue = cuda.external_stream(stream.ptr) if stream.ptr else 0
            dispatcher[geometry.grid, geometry.block, queue, geometry.shared_bytes](*values)

        return Native(launch, *self._natives[key])

    def resources(self, capability: tuple[int, int]) -> Resources:
        raise TypeError("resources() is for C++ kernels. Numba compiles a kernel anew for each set of argument types.")

    def variable(self, name: str, dtype: np.dtype) -> Any:
        raise TypeError("Only CUDA C++ kernels have variables. Numba fixes cuda.const.array_like when it compiles.")


def _tree(function: Any) -> ast.stmt | None:
    with suppress(OSError, SyntaxError):  # a function typed at the prompt has no source
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    return None


def _error(site: Site, message: str) -> CompileError:
    return CompileError(f"{site}:\n    {site.text.strip()}\n{message}", site.line)


def _numba_type(value: Any) -> Any:
    from numba.cuda.typing.typeof import typeof

    return typeof(np.empty((2,) * value.ndim, value.dtype) if is_array(value) else value)


def _flatten(name: str, value: Any) -> list[Argument | bytes]:
    """One argument as the parameters that Numba makes of it."""
    if isinstance(value, np.ndarray):
        strides = [value.itemsize * int(np.prod(value.shape[axis + 1 :])) for axis in range(value.ndim)]
        words = [np.int64(n).tobytes() for n in (0, 0, value.size, value.itemsize, *value.shape, *strides)]
        return [*words[:4], Argument(name, value), *words[4:]]
    if isinstance(value, np.complexfloating):
        value = (value.real, value.imag)
    return [part for item in value for part in _flatten(name, item)] if isinstance(value, tuple) else [value.tobytes()]
