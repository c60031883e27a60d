"""One run of `gpulab grade`: adds a folder of submissions to the term's record, and writes the reports.

All that can stop it shows before the long wait, and before anything is written.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tqdm import tqdm

from gpulab.exercises import with_own
from gpusim.errors import UserError
from gpusim.host import cores
from gpusim.interrupts import sigterm_as_ctrl_c

from ..contents import Lesson, read_course
from ..lessons import choose
from .confinement import in_force
from .marker import Marker, Preview, attempt_with
from .marks import MarkingSettings, is_tried, listing
from .submission import Submission, submissions_in
from .term import Arrival, Attempt, Listed, Person, Term, alone_in, moment


class MarkingJob(NamedTuple):
    """A folder of submissions, and how to mark it."""

    folder: Path
    choice: Sequence[str]
    canvas: bool
    handed_in: str | None
    corrects_date: bool
    jobs: int | None
    seconds: float
    gibibytes: float
    is_confined: bool


class Edits(NamedTuple):
    """What the instructor wants changed in the record."""

    students_to_drop: Sequence[str]
    lessons_to_drop: Sequence[str]
    lessons_to_update: Sequence[str]


def checked_lessons(extra: Path | None, choice: Sequence[str]) -> list[Lesson]:
    """A slip in one is the instructor's to mend, before anyone is marked."""
    course, known = read_course(extra), with_own(extra)
    paths = choose([lesson.path for lesson in course], choice)
    for lesson in (chosen := [lesson for lesson in course if lesson.path in paths]):
        if unknown := lesson.answers.keys() - known.keys():
            raise UserError(f"{lesson.path.name} checks {min(unknown)!r}, which no *.exercises.py defines.")
        lesson.blank  # noqa: B018 (this finds a bad marker)
    return chosen


class _Run:
    def __init__(self, term: Term, job: MarkingJob, chosen: list[Lesson]) -> None:
        self.term, self.job, self.now, extra = term, job, time.time(), term.extra
        self.chosen = [lesson for lesson in chosen if term.is_at_hand(lesson.path.stem)]
        self.stems = tuple(lesson.path.stem for lesson in self.chosen)
        known = term.record.marked if extra else term.record.lessons
        if missing := sorted(stem for stem in known if not term.is_at_hand(stem)):
            why = f"As {extra} lacks them" if extra else "Without --extra"
            term.warnings.append(f"{why}, these keep their marks and get no new ones: {listing(missing)}.")
        own = extra.resolve() if extra else None
        private = {term.out.resolve(), job.folder.resolve(), own}.union(*term.record.folders.values())
        limits = job.seconds, job.gibibytes, job.is_confined, tuple(map(str, filter(None, private)))
        self.marker = Marker(self.chosen, MarkingSettings(self.stems, str(own) if own else None, *limits))
        self.previews: dict[Person, list[tuple[Submission, Preview]]] = defaultdict(list)
        self.kept_dates: list[str] = []  # the students whose work came in before --handed-in
        self.are_late: list[bool] = []  # by the files' own dates

    def _arrival(self, stem: str, attempt: Attempt, work: str | None, others: Sequence[Attempt]) -> Arrival:
        """Work may have come before: in these very files, or in a folder that has since gained other lessons."""
        if self.job.corrects_date:
            return Arrival(handed_in=self.job.handed_in)
        same = (other.arrivals.get(stem) for other in others if work and other.work.get(stem) == work)
        known = next(filter(None, (attempt.arrivals.get(stem), *same, attempt.arrivals.get(""))), None)
        return self.term.course.calendar.arrival(known, self.job.handed_in, self.now)

    def look_ahead(self, submissions: Sequence[Submission]) -> None:
        """Stops the run if some work cannot be dated, or the grader's own tools are broken."""
        term, undated, to_mark = self.term, [], list[str]()
        people = {name: person for person in term.people.everyone for name in person.names}
        for submission in (each for each in submissions if each.name in people):  # which Canvas's Test Student is not
            attempts, person = term.record.attempts(submission.name), people[submission.name]
            self.previews[person].append((submission, preview := self.marker.preview(submission, attempts)))
            to_mark += [*preview.work] * preview.is_new
            attempt, others = attempt_with(preview.digest, attempts), term.attempts_of(person)
            for stem in preview.work.keys() & set(self.stems) if submission.is_late is None else ():
                arrival = self._arrival(stem, attempt, preview.work[stem], others)
                if term.course.calendar.is_undated(arrival, term.course.deadlines.get(stem)):
                    undated.append((person.name, stem, str(self.job.folder)))
        term.refuse_undated(undated)
        if to_mark:
            self.marker.rehearse(to_mark)
        worked_on = {stem for theirs in self.previews.values() for _, preview in theirs for stem in preview.work}
        for lesson in self.chosen:
            listed = term.record.lessons.setdefault(stem := lesson.path.stem, Listed(list(lesson.answers)))
            listed.edition, listed.is_asked = self.marker.editions[stem], listed.is_asked or bool(self.job.choice)
            if stem in worked_on:
                term.note_changes_to(lesson)

    def _date(self, attempt: Attempt, person: Person) -> None:
        course, others = self.term.course, self.term.attempts_of(person)
        stems = attempt.lessons.keys() & set(self.stems)
        attempt.arrivals |= {s: self._arrival(s, attempt, attempt.work.get(s), others) for s in ("", *stems)}
        for stem in stems & course.deadlines.keys() if attempt.is_late is None else ():
            for mark in (mark for mark in attempt.lessons[stem].values() if is_tried([mark])):
                date = course.calendar.date(attempt.arrivals[stem], mark.file_date) or 0
                if self.job.handed_in and date < moment(self.job.handed_in, course.calendar.zone):
                    self.kept_dates.append(person.name)
                elif not self.job.handed_in and date == mark.file_date:
                    self.are_late.append(date > course.deadlines[stem])

    def _mark_person(self, person: Person) -> None:
        for submission, preview in self.previews[person]:
            attempt = self.marker.mark(submission, preview, attempts := self.term.record.attempts(submission.name))
            attempt.asked, attempt.work = list(self.stems) * bool(self.job.choice), attempt.work | preview.work
            if submission.is_late is not None and attempt.is_late is not False:
                attempt.is_late = submission.is_late
            self._date(attempt, person)
            self.term.record.keep(submission.name, attempts)

    def mark(self) -> None:
        for submission, _ in (pair for theirs in self.previews.values() for pair in theirs):
            self.term.record.enter(submission.name)
        with ThreadPoolExecutor(self.job.jobs or cores()) as pool:
            try:
                futures = [pool.submit(self._mark_person, person) for person in self.previews]
                for future in tqdm(as_completed(futures), "Marking", len(futures), unit="student"):
                    future.result()
            except BaseException:
                self.marker.interrupt()
                pool.shutdown(cancel_futures=True)
                raise
        if self.kept_dates:
            self.term.warnings.append(
                f"Some work of {listing(sorted(set(self.kept_dates)))} had come in earlier, and keeps that date. "
                "If that date was a mistake, mark it again with --handed-in and --correct-date."
            )
        if self.are_late and all(self.are_late):
            self.term.warnings.append(
                "By the dates of its files, all this work is late. Copying or downloading changes those dates. "
                "If it did, mark it again with --handed-in DATE."
            )


def _refuse_if_unfit(job: MarkingJob, out: Path) -> None:
    if not job.folder.is_dir():
        raise UserError(f"{job.folder} is a file. Name a folder of submissions: if this is the class's zip, unpack it.")
    if out.resolve().is_relative_to(job.folder.resolve()):
        raise UserError(f"{out} lies inside the submissions, which are never changed. Choose another --out.")
    if not submissions_in(job.folder, canvas=True)[0]:
        raise UserError(f"{job.folder} is empty of work. It should hold a folder or a zip for each student.")
    if job.handed_in:
        moment(job.handed_in, ZoneInfo("UTC"))


def _submissions(job: MarkingJob, term: Term) -> list[Submission]:
    term.record.is_from_canvas |= job.canvas
    submissions, skipped = submissions_in(job.folder, term.record.is_from_canvas)
    if skipped:
        term.warnings.append(f"Skipped, as they are neither folders, zips nor notebooks: {listing(skipped)}.")
    if not term.record.is_from_canvas and any(s.is_late is not None for s in submissions_in(job.folder, True)[0]):
        term.warnings.append("Some files are named as if by Canvas. If they came from there, add --canvas.")
    return submissions


def grade(job: MarkingJob | None, out: Path, extra: Path | None, edits: Edits, say: Callable[[str], object]) -> None:
    try:
        chosen = checked_lessons(extra, job.choice if job else [])
        if job:
            _refuse_if_unfit(job, out)
            say(in_force(job.is_confined))
        elif not (out / "marks").is_dir():
            raise UserError(f"{out} holds no marks yet. Name a folder of submissions: gpulab grade DIR --out {out}")
        with alone_in(out), sigterm_as_ctrl_c():
            term = Term(out, extra)
            submissions = _submissions(job, term) if job else []
            if edits.students_to_drop or edits.lessons_to_drop:
                term.drop(edits.students_to_drop, edits.lessons_to_drop, submissions)
            term.identify(submissions)
            term.list_exercises(edits.lessons_to_update)
            if job:
                (run := _Run(term, job, chosen)).look_ahead(submissions)
                term.commit()
                run.mark()
            say("\n".join(term.report()))
    except OSError as error:
        raise UserError(f"Cannot use {error.filename or out}: {error.strerror or error}.") from None
    except KeyboardInterrupt:
        raise UserError("Interrupted. The same command carries on from here.") from None
