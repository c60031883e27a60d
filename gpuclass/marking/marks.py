"""What is asked of a run, and what it finds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpulab.exercises import OVER_BUDGET

PASSED, FAILED, UNSOLVED = "passed", "failed", "not solved yet"
TIMEOUT, CRASHED, NO_MEMORY = "timeout", "crashed", "out of memory"
NOT_SUBMITTED, NOT_GRADED = "not submitted", "not graded"  # these two have no score
NEVER_HAD = f"{NOT_SUBMITTED}: this copy of the lesson is older than the exercise"  # only in marks of version 2
STOPS = {
    TIMEOUT: "It did not finish in time. Is a loop endless?",
    CRASHED: "It ended or crashed the notebook's Python.",
    NO_MEMORY: "It used more memory than grading allows.",
}
UNKNOWN_LESSON = "has exercises that no lesson has (an instructor's own need --extra)"
KEPT = "keeps its earlier mark"
UNREADABLE = f"{NOT_GRADED}: cannot read "


@dataclass(frozen=True)
class MarkingSettings:
    lessons: tuple[str, ...]  # the names of those to mark
    extra: str | None
    seconds: float
    gibibytes: float
    is_confined: bool
    private: tuple[str, ...] = ()  # folders that students' code must not read, even if they lie among the software

    @property
    def own_folder(self) -> Path | None:
        return Path(self.extra) if self.extra else None


@dataclass
class Mark:
    status: str
    message: str = ""
    mistake: str = ""
    pictures: list[str] = field(default_factory=list)  # PNG in base 64
    file_date: float | None = None  # in seconds since 1970
    is_cut_short: bool = False  # by a limit on time or memory, or by a crash, which a busy machine can cause

    @property
    def is_over_budget(self) -> bool:
        return self.mistake.startswith(OVER_BUDGET)


Marks = dict[str, dict[str, Mark]]  # by lesson, and then by exercise


def marks_from(saved: dict[str, Any]) -> Marks:
    return {lesson: {name: Mark(**mark) for name, mark in marks.items()} for lesson, marks in saved.items()}


@dataclass
class Found:
    """In one submission. Under "", each holds what belongs to no one lesson."""

    lessons: Marks = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)


def refused(why: object) -> Found:
    return Found({"": {"": not_graded(why)}})


def not_graded(why: object) -> Mark:
    return Mark(f"{NOT_GRADED}: {' '.join(str(why).split())[:300]}")


def passed_over(mark: Mark) -> str:
    """The note for what could not be graded, where other work of the student's was."""
    return f"passed over: {mark.status.removeprefix(f'{NOT_GRADED}: ')}"


def listing(names: Sequence[str], separator: str = ", ", most: int = 10) -> str:
    return separator.join([*names[:most], *[f"and {len(names) - most} more"] * (len(names) > most)])


def score(status: str) -> int | None:
    return None if status.startswith((NOT_SUBMITTED, NOT_GRADED)) else int(status == PASSED)


def is_tried(marks: Iterable[Mark]) -> bool:
    """Whether a lesson has been worked on. One that merely came along in the folder has not."""
    return any(not mark.status.startswith((UNSOLVED, NOT_SUBMITTED)) for mark in marks)


def is_damaged(copy: dict[str, Mark], copies: Sequence[dict[str, Mark]]) -> bool:
    """Whether this copy of a lesson is unreadable, and there is work in another to go by."""

    def is_unreadable(marks: dict[str, Mark]) -> bool:
        return all(mark.status.startswith(UNREADABLE) for mark in marks.values())

    return is_unreadable(copy) and any(is_tried(other.values()) for other in copies if not is_unreadable(other))


def rank(mark: Mark) -> tuple[float, ...]:
    """The best comes first, or else the one that says the most. Of two passes it is the older, and else the newer."""
    return (
        mark.status == PASSED,
        mark.status.startswith(NOT_GRADED),
        mark.is_over_budget,
        mark.status != UNSOLVED and score(mark.status) is not None,
        mark.mistake != "Raises NameError",
        score(mark.status) is not None,
        (mark.file_date or 0) * (-1 if mark.status == PASSED or mark.is_over_budget else 1),
    )
