"""The students in a roster, as a spreadsheet or a campus system saves it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from gpulab.hub import user_name
from gpusim.errors import UserError

from .spreadsheets import cells_of, letters, places_of, read_table

# Headings without their spaces and punctuation. The first kind that a roster has gives the user names.
_HEADINGS = {
    "username": ("username", "user", "login", "loginid", "sisloginid", "netid", "用户名"),
    "email": ("email", "emailaddress", "mail", "studentemail", "邮箱", "电子邮箱", "电子邮件"),
    "id": ("studentid", "studentnumber", "idnumber", "userid", "id", "学号", "學號", "学籍番号", "학번"),
    "name": ("name", "fullname", "studentname", "student", "姓名", "学生姓名", "氏名", "이름"),
    "first": ("firstname", "givenname", "forename"),
    "last": ("lastname", "surname", "familyname"),
    "canvas_id": ("id",),
    "sis_id": ("sisuserid",),
    "section": ("section",),
}
_LONGEST = 64  # bytes; escaping can triple them, and a volume's name must stay under 255


@dataclass(frozen=True)
class Student:
    user: str
    name: str
    email: str
    cells: dict[str, str] = field(default_factory=dict, compare=False)  # as written, by the kind of their heading


def read_roster(path: Path, column: str | None = None, encoding: str | None = None) -> list[Student]:
    """`column` is the heading of the user names, in place of the usual ones."""
    headings = _HEADINGS | ({"username": (letters(column),)} if column else {})
    header, rows = read_table(path, headings, encoding)
    places = places_of(header, headings)
    if not places or (column and "username" not in places):
        wanted = repr(column) if column else "username, email, student id or name"
        raise UserError(
            f"{path.name} has no column headed {wanted}: its headings seem to be {', '.join(header)}. "
            "Add a row of headings, or name the column of user names with --column."
        )
    kind = next((kind for kind in ("username", "email", "id") if kind in places), "name")

    students: dict[str, tuple[int, Student]] = {}
    for line, row in rows.items():
        where = f"{path.name}, line {line}"
        cells = cells_of(row, header, places, where)
        if "Points Possible" in row or "Manual Posting" in row:  # the rows that head a gradebook from Canvas
            continue
        if cells.get("name") == "Student, Test" or (cells.get("name") == "Test Student" and "sis_id" in places):
            continue  # whom Canvas adds for its Student View
        cells["name"] = cells.get("name") or f"{cells.get('first', '')} {cells.get('last', '')}".strip()
        email = cells.get("email", "").lower()
        student = Student(_user(cells.get(kind, ""), kind, where), cells["name"], email, cells)
        first_line, first = students.setdefault(student.user, (line, student))
        # One student can be listed twice, but so can two who share a name.
        if first_line != line and (kind == "name" or user_name(first.name) != user_name(student.name)):
            raise UserError(
                f"{where} and line {first_line} both give the user name {student.user}. "
                "Delete one if they are the same student, or else tell them apart in a column headed username."
            )
    if not students:
        raise UserError(f"{path.name} has headings but no students.")
    return [student for _, student in students.values()]


def _user(cell: str, kind: str, where: str) -> str:
    user = user_name(cell)
    if not user:
        raise UserError(f"{where} has no {kind}. Fill it in, delete the line, or choose another --column.")
    if kind == "email" and not re.fullmatch(r"[^@\s]+@[^@\s]+", cell):
        raise UserError(f"{where} has {cell!r}, which is not one e-mail address.")
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+|\d+[.,]0+", cell, re.IGNORECASE):
        raise UserError(f"{where} has {cell!r}, which a spreadsheet made of a number. Format the column as text.")
    if re.search(r"\?\?|\ufffd|\w\?\w", cell):
        raise UserError(f"{where} has {cell!r}, which lost letters when it was saved. Save it as CSV UTF-8.")
    if len(user.encode()) > _LONGEST:
        raise UserError(f"{where} has {cell!r}, which is too long. Give a shorter one in a column headed username.")
    return user
