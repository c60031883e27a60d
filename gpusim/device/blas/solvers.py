"""Batches of small linear systems and inverses, by LU and QR."""

from typing import Any

import numpy as np

from ...array_kinds import is_array, peek
from .constants import OP_N
from .contract import NOT_SUPPORTED, Call, CublasError, ElementLayout, Operand, matrix
from .routine import ONE, family, routine

SQUARES = Operand(lambda c: matrix(c, "a", c.n, c.n), pointers=True)
PIVOTS = Operand(
    lambda c: ElementLayout((c.batch_size, c.n), (c.n, 1), f"{c.batch_size} lists of {c.n} pivots"),
    dtype=lambda c: np.int32,
    optional=lambda c: True,
)
INFOS = Operand(
    lambda c: ElementLayout((c.batch_size,), (1,), f"{c.batch_size} matrices"), True, dtype=lambda c: np.int32
)
INVERSES = Operand(lambda c: matrix(c, "c", c.n, c.n), written=True, pointers=True)
STATUS = Operand(lambda c: ONE, True, dtype=lambda c: np.int32, on_host=True)
FACTORED = Operand(lambda c: matrix(c, "a", c.m, c.n), written=True, updated=True, pointers=True)
MOST_ROWS_OF_MATINV = 32


def _lapack(name: str, call: Call) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=call.dtype)


def _first_zero(factors: np.ndarray) -> int:
    return int(next(iter(np.flatnonzero(factors.diagonal() == 0) + 1), 0))


@routine(
    "sgetrf_batched dgetrf_batched cgetrf_batched zgetrf_batched",
    "handle, n, a, lda, pivots, info, batch_size",
    a=SQUARES._replace(written=True, updated=True),
    pivots=PIVOTS._replace(written=True),
    info=INFOS,
)
def _getrf_batched(c: Call) -> None:
    """Replace each matrix of the list `a` by its LU factors. With pivots=None, rows are never exchanged.

    Step j exchanged row j with row pivots[j], counted from 1. info[i] is 0, or the first zero on the diagonal of U.
    """
    for number, a in enumerate(c.a if c.n else ()):
        if c.pivots is None:
            for j in range(c.n):  # LAPACK has no LU without exchanges
                a[j + 1 :, j] /= a[j, j]
                a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
        else:
            a[...], rows, _ = _lapack("getrf", c)(a)
            c.pivots[number] = rows + 1
        c.info[number] = _first_zero(a)


def _pivots_are_rows(c: Call) -> None:
    """Either library would follow a bad pivot out of the matrix."""
    if is_array(c.pivots) and c.pivots.dtype == np.int32:
        rows = peek(c.pivots).ravel("A")[: c.n * c.batch_size]
        if (bad := rows[(rows < 1) | (rows > c.n)]).size:
            raise CublasError(f"pivots holds {bad[0]}, but a pivot is a row from 1 to {c.n}, as getrf writes it.")


def _solvable(c: Call) -> None:
    _pivots_are_rows(c)
    if c.info is None:
        c.info = np.zeros(1, np.int32)


@routine(
    "sgetrs_batched dgetrs_batched cgetrs_batched zgetrs_batched",
    "handle, trans, n, nrhs, a, lda, pivots, b, ldb, info, batch_size",
    rule=_solvable,
    a=SQUARES,
    pivots=PIVOTS,
    b=Operand(lambda c: matrix(c, "b", c.n, c.nrhs), written=True, updated=True, pointers=True),
    info=STATUS._replace(optional=lambda c: True),
)
def _getrs_batched(c: Call) -> None:
    """Solve op(A) X = B for each pair of the lists `a` and `b`, given getrf's factors and pivots. X replaces B.

    info is a NumPy array, which receives 0, or None.
    """
    for number, (a, b) in enumerate(zip(c.a, c.b, strict=True) if c.n and c.nrhs else ()):
        rows = np.arange(c.n) if c.pivots is None else c.pivots[number] - 1
        b[...], _ = _lapack("getrs", c)(a, rows, b, trans=c.trans)
    c.info[0] = 0


def _invert(c: Call, number: int, factors: np.ndarray, rows: np.ndarray) -> None:
    c.c[number][...], _ = _lapack("getrs", c)(factors, rows, np.eye(c.n, dtype=c.dtype))
    c.info[number] = _first_zero(factors)


@routine(
    family("getri_batched"),
    "handle, n, a, lda, pivots, c, ldc, info, batch_size",
    rule=_pivots_are_rows,
    a=SQUARES,
    pivots=PIVOTS,
    c=INVERSES,
    info=INFOS,
)
def _getri_batched(c: Call) -> None:
    """The inverse of each matrix, given getrf's factors and pivots."""
    for number, a in enumerate(c.a if c.n else ()):
        _invert(c, number, a, np.arange(c.n) if c.pivots is None else c.pivots[number] - 1)


def _is_small(c: Call) -> None:
    if c.n > MOST_ROWS_OF_MATINV:
        raise CublasError(f"n is {c.n}, and may be {MOST_ROWS_OF_MATINV} at most. Use getrfBatched and getriBatched.")


@routine(
    family("matinv_batched"),
    "handle, n, a, lda, c, ldc, info, batch_size",
    rule=_is_small,
    a=SQUARES,
    c=INVERSES,
    info=INFOS,
)
def _matinv_batched(c: Call) -> None:
    """The inverse of each matrix."""
    for number, a in enumerate(c.a if c.n else ()):
        _invert(c, number, *_lapack("getrf", c)(a)[:2])


@routine(
    family("geqrf_batched"),
    "handle, m, n, a, lda, tau, info, batch_size",
    a=FACTORED,
    tau=Operand(lambda c: ElementLayout((min(c.m, c.n),), (1,), "the reflectors"), written=True, pointers=True),
    info=STATUS,
)
def _geqrf_batched(c: Call) -> None:
    """Replace each matrix by R, with the Householder reflectors that make Q below it. tau gets their factors."""
    for a, tau in zip(c.a, c.tau, strict=True) if c.m and c.n else ():
        a[...], tau[...], *_ = _lapack("geqrf", c)(a)
    c.info[0] = 0


def _is_tall(c: Call) -> None:
    if c.trans != OP_N or c.m < c.n:
        raise CublasError("trans must be OP_N, and m at least n.", NOT_SUPPORTED)


@routine(
    family("gels_batched"),
    "handle, trans, m, n, nrhs, a, lda, c, ldc, info, infos, batch_size",
    rule=_is_tall,
    a=FACTORED,
    c=FACTORED._replace(layout=lambda c: matrix(c, "c", c.m, c.nrhs)),
    info=STATUS,
    infos=INFOS._replace(optional=lambda c: True),
)
def _gels_batched(c: Call) -> None:
    """Least squares, by QR. Each solution replaces the first n rows of its C."""
    for number, (a, sides) in enumerate(zip(c.a, c.c, strict=True) if c.n and c.nrhs else ()):
        a[...], sides[...], first_zero = _lapack("gels", c)(a, sides)
        if c.infos is not None:
            c.infos[number] = first_zero
    c.info[0] = 0
