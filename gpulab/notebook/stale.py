"""Python keeps what a cell once defined, whatever becomes of the cell, and a check would go on passing that."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from gpusim.compile import kernel_names
from gpusim.errors import CompileError, Unavailable, UserError

from ..core import Kernel
from ..exercises import Snapshot, function_behind

MISPLACED = "{} must be the very first line of its cell. Move what stands above it into a cell of its own, or below it."
NO_MAGIC = "This cell looks like CUDA C++, but it was run as Python. Its first line must be %%cuda."
FAILED = "The cell of {} did not compile, or stopped early. Mend it and run it again.\n{}"
GONE = (
    "The cell that defined {} has been deleted, or no longer defines it. Is the name misspelt there? "
    "If the notebook still has it, run the cell that holds it."
)
FROZEN = "{0} uses {1}, which has changed. Numba keeps what it first compiled, so run the cell of {0} again."


@dataclass(frozen=True)
class Broken:
    """Takes the place of a kernel or a function that is out of date."""

    kind: Callable[[str], Exception]
    message: str

    @classmethod
    def by(cls, error: BaseException, name: str) -> "Broken":
        if isinstance(error, Unavailable):
            return cls(Unavailable, str(error))
        return cls(CompileError, FAILED.format(name, error).strip())

    def __getitem__(self, *arguments: Any, **named: Any) -> NoReturn:
        raise self.kind(self.message)

    resources = allow = allow_shared = variable = __call__ = __getitem__


class Watch:
    """Follows which cell defined each kernel and function, by the id that the notebook's editor gives to a cell."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._names = shell, shell.user_ns
        self._homes: dict[str, tuple[str | None, Any]] = {}  # a name's cell, and the value that it got there
        self._sources: dict[str | None, str] = {}  # of each cell, as it last ran
        self._restored: set[str | None] = set()
        self._before = self._definitions()
        self._by_numba: dict[str, Snapshot] = {}
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._finished)

    def _definitions(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden  # such as _, which holds the last result
        return {name: value for name, value in list(self._names.items()) if name not in hidden and _is_code(value)}

    def _from_the_editor(self) -> dict[str, Any]:
        return getattr(self._shell, "parent_header", {}).get("metadata") or {}

    def _id_of(self, cell: Any) -> str | None:
        return getattr(cell, "cell_id", None) or self._from_the_editor().get("colab", {}).get("cell_id")

    def _defined_by(self, *cells: str | None) -> set[str]:
        homes = self._homes.items()
        return {name for name, (cell, value) in homes if cell and cell in cells and self._names.get(name) is value}

    def _starting(self, cell: Any) -> None:
        """The cell's old definitions go before it runs, because a check may stand in the same cell."""
        self._by_numba = {name: Snapshot(value) for name, value in self._definitions().items() if _is_numbas(value)}
        assigned = re.findall(r"(?m)^(\w+)\s*=", cell.raw_cell)  # add = gpulab.kernel(add) needs the old value
        own, deleted = self._id_of(cell), set(self._from_the_editor().get("deletedCells") or ())
        # After an undo, JupyterLab still calls the cell deleted, to each of the cells that it then runs in one go.
        self._restored = (self._restored | {own}) & deleted
        for name in self._defined_by(own).difference(assigned) | self._defined_by(*deleted - self._restored):
            self._names[name] = broken = Broken(UserError, GONE.format(name))
            self._homes[name] = self._homes[name][0], broken
        self._before = self._definitions()

    def _finished(self, result: Any) -> None:
        if result is None:
            return
        cell, source, now = self._id_of(result.info), result.info.raw_cell, self._definitions()
        is_edited, self._sources[cell] = cell and self._sources.get(cell, source) != source, source
        kept = {name for name, value in now.items() if value is self._before.get(name)}
        if error := result.error_before_exec or result.error_in_exec:
            is_cpp = bool(result.error_before_exec and re.search(r"__global__|;\s*}", source))
            if (magic := re.search(r"(?m)^\s*(%%(?:cuda|gpu|terminal))", source)) and magic.start():
                print(MISPLACED.format(magic[1]), file=sys.stderr)
            elif is_cpp:
                print(NO_MAGIC, file=sys.stderr)
            spoilt = kept & (self._defined_by(cell) | _meant_to_define(source, is_cpp))
            self._names.update({name: Broken.by(error, name) for name in spoilt})
            kept -= spoilt
        for name in kept & self._by_numba.keys():
            # A later cell may fairly give a constant such as TILE another value, for a kernel of its own.
            changed = self._by_numba[name].changed()
            edited = [used for used in changed if is_edited or callable(self._names.get(used))]
            if edited and not isinstance(now[name], Broken):
                self._names[name] = Broken(UserError, FROZEN.format(name, edited[0]))
        self._homes |= {name: (cell, self._names[name]) for name in now.keys() - kept}


def _meant_to_define(cell: str, is_cpp: bool) -> set[str]:
    """For a cell that is new, or has no id. Loosely, since the slip may be in the word that shows a definition."""
    if is_cpp or re.search(r"(?m)^\s*%+\s*cuda\b", cell):
        return {
            *kernel_names(cell),
            *re.findall(r"(?m)^\S.*?\b(\w+)\s*\([^()]*[*\[]", cell),
            *re.findall(r"(?m)^(\w+)\s*\(", cell),
        }
    return set(re.findall(r"(?m)^(?:def\s+|\w+ +(?=\w+\(.*\):))(\w+)", cell))


def _is_code(value: Any) -> bool:
    """Whether it is a kernel, or a function that was written in the notebook."""
    return isinstance(value, Kernel | Broken) or getattr(function_behind(value), "__module__", "") == "__main__"


def _is_numbas(value: Any) -> bool:
    return bool(function_behind(value)) and (isinstance(value, Kernel) or hasattr(value, "py_func"))
