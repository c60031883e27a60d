"""Levels 2 and 3: sums and products of matrices. A factor of 0 means that its operand is not read."""

from typing import Any

import numpy as np

from ...array_kinds import address, is_array
from .constants import OP_C, OP_N, R_16BF
from .contract import COMPUTE_NAMES, TYPE_NAMES, Call, CublasError, Operand, matrix, vector
from .routine import blas, routine

A = Operand(lambda c: matrix(c, "a", c.m, c.k, c.transa))
B = Operand(lambda c: matrix(c, "b", c.k, c.n, c.transb))
C = Operand(lambda c: matrix(c, "c", c.m, c.n), written=True, apart="a b")


def _op(array: np.ndarray, op: int) -> np.ndarray:
    return array if op == OP_N else array.T.conj() if op == OP_C else array.T


def _product(c: Call, a: np.ndarray, b: np.ndarray, old: np.ndarray) -> Any:
    kept = c.beta * old if c.beta else 0
    return blas("gemm", c)(c.alpha, a, b) + kept if a.size and b.size and c.alpha else kept


def _steps(c: Call) -> None:
    for name in ("incx", "incy"):
        if getattr(c, name) == 0:
            raise CublasError(f"{name} must not be 0.")


@routine(
    "sgemv dgemv cgemv zgemv",
    "handle, trans, m, n, alpha, a, lda, x, incx, beta, y, incy",
    signed="incx incy",
    rule=_steps,
    a=Operand(lambda c: matrix(c, "a", c.m, c.n)),
    x=Operand(lambda c: vector(c, "x", c.n if c.trans == OP_N else c.m)),
    y=Operand(lambda c: vector(c, "y", c.m if c.trans == OP_N else c.n), written=True, apart="a x"),
)
def _gemv(c: Call) -> None:
    """y = alpha op(A) x + beta y. Unlike in GEMM, m by n is the size of A before the op."""
    if c.a.size:
        c.y[:, None] = _product(c, _op(c.a, c.trans), c.x[:, None], c.y[:, None])


def _in_place(c: Call) -> None:
    for name in "ab":
        array, op, leading = (getattr(c, prefix + name) for prefix in ("", "trans", "ld"))
        if is_array(array) and is_array(c.c) and address(array) == address(c.c) and (op, leading) != (OP_N, c.ldc):
            raise CublasError(f"c may be {name} itself only when trans{name} is OP_N and ld{name} equals ldc.")


def _is_zero(factor: Any) -> bool:
    return not is_array(factor) and factor == 0


@routine(
    "sgeam dgeam cgeam zgeam",
    "handle, transa, transb, m, n, alpha, a, lda, beta, b, ldb, c, ldc",
    rule=_in_place,
    a=Operand(lambda c: matrix(c, "a", c.m, c.n, c.transa), optional=lambda c: _is_zero(c.alpha)),
    b=Operand(lambda c: matrix(c, "b", c.m, c.n, c.transb), optional=lambda c: _is_zero(c.beta)),
    c=C._replace(in_place=True),
)
def _geam(c: Call) -> None:
    """C = alpha op(A) + beta op(B), all m by n. A matrix whose factor is 0 may be None."""
    terms = ((c.alpha, c.a, c.transa), (c.beta, c.b, c.transb))
    c.c[...] = sum(factor * _op(array, op) for factor, array, op in terms if factor)


@routine(
    "sgemm dgemm cgemm zgemm", "handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc", a=A, b=B, c=C
)
def _gemm(c: Call) -> None:
    """C = alpha op(A) op(B) + beta C, where op(A) is m by k, op(B) is k by n, and all are column-major."""
    c.c[...] = _product(c, _op(c.a, c.transa), _op(c.b, c.transb), c.c)


@routine(
    "sgemm_strided_batched dgemm_strided_batched cgemm_strided_batched zgemm_strided_batched",
    "handle, transa, transb, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, batch_count",
    a=A,
    b=B,
    c=C,
)
def _gemm_strided_batched(c: Call) -> None:
    """A GEMM for each of batch_count sets of matrices, which start a stride apart. An input's stride may be 0."""
    for a, b, result in zip(c.a, c.b, c.c, strict=True):
        result[...] = _product(c, _op(a, c.transa), _op(b, c.transb), result)


# NumPy has no bfloat16, so its bits travel as uint16.
_DTYPES = {"R_16F": "f2", "R_16BF": "u2", "R_32F": "f4", "R_64F": "f8", "C_32F": "c8", "C_64F": "c16"}
_DTYPES |= {"R_8I": "i1", "R_32I": "i4"}
# For each compute type, the types of (A and B, C) that go with it, and the type of their alpha and beta.
_SINGLE = {("R_32F", "R_32F"): "f4", ("C_32F", "C_32F"): "c8"}
_MIXED = {(narrow, wide): "f4" for narrow in ("R_16F", "R_16BF") for wide in (narrow, "R_32F")}
_COMBINATIONS = {
    "COMPUTE_16F": {("R_16F", "R_16F"): "f2"},
    "COMPUTE_32F": _SINGLE | _MIXED | {("R_8I", "R_32F"): "f4"},
    "COMPUTE_64F": {("R_64F", "R_64F"): "f8", ("C_64F", "C_64F"): "c16"},
    "COMPUTE_32I": {("R_8I", "R_32I"): "i4"},
}


def _mixed_types(c: Call) -> None:
    compute, (a, b, result) = COMPUTE_NAMES[c.compute_type], (TYPE_NAMES[t] for t in (c.atype, c.btype, c.ctype))
    allowed = _COMBINATIONS.get(compute.removesuffix("_PEDANTIC"), _SINGLE)
    if a != b or (a, result) not in allowed:
        choices = "; ".join(f"{inputs}, {inputs}, {output}" for inputs, output in allowed)
        raise CublasError(
            f"atype, btype and ctype are {a}, {b}, {result}, but {compute} takes {choices}.",
            "CUBLAS_STATUS_NOT_SUPPORTED",
        )
    if a == "R_8I" and (c.lda % 4 or c.ldb % 4):
        raise CublasError("With R_8I, lda and ldb must be multiples of 4.", "CUBLAS_STATUS_NOT_SUPPORTED")
    c.dtype = np.dtype(allowed[a, result])


@routine(
    "gemm_ex",
    "handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, compute_type, algo",
    rule=_mixed_types,
    a=A._replace(dtype=lambda c: _DTYPES[TYPE_NAMES[c.atype]]),
    b=B._replace(dtype=lambda c: _DTYPES[TYPE_NAMES[c.btype]]),
    c=C._replace(dtype=lambda c: _DTYPES[TYPE_NAMES[c.ctype]]),
)
def _gemm_ex(c: Call) -> None:
    """GEMM with a type for each matrix, and another for the arithmetic."""
    a, b, old = ((x.astype("u4") << 16).view("f4") if x.dtype == "u2" else x for x in (c.a, c.b, c.c))
    c.dtype = np.promote_types(c.dtype, "f4")  # float64 for integers, which it holds exactly
    result = np.asarray(_product(c, _op(a, c.transa), _op(b, c.transb), old.astype(c.dtype)), c.dtype)
    if c.ctype == R_16BF:
        bits = result.view("u4")
        result = np.where(np.isnan(result), 0x7FFF, bits + 0x7FFF + (bits >> 16 & 1) >> 16)  # to the nearest even
    c.c[...] = result
