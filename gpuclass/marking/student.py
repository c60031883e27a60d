"""Marks the copy of one student's files."""

import re
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..contents import Lesson, defined, read_course
from ..handout import hand_out
from ..lessons import number
from . import judge
from .confinement import Confinement
from .forked_kernels import CannotRun, Kernels
from .holdings import Holdings, Notebook, is_same
from .marks import (
    FAILED,
    NOT_SUBMITTED,
    PASSED,
    STOPS,
    UNKNOWN_LESSON,
    UNSOLVED,
    Found,
    Mark,
    is_damaged,
    is_tried,
    listing,
    not_graded,
    passed_over,
    rank,
    refused,
)
from .notebook import SYNTAX_ERRORS, NotebookRun
from .submission import Ungradable, readable, remove

MAX_ATTEMPTS = 6
REFUSED = "While it is marked, a notebook can use only the files in its own folder, and no network."


def _stopped(how: str) -> Mark:
    status, _, detail = how.partition(": ")
    return Mark(status, detail)


def _names_behind(lesson: Lesson, exercise: str) -> set[str]:
    """The functions that the lesson defines for an exercise: in its check's cell, and in the two before."""
    position = next(n for n, cell in enumerate(lesson.solved) if f'"{exercise}"' in cell or f"'{exercise}'" in cell)
    return {lesson.answers[exercise]}.union(*map(defined, lesson.solved[max(0, position - 2) : position + 1]))


def _attempts(run: NotebookRun, lesson: Lesson, name: str) -> Iterator[Mark]:
    logs = (path for path in reversed(run.logs[name]) if path.is_file())  # the latest first
    distinct = list({path.read_bytes(): path for path in logs}.values())
    trouble = run.trouble_with(_names_behind(lesson, name))
    for path in distinct[:MAX_ATTEMPTS]:
        yield (mark := judge.mark(name, path, run.seed, path.parent, run.confinement))
        if mark.status == PASSED:
            return
    if name in run.stopped:
        yield _stopped(run.stopped[name])
    elif trouble and trouble.stop:
        yield _stopped(trouble.stop)
    elif trouble and trouble.error == "Unavailable":  # the grader lacks a tool
        yield not_graded(trouble.message)
    elif trouble:
        yield Mark(FAILED, trouble.message, f"Its cell raises {trouble.error}")
    elif not distinct:
        yield Mark(UNSOLVED, f"The notebook neither checks this exercise nor defines {lesson.answers[name]}.")


def _with_causes(mark: Mark, run: NotebookRun) -> Mark:
    """A name may be missing because of what happened in any other cell."""
    if mark.mistake.endswith("NameError") or "neither checks" in mark.message:
        causes = (t.message for t in run.troubles.values() if t.error in (*SYNTAX_ERRORS, "PermissionError"))
        mark.message = "\n".join([mark.message, *(cause for cause in causes if cause not in mark.message)])
        mark.is_cut_short |= any(trouble.stop for trouble in run.troubles.values())
    if "PermissionError" in mark.message and run.confinement.settings.is_confined:
        mark.message += f"\n{REFUSED}"
    return mark


def _mark_notebook(notebook: Notebook, held: list[Lesson], kernels: Kernels) -> Iterator[tuple]:
    names = [(lesson, name) for lesson in held for name in lesson.answers if name not in lesson.files]
    if not names or notebook.is_as_handed_out(held[0]):
        yield from ((lesson, name, Mark(UNSOLVED, "The notebook is as it was handed out.")) for lesson, name in names)
        return
    run, scratch = NotebookRun(notebook.code, held, kernels, 1 + secrets.randbits(63)), Path(tempfile.mkdtemp())
    try:
        run.run(notebook.path.parent, scratch)
    except CannotRun as why:
        yield from ((lesson, name, not_graded(f"{readable(notebook.path.name)}: {why}")) for lesson, name in names)
    else:
        for lesson, name in names:
            yield from ((lesson, name, _with_causes(mark, run)) for mark in _attempts(run, lesson, name))
    remove(scratch)


def _mark_file(name: str, path: Path, lesson: Lesson, confinement: Confinement) -> Mark:
    with tempfile.TemporaryDirectory() as scratch:
        # With the student's own headers, and any of the lesson's that they left out.
        shutil.copytree(path.parent, (answer := Path(scratch, lesson.files[name])).parent, dirs_exist_ok=True)
        answer.write_bytes(path.read_bytes())
        hand_out([lesson.path], Path(scratch))
        return judge.mark(name, answer, None, Path(scratch), confinement)


def _is_the_solution(notebook: Notebook, lesson: Lesson) -> bool:
    def unmarked(cells: list[str]) -> list[str]:
        return [re.sub(r".*(BEGIN|END) SOLUTION.*", "", cell) for cell in cells]

    return lesson.solved != lesson.blank and is_same(unmarked(list(notebook.code.values())), unmarked(lesson.solved))


class _Folder:
    def __init__(self, holdings: Holdings, kernels: Kernels) -> None:
        self.holdings, self.kernels, self.confinement = holdings, kernels, kernels.confinement
        self.wanted = [lesson for lesson in holdings.course if lesson.path.stem in self.confinement.settings.lessons]
        self.copies: dict[Lesson, list[dict[str, Mark]]] = defaultdict(list)  # the marks of each copy of a lesson
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[Mark] = []  # notebooks that may be of any lesson

    def add_unreadable(self, path: Path, why: str) -> None:
        mark = not_graded(f"cannot read {readable(path.name)}: {why}")
        meant = [lesson for lesson in self.holdings.course if number(lesson.path.name) == number(path.name) >= 0]
        for lesson in set(meant) & set(self.wanted):
            self.copies[lesson].append(dict.fromkeys(lesson.answers, mark))
        self.unreadable += [] if meant else [mark]

    def add_notebook(self, notebook: Notebook) -> None:
        held, folder = [lesson for lesson in notebook.lessons if lesson in self.wanted], notebook.path.parent
        for lesson in held:
            if _is_the_solution(notebook, lesson):
                note = f"{readable(notebook.path.name)} is the same as the shipped solution"
                self.notes[lesson.path.stem].append(note)
            # For the data that it comes with. A blank file must not stand in for an answer that is missing.
            missing = [folder / place for place in lesson.files.values() if not (folder / place).exists()]
            hand_out([lesson.path], folder)
            for answer in missing:
                answer.unlink(missing_ok=True)
        copies = {lesson: dict[str, Mark]() for lesson in held}
        for lesson, name, mark in _mark_notebook(notebook, held, self.kernels):
            mark.file_date = notebook.date
            copies[lesson][name] = max(copies[lesson].get(name, mark), mark, key=rank)
        for lesson, copy in copies.items():
            self.copies[lesson].append(copy)

    def _marks_of_files(self, lesson: Lesson) -> Iterator[dict[str, Mark]]:
        for name, place in lesson.files.items():
            yield {name: Mark(f"{NOT_SUBMITTED}: {place.name} is missing")}
            found = {path.read_bytes(): path for path in reversed(self.holdings.answers(place))}
            for path in list(found.values())[-MAX_ATTEMPTS:]:
                mark = Mark(UNSOLVED, f"{place.name} is as it was handed out.")
                if not self.holdings.is_as_handed_out(path, place):
                    mark = _mark_file(name, path, lesson, self.confinement)
                yield {name: replace(mark, file_date=path.stat().st_mtime)}

    def marks_of(self, lesson: Lesson) -> dict[str, Mark]:
        copies = [*filter(None, self.copies[lesson]), *self._marks_of_files(lesson)]
        damaged = [copy for copy in copies if is_damaged(copy, copies)]
        self.notes[lesson.path.stem] += [passed_over(mark) for copy in damaged for mark in list(copy.values())[:1]]
        marks = {}
        for name in lesson.answers:
            tries = [copy[name] for copy in copies if name in copy and copy not in damaged]
            marks[name] = mark = max(tries, key=rank, default=Mark(NOT_SUBMITTED))
            mark.is_cut_short = mark.status != PASSED and any(t.is_cut_short or t.status in STOPS for t in tries)
            if mark.status in STOPS:
                mark.message, mark.mistake = mark.message or STOPS[mark.status], mark.status.capitalize()
        return marks


def _what_is_not_known(holdings: Holdings) -> Iterator[str]:
    yield from (f"{readable(n.path.name)} {UNKNOWN_LESSON}" for n in holdings.notebooks if n.is_of_an_unknown_lesson)
    if strays := [readable(path.name) for path in holdings.stray_programs()]:
        names = " or ".join(place.name for lesson in holdings.course for place in lesson.files.values())
        yield f"to have {listing(strays, most=3)} marked, name it after its exercise's file: {names}"


def mark_folder(folder: Path, confinement: Confinement) -> Found:
    kernels = Kernels(confinement)  # while this process knows no solution
    try:
        holdings = Holdings(folder, read_course(confinement.settings.own_folder))
    except Ungradable as why:
        return refused(why)
    work, unknown = _Folder(holdings, kernels), list(_what_is_not_known(holdings))
    labs = [lesson for lesson in holdings.course if lesson.files and lesson.files.keys() == lesson.answers.keys()]
    labs = [lab for lab in labs if any(map(holdings.answers, lab.files.values()))]  # which need no notebook
    if not (labs or holdings.unreadable or holdings.has_a_checkout or any(n.lessons for n in holdings.notebooks)):
        if holdings.notebooks:
            unknown.insert(0, "no notebook is a copy of a lesson (an instructor's own need --extra)")
        return refused("; ".join(unknown) or "it holds no notebook")
    work.notes[""] += unknown
    if holdings.has_a_checkout:
        work.notes[""].append("it holds a checkout of gpulab, whose solved lessons do not count")
    for path, reason in holdings.unreadable.items():
        work.add_unreadable(path, reason)
    for notebook in holdings.notebooks:
        work.add_notebook(notebook)
    held = [lesson for lesson in work.wanted if lesson in work.copies or lesson in labs]
    marks = {lesson.path.stem: work.marks_of(lesson) for lesson in held}
    if any(is_tried(each.values()) for each in marks.values()):
        work.notes[""] += map(passed_over, work.unreadable)
    elif work.unreadable:
        marks[""] = {"": work.unreadable[0]}
    return Found(marks, dict(work.notes))
