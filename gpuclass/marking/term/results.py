"""What a student's attempts come to, under the course's rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..marks import NEVER_HAD, NOT_GRADED, NOT_SUBMITTED, Mark, is_damaged, is_tried, passed_over, rank, score
from .course_file import Column, Course, Override
from .dates import Arrival, shown
from .people import Person
from .record import Attempt, Listed

DAY = 24 * 60 * 60


@dataclass
class Scored:
    mark: Mark
    points: float | None
    remarks: list[str] = field(default_factory=list)  # on why the points are not the mark's alone
    comments: list[str] = field(default_factory=list)  # the instructor's
    is_imputed: bool = False  # for an exercise that the student's copy of the lesson never had
    attempt: str = ""  # in words
    recency: tuple[float, ...] = ()  # which orders the attempts
    undated_in: str = ""  # its folder, if it was first seen after the deadline and has no date
    is_one_of_several: bool = False
    newest: "Scored | None" = None  # if that is not the attempt that counts

    @property
    def mistake(self) -> str:
        """The one that the student is still making, unless they have had it right."""
        return self.mark.mistake and (self.newest or self).mark.mistake


@dataclass
class StudentResult:
    person: Person
    scores: dict[Column, Scored] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the instructor
    comments: list[str] = field(default_factory=list)
    tried: set[tuple[str, str]] = field(default_factory=set)  # each lesson, and the folder that it came in
    troubles: list[Attempt] = field(default_factory=list)  # those of which nothing could be graded

    @property
    def undated(self) -> set[tuple[str, str, str]]:
        """The student, the lesson and the folder, wherever points depend on a date that nobody has given."""
        return {(self.person.name, stem, s.undated_in) for (stem, _), s in self.scores.items() if s.undated_in}

    def of(self, column: Column, meant: Mapping[str, set[str]]) -> Scored:
        """`meant` has the lessons that each folder of submissions was for, which a refused one may have held."""
        if column in self.scores:
            return self.scores[column]
        for attempt in self.troubles:
            if column[0] in (attempt.asked or meant.get(attempt.folder) or column):
                return Scored(attempt.lessons[""][""], None)
        return Scored(Mark(NOT_SUBMITTED), None)


def total(scores: Sequence[Scored]) -> float | None:
    """One that lacks an exercise through no fault of the student's would look like a low mark."""
    known = [scored.points for scored in scores if scored.points is not None]
    is_open = any(scored.points is None and scored.mark.status.startswith(NOT_GRADED) for scored in scores)
    return sum(known) if known and not is_open else None


def _lateness(attempt: Attempt, date: float | None, deadline: float | None, course: Course) -> tuple[int, str]:
    """The days that count against it, each begun one whole, and the words for that."""
    if attempt.is_late is not False and deadline and date and date > deadline:
        days = math.ceil((date - deadline) / DAY)
        return days, f"late by {days} day{'s' * (days > 1)} ({shown(date, course.calendar.zone)})"
    return (1, "late, by Canvas's word") if attempt.is_late else (0, "")


def _scored(column: Column, attempt: Attempt, course: Course, listed: Listed) -> Scored:
    if (mark := attempt.lessons[column[0]][column[1]]).status == NEVER_HAD:
        return _imputed(column, attempt, course, listed)
    share: float | None = score(mark.status)
    arrival, deadline = attempt.arrivals.get(column[0], Arrival()), course.deadlines.get(column[0])
    date, is_from_canvas = course.calendar.date(arrival, mark.file_date), attempt.is_late is not None
    is_undated = course.calendar.is_undated(arrival, deadline)
    known = date
    if is_from_canvas or is_undated:  # when gpulab first saw it says nothing of how late it is
        known = course.calendar.date(replace(arrival, seen=None), mark.file_date)
    days, lateness = _lateness(attempt, known, deadline, course) if is_tried([mark]) else (0, "")
    remarks = [lateness] * bool(days)
    if mark.is_over_budget and course.over_budget:
        share, remarks = course.over_budget, [*remarks, "part marks for right values"]
    if attempt.editions.get(column[0], listed.edition) != listed.edition and is_tried([mark]):
        remarks.append("marked by an earlier version of the lesson")
    points = None if share is None else share * course.worth(column) * max(0, 1 - days * course.late_penalty)
    scored = Scored(mark, points, remarks, recency=(days, date or 0, mark.file_date or 0))
    scored.attempt = "/".join(filter(None, (Path(attempt.folder).name, attempt.source)))
    scored.attempt += f" ({shown(known, course.calendar.zone)})" if known else ""
    scored.undated_in = attempt.folder * (is_undated and not is_from_canvas and is_tried([mark]) and share is not None)
    return scored


def _imputed(column: Column, attempt: Attempt, course: Course, listed: Listed) -> Scored:
    """It earns the same share as the rest of the lesson, so the lesson's share is what it would have been."""
    others = [(column[0], name) for name, mark in attempt.lessons[column[0]].items() if mark.status != NEVER_HAD]
    earned, possible = total([_scored(c, attempt, course, listed) for c in others]), sum(map(course.worth, others))
    points = None if earned is None else course.worth(column) * earned / (possible or 1)
    remark = "an earlier copy of the lesson, marked on the exercises that it has"
    return Scored(Mark(NEVER_HAD), points, [remark], is_imputed=True)


def _merit(scored: Scored) -> tuple:
    """Of two that earn the same, the first to earn it counts. Of two that earn nothing, the newer does."""
    turn = [-part if scored.points else part for part in scored.recency]
    return scored.points or 0, rank(scored.mark)[:-1], not scored.undated_in, -len(scored.remarks), turn


def _best(scores: list[Scored]) -> Scored:
    best, tried = max(scores, key=_merit), [scored for scored in scores if is_tried([scored.mark])]
    newest = max(tried, key=lambda scored: scored.recency, default=best)
    best.is_one_of_several, best.newest = len(tried) > 1, None if newest is best else newest
    return best


def _add_lesson(result: StudentResult, stem: str, attempts: list[Attempt], course: Course, listed: Listed) -> None:
    copies = [attempt.lessons[stem] for attempt in attempts]
    damaged = [attempt for attempt in attempts if is_damaged(attempt.lessons[stem], copies)]
    sound = [attempt for attempt in attempts if attempt not in damaged]
    for name in listed.exercises:
        held = (attempt for attempt in reversed(sound) if name in attempt.lessons[stem])
        if scores := [_scored((stem, name), attempt, course, listed) for attempt in held]:
            result.scores[stem, name] = _best(scores)
    tried = [attempt for attempt in sound if is_tried(attempt.lessons[stem].values())]
    result.tried |= {(stem, attempt.folder) for attempt in tried}
    notes = [note for attempt in attempts for note in attempt.notes.get(stem, ())]
    notes += [passed_over(mark) for attempt in damaged for mark in attempt.lessons[stem].values()]
    if len(tried) > 1:
        notes.append(f"the best of {len(tried)} attempts counts ({', '.join(dict.fromkeys(a.source for a in tried))})")
    result.notes += [f"{stem}: {note}" for note in notes]


def result_of(
    person: Person, attempts: list[Attempt], course: Course, lessons: Mapping[str, Listed], overrides: list[Override]
) -> StudentResult:
    result = StudentResult(person, notes=[*person.notes, *(note for a in attempts for note in a.notes.get("", ()))])
    if len(person.names) > 1:
        result.notes.append(f"handed in as {', '.join(person.names)}")
    for stem, listed in sorted(lessons.items()):
        _add_lesson(result, stem, [attempt for attempt in attempts if stem in attempt.lessons], course, listed)
    for attempt in (attempt for attempt in attempts if "" in attempt.lessons):
        if any(folder == attempt.folder for _, folder in result.tried):
            result.notes.append(f"{attempt.source} was {passed_over(attempt.lessons[''][''])}")
        else:
            result.troubles.append(attempt)
    for column, points, comment, _ in overrides:
        if not column:
            result.comments += [comment] * bool(comment)
            continue
        scored = result.scores.setdefault(column, Scored(Mark(NOT_SUBMITTED), None))
        scored.comments += [comment] * bool(comment)
        scored.is_imputed = False
        if points is not None:
            scored.points, scored.remarks = points, [f"{column[1]} was scored by the instructor"]
            scored.undated_in, scored.is_one_of_several = "", False
            result.tried.add((column[0], "by hand"))
    result.notes += [f"{stem}: {remark}" for (stem, _), scored in result.scores.items() for remark in scored.remarks]
    return result
