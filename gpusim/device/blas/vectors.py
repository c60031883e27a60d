"""Level 1: routines on vectors. With n of 0 or less they do nothing, and give 0."""

from functools import partial

import numpy as np

from .contract import Call, ElementLayout, Operand, vector
from .routine import blas, family, routine, scalar

_level_1 = partial(routine, signed="n incx incy")
X = Operand(lambda c: vector(c, "x", c.n))
Y = Operand(lambda c: vector(c, "y", c.n))
FORWARD_X = Operand(lambda c: vector(c, "x", c.n if c.incx > 0 else 0))  # some routines do not walk backwards
NEW_X, NEW_Y, SCALED_X = (each._replace(written=True, updated=True) for each in (X, Y, FORWARD_X))
INDEX = scalar(lambda c: np.int32, written=True)
REAL = scalar(lambda c: np.finfo(c.dtype).dtype)
ONE_VECTOR = "handle, n, x, incx, result"
TWO_VECTORS = "handle, n, x, incx, y, incy, result"
ROTATION = "handle, n, x, incx, y, incy, cosine, sine"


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


@_level_1("saxpy daxpy caxpy zaxpy", "handle, n, alpha, x, incx, y, incy", x=X, y=NEW_Y)
def _axpy(c: Call) -> None:
    """y = alpha x + y."""
    if c.alpha:
        c.y += c.alpha * c.x


@_level_1("sscal dscal cscal zscal", "handle, n, alpha, x, incx", x=SCALED_X)
@_level_1("- - csscal zdscal", "handle, n, alpha, x, incx", x=SCALED_X, alpha=REAL)
def _scal(c: Call) -> None:
    """x = alpha x."""
    c.x *= c.alpha


@_level_1("scopy dcopy ccopy zcopy", "handle, n, x, incx, y, incy", x=X, y=Y._replace(written=True))
def _copy(c: Call) -> None:
    """y = x."""
    c.y[...] = c.x


@_level_1(family("swap"), "handle, n, x, incx, y, incy", x=NEW_X, y=NEW_Y)
def _swap(c: Call) -> None:
    """Exchange x and y."""
    c.x[...], c.y[...] = c.y.copy(), c.x.copy()


@_level_1(family("rot"), ROTATION, x=NEW_X, y=NEW_Y, cosine=REAL)
@_level_1("- - csrot zdrot", ROTATION, x=NEW_X, y=NEW_Y, cosine=REAL, sine=REAL)
def _rot(c: Call) -> None:
    """Rotate each point (x[i], y[i])."""
    c.x[...], c.y[...] = c.cosine * c.x + c.sine * c.y, c.cosine * c.y - np.conj(c.sine) * c.x


@_level_1(
    family("rotm", "sd"),
    "handle, n, x, incx, y, incy, param",
    x=NEW_X,
    y=NEW_Y,
    param=Operand(lambda c: ElementLayout((5,), (1,), "a flag and 4 factors"), follows_mode=True),
)
def _rotm(c: Call) -> None:
    """Multiply each point (x[i], y[i]) by a matrix. A flag says which of its elements are given."""
    if c.x.size:
        c.x[...], c.y[...] = blas("rotm", c)(c.x, c.y, c.param)


_GIVES = scalar(written=True)._replace(follows_mode=True)
_CHANGES = _GIVES._replace(updated=True)


@_level_1(family("rotg", "sd"), "handle, a, b, c, s", a=_CHANGES, b=_CHANGES, c=_GIVES, s=_GIVES)
def _rotg(c: Call) -> None:
    """The cosine and sine that rotate (a, b) to (r, 0). a becomes r, and b a number from which both can be had."""
    (a,), (b,) = c.a, c.b
    c.c[0], c.s[0] = cosine, sine = blas("rotg", c)(a, b)
    c.a[0], c.b[0] = cosine * a + sine * b, sine if abs(a) > abs(b) or not b else 1 / cosine if cosine else 1
