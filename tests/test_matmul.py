import numpy as np
import pytest

import gpulab
from gpulab import kernels

each_method = pytest.mark.parametrize("method", gpulab.METHODS)


def matrices(m, n, k):
    rng = np.random.default_rng(0)
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)


@each_method
@pytest.mark.parametrize("shape", [(1, 1, 1), (17, 33, 47), (1, 70, 5), (70, 1, 300), (0, 3, 2), (3, 0, 2), (2, 3, 0)])
def test_any_shape(side, method, shape):
    a, b = matrices(*shape)
    product = gpulab.matmul(a, b, method)
    assert isinstance(product, np.ndarray)
    assert gpulab.compare(product, a.astype(float) @ b).passed


@each_method
def test_device_arrays_stay_on_the_device(side, method):
    a, b = matrices(5, 6, 7)
    assert gpulab.compare(gpulab.matmul(gpulab.to_device(a), b, method).get(), a @ b).passed


@each_method
def test_transposed_and_strided_views(side, method):
    a, _ = matrices(9, 1, 14)
    out = np.zeros((9, 18), np.float32)
    gpulab.matmul(a[:, ::2], a[:, ::2].T, method, out=out[:, ::2])
    assert gpulab.compare(out[:, ::2], a[:, ::2] @ a[:, ::2].T).passed
    assert not out[:, 1::2].any()


@pytest.mark.parametrize("method", ["naive", "tiled"])
def test_a_product_too_tall_for_one_grid(side, method, monkeypatch):
    monkeypatch.setitem(kernels.LIMITS, "grid", (100, 2, 1))
    a, b = matrices(70, 3, 4)
    assert gpulab.compare(gpulab.matmul(a, b, method), a @ b).passed


@pytest.mark.parametrize("method", ["naive", "tiled"])
def test_the_rungs_have_no_findings(method):
    with gpulab.trace() as trace:
        gpulab.matmul(*matrices(37, 35, 33), method)
    assert trace.findings == []
    assert trace.counters["flops"] >= 2 * 37 * 35 * 33


A, B = matrices(3, 3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A, B[:2]), "3 columns but b has 2 rows"),
        ((A.astype(float), B), "float64"),
        ((A[0], B), "must be a matrix"),
        (([[1]], B), "list"),
        ((A, B, "fast"), "naive, tiled, cublas"),
        ((A, B, "tiled", A), "shares memory"),
        ((A, B, "tiled", A[:2].copy()), r"shape \(3, 3\)"),
    ],
)
def test_bad_input_is_named(side, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpulab.matmul(*arguments)
