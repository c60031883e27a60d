"""Rosters, and `gpulab logins`."""

import csv
import json
import re
import unicodedata

import openpyxl
import pytest
from typer.testing import CliRunner

from gpuclass.roster import Student, read_roster
from gpulab.cli import app
from gpulab.hub import read_hashes, user_name
from gpulab.hub._accounts import matches

CLEAN = "name,email\nStudent 1,student1@example.edu\nÉtudiant 2,student2@example.edu\n学生 3,student3@example.edu\n"
CLASS = [
    Student("student1@example.edu", "Student 1", "student1@example.edu"),
    Student("student2@example.edu", "Étudiant 2", "student2@example.edu"),
    Student("student3@example.edu", "学生 3", "student3@example.edu"),
]


@pytest.fixture
def roster(tmp_path):
    def write(content):
        (path := tmp_path / "roster.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
        CLEAN.replace("name,email", '"Full Name","E-mail address"').replace("student1@ex", "Student1@EX"),
        CLEAN.replace("\n", ',"section; room",\n'),
        "Name:,Parallel computing\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN + CLEAN,
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("name", "First name,Last name").replace("nt ", "nt,").replace("生 ", "生,"),
        CLEAN.rstrip(),
    ],
    ids=lambda _: "",
)
def test_a_messy_roster_reads_as_the_clean_one(roster, content):
    assert read_roster(roster(content)) == CLASS


@pytest.mark.parametrize(
    ("content", "column", "users"),
    [
        ("Name,Email,Student ID,NetID\nStudent 1,s@example.edu,007,S1\n", None, ["s1"]),
        ("Name,Student ID\nStudent 1,007\nStudent 1,008\n", None, ["007", "008"]),
        ("name\nÉtudiant  1\n学生 2\nStudent, 3\n", None, ["étudiant-1", "学生-2", "student-3"]),
        ("Name,Email,学号\nStudent 1,s@example.edu,007\n", "学号", ["007"]),
        ("Name,Email\nStudent 1,s@example.edu\n", "name", ["student-1"]),
    ],
)
def test_the_column_that_gives_user_names(roster, content, column, users):
    assert [student.user for student in read_roster(roster(content), column)] == users


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,email\n", "no students"),
        ("student1@example.edu\n", "no column headed username.*--column"),
        ("name\nÉtudiant 1\n".encode("cp1252"), "save it as CSV UTF-8"),
        ("name\n?? 1\n", "line 2.*lost letters"),
        (CLEAN + "Student 4,\n", "line 5 has no email"),
        (CLEAN + "Student 4,none\n", "line 5 has 'none'"),
        (CLEAN + "Student,4,student4@example.edu\n", "line 5 has more cells"),
        (CLEAN + "Student 4,STUDENT1@example.edu\n", "line 5 and line 2"),
        ("name\nStudent 1\nstudent 1\n", "line 3 and line 2"),
        ('username,name\ns1,"Student 1\ns2,Student 2\n', "line 2 opens a quotation mark"),
        ("id\n2.02501E+11\n", "Format the column as text"),
        ("name\n" + "学" * 22, "too long"),
        ("name\n../\n", "line 2 has no name"),
    ],
)
def test_a_roster_that_cannot_be_trusted_says_why(roster, content, message):
    with pytest.raises(RuntimeError, match=message):
        read_roster(roster(content))


def test_a_column_that_is_not_there(roster):
    with pytest.raises(RuntimeError, match=r"no column headed 'login'.*name, email"):
        read_roster(roster(CLEAN), "login")


@pytest.mark.parametrize(
    ("typed", "user"),
    [("../student/1", "student-1"), ("=@student 1", "student-1"), ("\uff33tu\u200bdent", "student"), ("छात्र", "छात्र")],
)
def test_user_names(typed, user):
    assert user_name(typed) == user_name(user) == user


@pytest.fixture
def command(roster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text, *options: (
        CliRunner().invoke(app, ["logins", str(roster(text)), *options], catch_exceptions=False).output
    )


def table(folder, number):
    with (folder / f"logins/passwords-{number}.csv").open(encoding="utf-8-sig") as file:
        return {row["username"]: row for row in csv.DictReader(file)}


def working(folder, rows):
    hashes = read_hashes(folder / "logins/hub/hashes.json")
    return [user for user, row in rows.items() if matches(row["password"], hashes.get(user))]


def test_passwords_are_private_and_the_hub_gets_only_hashes(command, tmp_path):
    assert f"GPULAB_LOGINS={tmp_path}/logins/hub" in command(CLEAN)
    rows = table(tmp_path, 1)
    assert working(tmp_path, rows) == [student.user for student in CLASS]
    assert len(passwords := {row["password"] for row in rows.values()}) == 3
    (hashes,) = (tmp_path / "logins/hub").iterdir()
    assert not any(password in hashes.read_text() for password in passwords)
    assert len({stored.split(":")[0] for stored in read_hashes(hashes).values()}) == 3
    assert all((tmp_path / name).stat().st_mode & 0o077 == 0 for name in ("logins", "logins/passwords-1.csv"))


def test_late_students_resets_and_leavers(command, tmp_path):
    command("username\ns1\ns2\n")
    first = table(tmp_path, 1)
    assert "1 new, 2 unchanged" in command("username\ns0\ns1\ns2\n")
    assert working(tmp_path, first | table(tmp_path, 2)) == ["s1", "s2", "s0"]

    assert "The hub logs out" in command("username\ns0\ns1\ns2\n", "--reset", "S1")
    assert (working(tmp_path, first), working(tmp_path, table(tmp_path, 3))) == (["s2"], ["s1"])
    assert re.match("Error: .*no user 's9'", command("username\ns1\n", "--reset", "s9"))

    assert "kept until you add --prune: s0, s2" in command("username\ns1\n")
    assert working(tmp_path, first) == ["s2"]
    assert "The hub logs out" in command("username\ns1\n", "--prune")
    assert list(read_hashes(tmp_path / "logins/hub/hashes.json")) == ["s1"]
    assert not (tmp_path / "logins/passwords-4.csv").exists()


def test_a_name_stays_text(command, tmp_path):
    command("name\n=1+1\n")
    assert table(tmp_path, 1)["1+1"]["name"] == "'=1+1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ({"version": 1, "users": {"s1": ""}}, "damaged"),
        ({"version": 2}, "format 2"),
    ],
)
def test_unreadable_hashes_are_never_replaced(command, tmp_path, content, message):
    (hashes := tmp_path / "logins/hub/hashes.json").parent.mkdir(parents=True)
    hashes.write_text(text := content if isinstance(content, str) else json.dumps(content))
    assert re.match(f"Error: .*{message}", command(CLEAN))
    assert hashes.read_text() == text


def test_a_roster_in_chinese_from_a_workbook_or_in_gbk(roster, tmp_path):
    (book := openpyxl.Workbook()).active.append(["并行计算"])
    for row in (["学号", "姓名"], [123, "学生一"], [202501000002.0, "学生二"]):
        book.active.append(row)
    book.active["A3"].number_format = "00000"
    book.save(tmp_path / "roster.xlsx")
    wanted = [Student("00123", "学生一", ""), Student("202501000002", "学生二", "")]
    assert read_roster(tmp_path / "roster.xlsx") == wanted
    path = roster("学号,姓名\n00123,学生一\n202501000002,学生二\n".encode("gbk"))
    assert read_roster(path, encoding="gbk") == wanted
    for encoding, message in [(None, "--encoding gbk"), ("chinese!!x", "no encoding")]:
        with pytest.raises(RuntimeError, match=message):
            read_roster(path, encoding=encoding)
