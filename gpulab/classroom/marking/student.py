"""Marks the copy of one student's files."""

import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..choosing import number
from ..contents import Lesson, code_of, defined, read_cells, read_course, recognise, squeezed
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
    Mark,
    Settings,
    not_graded,
    score,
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


def _rank(mark: Mark) -> tuple[bool, ...]:
    """The attempt that counts is the best, or else the one that says the most."""
    return (
        mark.status == PASSED,
        score(mark.status) is None and not mark.status.startswith(NOT_SUBMITTED),
        mark.status != UNSOLVED and score(mark.status) is not None,
        mark.mistake != "Raises NameError",
        score(mark.status) is not None,
    )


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


def _mark_files(folder: Path, beside: Path, lesson: Lesson, settings: Settings) -> Iterator[tuple]:
    """An answer that is a file may have been handed in anywhere, and without the files that it includes."""
    for name, place in lesson.files.items():
        renamed = (path for path in sorted(folder.rglob(f"*{place.stem}*{place.suffix}")) if not is_backup(path))
        found = [path for path in (beside / place, *sorted(folder.rglob(place.name)), *renamed) if path.is_file()]
        if found and found[0] != beside / place:
            (beside / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found[0], beside / place)
        hand_out([lesson.path], beside)
        missing = Mark(f"{NOT_SUBMITTED}: {place.name} is missing")
        yield lesson, name, judge.mark(name, beside / place, None, settings) if found else missing


def mark_folder(folder: Path, settings: Settings) -> dict[str, dict[str, Mark]]:
    """For each lesson that is there. Under "", what is known about those that are not."""
    course = read_course(settings.own_folder)
    wanted = [lesson for lesson in course if lesson.path.stem in settings.lessons]
    paths = sorted(path for path in folder.rglob("*") if is_notebook(path) and path.is_file())
    if not 0 < len(paths) <= MAX_NOTEBOOKS:
        return {"": {"": not_graded(f"it holds {f'more than {MAX_NOTEBOOKS} notebooks' if paths else 'no notebook'}")}}
    attempts: dict[Lesson, dict[str, list[Mark]]] = defaultdict(lambda: defaultdict(list))
    notebooks, is_known, marks = [], False, dict[str, dict[str, Mark]]()
    for path in paths:
        try:
            cells = read_cells(path)
        except ValueError as why:
            unreadable = not_graded(f"cannot read {readable(path.name)}: {why}")
            meant = [lesson for lesson in course if number(lesson.path.name) == number(path.name) >= 0]
            for lesson in set(meant) & set(wanted):
                for name in lesson.answers:
                    attempts[lesson][name].append(unreadable)
            marks |= {} if meant else {"": {"": unreadable}}
        else:
            is_known |= bool(held := recognise(cells, course))
            notebooks.append((path, code_of(cells), [lesson for lesson in held if lesson in wanted]))
    if not (is_known or attempts or marks):
        return {"": {"": not_graded("no notebook is a copy of a lesson (an instructor's own need --extra)")}}
    # A zip of the whole checkout holds the solved lessons too, beside the student's own.
    worked = {lesson for _, code, held in notebooks for lesson in held if not _is_same(code, lesson.solved)}
    for path, code, held in notebooks:
        held = [lesson for lesson in held if lesson not in worked or not _is_same(code, lesson.solved)]
        files = [result for lesson in held for result in _mark_files(folder, path.parent, lesson, settings)]
        if held:
            hand_out([lesson.path for lesson in held], path.parent)  # for the data that a lesson comes with
        for lesson, name, mark in (*files, *_mark_notebook(path, code, held, settings)):
            attempts[lesson][name].append(mark)
    for lesson in (lesson for lesson in wanted if lesson in attempts):
        marks[lesson.path.stem] = {name: max(attempts[lesson][name], key=_rank) for name in lesson.answers}
    for mark in (mark for exercises in marks.values() for mark in exercises.values() if mark.status in STOPS):
        mark.message, mark.mistake = mark.message or STOPS[mark.status], mark.status.capitalize()
    return marks
