"""`pytest --gpulab`, run on a project of a user's."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

TESTS = '''
import cupy as cp, numpy as np, pytest
from numba import cuda

fill = cp.RawKernel(r"""
extern "C" __global__ void fill(float* x) {
    x[threadIdx.x] = 1;
}""", "fill")

@cuda.jit
def count(total):
    total[0] += 1

@pytest.fixture(scope="module")
def total():
    return cuda.to_device(np.zeros(1))

@pytest.fixture
def overrun():
    fill((1,), (9,), (cp.zeros(8, "f"),))

def test_race(total):
    count[1, 32](total)

def test_clean():
    fill((1,), (8,), (x := cp.empty(8, "f"),))
    assert x.sum() == 8

def test_same_race_again(total):
    count[1, 32](total)

def test_overrun():
    fill((1,), (9,), (cp.zeros(8, "f"),))

def test_swallowed():
    try:
        fill((1,), (9,), (cp.zeros(8, "f"),))
    except Exception:
        pass

def test_garbage():
    assert (cp.empty(4) * 0 == 0).all()

def test_fixture(overrun):
    pass

def test_expected():
    import gpulab
    with pytest.raises(gpulab.KernelError):
        fill((1,), (9,), (cp.zeros(8, "f"),))
    with gpulab.trace() as t:
        count[1, 32](np.zeros(1))
    assert t.findings

def test_unsupported():
    cp.cuda.cub.device_scan(cp.ones(4), 0)

def test_own_mistake():
    assert 1 + 1 == 3
'''


def run_pytest(folder, text, *options):
    (folder / "test_mine.py").write_text(text)
    plugin = [] if entry_points(group="pytest11", name="gpulab") else ["-p", "pytest_gpulab"]
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "pytest", "-v", *plugin, *options]
    return subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("project"), TESTS, "--gpulab").stdout


def test_a_fault_fails_the_test_that_caused_it_and_no_other(output):
    outcomes = dict(re.findall(r"(?m)^test_mine.py::test_(\w+) (\w+)", output))
    faulty = "race same_race_again overrun swallowed garbage unsupported own_mistake"
    failed = dict.fromkeys(faulty.split(), "FAILED")
    assert outcomes == failed | {"clean": "PASSED", "expected": "PASSED", "fixture": "ERROR"}, output


def test_the_report_has_the_finding_and_none_of_our_frames(output):
    assert "race in count, test_mine.py:12" in output and "out-of-bounds in fill, test_mine.py:7" in output
    assert "uninitialized" in output and "needs a GPU" in output and "assert (1 + 1) == 3" in output
    assert "gpusim/" not in output and "gpulab/core" not in output


def test_a_fault_at_import_is_the_files(tmp_path):
    done = run_pytest(tmp_path, TESTS + "\ncount[1, 32](np.zeros(1))", "--gpulab")
    assert done.returncode and "ERROR collecting test_mine.py" in done.stdout and "race in count" in done.stdout


def test_it_is_off_unless_asked_for(tmp_path):
    done = run_pytest(tmp_path, "import sys\ndef test_it():\n    assert not {'gpulab', 'gpusim'} & set(sys.modules)")
    assert done.returncode == 0, done.stdout
