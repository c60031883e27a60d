"""In the student's process: writes down what one call of an answer asks of the device, and launches nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any
from unittest.mock import patch

import numpy as np

from ...core import SimArray, Trace, _Launch, address, is_array, tracing, unwrapped
from ...cublas import Handle, _Routine
from ...exercises import describe
from ...sim import Argument, Geometry, Label, Program, Run, ShortError
from .encoding import encode, pack

MAX_STEPS = 10_000


class Builds:
    """The PTX of the kernels that an answer launches, each listed once for all of its calls."""

    def __init__(self) -> None:
        self.listed: list[dict[str, Any]] = []
        self._numbers: dict[Program, int] = {}

    def number(self, program: Program, labels: dict[str, Label]) -> int:
        if program not in self._numbers:
            self._numbers[program] = len(self.listed)
            sites = [[*position, site] for position, site in program.located.items() if site]
            names = {name: astuple(label) for name, label in labels.items()}
            self.listed.append({"ptx": program.ptx, "entry": program.entry, "sites": sites, "labels": names})
        return self._numbers[program]


class Tape(Trace):
    """Device arrays are known by the memory that they lie in. Host arrays are known by their random contents, so
    that a copy of an input, or of what was read back, still stands for it."""

    def __init__(self, arguments: Sequence[Any], builds: Builds) -> None:
        super().__init__()
        self.steps: list[list[Any]] = []
        self._builds, self._rng = builds, np.random.default_rng(0)
        self._memories = [unwrapped(x) for x in arguments if isinstance(x, SimArray)]
        self._contents = [x.tobytes() for x in arguments if isinstance(x, np.ndarray)]
        self._overwritten: list[tuple[np.ndarray, np.ndarray]] = []

    def _note(self, *step: Any) -> None:
        if len(self.steps) >= MAX_STEPS:
            raise RuntimeError(f"It makes more than {MAX_STEPS:,} launches, calls and copies. Is a loop endless?")
        self.steps.append(list(step))

    def _add(self, run: Run) -> None:
        """A launch that was refused."""
        self._note("refused", run.kernel, [astuple(finding) for finding in run.findings])

    def _on_device(self, values: np.ndarray, overwritten: bool = False) -> dict[str, Any]:
        whole = values.base if isinstance(values.base, np.ndarray) else values
        number = next((n for n, memory in enumerate(self._memories) if memory is whole), len(self._memories))
        if number == len(self._memories):
            self._memories.append(whole)
            self._note("allocate", pack(np.zeros_like(whole) if overwritten and values.size == whole.size else whole))
        offset = address(values) - address(whole) if values.size else 0
        return {"device": number, "offset": offset, "shape": values.shape, "dtype": values.dtype.str}

    def _on_host(self, values: np.ndarray) -> dict[str, Any] | None:
        content = values.tobytes()
        for number, known in reversed(list(enumerate(self._contents if content else ()))):
            if (offset := known.find(content)) >= 0:
                return {"host": number, "offset": offset, "shape": values.shape, "dtype": values.dtype.str}
        return None

    def _stand_in(self, values: np.ndarray) -> int:
        """Fill an array that the device would have written. Returns the number that it is known by."""
        values[...] = self._rng.uniform(1, 100, values.shape)
        self._contents.append(values.tobytes())
        return len(self._contents) - 1

    def encode(self, value: Any) -> Any:
        def special(item: Any) -> Any:
            if isinstance(item, Handle):
                return {"handle": dict(item._modes)}
            if isinstance(item, SimArray):
                return self._on_device(unwrapped(item))
            return self._on_host(item) if isinstance(item, np.ndarray) else None

        return encode(value, special)

    def _launch(self, launch: _Launch, geometry: Geometry, values: dict[str, Any]) -> None:
        code, arguments = launch.code, list(map(unwrapped, values.values()))
        program, parameters, labels = code.for_simulator(arguments, optimise=True)
        unoptimised: int | str
        try:
            unoptimised = self._builds.number(*code.for_simulator(arguments, optimise=False)[::2])
        except ShortError as error:
            unoptimised = describe(error)
        arrays = {name: value for name, value in values.items() if is_array(value)}
        step: dict[str, Any] = {
            "name": code.name,
            "site": code.site,
            "read_only": sorted(code.read_only),
            "may_leave_unset": code.may_leave_unset,
            "builds": [unoptimised, self._builds.number(program, labels)],
            "configuration": [geometry.grid, geometry.block, 0, geometry.shared_bytes],
            "allowed_shared": launch.allowed_shared,
            "parameters": [{"array": p.name} if isinstance(p, Argument) else p.hex() for p in parameters],
            "variables": {name: self._on_device(data) for name, data in program.storage.items() if "$" not in name},
            "arrays": {name: self.encode(array) for name, array in arrays.items()},
            "copied_back": {},
        }
        for name, array in arrays.items():
            if isinstance(array, np.ndarray) and array.flags.writeable and name not in code.read_only:
                self._overwritten.append((array, array.copy()))
                step["copied_back"][name] = self._stand_in(array)
        self._note("launch", step)

    @contextmanager
    def running(self) -> Iterator[None]:
        fill, set_, call = SimArray.fill, SimArray.set, _Routine.run

        def get(array: SimArray) -> np.ndarray:
            copy = np.empty(array.shape, array.dtype)
            self._note("get", self.encode(array), self._stand_in(copy))
            return copy

        def write(array: SimArray, value: Any, how: str) -> None:
            place = self._on_device(unwrapped(array), overwritten=True)
            (fill if how == "fill" else set_)(array, value)
            self._note(how, place, self.encode(value))

        def run(routine: _Routine, given: dict[str, Any]) -> Any:
            arguments = {name: self.encode(value) for name, value in given.items()}
            result = call(routine, given)  # so that a bad argument raises on the student's line
            self._note("cublas", routine.name, arguments)
            return result

        with (
            tracing(self),
            patch.object(_Launch, "_run", lambda launch, geometry, values, _: self._launch(launch, geometry, values)),
            patch.object(_Routine, "run", run),
            patch.object(SimArray, "get", get),
            patch.object(SimArray, "fill", lambda array, value: write(array, value, "fill")),
            patch.object(SimArray, "set", lambda array, values: write(array, values, "set")),
        ):
            yield

    def put_back(self) -> None:
        """The notebook's own arrays, which other answers may use."""
        for array, before in reversed(self._overwritten):
            array[...] = before
