"""What a notebook holds, however it was saved, and which lesson it is a copy of."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gpulab.exercises import own_exercises
from gpusim.compile import kernel_names
from gpusim.errors import UserError

from .lessons import is_own, with_labs
from .markers import remove_solutions

MAX_BYTES = 100 * 2**20
CHECK = re.compile(r"""\bcheck\(\s*["']([^"'\n]+)["']\s*,\s*(?:(\w+|"[^"\n]*"|'[^'\n]*')\s*\))?""")


def read_cells(path: Path) -> list[dict[str, Any]]:
    """Without nbformat's validation, which editors' own extras would fail. Raises ValueError with the cause."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 100 MiB")
        cells = json.loads(path.read_bytes())["cells"]
        if any(cell["cell_type"] not in ("code", "markdown", "raw") for cell in cells):
            raise ValueError("a cell's type is not code, markdown or raw")
        return [cell | {"source": re.sub(r"\r\n?", "\n", "".join(cell["source"]))} for cell in cells]
    except (LookupError, TypeError, RecursionError):
        raise ValueError("it is not a notebook of format 4") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"it is cut short, or is not JSON ({error})") from None
    except OSError as error:
        raise ValueError(error.strerror) from None


def code_of(cells: Sequence[dict[str, Any]]) -> list[str]:
    return [cell["source"] for cell in cells if cell["cell_type"] == "code" and cell["source"].strip()]


def squeezed(source: str) -> str:
    return " ".join(source.split())


def defined(source: str) -> set[str]:
    """The functions and kernels of a cell."""
    return {*re.findall(r"(?m)^def (\w+)", source), *kernel_names(source)}


def _traits(sources: Sequence[str]) -> set[str]:
    return {trait for source in sources for trait in (squeezed(source), *defined(source))}


@dataclass(frozen=True)
class Lesson:
    path: Path
    taken: frozenset[str] = frozenset()  # names that an instructor's lessons use for exercises of their own

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        try:
            return read_cells(self.path)
        except ValueError as error:
            raise UserError(f"Cannot read {self.path}: {error}.") from None

    @cached_property
    def solved(self) -> list[str]:
        return code_of(self.cells)

    @cached_property
    def blank(self) -> list[str]:
        try:
            return list(map(remove_solutions, self.solved))
        except ValueError as error:
            raise UserError(f"In a cell of {self.path.name}, {error}.") from None

    @cached_property
    def answers(self) -> dict[str, str]:
        """Each exercise, with what the lesson passes to its check. A check of code that was given is no exercise."""
        found, to_solve = dict[str, str](), False
        for source in self.solved:
            to_solve |= "BEGIN SOLUTION" in source
            checks = CHECK.findall(source)
            found |= {name: answer for name, answer in checks if to_solve or answer.startswith(("'", '"'))}
            to_solve &= not checks
        return {name: answer for name, answer in found.items() if name not in self.taken}

    @property
    def files(self) -> dict[str, Path]:
        """The exercises whose answer is a file."""
        return {name: Path(answer[1:-1]) for name, answer in self.answers.items() if answer.startswith(("'", '"'))}

    @property
    def needs_a_kernel(self) -> bool:
        """Whether any of its answers is in the notebook itself."""
        return self.answers.keys() != self.files.keys()

    @cached_property
    def traits(self) -> set[str]:
        return _traits([*self.blank, *(cell["source"] for cell in self.cells)])


def read_course(extra: Path | None) -> list[Lesson]:
    """Where one of our exercises has the name of an instructor's own, theirs is the one that is marked."""
    paths = with_labs(extra)
    checked = {name for path in paths if is_own(path) for name in Lesson(path).answers}
    taken = frozenset(checked & own_exercises(extra).keys())
    return [Lesson(path, frozenset() if is_own(path) else taken) for path in paths]


def recognise(cells: Sequence[dict[str, Any]], lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons whose exercises a notebook checks; or, if its checks are gone, the one that it is most like."""
    checked = {name for source in code_of(cells) for name, _ in CHECK.findall(source)}
    traits = _traits([cell["source"] for cell in cells])
    owners = Counter(trait for lesson in lessons for trait in lesson.traits & traits)
    likeness = {lesson: sum(owners[trait] == 1 for trait in lesson.traits) for lesson in lessons}
    nearest = max(lessons, key=lambda lesson: likeness[lesson])
    if likeness[nearest] >= 3:  # its own checks, such as lesson 8's of the tiled product, point nowhere else
        checked -= {name for source in nearest.solved for name, _ in CHECK.findall(source)}
        return [lesson for lesson in lessons if lesson is nearest or checked & lesson.answers.keys()]
    return [lesson for lesson in lessons if checked & lesson.answers.keys() or traits & set(lesson.answers.values())]
