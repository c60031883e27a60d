"""One run of `gpulab grade`: adds a folder of submissions to the term's record, and writes the reports."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...core import UserError
from ...exercises import with_own
from ..choosing import choose
from ..contents import Lesson, read_course
from . import reports
from .course_file import COURSE_FILE, moment, read_course_file, read_overrides
from .marker import Marker
from .marks import Settings, is_tried
from .people import People, Person
from .record import Listed, Record, alone_in, file_name
from .results import Result, result_of
from .submission import Submission, readable, submissions_in, without_ending

MOST_SHOWN = 10


class Batch(NamedTuple):
    folder: Path
    choice: Sequence[str]
    canvas: bool
    handed_in: str | None


def checked_lessons(extra: Path | None, choice: Sequence[str]) -> list[Lesson]:
    """A slip in one is the instructor's to mend, before anyone is marked."""
    course, known = read_course(extra), with_own(extra)
    paths = choose([lesson.path for lesson in course], choice)
    for lesson in (chosen := [lesson for lesson in course if lesson.path in paths]):
        if unknown := lesson.answers.keys() - known.keys():
            raise UserError(f"{lesson.path.name} checks {min(unknown)!r}, which no *.exercises.py defines.")
        lesson.blank  # noqa: B018 (this finds a bad marker)
    return chosen


def _listing(names: Sequence[str], separator: str = ", ") -> str:
    more = len(names) - MOST_SHOWN
    return separator.join([*names[:MOST_SHOWN], *[f"and {more} more"] * (more > 0)])


class _Term:
    def __init__(self, out: Path, extra: Path | None) -> None:
        self.record, self.warnings = Record(out), list[str]()
        self.catalogue = {lesson.path: list(lesson.answers) for lesson in read_course(extra)}
        paths = {path.stem: path for path in self.catalogue}
        for stem, listed in self.record.lessons.items():  # an instructor's are here, even with no --extra
            path = paths.get(stem, Path(f"{stem}.ipynb"))
            self.catalogue[path] = list(dict.fromkeys([*listed.exercises, *self.catalogue.get(path, ())]))
        self.course = read_course_file(out, self.catalogue)

    def identify(self, submissions: Sequence[Submission]) -> People:
        folders = {name: {attempt.folder for attempt in self.record.attempts(name)} for name in self.record.names}
        for submission in submissions:
            folders.setdefault(submission.name, set()).add(str(submission.paths[0].parent.resolve()))
        return People(folders, self.course.roster, self.course.same_student, self.record.is_from_canvas)

    def drop(self, students: Sequence[str], choice: Sequence[str]) -> None:
        people, names = self.identify([]), []
        for student in students:
            if not (person := people.find(student)) or not person.names:
                raise UserError(
                    f"{self.record.out} has no marks of {student!r}. Write the name as gradebook.csv has it."
                )
            names += person.names
        lessons = {path.stem for path in choose(list(self.catalogue), choice)} if choice else set()
        if not self.record.names:
            raise UserError(f"{self.record.out} holds no marks to drop.")
        backup = self.record.drop(set(names), lessons)
        self.warnings.append(
            f"Dropped {', '.join([*students, *sorted(lessons)])}. The marks as they were are in {backup}."
        )

    def prepare(self, submissions: Sequence[Submission]) -> None:
        """All that can be wrong with the instructor's files shows here, before the long wait."""
        # A run without --canvas took each of these files for a student.
        files = (path for submission in submissions if submission.is_late is not None for path in submission.paths)
        if split := {without_ending(readable(path.name)) for path in files} & set(self.record.names):
            self.record.drop(split, set())
        self.people = self.identify(submissions)
        self.overrides = read_overrides(self.record.out, self.people, self.catalogue)
        for column, *_ in (override for overrides in self.overrides.values() for override in overrides):
            if column:
                exercises = next(names for path, names in self.catalogue.items() if path.stem == column[0])
                self.record.lessons.setdefault(column[0], Listed(exercises))
        for submission in submissions:
            self.record.enter(submission.name)
        if self.people.doubts:
            self.warnings.append(
                f"Some names are doubtful, and each has a row of its own. {_listing(self.people.doubts, '. ')}. "
                f"To join two, put them under [same_student] in {self.record.out / COURSE_FILE}."
            )

    def list_lessons(self, chosen: list[Lesson], marker: Marker, is_asked: bool) -> None:
        for lesson in chosen:
            listed = self.record.lessons.setdefault(stem := lesson.path.stem, Listed([]))
            listed.exercises = list(dict.fromkeys([*lesson.answers, *self.record.marked.get(stem, ())]))
            listed.edition, listed.is_asked = marker.editions[stem], listed.is_asked or is_asked
        self.record.save()

    def without_the_instructors(self, chosen: list[Lesson], extra: Path | None) -> list[Lesson]:
        """The course's version of a lesson must not mark what the instructor's version has marked so far."""
        missing = [stem for stem, listed in self.record.lessons.items() if listed.edition and not extra]
        if missing:
            self.warnings.append(f"Without --extra, these keep their marks and get no new ones: {_listing(missing)}.")
        return [lesson for lesson in chosen if lesson.path.stem not in missing]

    def write_feedback(self, person: Person) -> Result:
        attempts = [attempt for name in person.names for attempt in self.record.attempts(name)]
        result = result_of(person, attempts, self.course, self.record.lessons, self.overrides.get(person, []))
        reports.feedback(self.record.out, result, self.course)
        return reports.slimmed(result)

    def mark(self, batch: Batch, submissions: Sequence[Submission], marker: Marker, jobs: int) -> None:
        handed_in, asked = batch.handed_in and moment(batch.handed_in), list(marker.settings.lessons)
        are_late: list[bool] = []  # by the files' own dates

        def mark_person(person: Person, theirs: list[Submission]) -> None:
            for submission in theirs:
                attempt = marker.mark(submission, attempts := self.record.attempts(submission.name))
                attempt.asked, attempt.is_late = asked * bool(batch.choice), submission.is_late
                for stem in attempt.lessons.keys() & set(asked):
                    for mark in attempt.lessons[stem].values():
                        if handed_in:
                            mark.handed_in = handed_in
                        elif mark.handed_in and stem in self.course.deadlines and is_tried([mark]):
                            are_late.append(mark.handed_in > self.course.deadlines[stem])
                self.record.keep(submission.name, attempts)
            self.write_feedback(person)

        by_person = defaultdict(list)
        for submission in submissions:
            by_person[next(p for p in self.people.everyone if submission.name in p.names)].append(submission)
        with ThreadPoolExecutor(jobs) as pool:
            try:
                futures = [pool.submit(mark_person, *pair) for pair in by_person.items()]
                for future in tqdm(as_completed(futures), "Marking", len(futures), unit="student"):
                    future.result()
            except BaseException:
                marker.interrupt()
                pool.shutdown(cancel_futures=True)
                raise
        if are_late and all(are_late):
            self.warnings.append(
                "By the dates of its files, all this work is late. Copying or downloading changes those dates. "
                "If it did, mark it again with --handed-in DATE."
            )

    def report(self) -> list[str]:
        for name in set(self.record.names) - {person.name for person in self.people.everyone}:
            (self.record.out / "feedback" / f"{file_name(name)}.html").unlink(missing_ok=True)  # now another name's
        results = list(map(self.write_feedback, self.people.everyone))
        return reports.Report(self.record, self.course, results).write(self.warnings)


def _refuse_if_unfit(batch: Batch, out: Path) -> None:
    if not batch.folder.is_dir():
        raise UserError(
            f"{batch.folder} is a file. Name a folder of submissions: if this is the class's zip, unpack it."
        )
    if out.resolve().is_relative_to(batch.folder.resolve()):
        raise UserError(f"{out} lies inside the submissions, which are never changed. Choose another --out.")
    if not submissions_in(batch.folder, canvas=True)[0]:
        raise UserError(f"{batch.folder} is empty of work. It should hold a folder or a zip for each student.")
    if batch.handed_in:
        moment(batch.handed_in)


def _submissions(batch: Batch, term: _Term) -> list[Submission]:
    term.record.is_from_canvas |= batch.canvas
    submissions, skipped = submissions_in(batch.folder, term.record.is_from_canvas)
    if skipped:
        term.warnings.append(f"Skipped, as they are neither folders, zips nor notebooks: {_listing(skipped)}.")
    if not term.record.is_from_canvas and any(s.is_late is not None for s in submissions_in(batch.folder, True)[0]):
        term.warnings.append("Some files are named as if by Canvas. If they came from there, add --canvas.")
    return submissions


def grade(
    batch: Batch | None,
    out: Path,
    extra: Path | None,
    jobs: int | None,
    seconds: float,
    memory: float,
    students_to_drop: Sequence[str],
    lessons_to_drop: Sequence[str],
) -> str:
    """Returns a summary."""
    try:
        chosen = checked_lessons(extra, batch.choice if batch else [])
        if batch:
            _refuse_if_unfit(batch, out)
        elif not (out / "marks").is_dir():
            raise UserError(f"{out} holds no marks yet. Name a folder of submissions: gpulab grade DIR --out {out}")
        with alone_in(out):
            term = _Term(out, extra)
            if students_to_drop or lessons_to_drop:
                term.drop(students_to_drop, lessons_to_drop)
            term.prepare(submissions := _submissions(batch, term) if batch else [])
            if batch:
                chosen = term.without_the_instructors(chosen, extra)
                stems = tuple(lesson.path.stem for lesson in chosen)
                marker = Marker(chosen, Settings(stems, str(extra.resolve()) if extra else None, seconds, memory))
                term.list_lessons(chosen, marker, bool(batch.choice))
                term.mark(batch, submissions, marker, jobs or len(os.sched_getaffinity(0)))
            return "\n".join(term.report())
    except OSError as error:
        raise UserError(f"Cannot use {error.filename or out}: {error.strerror or error}.") from None
    except KeyboardInterrupt:
        raise UserError("Interrupted. The same command carries on from here.") from None
