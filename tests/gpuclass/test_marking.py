"""`gpulab grade`, from the command line. benchmarks/grading.py marks a whole class, with a trouble each."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import submissions as given
from typer.testing import CliRunner

import gpulab
from gpuclass.contents import read_course
from gpuclass.handout import hand_out
from gpuclass.lessons import labs, lessons
from gpuclass.marking import submission
from gpuclass.marking.holdings import Holdings
from gpuclass.marking.marker import Marker
from gpuclass.marking.marks import MarkingSettings
from gpulab.cli import app


def grade(folder, *options):
    result = CliRunner().invoke(app, ["grade", str(folder / "class"), "--out", str(folder / "out"), *options])
    assert result.exit_code == 0, result.output
    return table(folder / "out/grades.csv")


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", given.all_at_once(), ids=lambda kind: ascii(kind[0]))
def test_a_submission_gets_its_marks_and_is_not_changed(kind, tmp_path):
    name, files, wanted = kind
    given.hand_in(tmp_path / "class" / name, files)
    before = contents(tmp_path / "class")
    rows = grade(tmp_path, "--lessons", "1", "--timeout", "5" if "timeout" in wanted else "600")
    assert given.misgraded(rows, {given.as_listed(name): wanted}) == {}
    assert contents(tmp_path / "class") == before
    for page in (tmp_path / "out").rglob("*.html"):
        assert "<script>" not in page.read_text() and "<b>" not in page.read_text()


def test_the_reports_of_a_class_that_was_interrupted_and_then_changed(tmp_path):
    wrong = given.one(given.solved(given.ADD, "out[i] = a[i] - b[i]", "def blocks_needed", "\ndf blocks_needed"))
    waiting = given.one(given.solved(given.CEILING, "__import__('signal').pause()"))  # so the run cannot end first
    for name, files in {"a": given.one(given.blank()), "b": waiting, "c": {given.FILE: b"{"}}.items():
        given.hand_in(tmp_path / "class" / name, files)
    command = [sys.executable, "-m", "gpulab", "grade", "class", "--out=out", "--jobs=1", "--timeout=600"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not (tmp_path / "out/marks/a.json").exists():
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert "The same command carries on" in run.stderr.read()
    assert not (tmp_path / "out/grades.csv").exists()

    # A mark that could only have come from the saved file shows that the student was not marked again.
    saved = json.loads((path := tmp_path / "out/marks/a.json").read_text())
    saved["attempts"][0]["lessons"][given.LESSON.stem]["saxpy"]["status"] = "passed"
    path.write_text(json.dumps(saved))
    given.hand_in(tmp_path / "class/b", wrong)
    grade(tmp_path, "--timeout=600")
    book = table(tmp_path / "out/gradebook.csv")
    assert [(row["student"], row["total"]) for row in book] == [("a", "1"), ("b", "2"), ("c", "")]
    assert "cut short" in book[2]["notes"]
    _, mistake = table(tmp_path / "out/mistakes.csv")
    assert (mistake["exercise"], mistake["students"]) == ("vector-add", "1")
    page = (tmp_path / "out/feedback/b.html").read_text()
    assert "elements are wrong" in page and "data:image/png;base64," in page
    assert re.search(r"Cell \d+, which begins with `df blocks_needed.*`, raised SyntaxError on line 2", page)

    given.hand_in(
        tmp_path / "class/a", given.one(given.solved(given.GUARD, given.GUARD.replace("i < n", "i < n / 2 + 1")))
    )
    assert [row["score"] for row in grade(tmp_path, "--timeout=600")[:4]] == [
        "1",
        "1",
        "1",
        "1",
    ]  # the best of both attempts
    latest = json.loads(path.read_text())["attempts"][-1]["lessons"][given.LESSON.stem]["saxpy"]
    assert latest["status"] == "failed" and latest["pictures"]


AS_MARKED = """import importlib, math
from IPython import display
display.Image = None  # so that showing a picture would raise
importlib.reload(importlib.import_module("gpulab.exercises.checker"))
importlib.reload(gpulab.exercises)
importlib.reload(gpulab)
from gpulab import estimate

def under_another_name(n, threads):
    gpulab.plots.memory_order(np.eye(2))
    assert math.isnan(estimate(lambda: None).seconds)
    return -(-n // threads)"""


@pytest.mark.parametrize("check", ["from gpulab import check", "from gpulab.exercises import check"])
def test_a_marked_notebook_only_offers_its_answers_however_it_imports_gpulab(tmp_path, check):
    slip = "def under_another_name(n, threads):\n    return (n"  # which would cost a learner the earlier one
    offer = f"{check}\ncheck('blocks-needed', lambda *sizes: under_another_name(*sizes))"
    given.hand_in(tmp_path / "class/a", given.one({"cells": list(map(given.code, [AS_MARKED, slip, offer]))}))
    assert grade(tmp_path, "--lessons", "1")[0]["status"] == "passed"


@pytest.mark.parametrize(
    "changed",
    [
        "gpulab/cli.py",
        "gpusim/heap.py",
        "gpuclass/contents.py",
        "gpusim/frontends/c/channel.c",
        "gpusim/cards/h100.json",
        "notebooks/kernels/add.cu",
        "notebooks/exercises/matrix_products.py",
        "notebooks/exercises/12-cuda-c-programs/main.c",
    ],
)
def test_a_change_to_any_file_that_decides_a_mark_changes_the_rules(changed, monkeypatch):
    def rules():
        return Marker([], MarkingSettings((), None, 60, 4, True)).rules

    before, read = rules(), Path.read_bytes
    assert rules() == before
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"\n" * path.match(changed))
    assert rules() != before


def test_the_exercises_that_need_gcc(tmp_path, tools):
    notebook = given.one(given.solved(lesson=lessons()[12]), "lab.ipynb")
    program = (lessons()[0].parent / "programs/row_sums.c").read_bytes()
    as_canvas = {"a_7_91_lab.ipynb": notebook["lab.ipynb"], "a_LATE_7_92_row_sums-1.c": program}
    given.hand_in(tmp_path / "class", as_canvas | {"b_8_93_lab.ipynb": notebook["lab.ipynb"]})
    statuses = [row["status"] for row in grade(tmp_path, "--canvas")]
    assert statuses == ["passed"] * 3 + ["not submitted: row_sums.c is missing", "passed", "passed"]


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "..\\x", "C:\\x"])
def test_a_zip_that_points_outside_is_refused_before_anything_is_unpacked(tmp_path, name):
    given.hand_in(tmp_path / "a.zip", {"first": b"1", name: b"2"})
    with pytest.raises(submission.Ungradable, match="outside its folder"):
        submission.copy_to([tmp_path / "a.zip"], tmp_path / "copy")
    assert list(contents(tmp_path)) == [tmp_path / "a.zip"]


def test_a_small_zip_that_unpacks_too_large_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z, z.open("x", "w") as file:
        for _ in range(501):
            file.write(bytes(2**20))
    with pytest.raises(submission.Ungradable, match="500 MiB"):
        submission.copy_to([tmp_path / "a.zip"], tmp_path / "copy")
    assert not contents(tmp_path / "copy")


def test_a_link_out_of_a_folder_and_a_damaged_zip_are_refused(tmp_path):
    given.hand_in(tmp_path, {"a/kept": b"", "other/work.ipynb": b"{}", "b.zip": b"PK\3\4 cut short"})
    (tmp_path / "a/work.ipynb").symlink_to("../other/work.ipynb")
    for name, message in [("a", "link that points outside"), ("b.zip", "cannot be opened")]:
        with pytest.raises(submission.Ungradable, match=message):
            submission.copy_to([tmp_path / name], tmp_path / f"copy of {name}")


def test_a_cell_of_no_known_type_is_not_taken_for_a_missing_answer(tmp_path):
    given.hand_in(tmp_path / "class/a", {given.FILE: given.saved(given.solved()).replace(b'"code"', b'"Code"')})
    assert {(row["score"], "cell's type" in row["status"]) for row in grade(tmp_path)} == {("", True)}


def test_work_that_is_not_recognised_or_not_grouped_is_said_to_be(tmp_path):
    unknown = given.saved({"cells": [given.code('gpulab.check("clamp", clamp)')]})
    given.hand_in(tmp_path / "class", {"a_7_91_x.ipynb": unknown, "a_7_92_y.ipynb": given.saved(given.blank())})
    options = ["grade", str(tmp_path / "class"), "--out", str(tmp_path / "out"), "--lessons", "0-1"]
    assert "add --canvas" in CliRunner().invoke(app, options).output
    first, second = table(tmp_path / "out/gradebook.csv")
    assert (first["total"], "--extra" in first["notes"]) == ("", True)
    assert (second["total"], second["notes"]) == ("0", "not submitted: 00-your-gpu")


def test_an_instructors_lesson_in_a_course_folder_is_missed_aloud_and_a_stray_program_is_told_its_name(tmp_path):
    own = given.saved({"cells": [given.code(f'gpulab.check("{name}", f)') for name in ("clamp", "histogram")]})
    given.hand_in(tmp_path / "class/a", given.one(given.blank()) | {"20-clamp.ipynb": own})
    given.hand_in(tmp_path / "class/b", {"homework.cu": b"int main() {}"})
    said = CliRunner().invoke(app, ["grade", str(tmp_path / "class"), "--out", str(tmp_path / "out")]).output
    assert "were not marked: 20-clamp.ipynb. If they are your own, mark again with --extra" in said
    assert "20-scan" not in (tmp_path / "out/grades.csv").read_text()  # which has a histogram too
    assert "lab-heat.cu or lab-nearest.cu" in table(tmp_path / "out/gradebook.csv")[1]["notes"]


def test_a_lab_is_known_by_its_name_or_by_its_starter_code(tmp_path):
    heat, nearest = (lab.with_suffix(".cu").read_bytes() for lab in labs())
    hand_out([lessons()[12]], tmp_path)
    files = {
        "Heat.CU": b"",
        "homework 3.cu.txt": heat,
        "heat2.cu": nearest,
        "theatre.cu": b"",
        "lab-heat.backup-1.cu": heat,
    }
    given.hand_in(tmp_path, files)
    holdings = Holdings(tmp_path, read_course(None))
    assert [path.name for path in holdings.answers(Path("lab-heat.cu"))] == ["Heat.CU", "homework 3.cu.txt"]
    assert [path.name for path in holdings.answers(Path("lab-nearest.cu"))] == ["heat2.cu"]
    assert holdings.stray_programs() == [tmp_path / "theatre.cu"]
    assert holdings.work().keys() == {"lab-heat", "lab-nearest"}


def test_a_lab_that_forgets_sizeof_is_told_so(tmp_path, tools):
    solution = labs()[0].with_suffix(".cu").read_text()
    (tmp_path / "heat.cu").write_text(solution.replace("sizeof(float) * rows", "rows"))
    message = gpulab.check("heat-plate", tmp_path / "heat.cu").message
    assert "is a sizeof missing" in " ".join(message.split()) and "wide" not in message


def test_a_broken_compiler_stops_the_run_before_anyone_is_marked(tmp_path, monkeypatch, tools):
    given.hand_in(tmp_path / "class/a", {"lab-heat.cu": labs()[0].with_suffix(".cu").read_bytes()})
    given.hand_in(tmp_path / "tools/bin", {"gcc": b"#!/bin/sh\nexit 1"})
    (tmp_path / "tools/bin/gcc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin:{os.environ['PATH']}")
    result = CliRunner().invoke(app, ["grade", str(tmp_path / "class"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 1 and "Nobody was marked" in result.output and "nvcc and gcc failed" in result.output
    assert not contents(tmp_path / "out")


def test_a_checkout_earns_nothing_and_a_damaged_copy_costs_nothing(tmp_path):
    solution, exercises = given.LESSON.read_bytes(), "gpulab/notebooks/exercises/01.exercises.py"
    given.hand_in(tmp_path / "class/a", {f"gpulab/notebooks/{given.FILE}": solution, exercises: b""})
    given.hand_in(tmp_path / "class/b", {given.FILE: solution, "01-old.ipynb": b"{", "old.ipynb": b"{"})
    assert CliRunner().invoke(app, ["start", str(tmp_path / "class/b/course"), "--no-launch"]).exit_code == 0
    assert len(grade(tmp_path)) == 2 * 4
    a, b = table(tmp_path / "out/gradebook.csv")
    assert (a["total"], b["total"]) == ("", "4") and "checkout" in a["notes"]
    assert all(note in b["notes"] for note in ("shipped solution", "read 01-old.ipynb", "read old.ipynb"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "class/out"], "lies inside the submissions"),
        (["--out", "out", "--lessons", "99"], "There is no lesson '99'"),
        (["--out", "out"], "class is empty"),
    ],
)
def test_a_bad_command_is_refused_and_writes_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("class")
    assert message in CliRunner().invoke(app, ["grade", "class", *options]).stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / "class"]
