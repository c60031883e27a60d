"""The tables and pages that a run leaves."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from ...handout import write_whole
from ...spreadsheets import as_csv, rows_of
from ..marks import KEPT, NOT_GRADED, NOT_SUBMITTED, PASSED, UNKNOWN_LESSON, is_tried, listing, score
from .course_file import COURSE_FILE, HEADINGS, OVERRIDES, Column, Course
from .people import FROM_CANVAS, MOODLE, Person
from .record import TermRecord, file_name
from .results import Scored, StudentResult, total

Table = tuple[list[str], list[list[Any]]]
MOODLE_IDS = {"id": "ID number", "email": "Email address", "username": "Username"}


def figure(points: float | None) -> float | None:
    """As a person would write it: 1, and not 1.0 or 0.9999999."""
    return None if points is None else int(rounded) if (rounded := round(points, 4)) % 1 == 0 else rounded


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gpuclass.marking.term"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"score": score, "figure": figure, "file_name": file_name}


def _page(path: Path, template: str, **values: Any) -> None:
    write_whole(path, _templates.get_template(template).render(values).encode(errors="replace"))


def feedback(out: Path, result: StudentResult, course: Course, standing: Mapping[str, Any]) -> None:
    """`standing` depends on what the whole class has handed in, so it is known only at the end of a run."""
    lessons = defaultdict[str, dict[str, Scored]](dict)
    tried = {stem for stem, _ in result.tried}
    for (stem, name), scored in sorted(result.scores.items(), key=lambda pair: pair[0][0]):
        if (stem in tried or scored.comments or not tried) and not scored.is_imputed:
            lessons[stem][name] = scored
    path = out / "feedback" / f"{file_name(result.person.name)}.html"
    _page(path, "feedback.html", result=result, lessons=lessons, course=course, standing=standing)


def slimmed(result: StudentResult) -> StudentResult:
    """Without what only the feedback needs, so that a large class takes little more memory than a small one."""
    for scored in result.scores.values():
        for each in filter(None, (scored, scored.newest)):
            each.mark = replace(each.mark, message="", pictures=[])
    return result


def _canvas_cells(person: Person, is_from_canvas: bool) -> list[str]:
    cells = person.listed.cells if person.listed else {}
    numbers = [parts[2] for name in person.names if is_from_canvas and (parts := FROM_CANVAS.fullmatch(name))]
    numbers *= not person.name.startswith("anon_")
    # A column headed ID is Canvas's own number only in a roster that came from there.
    number = numbers[0] if numbers else cells.get("canvas_id", "") if "sis_id" in cells else ""
    login = cells.get("username") or cells.get("email") or person.name * (not cells and not number)
    return [
        cells.get("name") or person.name,
        number,
        cells.get("sis_id", cells.get("id", "")),
        login,
        cells.get("section", ""),
    ]


def _moodle_ids(person: Person, has_roster: bool) -> dict[str, str]:
    if person.listed:
        return {kind: person.listed.cells.get(kind, "") for kind in MOODLE_IDS}
    # With no roster, the name of a folder is taken for a user name, if it could be one.
    could_be = not has_roster and re.fullmatch(r"[A-Za-z0-9][\w.@-]*", person.name, re.ASCII)
    return dict.fromkeys(MOODLE_IDS, "") | {
        "username": person.name if could_be and not MOODLE.search(person.name) else ""
    }


def _changes(before: list[dict[str, str]], after: list[dict[str, str]]) -> Iterator[str]:
    """Between two of grades.csv. A score that was blank has not moved."""
    old = {(row["student"], row["lesson"], row["exercise"]): row["score"] for row in before}
    moves = defaultdict[str, list[str]](list)
    for row in after:
        if (was := old.get((row["student"], row["lesson"], row["exercise"]))) and was != row["score"]:
            way = "risen" if float(row["score"] or 0) > float(was) else "fallen"
            moves[way].append(f"{row['student']}'s {row['exercise']} from {was} to {row['score'] or 'blank'}")
    for way, moved in sorted(moves.items()):
        yield f"{len(moved)} score{' has' if len(moved) == 1 else 's have'} {way} since the last run: {listing(moved)}."


class ClassReport:
    def __init__(self, record: TermRecord, course: Course, results: Sequence[StudentResult]) -> None:
        self.record, self.course, meant = record, course, defaultdict[str, set[str]](set)
        for stem, folder in (pair for result in results for pair in result.tried):
            meant[folder].add(stem)
        counted = {stem for stem, lesson in record.lessons.items() if lesson.is_asked}.union(*meant.values())
        self.lessons = sorted(counted or {stem for result in results for stem, _ in result.scores})
        self.columns: list[Column] = [(stem, name) for stem in self.lessons for name in record.lessons[stem].exercises]
        self.columns = self.columns or [("", "")]
        self.possible = figure(sum(map(course.worth, self.columns)))
        self.rows = [(result, {column: result.of(column, meant) for column in self.columns}) for result in results]
        self.cells = [(result.person.name, *c, scored) for result, row in self.rows for c, scored in row.items()]

    def standing(self, row: dict[Column, Scored]) -> dict[str, Any]:
        """A student's total, and the lessons that count for the class but hold no work of theirs."""
        held = {stem for (stem, _), scored in row.items() if scored.points or scored.remarks or is_tried([scored.mark])}
        missing = [stem for stem in self.lessons if stem not in held]
        return {"total": total(list(row.values())), "possible": self.possible, "missing": missing}

    def _grades(self) -> Table:
        rows = [[*which, figure(scored.points), scored.mark.status] for *which, scored in self.cells]
        return ["student", "lesson", "exercise", "score", "status"], rows

    def _gradebook(self) -> Table:
        def row_of(result: StudentResult, row: dict[Column, Scored]) -> list[Any]:
            blank = [(stem, scored.mark.status) for (stem, _), scored in row.items() if scored.points is None]
            notes = [f"{status}: {stem}" if status == NOT_SUBMITTED and stem else status for stem, status in blank]
            notes += [*result.notes, *(attempt.lessons[""][""].status for attempt in result.troubles)]
            points = [*(scored.points for scored in row.values()), total(list(row.values()))]
            return [result.person.name, *map(figure, points), "; ".join(dict.fromkeys(notes))]

        headings = (f"{stem}/{name}" if name else "score" for stem, name in self.columns)
        return ["student", *headings, "total", "notes"], [row_of(*pair) for pair in self.rows]

    def _by_lesson(self, row: dict[Column, Scored]) -> list[float | None]:
        return [figure(total([row[column] for column in row if column[0] == stem])) for stem in self.lessons]

    def _canvas(self) -> Table:
        possible = [figure(sum(self.course.worth(c) for c in self.columns if c[0] == stem)) for stem in self.lessons]
        rows = [[*_canvas_cells(r.person, self.record.is_from_canvas), *self._by_lesson(row)] for r, row in self.rows]
        headings = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *self.lessons]
        return headings, [["Points Possible", "", "", "", "", *possible], *rows]

    def _moodle(self) -> tuple[Table, list[str]]:
        """Moodle gives up a whole import at a row whose student it cannot find. Also what to say of those left out."""
        ids = {result.person: _moodle_ids(result.person, bool(self.course.roster)) for result, _ in self.rows}
        counts = {kind: sum(bool(known[kind]) for known in ids.values()) for kind in MOODLE_IDS}
        best, said = max(counts, key=lambda kind: counts[kind]), []
        rows = [
            [result.person.full_name, *ids[result.person].values(), *self._by_lesson(row)]
            for result, row in self.rows
            if ids[result.person][best]
        ]
        if left_out := [person.name for person in ids if not ids[person][best]]:
            said.append(
                f"Left out of moodle.csv, as Moodle could not tell who they are: {', '.join(left_out)}. "
                f"Give each an e-mail address, an ID number or a user name in the roster that {COURSE_FILE} names."
            )
        if any(0 < count < len(rows) for count in counts.values()):
            said.append(f"To import moodle.csv, map its column {MOODLE_IDS[best]}. Another is blank for some students.")
        return (["Full name", *MOODLE_IDS.values(), *self.lessons], rows), said

    def write(self, warnings: list[str]) -> list[str]:
        """Returns what to tell the instructor."""
        out, made_by, statuses = self.record.out, defaultdict(list), defaultdict(list)
        for student, lesson, name, scored in self.cells:
            statuses[lesson, name].append(scored.mark.status)
            if scored.mistake:
                made_by[lesson, name, scored.mistake].append(student)
        mistakes = sorted(made_by.items(), key=lambda pair: -len(pair[1]))
        counted = [[*key, len(names)] for key, names in mistakes]
        grades, book, (moodle, left_out) = self._grades(), self._gradebook(), self._moodle()
        changes = _changes(self.record.last_table("grades.csv"), rows_of(as_csv(*grades).encode()))
        warnings = [*self._ungraded(), *warnings, *changes, *left_out]
        names = {result.person.name: result.person.full_name for result, _ in self.rows}
        page = {"book": book[1], "possible": self.possible, "mistakes": mistakes, "statuses": statuses, "names": names}
        _page(out / "class.html", "class.html", warnings=warnings, course=self.course, **page)

        tables = {"grades.csv": grades, "gradebook.csv": book, "canvas.csv": self._canvas(), "moodle.csv": moodle}
        tables["mistakes.csv"] = ["lesson", "exercise", "mistake", "students"], counted
        for name, table in tables.items():
            # Excel reads accents as UTF-8 only after a byte-order mark.
            content = as_csv(*table).encode("utf-8-sig" if name == "gradebook.csv" else "utf-8")
            if backup := self.record.write_table(name, content):
                warnings.append(
                    f"{name} may have been edited, so it was saved as {backup} before it was written again. "
                    f"To change a score for good, put it in {out / OVERRIDES}."
                )
        if not (out / OVERRIDES).exists():
            write_whole(out / OVERRIDES, as_csv(list(HEADINGS), []).encode("utf-8-sig"))
        passed = sum(scored.mark.status == PASSED for *_, scored in self.cells)
        students = f"{len(self.rows)} student{'s' * (len(self.rows) != 1)}"
        summary = f"{students}, {passed} of {len(self.cells)} exercises passed."
        summary += f" Start with {out / 'class.html'}. The course's time zone is {self.course.calendar.zone}."
        return [summary, *warnings]

    def _ungraded(self) -> Iterator[str]:
        blank = [cell for cell in self.cells if cell[3].points is None and cell[3].mark.status.startswith(NOT_GRADED)]
        if students := {student for student, *_ in blank}:
            yield f"{len(students)} could not be wholly graded: grades.csv says why."
        faults = {
            name: scored.mark.status for _, _, name, scored in blank if "exercise is at fault" in scored.mark.status
        }
        yield from (f"Mend {name} and mark again, as it is {status}" for name, status in faults.items())
        if kept := sum(any(KEPT in note for note in result.notes) for result, _ in self.rows):
            yield f"{kept} could not be marked again, and keep their earlier marks: gradebook.csv says why."
        said = (text for r, _ in self.rows for text in (*r.notes, *(a.lessons[""][""].status for a in r.troubles)))
        pattern = rf"([^;:]+) {re.escape(UNKNOWN_LESSON)}"
        if unknown := sorted({name.strip() for text in said for name in re.findall(pattern, text)}):
            yield (
                f"Some notebooks have exercises that no lesson has, and those were not marked: {listing(unknown)}. "
                "If they are your own, mark again with --extra and the folder of your lessons."
            )
