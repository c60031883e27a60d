import os
from contextlib import nullcontext

import pytest

import gpulab
from gpulab.core import simulating
from gpulab.core.traces import Trace, tracing
from gpulab.programs import toolkit

GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpulab.device().is_gpu:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def tools():
    """The variables under which whole programs build."""
    try:
        return toolkit.environment()
    except toolkit.Unavailable as lack:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(lack))


@pytest.fixture(params=["simulator", GPU])
def side(request):
    """Runs a test on the simulator, and again on the GPU if there is one."""
    with simulating() if request.param == "simulator" else nullcontext():
        yield request.param


@pytest.fixture(params=["simulator", "unoptimised", GPU])
def build(request):
    """As `side`, and also on the simulator with the optimiser off. A fault fails the test in all three."""
    trace = Trace(optimise=False, logs="none") if request.param == "unoptimised" else None
    with nullcontext() if request.param == "gpu" else simulating(), tracing(trace):
        yield request.param
    assert not (trace and [finding for finding in trace.findings if finding.is_fault])
