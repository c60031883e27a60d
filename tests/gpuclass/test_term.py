"""The record of a term. Here a submission states its own statuses; benchmarks/term.py marks a term for real."""

import csv
import errno
import json
import os
import shutil
import time
from datetime import datetime
from pathlib import Path

import pytest
import submissions as given
from typer.testing import CliRunner

from gpuclass.marking.marker import Marker
from gpuclass.marking.marks import UNKNOWN_LESSON, Found, Mark, refused
from gpuclass.marking.submission import copy_to
from gpuclass.marking.term.record import alone_in
from gpulab.cli import app
from gpulab.exercises import OVER_BUDGET

ONE, TWO = given.LESSON.stem, "02-matrix-add"
STATUSES = {"p": "passed", "f": "failed", "b": "failed", "u": "not solved yet", "n": "not graded: no tool"}
NAMES = {ONE: given.NAMES, TWO: ("grid-shape",), "20-clamp": ("clamp", "histogram", "doubled")}
RELEASED = Path(__file__).parents[1] / "data/released"


def as_stated(marker, scratch):
    found = Found()
    for path in (scratch / "work").rglob("*.ipynb"):
        for stem, letters in json.loads(path.read_text()).items():
            if stem in marker.settings.lessons:
                found.lessons[stem] = {
                    name: Mark(STATUSES[c], f"Of {letters}.", OVER_BUDGET * (c == "b"), [], path.stat().st_mtime)
                    for name, c in zip(NAMES[stem], letters, strict=False)
                }
                for mark in found.lessons[stem].values():
                    mark.is_cut_short = mark.status == "timeout"
    return found if found.lessons else refused("no notebook is a copy of a lesson")


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Marker, "afresh", as_stated)
    monkeypatch.setattr(Marker, "rehearse", lambda marker, stems: None)
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    os.mkdir("out")
    yield
    monkeypatch.undo()
    time.tzset()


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


def page(name):
    return Path("out", name).read_text()


def course(text):
    Path("out/course.toml").write_text(text)


def all_files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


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


def test_a_term_keeps_a_lessons_exercises_until_it_is_told_otherwise():
    shutil.copytree(RELEASED / "instructor", "mine")
    hand_in("week/a", {"20-clamp": "pp"})
    grade("week", "--extra", "mine")
    notebook = json.loads((lesson := Path("mine/20-clamp.ipynb")).read_text())
    notebook["cells"] += [given.code("### BEGIN SOLUTION\n### END SOLUTION"), given.code('check("doubled", doubled)')]
    lesson.write_text(json.dumps(notebook))
    Path("mine/20-clamp.more.exercises.py").write_text(
        "from gpulab.exercises import ValueExercise\nEXERCISES = {'doubled': ValueExercise('f(n)', list, abs)}"
    )
    hand_in("late/b", {"20-clamp": "ppp"})
    given.hand_in(Path("late/c"), {"mine.ipynb": lesson.read_bytes()})
    assert "20-clamp has gained doubled" in grade("late", "--extra", "mine")
    assert (book()["a"], book()["b"], table("canvas.csv")[0]["20-clamp"]) == ("2", "2", "2")
    assert "give its folder as --extra" in grade("--update-lesson", "20-clamp", status=1)
    grade("--update-lesson", "20", "--extra", "mine")
    assert (book()["a"], book()["b"], table("canvas.csv")[0]["20-clamp"]) == ("2", "3", "3")


def test_a_lesson_that_was_first_marked_without_its_extra_takes_the_instructors_exercises(monkeypatch):
    notebook = json.loads(given.LESSON.read_bytes())
    notebook["cells"] += [given.code("### BEGIN SOLUTION\n### END SOLUTION"), given.code('check("clamp", clamp)')]
    exercises = (RELEASED / "instructor/20-clamp.exercises.py").read_bytes()
    given.hand_in(Path("mine"), given.one(notebook) | {f"{ONE}.exercises.py": exercises})
    hand_in("week/a", {ONE: "ppppp"})
    with monkeypatch.context() as forgetful:
        found = Found({ONE: dict.fromkeys(given.NAMES, Mark("passed"))}, {"": [f"a.ipynb {UNKNOWN_LESSON}"]})
        forgetful.setattr(Marker, "afresh", lambda marker, scratch: found)
        assert "mark again with --extra" in grade("week")
    monkeypatch.setitem(NAMES, ONE, (*given.NAMES, "clamp"))
    assert "--extra" not in grade("week", "--extra", "mine") and book() == {"a": "5"}


def test_a_weight_of_0_takes_out_the_points_that_version_2_gave_for_an_old_copy():
    shutil.copytree(RELEASED / "term", "out", dirs_exist_ok=True)
    course(f'timezone = "America/Los_Angeles"\n{page("course.toml")}')
    assert "gave s1 points for exercises that their copy of a lesson lacked" in grade() and book()["s1"] == "11.5"
    course(
        page("course.toml").replace("[weights]", "[weights]\nldmatrix-lanes = 0\nldmatrix-swizzle = 0\ncopy-ring = 0")
    )
    assert "3 scores have fallen since the last run: s1's ldmatrix-lanes from 1 to 0" in grade()
    assert book()["s1"] == "8.5"


def test_the_dates_of_version_2_stand_when_its_work_is_marked_again():
    shutil.copytree(RELEASED / "term", "out", dirs_exist_ok=True)
    course(f'timezone = "America/Los_Angeles"\n{page("course.toml")}')
    for student, date in {"s1": "2030-01-01", "s3": "2020-01-01"}.items():  # the first was on time, the other late
        hand_in(f"week/{student}", {ONE: "pppp", "of": student}, date)
        saved = json.loads(page(f"marks/{student}.json"))
        saved["attempts"][0]["digest"] = copy_to([Path("week", student)], Path(student))
        Path(f"out/marks/{student}.json").write_text(json.dumps(saved))
    grade("week")
    grade("week", "--handed-in", "2027-01-01")
    assert book() == {"s1": "11.5", "s2": "4.3", "s3": "3.3"}


DEADLINE = "late_penalty = 0.1\n[deadlines]\n1 = 2020-01-15\n"


def test_work_keeps_its_earliest_date_until_that_is_corrected():
    course(DEADLINE)
    hand_in("week/a", {ONE: "pppp"})
    grade("week", "--handed-in", "2020-01-15 12:00")
    shutil.copytree("week", "again", copy_function=shutil.copy)
    hand_in("again/b", {ONE: "pppp"})
    assert "work of a had come in earlier" in grade("again", "--handed-in", "2020-01-17")
    grade("again", "--timeout", "99")
    assert book() == {"a": "4", "b": "3.2"}
    assert "needs the folder" in grade("--correct-date", status=1)
    assert "4 scores have fallen" in grade("week", "--handed-in", "2020-01-16", "--correct-date")
    assert book() == {"a": "3.6", "b": "3.2"}


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "PST8", "<+08>-8", ":Asia/Tokyo"])
def test_the_zone_of_the_first_run_holds_wherever_the_reports_are_written(zone, monkeypatch):
    course(DEADLINE)
    hand_in("week/a", {ONE: "pppp"})
    hand_in("late/b", {ONE: "pppp"})
    monkeypatch.setenv("TZ", zone)
    grade("week", "--handed-in", "2020-01-15 23:30")
    monkeypatch.setenv("TZ", "UTC")
    said = grade("late", "--handed-in", "2020-01-16 00:30")
    assert book() == {"a": "4", "b": "3.6"} and "(2020-01-16 00:30)" in book("notes")["b"]
    assert f"time zone is {zone.removeprefix(':')}" in said and "time zone" in page("class.html")
    course(f'timezone = "Europe/Paris"\n{DEADLINE}')
    assert "Europe/Paris" in grade() and book() == {"a": "4", "b": "3.6"}


def test_work_that_is_first_seen_after_its_deadline_needs_a_date():
    course(DEADLINE)
    given.hand_in(Path("real/a"), given.one(given.solved()))
    before, said = all_files(), grade("real", status=1)
    assert "--handed-in" in said and "trust_file_dates = true" in said and all_files() == before

    # Before its deadline it needs none, whatever the date of its file. But the deadline may be set afterwards.
    course(DEADLINE.replace("2020", "2999"))
    hand_in("week/a", {ONE: "pppp"}, "2200-01-01")
    hand_in("week/b", {ONE: "pppp"}, "2020-01-01")
    grade("week")
    course(DEADLINE.replace("2020", "2100"))
    grade("week", "--handed-in", "2100-02-01")
    assert book() == {"a": "4", "b": "4"}
    hand_in("other/c", {ONE: "pppp"}, "2020-01-16")
    grade("other")
    course(DEADLINE)
    assert "The work of c on" in grade(status=1)
    course(f"trust_file_dates = true\n{DEADLINE}")
    grade()
    assert book()["c"] == "3.6"


def test_last_weeks_work_keeps_its_date_in_a_folder_that_has_grown(monkeypatch):
    monkeypatch.setattr(Marker, "afresh", lambda marker, scratch: Found({ONE: {"saxpy": Mark("passed")}}))
    course(DEADLINE)
    given.hand_in(Path("week/a"), given.one(given.solved()))
    grade("week", "--handed-in", "2020-01-15")
    given.hand_in(Path("week/a"), {"notes.txt": b"more"})
    grade("week")
    attempts = json.loads(page("marks/a.json"))["attempts"]
    assert [attempt["arrivals"][ONE]["handed_in"] for attempt in attempts] == ["2020-01-15"] * 2


def test_a_pass_outlasts_a_busy_machine(monkeypatch):
    hand_in("week/a", {ONE: "ppff"})
    grade("week")
    with monkeypatch.context() as busy:
        busy.setitem(STATUSES, "p", "timeout")
        assert "keep their earlier marks" in grade("week", "--timeout", "5")
    assert book() == {"a": "2"} and "vector-add keeps its earlier mark" in book("notes")["a"]
    grade("week", "--timeout", "5")
    assert (book(), book("notes")) == ({"a": "2"}, {"a": ""})


def test_feedback_has_a_total_the_missing_lessons_and_the_newest_attempt():
    course(DEADLINE)
    hand_in("week/a", {ONE: "ppff"})
    hand_in("week/b", {TWO: "p"})
    grade("week", "--handed-in", "2020-01-15")
    hand_in("late/a", {ONE: "pfff"})
    grade("late", "--handed-in", "2020-01-16")
    grade("week", "--timeout", "99")  # which does not make the first attempt the newest
    text = page("feedback/a.html")
    assert f"Total: 2 of {len(table('grades.csv')) // 2} points" in text and f"was handed in: {TWO}." in text
    assert text.count("Of pfff.") == 4 and "Of ppff." not in text
    assert text.count("The attempt that counted is week/a (2020-01-15 23:59)") == 4


def test_a_student_with_an_override_is_dropped_wholly_or_not_at_all():
    hand_in("week/a", {ONE: "pppp"})
    hand_in("week/b", {ONE: "pppp"})
    grade("week")
    Path("out/overrides.csv").write_text("student,exercise,score\na,saxpy,0.5\n")
    before = all_files()
    for options in (["--drop-student", "a"], ["--drop-lesson", "1"]):
        assert "overrides.csv, line 2" in grade(*options, status=1) and all_files() == before
    assert "no lesson '99'" in grade("--drop-student", "b", "--update-lesson", "99", status=1) and all_files() == before
    grade("week", "--drop-student", "a")
    assert book() == {"a": "3.5", "b": "4"}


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


@pytest.mark.parametrize("has_roster", [False, True])
def test_moodles_other_downloads_are_one_student_and_every_row_for_it_can_be_imported(has_roster):
    if has_roster:
        course('roster = "roster.csv"')
        Path("out/roster.csv").write_text("First name,Last name,ID number,Email address\nA,B,,ab@example.edu\n")
    hand_in("1/A B_11_assignsubmission_file", {ONE: "pppp"})
    given.hand_in(Path("1/A B_11_assignsubmission_onlinetext"), {"onlinetext.html": b"Hello"})
    hand_in("2/A B_21_assignsubmission_file_my_lab 2.ipynb", {TWO: "p"})
    given.hand_in(
        Path("2"), {f"A B_21_assignsubmission_{n}": b"" for n in ("file_x.pdf", "onlinetext_onlinetext.html")}
    )
    hand_in("2/C D_22_assignsubmission_file_lab.ipynb", {TWO: "p"})
    grade("1")
    said = grade("2")
    assert sorted(book().values()) == ["1", "5"] and "Skipped" not in said
    assert [(row["Email address"], row[ONE]) for row in table("moodle.csv")] == [("ab@example.edu", "4")] * has_roster
    assert "C D_22" in said.partition("Left out of moodle.csv")[2]


def test_canvas_names_are_grouped_and_late_even_after_a_run_without_the_option():
    for name in (
        "de_la_cruz_LATE_7_91_lab_1_2_x",
        "anon_Ab3x9_92_lab",
        "LATE_anon_12345_93_lab",
        "b_8_94_x",
        "studenttest_5_95_x",
    ):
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
trust_file_dates = true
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
"Student, Test",74,,0a1b2c,A,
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
    assert ">Two, Student</a>" in page("class.html") and "Test" not in page("class.html")
    assert "Well done" in Path("out/feedback/s1.html").read_text()
    assert Path("out/canvas.csv").read_text().splitlines()[:3] == [
        f"Student,ID,SIS User ID,SIS Login ID,Section,{ONE}",
        "Points Possible,,,,,10",
        '"One, Student",71,900001,s1,A,6.6',
    ]
    assert [(row["Email address"], row[ONE]) for row in table("moodle.csv")] == [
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
        ("overrides.csv", "student,exercise,score\na,saxpy,15", "line 2: a is given 15 for saxpy, which is worth 1"),
        ("course.toml", 'timezone = "Europe/Pariss"', 'Did you mean "Europe/Paris"'),
        ("course.toml", 'trust_file_dates = "no"', "true or false"),
        ("marks/a.json", "{", "a.json is damaged"),
        ("marks/a.json", '{"version": 4}', "newer gpulab"),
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
