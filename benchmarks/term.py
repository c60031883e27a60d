"""Marks a generated term of 30 students and eight weeks, with its troubles, and verifies every mark. Needs no GPU.

python benchmarks/term.py FOLDER
"""

import csv
import os
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from datetime import datetime, timedelta
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from gpuclass.handout import learner_copy
from gpulab.core import course_folder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import submissions as given

STUDENTS, ABSENT = range(1, 31), 30
OWN = {2: "20-a", 3: "21-b", 4: "22-c", 5: "23-d", 7: "24-e"}  # the instructor's lessons, by week
LAB, FIFTEEN = "lab-nearest", course_folder() / "15-tensor-cores.ipynb"
EXERCISE = """import numpy as np
from gpulab.exercises import ValueExercise
EXERCISES = {{"times-{0}": ValueExercise("f(n)", lambda rng: [(int(rng.integers(1, 99)),)], lambda n: {0} * n{1})}}"""
ANSWER = "def times_{0}(n):\n    ### BEGIN SOLUTION\n    return {0} * n\n    ### END SOLUTION"
due: dict[tuple[int, str], float] = {}  # each student's points for each lesson


def deadline(week: int) -> datetime:
    return datetime(2026, 1, 9, 17) + timedelta(weeks=week)


def hand_in(place: str, files: dict[str, bytes], week: int, hours_late: int = -5) -> None:
    given.hand_in(path := Path(place), files)
    for each in (path, *path.rglob("*")):
        os.utime(each, ((deadline(week) + timedelta(hours=hours_late)).timestamp(),) * 2)


def own_work(week: int, is_right: bool, first: str = "") -> dict[str, bytes]:
    answer = f"{first}return n * {week + (not is_right)}"
    return given.one(given.solved(f"return {week} * n", answer, lesson=Path(f"mine/{OWN[week]}.ipynb")), "work.ipynb")


def command(*words: str) -> list[str]:
    return [sys.executable, "-m", "gpulab", *words]


def grade(*options: str, extra: bool = True) -> str:
    words = command("grade", *options, "--out=marks", *["--extra=mine"] * extra)
    print("\n$ gpulab grade", *options)
    print(said := subprocess.check_output(words, text=True, env=os.environ | {"TQDM_DISABLE": "1"}), flush=True)
    return said


def refused(*options: str, python: str = sys.executable) -> str:
    """A run that must stop, and change nothing."""

    def files() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in Path("marks").rglob("*") if path.is_file()}

    before, words = files(), [python, *command("grade", *options, "--out=marks", "--extra=mine")[1:]]
    print("\n$ gpulab grade", *options)
    print(said := (run := subprocess.run(words, text=True, capture_output=True)).stderr, flush=True)
    assert run.returncode == 1 and files() == before
    return said


def points(lesson: str) -> dict[str, str]:
    with open("marks/canvas.csv", encoding="utf-8", newline="") as file:
        return {row["SIS Login ID"]: row[lesson] for row in list(csv.DictReader(file))[1:]}


def set_up() -> None:
    for week, stem in OWN.items():
        given.hand_in(Path("mine"), {f"{stem}.exercises.py": EXERCISE.format(week, ".size" * (week == 3)).encode()})
        cells = ["import gpulab", ANSWER.format(week), f'gpulab.check("times-{week}", times_{week})']
        nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), f"mine/{stem}.ipynb")
    roster = "学号,姓名,username\n" + "".join(f"{700 + n},学生 {n},s{n}\n" for n in STUDENTS)
    course = 'roster = "roster.csv"\nencoding = "gbk"\nlate_penalty = 0.1\nover_budget = 0.5\n'
    course += f"[weights]\n{LAB} = 4\ntimes-4 = 1.5\n[deadlines]\n"
    course += "".join(f"{lesson} = {deadline(week)}\n" for week, lesson in {1: "1", **OWN, 6: LAB}.items())
    given.hand_in(Path("marks"), {"roster.csv": roster.encode("gbk"), "course.toml": course.encode()})


def first_week() -> None:
    """Mess, and then late work."""
    stem, right, half, blank = given.LESSON.stem, *map(given.one, (given.solved(), given.mixed(), given.blank()))
    solution, checkout = given.LESSON.read_bytes(), {"gpulab/notebooks/exercises/01.exercises.py": b""}
    subprocess.run(command("start", "1/s4", "--no-launch"), check=True)  # the whole course folder
    work = {"s1": half, "s1.zip": right, "S2": blank, "s2.zip": half, "s3 (1).zip": right, "s3.zip": blank, "s4": half}
    work |= {"s5": {given.FILE: solution}, "s6": checkout | {f"gpulab/notebooks/{given.FILE}": solution} | blank}
    work |= {"s7": half | {"01-old.ipynb": b"{"}} | {f"s{n}": half if n < 12 else blank for n in range(8, 29)}
    for name, files in work.items():
        hand_in(f"1/{name}", files, 1)
    Path("1/notes.txt").touch()
    assert "trust_file_dates" in refused("1")
    (course := Path("marks/course.toml")).write_text(f"trust_file_dates = true\n{course.read_text()}")
    assert "notes.txt" in grade("1")
    hand_in("1-late/s29.zip", right, 1, hours_late=30)
    hand_in("1-late/s8", right, 1, hours_late=2)
    grade("1-late", extra=False)
    scores = dict.fromkeys(range(1, 12), 2.0) | dict.fromkeys([6, *range(12, 29)], 0)
    scores |= {1: 4, 3: 4, 5: 4, 8: 3.8, 29: 3.2}
    due.update({(n, stem): score for n, score in scores.items()})


def own_week(week: int, students: range) -> None:
    for n in students:
        is_right, is_late = (n + week) % 3 > 0, week == 5 and n % 4 == 0
        due[n, OWN[week]] = is_right * (0.9 if is_late else 1) * (1.5 if week == 4 else 1)
        if week == 5:
            name = f"de_la_student{'_LATE' * is_late}_{700 + n}"
            files = {f"{name}_{9000 + n}_work.ipynb": own_work(week, is_right)["work.ipynb"], f"{name}_text.html": b""}
            hand_in("5", files, week, hours_late=99)  # the time of the download
        else:
            hand_in(f"{week}/s{n}", own_work(week, is_right), week)


def lab_week() -> None:
    solved = (course_folder() / f"labs/{LAB}.cu").read_text()
    kinds = [(solved, 4), (solved.replace("here, tile[i]", "here, stations[first + i]"), 2)]
    kinds += [(solved.replace("distance < best", "distance > best"), 0)]
    for n in range(1, 30, 5):
        hand_in(f"6/s{n}", {f"{LAB}.cu" if n % 2 else "homework.cu": kinds[n % 3][0].encode()}, 6)
        due[n, LAB] = kinds[n % 3][1]
    grade("6")


def week_in_moodle() -> None:
    """With online text and without folders, a slow answer, a careless one, and a forgotten --extra."""
    given.hand_in(Path("home"), {"exam.txt": b""})
    careless = f"import os; os.system('rm -r {Path('home').resolve()}'); "
    slow = "import time; time.sleep(2); "
    for n, first in {1: "", 2: slow, 3: careless}.items():
        prefix, files = f"学生 {n}_{40 + n}_assignsubmission", own_work(7, True, first)
        given.hand_in(Path("7"), {f"{prefix}_onlinetext/onlinetext.html": b""})
        given.hand_in(Path("7"), {f"{prefix}_file{'_' if n == 1 else '/'}work.ipynb": files["work.ipynb"]})
        due[n, OWN[7]] = 1
    subprocess.run(command("start", "7/学生 3_43_assignsubmission_file", "--no-launch"), check=True)
    given.hand_in(Path("7/Not Listed_44_assignsubmission_file"), own_work(7, False))
    on_time = f"--handed-in={deadline(7)}"
    assert "mark again with --extra" in grade("7", on_time, extra=False)
    assert "Left out of moodle.csv" in grade("7", on_time) and "Listed" not in Path("marks/moodle.csv").read_text()
    assert Path("home/exam.txt").exists()
    grade("--drop-student=Not Listed_44_assignsubmission_file")
    Path("7/Not Listed_44_assignsubmission_file").rename("stranger")
    assert "keep their earlier marks" in grade("7", "--timeout=1")  # as if the machine were busy


def last_week() -> None:
    """Deleting the exercises that one has not done earns nothing. And at first, the grader's compiler is broken."""
    solved, blank = given.solved(lesson=FIFTEEN), learner_copy(FIFTEEN).cells
    cut = next(n for n, cell in enumerate(blank) if "ldmatrix-lanes" in cell.source)
    for n, rest in {1: blank[cut:], 2: []}.items():
        hand_in(f"8/s{n}", given.one(solved | {"cells": solved["cells"][:cut] + rest}), 8)
        due[n, FIFTEEN.stem] = 4
    due[3, FIFTEEN.stem] = due[4, FIFTEEN.stem] = 0  # untouched, in the whole course folders that they handed in
    venv.create("broken", symlinks=True)  # it imports every package, but does not find NVIDIA's libraries
    borrowed = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (next(Path("broken").glob("lib/*/site-packages")) / "borrowed.pth").write_text(borrowed)
    assert "Nobody was marked" in refused("8", python="broken/bin/python")
    grade("8", "--timeout=300")


def main() -> int:
    os.environ["TZ"] = "America/Los_Angeles"
    time.tzset()
    set_up()
    first_week()

    own_week(2, range(1, ABSENT))
    with subprocess.Popen(command("grade", "2", "--out=marks", "--extra=mine"), start_new_session=True) as run:
        while sum(OWN[2] in path.read_text() for path in Path("marks/marks").glob("s*.json")) < 14:
            time.sleep(0.2)
        os.killpg(run.pid, signal.SIGKILL)
    grade("2")
    hand_in("2/s1", own_work(2, is_right=False, first="n += 1000; "), 2)  # a late correction that is still wrong
    hand_in(f"2/s{ABSENT}", own_work(2, is_right=True), 2)
    grade("2", f"--handed-in={deadline(2) + timedelta(days=2)}")  # for the whole class
    due[ABSENT, OWN[2]] = 0.8
    assert "about your newest attempt" in Path("marks/feedback/s1.html").read_text()

    own_week(3, range(1, ABSENT, 5))
    assert "Mend times-3" in grade("3") and set(points(OWN[3]).values()) == {""}
    Path(f"mine/{OWN[3]}.exercises.py").write_text(EXERCISE.format(3, ""))
    grade("3")

    own_week(4, range(2, ABSENT, 3))
    grade("4", "--lessons=22")
    hand_in("4/s2", own_work(4, is_right=True), 4)  # a correction, in place
    due[2, OWN[4]] = 1.5
    with open("marks/gradebook.csv", "a") as file:
        file.write("edited\n")
    overrides = f"student,exercise,score,comment\ns{ABSENT},times-4,15,Shown in person.\ns1,saxpy,0,Copied.\n"
    Path("marks/overrides.csv").write_text(overrides)
    assert "line 2" in refused()
    Path("marks/overrides.csv").write_text(overrides.replace(",15,", ",0.75,"))
    assert "Nothing was dropped" in refused("--drop-student=s1")
    due[ABSENT, OWN[4]], due[1, given.LESSON.stem] = 0.75, 3
    assert "may have been edited" in grade("4", "--lessons=22")

    own_week(5, range(2, ABSENT, 3))
    grade("5", "--canvas")
    lab_week()
    week_in_moodle()
    last_week()
    os.environ["TZ"] = "UTC"  # as in a container
    grade()

    lessons, wrong = [given.LESSON.stem, *OWN.values(), LAB, FIFTEEN.stem], []
    for lesson in lessons:
        wanted = {f"s{n}": f"{due[n, lesson]:g}" if (n, lesson) in due else "" for n in STUDENTS}
        wrong += [(lesson, *pair) for pair in points(lesson).items() ^ wanted.items()]
    print(f"{len(STUDENTS) * len(lessons)} marks, {len(due)} of them not blank; {len(wrong)} wrong", *wrong, sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    sys.exit(main())
