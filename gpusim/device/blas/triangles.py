"""Triangular, symmetric and Hermitian matrices, of which just one triangle is stored: in full, packed or as a band."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .constants import DIAG_UNIT, FILL_MODE_LOWER, OP_C, OP_T, SIDE_LEFT
from .contract import Call, ElementLayout, Operand, matrix
from .matrices import OF_GEMV, OVERWRITTEN_C, SUMMED_Y, C, applied, in_place_of, product, steps_are_not_0
from .routine import blas, family, for_each, routine, scalar
from .vectors import NEW_X, REAL, X, Y

_level_2 = partial(routine, signed="incx incy", rule=steps_are_not_0)
SYMMETRIC, HERMITIAN = {"mirror": OP_T}, {"mirror": OP_C}  # what gives the other triangle


# Storage


def _is_unit(c: Call) -> bool:
    return getattr(c, "diag", None) == DIAG_UNIT


def _half(c: Call, size: int, is_strict: bool = False) -> np.ndarray:
    """Which elements of a square matrix are in the call's triangle. A strict one lacks the diagonal."""
    lower = np.tri(size, k=-is_strict, dtype=bool)
    return lower if c.uplo == FILL_MODE_LOWER else lower.T


def _triangle(c: Call, name: str, size: int) -> ElementLayout:
    return matrix(c, name, size, size).masked(lambda: _half(c, size, _is_unit(c)))


def _packed(c: Call) -> ElementLayout:
    layout = ElementLayout((c.n * (c.n + 1) // 2,), (1,), f"the elements of a triangle with {c.n} columns")
    return layout.masked(lambda: _half(c, c.n, _is_unit(c)).T[_half(c, c.n).T])


def _band(c: Call, rows: int, below: int, above: int) -> ElementLayout:
    """Each diagonal is stored as a row, the highest first, and each element stays in its column."""

    def mask() -> np.ndarray:
        row = (offsets := np.arange(-above, below + 1)[:, None]) + np.arange(c.n)
        return np.asarray((row >= 0) & (row < rows) & ((offsets != 0) | (not _is_unit(c))))

    return matrix(c, "a", below + above + 1, c.n).masked(mask)


def _sparse(diagonals: np.ndarray, highest: int, shape: tuple[int, int]) -> Any:
    from scipy.sparse import dia_array

    return dia_array((np.ascontiguousarray(diagonals), highest - np.arange(len(diagonals))), shape)


def _parts_of_full(c: Call, a: np.ndarray) -> tuple[Any, np.ndarray]:
    return np.where(_half(c, len(a), is_strict=True), a, 0), a.diagonal()


def _unpacked(c: Call) -> np.ndarray:
    square = np.zeros((c.n, c.n), c.dtype)
    square.T[_half(c, c.n).T] = c.a
    return square


def _parts_of_band(c: Call, a: np.ndarray) -> tuple[Any, np.ndarray]:
    strict, highest, diagonal = (a[1:], -1, a[0]) if c.uplo == FILL_MODE_LOWER else (a[:-1], c.k, a[-1])
    return _sparse(strict, highest, (c.n, c.n)), diagonal


class TriangleStorage(NamedTuple):
    letters: str  # that it has in the names of its symmetric, Hermitian and triangular routines
    sizes: str
    a: str
    layout: Callable[[Call], ElementLayout]
    parts: Callable[[Call, np.ndarray], tuple[Any, np.ndarray]]  # the strict triangle, and the diagonal


FULL = TriangleStorage("sy he tr", "n", "a, lda", lambda c: _triangle(c, "a", c.n), _parts_of_full)
PACKED = TriangleStorage("sp hp tp", "n", "a", _packed, lambda c, a: _parts_of_full(c, _unpacked(c)))
BAND = TriangleStorage(
    "sb hb tb",
    "n, k",
    "a, lda",
    lambda c: _band(c, c.n, *((c.k, 0) if c.uplo == FILL_MODE_LOWER else (0, c.k))),
    _parts_of_band,
)


def _whole(c: Call, storage: TriangleStorage = FULL) -> Any:
    """The matrix that A stands for. That of a band is sparse."""
    from scipy.sparse import diags_array

    strict, diagonal = storage.parts(c, c.a)
    if mirror := getattr(c, "mirror", None):
        strict = strict + applied(strict, mirror)
    diagonal = np.ones_like(diagonal) if _is_unit(c) else diagonal.real if mirror == OP_C else diagonal
    return strict + (diags_array(diagonal) if storage is BAND else np.diag(diagonal))


def _store(c: Call, target: np.ndarray, square: Any) -> None:
    """Writes one triangle of a symmetric or Hermitian result."""
    square = np.array(np.broadcast_to(square, (c.n, c.n)), c.dtype)
    if c.mirror == OP_C:
        np.fill_diagonal(square, square.diagonal().real)
    if target.ndim == 1:
        target[...] = square.T[_half(c, c.n).T]
    else:
        np.copyto(target, square, where=_half(c, c.n))


# Level 2


def _add_to_y(c: Call, a: Any) -> None:
    c.y[...] = (c.alpha * (a @ c.x) if c.alpha else 0) + (c.beta * c.y if c.beta else 0)


@routine(
    family("gbmv"),
    "handle, trans, m, n, kl, ku, alpha, a, lda, x, incx, beta, y, incy",
    **dict[str, Any](OF_GEMV, a=Operand(lambda c: _band(c, c.m, c.kl, c.ku))),
)
def _gbmv(c: Call) -> None:
    """GEMV for a band with kl diagonals below the main one, and ku above it."""
    if c.m and c.n:
        _add_to_y(c, applied(_sparse(c.a, c.ku, (c.m, c.n)), c.trans))


def _symv(storage: TriangleStorage, c: Call) -> None:
    """y = alpha A x + beta y."""
    if c.n:
        _add_to_y(c, _whole(c, storage))


def _trmv(storage: TriangleStorage, c: Call) -> None:
    """x = op(A) x."""
    if c.n:
        c.x[...] = applied(_whole(c, storage), c.trans) @ c.x


def _trsv(storage: TriangleStorage, c: Call) -> None:
    """Solve op(A) x = b, where x holds b at first."""
    options = {"lower": c.uplo == FILL_MODE_LOWER, "trans": c.trans, "diag": c.diag}
    if c.n and storage is BAND:
        c.x[...] = blas("tbsv", c)(c.k, c.a, c.x, **options)
    elif c.n:
        c.x[...] = blas("trsv", c)(c.a if storage is FULL else _unpacked(c), c.x, **options)


def _syr(c: Call) -> None:
    """A = alpha x x' + A. With a y, A = alpha x y' + (alpha x y')' + A."""
    if c.alpha:
        term = np.outer(c.alpha * c.x, applied(getattr(c, "y", c.x), c.mirror))
        old = c.a if c.a.ndim == 2 else _unpacked(c)
        _store(c, c.a, old + term + (applied(term, c.mirror) if hasattr(c, "y") else 0))


def _describe_level_2(storage: TriangleStorage) -> None:
    (symmetric, hermitian, triangular), a = storage.letters.split(), Operand(storage.layout)
    for stem, host in (("mv", _trmv), ("sv", _trsv)):
        parameters = f"handle, uplo, trans, diag, {storage.sizes}, {storage.a}, x, incx"
        _level_2(family(triangular + stem), parameters, a=a, x=NEW_X)(partial(host, storage))
    kinds = (symmetric, "sdcz" if storage is FULL else "sd", SYMMETRIC, scalar()), (hermitian, "cz", HERMITIAN, REAL)
    for start, letters, kind, alpha in kinds:
        parameters = f"handle, uplo, {storage.sizes}, alpha, {storage.a}, x, incx, beta, y, incy"
        _level_2(family(f"{start}mv", letters), parameters, fixed=kind, a=a, x=X, y=SUMMED_Y)(partial(_symv, storage))
        if storage is not BAND:
            update = partial(_level_2, fixed=kind, a=a._replace(written=True, updated=True), x=X)
            first = "handle, uplo, n, alpha, x, incx"
            update(family(f"{start}r", letters), f"{first}, {storage.a}", alpha=alpha)(_syr)
            update(family(f"{start}r2", letters), f"{first}, y, incy, {storage.a}", y=Y)(_syr)


for _storage in (FULL, PACKED, BAND):
    _describe_level_2(_storage)


# Level 3

BESIDE = Operand(lambda c: _triangle(c, "a", c.m if c.side == SIDE_LEFT else c.n))
B = Operand(lambda c: matrix(c, "b", c.m, c.n))
SOLVED = B._replace(written=True, updated=True, factor="alpha")
SYMM = "handle, side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc"
TRSM = "handle, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb"


def _on_its_side(c: Call, a: np.ndarray) -> None:
    c.c[...] = product(c, a, c.b, c.c) if c.side == SIDE_LEFT else product(c, c.b, a, c.c)


@routine(family("symm"), SYMM, fixed=SYMMETRIC, a=BESIDE, b=B, c=C)
@routine(family("hemm", "cz"), SYMM, fixed=HERMITIAN, a=BESIDE, b=B, c=C)
def _symm(c: Call) -> None:
    """C = alpha A B + beta C, or alpha B A + beta C on the right side."""
    _on_its_side(c, _whole(c))


@routine(
    family("trmm"), f"{TRSM}, c, ldc", rule=partial(in_place_of, "b"), fixed={"beta": 0}, a=BESIDE, b=B, c=OVERWRITTEN_C
)
def _trmm(c: Call) -> None:
    """C = alpha op(A) B, or alpha B op(A) on the right side. C may be B."""
    _on_its_side(c, applied(_whole(c), c.trans))


@routine(family("trsm"), TRSM, a=BESIDE, b=SOLVED._replace(apart="a"))
def _trsm(c: Call) -> None:
    """Solve op(A) X = alpha B, or X op(A) = alpha B on the right side, for a triangular A. X replaces B."""
    options = {"side": c.side, "lower": c.uplo == FILL_MODE_LOWER, "trans_a": c.trans, "diag": c.diag}
    c.b[...] = blas("trsm", c)(c.alpha, c.a, c.b, **options) if c.b.size and c.alpha else 0


routine(
    family("trsm_batched"), f"{TRSM}, batch_size", a=BESIDE._replace(pointers=True), b=SOLVED._replace(pointers=True)
)(for_each(_trsm, "ab"))


def _syrk(c: Call) -> None:
    """One triangle of C = alpha op(A) op(B)' + beta C. syrk's B is A, and syr2k adds the term's mirror image too."""
    a, b = (applied(each, c.trans and c.mirror) for each in (c.a, getattr(c, "b", c.a)))
    term = np.asarray(product(Call(**vars(c) | {"beta": 0}), a, applied(b, c.mirror), c.c))
    _store(c, c.c, term + (applied(term, c.mirror) if c.is_of_rank_2k else 0) + (c.beta * c.c if c.beta else 0))


def _describe_rank_k(start: str, letters: str, kind: dict[str, int], factor: Operand) -> None:
    first, last = "handle, uplo, trans, n, k, alpha, a, lda", "beta, c, ldc"
    a, b = (Operand(partial(lambda name, c: matrix(c, name, c.n, c.k, c.trans), name)) for name in "ab")
    update = partial(routine, a=a, beta=factor, c=C._replace(layout=lambda c: _triangle(c, "c", c.n)))
    once, twice = (kind | {"is_of_rank_2k": answer} for answer in (False, True))
    update(family(f"{start}rk", letters), f"{first}, {last}", fixed=once, alpha=factor)(_syrk)
    update(family(f"{start}rkx", letters), f"{first}, b, ldb, {last}", fixed=once, b=b)(_syrk)
    update(family(f"{start}r2k", letters), f"{first}, b, ldb, {last}", fixed=twice, b=b)(_syrk)


_describe_rank_k("sy", "sdcz", SYMMETRIC, scalar())
_describe_rank_k("he", "cz", HERMITIAN, REAL)
