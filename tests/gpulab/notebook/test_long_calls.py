"""The stop button, and progress bars."""

import pytest
from notebook_kernels import notebook_kernel

from gpulab.core import progress_bar

STOP = "def stop(*arguments):\n    import signal; signal.raise_signal(signal.SIGINT)"
# The program of a lab presses the button itself, once the check is running it.
LAB = "#include <csignal>\n#include <unistd.h>\nint main() {{ kill({}, SIGINT); pause(); }}"


@pytest.fixture(scope="module")
def run():
    yield from notebook_kernel("sim")


@pytest.mark.parametrize("cell", ["gpulab.estimate(stop)", "gpulab.check('warps-per-block', stop)"])
def test_stop_shows_the_learners_line_and_none_of_ours(run, cell):
    run(STOP)
    assert run(cell) == f"Stopped on this line:\n{STOP.splitlines()[1]}"
    assert run.outputs[-1].ename == "KeyboardInterrupt"  # so the cells after it do not run


def test_stop_in_a_terminal(run, tools):
    assert run(f"%%terminal\nkill -INT {run('import os; os.getpid()')}; sleep infinity") == "Stopped."


def test_stop_in_the_check_of_a_lab(run, tools, tmp_path):
    (tmp_path / "lab.cu").write_text(LAB.format(run("import os; os.getpid()")))
    cell = f"gpulab.check('heat-plate', '{tmp_path}/lab.cu')"
    assert run(cell) == f"Stopped on this line:\n    {cell}"


def test_stop_in_plain_python_keeps_its_traceback(run):
    run(STOP)
    assert "Traceback" in run("stop()")


def test_a_bar_in_a_notebook_leaves_nothing_behind(run):
    assert "Waiting" in run("from gpulab.core.progress import progress_bar\nbar = progress_bar('Waiting', total=2)")
    shown = run.outputs
    assert run("bar.close()") == ""
    assert [(output.output_type, output.data) for output in shown] == [("display_data", {})]


def test_a_bar_stays_out_of_a_log(capsys):
    assert list(progress_bar("Waiting", range(2))) == [0, 1]
    assert capsys.readouterr().err == ""
