"""cuBLASLt's product: D = epilogue(alpha op(A) op(B) + beta C)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...array_kinds import address, is_array
from .constants import R_8I, R_16BF, R_32F
from .contract import Call, CublasError, ElementLayout, Operand
from .epilogues import AUX, BGRAD, BGRADA, BGRADB, BIAS, DGELU, DRELU, GELU, RELU, finish
from .formats import FP8, wide_dtype
from .lt_layouts import UNUSED, Descriptor, is_zero, lt_matrix, matrices_in, shape_after, store_in
from .lt_support import check_product
from .mixed_types import FACTOR
from .routine import ONE, routine

UNSET = -1  # the type of a bias or an auxiliary matrix, which then follows D's
# By pointer mode, the operands that alpha and beta point to. The plural is a vector with a factor for each row.
FACTORS_BY_MODE = [("alpha", "beta"), ("alpha", "beta"), ("alphas", "betas"), ("alphas", ""), ("alphas", "beta")]
SCALES = ("a_scale", "b_scale", "c_scale", "d_scale", "epilogue_aux_scale")
MAXIMA = ("amax_d", "epilogue_aux_amax")


def described_product(c: Call) -> None:
    """Adds the sizes and types that follow from the descriptors, and raises unless a card would take them."""
    desc = c.desc
    (c.m, c.k), (_, c.n) = shape_after(c.adesc, desc.transa), shape_after(c.bdesc, desc.transb)
    c.atype, c.btype, c.ctype, c.dtype_code = c.adesc.type, c.bdesc.type, c.cdesc.type, c.ddesc.type
    c.compute_type, c.scale_type, c.batch_count = desc.compute_type, desc.scale_type, c.ddesc.batch_count
    usual = c.scale_type if c.atype == R_8I else c.dtype_code
    if c.atype in FP8:
        usual = R_16BF if c.ctype == R_32F else c.ctype
    c.bias_type = usual if desc.bias_data_type == UNSET else desc.bias_data_type
    c.aux_type = c.dtype_code if desc.epilogue_aux_data_type == UNSET else desc.epilogue_aux_data_type
    if desc.epilogue & (RELU | DRELU):
        c.aux_type = R_8I  # eight bits of the mask
    check_product(c)
    c.dtype = wide_dtype(c.scale_type)


def _runnable(c: Call) -> None:
    described_product(c)
    if is_array(c.c) and is_array(c.d) and address(c.c) == address(c.d) and not is_zero(c.beta) and c.cdesc != c.ddesc:
        raise CublasError("C may be D itself only when their layouts are the same.")


def _per_batch(c: Call, one: ElementLayout, stride: int) -> ElementLayout:
    return one.repeated(c.batch_count, stride)


def _bias(flags: int, **options: Any) -> Operand:
    def layout(c: Call) -> ElementLayout:
        length, line = (c.n, "column") if c.desc.epilogue == BGRADB else (c.m, "row")
        one = ElementLayout((length,), (1,), f"the elements for each {line} of D")
        return _per_batch(c, one, c.desc.bias_batch_stride) if c.desc.epilogue & flags else UNUSED

    return Operand(layout, **options).typed_by("bias_type")


def _aux(flags: int, **options: Any) -> Operand:
    """GELU's input, or a bit for whether ReLU's was negative. The sizes of such a mask count bits."""

    def layout(c: Call) -> ElementLayout:
        if not (c.desc.epilogue & AUX and c.desc.epilogue & flags):
            return UNUSED
        packed, leading = 8 if c.desc.epilogue & (RELU | DRELU) else 1, c.desc.epilogue_aux_ld
        words = f"{c.n} columns with an EPILOGUE_AUX_LD of {leading}"
        one = ElementLayout((-(-c.m // packed), c.n), (1, leading // packed), words)
        return _per_batch(c, one, c.desc.epilogue_aux_batch_stride // packed)

    return Operand(layout, **options).typed_by("aux_type")


def _factors(name: str) -> Operand:
    def layout(c: Call) -> ElementLayout:
        one = ElementLayout((c.m,), (1,), "the factors for each row of D")
        return _per_batch(c, one, c.desc.alpha_vector_batch_stride) if _is_factor(name)(c) else UNUSED

    return Operand(layout).typed_by("scale_type")


def _is_factor(name: str) -> Callable[[Call], bool]:
    return lambda c: name in FACTORS_BY_MODE[c.desc.pointer_mode]


_SINGLE = Operand(lambda c: ONE, dtype=lambda c: np.float32, optional=lambda c: True)
_OPERANDS: dict[str, Any] = {
    "alpha": FACTOR._replace(optional=lambda c: not _is_factor("alpha")(c)),
    "beta": FACTOR._replace(optional=lambda c: not _is_factor("beta")(c)),
    "alphas": _factors("alphas"),
    "betas": _factors("betas"),
    "a": lt_matrix("a"),
    "b": lt_matrix("b"),
    "c": lt_matrix("c", factor="beta", optional=lambda c: is_zero(c.beta) and c.betas is None),
    "d": lt_matrix("d", written=True, apart="a b").typed_by("dtype_code"),
    "bias": _bias(BIAS),
    "bias_gradient": _bias(BGRAD | BGRADA | BGRADB, written=True),
    "aux": _aux(DRELU | DGELU),
    "aux_output": _aux(RELU | GELU, written=True, apart="a b d"),
    **dict.fromkeys(SCALES, _SINGLE),
    **dict.fromkeys(MAXIMA, _SINGLE._replace(written=True)),
}


def matmul_arguments(descriptors: dict[str, Descriptor], alpha: int, beta: int, **matrices: int) -> dict[str, Any]:
    """The routine's, from C's and from the addresses in the descriptor. Those that it does not use are null."""
    described_product(call := Call(**descriptors))
    desc = call.desc
    given = dict(zip(FACTORS_BY_MODE[desc.pointer_mode], (alpha, beta), strict=True)) | matrices
    given |= dict.fromkeys(("bias", "bias_gradient"), desc.bias_pointer)
    given |= dict.fromkeys(("aux", "aux_output"), desc.epilogue_aux_pointer)
    given |= {name: getattr(desc, f"{name}_pointer") for name in (*SCALES, *MAXIMA)}
    if "" in given:  # beta is 0
        del given["c"]
    return descriptors | {n: given.get(n, 0) if each.layout(call).span else 0 for n, each in _OPERANDS.items()}


def _scale(array: np.ndarray | None) -> Any:
    return 1 if array is None else array[0]


@routine("lt_matmul", ", ".join(["desc, adesc, bdesc, cdesc, ddesc", *_OPERANDS]), rule=_runnable, **_OPERANDS)
def _matmul(c: Call) -> None:
    """The scales belong to fp8: each matrix stands for its elements times its scale."""
    if not c.d.size:
        return
    a, b = matrices_in(c.a, c.adesc, c.desc.transa), matrices_in(c.b, c.bdesc, c.desc.transb)
    alpha = c.alphas[:, :, None] if c.alphas.size else c.alpha
    beta = c.betas[:, :, None] if c.betas.size else c.beta
    x = (a @ b).astype(c.dtype, copy=False) if np.any(alpha) else np.zeros((c.batch_count, c.m, c.n), c.dtype)
    x *= alpha * _scale(c.a_scale) * _scale(c.b_scale)
    if np.any(beta):
        x += beta * _scale(c.c_scale) * matrices_in(c.c, c.cdesc, c.desc.transc)
    x = finish(c, a, b, x)
    if c.epilogue_aux_amax is not None:
        c.epilogue_aux_amax[0] = abs(c.aux_output).max(initial=0)
    if c.epilogue_aux_scale is not None and c.aux_type in FP8:
        c.aux_output *= c.epilogue_aux_scale[0]
    if c.amax_d is not None:
        c.amax_d[0] = abs(x).max()
    store_in(c.d, c.ddesc, x if c.d_scale is None else x * c.d_scale[0])
