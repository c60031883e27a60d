"""cuBLASLt's product: D = epilogue(alpha op(A) op(B) + beta C)."""

from typing import Any

import numpy as np

from ...array_kinds import address, is_array
from .contract import NOT_SUPPORTED, Call, CublasError, ElementLayout, Operand
from .epilogues import AUX, BGRAD, BGRADA, BGRADB, BIAS, DGELU, DRELU, GELU, RELU, finish
from .formats import FP8, wide_dtype
from .lt_layouts import UNUSED, Descriptor, is_zero, lt_matrix, matrices_in, store_in
from .lt_support import ALPHAS_ON_THE_DEVICE, MAXIMA, SCALES, alignments, check_workspace_size, described_product
from .mixed_types import FACTOR
from .routine import ONE, routine


def _runnable(c: Call) -> None:
    described_product(c)
    c.dtype = wide_dtype(c.scale_type)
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


def _has_alphas(c: Call) -> bool:
    return bool(c.desc.pointer_mode == ALPHAS_ON_THE_DEVICE)


def _alphas(c: Call) -> ElementLayout:
    one = ElementLayout((c.m,), (1,), "the factors for each row of D")
    return _per_batch(c, one, c.desc.alpha_vector_batch_stride) if _has_alphas(c) else UNUSED


_SINGLE = Operand(lambda c: ONE, dtype=lambda c: np.float32, optional=lambda c: True)
_OPERANDS: dict[str, Any] = {
    "alpha": FACTOR._replace(optional=_has_alphas),
    "alphas": Operand(_alphas).typed_by("scale_type"),
    "beta": FACTOR,
    "a": lt_matrix("a"),
    "b": lt_matrix("b"),
    "c": lt_matrix(
        "c", may_repeat_a_line=True, apart="d", in_place=True, factor="beta", optional=lambda c: is_zero(c.beta)
    ),
    "d": lt_matrix("d", written=True, apart="a b").typed_by("result_type"),
    "bias": _bias(BIAS),
    "bias_gradient": _bias(BGRAD | BGRADA | BGRADB, written=True),
    "aux": _aux(DRELU | DGELU),
    "aux_output": _aux(RELU | GELU, written=True, apart="a b d"),
    **dict.fromkeys(SCALES, _SINGLE),
    **dict.fromkeys(MAXIMA, _SINGLE._replace(written=True)),
}


def matmul_arguments(descriptors: dict[str, Descriptor], workspace_bytes: int, **given: int) -> dict[str, Any]:
    """The routine's, from C's and from the addresses in the descriptor. Those that it does not use are null."""
    described_product(call := Call(**descriptors))
    check_workspace_size(call, workspace_bytes)
    desc = call.desc
    if desc.bias_pointer and not desc.epilogue & (BIAS | BGRAD | BGRADA | BGRADB):
        raise CublasError("BIAS_POINTER is set, but the EPILOGUE has no bias. Choose one that has, or leave it null.")
    for name, alignment in alignments(call).items():
        if given[name.lower()] % alignment:
            raise CublasError(f"With these types, {name} must start at a multiple of {alignment} bytes.", NOT_SUPPORTED)
    if not call.m * call.n * call.batch_count:
        raise CublasError("D has no elements. Leave out the call.", "CUBLAS_STATUS_EXECUTION_FAILED")
    given["alphas"] = given.pop("alpha") if _has_alphas(call) else 0
    given |= dict.fromkeys(("bias", "bias_gradient"), desc.bias_pointer)
    given |= dict.fromkeys(("aux", "aux_output"), desc.epilogue_aux_pointer)
    given |= {name: getattr(desc, f"{name}_pointer") for name in (*SCALES, *MAXIMA)}
    return descriptors | {n: given.get(n, 0) if each.layout(call).span else 0 for n, each in _OPERANDS.items()}


def _scale(array: np.ndarray | None) -> Any:
    return 1 if array is None else array[0]


@routine("lt_matmul", ", ".join(["desc, adesc, bdesc, cdesc, ddesc", *_OPERANDS]), rule=_runnable, **_OPERANDS)
def _matmul(c: Call) -> None:
    """The scales belong to fp8: each matrix stands for its elements times its scale."""
    a, b = matrices_in(c.a, c.adesc, c.desc.transa), matrices_in(c.b, c.bdesc, c.desc.transb)
    alpha = c.alphas[:, :, None] if c.alphas.size else c.alpha
    x = (a @ b).astype(c.dtype, copy=False) if np.any(alpha) else np.zeros((c.batch_count, c.m, c.n), c.dtype)
    x *= alpha * _scale(c.a_scale) * _scale(c.b_scale)
    if c.beta:
        x += c.beta * _scale(c.c_scale) * matrices_in(c.c, c.cdesc)
    x = finish(c, a, b, x)
    if c.epilogue_aux_amax is not None:
        c.epilogue_aux_amax[0] = abs(c.aux_output).max(initial=0)
    if c.epilogue_aux_scale is not None and c.aux_type in FP8:
        c.aux_output *= c.epilogue_aux_scale[0]
    if c.amax_d is not None:
        c.amax_d[0] = abs(x).max()
    store_in(c.d, c.ddesc, x if c.d_scale is None else x * c.d_scale[0])
