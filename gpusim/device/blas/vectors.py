"""Level 1: routines on vectors. With n of 0 or less they do nothing, and give 0."""

from functools import partial

import numpy as np

from .contract import Call, Operand, vector
from .routine import blas, routine, scalar

_level_1 = partial(routine, signed="n incx incy")
X = Operand(lambda c: vector(c, "x", c.n))
Y = Operand(lambda c: vector(c, "y", c.n))
FORWARD_X = Operand(lambda c: vector(c, "x", c.n if c.incx > 0 else 0))  # some routines do not walk backwards
INDEX = scalar(lambda c: np.int32, written=True)
REAL = scalar(lambda c: np.finfo(c.dtype).dtype)
ONE_VECTOR = "handle, n, x, incx, result"
TWO_VECTORS = "handle, n, x, incx, y, incy, result"


def _sizes(x: np.ndarray) -> np.ndarray:
    return abs(x.real) + abs(x.imag)


@_level_1("isamax idamax icamax izamax", ONE_VECTOR, x=FORWARD_X, result=INDEX)
def _amax(c: Call) -> None:
    """The position, counted from 1, of the first element with the largest |re| + |im|."""
    c.result[0] = _sizes(c.x).argmax() + 1 if c.x.size else 0


@_level_1("isamin idamin icamin izamin", ONE_VECTOR, x=FORWARD_X, result=INDEX)
def _amin(c: Call) -> None:
    """The position, counted from 1, of the first element with the smallest |re| + |im|."""
    c.result[0] = _sizes(c.x).argmin() + 1 if c.x.size else 0


@_level_1("sasum dasum scasum dzasum", ONE_VECTOR, x=FORWARD_X, result=REAL._replace(written=True))
def _asum(c: Call) -> None:
    """The sum of |re| + |im|."""
    c.result[0] = _sizes(c.x).sum()


@_level_1("snrm2 dnrm2 scnrm2 dznrm2", ONE_VECTOR, x=FORWARD_X, result=REAL._replace(written=True))
def _nrm2(c: Call) -> None:
    """The Euclidean length, with no overflow on the way."""
    c.result[0] = blas("nrm2", c)(c.x) if c.x.size else 0


@_level_1("sdot ddot cdotu zdotu", TWO_VECTORS, x=X, y=Y, result=scalar(written=True))
def _dot(c: Call) -> None:
    """The sum of x[i] y[i]."""
    c.result[0] = blas("dotu", c)(c.x, c.y) if c.x.size else 0


@_level_1("- - cdotc zdotc", TWO_VECTORS, x=X, y=Y, result=scalar(written=True))
def _dotc(c: Call) -> None:
    """The sum of conj(x[i]) y[i]."""
    c.result[0] = blas("dotc", c)(c.x, c.y) if c.x.size else 0


@_level_1("saxpy daxpy caxpy zaxpy", "handle, n, alpha, x, incx, y, incy", x=X, y=Y._replace(written=True))
def _axpy(c: Call) -> None:
    """y = alpha x + y."""
    if c.alpha:
        c.y += c.alpha * c.x


@_level_1("sscal dscal cscal zscal", "handle, n, alpha, x, incx", x=FORWARD_X._replace(written=True))
@_level_1("- - csscal zdscal", "handle, n, alpha, x, incx", x=FORWARD_X._replace(written=True), alpha=REAL)
def _scal(c: Call) -> None:
    """x = alpha x."""
    c.x *= c.alpha


@_level_1("scopy dcopy ccopy zcopy", "handle, n, x, incx, y, incy", x=X, y=Y._replace(written=True))
def _copy(c: Call) -> None:
    """y = x."""
    c.y[...] = c.x
