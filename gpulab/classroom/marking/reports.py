"""The tables and pages that a run leaves."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..contents import Lesson
from ..handout import write_whole
from ..tables import as_csv
from .marks import NOT_GRADED, NOT_SUBMITTED, PASSED, Mark, Marks, score

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gpulab.classroom.marking"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals["score"] = score


def file_name(student: str) -> str:
    if len(student.encode()) <= 200:
        return student
    return f"{student[:40]}-{hashlib.sha256(student.encode()).hexdigest()[:8]}"


def _page(path: Path, template: str, **values: Any) -> None:
    write_whole(path, _templates.get_template(template).render(values).encode(errors="replace"))


def feedback(out: Path, student: str, marks: Marks) -> None:
    lessons = {lesson: each for lesson, each in marks.items() if lesson}
    trouble = marks[""][""].status if "" in marks else None
    path = out / "feedback" / f"{file_name(student)}.html"
    _page(path, "feedback.html", student=student, lessons=lessons, trouble=trouble)


def _gradebook_row(lessons: Sequence[str], marks: Sequence[Mark]) -> list[Any]:
    """A total that lacks an exercise through no fault of the student's would look like a low mark."""
    scores = [score(mark.status) for mark in marks]
    notes = dict.fromkeys(
        f"{mark.status}: {lesson}" if mark.status == NOT_SUBMITTED and lesson else mark.status
        for lesson, mark in zip(lessons, marks, strict=True)
        if score(mark.status) is None
    )
    known = any(s is not None for s in scores) and not any(note.startswith(NOT_GRADED) for note in notes)
    return [*scores, sum(filter(None, scores)) if known else None, "; ".join(notes)]


def write(out: Path, lessons: Sequence[Lesson], students: Mapping[str, Marks]) -> str:
    columns = [(lesson.path.stem, name) for lesson in lessons for name in lesson.answers] or [("", "")]
    table = {}
    for student, marks in students.items():
        absent = marks[""][""] if "" in marks else Mark(NOT_SUBMITTED)
        table[student] = [marks.get(lesson, {}).get(name, absent) for lesson, name in columns]
    rows = [(student, *column, m) for student, row in table.items() for column, m in zip(columns, row, strict=True)]

    grades = [(student, lesson, name, score(mark.status), mark.status) for student, lesson, name, mark in rows]
    write_whole(out / "grades.csv", as_csv(["student", "lesson", "exercise", "score", "status"], grades).encode())
    book = {student: _gradebook_row([lesson for lesson, _ in columns], row) for student, row in table.items()}
    header = ["student", *(f"{lesson}/{name}" if name else "score" for lesson, name in columns), "total", "notes"]
    # Excel reads accents as UTF-8 only after a byte-order mark.
    write_whole(out / "gradebook.csv", as_csv(header, [[s, *row] for s, row in book.items()]).encode("utf-8-sig"))

    made_by, statuses = defaultdict(list), defaultdict(list)
    for student, lesson, name, mark in rows:
        statuses[lesson, name].append(mark.status)
        if mark.mistake:
            made_by[lesson, name, mark.mistake].append(student)
    mistakes = sorted(made_by.items(), key=lambda pair: -len(pair[1]))
    counted = [(*key, len(names)) for key, names in mistakes]
    write_whole(out / "mistakes.csv", as_csv(["lesson", "exercise", "mistake", "students"], counted).encode())
    _page(out / "class.html", "class.html", book=book, mistakes=mistakes, statuses=statuses, file_name=file_name)

    ungraded = [student for student, row in table.items() if any(mark.status.startswith(NOT_GRADED) for mark in row)]
    passed = sum(mark.status == PASSED for *_, mark in rows)
    summary = f"{len(table)} students, {passed} of {len(rows)} exercises passed. Start with {out / 'class.html'}."
    return summary + (f"\n{len(ungraded)} could not be wholly graded: grades.csv says why." if ungraded else "")
