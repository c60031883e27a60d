"""cuBLASLt's matrices, in each of its orders, and the routine that turns one layout into another.

A descriptor is a namespace, with each attribute under its name in C, in lower case and without the prefix.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .constants import OP_C, OP_N, R_8I, R_16BF, R_16F, R_32F, R_32I, R_64F
from .contract import NOT_SUPPORTED, Call, CublasError, ElementLayout, Operand
from .formats import FORMATS, FP8, type_name
from .mixed_types import FACTOR
from .routine import routine

Descriptor = SimpleNamespace
ORDER_COL, ORDER_ROW, ORDER_COL32 = 0, 1, 2
TILE_COLUMNS = 32
CONVERSIONS = dict.fromkeys(FLOATS := (R_16F, R_16BF, R_32F, R_64F), FLOATS)  # by the type of a result
UNUSED = ElementLayout((0,), (1,), "no elements")


class TiledOrder(NamedTuple):
    """It stores 32 columns at a time, as tiles one below another."""

    tile_rows: int
    offset: Callable[[Any, Any], Any]  # of a row and a column, within a tile


TILED_ORDERS = {
    ORDER_COL32: TiledOrder(1, lambda row, column: column),
    3: TiledOrder(  # COL4_4R2_8C
        8, lambda row, column: row % 2 * 128 + column // 4 * 16 + row // 2 * 4 + column % 4
    ),
    4: TiledOrder(32, lambda row, column: (row % 8 // 2 * 8 + row // 8 * 2 + row % 2) * 32 + column),  # COL32_2R_4R4
}


def _places(layout: Descriptor) -> tuple[Any, ...]:
    """Indexes a batch as it is stored, and gives its matrices."""
    if not (order := TILED_ORDERS.get(layout.order)):
        return (...,)
    tile, row = np.divmod(np.arange(layout.rows)[:, None], order.tile_rows)
    group, column = np.divmod(np.arange(layout.cols), TILE_COLUMNS)
    return ..., group, tile * order.tile_rows * TILE_COLUMNS + order.offset(row, column)


def elements_of(name: str, layout: Descriptor, may_repeat_a_line: bool = False) -> ElementLayout:
    """A leading dimension of 0 repeats one column or row."""
    rows, columns, leading = layout.rows, layout.cols, layout.ld
    words = f"{rows} rows and {columns} columns with a leading dimension of {leading}"
    if min(rows, columns, layout.batch_count, layout.strided_batch_offset) < 0:
        raise CublasError(f"The layout of {name.upper()} has a negative size or stride.")
    if layout.order == ORDER_COL:
        least, line, one = rows, "column", ElementLayout((rows, columns), (1, leading), words)
    elif layout.order == ORDER_ROW:
        least, line, one = columns, "row", ElementLayout((rows, columns), (leading, 1), words)
    elif order := TILED_ORDERS.get(layout.order):
        least, line = (rows + -rows % order.tile_rows) * TILE_COLUMNS, f"group of {TILE_COLUMNS} columns"
        one = ElementLayout((-(-columns // TILE_COLUMNS), least), (leading, 1), words)

        def mask() -> np.ndarray:
            (is_used := np.zeros(one.shape, bool))[_places(layout)] = True
            return is_used

        one.masked(mask)
    else:
        raise CublasError(
            f"The order of {name.upper()} is {layout.order}, which is not a cublasLtOrder_t.", NOT_SUPPORTED
        )
    if leading < least and (leading or not may_repeat_a_line):
        raise CublasError(
            f"The leading dimension of {name.upper()} is {leading}, "
            f"but must be at least {least}, the length of a {line}."
        )
    return one.repeated(layout.batch_count, layout.strided_batch_offset)


def lt_matrix(name: str, may_repeat_a_line: bool = False, **options: Any) -> Operand:
    """The operand whose layout is the call's `{name}desc`. One with no layout is left out."""

    def layout(c: Call) -> ElementLayout:
        return elements_of(name, described, may_repeat_a_line) if (described := getattr(c, f"{name}desc")) else UNUSED

    return Operand(layout, **options).typed_by(f"{name}type")


def shape_after(layout: Descriptor, op: int) -> tuple[int, int]:
    if not OP_N <= op <= OP_C:
        raise CublasError(f"A transposition is {op}, which is not a cublasOperation_t.")
    return (layout.rows, layout.cols) if op == OP_N else (layout.cols, layout.rows)


def matrices_in(stored: np.ndarray, layout: Descriptor, op: int = OP_N) -> np.ndarray:
    batch = stored[_places(layout)]
    return batch if op == OP_N else (batch.conj() if op == OP_C else batch).swapaxes(1, 2)


def store_in(stored: np.ndarray, layout: Descriptor, batch: Any) -> None:
    stored[_places(layout)] = batch


def is_zero(factor: Any) -> bool:
    return factor is None or (np.isscalar(factor) and factor == 0)


def _transformable(c: Call) -> None:
    shape, c.scale_type = shape_after(c.cdesc, OP_N), c.desc.scale_type
    c.atype, c.btype, c.ctype = ((layout or c.cdesc).type for layout in (c.adesc, c.bdesc, c.cdesc))
    if unknown := {c.scale_type, c.atype, c.btype, c.ctype} - (FORMATS.keys() - {*FP8}):
        raise CublasError(f"It cannot convert {type_name(min(unknown))}.", NOT_SUPPORTED)
    if c.cdesc.order in TILED_ORDERS and c.ctype != R_8I and (c.ctype, c.cdesc.order) != (R_32I, ORDER_COL32):
        raise CublasError("The tiled orders are for R_8I, and COL32 is for R_32I too.", NOT_SUPPORTED)
    for name, layout, op in (("A", c.adesc, c.desc.transa), ("B", c.bdesc, c.desc.transb)):
        if layout and (given := shape_after(layout, op)) != shape:
            raise CublasError(f"op({name}) is {given[0]} by {given[1]}, but C is {shape[0]} by {shape[1]}.")
        if layout and layout.batch_count != c.cdesc.batch_count:
            raise CublasError(f"{name} has a batch count of {layout.batch_count}, and C of {c.cdesc.batch_count}.")
        if layout and layout.order in TILED_ORDERS.keys() - {ORDER_COL32}:
            raise CublasError(f"It can write a matrix in the order of {name}, but not read one.", NOT_SUPPORTED)
        if layout and layout.order in TILED_ORDERS and c.cdesc.order in TILED_ORDERS:
            raise CublasError(f"{name} and C cannot both have a tiled order.", NOT_SUPPORTED)
        if layout and layout.type not in CONVERSIONS.get(c.ctype, [c.ctype]):
            raise CublasError(f"It cannot turn {type_name(layout.type)} into {type_name(c.ctype)}.", NOT_SUPPORTED)
        if not layout and getattr(c, name.lower()):
            raise CublasError(f"{name} is given, but its layout is a null pointer.")


@routine(
    "lt_matrix_transform",
    "desc, alpha, a, adesc, beta, b, bdesc, c, cdesc",
    rule=_transformable,
    alpha=FACTOR._replace(optional=lambda c: not c.adesc),
    beta=FACTOR._replace(optional=lambda c: not c.bdesc),
    a=lt_matrix("a", factor="alpha", optional=lambda c: is_zero(c.alpha)),
    b=lt_matrix("b", factor="beta", optional=lambda c: is_zero(c.beta)),
    c=lt_matrix("c", written=True, apart="a b", in_place=True),
)
def _transform(c: Call) -> None:
    """C = alpha op(A) + beta op(B), each in its own type and order."""
    terms = (c.alpha, c.a, c.adesc, c.desc.transa), (c.beta, c.b, c.bdesc, c.desc.transb)
    total = sum(factor * matrices_in(a, layout, op) for factor, a, layout, op in terms if factor and layout)
    if c.ctype == R_8I:  # it wraps round, where a product saturates
        total = (np.rint(total) + 128) % 256 - 128
    store_in(c.c, c.cdesc, total)
