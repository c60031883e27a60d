"""The magics and line numbers, in a real notebook kernel."""

import nbformat
import pytest
from nbclient import NotebookClient
from notebook_kernels import gpu_cell, notebook_kernel

from gpulab.core.backends.gpu import Gpu
from gpulab.core.devices import DeviceProperties
from gpulab.notebook import magics, recordings

CPP = "%%cuda\n__global__ void fill(int* out) {\n    out[threadIdx.x] = 7;\n}"
PYTHON = "@gpulab.kernel\ndef fill(out):\n    out[cuda.threadIdx.x] = 7"
LINE = "with gpulab.trace() as t:\n    fill[1, 8](np.zeros(4, np.int32))\nt.findings[0].line"


@pytest.fixture(scope="module")
def run():
    yield from notebook_kernel("sim")


@pytest.fixture(scope="module")
def run_on_gpu():
    yield from notebook_kernel("gpu")


def test_cuda_binds_every_kernel(run):
    run(CPP + '\nextern "C" __global__ void other(int* out) { out[0] += 1; }')
    assert run("x = np.zeros(2, np.int32); fill[1, 2](x); other[1, 1](x); x.tolist()") == "[8, 7]"


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (CPP, 3),
        ("\n\n" + CPP, 5),
        (CPP.replace("\n", "\n\n\n", 1) + "\n\n", 5),
        (PYTHON, 3),
        ("\n\n" + PYTHON + "\n\n", 5),
        ("\n" + PYTHON + "\n%who_ls str", 4),
    ],
)
def test_findings_count_lines_as_the_editor_does(run, cell, line):
    run(cell)
    assert run(LINE) == str(line)


def test_a_compiler_error_is_short_and_on_the_cells_line(run):
    output = run("\n" + CPP.replace("= 7;", "= seven;"))
    assert output.startswith('CompileError: line 4: error: identifier "seven" is undefined')
    assert len(output.splitlines()) == 4


def test_a_kernel_whose_cell_no_longer_compiles_does_not_run(run):
    run(CPP)
    run(CPP.replace("= 7;", "= 7").replace("void", "void __launch_bounds__(32)"))
    assert "The cell of fill did not compile" in run("fill[1, 1](np.zeros(1, np.int32))")


def test_a_comma_in_an_index_is_warned_of(run):
    assert "C++ has no a[row, col]" in run(CPP.replace("[threadIdx.x]", "[threadIdx.y, threadIdx.x]"))


def test_a_fault_is_short_and_the_notebook_lives_on(run):
    run(CPP)
    assert run("fill[1, 8](np.zeros(4, np.int32))").startswith("KernelError: out-of-bounds in fill, line 3")
    assert "too large to simulate" in run("fill[10**8, 1024](np.zeros(1024, np.int32))")
    assert run("1 + 1") == "2"


def test_a_cell_with_no_kernel_says_so(run):
    assert "no __global__ function" in run("%%cuda\n__device__ int f() { return 1; }")


def test_gpu_shows_the_recording_and_names_its_card(run):
    cell = gpu_cell("GTX 1050")
    output = run(cell.replace("\n", "  \r\n") + "\n")
    assert output.startswith(f"[recorded on {recordings.find(cell).card}]\n")
    assert "threads per block" in output
    assert "NameError" in run("card")


def test_a_changed_cell_has_no_recording(run):
    assert "no recording" in run(gpu_cell("GTX 1050").replace("65536", "1"))


def test_a_recording_of_an_answer_says_whose_it_is(run):
    assert "the course's solution, not your code" in run(gpu_cell("--needs tiled-matmul"))


def test_a_card_too_old_for_an_answer_shows_the_recording(monkeypatch, capsys):
    monkeypatch.setattr(magics, "backend", lambda: Gpu(DeviceProperties("T4", True, compute_capability=(7, 5))))
    for exercise, shown in [("cutlass-tensor-cores", "[recorded on"), ("cutlass-epilogue", "when the check passes")]:
        monkeypatch.delitem(magics.verdicts, exercise, raising=False)
        line, _, cell = gpu_cell(f"--needs {exercise}").removeprefix("%%gpu").partition("\n")
        magics.CourseMagics().gpu(line, cell)
        assert shown in capsys.readouterr().out


def test_gpu_refuses_unknown_options(run):
    assert "--needs" in run("%%gpu --needs nothing\n1")


@pytest.mark.gpu
def test_on_a_gpu_the_cell_runs_once_its_check_has_passed(run_on_gpu):
    cell = "%%gpu --needs warps-per-block\nx = 20\nx + 1"
    assert "when the check passes for warps-per-block" in run_on_gpu(cell)
    run_on_gpu('gpulab.check("warps-per-block", lambda n: (n + 31) // 32)')
    assert run_on_gpu(cell).startswith("[run on NVIDIA") and run_on_gpu(cell).endswith("21")
    assert "ZeroDivisionError" in run_on_gpu("%%gpu\n1 / 0")


def test_terminal_runs_in_its_folder_and_stops_at_a_failure(run, tools, tmp_path):
    (folder := tmp_path / "my programs").mkdir()
    (folder / "bad.cu").write_text("int main() { return missing; }")
    shown = run(f"%%terminal '{folder}'\necho '{{x}} $HOME'\nnvcc bad.cu\necho unreached")
    assert shown.startswith("{x} $HOME\n") and 'identifier "missing" is undefined' in shown
    assert "[exit status" in shown and "unreached" not in shown


def test_terminal_explains_a_link_error(run, tools):
    assert "name their folder with -L" in run("%%terminal\ngcc -lcublas_absent -o /dev/null")


@pytest.mark.parametrize(
    ("cell", "raises"), [("\ntrue", False), ("\nfalse", True), (" --fails\ntrue", True), (" --fails\nfalse", False)]
)
def test_a_strict_terminal_raises_on_a_surprise(run, tools, cell, raises):
    run("%env GPULAB_STRICT=1")
    shown = run("%%terminal" + cell)
    run("%env GPULAB_STRICT=")
    assert ("AssertionError" in shown) == raises


@pytest.mark.parametrize(
    "cell",
    [
        "%%terminal\nnvcc absent.cu",
        "%%gpu\nthis has no recording",
        "%%cuda\n#include <cutlass/cutlass.h>\n__global__ void idle() {}",
        "gpulab.check('link-line', lambda lib: ['main.o'])",
    ],
)
def test_a_strict_run_fails_where_a_cell_cannot_run(run, cell):
    run("""import importlib.metadata, os, unittest.mock as mock
no_package = mock.patch("importlib.metadata.distribution", side_effect=importlib.metadata.PackageNotFoundError)
patches = [mock.patch.dict(os.environ, PATH="/nowhere"), no_package]
for patch in patches: patch.start()""")
    usual = run(cell)
    run("%env GPULAB_STRICT=1")
    strict = run(cell)
    run("for patch in patches: patch.stop()")
    assert "AssertionError" in strict and "Error" not in usual


def test_terminal_names_a_missing_folder_or_tool(run):
    assert "There is no folder nowhere" in run("%%terminal nowhere\ntrue")
    run("import os; path = os.environ['PATH']; os.environ['PATH'] = '/nowhere'")
    shown = run("%%terminal\ngcc --version")
    run("os.environ['PATH'] = path")
    assert shown.startswith("[not run: ") and "was not found" in shown


@pytest.mark.gpu
def test_a_profiler_without_rights_gives_way_to_the_recording(run_on_gpu, tools, tmp_path):
    (tmp_path / "programs").mkdir()
    refusal = "ncu() { echo '==ERROR== ERR_NVGPUCTRPERM'; return 1; }"
    (tmp_path / "refusal.sh").write_text(refusal)
    run_on_gpu(f"import os; os.chdir({str(tmp_path)!r}); os.environ['BASH_ENV'] = {str(tmp_path / 'refusal.sh')!r}")
    shown = run_on_gpu(gpu_cell("ncu --clock-control"))
    run_on_gpu("del os.environ['BASH_ENV']")
    assert "[not run: " in shown and "[recorded on" in shown and "l1tex__t_sectors" in shown


# The stop button is pressed when the launch first tells of its progress, which it does from within the loop.
STOPPING = """import signal
from gpusim.device import Listener, listening
class Stopping(Listener):
    def on_launch(self, launch, proceed):
        launch.progress = lambda blocks: signal.raise_signal(signal.SIGINT)
        proceed()"""


@pytest.mark.parametrize("blocks", [1, 10_000])
def test_stop_names_the_kernel_and_its_line(run, blocks):
    run("%%cuda\n__global__ void spin(float* x) {\nfloat v = 0;\nwhile (v >= 0) v = v * x[0] + 1;\nx[1] = v; }")
    run(STOPPING)
    shown = run(f"with listening(Stopping()): spin[{blocks}, 32](np.full(2, 0, np.float32))")
    assert shown.startswith("Stopped the kernel spin, on line 4:") and shown.count("\n") < 4


def test_a_magic_works_before_the_import():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CPP), nbformat.v4.new_code_cell("fill")])
    NotebookClient(notebook).execute()
    assert notebook.cells[1].outputs[0].data["text/plain"] == "<kernel fill>"
