"""Nothing that a learner has since changed passes for what they have now."""

import json
import shutil

import pytest
from notebook_kernels import gpu_cell, lesson_cell, notebook_kernel

from gpuclass.handout import hand_out
from gpuclass.lessons import lessons
from gpulab.core import course_folder
from gpulab.notebook import ingredients, recordings


@pytest.fixture(scope="module")
def run():
    yield from notebook_kernel("sim")


@pytest.fixture
def course(run, tmp_path):
    """A learner's folder, in which the kernel works."""
    hand_out(lessons()[12:14], tmp_path)
    run(f"%cd {tmp_path}")
    return tmp_path


def flat(text):
    return " ".join(text.split())


SAXPY = """%%cuda
__global__ void saxpy_kernel(float alpha, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        out[i] = alpha * x[i] + y[i];
    }
}"""
HOST = "def saxpy(alpha, x, y, out):\n    saxpy_kernel[x.size // 64 + 1, 64](alpha, x, y, out, x.size)"


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (SAXPY.replace("__global__", "__global"), "two underscores"),
        (SAXPY.replace("__global__", "_global_"), "two underscores"),
        (SAXPY.replace("__global__", "__device__"), "no __global__ function"),
        (SAXPY.replace("    }\n", ""), "line 4:\n  if (i < n) {\nA closing brace is missing"),
        (SAXPY.removesuffix("}"), "line 2:"),
        ("# mine\n" + SAXPY, "%%cuda must be the very first line"),
        (SAXPY.removeprefix("%%cuda\n"), "first line must be %%cuda"),
        (SAXPY.removeprefix("%%cuda\n__global__ "), "first line must be %%cuda"),
        (HOST.replace("out):", "out)"), "SyntaxError"),
        (HOST.replace("def", "df"), "SyntaxError"),
        ("@gpulab.kernl\n" + HOST, "AttributeError"),
    ],
)
def test_a_slip_gets_a_next_step_and_a_check_never_passes_the_old_code(run, cell, advice):
    run(SAXPY)
    run(HOST)
    assert advice in run(cell)
    verdict = run('gpulab.check("saxpy", saxpy)')
    assert verdict.startswith("saxpy: failed") and "Mend it and run it again" in verdict.replace("\n", " ")
    assert 'gpulab.hint("saxpy")' in verdict


IN_PYTHON = """@gpulab.kernel
def saxpy_kernel(alpha, x, y, out, n):
    i = cuda.grid(1)
    if i < n:
        out[i] = alpha * x[i] + y[i]"""
CHECK = 'gpulab.check("saxpy", saxpy)'


@pytest.mark.parametrize(
    ("kernel", "cell", "edited"),
    [
        (SAXPY, "kernel", SAXPY.replace("saxpy_kernel", "saxpy_kernal")),
        (SAXPY, "kernel", SAXPY.replace("saxpy_kernel", "other").replace(";", "")),
        (SAXPY, "kernel", "// " + SAXPY.replace("\n", "\n// ")),
        (SAXPY, "kernel", "x = 1"),
        (IN_PYTHON, "kernel", IN_PYTHON.replace("saxpy_kernel", "saxpy_kernal")),
        (f"saxpy_kernel = gpulab.kernel({SAXPY[6:]!r})", "kernel", "saxpy_kernel = gpulab.kernel('no C++')"),
        (SAXPY, "host", HOST.replace("saxpy(", "saxpi(")),
        (SAXPY, "host", "raise KeyboardInterrupt\n" + HOST),
    ],
)
def test_what_a_cell_no_longer_defines_does_not_pass(run, kernel, cell, edited):
    def check_as_it_was():
        run(kernel, cellId="kernel")
        run(HOST, cellId="host")
        return run(CHECK)

    assert check_as_it_was().startswith("saxpy: passed")
    run(edited, cellId=cell)
    assert run(CHECK).startswith("saxpy: failed")
    assert check_as_it_was().startswith("saxpy: passed")


@pytest.mark.parametrize("sent", [{"cellId": "own"}, {"colab": {"cell_id": "own"}}])
def test_a_check_in_the_answers_own_cell_does_not_pass_its_old_name(run, sent):
    cell = "def count(n):\n    return (n + 31) // 32\ngpulab.check('warps-per-block', count)"
    assert run(cell, **sent).startswith("warps-per-block: passed")
    assert "no longer defines it" in flat(run(cell.replace("def count", "def cuont"), **sent))


def test_a_deleted_cell_takes_its_kernel_along_unless_that_has_moved(run):
    run(HOST)
    run(SAXPY, cellId="first")
    run(SAXPY, cellId="second")
    assert run(CHECK, deletedCells=["first"]).startswith("saxpy: passed")
    assert "has been deleted" in flat(run(CHECK, deletedCells=["second"]))
    run(SAXPY, cellId="second", deletedCells=["second"])  # as Run All sends it after an undo
    assert run(CHECK, deletedCells=["second"]).startswith("saxpy: passed")


def test_a_cell_that_wraps_or_renames_a_kernel_can_run_twice(run):
    run(IN_PYTHON.removeprefix("@gpulab.kernel\n"), cellId="plain")
    cell = "saxpy_kernel = gpulab.kernel(saxpy_kernel)\nfor each in [saxpy_kernel]: pass\neach"
    assert [run(cell, cellId="wrap") for _ in range(2)] == ["<kernel saxpy_kernel>"] * 2


def test_a_python_kernel_does_not_outlive_what_it_was_compiled_with(run):
    helper = "@cuda.jit(device=True)\ndef seven():\n    return 7"
    kernel = "@gpulab.kernel\ndef fill(out):\n    out[0] = seven() * SCALE"
    launch = "out = np.zeros(1); fill[1, 1](out); int(out[0])"
    run(helper, cellId="helper")
    run("SCALE = 1", cellId="scale")
    run(kernel)
    run(helper, cellId="helper")
    assert run(launch) == "7"
    for _ in range(2):  # a notebook that has two uses for a constant, run from top to bottom
        run("SCALE = 3", cellId="later")
        run("SCALE = 1", cellId="scale")
    assert run(launch) == "7"
    run(helper.replace("7", "8"), cellId="helper")
    assert "fill uses seven, which has changed" in run(launch)
    run(kernel)
    assert run(launch) == "8"
    run("SCALE = 2", cellId="scale")
    assert "fill uses SCALE, which has changed" in run(launch)


@pytest.mark.parametrize(
    ("kernel", "change", "named"),
    [
        (SAXPY, SAXPY.replace("i < n", "i < 1"), "saxpy_kernel"),
        (SAXPY, SAXPY.replace(";", ""), "saxpy_kernel"),
        (IN_PYTHON, IN_PYTHON.replace("i < n", "i < 1"), "saxpy_kernel"),
        (SAXPY, HOST.replace("x.size // 64 + 1", "1"), "saxpy"),
        (SAXPY, "del saxpy", "saxpy"),
        (SAXPY, "THREADS = 1", "THREADS"),
    ],
)
def test_a_verdict_lapses_when_its_answer_changes(run, kernel, change, named):
    cells = [kernel, "THREADS = 64\n" + HOST.replace(", 64]", ", THREADS]")]
    for cell in [*cells, f"can_do = {CHECK}", *cells, "x = size = n = 5"]:
        run(cell)
    assert run("bool(can_do)") == "True"
    run(change)
    assert run("can_do.passed") == "False"
    shown = flat(run("if can_do: print('estimated')"))
    assert shown == f"The check of saxpy is out of date, because {named} has changed. Run the check again."


def test_a_verdict_on_a_file_lapses_when_the_file_changes(run, course, tools):
    shutil.copy(course_folder() / "programs/row_sums.c", course / "programs")
    assert run("verdict = gpulab.check('host-steps', 'programs/row_sums.c')\nverdict.passed").endswith("True")
    (course / "programs/row_sums.c").write_text("")
    assert run("verdict.passed") == "False"


@pytest.mark.parametrize(
    ("script", "products"),
    [
        ("gcc main.c -o one\ngcc main.c -otwo", ["one", "two"]),
        ("gcc main.c 2>&1 | cat", ["a.out"]),
        ("gcc -c main.c && ar rcs lib.a main.o", ["main.o", "lib.a"]),
        ("mkdir -p out; cd out\ngcc ../main.c \\\n  -o 'my program'", ["out/my program"]),
        ("nvcc -ptx -x cu main.c -o main.ptx", ["main.ptx"]),
        ("make --silent", ["main.o", "main"]),
    ],
)
def test_a_failed_build_leaves_nothing_old_to_run(run, tools, tmp_path, script, products):
    (tmp_path / "main.c").write_text("int main() { return 0; }")
    (tmp_path / "Makefile").write_text("main: main.o\n\tgcc main.o -o main\nmain.o: main.c\n\tgcc -c main.c\n")
    for _ in range(2):  # a failure after the build takes nothing away
        assert "removed" not in run(f"%%terminal {tmp_path}\n{script}\nfalse")
    assert all((tmp_path / name).exists() for name in products)
    (tmp_path / "main.c").write_text("int main() { return missing; }")
    assert "The build did not finish" in run(f"%%terminal {tmp_path}\n{script}")
    assert not any((tmp_path / name).exists() for name in products)


def test_a_failed_build_removes_only_what_a_compiler_made(run, tools, tmp_path):
    (tmp_path / "work.c").write_text("an hour of work")
    assert "exit status" in run(f"%%terminal {tmp_path}\nfalse\ngcc absent.c -o work.c")
    assert (tmp_path / "work.c").exists()


@pytest.mark.parametrize(
    ("file", "cell", "is_named"),
    [
        ("bugs.cuh", "build/bugs pool", True),
        ("twice.gdb", "cuda-gdb", True),
        ("twice.gdb", "build/bugs twice", False),
        ("too_soon.cu", "build/bugs pool", False),
    ],
)
def test_a_recording_names_the_edited_files_that_it_uses(run, course, file, cell, is_named):
    (course / "programs" / file).write_text("edited")
    label = run(gpu_cell(cell)).splitlines()[0]
    assert label.partition(": ")[2] == f"the course's {file}, without your edits]" * is_named


@pytest.mark.parametrize(
    ("given", "old", "new", "cell", "named"),
    [
        ("void gather(", "i * stride", "i", "gather[", "gather"),
        ("void gather(", "gather", "gatter", "gather[", "gather"),
        ("def add_along_rows", "row, col = ", "col, row = ", "measure(add_down_columns)", "add_down_columns"),
        ("def add_kernel", "a[i] + b[i]", "a[i]", "add(", "add_kernel"),  # which the cell reaches through add
    ],
)
def test_a_recording_names_the_edited_kernels_that_it_uses(run, given, old, new, cell, named):
    source, recorded = lesson_cell(given), gpu_cell(cell)
    run(source + "\n\n", cellId="given")
    assert "edits" not in run(recorded)
    run(source.replace(old, new), cellId="given")
    assert f"the course's {named}, without your edits]" in run(recorded)
    run(source, cellId="given")


def test_recordings_of_both_versions_open_and_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell = gpu_cell("gather[")
    recordings.save(own := tmp_path / "own.recordings.json", lessons()[4], "Own", "2027-01-01", {cell: []})
    card, _, saved = recordings.find(cell)
    assert (card, list(saved["names"])) == ("Own", ["gather"])

    first_version = json.dumps({"version": 1, "card": "Old", "date": "", "cells": {recordings.digest(cell): []}})
    own.write_text(first_version)
    assert recordings.find(cell) == ("Old", [], {})
    (tmp_path / "recordings").mkdir()
    own.rename(tmp_path / f"recordings/{lessons()[4].stem}.json")
    shutil.copy(lessons()[4], tmp_path)
    monkeypatch.setattr(recordings, "course_folder", lambda: tmp_path)
    assert recordings.find(cell) == ("Old", [], saved)


def test_a_name_that_a_lesson_uses_again_is_no_edit(tmp_path):
    found = ingredients.ingredients_of("%%gpu\nsize", ["size = 1", "%%gpu\nsize", "size = 2"], tmp_path)
    assert len(found["names"]["size"]) == 2
