"""What must hold of the committed notebooks."""

import re

import nbformat
import numpy as np
import pytest
from answers import replacing

import gpulab
from gpulab.classroom.choosing import lessons, with_labs
from gpulab.classroom.contents import Lesson, squeezed
from gpulab.core import simulating
from gpulab.exercises.tables import course_exercises
from gpulab.kernels.sources import text_of
from gpulab.notebook import recordings
from gpulab.notebook.recording_lessons import record_all, without_label

COMMIT = 'asm volatile("cp.async.commit_group;");'
each_lesson = pytest.mark.parametrize("path", lessons(), ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def checked(path):
    return [name for cell in cells(path, "code") for name in re.findall(r'gpulab\.check\("(.*?)"', cell.source)]


@each_lesson
def test_outputs_are_from_one_clean_run_on_a_gpu(path):
    code, card = cells(path, "code"), nbformat.read(path, as_version=4).metadata.gpulab.card
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert code[0].outputs[-1].data["text/plain"] == f"Running on a GPU: {card}."
    assert not [o for cell in code for o in cell.outputs if o.output_type == "error" or o.get("name") == "stderr"]
    for cell in code:
        if cell.source.startswith("%%gpu"):
            assert recordings.find(cell.source) == (card, without_label(cell.outputs, card))


@each_lesson
def test_a_lesson_has_pictures_and_two_to_four_exercises(path):
    assert 2 <= len(checked(path)) <= 4
    assert any("image/png" in output.get("data", {}) for cell in cells(path, "code") for output in cell.outputs)


@each_lesson
def test_links_lead_to_files(path):
    links = {link for cell in cells(path, "markdown") for link in re.findall(r"\]\((.*?)\)", cell.source)}
    files = [link for link in links if re.search(r"(ipynb|png)$|^programs/", link)]
    assert [link for link in files if not (path.parent / link).exists()] == []


@each_lesson
def test_nbgrader_gives_a_point_for_each_exercise_and_keeps_each_solution(path):
    roles = [(cell.source, cell.metadata.get("nbgrader", {})) for cell in cells(path, "code")]
    tests = {role["grade_id"]: role["points"] for _, role in roles if role.get("grade")}
    assert tests == dict.fromkeys(Lesson(path).answers, 1)
    for source, role in roles:
        assert role.get("solution", False) == ("BEGIN SOLUTION" in source)
        assert not role.get("grade") or (f'check("{role["grade_id"]}"' in source and not role["solution"])


def test_every_exercise_is_in_a_lesson():
    assert {name for path in with_labs(None) for name in checked(path)} == course_exercises().keys()


def test_recording_needs_a_gpu():
    with simulating(), pytest.raises(RuntimeError, match="needs a GPU"):
        record_all(lessons())


def fences(path):
    return [code for cell in cells(path, "markdown") for code in re.findall(r"(?s)```\w+\n(.*?)```", cell.source)]


@each_lesson
def test_an_excerpt_is_in_the_file_that_it_names(path):
    for heading, *lines in map(str.splitlines, fences(path)):
        if named := re.fullmatch(r"// From (\S+)", heading):
            assert squeezed("\n".join(lines)) in squeezed(text_of(named[1]))


def tried(kernel, *changes):
    """The trace of a kernel that lesson 15 gives to paste, after a learner's changes, and the launch's variables."""
    codes = fences(lessons()[15])
    [place] = [i for i, code in enumerate(codes) if f"void {kernel}(" in code]
    source = replacing(*changes)(codes[place].removeprefix("%%cuda"))
    names = {"np": np, "gpulab": gpulab, kernel: gpulab.kernel(source)}
    exec(codes[place + 1], names)
    return names["t"], names


def test_the_answers_about_ldmatrix_do_what_the_lesson_says():
    codes = fences(lessons()[15])
    pointed = "int row = 0, col = 0;", next(code for code in codes if code.startswith("int row"))
    swizzled = "__device__ int place(int row, int col) { return row * 64 + col; }"
    swizzled = swizzled, next(code for code in codes if code.startswith("__device__ int place"))
    for changes, conflicts in [(pointed, 28), (pointed + swizzled, 0)]:
        trace, names = tried("deal", *changes)
        assert names["dealt"][5].tolist() == [[102, 103], [902, 903], [110, 111], [910, 911]]
        assert trace.counters["shared_load_conflicts"] == conflicts


@pytest.mark.parametrize(
    ("changes", "is_safe"),
    [
        ((), False),
        (("group 2", "group 1"), True),
        (("group 2", "group 0"), True),
        (("fetch(step + 2);", "", "++step) {", "++step) { fetch(step + 2);"), False),
        (("group 2", "group 1", COMMIT, f"if (step < steps) {COMMIT}"), False),
    ],
    ids=["as given", "one unfinished", "none unfinished", "early fetch", "no empty groups"],
)
def test_the_answers_about_the_ring_do_what_the_lesson_says(changes, is_safe):
    trace, _ = tried("ring_sum", *changes)
    assert all(finding.kind == "slow" for finding in trace.findings) == is_safe
