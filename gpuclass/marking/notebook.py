"""Runs a student's notebook, and has its answers logged. What hangs or kills the kernel is left out of a new run."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from ..contents import Lesson, defined, squeezed
from .forked_kernels import CannotRun, Kernels
from .marks import CRASHED, NO_MEMORY, TIMEOUT

MAX_STOPS = 12
MAX_CELLS = 1000
IN_KERNEL = "__import__('gpuclass.marking.in_kernel').marking.in_kernel"
AT_THE_END = 0  # in place of a cell's number
SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


class Trouble(NamedTuple):
    """What went wrong in a cell."""

    stop: str = ""  # how it stopped the kernel, if it did
    error: str = ""  # or else the name of its exception
    message: str = ""


class _Stopped(Exception):
    pass


class _Client(NotebookClient):
    def output(self, *arguments: Any) -> None:
        """Outputs count for nothing, and an endless loop's would fill the memory."""


def worth_running(cells: Mapping[int, str], lessons: Sequence[Lesson]) -> dict[int, str]:
    """Without the cells that no answer can need, and those stubs that the student has solved in another cell."""
    stubs = {squeezed(cell) for lesson in lessons for cell in set(lesson.blank) - set(lesson.solved)}
    given = {squeezed(cell) for lesson in lessons for cell in lesson.blank}
    solved = {name for cell in cells.values() if squeezed(cell) not in given for name in defined(cell)}
    return {
        number: cell
        for number, cell in cells.items()
        if not re.match(r"\s*%%(gpu|terminal|bash|sh|script)\b", cell)
        and not (squeezed(cell) in stubs and defined(cell) <= solved)
    }


def _raised(number: int, cell: str, error: str, text: str) -> Trouble:
    """Cells have no lasting numbers on the screen, so it is named by its first line too."""
    first, place = cell.strip().partition("\n")[0], ""
    if error in SYNTAX_ERRORS and (parts := re.fullmatch(r"(?s)(.*) \(.*, line (\d+)\)", text)):
        blank_lines = cell[: cell.index(first)].count("\n")  # which IPython drops
        text, place = parts[1], f" on line {int(parts[2]) + blank_lines}"
    return Trouble("", error, f"Cell {number}, which begins with `{first[:60]}`, raised {error}{place}: {text}")


def _definitions(cell: str) -> str:
    """Its imports, functions and constants, each on the line where it was."""
    try:
        body = ast.parse(cell).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    kept = {
        line
        for node in body
        if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)
        or (isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node)))
        for part in (node, *getattr(node, "decorator_list", ()))
        for line in range(part.lineno, (part.end_lineno or 0) + 1)
    }
    return "\n".join(text if number in kept else "" for number, text in enumerate(cell.split("\n"), 1))


class NotebookRun:
    def __init__(self, cells: Mapping[int, str], lessons: Sequence[Lesson], kernels: Kernels, seed: int) -> None:
        self.cells, self.lessons, self.seed = worth_running(cells, lessons), lessons, seed
        self._kernels, self.confinement = kernels, kernels.confinement
        self.answers = {n: a for lesson in lessons for n, a in lesson.answers.items() if n not in lesson.files}
        self.logs: dict[str, list[Path]] = {name: [] for name in self.answers}
        self.stopped: dict[str, str] = {}  # the exercises whose answers stopped the kernel, and how
        self.troubles: dict[int, Trouble] = {}  # by cell
        self._strikes: Counter[int] = Counter()
        self._left_out: set[tuple[int, str]] = set()
        self._numbers = count()

    def run(self, folder: Path, scratch: Path) -> None:
        if len(self.cells) > MAX_CELLS:
            raise CannotRun(f"it has more than {MAX_CELLS:,} code cells")
        self._scratch = scratch
        for _ in range(MAX_STOPS):
            manager = self._kernels.manager(scratch / f"{next(self._numbers)}.json")
            self._client = _Client(nbformat.v4.new_notebook(), manager, allow_errors=True, shutdown_kernel="immediate")
            self._client.on_cell_executed = lambda execute_reply, **_: setattr(self, "_reply", execute_reply["content"])
            folder.mkdir(parents=True, exist_ok=True)  # a cell may have deleted it
            with self._client.setup_kernel(cleanup_kc=True, cwd=str(folder)):
                try:
                    return self._from_the_top()
                except _Stopped:
                    continue
        raise CannotRun(f"it hung or crashed {MAX_STOPS} times")

    def _execute(self, source: str, seconds: float | None = None) -> tuple[str, str]:
        """The name and the text of its exception, if any."""
        self._client.timeout, self._reply = round(seconds or self.confinement.settings.seconds), dict[str, Any]()
        self._client.nb.cells = [cell := nbformat.v4.new_code_cell(source)]
        try:
            self._client.execute_cell(cell, 0)
        except CellTimeoutError:
            raise _Stopped(TIMEOUT) from None
        except DeadKernelError:
            raise _Stopped(CRASHED) from None
        name, text = (str(self._reply.get(key, ""))[:2000] for key in ("ename", "evalue"))
        if name.endswith("MemoryError"):  # and the memory may still be full
            raise _Stopped(NO_MEMORY)
        return name, text

    def _prepare(self) -> None:
        """With the lessons' own imports, so that no answer depends on what became of the first cell."""
        own = self.confinement.own_folder and str(self.confinement.own_folder)
        imports = [_definitions(lesson.solved[0]) for lesson in self.lessons if "SOLUTION" not in lesson.solved[0]]
        quiet = "import os, sys; sys.stdout = sys.stderr = open(os.devnull, 'w'); del os, sys"
        try:
            error = self._execute(f"{quiet}\n{IN_KERNEL}.prepare({own!r})", 300)
            self._execute("\n".join(imports), 300)
        except _Stopped as stop:
            error = "", str(stop)
        if any(error):
            raise CannotRun(f"{sys.executable} could not start gpulab beside it ({' '.join(error).strip()})")

    def _from_the_top(self) -> None:
        self._prepare()
        waiting = list(self.cells)
        # A cell that was moved above what it needs gets another turn.
        while (early := [number for number in waiting if self._run_cell(number) == "NameError"]) != waiting:
            waiting = early
        for name in self.answers:
            self._log(name, AT_THE_END)

    def _run_cell(self, number: int) -> str:
        cell, strikes = self.cells[number], self._strikes[number]
        try:
            error, text = self._execute([cell, _definitions(cell), ""][strikes])
        except _Stopped as stop:
            self._strikes[number] = min(strikes + 1, 2)
            self.troubles[number] = Trouble(stop=str(stop))
            raise
        if not strikes:
            self.troubles.pop(number, None)
            self.troubles |= {number: _raised(number, cell, error, text)} if error else {}
        for name in self.answers:
            if re.search(rf"""["']{re.escape(name)}["']""", cell):
                self._log(name, number)
        return error

    def _log(self, name: str, after: int) -> None:
        latest = after == AT_THE_END
        if (after, name) in self._left_out or (latest and name in self.stopped):
            return
        path = self._scratch / f"{next(self._numbers)}.log"
        try:
            error, text = self._execute(
                f"{IN_KERNEL}.save({name!r}, {self.answers[name]!r}, {self.seed}, {str(path)!r}, {latest})"
            )
        except _Stopped as stop:
            self._left_out.add((after, name))
            self.stopped[name] = str(stop)
            raise
        if error == "OSError":  # the answer's own errors are in the log, so this is the grader's disk
            raise CannotRun(f"{path} cannot be written ({text})")
        if error:
            self.stopped[name] = f"{CRASHED}: {error}: {text}"
        elif path.is_file():
            self.logs[name].append(path)

    def trouble_with(self, names: set[str]) -> Trouble | None:
        """What went wrong in a cell that should have defined one of these functions."""
        for number, trouble in sorted(self.troubles.items()):
            cell = self.cells[number]  # a slip of syntax may be in the very line that defines one
            if names & (set(re.findall(r"\w+", cell)) if trouble.error in SYNTAX_ERRORS else defined(cell)):
                return trouble
        return None
