"""What the instructor lays down in the --out folder: course.toml, and overrides.csv."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from gpusim.errors import UserError

from ...lessons import choose
from ...roster import Student, read_roster
from ...spreadsheets import cells_of, places_of, read_table
from .dates import Calendar, moment
from .people import People, Person

VERSION = 1
COURSE_FILE, OVERRIDES = "course.toml", "overrides.csv"
SETTINGS = {"version": int, "roster": str, "column": str, "encoding": str, "late_penalty": object}
SETTINGS |= {"over_budget": object, "weights": dict, "deadlines": dict, "same_student": dict}
SETTINGS |= {"timezone": str, "trust_file_dates": bool}
HEADINGS = {"student": ("student",), "exercise": ("exercise",), "score": ("score",), "comment": ("comment", "comments")}

Column = tuple[str, str]  # a lesson and an exercise
Catalogue = Mapping[Path, Sequence[str]]  # each lesson's exercises


@dataclass
class Course:
    calendar: Calendar
    names_its_zone: bool = False
    roster: list[Student] = field(default_factory=list)
    same_student: dict[str, str] = field(default_factory=dict)
    weights: dict[Column, float] = field(default_factory=dict)
    deadlines: dict[str, float] = field(default_factory=dict)
    late_penalty: float = 0
    over_budget: float = 0

    def worth(self, column: Column) -> float:
        return self.weights.get(column, 1)


class Override(NamedTuple):
    column: Column | None
    score: float | None
    comment: str
    where: str  # its file and line


def _zone(name: str) -> ZoneInfo:
    if name not in (known := available_timezones()):
        close = get_close_matches(name, known, 1)
        advice = f'Did you mean "{close[0]}"?' if close else 'Write it as "Europe/Paris" or "Asia/Shanghai".'
        raise UserError(f"there is no time zone {name!r}. {advice}")
    return ZoneInfo(name)


def _amount(value: Any, what: str, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        raise UserError(f"{what} must be a number from 0 to {most:g}, and not {value!r}.")
    return value


def _exercises(name: str, catalogue: Catalogue) -> list[Column]:
    """By an exercise's name, or by the heading of its column in the gradebook."""
    columns = [(lesson.stem, exercise) for lesson, exercises in catalogue.items() for exercise in exercises]
    return [column for column in columns if name.casefold() in (column[1].casefold(), "/".join(column).casefold())]


def read_course_file(out: Path, catalogue: Catalogue, zone: ZoneInfo) -> Course:
    """`zone` holds unless the file names another."""
    if not (path := out / COURSE_FILE).exists():
        return Course(Calendar(zone))
    try:
        return _course(tomllib.loads(path.read_text(encoding="utf-8-sig")), out, catalogue, zone)
    except UnicodeError:
        raise UserError(f"{path} is not in UTF-8. Save it again as that.") from None
    except (UserError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"In {path}: {error}") from None


def _course(given: dict[str, Any], out: Path, catalogue: Catalogue, zone: ZoneInfo) -> Course:
    for key, value in given.items():
        if key not in SETTINGS:
            raise UserError(f"there is no setting {key!r}. They are {', '.join(SETTINGS)}.")
        if not isinstance(value, SETTINGS[key]):
            kind = {int: "a whole number", str: "a text in quotes", dict: f"a table that starts with [{key}]"}
            kind[bool] = "true or false, with no quotes"
            raise UserError(f"{key} must be {kind[SETTINGS[key]]}.")
        if isinstance(value, dict) and (stray := value.keys() & SETTINGS.keys()):
            raise UserError(f"{min(stray)} must stand above the first line that starts with [.")
    if given.get("version", VERSION) != VERSION:
        raise UserError(f"its version is {given['version']}, and this gpulab reads version {VERSION}.")
    zone = _zone(given["timezone"]) if "timezone" in given else zone
    course = Course(Calendar(zone, given.get("trust_file_dates", False)), "timezone" in given)
    course.late_penalty, course.over_budget = (_amount(given.get(k, 0), k, 1) for k in ("late_penalty", "over_budget"))
    if "roster" in given:
        course.roster = read_roster(out / given["roster"], given.get("column"), given.get("encoding"))
    for name, other in given.get("same_student", {}).items():
        if isinstance(other, dict):
            raise UserError(f'a name with a dot needs quotes, as in "{name}.{min(other)}".')
        course.same_student[name] = str(other)
    for lessons, date in given.get("deadlines", {}).items():
        course.deadlines |= {lesson.stem: moment(date, zone) for lesson in choose(list(catalogue), [lessons])}
    # An exercise's own weight comes last, and so wins over its lesson's.
    for name, weight in sorted(given.get("weights", {}).items(), key=lambda pair: bool(_exercises(pair[0], catalogue))):
        columns = _exercises(name, catalogue) or [
            (lesson.stem, exercise) for lesson in choose(list(catalogue), [name]) for exercise in catalogue[lesson]
        ]
        course.weights |= dict.fromkeys(columns, _amount(weight, f"the weight of {name}", 1000))
    return course


def read_overrides(out: Path, people: People, catalogue: Catalogue, course: Course) -> dict[Person, list[Override]]:
    found: dict[Person, list[Override]] = {}
    if not (path := out / OVERRIDES).exists():
        return found
    header, rows = read_table(path, HEADINGS)
    if not (places := places_of(header, HEADINGS)).keys() >= {"student", "exercise", "score"}:
        raise UserError(f"{path} needs a first row with the headings {', '.join(HEADINGS)}.")
    for line, row in rows.items():
        cells = dict.fromkeys(HEADINGS, "") | cells_of(row, header, places, where := f"{path}, line {line}")
        if not (person := people.find(cells["student"]) or people.find(cells["student"].removeprefix("'"))):
            close = get_close_matches(cells["student"], [person.name for person in people.everyone], 1)
            advice = f"Did you mean {close[0]}?" if close else "Write the name as gradebook.csv has it."
            raise UserError(f"{where}: no student is called {cells['student']!r}. {advice}")
        columns = _exercises(cells["exercise"], catalogue)
        if len(columns) != 1 and (cells["exercise"] or cells["score"]):
            raise UserError(f"{where}: {cells['exercise']!r} is not one exercise. Copy its heading from gradebook.csv.")
        override = Override(columns[0] if columns else None, _score(cells["score"], where), cells["comment"], where)
        if override.score and override.score > (worth := course.worth(columns[0])):
            raise UserError(
                f"{where}: {person.name} is given {cells['score']} for {columns[0][1]}, which is worth {worth:g}. "
                f"A score is in points, so correct it, or give the exercise another weight in {COURSE_FILE}."
            )
        earlier = found.setdefault(person, [])
        if len({o.score for o in (*earlier, override) if o.column == override.column} - {None}) > 1:
            raise UserError(f"{where}: an earlier line gives {person.name} another score for that. Delete one.")
        earlier.append(override)
    return found


def _score(cell: str, where: str) -> float | None:
    try:
        if cell and not 0 <= float(cell.replace(",", ".")) < math.inf:
            raise ValueError
    except ValueError:
        raise UserError(f"{where}: the score {cell!r} is not a number of points, such as 0.5.") from None
    return float(cell.replace(",", ".")) if cell else None
