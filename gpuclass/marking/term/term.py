"""The --out folder as one run finds it: the record, the instructor's rules, and who is who."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpusim.errors import UserError

from ...contents import Lesson, read_course
from ...lessons import choose, is_own
from ..marks import listing
from ..submission import Submission, readable, without_ending
from . import gradebook
from .course_file import COURSE_FILE, read_course_file, read_overrides
from .dates import this_machines_zone
from .people import People, Person
from .record import Attempt, Listed, TermRecord, file_name
from .results import StudentResult, result_of, total

LATE = re.compile(r"([^\s;][^;]*): late by (\d+) day")  # in a student's notes


class Term:
    def __init__(self, out: Path, extra: Path | None) -> None:
        self.record, self.warnings, self.out, self.extra = TermRecord(out), list[str](), out, extra
        self.lessons = {lesson.path.stem: lesson for lesson in read_course(extra)}
        self.catalogue = {lesson.path: list(lesson.answers) for lesson in self.lessons.values()}
        for stem, listed in self.record.lessons.items():  # an instructor's are here, even with no --extra
            path = self.lessons[stem].path if stem in self.lessons else Path(f"{stem}.ipynb")
            self.catalogue[path] = list(dict.fromkeys([*listed.exercises, *self.catalogue.get(path, ())]))
        self.course = read_course_file(out, self.catalogue, self.record.zone or this_machines_zone())
        self._is_of_an_earlier_version = bool(self.record.names and not self.record.zone)
        self.record.zone = self.course.calendar.zone

    def _take_over(self) -> None:
        """A record from before version 3 says neither its time zone nor just which exercises counted."""
        results = list(self.results())
        for stem, listed in self.record.lessons.items():
            for name in list(listed.exercises):
                if {r.scores[stem, name].is_imputed for r in results if (stem, name) in r.scores} == {True}:
                    listed.exercises.remove(name)
        book, moved = {row["student"]: row for row in self.record.last_table("gradebook.csv")}, []
        for result in (result for result in results if result.person.name in book):
            was, notes = book[result.person.name], "; ".join(result.notes)
            has_other_points = gradebook.figure(total(list(result.scores.values()))) != float(was["total"] or "nan")
            if has_other_points and set(LATE.findall(was["notes"])) != set(LATE.findall(notes)):
                moved.append(result.person.name)
        if moved and not self.course.names_its_zone:
            raise UserError(
                f"An earlier gpulab wrote {self.out}, and kept no time zone. In this machine's, "
                f"{self.course.calendar.zone}, the lateness of {listing(moved)} would change. Name the course's zone "
                f'at the top of {self.out / COURSE_FILE}, as in timezone = "Europe/Paris".'
            )

    def _people(self, submissions: Iterable[Submission]) -> People:
        folders = {name: set(folders) for name, folders in self.record.folders.items()}
        for submission in submissions:
            folders.setdefault(submission.name, set()).add(submission.folder)
        return People(folders, self.course.roster, self.course.same_student, self.record.is_from_canvas)

    def identify(self, submissions: Sequence[Submission]) -> None:
        # A run without --canvas took each of these files for a student.
        files = (path for submission in submissions if submission.is_late is not None for path in submission.paths)
        self.record.drop({without_ending(readable(path.name)) for path in files} & set(self.record.names), set())
        self.people = self._people(submissions)
        self.overrides = read_overrides(self.out, self.people, self.catalogue, self.course)
        if self._is_of_an_earlier_version:
            self._take_over()

    def _named(self, choice: Sequence[str]) -> set[str]:
        return {path.stem for path in choose(list(self.catalogue), choice)} if choice else set()

    def drop(self, students: Sequence[str], choice: Sequence[str], submissions: Sequence[Submission]) -> None:
        """Whoever is among the `submissions` is marked afresh, and so keeps their overrides."""
        if not self.record.names:
            raise UserError(f"{self.out} holds no marks to drop.")
        people, lessons, names = self._people(submissions), self._named(choice), set[str]()
        overrides, in_the_way = read_overrides(self.out, people, self.catalogue, self.course), []
        for student in students:
            if not (person := people.find(student)) or not (theirs := set(person.names) & set(self.record.names)):
                raise UserError(f"{self.out} has no marks of {student!r}. Write the name as gradebook.csv has it.")
            names |= theirs
            if not any(submission.name in person.names for submission in submissions):
                in_the_way += overrides.get(person, [])
        if not submissions:
            in_the_way += [o for theirs in overrides.values() for o in theirs if o.column and o.column[0] in lessons]
        dropped = ", ".join([*students, *sorted(lessons)])
        if places := list(dict.fromkeys(override.where for override in in_the_way)):
            raise UserError(
                f"Nothing was dropped, because there are overrides for {dropped}: {listing(places, '; ')}. "
                "Delete those lines, and run this again."
            )
        self.record.drop(names, lessons)
        self.warnings.append(f"Dropped {dropped}.")

    def is_at_hand(self, stem: str) -> bool:
        """The course's version of a lesson must not stand in for the instructor's, which has been marked so far."""
        was_own = stem in self.record.lessons and self.record.lessons[stem].edition
        return stem in self.lessons and not (was_own and not self.extra)

    def _was_marked_by_mistake(self, stem: str) -> bool:
        """Whether the class has the instructor's version, but --extra was forgotten and the course's marked it."""
        is_replaced = is_own(self.lessons[stem].path) and not self.record.lessons[stem].edition
        return is_replaced and stem not in self.record.wholly_marked

    def list_exercises(self, choice: Sequence[str]) -> None:
        """The lessons of `choice` take the exercises that they have now, as do all that nobody has a mark for."""
        for stem in sorted(self._named(choice)):
            if not self.is_at_hand(stem):
                raise UserError(f"{stem} is a lesson of your own. To update it, give its folder as --extra.")
            self.record.relist(stem, names := list(self.lessons[stem].answers))
            self.warnings.append(
                f"{stem} now counts {', '.join(names)}. Work with no mark for one needs marking again."
            )
        overrides = [(o.column, o.where) for theirs in self.overrides.values() for o in theirs if o.column]
        for stem in self.record.lessons.keys() | {stem for (stem, _), _ in overrides}:
            listed = self.record.lessons.setdefault(stem, Listed([]))
            if self.is_at_hand(stem) and (stem not in self.record.marked or self._was_marked_by_mistake(stem)):
                listed.exercises = list(self.lessons[stem].answers)
        for (stem, name), where in overrides:
            if name not in self.record.lessons[stem].exercises:
                raise UserError(f"{where}: {name} does not count this term. Delete the line, or see --update-lesson.")

    def note_changes_to(self, lesson: Lesson) -> None:
        stem, listed = lesson.path.stem, self.record.lessons[lesson.path.stem].exercises
        added, gone = [n for n in lesson.answers if n not in listed], [n for n in listed if n not in lesson.answers]
        if changes := [f"{verb} {', '.join(names)}" for verb, names in (("gained", added), ("lost", gone)) if names]:
            self.warnings.append(
                f"{stem} has {' and '.join(changes)} since it was first marked. This term still counts the exercises "
                f"that it had then. To count those that it has now, add --update-lesson {stem}."
            )

    def refuse_undated(self, undated: Iterable[tuple[str, str, str]]) -> None:
        """Each is a student, a lesson and a folder of submissions."""
        if found := list(undated):
            students, lessons, folders = (listing(sorted(set(names))) for names in zip(*found, strict=True))
            raise UserError(
                f"The work of {students} on {lessons} was first seen after its deadline, and nothing says when it came "
                "in: students can set the dates of their files, and downloading resets them. "
                f'Mark {folders} with --handed-in "DATE TIME". Or, if the way that you collect work sets those dates, '
                f"put trust_file_dates = true at the top of {self.out / COURSE_FILE}."
            )

    def attempts_of(self, person: Person) -> list[Attempt]:
        return [attempt for name in person.names for attempt in self.record.attempts(name)]

    def result(self, person: Person) -> StudentResult:
        overrides = self.overrides.get(person, [])
        return result_of(person, self.attempts_of(person), self.course, self.record.lessons, overrides)

    def results(self) -> Iterator[StudentResult]:
        return (gradebook.slimmed(self.result(person)) for person in self.people.everyone)

    def commit(self) -> None:
        if backup := self.record.commit():
            self.warnings.append(f"The marks as they were are in {backup}.")

    def report(self) -> list[str]:
        results = list(self.results())
        self.refuse_undated(place for result in results for place in result.undated)
        self.commit()
        if self.people.doubts:
            self.warnings.append(
                f"Some names are doubtful, and each has a row of its own. {listing(self.people.doubts, '. ')}. "
                f"To join two, put them under [same_student] in {self.out / COURSE_FILE}."
            )
        if spared := [
            result.person.name for result in results if any(s.is_imputed and s.points for s in result.scores.values())
        ]:
            self.warnings.append(
                f"An earlier gpulab gave {listing(spared)} points for exercises that their copy of a lesson lacked. "
                "Those stay until that work is marked again. To leave such an exercise out, give it a weight of 0."
            )
        for name in set(self.record.names) - {person.name for person in self.people.everyone}:
            (self.out / "feedback" / f"{file_name(name)}.html").unlink(missing_ok=True)  # now another name's
        report = gradebook.ClassReport(self.record, self.course, results)
        for result, row in report.rows:
            gradebook.feedback(self.out, self.result(result.person), self.course, report.standing(row))
        return report.write(self.warnings)
