"""Filling a kernel's constant memory: directly, in a trace, in an estimate, in a check and in marking."""

import json

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpuclass.marking.in_kernel import log_of
from gpuclass.marking.judge import replayed
from gpulab.core import simulating
from gpulab.exercises import ArrayExercise, Readable, judged, values

TEXT = """__constant__ float F[2][3];
__global__ void weigh(const float* x, float* out, int n) {
    if (int i = threadIdx.x; i < n) out[i] = x[i] * F[i / 3 % 2][i % 3];
}"""
FILTER = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
WAYS = [
    "v.set(f)",
    "v.set(f.ravel())",
    "v[...] = f",
    "v[:3] = f[0]; v[3:].set(f[1])",
    "v.reshape(2, 3)[:] = f.ravel()",
    "v.set(f.get())",
    "v[:] = f.get().ravel()",
    "host = f.get(); v[:3] = host[0]; v[3:] = host[1]",
]


@pytest.fixture(scope="module")
def weigh():
    return gpulab.kernel(TEXT)


def filling(weigh, way):
    def answer(x, f, out):
        exec(way, {"v": weigh.variable("F"), "f": f, "gpulab": gpulab, "weigh": weigh})
        weigh[1, 32](x, out, x.size)

    return answer


def exercise(wrap=lambda f: f, sign=1):
    def inputs(rng, n):
        return [values(rng, n), wrap(values(rng, 2, 3))]

    return ArrayExercise("f(x, f, out)", "n", [(7,), (20,)], inputs, lambda x, f: sign * x * np.resize(f, x.size))


def verdicts(exercise, answer):
    """That of a check, and that of marking."""
    checked = judged("weigh", exercise, answer, np.random.default_rng(0))[0]
    with simulating():
        log = json.loads(json.dumps(log_of(exercise, answer, 1)))
        return checked, judged("weigh", *replayed(exercise, log, 1), np.random.default_rng(1))[0]


def arguments():
    return gpulab.to_device(np.ones(6, np.float32)), gpulab.to_device(FILTER), gpulab.empty(6)


@pytest.mark.parametrize("way", WAYS)
def test_a_variable_is_filled_for_a_launch_and_in_an_estimate(side, weigh, way):
    x, f, out = arguments()
    weigh.variable("F").fill(0)
    steps = gpulab.estimate(lambda: filling(weigh, way)(x, f, out)).steps
    assert steps[-1].name == "weigh" and "copy" in steps[-2].name
    assert (steps[-2].name == "copy on the device") == ("get" not in way)
    assert any("host" in step.name for step in steps) == ("get" in way)
    assert not weigh.variable("F").get().any()  # an estimate leaves arrays as they were
    filling(weigh, way)(x, f, out)
    assert out.get().tolist() == FILTER.ravel().tolist()


@pytest.mark.parametrize("way", WAYS)
def test_a_variable_is_filled_in_a_trace(side, weigh, way):
    x, f, out = arguments()
    weigh.variable("F").fill(0)
    with gpulab.trace() as t:
        filling(weigh, way)(x, f, out)
    assert (out.get().tolist(), t.findings, t.counters["global_load_bytes"]) == (FILTER.ravel().tolist(), [], 24)


@pytest.mark.parametrize("wrap", [lambda f: f, Readable], ids=["plain", "readable"])
@pytest.mark.parametrize("way", WAYS)
def test_a_variable_is_filled_in_a_check_and_in_marking(weigh, way, wrap):
    assert [verdict.status for verdict in verdicts(exercise(wrap), filling(weigh, way))] == ["passed"] * 2


def test_a_check_sees_a_variable_that_was_found_or_filled_before_it(weigh):
    variable = weigh.variable("F")
    assert verdicts(exercise(), lambda x, f, out: (variable.set(f), weigh[1, 32](x, out, x.size)))[0]
    variable.set(FILTER)
    assert all(verdicts(exercise(lambda f: Readable(FILTER)), filling(weigh, "pass")))


def test_marking_follows_a_filter_that_a_kernel_made(weigh):
    way = "made = gpulab.empty(6); v.fill(-1); weigh[1, 6](f, made, 6); v.set(made)"
    assert all(verdicts(exercise(sign=-1), filling(weigh, way)))


def test_the_host_may_compute_with_a_readable_input_alone(weigh):
    negating = filling(weigh, "v.set(-f.get())")
    assert all(verdicts(exercise(Readable, sign=-1), negating))
    assert all("copies values to the host" in verdict.message for verdict in verdicts(exercise(sign=-1), negating))


def test_filling_a_variable_excuses_no_other_reading(weigh):
    def peeking(x, f, out):
        x.get()
        filling(weigh, "v.set(f.get())")(x, f, out)

    for wrap in (lambda f: f, Readable):
        assert all("copies values to the host" in verdict.message for verdict in verdicts(exercise(wrap), peeking))


def test_numba_may_freeze_a_readable_input_alone():
    def frozen(x, f, out):
        on_host = f.get().ravel()

        @gpulab.kernel
        def weigh(x, out):
            table, i = cuda.const.array_like(on_host), cuda.threadIdx.x
            out[i] = x[i] * table[i % 6]

        weigh[1, x.size](x, out)

    assert all(verdicts(exercise(Readable), frozen))
    assert all("copies values to the host" in verdict.message for verdict in verdicts(exercise(), frozen))


def test_a_variable_takes_numbers_and_lists_and_refuses_what_does_not_fit(side, weigh):
    variable = weigh.variable("F")
    variable[...] = 9
    variable[1], variable[2:4] = 0.5, [2, 3]
    assert variable.get().tolist() == [9, 0.5, 2, 3, 9, 9]
    with pytest.raises(ValueError, match=r"use variable\[:3\]"):
        variable.set(gpulab.zeros(3))
    with pytest.raises(ValueError, match="do not fit"):
        variable.reshape(3, 2).set(FILTER)
    with pytest.raises(TypeError, match="these values are float64"):
        variable.set(gpulab.zeros(6, np.float64))


@pytest.mark.gpu
def test_on_a_gpu_a_variable_is_still_a_cupy_array(weigh):
    import cupy

    variable = weigh.variable("F")
    variable[cupy.arange(6)] = cupy.arange(6.0)
    variable += 1
    variable[::2] = cupy.zeros(1)
    assert isinstance(variable, cupy.ndarray) and float(variable.sum()) == 12
