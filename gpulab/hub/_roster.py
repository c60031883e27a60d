"""The students in a roster, as a spreadsheet or a campus system saves it."""

import csv
import io
import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from ._accounts import user_name
from ._errors import HubError

# Headings without their spaces and punctuation. The first kind that a roster has gives the user names.
_HEADINGS = {
    "username": ("username", "user", "login", "loginid", "sisloginid", "netid"),
    "email": ("email", "emailaddress", "mail", "studentemail"),
    "id": ("studentid", "studentnumber", "idnumber", "userid", "id"),
    "name": ("name", "fullname", "studentname", "student"),
    "first": ("firstname", "givenname", "forename"),
    "last": ("lastname", "surname", "familyname"),
}
_LONGEST = 64  # bytes; escaping can triple them, and a volume's name must stay under 255

Rows = dict[int, list[str]]  # by line


@dataclass(frozen=True)
class Student:
    user: str
    name: str
    email: str


def read_roster(path: Path, column: str | None = None) -> list[Student]:
    """`column` is the heading of the user names, in place of the usual ones."""
    headings = _HEADINGS | ({"username": (_letters(column),)} if column else {})
    header, rows = _table(path, headings)
    places = _places(header, headings)
    if not places or (column and "username" not in places):
        wanted = repr(column) if column else "username, email, student id or name"
        raise HubError(
            f"{path.name} has no column headed {wanted}: its headings seem to be {', '.join(header)}. "
            "Add a row of headings, or name the column of user names with --column."
        )
    kind = next((kind for kind in ("username", "email", "id") if kind in places), "name")

    students: dict[str, tuple[int, Student]] = {}
    for line, row in rows.items():
        where = f"{path.name}, line {line}"
        if any(row[len(header) :]):
            raise HubError(f"{where} has more cells than there are headings. Put quotes around a name's comma.")
        cells = {key: row[place] for key, place in places.items() if place < len(row)}
        cells["name"] = cells.get("name") or f"{cells.get('first', '')} {cells.get('last', '')}".strip()
        student = Student(_user(cells.get(kind, ""), kind, where), cells["name"], cells.get("email", "").lower())
        first_line, first = students.setdefault(student.user, (line, student))
        # One student can be listed twice, but so can two who share a name.
        if first_line != line and (kind == "name" or user_name(first.name) != user_name(student.name)):
            raise HubError(
                f"{where} and line {first_line} both give the user name {student.user}. "
                "Delete one if they are the same student, or else tell them apart in a column headed username."
            )
    if not students:
        raise HubError(f"{path.name} has headings but no students.")
    return [student for _, student in students.values()]


def _user(cell: str, kind: str, where: str) -> str:
    user = user_name(cell)
    if not user:
        raise HubError(f"{where} has no {kind}. Fill it in, delete the line, or choose another --column.")
    if kind == "email" and not re.fullmatch(r"[^@\s]+@[^@\s]+", cell):
        raise HubError(f"{where} has {cell!r}, which is not one e-mail address.")
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+|\d+[.,]0+", cell, re.IGNORECASE):
        raise HubError(f"{where} has {cell!r}, which a spreadsheet made of a number. Format the column as text.")
    if re.search(r"\?\?|\ufffd|\w\?\w", cell):
        raise HubError(f"{where} has {cell!r}, which lost letters when it was saved. Save it as CSV UTF-8.")
    if len(user.encode()) > _LONGEST:
        raise HubError(f"{where} has {cell!r}, which is too long. Give a shorter one in a column headed username.")
    return user


def _table(path: Path, headings: dict[str, tuple[str, ...]]) -> tuple[list[str], Rows]:
    """The row with the most known headings, under whichever delimiter gives most, and the rows below it."""
    try:
        content = path.read_bytes()
        text = unicodedata.normalize("NFC", content.decode(json.detect_encoding(content))).replace("\0", "")
        readings = [_rows(text, delimiter) for delimiter in "\t;,"]
    except OSError as error:
        raise HubError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, csv.Error) as error:
        raise HubError(f"{path.name} is not CSV in UTF-8. In a spreadsheet, save it as CSV UTF-8.") from error
    if not all(readings):
        raise HubError(f"{path.name} is empty.")

    def likelihood(candidate: tuple[Rows, int]) -> tuple[int, int, int]:
        rows, line = candidate
        return len(_places(rows[line], headings)), -line, len(rows[line])

    rows, top = max(((rows, line) for rows in readings for line in rows), key=likelihood)
    below = {line: row for line, row in rows.items() if line > top and row != rows[top]}
    if unclosed := [line for line, row in below.items() if row[-1].endswith("\0")]:
        raise HubError(f"{path.name}, line {unclosed[0]} opens a quotation mark that is never closed.")
    return rows[top], below


def _rows(text: str, delimiter: str) -> Rows:
    # A last line of NUL ends up inside a cell only if a quotation mark is left open.
    reader = csv.reader(io.StringIO(text + "\n\0", newline=None), delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        cells = [" ".join(cell.split()) for cell in row]
        if any(cells) and row != ["\0"]:
            rows[line] = cells
        line = reader.line_num + 1
    return rows


def _places(row: list[str], headings: dict[str, tuple[str, ...]]) -> dict[str, int]:
    cells = [_letters(cell) for cell in row]
    found = {kind: [cells.index(name) for name in names if name in cells] for kind, names in headings.items()}
    return {kind: places[0] for kind, places in found.items() if places}


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", user_name(heading))
