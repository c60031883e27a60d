"""The whole programs of lessons 12 and 13, the toolkit that builds them, and their exercises."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from answers import answer, replacing

import gpulab
from gpuclass.lessons import lessons
from gpuclass.markers import remove_solutions
from gpulab.exercises.tables import course_exercises
from gpulab.notebook import terminal
from gpusim.compile import commands, toolkit
from gpusim.frontends.running import run_program

PROGRAMS = lessons()[0].parent / "programs"
NAMES = ["matadd", "dgemm", "sgemm_bench", "row_sums", "bugs"]
ROW_SUMS = (PROGRAMS / "row_sums.c").read_text()
BUILDS = {
    "make": ("make -j2", "build"),
    "debug": ("make -j2 DEBUG=1", "build/debug"),
    "cmake": ("cmake -S . -B build/cmake && cmake --build build/cmake -j2", "build/cmake"),
}


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    monkeypatch.setitem(course_exercises()["host-steps"].judge.__globals__, "RUN_SECONDS", 600)


def copy_programs(folder):
    return shutil.copytree(PROGRAMS, folder / "my programs", ignore=shutil.ignore_patterns("build"))


@pytest.mark.parametrize("build", BUILDS)
def test_every_program_builds_and_is_right(build, tools, tmp_path, capfd):
    script, out = BUILDS[build]
    if build == "cmake" and not shutil.which("cmake") and not os.environ.get("CI"):
        pytest.skip("needs cmake")
    folder = copy_programs(tmp_path)
    built = commands.run(["sh", "-c", script], folder, tools)
    assert built.status == 0, built.output

    def run(line):
        program, *arguments = line.split()
        status = run_program([str(folder / out / program)], arguments, 600, None, gpulab.device().is_gpu)
        return commands.Ran(status, "".join(capfd.readouterr()))

    def bare(line):
        return commands.run(line.split(), folder / out, os.environ | {"PATH": f"{folder / out}:{os.defpath}"})

    for arguments in ("--sizemult=0", "--sizemult 11", "--sizemult=2x", "--device=-1", "--device", "--size5", "5"):
        refused = bare(f"sgemm_bench {arguments}")
        assert refused.status == 2 and "usage:" in refused.output
    assert "Name one case" in bare("bugs nothing").output
    if not gpulab.device().is_gpu and not shutil.which("nvidia-smi"):
        for line in (*NAMES[:-1], "bugs steps"):
            assert (ran := bare(line)).status == 1 and "CUDA driver version is insufficient" in ran.output
    assert run("matadd") == (0, "0 of 700000 elements are wrong\n")
    assert run("row_sums") == (0, "the rows sum to 6 and 150\n")
    expected = [143.654844, 74.878698, 89.90552, 124.148064, 127.529082, 45.529323, 73.993393, 108.97656]
    np.testing.assert_allclose(np.array(run("dgemm").output.split(), float), expected, atol=1e-6)
    benchmark = run("sgemm_bench --device 0")
    assert benchmark.status == 0 and "196608000 operations" in benchmark.output and "PASS\n" in benchmark.output
    if build == "make":
        assert "There is no device 999" in run("sgemm_bench --device=999").output
        assert run("bugs twice").output.startswith("224 of 256 elements are wrong\n")


def test_vs_code_debugs_what_its_task_builds():
    settings = {path.stem: json.loads(path.read_text()) for path in PROGRAMS.glob(".vscode/*.json")}
    [launch] = settings["launch"]["configurations"]
    [task] = [task for task in settings["tasks"]["tasks"] if task["label"] == launch["preLaunchTask"]]
    script, out = BUILDS["debug"]
    assert [task["command"], "-j2", *task["args"]] == script.split() and f"/{out}/" in launch["program"]
    assert settings["launch"]["inputs"][0]["options"] == NAMES


def test_the_toolkit_command_sets_up_a_shell(tools):
    script = f'eval "$("{sys.executable}" -m gpulab toolkit)"; command -v nvcc'
    found = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    assert found == f"{tools['CUDA_HOME']}/bin/nvcc\n"


def fake_toolkit(root, *files):
    for name in ("bin/nvcc", "include/cuda_runtime.h", *files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_whole_toolkit_is_used_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(tmp_path, "include/cublas_v2.h", "lib64/libcublas.so")))
    assert toolkit.home() == tmp_path


@pytest.mark.parametrize(
    ("version", "has_packages", "is_used"), [(12080, True, False), (12090, True, True), (12080, False, True)]
)
def test_a_toolkit_that_is_too_old_is_a_last_resort(tmp_path, monkeypatch, version, has_packages, is_used):
    installed = fake_toolkit(tmp_path / "cuda", "include/cublas_v2.h", "lib64/libcublas.so")
    (installed / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    packages = fake_toolkit(tmp_path / "site") if has_packages else tmp_path
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(toolkit, "_installed", lambda: [installed])
    monkeypatch.setattr(toolkit, "_packaged", lambda library: [packages if library == "nvcc" else installed])
    assert (toolkit.home() / "bin/nvcc").resolve().parents[1] == (installed if is_used else packages)
    assert (toolkit.home() / "lib64/libcublas.so").exists() == is_used


def test_packages_get_a_toolkits_layout_that_survives_an_upgrade(tmp_path, monkeypatch):
    packages = fake_toolkit(tmp_path / "site", "lib/libcublas.so.12")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(toolkit, "_installed", list)
    monkeypatch.setattr(toolkit, "_packaged", lambda library: [packages])
    assert (toolkit.home() / "lib64/libcublas.so").resolve().name == "libcublas.so.12"
    (packages / "lib/libcublas.so.12").rename(packages / "lib/libcublas.so.13")
    assert (toolkit.home() / "lib64/libcublas.so").resolve().name == "libcublas.so.13"


def test_with_no_nvcc_a_check_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(toolkit, "home", lambda: None)
    verdict = gpulab.check("host-steps", PROGRAMS / "row_sums.c")
    assert (verdict.status, verdict.passed) == ("not checked", False)
    assert "CUDA Toolkit" in verdict.message


def test_without_cublas_only_the_cells_that_need_it_are_not_run(tools, tmp_path, monkeypatch, capsys):
    root = fake_toolkit(tmp_path)
    (root / "bin/nvcc").chmod(0o755)
    monkeypatch.setattr(toolkit, "home", lambda: root)
    terminal.run_cell("", "echo matadd")
    assert capsys.readouterr().out == "matadd\n"
    with pytest.raises(toolkit.Unavailable, match="pip install"):
        terminal.run_cell("", "gcc dgemm_main.o libdgemm.a -o dgemm")


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    packages = fake_toolkit(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(packages / "bin/nvcc"))
    monkeypatch.setattr(toolkit, "_installed", list)
    monkeypatch.setattr(toolkit, "_packaged", lambda library: [packages])
    with pytest.raises(toolkit.Unavailable, match="XDG_CACHE_HOME"):
        toolkit.environment()


def test_a_crash_is_explained_and_a_status_is_not_taken_for_a_limit():
    assert "device pointer" in commands.run(["sh", "-c", "kill -SEGV $$"], Path(), os.environ).advice
    assert commands.run(["sh", "-c", "exit 124"], Path(), os.environ) == (124, "")


@pytest.mark.parametrize(("script", "limit"), [("sleep 60 & wait", "0.2 seconds"), ("yes", "characters of output")])
def test_a_command_is_stopped_at_its_limits(script, limit):
    ran = commands.run(["sh", "-c", script], Path(), os.environ, seconds=0.2 if "sleep" in script else 60)
    assert ran.status == commands.TIMED_OUT and ran.output.endswith(f"{limit}]\n")


@pytest.fixture
def check_file(tools, tmp_path):
    def check(text, encoding="utf-8"):
        path = folder / "row_sums.c"
        path.write_bytes(text.encode(encoding))
        return gpulab.check("host-steps", str(path))

    folder = copy_programs(tmp_path)
    return check


@pytest.mark.parametrize(
    "row",
    [
        ("the device memory from line 13, of 6 bytes", "sizeof(double) * rows * cols", "rows * cols"),
        ("which nothing has written", "a, a_bytes, cudaMemcpyHost", "a, sums_bytes, cudaMemcpyHost"),
        ("The direction is cudaMemcpyHostToDevice, but", "cudaMemcpyDeviceToHost", "cudaMemcpyHostToDevice"),
        ("the host allocated only 16", "sums, device_sums, sums_bytes", "sums, device_a, a_bytes"),
        ("pointer to the host's memory for a", "launch_row_sums(device_a", "launch_row_sums(a"),
        ("given rows = 3", "device_sums, rows, cols", "device_sums, cols, rows"),
        ("never called", "launch_row_sums(device_a, device_sums, rows, cols);", ""),
        ("all of the result back", "device_sums, sums_bytes, cudaMemcpy", "device_sums, 8, cudaMemcpy"),
        ("never freed", "CUDA_CHECK(cudaFree(device_sums));", ""),
        ("already freed on line", "cudaFree(device_sums)", "cudaFree(device_a)"),
        ("launch was made to fail", "cudaGetLastError", "cudaDeviceSynchronize"),
        ("cudaMalloc was made to fail", "CUDA_CHECK(cudaMalloc", "(cudaMalloc"),
        ("cudaFree was made to fail", "CUDA_CHECK(cudaFree", "(cudaFree"),
        ("host follows a pointer", "CUDA_CHECK(cudaFree(device_a));", "sums[0] = device_sums[0];"),
        ("uninitialized", "(void**)&device_a", "(void**)device_a"),
        ("row_sums.c:1", "double *device_a, *device_sums;", "double *device_a, *device_sums"),
        ("which was freed on line", "cudaGetLastError()", "cudaDeviceReset()"),
        ("Declare each as double*", "double *device_a", "float *device_a"),
        ("leave out .data()", "device_a, a,", "device_a, a.data(),"),
        ("Call it bare", "CUDA_CHECK(cudaGetLastError())", "CUDA_CHECK(launch_row_sums(a, sums, 1, 1))"),
        ("ended early", "CUDA_CHECK(cudaGetLastError());", "exit(0);"),
    ],
    ids=lambda row: row[0],
)
def test_wrong_host_code_fails_and_says_why(check_file, row):
    verdict = check_file(replacing(*row[1:])(ROW_SUMS))
    assert verdict.status == "failed" and row[0] in verdict.message


def test_endless_host_code_is_stopped(check_file, monkeypatch):
    monkeypatch.setitem(course_exercises()["host-steps"].judge.__globals__, "RUN_SECONDS", 0.5)
    assert "did not finish" in check_file(ROW_SUMS.replace("// END SOLUTION", "for (;;) {}")).message


def test_host_code_as_people_write_and_save_it(check_file):
    assert check_file(ROW_SUMS.replace("\n", "\r\n"), "utf-8-sig").passed
    assert check_file("// größe\n" + ROW_SUMS, "cp1252").passed
    assert check_file(ROW_SUMS.replace("cudaMemcpyDeviceToHost", "cudaMemcpyDefault")).passed
    assert check_file(ROW_SUMS.replace("// END SOLUTION", 'printf("done"); // YOUR CODE HERE')).passed
    assert "UTF-16" in check_file(ROW_SUMS, "utf-16").message
    assert check_file(remove_solutions(ROW_SUMS)).status == "not solved yet"
    assert "There is no file" in gpulab.check("host-steps", "programs/absent.c").message


@pytest.mark.parametrize(
    "row",
    [
        ("undefined reference to `sum_of_squares'", '"libstats.a", "libnorms.a"', '"libnorms.a", "libstats.a"'),
        ("'log@", '"-lm", ', ""),
        ("undefined reference to `cublas", '"-lcublas", ', ""),
        ("undefined reference to `__cxa", '"-lstdc++", ', ""),
        ("looks for libname.so", '"libnorms.a"', '"-lnorms"'),
        ("a string of its own", '"-lcublas", "-lcudart"', '"-lcublas -lcudart"'),
        ("No shell reads", 'f"-L{lib}"', '"-L$CUDA_HOME/lib64"'),
        ("No shell reads", "-L{lib}", "-L {lib}"),
        ("no folder 'lib'", "-L{lib}", "-Llib"),
        ("does not start", '"-lm"', '"-lm", "-c"'),
        ("list of strings", "return", "_ ="),
    ],
    ids=lambda row: row[0],
)
def test_a_wrong_link_line_fails_in_the_linkers_words(tools, row):
    verdict = gpulab.check("link-line", answer("link-line", replacing(*row[1:])))
    assert verdict.status == "failed" and row[0] in verdict.message


def test_a_link_line_may_be_one_string(tools):
    assert gpulab.check("link-line", lambda lib: " ".join(answer("link-line")(lib))).passed
