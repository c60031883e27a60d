"""Which products cuBLASLt takes on an H100. Its search for an algorithm and the product itself both ask here."""

from collections.abc import Container

from .constants import OP_N
from .contract import COMPUTE_NAMES, Call, CublasError
from .epilogues import EPILOGUES
from .formats import FORMATS
from .lt_layouts import elements_of, shape_after

POINTER_MODES = range(5)


def _check_values(c: Call) -> None:
    choices: dict[str, Container[int]] = {
        "compute_type": COMPUTE_NAMES,
        "scale_type": FORMATS,
        "pointer_mode": POINTER_MODES,
        "epilogue": EPILOGUES,
    }
    for name, allowed in choices.items():
        if (value := getattr(c.desc, name)) not in allowed:
            raise CublasError(f"The descriptor's {name.upper()} is {value}, which is not one of its values.")


def _check_shapes(c: Call) -> None:
    shapes = {"op(A)": (c.m, c.k), "op(B)": shape_after(c.bdesc, c.desc.transb)}
    shapes |= {"C": shape_after(c.cdesc, c.desc.transc), "D": shape_after(c.ddesc, OP_N)}
    if list(shapes.values())[1:] != [(c.k, c.n), (c.m, c.n), (c.m, c.n)]:
        sizes = ", ".join(f"{name} is {rows} by {columns}" for name, (rows, columns) in shapes.items())
        raise CublasError(
            f"The shapes do not fit: {sizes}. They must be m by k, k by n, and twice m by n. A layout has the rows and "
            "columns of a matrix as it is stored, before TRANSA or TRANSB."
        )
    layouts = {name: getattr(c, f"{name}desc") for name in "abcd"}
    for name, layout in layouts.items():
        elements_of(name, layout)
    if len(set(counts := [layout.batch_count for layout in layouts.values()])) > 1:
        raise CublasError(
            f"The batch counts of A, B, C and D are {', '.join(map(str, counts))}, but must be the same. To use one "
            "matrix for the whole batch, give it a STRIDED_BATCH_OFFSET of 0."
        )


def check_product(c: Call) -> None:
    _check_values(c)
    _check_shapes(c)
