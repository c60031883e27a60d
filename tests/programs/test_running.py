"""`gpulab run`. A .txt beside a program is what it printed on an H200."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpulab.core import UserError, simulating
from gpulab.programs import building, commands, run_program, toolkit
from gpulab.programs.card import backend

DATA = Path(__file__).parents[1] / "data"
PROGRAMS = DATA / "programs"
GPULAB = [sys.executable, "-m", "gpulab", "run"]
MISTAKES = {
    found[1]: (found[2], line)
    for line, text in enumerate((PROGRAMS / "mistakes.cu").read_text().splitlines(), 1)
    if (found := re.search(r"// <- (\w+) (\S+)", text))
}
HELLO = """#include <cstdio>
#include "number.h"
__global__ void greet(int n) { printf("device %d\\n", n); }
int main(int argc, char** argv) { greet<<<1, 1>>>(NUMBER); cudaDeviceSynchronize();
    for (int i = 1; i < argc; ++i) puts(argv[i]);
    return getchar() == 'x' ? 7 : 0; }
"""


@pytest.fixture
def run(tools, tmp_path, capfd, monkeypatch):
    """In this process, which spares each run gpulab's start. Gives the exit status, the output and the JSON."""

    def run(*given, arguments=(), seconds=120):
        status = run_program(list(map(str, given)), arguments, seconds, tmp_path / "found.json")
        return status, capfd.readouterr(), json.loads((tmp_path / "found.json").read_text())

    monkeypatch.chdir(tmp_path)
    return run


def places(found):
    return [(finding["kind"], finding["line"]) for finding in found["findings"]]


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.txt")), ids=lambda path: path.stem)
def test_a_program_prints_what_it_printed_on_a_gpu(run, side, path):
    [source] = [other for other in PROGRAMS.glob(f"{path.stem}.*") if other != path]
    if source.suffix == ".py":
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPULAB_BACKEND", "gpu" if side == "gpu" else "sim")
            status, output, found = run(source)
    else:
        status, output, found = run(source, "-lcublas", "--extended-lambda")
    assert output.out == path.read_text()
    assert found["status"] == 0
    assert path.stem == "error_codes" or (status, found["findings"]) == (0, [])


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_found_on_its_line(run, name):
    with simulating():
        status, output, found = run(
            PROGRAMS / "mistakes.cu", "-w", "-lcublas", arguments=[name], seconds=2 if name == "endless" else 120
        )
    assert places(found) == [MISTAKES[name]]
    assert found["findings"][0]["file"].endswith("mistakes.cu")
    assert f"mistakes.cu:{MISTAKES[name][1]}" in output.err and "gpulab" not in output.out
    assert bool(status) == (MISTAKES[name][0] not in ("leak", "suspect"))


@pytest.mark.parametrize("folder", sorted((DATA / "host-mistakes").iterdir()), ids=lambda folder: folder.name)
def test_reported_mistakes_and_their_cures(run, folder):
    case = json.loads((folder / "case.json").read_text())
    with simulating():
        good, bad = (
            run(folder / name, *(f"-l{library}" for library in case["libs"])) for name in ("good.cu", "bad.cu")
        )
    assert (good[0], good[1].out, good[2]["findings"]) == (0, case["stdout"], [])
    assert any(line in case["lines"] for _, line in places(bad[2])) == case["finding_owed"]


def test_repeated_launches_are_skipped_and_their_times_are_called_estimates(run, monkeypatch):
    simulated, simulate = [], backend.simulate
    monkeypatch.setattr(backend, "simulate", lambda *given: (simulated.append(given[1].kernel), simulate(*given)))
    with simulating():
        _, output, _ = run(PROGRAMS / "timed_loops.cu", "-lcublas", "--extended-lambda")
    assert (simulated.count("copy"), simulated.count("count")) == (4, 1000)
    assert output.err.count("estimates for an H100") == 1


@pytest.fixture
def hello(tmp_path):
    (folder := tmp_path / "my größe").mkdir()
    (folder / "hello.cu").write_text(HELLO.replace("\n", "\r\n"), "utf-8-sig")
    (folder / "number.h").write_text("#define NUMBER 1\n")
    return folder


def test_the_command_keeps_the_programs_streams_arguments_and_status(tools, hello):
    done = subprocess.run(
        [*GPULAB, "hello.cu", "-O2", "--", "--json", "--", "a b"], cwd=hello, input="x", capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "device 1\n--json\n--\na b\n", "")
    assert sorted(path.name for path in hello.iterdir()) == ["hello.cu", "number.h"]


def test_a_build_is_kept_until_a_header_changes(tools, hello, monkeypatch):
    built, compile_ = [], building._compile
    monkeypatch.setattr(building, "_compile", lambda *given: built.append(compile_(*given)))
    for number in (1, 1, 2):
        (hello / "number.h").write_text(f"#define NUMBER {number}\n")
        building.build([str(hello / "hello.cu")], tools, "sm_80")
    assert len(built) == 2


def test_separate_compilation_and_a_stream_for_each_thread(run, hello):
    (hello / "number.h").write_text("__device__ int other();\n#define NUMBER 1\n__managed__ int seen = 4;\n")
    (hello / "hello.cu").write_text(HELLO.replace(", n);", ", other() + seen);").replace("getchar()", "seen"))
    (hello / "other.cu").write_text('#include <cstdio>\n__device__ int other() { printf("other, "); return 2; }\n')
    with simulating():
        status, output, _ = run(hello / "hello.cu", hello / "other.cu", "-rdc=true", "--default-stream", "per-thread")
    assert (status, output.out) == (0, "other, device 6\n")


@pytest.mark.parametrize(("flags", "advice"), [("", "-cudart shared"), ("-cudart shared", "-no-compress")])
def test_a_program_that_cannot_be_run_gets_the_flag_to_build_it_with(tools, hello, flags, advice):
    script = f"NVCC_APPEND_FLAGS= nvcc {flags} hello.cu -o hello && GPULAB_BACKEND=sim {' '.join(GPULAB)} hello"
    ran = commands.run(["sh", "-c", script], hello, tools)
    assert (
        ran.status == 1 and advice in ran.output.replace("-\n", "-").replace("\n", " ") and "device 1" not in ran.output
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "Name what to run"),
        (["absent.cu"], "There is no file absent.cu"),
        (["."], "is a folder"),
        (["-O2"], "at least one source"),
        (["notes.txt"], "neither a program"),
        (["script.py", "--size=5"], "after --"),
        (["broken.cu"], "nvcc could not build"),
    ],
)
def test_bad_input_is_named(run, tmp_path, capfd, given, message):
    for name in ("notes.txt", "script.py", "broken.cu"):
        (tmp_path / name).write_text("int main() { return missing; }")
    with pytest.raises(UserError, match=message):
        run(*given)
    assert ('"missing" is undefined' in capfd.readouterr().err) == (given == ["broken.cu"])


def test_a_missing_gcc_is_named(run, hello, monkeypatch):
    monkeypatch.setenv("PATH", str(hello))
    with pytest.raises(toolkit.Unavailable, match="gcc was not found"):
        run(hello / "hello.cu")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_gpulab_leaves_no_process(tools, tmp_path, number):
    (tmp_path / "wait.c").write_text('#include <stdio.h>\nint main() { puts("ready"); fflush(0); for (;;) {} }')
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*GPULAB, "wait.c"], cwd=tmp_path, env=os.environ | {"GPULAB_BACKEND": "sim"}, **options
    ) as gpulab:
        assert gpulab.stdout.readline() == "ready\n"
        assert psutil.Process(gpulab.pid).children()
        gpulab.send_signal(number)
        _, errors = gpulab.communicate(timeout=60)  # which ends only when the program has let go of its pipes
    assert number == signal.SIGKILL or (gpulab.returncode, "Interrupted" in errors) == (130, True)


NUMBA = """import sys
import numpy as np
from numba import cuda
@cuda.jit
def shift(x):
    x[cuda.grid(1) + 1] = 1
x, streams = cuda.to_device(np.zeros(33)), [cuda.stream(), cuda.stream()]
"""


@pytest.mark.parametrize(
    ("line", "status", "expected", "words"),
    [
        ("shift[1, 33](x)", 1, [("out-of-bounds", 6)], "x has 33 elements"),
        ("shift[1, 2000](x)", 1, [("launch", 8)], "2,000 threads"),
        ("for s in streams: shift[1, 32, s](x)", 0, [("race", 8)], "different streams"),
        ("import cupy", 1, [], "numba.cuda.to_device"),
        ("sys.exit(int(sys.argv[1]))", 5, [], ""),
    ],
)
def test_a_numba_script_gets_findings(run, tmp_path, line, status, expected, words):
    (tmp_path / "script.py").write_text(NUMBA + line)
    with simulating():
        ours, output, found = run("script.py", arguments=["5"])
    assert (found["status"], places(found), ours) == (status, expected, status or 1)
    assert words in output.err.replace("\n", " ")


def test_one_call_does_the_same_for_a_notebook(tmp_path):
    (tmp_path / "cell.py").write_text(
        f"import gpulab; gpulab.simulate_numba()\n{NUMBA}shift.forall(1, 32)(x)\nprint(x[32])"
    )
    done = subprocess.run([sys.executable, "-m", "IPython", "cell.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split()[-1].endswith("1.0")
