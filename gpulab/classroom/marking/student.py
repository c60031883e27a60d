"""Marks the copy of one student's files."""

import re
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..choosing import number
from ..contents import ADDED_LATER, Lesson, code_of, defined, read_cells, read_course, recognise, squeezed
from ..handout import hand_out, is_backup
from . import judge
from .marks import (
    CRASHED,
    FAILED,
    NO_MEMORY,
    NOT_SUBMITTED,
    PASSED,
    TIMEOUT,
    UNSOLVED,
    Found,
    Mark,
    Settings,
    is_damaged,
    is_tried,
    not_graded,
    passed_over,
    rank,
    refused,
)
from .notebook import CannotRun, NotebookRun
from .submission import is_notebook, readable

MAX_NOTEBOOKS, MAX_ATTEMPTS = 200, 6
STOPS = {
    TIMEOUT: "It did not finish in time. Is a loop endless?",
    CRASHED: "It ended or crashed the notebook's Python.",
    NO_MEMORY: "It used more memory than grading allows.",
}


def _stopped(how: str) -> Mark:
    status, _, detail = how.partition(": ")
    return Mark(status, detail or STOPS[status])


def _is_same(cells: Sequence[str], others: Sequence[str]) -> bool:
    return list(map(squeezed, cells)) == list(map(squeezed, others))


def _names_behind(lesson: Lesson, exercise: str) -> set[str]:
    """The functions that the lesson defines for an exercise: in its check's cell, and in the two before."""
    position = next(n for n, cell in enumerate(lesson.solved) if f'"{exercise}"' in cell or f"'{exercise}'" in cell)
    return {lesson.answers[exercise]}.union(*map(defined, lesson.solved[max(0, position - 2) : position + 1]))


def _attempts(run: NotebookRun, lesson: Lesson, name: str) -> Iterator[Mark]:
    distinct = list({path.read_bytes(): path for path in reversed(run.tapes[name])}.values())  # the latest first
    trouble = run.trouble_with(_names_behind(lesson, name))
    for path in distinct[:MAX_ATTEMPTS]:
        yield (mark := judge.mark(name, path, run.seed, run.settings))
        if mark.status == PASSED:
            return
    if name in run.stopped:
        yield _stopped(run.stopped[name])
    elif trouble and trouble[0]:
        yield _stopped(trouble[0])
    elif trouble:
        yield Mark(FAILED, f"Its cell raised {trouble[1]}", f"Its cell raises {trouble[1].partition(':')[0]}")
    elif not distinct:
        yield Mark(UNSOLVED, f"The notebook neither checks this exercise nor defines {lesson.answers[name]}.")


def _mark_notebook(path: Path, cells: list[str], held: list[Lesson], settings: Settings) -> Iterator[tuple]:
    names = [(lesson, name) for lesson in held for name in lesson.answers if name not in lesson.files]
    if not names or _is_same(cells, held[0].blank):
        yield from ((lesson, name, Mark(UNSOLVED, "The notebook is as it was handed out.")) for lesson, name in names)
        return
    run = NotebookRun(cells, held, settings, seed=1 + secrets.randbits(63))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run.run(path.parent, Path(scratch))
        except CannotRun as why:
            yield from ((lesson, name, not_graded(f"{readable(path.name)}: {why}")) for lesson, name in names)
        else:
            yield from ((lesson, name, mark) for lesson, name in names for mark in _attempts(run, lesson, name))


def _files_like(folder: Path, place: Path) -> list[Path]:
    renamed = (path for path in sorted(folder.rglob(f"*{place.stem}*{place.suffix}")) if not is_backup(path))
    return [path for path in (*sorted(folder.rglob(place.name)), *renamed) if path.is_file()]


def _mark_files(folder: Path, lesson: Lesson, settings: Settings) -> Iterator[tuple]:
    """An answer that is a file may have been handed in anywhere, under another name, and more than once."""
    for name, place in lesson.files.items():
        found = {path.read_bytes(): path for path in reversed(_files_like(folder, place))}
        yield lesson, name, Mark(f"{NOT_SUBMITTED}: {place.name} is missing")
        for content, path in list(found.items())[-MAX_ATTEMPTS:]:
            with tempfile.TemporaryDirectory() as scratch:
                # With the student's own headers, and any of the lesson's that they left out.
                shutil.copytree(path.parent, (answer := Path(scratch, place)).parent, dirs_exist_ok=True)
                answer.write_bytes(content)
                hand_out([lesson.path], Path(scratch))
                yield lesson, name, replace(judge.mark(name, answer, None, settings), handed_in=path.stat().st_mtime)


def _remove_the_courses_own(folder: Path) -> bool:
    """A checkout of gpulab holds solved lessons and its tests' notebooks, which are nobody's work."""
    checkouts = [path.parents[1] for path in folder.rglob("notebooks/exercises") if any(path.glob("*.exercises.py"))]
    for checkout in checkouts:
        shutil.rmtree(checkout / "tests/data", ignore_errors=True)
        for path in list((checkout / "notebooks").rglob("*.*")):
            if path.is_file() and b"BEGIN SOLUTION" in path.read_bytes():
                path.unlink()
    return bool(checkouts)


def _is_the_solution(cells: list[str], lesson: Lesson) -> bool:
    def unmarked(cells: list[str]) -> list[str]:
        return [re.sub(r".*(BEGIN|END) SOLUTION.*", "", cell) for cell in cells]

    return lesson.solved != lesson.blank and _is_same(unmarked(cells), unmarked(lesson.solved))


class _Folder:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings, self.course = folder, settings, read_course(settings.own_folder)
        self.wanted = [lesson for lesson in self.course if lesson.path.stem in settings.lessons]
        self.copies: dict[Lesson, list[dict[str, Mark]]] = defaultdict(list)  # the marks of each copy of a lesson
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[Mark] = []  # notebooks that may be of any lesson
        self.is_known = False

    def add_notebook(self, path: Path) -> None:
        try:
            cells = read_cells(path)
        except ValueError as why:
            mark = not_graded(f"cannot read {readable(path.name)}: {why}")
            meant = [lesson for lesson in self.course if number(lesson.path.name) == number(path.name) >= 0]
            for lesson in set(meant) & set(self.wanted):
                self.copies[lesson].append(dict.fromkeys(lesson.answers, mark))
            self.unreadable += [] if meant else [mark]
            self.is_known |= bool(meant)
            return
        self.is_known |= bool(held := recognise(cells, self.course))
        code, held = code_of(cells), [lesson for lesson in held if lesson in self.wanted]
        for lesson in held:
            if _is_the_solution(code, lesson):
                self.notes[lesson.path.stem].append(f"{readable(path.name)} is the same as the shipped solution")
            # For the data that it comes with. A blank file must not stand in for an answer that is missing.
            missing = [path.parent / place for place in lesson.files.values() if not (path.parent / place).exists()]
            hand_out([lesson.path], path.parent)
            for answer in missing:
                answer.unlink(missing_ok=True)
        copies = {lesson: dict[str, Mark]() for lesson in held}
        for lesson, name, mark in _mark_notebook(path, code, held, self.settings):
            mark.handed_in = path.stat().st_mtime
            copies[lesson][name] = max(copies[lesson].get(name, mark), mark, key=rank)
        for lesson, copy in copies.items():
            newer = lesson.newer_than(cells)
            self.copies[lesson].append({name: mark for name, mark in copy.items() if name not in newer})

    def marks_of(self, lesson: Lesson) -> dict[str, Mark]:
        copies = [copy for copy in self.copies[lesson] if copy]
        copies += [{name: mark} for _, name, mark in _mark_files(self.folder, lesson, self.settings)]
        damaged = [copy for copy in copies if is_damaged(copy, copies)]
        self.notes[lesson.path.stem] += [passed_over(mark) for copy in damaged for mark in list(copy.values())[:1]]
        sound = [copy for copy in copies if copy not in damaged]
        marks = {
            name: max((copy[name] for copy in sound if name in copy), key=rank, default=Mark(NOT_SUBMITTED))
            for name in lesson.answers
        }
        for mark in (mark for mark in marks.values() if mark.status in STOPS):
            mark.message, mark.mistake = mark.message or STOPS[mark.status], mark.status.capitalize()
        worked_on = [copy for copy in sound if is_tried(copy.values())] or sound  # a blank one may lie beside them
        never_had = ADDED_LATER.difference(*worked_on)
        return {name: mark for name, mark in marks.items() if name not in never_had}


def mark_folder(folder: Path, settings: Settings) -> Found:
    work = _Folder(folder, settings)
    if _remove_the_courses_own(folder):
        work.notes[""].append("it holds a checkout of gpulab, whose solved lessons do not count")
        work.is_known = True
    paths = sorted(path for path in folder.rglob("*") if is_notebook(path) and path.is_file())
    if len(paths) > MAX_NOTEBOOKS:
        return refused(f"it holds more than {MAX_NOTEBOOKS} notebooks")
    labs = [lesson for lesson in work.course if lesson.files and lesson.files.keys() == lesson.answers.keys()]
    labs = [lab for lab in labs if any(_files_like(folder, place) for place in lab.files.values())]  # need no notebook
    for path in paths:
        work.add_notebook(path)
    if not (work.is_known or labs or work.unreadable):
        unknown = "no notebook is a copy of a lesson (an instructor's own need --extra)"
        return refused(unknown if paths else "it holds no notebook")
    held = [lesson for lesson in work.wanted if lesson in work.copies or lesson in labs]
    marks = {lesson.path.stem: work.marks_of(lesson) for lesson in held}
    if any(is_tried(each.values()) for each in marks.values()):
        work.notes[""] += map(passed_over, work.unreadable)
    elif work.unreadable:
        marks[""] = {"": work.unreadable[0]}
    return Found(marks, dict(work.notes))
