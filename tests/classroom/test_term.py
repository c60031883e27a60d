"""The record of a term. Here a submission states its own statuses; benchmarks/term.py marks a term for real."""

import csv
import errno
import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest
import submissions as given
from typer.testing import CliRunner

from gpulab.classroom.choosing import lessons
from gpulab.classroom.contents import Lesson
from gpulab.classroom.marking.marker import Marker
from gpulab.classroom.marking.marks import Found, Mark, refused
from gpulab.classroom.marking.record import alone_in
from gpulab.cli import app
from gpulab.exercises import OVER_BUDGET

ONE, TWO, FIFTEEN = given.LESSON.stem, "02-matrix-add", "15-tensor-cores"
STATUSES = {"p": "passed", "f": "failed", "b": "failed", "u": "not solved yet", "n": "not graded: no tool"}
RELEASED = Path(__file__).parents[1] / "data/released"


def as_stated(marker, scratch):
    found = Found()
    for path in (scratch / "work").rglob("*.ipynb"):
        for stem, letters in json.loads(path.read_text()).items():
            if stem in marker.settings.lessons:
                names = {ONE: given.NAMES, "20-clamp": ("clamp", "histogram")}.get(stem, ("grid-shape",))
                names = list(Lesson(lessons()[15]).answers)[: len(letters)] if stem == FIFTEEN else names
                found.lessons[stem] = {
                    name: Mark(STATUSES[c], "", OVER_BUDGET * (c == "b"), [], path.stat().st_mtime)
                    for name, c in zip(names, letters, strict=True)
                }
    return found if found.lessons else refused("no notebook is a copy of a lesson")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Marker, "afresh", as_stated)
    os.mkdir("out")


def hand_in(place, lessons, date="2027-01-10"):
    path, content = Path(place), json.dumps(lessons).encode()
    given.hand_in(*((path.parent, {path.name: content}) if path.suffix == ".ipynb" else (path, {"a.ipynb": content})))
    for each in (path, *path.glob("*")):
        os.utime(each, (datetime.fromisoformat(date).timestamp(),) * 2)


def grade(*options, status=0):
    result = CliRunner().invoke(app, ["grade", *options, "--out", "out"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def table(name):
    return list(csv.DictReader(Path("out", name).read_text(encoding="utf-8-sig").splitlines()))


def book(column="total"):
    return {row["student"]: row[column] for row in table("gradebook.csv")}


def test_a_run_adds_to_the_record_and_only_a_flag_drops():
    hand_in("week/a", {ONE: "ppff"})
    hand_in("week/b", {ONE: "pfff"})
    grade("week")
    hand_in("late/c.zip", {ONE: "pppp"})
    grade("late")
    hand_in("week/a", {TWO: "p"})  # in place of her first week's
    hand_in("week/b", {ONE: "fpff"})
    grade("week")
    grade("week", "--lessons", "2")
    assert book() == {"a": "3", "b": "2", "c": "4"}
    assert "saved/marks.backup-1" in grade("--drop-student", "C", "--drop-lesson", "2")
    assert book() == {"a": "2", "b": "2"} and Path("out/saved/marks.backup-1/c.json").exists()
    assert "has no marks of 'c'" in grade("--drop-student", "c", status=1)


def test_forgetting_extra_loses_nothing_and_a_mended_exercise_is_marked_again():
    shutil.copytree(RELEASED / "instructor", "mine")
    hand_in("week/a", {"20-clamp": "pp"})
    hand_in("other/b", {"20-clamp": "pf"})
    grade("week", "--extra", "mine")
    grade("other", "--extra", "mine")
    assert "Without --extra" in grade("week")
    assert (book(), book("notes")) == ({"a": "2", "b": "1"}, {"a": "", "b": ""})

    (exercises := Path("mine/20-clamp.exercises.py")).write_text(exercises.read_text() + "# stricter")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(STATUSES, "p", "not graded: The exercise is at fault")
        assert "keep their earlier marks" in grade("week", "--extra", "mine")
        assert book()["a"] == "2"
        patch.setitem(STATUSES, "p", "failed")
        grade("week", "--extra", "mine")
    assert book() == {"a": "0", "b": "1"}
    assert book("notes") == {"a": "", "b": "20-clamp: marked by an earlier version of the lesson"}


def test_exercises_that_a_copy_never_had_cost_it_nothing():
    hand_in("week/all", {FIFTEEN: "pppp"})
    hand_in("week/half", {FIFTEEN: "ppfu"})
    grade("week")
    assert book() == {"all": "4", "half": "2"} and table("canvas.csv")[0][FIFTEEN] == "4"
    hand_in("late/newer", {FIFTEEN: "ppppuuu"})
    grade("late")
    assert book() == {"all": "7", "half": "3.5", "newer": "4"} and table("canvas.csv")[0][FIFTEEN] == "7"
    assert "an earlier copy" in book("notes")["all"] and "4 of 4 passed" in Path("out/feedback/all.html").read_text()


def test_marks_of_the_first_release_stay_when_other_work_is_marked():
    shutil.copytree(RELEASED / "marks", "out", dirs_exist_ok=True)
    hand_in("late/new", {ONE: "pppp"})
    grade("late")
    old = list(csv.DictReader((RELEASED / "marks/grades.csv").read_text().splitlines()))
    assert [row for row in table("grades.csv") if row["student"] == "learner"] == old
    assert "reads x[5]" in Path("out/feedback/learner.html").read_text()


def test_one_student_under_several_names_and_what_is_only_doubtful():
    names = {"cara": "pfff", "cara.zip": "fpff", "Lee": "pfff", "lee.zip": "ffpp", "kim.zip": "ffff"}
    names |= {"kim (1).zip": "pppp", "kim-final": "pfff", "lab (1)": "pfff", "lab (2)": "ppff"}
    for name, letters in names.items():
        hand_in(f"week/{name}", {ONE: letters})
    given.hand_in(Path("week"), {"notes.txt": b"", "cara (1).zip": b"PK cut short"})
    said = grade("week")
    assert book() == {"cara": "2", "Lee": "3", "kim": "4", "kim-final": "1", "lab (1)": "1", "lab (2)": "2"}
    assert "2 attempts" in book("notes")["cara"] and "cannot be opened" in book("notes")["cara"]
    assert "kim: may be the same student as kim-final" in said and "notebooks: notes.txt" in said
    Path("out/course.toml").write_text('[same_student]\nkim-final = "kim"')
    assert "kim-final" not in grade() and "kim-final" not in book()


def test_moodles_folders_are_one_student_across_assignments_unless_two_share_a_name():
    for week, number, name in [(1, 11, "A B"), (1, 12, "C D"), (1, 13, "C D"), (2, 21, "A B")]:
        hand_in(f"{week}/{name}_{number}_assignsubmission_file", {ONE: "pppp"} if week == 1 else {TWO: "p"})
    assert "may be the same" in grade("1")
    grade("2")
    assert list(book().values()) == ["5", "4", "4"]


def test_canvas_names_are_grouped_and_late_even_after_a_run_without_the_option():
    for name in ("de_la_cruz_LATE_7_91_lab_1_2_x", "anon_Ab3x9_92_lab", "LATE_anon_12345_93_lab", "b_8_94_x"):
        hand_in(f"week/{name}.ipynb", {ONE: "pppp"}, "2027-03-01")  # the date of the download
    given.hand_in(Path("week"), {"de_la_cruz_LATE_7_text.html": b"", "c_9_text.html": b""})
    Path("out/course.toml").write_text("late_penalty = 0.25\n[deadlines]\n1 = 2027-01-15")
    assert "add --canvas" in grade("week")
    grade("week", "--canvas")
    assert book() == {"anon_12345": "3", "anon_Ab3x9": "4", "b_8": "4", "c_9": "", "de_la_cruz_7": "3"}
    assert [row["ID"] for row in table("canvas.csv")] == ["", "", "", "8", "9", "7"]


def test_untouched_lessons_are_not_counted():
    hand_in("week/a", {ONE: "ppfu", TWO: "u"})
    grade("week")
    assert {row["lesson"] for row in table("grades.csv")} == {ONE}


def test_a_refused_submission_blanks_only_the_lessons_that_it_may_have_held():
    hand_in("1/a", {ONE: "pppp"})
    given.hand_in(Path("1"), {"b.zip": b"PK"})
    hand_in("late/b", {ONE: "ppff"})
    hand_in("2/a", {TWO: "p"})
    grade("1")
    assert book()["b"] == ""
    grade("late"), grade("2")
    assert book() == {"a": "5", "b": "2"}


COURSE = """version = 1
roster = "roster.csv"
late_penalty = 0.1
over_budget = 0.5
[weights]
saxpy = 4
1 = 2
[deadlines]
0-1 = 2027-01-15
"""
ROSTER = """Student,ID,SIS User ID,SIS Login ID,Section,Email
Points Possible,,,,,
"One, Student",71,900001,s1,A,S1@example.edu
"Two, Student",72,900002,s2,A,s2@example.edu
"Three, Student",73,900003,s3,B,s3@example.edu
"""


def test_the_course_file_and_the_overrides():
    given.hand_in(Path("out"), {"course.toml": COURSE.encode("utf-8-sig"), "roster.csv": ROSTER.encode()})
    hand_in("week/Student One", {ONE: "pbff"}, "2027-01-15 23:59")
    hand_in("late/900001.zip", {ONE: "pfpf"}, "2027-01-17 00:01")
    hand_in("late/s2", {ONE: "pppp"}, "2027-02-20")
    hand_in("week/stranger", {ONE: "pfff"})
    assert "stranger: not on the roster" in grade("week")
    assert "all this work is late" in grade("late")
    assert book() == {"s1": "6.2", "s2": "0", "s3": "", "stranger": "2"}
    grade("late", "--handed-in", "2027-01-16 09:00")
    assert book() == {"s1": "6.6", "s2": "9", "s3": "", "stranger": "2"}

    edited = Path("out/gradebook.csv").read_bytes().replace(b"6.6", b"7")
    Path("out/gradebook.csv").write_bytes(edited)
    Path("out/overrides.csv").write_text(f"Student;Exercise;Score;Comment\ns3;{ONE}/saxpy;1,5;<b>Oral\nS1;;;Well done")
    assert "may have been edited" in grade("late") and "edited" not in grade()
    assert Path("out/saved/gradebook.backup-1.csv").read_bytes() == edited
    assert "&lt;b&gt;Oral" in Path("out/feedback/s3.html").read_text()
    assert "Well done" in Path("out/feedback/s1.html").read_text()
    assert Path("out/canvas.csv").read_text().splitlines()[:3] == [
        f"Student,ID,SIS User ID,SIS Login ID,Section,{ONE}",
        "Points Possible,,,,,10",
        '"One, Student",71,900001,s1,A,6.6',
    ]
    assert [(row["Email address"], row[ONE]) for row in table("moodle.csv")][:3] == [
        ("S1@example.edu", "6.6"),
        ("s2@example.edu", "9"),
        ("s3@example.edu", "1.5"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("course.toml", "late_penality = 0.1", "no setting 'late_penality'"),
        ("course.toml", "late_penalty = 10", "from 0 to 1"),
        ("course.toml", "[weights]\n1 = 2\nover_budget = 0.5", "must stand above"),
        ("course.toml", "[weights]\nsaxpi = 2", "no lesson 'saxpi'"),
        ("course.toml", '[deadlines]\n1 = "1/2/27"', "is not a date"),
        ("course.toml", 'roster = "gone.csv"', "Cannot read"),
        ("course.toml", "roster = gone.csv", "line 1"),
        ("overrides.csv", "student,exercise,score\nab,saxpy,1", "line 2: no student is called 'ab'. Did you mean a?"),
        ("overrides.csv", "student,exercise,score\na,,1", "is not one exercise"),
        ("overrides.csv", "student,exercise,score\na,saxpy,nan", "not a number"),
        ("overrides.csv", "student,exercise,score\na,saxpy,1\nA,saxpy,0", "another score"),
        ("marks/a.json", "{", "a.json is damaged"),
        ("marks/a.json", '{"version": 3}', "newer gpulab"),
    ],
)
def test_a_slip_in_the_instructors_files_stops_the_run_before_it_writes(name, text, message):
    hand_in("week/a", {ONE: "pppp"})
    given.hand_in(Path("out"), {name: text.encode()})
    assert message in grade("week", status=1)
    assert [path.read_text() for path in Path("out").rglob("*.*")] == [text]


def test_a_full_disk_is_named_and_so_is_another_run(monkeypatch):
    def write_nothing(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    hand_in("week/a", {ONE: "pppp"})
    with alone_in(Path("out")):
        assert "Another gpulab grade" in grade("week", status=1)
    monkeypatch.setattr(Path, "write_bytes", write_nothing)
    assert "Cannot use out/record.json: No space left" in grade("week", status=1)
