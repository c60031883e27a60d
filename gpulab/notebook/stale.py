"""A cell that fails leaves its last good version in place, and a check would go on passing that one."""

import inspect
import re
import sys
from dataclasses import dataclass
from typing import Any, NoReturn

from ..core import CompileError, Kernel, Unavailable, is_being_marked, kernel_names

MISPLACED = "{} must be the very first line of its cell. Move what stands above it into a cell of its own, or below it."


@dataclass
class Broken:
    """Takes the place of a kernel or a function whose cell has failed."""

    name: str
    error: BaseException

    def __getitem__(self, *arguments: Any, **named: Any) -> NoReturn:
        if isinstance(self.error, Unavailable):
            raise self.error
        raise CompileError(
            f"The cell of {self.name} did not compile, or stopped early. Mend it and run it again.\n{self.error}"
        )

    resources = allow_shared = __call__ = __getitem__


def _meant_to_define(cell: str) -> set[str]:
    """Loosely, since the slip may be in the very word that would show a definition."""
    if re.search(r"(?m)^\s*%+\s*cuda\b", cell):
        return {
            *kernel_names(cell),
            *re.findall(r"(?m)^\S.*?\b(\w+)\s*\([^()]*[*\[]", cell),
            *re.findall(r"(?m)^(\w+)\s*\(", cell),
        }
    return set(re.findall(r"(?m)^(?:def\s+|\w+ +(?=\w+\(.*\):))(\w+)", cell))


class Watch:
    def __init__(self, shell: Any) -> None:
        self._names, self._before = shell.user_ns, dict[str, Any]()
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._finished)

    def _starting(self, cell: Any) -> None:
        known = {name: self._names.get(name) for name in _meant_to_define(cell.raw_cell)}
        self._before = {name: old for name, old in known.items() if isinstance(old, Kernel) or _is_the_learners(old)}

    def _finished(self, result: Any) -> None:
        if result is None or not (error := result.error_before_exec or result.error_in_exec):
            return
        if (magic := re.search(r"(?m)^\s*(%%(?:cuda|gpu|terminal))", result.info.raw_cell)) and magic.start():
            print(MISPLACED.format(magic[1]), file=sys.stderr)
        # An interrupt spoils nothing. And in marking, a student's failed attempt must not cost an earlier answer.
        if not isinstance(error, KeyboardInterrupt) and not is_being_marked():
            self._names.update({n: Broken(n, error) for n, old in self._before.items() if self._names.get(n) is old})


def _is_the_learners(value: Any) -> bool:
    function = getattr(value, "py_func", value)
    return inspect.isfunction(function) and function.__module__ == "__main__"
