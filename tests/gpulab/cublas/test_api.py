"""The rest of the C API, in every type, on both sides. Expected values are NumPy's, or the manual's rules."""

import inspect
from itertools import product

import numpy as np
import pytest

import gpulab
from gpulab import cublas, to_device
from gpulab.cublas import OP_C, OP_N, OP_T, CublasError

TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
OPS = {OP_N: lambda a: a, OP_T: lambda a: a.T, OP_C: lambda a: a.conj().T}
each_type = pytest.mark.parametrize("t", TYPES)


@pytest.fixture
def h(side):
    with cublas.Handle() as handle:
        yield handle


@pytest.fixture
def draw():
    """Small whole numbers, so that sums and products are exact. Matrices are column-major."""
    rng = np.random.default_rng(0)

    def values(t, *shape):
        imaginary = 1j * rng.integers(-9, 9, shape) if t in "cz" else 0
        return np.asfortranarray(rng.integers(-9, 9, shape) + imaginary, TYPES[t])

    return values


def call(name, *arguments):
    return getattr(cublas, name)(*arguments)


def every(x, n, step):
    return x[:: abs(step)][:n][:: np.sign(step)] if step else x[[0] * n]


def test_amax_and_asum_follow_blas(h):
    x, z = to_device(np.float32([1, -7, 7, 0, 3])), to_device(np.complex64([3 + 3j, 5, 1j]))
    assert (cublas.isamax(h, 5, x, 1), cublas.isamin(h, 5, x, 1)) == (2, 4)
    assert (cublas.icamax(h, 3, z, 1), cublas.scasum(h, 3, z, 1)) == (1, 12)


@each_type
@pytest.mark.parametrize(("n", "step"), [(7, 1), (7, 3), (1, 5), (3000, 1), (0, 1), (-1, 1), (7, 0), (7, -1)])
def test_reductions(h, draw, t, n, step):
    x = draw(t, 3000)
    used = x[::step][:n] if n > 0 and step > 0 else x[:0]
    sizes, real = abs(used.real) + abs(used.imag), {"c": "sc", "z": "dz"}.get(t, t)
    assert call(f"i{t}amax", h, n, x, step) == (sizes.argmax() + 1 if used.size else 0)
    assert call(f"i{t}amin", h, n, x, step) == (sizes.argmin() + 1 if used.size else 0)
    assert call(f"{real}asum", h, n, x, step) == sizes.sum()
    assert call(f"{real}nrm2", h, n, x, step) == pytest.approx(np.linalg.norm(used), rel=1e-5)


def test_nrm2_neither_overflows_nor_underflows(h):
    for scale in (1e30, 1e-30):
        assert cublas.snrm2(h, 2, np.float32([3, 4]) * np.float32(scale), 1) / scale == pytest.approx(5)


@each_type
@pytest.mark.parametrize(("n", "incx", "incy"), [(5, 1, 1), (5, 2, 3), (5, -2, 1), (5, 1, -3), (5, 0, 1), (0, 1, 1)])
def test_two_vectors(h, draw, t, n, incx, incy):
    x, y, alpha = draw(t, 15), draw(t, 15), draw(t, 1)[0]
    xs, ys = every(x, n, incx), every(y, n, incy)
    assert call(f"{t}dot{'u' * (t in 'cz')}", h, n, x, incx, y, incy) == xs @ ys
    if t in "cz":
        assert call(f"{t}dotc", h, n, x, incx, y, incy) == xs.conj() @ ys
    expected = y.copy()
    every(expected, n, incy)[:] += alpha * xs
    call(f"{t}axpy", h, n, alpha, x, incx, y, incy)
    np.testing.assert_array_equal(y, expected)
    every(expected, n, incy)[:] = xs
    call(f"{t}copy", h, n, x, incx, y, incy)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("name", ["s", "d", "c", "z", "cs", "zd"])
@pytest.mark.parametrize("step", [1, 2, 0, -1])
def test_scal(h, draw, name, step):
    x, alpha = draw(name[0], 9), draw(name[-1], 1)[0]
    expected = x.copy()
    if step > 0:
        expected[::step][:4] *= alpha
    call(f"{name}scal", h, 4, alpha, x, step)
    np.testing.assert_array_equal(x, expected)


def test_a_factor_of_zero_hides_nan_except_in_scal(h):
    def after(routine, *arguments):
        nan, one = to_device(np.float32([np.nan])), to_device(np.float32([1]))
        routine(h, *({"nan": nan, "one": one}.get(a, a) for a in arguments))
        return nan.get()[0], one.get()[0]

    assert after(cublas.saxpy, 1, 0, "nan", 1, "one", 1)[1] == 1
    assert np.isnan(after(cublas.sscal, 1, 0, "nan", 1)[0])
    assert after(cublas.sgemv, OP_N, 1, 1, 2, "one", 1, "one", 1, 0, "nan", 1)[0] == 2
    assert after(cublas.sgeam, OP_N, OP_N, 1, 1, 0, "nan", 1, 2, "one", 1, "one", 1)[1] == 2
    assert after(cublas.sgemv, OP_N, 1, 1, 0, "nan", 1, "nan", 1, 2, "one", 1)[1] == 2


@each_type
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(("incx", "incy"), [(1, 1), (2, -2), (-1, 2)])
def test_gemv(h, draw, t, op, incx, incy):
    a, x, y, (alpha, beta) = draw(t, 6, 5), draw(t, 12), draw(t, 12), draw(t, 2)
    used, expected = OPS[op](a[:3]), y.copy()
    ys = every(expected, len(used), incy)
    ys[:] = alpha * used @ every(x, used.shape[1], incx) + beta * ys
    call(f"{t}gemv", h, op, 3, 5, alpha, a, 6, x, incx, beta, y, incy)
    np.testing.assert_array_equal(y, expected)


def test_gemv_of_an_empty_matrix_leaves_y(h):
    cublas.sgemv(h, OP_N, 1, 0, 1, gpulab.zeros(1), 1, gpulab.zeros(1), 1, 5, y := np.float32([2]), 1)
    assert y == 2


@each_type
def test_geam_and_gemm_with_every_op(h, draw, t):
    for transa, transb in product(OPS, OPS):
        a, b, c, (alpha, beta) = draw(t, 6, 6), draw(t, 7, 6), draw(t, 8, 6), draw(t, 2)
        left, right, expected = OPS[transa](a), OPS[transb](b), c.copy()
        expected[:3, :4] = alpha * left[:3, :4] + beta * right[:3, :4]
        call(f"{t}geam", h, transa, transb, 3, 4, alpha, a, 6, beta, b, 7, c, 8)
        np.testing.assert_array_equal(c, expected)
        expected[:3, :4] = alpha * left[:3, :5] @ right[:5, :4] + beta * c[:3, :4]
        call(f"{t}gemm", h, transa, transb, 3, 4, 5, alpha, a, 6, b, 7, beta, c, 8)
        np.testing.assert_array_equal(c, expected)


def test_geam_transposes_and_works_in_place(h):
    a, c = to_device(np.float32([1, 2, 3, 4, 5, 6])), gpulab.empty(6)
    cublas.sgeam(h, OP_T, OP_N, 2, 3, 1, a, 3, 0, None, 2, c, 2)
    cublas.sgeam(h, OP_N, OP_N, 2, 3, 10, c, 2, 1, a, 2, c, 2)
    assert c.get().tolist() == [11, 42, 23, 54, 35, 66]


@each_type
@pytest.mark.parametrize("stride_b", [20, 0])
def test_strided_batches(h, draw, t, stride_b):
    a, b, c = draw(t, 5, 3, 2), draw(t, 5, 4, 2), draw(t, 4, 4, 2)
    expected = c.copy()
    for i in range(2):
        expected[:3, :, i] = 2 * a[..., i].conj().T @ b[..., i if stride_b else 0] - c[:3, :, i]
    call(f"{t}gemm_strided_batched", h, OP_C, OP_N, 3, 4, 5, 2, a, 5, 15, b, 5, stride_b, -1, c, 4, 16, 2)
    np.testing.assert_array_equal(c, expected)


STORED = {"R_16F": "f2", "R_32F": "f4", "R_64F": "f8", "C_32F": "c8", "C_64F": "c16", "R_8I": "i1", "R_32I": "i4"}


def stored(values, kind):
    if kind == "R_16BF":
        return (values.astype("f4").view("u4") >> 16).astype("u2")
    return values.astype(STORED[kind])


@pytest.mark.parametrize(
    "types",
    [
        "R_16F R_16F 16F",
        "R_16F R_16F 32F",
        "R_16F R_32F 32F_PEDANTIC",
        "R_16BF R_16BF 32F",
        "R_16BF R_32F 32F",
        "R_8I R_32F 32F",
        "R_8I R_32I 32I",
        "R_32F R_32F 32F",
        "R_32F R_32F 32F_FAST_TF32",
        "R_32F R_32F 32F_FAST_16F",
        "C_32F C_32F 32F_FAST_16BF",
        "R_64F R_64F 64F",
        "C_64F C_64F 64F_PEDANTIC",
    ],
)
def test_gemm_ex(h, types):
    inputs, output, compute = types.split()
    if "BF" in types and (gpulab.device().compute_capability or (8, 0)) < (8, 0):
        pytest.skip("needs a card with bfloat16")
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-3, 3, (12, 8)), rng.integers(-3, 3, (4, 8)), rng.integers(-3, 3, (4, 12))
    kind, result = getattr(cublas, inputs), stored(c, output)
    cublas.gemm_ex(
        h, OP_T, OP_N, 12, 4, 8, 2, stored(a, inputs), kind, 8, stored(b, inputs), kind, 8,
        -1, result, getattr(cublas, output), 12, getattr(cublas, f"COMPUTE_{compute}"), cublas.GEMM_DEFAULT,
    )  # fmt: skip
    np.testing.assert_array_equal(result, stored(2 * b @ a.T - c, output))


def test_gemm_ex_names_the_types_that_go_together(h):
    x = [gpulab.zeros(1) for _ in range(3)]
    with pytest.raises(CublasError, match="COMPUTE_64F takes R_64F") as error:
        cublas.gemm_ex(h, 0, 0, 1, 1, 1, 1, x[0], 0, 1, x[1], 0, 1, 0, x[2], 0, 1, cublas.COMPUTE_64F, -1)
    assert error.value.status == "CUBLAS_STATUS_NOT_SUPPORTED"


@each_type
def test_trsm_uses_only_its_triangle(h, draw, t):
    for right, upper, op, unit in product((0, 1), (0, 1), OPS, (0, 1)):
        a, b, size = draw(t, 5, 5) / 9 + 3 * np.eye(5, dtype=TYPES[t]), draw(t, 6, 4), 4 if right else 3
        triangle = (np.triu if upper else np.tril)(a[:size, :size])
        if unit:
            np.fill_diagonal(triangle, 1)
        x = b.copy("F")
        call(f"{t}trsm", h, right, upper, op, unit, 3, 4, 2, np.asfortranarray(a), 5, x, 6)
        rebuilt = x[:3] @ OPS[op](triangle) if right else OPS[op](triangle) @ x[:3]
        np.testing.assert_allclose(rebuilt, 2 * b[:3], atol=1e-4)
        np.testing.assert_array_equal(x[3:], b[3:])


@each_type
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("exchange", [True, False])
def test_lu_and_its_solve(h, draw, t, op, exchange):
    matrices = [np.asfortranarray(draw(t, 5, 4) + (not exchange) * 50 * np.eye(5, 4, dtype=TYPES[t])) for _ in range(3)]
    sides = [draw(t, 6, 2) for _ in range(3)]
    factors, solutions = ([to_device(x.T) for x in arrays] for arrays in (matrices, sides))
    pivots, info = gpulab.empty(12, np.int32) if exchange else None, gpulab.empty(3, np.int32)
    call(f"{t}getrf_batched", h, 4, factors, 5, pivots, info, 3)
    call(f"{t}getrs_batched", h, op, 4, 2, factors, 5, pivots, solutions, 6, status := np.int32([9]), 3)
    assert not info.get().any() and status == 0
    for a, b, x in zip(matrices, sides, solutions, strict=True):
        np.testing.assert_allclose(OPS[op](a[:4]) @ x.get().T[:4], b[:4], atol=1e-3)


def test_lu_counts_from_1_and_reports_a_singular_matrix(h):
    stack = to_device(np.float32([[[1, 2], [3, 4]], [[1, 2], [2, 4]], [[0, 0], [0, 0]]]))
    pivots, info = gpulab.empty(6, np.int32), gpulab.empty(3, np.int32)
    cublas.sgetrf_batched(h, 2, stack, 2, pivots, info, 3)
    assert info.get().tolist() == [0, 2, 1]
    assert pivots.get()[:2].tolist() == [2, 2]
    assert stack.get()[0].tolist() == [[2, 0.5], [4, 1]]


@each_type
@pytest.mark.parametrize("stream", [(), (0,)], ids=["plain", "async"])
def test_copies_step_through_both_sides(side, draw, t, stream):
    def copy(name, *arguments):
        call(name + "_async" * len(stream), *arguments, *stream)
        return device.get()  # which waits

    x, device = draw(t, 12), gpulab.zeros(12, TYPES[t])
    expected, back = np.zeros_like(x), np.zeros_like(x)
    expected[::3] = x[:8:2]
    np.testing.assert_array_equal(copy("set_vector", 4, x.itemsize, x, 2, device, 3), expected)
    copy("get_vector", 4, x.itemsize, device, 3, back, 1)
    np.testing.assert_array_equal(back, [*x[:8:2], *[0] * 8])
    expected.reshape(3, 4)[:, :2] = x[:9].reshape(3, 3)[:, :2]
    np.testing.assert_array_equal(copy("set_matrix", 2, 3, x.itemsize, x, 3, device, 4), expected)
    copy("get_matrix", 2, 3, x.itemsize, device, 4, back, 2)
    np.testing.assert_array_equal(back, [*x[[0, 1, 3, 4, 6, 7]], *[0] * 6])


@pytest.mark.parametrize(
    ("setting", "modes"), [("pointer", (1, 0)), ("atomics", (1, 0)), ("math", (3, 2, 16, 2 | 16, 0))]
)
def test_modes_start_at_their_default_and_belong_to_one_handle(h, setting, modes):
    with cublas.Handle() as other:
        for mode in modes:
            call(f"set_{setting}_mode", h, mode)
            assert (call(f"get_{setting}_mode", h), call(f"get_{setting}_mode", other)) == (mode, 0)
    with pytest.raises(CublasError, match="INVALID_VALUE: mode must be"):
        call(f"set_{setting}_mode", h, 7)


def test_device_pointer_mode_keeps_scalars_on_the_device(h):
    x, total, place = to_device(np.float32([1, -3, 2])), gpulab.empty(1), gpulab.empty(1, np.int32)
    cublas.set_pointer_mode(h, cublas.POINTER_MODE_DEVICE)
    assert cublas.sasum(h, 3, x, 1, total) is None
    cublas.isamax(h, 3, x, 1, place)
    cublas.sscal(h, 3, total, x, 1)
    assert (x.get().tolist(), place.get()) == ([6, -18, 12], 2)
    cublas.sasum(h, 0, x, 1, total)
    assert total.get() == 0
    for misuse in (lambda: cublas.sasum(h, 3, x, 1), lambda: cublas.sscal(h, 3, 2.0, x, 1)):
        with pytest.raises(CublasError, match=r"POINTER_MODE_DEVICE, so (result|alpha) must be a device array"):
            misuse()


def test_parts_of_one_matrix_may_interleave(h):
    a = to_device(np.float32([2, 1, 3, 1, 4, 1]))  # two rows, of which the first is read and the second written
    cublas.sgemm(h, OP_N, OP_N, 1, 3, 1, 1, np.float32([10]), 1, a, 2, 0, a[1:], 2)
    assert a.get().tolist() == [2, 20, 3, 30, 4, 40]


def test_inputs_may_overlap(h):
    x = np.float32([1, 2, 3])
    assert cublas.sdot(h, 2, x, 1, x[1:], 1) == 8


def test_a_batch_may_be_one_numpy_array(h):
    stack, info = np.random.default_rng(0).random((2000, 3, 3)), np.ones(2000, np.int32)
    expected = abs(np.linalg.det(stack))
    cublas.dgetrf_batched(h, 3, stack, 3, np.empty(6000, np.int32), info, 2000)
    np.testing.assert_allclose(abs(stack.diagonal(0, 1, 2).prod(axis=1)), expected)


def test_a_solve_with_no_right_hand_side_does_nothing(h):
    cublas.sgetrs_batched(h, OP_N, 1, 0, [gpulab.zeros(1)], 1, None, None, 1, info := np.int32([9]), 1)
    assert info == 0


def test_the_stream_starts_as_0(h):
    assert cublas.get_stream(h) == 0
    cublas.set_stream(h, None)
    assert cublas.get_stream(h) == 0


@pytest.mark.gpu
def test_work_goes_to_the_handles_stream():
    import cupy
    from nvmath.bindings import cublas as native

    stream, x = cupy.cuda.Stream(non_blocking=True), np.float32([1, 2])
    with cublas.Handle() as h:
        cublas.set_stream(h, stream)
        cublas.sscal(h, 2, 3, x, 1)
        assert cublas.get_stream(h) is stream and native.get_stream(h.native) == stream.ptr
    assert x.tolist() == [3, 6]


# In these, x and y are device arrays of 8 floats, p of 2 zero ints, and n is a NumPy array of 8 floats.
REFUSED = [
    ("sasum(h, 9, x, 1)", "x has 8 elements, but 9 elements with incx = 1 need 9"),
    ("sdot(h, 5, x, 1, y, -2)", "y has 8 elements"),
    ("sasum(h, 2.0, x, 1)", "n must be a whole number"),
    ("sasum(h, 2**31, x, 1)", "n must be a whole number"),
    ("dasum(h, 8, x, 1)", "x must be an array of float64"),
    ("sasum(h, 8, None, 1)", "x must be an array"),
    ("sasum(h, 8, x, 1, y)", "a handle in POINTER_MODE_DEVICE"),
    ("sscal(h, 8, y, x, 1)", "a handle in POINTER_MODE_DEVICE"),
    ("sscal(h, 8, 1j, x, 1)", "alpha must be a real number"),
    ("sscal(h, 8, 1e60, x, 1)", "does not fit in float32"),
    ("scopy(h, 2, x, 1, y, 0)", "all land in one place"),
    ("sgemv(h, 0, 2, 2, 1, x, 2, x, 0, 0, y, 1)", "incx must not be 0"),
    ("sgemv(h, 0, 3, 2, 1, x, 2, x, 1, 0, y, 1)", "lda is 2"),
    ("sgemv(h, 0, 2, 2, 1, x, 2, y, 1, 0, y[0:], 1)", "y overlaps x"),
    ("sgeam(h, 1, 0, 2, 2, 1, x, 2, 0, None, 2, x, 2)", "only when transa is OP_N"),
    ("sgeam(h, 0, 0, 2, 2, 1, x, 2, 1, None, 2, y, 2)", "b must be an array"),
    ("sgemm_strided_batched(h, 0, 0, 2, 2, 2, 1, x, 2, 5, x, 2, 0, 0, y, 2, 4, 2)", "a has 8 elements"),
    ("sgemm_strided_batched(h, 0, 0, 2, 2, 2, 1, x, 2, 4, x, 2, 4, 0, y, 2, 0, 2)", "all land in one place"),
    ("sgemm(h, 0, 0, 2, 2, 2, 1, x, 2, y, 2, 0, x[3:], 2)", "c overlaps a"),
    ("sgeam(h, 1, 0, 2, 2, 1, x[1:], 2, 0, None, 2, x, 2)", "c overlaps a"),
    ("sgemm_strided_batched(h, 0, 0, 2, 2, 2, 1, x, 2, 4, x, 2, 4, 0, y, 2, 1, 2)", "would overlap"),
    ("sgemm_strided_batched(h, 0, 0, 2, 2, 2, 1, x, 2, 2**62, x, 2, 4, 0, y, 2, 4, 1)", "stride_a must be"),
    ("sgetrf_batched(h, 2, [x, x], 2, None, p, 2)", "only once"),
    ("sgetrs_batched(h, 0, 2, 1, [x], 2, None, [x], 2, None, 1)", "only once"),
    ("saxpy(h, 4, 1, n, 1, n[1:], 1)", "y overlaps another NumPy argument"),
    ("strsm(h, 1, 0, 0, 0, 2, 3, 1, x, 2, y, 2)", "lda is 2, but must be at least 3"),
    ("strsm(h, 2, 0, 0, 0, 2, 2, 1, x, 2, y, 2)", "side must be one of cublas.SIDE_LEFT"),
    ("sgetrf_batched(h, 2, x, 2, p, p, 1)", "pass a list of arrays"),
    ("sgetrf_batched(h, 1, [x], 1, p, p, 2)", "a holds 1 matrices"),
    ("sgetrf_batched(h, 2, [x, y[5:]], 2, None, p, 2)", "a[1] has 3 elements"),
    ("sgetrf_batched(h, 2, [x, y], 2, p, p, 2)", "pivots has 2 elements"),
    ("sgetrs_batched(h, 0, 2, 1, [x], 2, p, [y], 2, None, 1)", "a row from 1 to 2"),
    ("sgetrs_batched(h, 0, 2, 1, [x], 2, None, [y], 2, p, 1)", "info must be in host memory"),
    ("set_vector(8, 8, n, 1, x, 1)", "elem_size is 8"),
    ("set_vector(8, 4, x, 1, n, 1)", "y must be a device array"),
    ("get_vector(8, 4, x, 1, y, 1)", "y must be in host memory"),
    ("get_vector(8, 4, x, 0, n, 1)", "incx must be a whole number from 1"),
    ("get_matrix(2, 3, 4, x, 2, n, 4)", "b has 8 elements"),
    ("set_vector_async(8, 4, n, 1, x, 1, 'default')", "stream must be"),
    ("set_stream(h, 5)", "stream must be"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_a_bad_call_names_its_argument_and_changes_nothing(h, text, message):
    x, y, n = to_device(np.ones(8, "f4")), to_device(np.ones(8, "f4")), np.ones(8, "f4")
    with pytest.raises(CublasError) as error:
        eval(f"cublas.{text}", {"cublas": cublas, "h": h, "x": x, "y": y, "n": n, "p": gpulab.zeros(2, np.int32)})
    assert message in str(error.value) and error.value.status == "CUBLAS_STATUS_INVALID_VALUE"
    assert x.get().sum() == y.get().sum() == n.sum() == 8


@pytest.mark.gpu
@pytest.mark.parametrize(
    "text",
    [
        "sgemm(h, 0, 0, 2, 2, 2, one, x, 1, x, 2, one, y, 2)",
        "sgemm(h, 0, 0, -1, 2, 2, one, x, 2, x, 2, one, y, 2)",
        "sgemv(h, 0, 2, 2, one, x, 1, x, 1, one, y, 1)",
        "sgeam(h, 1, 0, 2, 2, one, x, 2, one, y, 2, x, 2)",
        "strsm(h, 1, 0, 0, 0, 2, 3, one, x, 2, y, 2)",
        "get_vector(1, 4, x, 0, one, 1)",
    ],
)
def test_libcublas_itself_refuses_what_the_contract_does(text):
    from gpulab.cublas import library

    x, y, one, name = gpulab.zeros(16), gpulab.zeros(16), np.ones(1, "f4"), text.partition("(")[0]
    with cublas.Handle() as h, pytest.raises(CublasError, match="INVALID_VALUE: libcublas refused"):
        names = {"h": h.native, "x": x.data.ptr, "y": y.data.ptr, "one": one.ctypes.data}
        library(name, *eval(text.removeprefix(name), names))


def test_routines_show_their_signatures():
    assert str(inspect.signature(cublas.isamax)) == "(handle, n, x, incx, result=None)"
    with pytest.raises(TypeError, match=r"sscal\(handle, n, alpha, x, incx\): missing"):
        cublas.sscal(1, 2, 3)


@pytest.mark.parametrize(("c_name", "ours"), [("cublasSetVector", "set_vector"), ("CUBLAS_OP_T", "OP_T")])
def test_a_name_from_c_gets_its_spelling(c_name, ours):
    with pytest.raises(AttributeError, match=f"Did you mean {ours}"):
        getattr(cublas, c_name)
