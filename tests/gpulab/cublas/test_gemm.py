"""One contract, on both sides."""

import numpy as np
import pytest

import gpulab
from gpulab import cublas
from gpulab.cublas import OP_C, OP_N, OP_T


@pytest.fixture
def handle(side):
    with cublas.Handle() as opened:
        yield opened


def test_the_row_major_trick_on_the_worked_example(handle):
    a = gpulab.to_device([[7.592, 4.1, 9.99], [6.567, 1.327, 9.611]])
    b = gpulab.to_device([[6.232, 0.844, 7.125, 4.542], [2.324, 9.89, 2.77, 2.718], [8.69, 2.795, 2.448, 7.86]])
    c = gpulab.empty((2, 4), np.float64)
    cublas.dgemm(handle, OP_N, OP_N, 4, 2, 3, 1.0, b, 4, a, 3, 0.0, c, 4)
    expected = [[143.654844, 74.878698, 89.90552, 124.148064], [127.529082, 45.529323, 73.993393, 108.97656]]
    np.testing.assert_allclose(c.get(), expected, rtol=1e-14)


@pytest.mark.parametrize(("gemm", "dtype"), [(cublas.sgemm, np.float32), (cublas.dgemm, np.float64)])
@pytest.mark.parametrize("transa", [OP_N, OP_T, OP_C])
@pytest.mark.parametrize("transb", [OP_N, OP_T])
def test_ops_and_leading_dimensions(handle, gemm, dtype, transa, transb):
    (m, n, k), rng = (3, 4, 5), np.random.default_rng(0)
    a, b, c = (np.asfortranarray(rng.integers(-9, 9, (rows, 6)).astype(dtype)) for rows in (6, 7, 8))
    expected = c.copy()
    product = (a if transa == OP_N else a.T)[:m, :k] @ (b if transb == OP_N else b.T)[:k, :n]
    expected[:m, :n] = 2 * product - 3 * c[:m, :n]
    gemm(handle, transa, transb, m, n, k, 2, a, 6, b, 7, -3.0, c, 8)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("m", "k", "alpha", "a", "beta", "c", "expected"),
    [(1, 1, 1, 2, 0, np.nan, 6), (1, 0, 1, 2, 2, 5, 10), (0, 1, 1, 2, 2, 5, 5), (1, 1, 0, np.nan, 2, 5, 10)],
    ids=["beta 0 ignores C", "k 0 scales C", "m 0 does nothing", "alpha 0 ignores A"],
)
def test_edge_cases(handle, m, k, alpha, a, beta, c, expected):
    a, b, c = (gpulab.to_device(np.float32([x])) for x in (a, 3, c))
    cublas.sgemm(handle, OP_N, OP_N, m, 1, k, alpha, a, 1, b, 1, beta, c, 1)
    assert c.get() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lda": 1}, "lda is 1"),
        ({"ldc": 3}, "c has 4 elements"),
        ({"m": -1}, "m must be a whole number"),
        ({"k": 2.0}, "k must be a whole number"),
        ({"transb": "T"}, "transb must be"),
        ({"alpha": np.ones(4)}, "alpha must be a number"),
        ({"b": np.ones(4)}, "b must be an array of float32"),
        ({"b": np.ones(8, np.float32)[::2]}, "not contiguous"),
    ],
)
def test_a_bad_argument_is_named_before_the_call(handle, change, message):
    arguments = dict(transa=OP_N, transb=OP_N, m=2, n=2, k=2, alpha=1, lda=2, ldb=2, beta=0, ldc=2)
    arguments |= {name: gpulab.zeros(4) for name in "abc"} | change
    with pytest.raises(cublas.CublasError, match=message) as error:
        cublas.sgemm(handle, **arguments)
    assert error.value.status == "CUBLAS_STATUS_INVALID_VALUE"


def test_a_closed_handle_is_refused(handle):
    handle.close()
    with pytest.raises(cublas.CublasError, match="NOT_INITIALIZED"):
        cublas.sgemm(handle, OP_N, OP_N, 1, 1, 1, 1, gpulab.zeros(1), 1, gpulab.zeros(1), 1, 0, gpulab.zeros(1), 1)
