"""Where a Python kernel must do as Numba does: in the choice of a signature, and in what an exception means.

Numba must see the asserts as they are written: PYTEST_DONT_REWRITE
"""

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab import KernelError

WHOLE, REAL = "void(float64[::1], int64)", "void(float64[::1], float64)"


def scale(a, factor):
    a[0] *= factor


def scaled(signatures, factor):
    gpulab.kernel(cuda.jit(signatures)(scale))[1, 1](a := np.full(2, 8.0), factor)
    return a[0]


@pytest.mark.parametrize("signatures", [[WHOLE, REAL], [REAL, WHOLE]])
def test_the_signature_that_suits_the_numbers_best_is_chosen(side, signatures):
    assert [scaled(signatures, factor) for factor in (0.5, np.float32(0.25), 3)] == [4, 2, 24]


def test_a_number_takes_its_declared_type(side):
    assert scaled("void(float64[:], float32)", 0.1) == 8 * float(np.float32(0.1))


@pytest.mark.parametrize(
    ("signatures", "factor", "words"),
    [
        (WHOLE, 0.5, "declares factor as int64, but it is the float 0.5"),
        (["void(float64[::1], int32)", "void(float64[::1], float32)"], 0.5, "equally well"),
        ([WHOLE, REAL], 1j, "no signature suits"),
        ("void(float32[::1], int64)", 1, "no signature suits"),
    ],
)
def test_what_numba_refuses_is_refused(side, signatures, factor, words):
    with pytest.raises(KernelError, match=words):
        scaled(signatures, factor)


def test_an_array_that_is_declared_in_fortrans_order_is_read_rightly(side):
    @cuda.jit("void(float64[::1, :], float64[::1])")
    def corner(a, out):
        out[0] = a[0, 1]

    gpulab.kernel(corner)[1, 1](np.asfortranarray([[0.0, 1], [2, 3]]), out := np.zeros(1))
    assert out[0] == 1


def asserts(a):
    i = cuda.grid(1)
    assert a[i] >= 0, "a negative input"  # here
    a[i] = 1


def raises(a):
    if a[cuda.grid(1)] < 0:
        raise ValueError("a negative input")  # here


@pytest.mark.parametrize("options", [{}, {"debug": True, "opt": False}], ids=["plain", "debug"])
@pytest.mark.parametrize(("function", "kind"), [(asserts, "assert"), (raises, "exception")])
@pytest.mark.parametrize("on_the_engine", [False, True])
def test_an_exception_is_a_finding_with_its_thread_and_line(side, engine_alone, on_the_engine, function, kind, options):
    if on_the_engine:
        engine_alone()
    ours, a = gpulab.kernel(cuda.jit(**options)(function)), np.ones(128)
    ours[4, 32](a)
    a[69] = -1
    with pytest.raises(KernelError) as caught:
        ours[4, 32](a)
    [finding] = caught.value.findings
    assert finding.kind == kind and finding.source.endswith("# here") and finding.message.endswith("a negative input")
    assert finding.message.startswith("Thread (5, 0, 0) of block (2, 0, 0)" if side == "gpu" else "Thread 5 of block 2")


@cuda.jit(device=True)
def root(x):
    assert x >= 0  # here
    return x**0.5


def in_a_callee(a):
    a[0] = root(a[0] - 1)


def steps_by_zero(a):
    for i in range(0, 2, int(a[0])):  # here
        a[i] = 1


def indexes_past_a_tuple(a):
    a[1] = (1, 2, 3)[int(a[0]) + 3]  # here


def divides(a):
    a[1] = 1 / a[0]  # here


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (in_a_callee, "fails this assertion."),
        (steps_by_zero, "raises ValueError: range() arg 3 must not be zero"),
        (indexes_past_a_tuple, "raises IndexError"),
        (cuda.jit(debug=True, opt=False)(divides), "raises ZeroDivisionError"),
    ],
)
def test_exceptions_from_callees_and_from_numba_itself_are_found(function, words):
    with gpulab.trace() as t:
        gpulab.kernel(function)[1, 1](np.zeros(2))
    assert words in t.findings[0].message and t.findings[0].source.endswith("# here")


def test_without_debug_a_division_by_zero_is_infinite(side):
    gpulab.kernel(divides)[1, 1](a := np.zeros(2))
    assert a[1] == np.inf
