"""What was written against the first release, or stored with it, still works. data/released has its files."""

import csv
import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import gpulab
from gpuclass.contents import Lesson
from gpuclass.lessons import lessons
from gpulab.cli import app
from gpulab.core import course_folder, simulating, surroundings
from gpulab.exercises.tables import course_exercises
from gpulab.hub import read_hashes
from gpulab.hub._accounts import matches
from gpulab.notebook import recordings
from gpulab.notebook.magics import CourseMagics

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/data/released"
PROMISED = json.loads((RELEASED / "promised.json").read_text())
LATER_EXERCISES = """from gpulab.exercises import ValueExercise
EXERCISES = {"histogram": ValueExercise("f(n)", lambda rng: [(1,)], lambda n: "ours")}"""


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture
def grown_course(tmp_path, monkeypatch):
    """The course with a lesson 20 of its own, which has an exercise called histogram."""
    (folder := tmp_path / "grown").mkdir()
    shutil.copytree(course_folder() / "exercises", folder / "exercises")
    shutil.copy(lessons()[1], folder)
    later = (RELEASED / "instructor/20-clamp.ipynb").read_text().replace('check(\\"clamp', 'print(\\"clamp')
    (folder / "20-later.ipynb").write_text(later)
    (folder / "exercises/20-later.exercises.py").write_text(LATER_EXERCISES)
    monkeypatch.setattr(surroundings, "_COURSE_FOLDERS", [folder])
    course_exercises.cache_clear()
    yield
    course_exercises.cache_clear()


def test_every_name_is_there_and_takes_its_arguments_in_their_order():
    for name, parameters in PROMISED["names"].items():
        found = pkgutil.resolve_name(name)
        assert not parameters or list(inspect.signature(found).parameters)[: len(parameters)] == parameters, name


def test_every_command_keeps_its_options():
    commands = typer.main.get_command(app).commands
    for name, options in PROMISED["options"].items():
        assert set(options) <= {option for p in commands[name].params for option in (*p.opts, *p.secondary_opts)}


def test_lessons_exercises_methods_and_counters_keep_their_names():
    with gpulab.trace() as trace:
        pass
    assert set(PROMISED["lessons"]) <= {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert set(PROMISED["exercises"]) <= course_exercises().keys()
    assert set(PROMISED["methods"]) <= set(gpulab.METHODS)
    assert set(PROMISED["counters"]) <= trace.counters.keys()


@pytest.mark.parametrize("term", ["term", "term-old-copies"])
def test_a_term_of_version_2_keeps_its_marks_and_is_not_moved_to_another_zone(stored, term, monkeypatch):
    def totals(folder):
        return [(row["student"], row["total"]) for row in rows(folder / term / "gradebook.csv")]

    monkeypatch.setenv("TZ", "UTC")
    refused = CliRunner().invoke(app, ["grade", "--out", term])
    assert refused.exit_code == 1 and "the lateness of s1, s2 would change" in refused.output
    assert (stored / term / "record.json").read_bytes() == (RELEASED / term / "record.json").read_bytes()
    for zone in ("America/Los_Angeles", "Asia/Tokyo"):
        monkeypatch.setenv("TZ", zone)
        assert "time zone is America/Los_Angeles" in run("grade", "--out", term)
        assert rows(stored / term / "grades.csv") == rows(RELEASED / term / "grades.csv")
        assert totals(stored) == totals(RELEASED)


def test_a_cell_that_had_a_recording_has_one_unless_its_lesson_has_changed():
    cells = {recordings.digest(cell): cell for lesson in lessons() for cell in Lesson(lesson).solved}
    unchanged = [cells[key] for key in PROMISED["recorded_cells"] if key in cells]
    assert unchanged and all(map(recordings.find, unchanged))


def test_a_cell_of_an_older_lesson_says_how_to_get_the_new_one(capsys):
    with simulating():
        CourseMagics().gpu("", "print('as it once was')")
    assert "gpulab start --restore" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("module", ["_docker", "_kubernetes"])
def test_the_hubs_configurations_find_what_they_import(module):
    """From the text, since the cluster's packages are in its own image alone."""
    assert "\ndef configure(c: Config) -> None:" in (ROOT / f"gpulab/hub/{module}.py").read_text()


def test_a_class_earns_the_same_marks_and_its_saved_marks_do_not_get_in_the_way(stored):
    run("grade", "class", "--out", "marks", "--extra", "instructor")
    assert rows(stored / "marks/grades.csv") == rows(RELEASED / "marks/grades.csv")


def test_saved_verdicts_benchmarks_and_logins_open(stored):
    assert "2 of 2" in run("progress", "class/learner")
    assert json.loads(Path("bench.json").read_text())["card"] in run("bench", "--load", "bench.json")
    [login] = rows(stored / "logins/passwords-1.csv")
    assert matches(login["password"], read_hashes(stored / "logins/hub/hashes.json")[login["username"]])


def test_an_instructors_number_still_means_their_lesson_when_the_course_has_grown(stored, grown_course):
    run("start", "theirs", "--no-launch", "--extra", "instructor", "--lessons", "20")
    run("start", "ours", "--no-launch", "--lessons", "20")
    assert [path.as_posix() for path in sorted(Path().glob("[ot]*/*.ipynb"))] == [
        "ours/20-later.ipynb",
        "theirs/20-clamp.ipynb",
    ]


def test_an_instructors_exercise_keeps_its_name_when_the_course_has_grown(stored, grown_course, monkeypatch):
    assert not gpulab.check("histogram", lambda n: 4 * n)
    monkeypatch.chdir("class/learner")
    assert gpulab.check("histogram", lambda n: 4 * n)
