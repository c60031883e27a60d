"""Levels 2 and 3: sums and products of matrices. A factor of 0 means that its operand is not read."""

import re
from functools import partial
from typing import Any

import numpy as np

from ...array_kinds import address, is_array
from .constants import OP_C, OP_N, OP_T, SIDE_LEFT
from .contract import Call, CublasError, Operand, matrix, vector
from .routine import Host, blas, family, for_each, routine

A = Operand(lambda c: matrix(c, "a", c.m, c.k, c.transa))
B = Operand(lambda c: matrix(c, "b", c.k, c.n, c.transb))
C = Operand(lambda c: matrix(c, "c", c.m, c.n), written=True, apart="a b", updated=True, factor="beta")
OVERWRITTEN_C = C._replace(in_place=True, updated=False, factor="")
GEMM = "handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc"
GEMV = "handle, trans, m, n, alpha, a, lda, x, incx, beta, y, incy"
SUMMED_Y = Operand(lambda c: vector(c, "y", c.n), written=True, apart="a x", updated=True, factor="beta")


def applied(array: np.ndarray, op: int) -> np.ndarray:
    return array if op == OP_N else array.T.conj() if op == OP_C else array.T


def product(c: Call, a: np.ndarray, b: np.ndarray, old: np.ndarray) -> Any:
    kept = c.beta * old if c.beta else 0
    return blas("gemm", c)(c.alpha, a, b) + kept if a.size and b.size and c.alpha else kept


def steps_are_not_0(c: Call) -> None:
    for name in ("incx", "incy"):
        if getattr(c, name, 1) == 0:
            raise CublasError(f"{name} must not be 0.")


def with_batches(names: str, parameters: str, host: Host, suffix: str = "", **options: Any) -> None:
    """Describes a routine's form with arrays of pointers, and that with strides. `suffix` ends their names."""
    arrays = {name: operand for name, operand in options.items() if len(name) == 1}
    listed = {name: operand._replace(pointers=True) for name, operand in arrays.items()}
    strided = re.sub(r"\b(?:ld|inc)(.)\b", r"\g<0>, stride_\1", parameters)
    for form, order, count, operands in (("", parameters, "size", listed), ("_strided", strided, "count", {})):
        order = re.sub(r"(, compute_type, algo)?$", rf", batch_{count}\g<0>", order, count=1)
        batched = re.sub(r"\w+", rf"\g<0>{form}_batched{suffix}", names)
        routine(batched, order, **options | operands)(for_each(host, "".join(arrays)))


OF_GEMV: dict[str, Any] = {
    "signed": "incx incy",
    "rule": steps_are_not_0,
    "a": Operand(lambda c: matrix(c, "a", c.m, c.n)),
    "x": Operand(lambda c: vector(c, "x", c.n if c.trans == OP_N else c.m)),
    "y": SUMMED_Y._replace(layout=lambda c: vector(c, "y", c.m if c.trans == OP_N else c.n)),
}


@routine(family("gemv"), GEMV, **OF_GEMV)
def gemv(c: Call) -> None:
    """y = alpha op(A) x + beta y. Unlike in GEMM, m by n is the size of A before the op."""
    if c.a.size:
        c.y[:, None] = product(c, applied(c.a, c.trans), c.x[:, None], c.y[:, None])


def in_place_of(names: str, c: Call) -> None:
    for name in names:
        array, op, leading = getattr(c, name), getattr(c, f"trans{name}", OP_N), getattr(c, f"ld{name}")
        if is_array(array) and is_array(c.c) and address(array) == address(c.c) and (op, leading) != (OP_N, c.ldc):
            untransposed = f"trans{name} is OP_N and " * hasattr(c, f"trans{name}")
            raise CublasError(f"c may be {name} itself only when {untransposed}ld{name} equals ldc.")


def _is_zero(factor: Any) -> bool:
    return not is_array(factor) and factor == 0


@routine(
    "sgeam dgeam cgeam zgeam",
    "handle, transa, transb, m, n, alpha, a, lda, beta, b, ldb, c, ldc",
    rule=partial(in_place_of, "ab"),
    a=Operand(lambda c: matrix(c, "a", c.m, c.n, c.transa), optional=lambda c: _is_zero(c.alpha), factor="alpha"),
    b=Operand(lambda c: matrix(c, "b", c.m, c.n, c.transb), optional=lambda c: _is_zero(c.beta), factor="beta"),
    c=OVERWRITTEN_C,
)
def _geam(c: Call) -> None:
    """C = alpha op(A) + beta op(B), all m by n. A matrix whose factor is 0 may be None."""
    terms = ((c.alpha, c.a, c.transa), (c.beta, c.b, c.transb))
    c.c[...] = sum(factor * applied(array, op) for factor, array, op in terms if factor)


@routine(family("gemm"), GEMM, a=A, b=B, c=C)
@routine(family("gemm3m", "cz"), GEMM, a=A, b=B, c=C)
def gemm(c: Call) -> None:
    """C = alpha op(A) op(B) + beta C, where op(A) is m by k, op(B) is k by n, and all are column-major."""
    c.c[...] = product(c, applied(c.a, c.transa), applied(c.b, c.transb), c.c)


with_batches(family("gemv"), GEMV, gemv, **OF_GEMV)
with_batches(family("gemm"), GEMM, gemm, a=A, b=B, c=C)
with_batches(family("gemm3m", "c"), GEMM, gemm, a=A, b=B, c=C)

_outer_product = partial(
    routine,
    parameters="handle, m, n, alpha, x, incx, y, incy, a, lda",
    signed="incx incy",
    rule=steps_are_not_0,
    x=Operand(lambda c: vector(c, "x", c.m)),
    y=Operand(lambda c: vector(c, "y", c.n)),
    a=Operand(lambda c: matrix(c, "a", c.m, c.n), written=True, apart="x y", updated=True),
)


@_outer_product("sger dger cgeru zgeru", fixed={"op": OP_T})
@_outer_product("- - cgerc zgerc", fixed={"op": OP_C})
def _ger(c: Call) -> None:
    """A = alpha x op(y) + A."""
    if c.alpha:
        c.a += np.outer(c.alpha * c.x, applied(c.y, c.op))


@routine(
    family("dgmm"),
    "handle, side, m, n, a, lda, x, incx, c, ldc",
    signed="incx",
    rule=partial(in_place_of, "a"),
    a=Operand(lambda c: matrix(c, "a", c.m, c.n)),
    x=Operand(lambda c: vector(c, "x", c.m if c.side == SIDE_LEFT else c.n)),
    c=OVERWRITTEN_C._replace(apart="a x"),
)
def _dgmm(c: Call) -> None:
    """C = diag(x) A, or A diag(x) on the right side."""
    c.c[...] = c.a * (c.x[:, None] if c.side == SIDE_LEFT else c.x)
