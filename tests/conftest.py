import gc
import os
import shutil
import signal
from contextlib import nullcontext
from importlib import import_module
from weakref import WeakSet

import pytest

import gpulab
from gpulab.core import Trace, simulating
from gpulab.exercises import real_size
from gpusim.compile import toolkit
from gpusim.device import DEVICE, listening
from gpusim.engine import sampling, simulation
from gpusim.frontends.session import SESSION

collect_ignore = ["data"]  # nbval would run the notebooks there
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
BROWSER_PATIENCE = 300_000  # ms; only a hang comes near it
gc.set_threshold(100_000, 20, 20)  # compilers make millions of objects, and searching them took a fifth of the time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it, and tests wait for interrupts


def pytest_configure():
    """Numba and CuPy take their side as they are imported, which must not be while a test forces the other."""
    if gpulab.device().is_gpu:
        import_module("numba.cuda")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpulab.device().is_gpu:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def checks_make_no_estimates(monkeypatch):
    """Whether one ends in time depends on the machine."""
    monkeypatch.setattr(real_size, "SECONDS", 0)


@pytest.fixture(autouse=True)
def arrays_are_the_simulators(monkeypatch):
    """Whether or not an earlier test in this process has imported CuPy."""
    monkeypatch.setattr(SESSION, "gives_cupys_arrays", False)


@pytest.fixture(autouse=True)
def no_event_is_recorded(monkeypatch):
    """While one that an earlier test has left is alive, every launch is also estimated, which takes long."""
    monkeypatch.setattr(DEVICE.clock, "_events", WeakSet())


@pytest.fixture
def cp(arrays_are_the_simulators, monkeypatch):
    """CuPy, on whichever side this process uses. A fault that it reports fails the test."""
    cupy = import_module("cupy")
    monkeypatch.setattr(SESSION, "gives_cupys_arrays", SESSION.has_begun)
    SESSION.finish()
    yield cupy
    assert not [finding for finding in SESSION.finish() if finding.is_fault]


@pytest.fixture
def simulated_cp(cp):
    if not SESSION.has_begun:
        pytest.skip("CuPy is using the GPU")
    return cp


@pytest.fixture(params=["interpreter", "engine"])
def either(request, engine_alone):
    if request.param == "engine":
        engine_alone()
    with simulating():
        yield


@pytest.fixture(scope="session")
def tools():
    """The variables under which whole programs build."""
    try:
        return toolkit.environment()
    except toolkit.Unavailable as lack:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(lack))


@pytest.fixture
def page():
    """A tab of a real browser."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page(viewport={"width": 1300, "height": 900})
        tab.set_default_timeout(BROWSER_PATIENCE)
        expect.set_options(timeout=BROWSER_PATIENCE)
        yield tab


@pytest.fixture(params=["simulator", GPU])
def side(request):
    """Runs a test on the simulator, and again on the GPU if there is one."""
    with simulating() if request.param == "simulator" else nullcontext():
        yield request.param


@pytest.fixture
def engine_alone(monkeypatch):
    """Call it to have the compiled engine run every launch from then on, however small, with no sample."""

    def lacking(self, why):
        pytest.fail(why)

    def start():
        monkeypatch.setattr(simulation, "SMALL_THREADS", 0)
        monkeypatch.setattr(simulation.Simulation, "_interpret_whole", lacking)
        monkeypatch.setattr(sampling.Sample, "show_to", lambda self, watchers: None)

    return start


@pytest.fixture(params=["simulator", "unoptimised", "engine", GPU])
def build(request, engine_alone):
    """As `side`, and also with the optimiser off, and on the compiled engine. A fault fails the test in all four."""
    trace = Trace(optimise=False, logs="none") if request.param == "unoptimised" else None
    if request.param == "engine":
        engine_alone()
    with nullcontext() if request.param == "gpu" else simulating(), listening(trace) if trace else nullcontext():
        yield request.param
    assert not (trace and [finding for finding in trace.findings if finding.is_fault])
