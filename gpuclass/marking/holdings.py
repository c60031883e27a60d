"""What the copy of a submission holds, as far as that can be told without running it."""

import hashlib
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpusim.errors import UserError

from ..contents import CHECK, Lesson, read_cells, recognise, squeezed
from ..handout import is_backup
from ..lessons import companions
from ..markers import remove_solutions
from .submission import PROGRAMS, Ungradable, is_notebook

MAX_NOTEBOOKS = 200
FEWEST_ALIKE = 3  # of a starter's own lines, or of a lesson's cells, that make a file a copy of it


class Notebook(NamedTuple):
    path: Path
    date: float
    code: dict[int, str]  # by the cell's number, counting every cell from 1
    lessons: list[Lesson]  # that it is a copy of
    is_of_an_unknown_lesson: bool  # such as an instructor's, when --extra is forgotten

    def is_as_handed_out(self, lesson: Lesson) -> bool:
        return is_same(list(self.code.values()), lesson.blank)


def is_same(cells: Sequence[str], others: Sequence[str]) -> bool:
    return list(map(squeezed, cells)) == list(map(squeezed, others))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _starter(path: Path) -> str:
    try:
        return remove_solutions(_text(path))
    except ValueError as error:
        raise UserError(f"{path.name}, {error}.") from None


def _checked_in(cells: Iterable[str]) -> set[str]:
    return {name for cell in cells for name, _ in CHECK.findall(cell)}


def _lines(text: str) -> set[str]:
    return {squeezed(line) for line in text.splitlines()}


class _Starters:
    """The files that are handed out with the lessons whose answers are files."""

    def __init__(self, course: Sequence[Lesson]) -> None:
        self.answers = {place for lesson in course for place in lesson.files.values()}
        given = {place: path for lesson in course if lesson.files for place, path in companions(lesson.path).items()}
        suffixes = {*PROGRAMS, *(place.suffix for place in self.answers)}
        self.texts = {place: _starter(path) for place, path in given.items() if place.suffix in suffixes}
        owners = Counter(line for text in self.texts.values() for line in _lines(text))
        self._own_lines = {
            place: {line for line in _lines(text) if owners[line] == 1 and len(line) > 20}
            for place, text in self.texts.items()
        }

    def answered_by(self, path: Path) -> list[Path]:
        """By the file's whole name; or by what is left of the starter code; or by a word, as in heat.cu."""
        name = path.name.casefold()
        endings = {place: (place.suffix.casefold(), f"{place.suffix}.txt") for place in self.answers}  # editors add it
        fits = [place for place in sorted(self.answers) if name.endswith(endings[place])]
        if is_backup(path) or not fits:
            return []
        if named := [place for place in fits if place.stem.casefold() in name]:
            return named
        lines = _lines(_text(path))
        likeness = {place: len(lines & own) for place, own in self._own_lines.items()}
        if likeness and likeness[nearest := max(likeness, key=lambda place: likeness[place])] >= FEWEST_ALIKE:
            return [nearest] * (nearest in fits)
        return [place for place in fits if set() < _words(place.stem) <= _words(name)]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.casefold())) - {"lab"}


_starters = cache(_Starters)


def _remove_the_courses_own(folder: Path) -> bool:
    """A checkout of gpulab holds solved lessons and its tests' notebooks, which are nobody's work."""
    checkouts = [path.parents[1] for path in folder.rglob("notebooks/exercises") if any(path.glob("*.exercises.py"))]
    for checkout in checkouts:
        shutil.rmtree(checkout / "tests/data", ignore_errors=True)
        for path in list((checkout / "notebooks").rglob("*.*")):
            if path.is_file() and b"BEGIN SOLUTION" in path.read_bytes():
                path.unlink()
    return bool(checkouts)


class Holdings:
    def __init__(self, folder: Path, course: Sequence[Lesson]) -> None:
        self.folder, self.course, self._starters = folder, course, _starters(tuple(course))
        self.has_a_checkout = _remove_the_courses_own(folder)
        self.notebooks, self.unreadable = list[Notebook](), dict[Path, str]()
        if len(paths := [path for path in self._files() if is_notebook(path)]) > MAX_NOTEBOOKS:
            raise Ungradable(f"it holds more than {MAX_NOTEBOOKS} notebooks")
        for path in paths:
            try:
                self.notebooks.append(self._notebook(path, read_cells(path)))
            except ValueError as why:
                self.unreadable[path] = str(why)

    def _notebook(self, path: Path, cells: list[dict[str, Any]]) -> Notebook:
        sources = {number: cell["source"] for number, cell in enumerate(cells, 1) if cell["cell_type"] == "code"}
        code, held = {n: source for n, source in sources.items() if source.strip()}, recognise(cells, self.course)
        checked, texts = _checked_in(code.values()), {squeezed(cell["source"]) for cell in cells}
        unknown = checked - _checked_in(cell for lesson in self.course for cell in lesson.solved)
        if unknown:  # then it may merely share the name of an exercise with one of ours
            held = [
                lesson
                for lesson in held
                if len(texts & lesson.traits) >= FEWEST_ALIKE or len(checked & lesson.answers.keys()) > len(unknown)
            ]
        has_its_own = not held and path.with_suffix(".exercises.py").exists()
        return Notebook(path, path.stat().st_mtime, code, held, bool(unknown) or has_its_own)

    def _files(self) -> list[Path]:
        return sorted(path for path in self.folder.rglob("*") if path.is_file())

    def answers(self, place: Path) -> list[Path]:
        """An answer that is a file may be anywhere, under another name, and there more than once. Likeliest first."""
        found = (path for path in self._files() if place in self._starters.answered_by(path))
        return sorted(found, key=lambda path: path.name != place.name)

    def is_as_handed_out(self, path: Path, place: Path) -> bool:
        return place in self._starters.texts and is_same([_text(path)], [self._starters.texts[place]])

    def stray_programs(self) -> list[Path]:
        """Those that answer no exercise, were not handed out, and are not a notebook's own."""
        given = {place.name for place in self._starters.texts}
        code = "".join(cell for notebook in self.notebooks for cell in notebook.code.values())
        programs = (path for path in self._files() if path.suffix.lower() in PROGRAMS and not self.has_a_checkout)
        others = (path for path in programs if path.name not in given and path.name not in code)
        return [path for path in others if not self._starters.answered_by(path) and not is_backup(path)]

    def work(self) -> dict[str, str]:
        """For each lesson that has been worked on, a digest of that work, which saving it again does not change."""
        texts: dict[Lesson, set[str]] = {lesson: set() for lesson in self.course}
        for notebook in self.notebooks:
            for lesson in (lesson for lesson in notebook.lessons if not notebook.is_as_handed_out(lesson)):
                texts[lesson].add(repr(list(notebook.code.values())))
        for lesson in self.course:
            for place in lesson.files.values():
                texts[lesson] |= {_text(p) for p in self.answers(place) if not self.is_as_handed_out(p, place)}
        return {lesson.path.stem: digest(sorted(found)) for lesson, found in texts.items() if found}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
