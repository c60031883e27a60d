"""Linear systems: triangular ones, and batches of small general ones by LU."""

import numpy as np

from ...array_kinds import is_array, peek
from .constants import FILL_MODE_LOWER, SIDE_LEFT
from .contract import Call, CublasError, ElementLayout, Operand, matrix
from .routine import blas, routine

SQUARES = Operand(lambda c: matrix(c, "a", c.n, c.n), pointers=True)
PIVOTS = Operand(
    lambda c: ElementLayout((c.batch_size, c.n), (c.n, 1), f"{c.batch_size} lists of {c.n} pivots"),
    dtype=lambda c: np.int32,
    optional=lambda c: True,
)


@routine(
    "strsm dtrsm ctrsm ztrsm",
    "handle, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb",
    a=Operand(lambda c: matrix(c, "a", *[c.m if c.side == SIDE_LEFT else c.n] * 2)),
    b=Operand(lambda c: matrix(c, "b", c.m, c.n), written=True, apart="a"),
)
def _trsm(c: Call) -> None:
    """Solve op(A) X = alpha B, or X op(A) = alpha B on the right side, for a triangular A. X replaces B."""
    options = {"side": c.side, "lower": c.uplo == FILL_MODE_LOWER, "trans_a": c.trans, "diag": c.diag}
    c.b[...] = blas("trsm", c)(c.alpha, c.a, c.b, **options) if c.b.size and c.alpha else 0


@routine(
    "sgetrf_batched dgetrf_batched cgetrf_batched zgetrf_batched",
    "handle, n, a, lda, pivots, info, batch_size",
    a=SQUARES._replace(written=True),
    pivots=PIVOTS._replace(written=True),
    info=Operand(
        lambda c: ElementLayout((c.batch_size,), (1,), f"{c.batch_size} matrices"), True, dtype=lambda c: np.int32
    ),
)
def _getrf_batched(c: Call) -> None:
    """Replace each matrix of the list `a` by its LU factors. With pivots=None, rows are never exchanged.

    Step j exchanged row j with row pivots[j], counted from 1. info[i] is 0, or the first zero on the diagonal of U.
    """
    from scipy.linalg import get_lapack_funcs

    for number, a in enumerate(c.a if c.n else ()):
        if c.pivots is None:
            for j in range(c.n):  # LAPACK has no LU without exchanges
                a[j + 1 :, j] /= a[j, j]
                a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
        else:
            a[...], rows, _ = get_lapack_funcs("getrf", dtype=c.dtype)(a)
            c.pivots[number] = rows + 1
        c.info[number] = next(iter(np.flatnonzero(a.diagonal() == 0) + 1), 0)


def _pivots_are_rows(c: Call) -> None:
    """Either library would follow a bad pivot out of the matrix."""
    if c.info is None:
        c.info = np.zeros(1, np.int32)
    if is_array(c.pivots) and c.pivots.dtype == np.int32:
        rows = peek(c.pivots).ravel("A")[: c.n * c.batch_size]
        if (bad := rows[(rows < 1) | (rows > c.n)]).size:
            raise CublasError(f"pivots holds {bad[0]}, but a pivot is a row from 1 to {c.n}, as getrf writes it.")


@routine(
    "sgetrs_batched dgetrs_batched cgetrs_batched zgetrs_batched",
    "handle, trans, n, nrhs, a, lda, pivots, b, ldb, info, batch_size",
    rule=_pivots_are_rows,
    a=SQUARES,
    pivots=PIVOTS,
    b=Operand(lambda c: matrix(c, "b", c.n, c.nrhs), written=True, pointers=True),
    info=Operand(lambda c: ElementLayout((1,), (1,), "statuses"), True, dtype=lambda c: np.int32, on_host=True),
)
def _getrs_batched(c: Call) -> None:
    """Solve op(A) X = B for each pair of the lists `a` and `b`, given getrf's factors and pivots. X replaces B.

    info is a NumPy array, which receives 0, or None.
    """
    from scipy.linalg import get_lapack_funcs

    for number, (a, b) in enumerate(zip(c.a, c.b, strict=True) if c.n and c.nrhs else ()):
        rows = np.arange(c.n) if c.pivots is None else c.pivots[number] - 1
        b[...], _ = get_lapack_funcs("getrs", dtype=c.dtype)(a, rows, b, trans=c.trans)
    c.info[0] = 0
