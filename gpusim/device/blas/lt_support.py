"""Which products cuBLASLt takes on an H100. Its search for an algorithm and the product itself both ask here."""

from collections.abc import Container, Iterator

import numpy as np

from .constants import COMPUTE_32I, COMPUTE_32I_PEDANTIC, OP_N, R_8I, R_16BF, R_16F, R_32F
from .contract import COMPUTE_NAMES, INVALID_VALUE, NOT_SUPPORTED, Call, CublasError
from .epilogues import AUX, BGRAD, BGRADA, BGRADB, BIAS, DEFAULT, DGELU, DRELU, EPILOGUES, RELU
from .formats import FORMATS, FP8, R_8F_E5M2, type_name
from .lt_layouts import ORDER_COL, ORDER_ROW, elements_of, shape_after
from .mixed_types import combinations_for

ALPHAS_ON_THE_DEVICE = 4  # the pointer mode with a factor for each row, and beta on the host
FILL_MODE_FULL = 2
UNSET = -1  # the type of a bias or an auxiliary matrix, which then follows D's
MASK_ALIGNMENT, AUX_ALIGNMENT = 128, 8  # bits, and elements
SCALES = ("a_scale", "b_scale", "c_scale", "d_scale", "epilogue_aux_scale")
MAXIMA = ("amax_d", "epilogue_aux_amax")


def described_product(c: Call) -> None:
    """Adds the sizes and types that follow from the descriptors, and raises unless a card would take them."""
    desc = c.desc
    (c.m, c.k), (_, c.n) = shape_after(c.adesc, desc.transa), shape_after(c.bdesc, desc.transb)
    c.atype, c.btype, c.ctype, c.result_type = c.adesc.type, c.bdesc.type, c.cdesc.type, c.ddesc.type
    c.compute_type, c.scale_type, c.batch_count = desc.compute_type, desc.scale_type, c.ddesc.batch_count
    c.bias_type = R_32F if c.result_type == R_8I else R_16BF if c.atype in FP8 and c.ctype == R_32F else c.ctype
    c.aux_type = c.result_type if desc.epilogue_aux_data_type == UNSET else desc.epilogue_aux_data_type
    if desc.epilogue & (RELU | DRELU):
        c.aux_type = R_8I  # eight bits of the mask
    for problems, status in _CHECKS:
        if problem := next(problems(c), None):
            raise CublasError(problem, status)


def workspace_needed(c: Call) -> int:
    """In bytes. The sums for the gradient of a bias are gathered there."""
    return int(c.m * c.batch_count * 4 if c.desc.epilogue & BGRAD else 0)


def check_workspace_size(c: Call, size: int) -> None:
    if size < (needed := workspace_needed(c)):
        message = f"This epilogue needs a workspace of {needed:,} bytes or more, and is allowed {size:,}."
        raise CublasError(f"{message} Pass one, and give its size to the preference too.", NOT_SUPPORTED)


def _layouts(c: Call) -> dict[str, Call]:
    return {"A": c.adesc, "B": c.bdesc, "C": c.cdesc, "D": c.ddesc}


def _wrong_values(c: Call) -> Iterator[str]:
    choices: dict[str, Container[int]] = {"compute_type": COMPUTE_NAMES, "scale_type": FORMATS, "epilogue": EPILOGUES}
    choices |= {"pointer_mode": range(5), "transc": [OP_N], "fill_mode": [FILL_MODE_FULL]}
    for name, allowed in choices.items():
        if (value := getattr(c.desc, name)) not in allowed:
            yield f"The descriptor's {name.upper()} is {value}, which it cannot take."


def _wrong_shapes(c: Call) -> Iterator[str]:
    shapes = {"op(A)": (c.m, c.k), "op(B)": shape_after(c.bdesc, c.desc.transb)}
    shapes |= {"C": shape_after(c.cdesc, OP_N), "D": shape_after(c.ddesc, OP_N)}
    if list(shapes.values())[1:] != [(c.k, c.n), (c.m, c.n), (c.m, c.n)]:
        sizes = ", ".join(f"{name} is {rows} by {columns}" for name, (rows, columns) in shapes.items())
        yield (
            f"The shapes do not fit: {sizes}. They must be m by k, k by n, and twice m by n. A layout has the rows and "
            "columns of a matrix as it is stored, before TRANSA or TRANSB."
        )
    for name, layout in _layouts(c).items():
        elements_of(name.lower(), layout, may_repeat_a_line=name == "C")
    if len(set(counts := [layout.batch_count for layout in _layouts(c).values()])) > 1:
        yield (
            f"The batch counts of A, B, C and D are {', '.join(map(str, counts))}, but must be the same. To use one "
            "matrix for the whole batch, give it a STRIDED_BATCH_OFFSET of 0."
        )
    if c.cdesc.order != c.ddesc.order:
        yield "C and D must have the same order."
    if c.desc.epilogue & AUX and (leading := c.desc.epilogue_aux_ld) < c.m:
        yield f"EPILOGUE_AUX_LD is {leading}, but must be at least {c.m}, the number of D's rows."
    if c.desc.epilogue & AUX and c.desc.epilogue & (RELU | DRELU) and c.desc.epilogue_aux_ld % MASK_ALIGNMENT:
        yield f"For ReLU's mask, EPILOGUE_AUX_LD counts bits, and must be a multiple of {MASK_ALIGNMENT}."
    if c.desc.epilogue & AUX and c.aux_type in (R_16F, R_16BF) and c.desc.epilogue_aux_ld % AUX_ALIGNMENT:
        yield f"EPILOGUE_AUX_LD must be a multiple of {AUX_ALIGNMENT}, or a card may stop at a misaligned address."


def _combinations(c: Call) -> dict[tuple[int, int], int]:
    """By the types of A and C, that of alpha and beta."""
    usual = combinations_for(c.compute_type)
    if c.compute_type in (COMPUTE_32I, COMPUTE_32I_PEDANTIC):
        return usual | {(R_8I, R_8I): R_32F}
    takes_fp8 = (R_32F, R_32F) in usual and not COMPUTE_NAMES[c.compute_type].endswith("PEDANTIC")
    return usual | {(narrow, wide): R_32F for narrow in FP8 * takes_fp8 for wide in (R_16F, R_16BF, R_32F)}


def _lacking_types(c: Call) -> Iterator[str]:
    if (c.atype, c.ctype) not in (allowed := _combinations(c)):
        choices = "; ".join(f"{type_name(inputs)} and {type_name(output)}" for inputs, output in allowed)
        given = f"{type_name(c.atype)} and {type_name(c.ctype)}"
        yield f"A and C are {given}, but {COMPUTE_NAMES[c.compute_type]} takes {choices}."
    if c.atype in FP8 and (c.btype not in FP8 or c.atype == c.btype == R_8F_E5M2):
        yield "With fp8, A and B must both be fp8, and at least one of them R_8F_E4M3."
    if c.atype in FP8 and c.result_type not in (c.ctype, *[c.atype, c.btype] * (c.ctype != R_32F)):
        yield "With fp8, D must have the type of C; or that of A or B, if C has 16 bits."


def _wrong_types(c: Call) -> Iterator[str]:
    given = {"The scale type": c.scale_type}
    needed = {"The scale type": _combinations(c)[c.atype, c.ctype]}
    if c.atype not in FP8:
        given |= {"B": c.btype, "D": c.result_type, "BIAS_DATA_TYPE": c.desc.bias_data_type}
        given |= {"EPILOGUE_AUX_DATA_TYPE": c.desc.epilogue_aux_data_type}
        needed |= {"B": c.atype, "D": c.ctype, "BIAS_DATA_TYPE": c.bias_type, "EPILOGUE_AUX_DATA_TYPE": c.ctype}
    for name, code in given.items():
        if code not in (needed[name], UNSET):
            yield f"{name} is {type_name(code)}, but the other types call for {type_name(needed[name])}."
    has_a_mask = c.desc.epilogue & AUX and c.desc.epilogue & (RELU | DRELU)
    if c.desc.epilogue_aux_data_type not in (UNSET, *[c.ctype, *FP8] * (not has_a_mask)):
        yield "This epilogue cannot take that EPILOGUE_AUX_DATA_TYPE. Leave it unset."
    owners = (c.atype, c.btype, c.atype, c.result_type, c.aux_type, c.result_type, c.aux_type)
    for name, owner in zip((*SCALES, *MAXIMA), owners, strict=True):
        if getattr(c.desc, f"{name}_pointer") and owner not in FP8:
            yield f"{name.upper()}_POINTER is set, but is only for a matrix in fp8."


def _lacking_epilogues(c: Call) -> Iterator[str]:
    kind, is_for_bytes = c.desc.epilogue or DEFAULT, c.result_type == R_8I
    if kind != DEFAULT and (
        np.dtype(FORMATS[c.scale_type].dtype).kind in "ic" or (c.atype == R_8I and not is_for_bytes)
    ):
        yield "There are no epilogues for these types."
    if kind not in (DEFAULT, RELU) and c.ddesc.order == ORDER_ROW:
        yield (
            "With D in CUBLASLT_ORDER_ROW, the only epilogue is RELU. Describe each matrix as its transpose in "
            "CUBLASLT_ORDER_COL, and swap A with B."
        )
    if kind == BGRADA and (c.desc.transa, c.adesc.order) != (OP_N, ORDER_COL):
        yield "BGRADA needs an A that is column-major and not transposed."
    if kind == BGRADB and (c.desc.transb == OP_N or c.bdesc.order != ORDER_COL):
        yield "BGRADB needs a B that is column-major and transposed."
    if kind & (DRELU | DGELU) and c.result_type in FP8:
        yield "DRELU and DGELU cannot give fp8."
    if kind & (BIAS | BGRAD) and c.desc.bias_data_type not in (UNSET, c.bias_type):
        yield f"With these types, the bias must be {type_name(c.bias_type)}."
    if c.desc.pointer_mode not in (0, 1, *[ALPHAS_ON_THE_DEVICE] * is_for_bytes):
        yield "An H100 takes a vector for alpha only if D is R_8I, and then with beta on the host."


def alignments(c: Call) -> dict[str, int]:
    """In bytes, for the start of each column of the matrices that need more than their type does."""
    if c.atype in FP8:
        return dict.fromkeys("ABCD", 16)
    return dict.fromkeys("ABCD", 4) if c.atype == R_8I else {}


def _lacking_layouts(c: Call) -> Iterator[str]:
    if any(layout.order not in (ORDER_COL, ORDER_ROW) for layout in _layouts(c).values()):
        yield "An H100 multiplies matrices only in CUBLASLT_ORDER_COL and CUBLASLT_ORDER_ROW."
    is_a_along_k = (c.desc.transa == OP_N) == (c.adesc.order == ORDER_ROW)
    is_b_along_k = (c.desc.transb == OP_N) == (c.bdesc.order == ORDER_COL)
    is_plain_by_rows = c.ddesc.order == ORDER_ROW and c.desc.epilogue != RELU
    if not (is_a_along_k and is_b_along_k) and (c.atype in FP8 or (c.result_type == R_8I and not is_plain_by_rows)):
        yield "With these types, A and B must be stored along k: if they are column-major, transpose A and not B."
    for name, alignment in alignments(c).items():
        layout = _layouts(c)[name]
        if layout.ld % (multiple := alignment // np.dtype(FORMATS[layout.type].dtype).itemsize):
            yield f"With these types, the leading dimension of {name} must be a multiple of {multiple}."


_CHECKS = [
    (_wrong_values, INVALID_VALUE),
    (_wrong_shapes, INVALID_VALUE),
    (_lacking_types, NOT_SUPPORTED),
    (_wrong_types, INVALID_VALUE),
    (_lacking_epilogues, NOT_SUPPORTED),
    (_lacking_layouts, NOT_SUPPORTED),
]
