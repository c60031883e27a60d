import subprocess
import sys

import pytest

import gpulab
from gpulab.core import devices
from gpulab.core.backends import selection


@pytest.fixture
def machine(monkeypatch):
    def configure(backend, gpu=None, problem=None):
        monkeypatch.setenv("GPULAB_BACKEND", backend)
        monkeypatch.setattr(devices, "find_gpu", lambda: (gpu, problem))
        selection._choose.cache_clear()

    yield configure
    selection._choose.cache_clear()


@pytest.mark.parametrize(("backend", "is_gpu"), [("", True), ("gpu", True), ("sim", False), (" SIM ", False)])
def test_the_gpu_is_used_unless_the_simulator_is_forced(machine, backend, is_gpu):
    machine(backend, devices.DeviceProperties("a card", is_gpu=True))
    assert gpulab.device().is_gpu == is_gpu


@pytest.mark.parametrize(("backend", "message"), [("gpu", "no NVIDIA driver"), ("cuda", "gpu or sim")])
def test_an_impossible_backend_is_an_error(machine, backend, message):
    machine(backend)
    with pytest.raises(RuntimeError, match=message):
        gpulab.device()


def test_an_unusable_gpu_is_said_once(machine, capsys):
    machine("", problem="the driver is too old")
    assert not gpulab.device().is_gpu and not gpulab.device().is_gpu
    assert capsys.readouterr().err.count("the driver is too old") == 1


def test_import_loads_nothing_heavy():
    code = "import sys, gpulab; print(*{'numba', 'cupy', 'scipy', 'matplotlib', 'IPython'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
