"""A snapshot of an answer and of all that it uses, which can tell later whether any of that has changed."""

import inspect
import numbers
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from gpusim.compile import names_read

from ..core import Kernel


def function_behind(value: Any) -> FunctionType | None:
    """The Python function in a kernel, a device function or a decorated function."""
    if isinstance(value, Kernel):
        value = value.definition
    value = inspect.getattr_static(value, "py_func", value)  # since any object of the learner's may come here
    if inspect.getattr_static(value, "__wrapped__", None) and not inspect.isclass(value):
        value = inspect.unwrap(value)
    return value if inspect.isfunction(value) else None


class Snapshot:
    """Code is compared by what it says, so running a cell again as it stands changes nothing."""

    def __init__(self, answer: Any) -> None:
        function = function_behind(answer)
        self._answer, self._names = answer, function.__globals__ if function else vars(sys.modules["__main__"])
        bound = [name for name, value in list(self._names.items()) if value is answer and callable(answer)]
        own = function.__name__ if function else ""
        self._name = own if own in bound else next(iter(bound), "")
        self._file = Path(answer).absolute() if isinstance(answer, str | os.PathLike) else None
        self._then = self._now()

    def changed(self) -> list[str]:
        """The names of the functions, kernels, values or files that are no longer what they were."""
        now = self._now()
        return [name for name, then in self._then.items() if now.get(name) != then]

    def _now(self) -> dict[str, Any]:
        if self._file:
            return {self._file.name: os.path.isfile(self._file) and self._file.read_bytes()}
        found: dict[str, Any] = {}
        opened = set[FunctionType]()
        pending = [(self._name, self._names.get(self._name)) if self._name else ("your answer", self._answer)]
        for name, value in pending:
            function = function_behind(value)
            if function and function.__globals__ is self._names:
                found[name] = type(value), function.__code__
                pending += [] if function in opened else self._used_by(name, function)
                opened.add(function)
            elif isinstance(value, partial | tuple):
                parts = value if isinstance(value, tuple) else (value.func, *value.args, *value.keywords.values())
                found[name] = len(parts)
                pending += [(f"{name}[{position}]", part) for position, part in enumerate(parts)]
            elif isinstance(value, Kernel):
                found[name] = value.definition
            else:  # The value is kept beside its id so that no other can take that id.
                found[name] = repr(value) if isinstance(value, numbers.Number | str) else (id(value), value)
        return found

    def _used_by(self, name: str, function: FunctionType) -> list[tuple[str, Any]]:
        code = function.__code__
        parts = [(used, self._names[used]) for used in sorted(names_read(code)) if used in self._names]
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a name that is not bound yet
                parts.append((f"{variable} in {name}", cell.cell_contents))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        return [*parts, *((f"default {position} of {name}", value) for position, value in enumerate(defaults, 1))]
