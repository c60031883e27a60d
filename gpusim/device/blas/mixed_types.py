"""The routines in half precision, and the Ex forms, which take a type for each array."""

import re
from functools import partial
from typing import Any

from . import vectors  # noqa: F401 (its routines must be in the table)
from .constants import C_32F, C_64F, COMPUTE_16F, COMPUTE_32F, R_8I, R_16BF, R_16F, R_32F, R_32I, R_64F
from .contract import COMPUTE_NAMES, NOT_SUPPORTED, Call, CublasError
from .formats import type_name, wide_dtype
from .matrices import GEMM, GEMV, OF_GEMV, A, B, C, gemm, gemv, with_batches
from .routine import ROUTINES, routine, scalar

# For each compute type, the types of (A and B, C) that go with it, and the type of their alpha and beta.
_SINGLE = {(R_32F, R_32F): R_32F, (C_32F, C_32F): C_32F}
_MIXED = {(narrow, wide): R_32F for narrow in (R_16F, R_16BF) for wide in (narrow, R_32F)}
_COMBINATIONS = {
    "COMPUTE_16F": {(R_16F, R_16F): R_16F},
    "COMPUTE_32F": _SINGLE | _MIXED | {(R_8I, R_32F): R_32F},
    "COMPUTE_64F": {(R_64F, R_64F): R_64F, (C_64F, C_64F): C_64F},
    "COMPUTE_32I": {(R_8I, R_32I): R_32I},
}
FACTOR = scalar().typed_by("scale_type")


def combinations_for(compute_type: int) -> dict[tuple[int, int], int]:
    """The fast and pedantic forms of a compute type take what it does."""
    return _COMBINATIONS[COMPUTE_NAMES[compute_type][: len("COMPUTE_32F")]]


def _types_of_a_product(c: Call) -> None:
    allowed = combinations_for(c.compute_type)
    if c.atype != c.btype or (c.atype, c.ctype) not in allowed:
        given = ", ".join(map(type_name, (c.atype, c.btype, c.ctype)))
        choices = "; ".join(", ".join(map(type_name, (inputs, inputs, output))) for inputs, output in allowed)
        message = f"atype, btype and ctype are {given}, but {COMPUTE_NAMES[c.compute_type]} takes {choices}."
        raise CublasError(message, NOT_SUPPORTED)
    if c.atype == R_8I and (c.lda % 4 or c.ldb % 4):
        raise CublasError("With R_8I, lda and ldb must be multiples of 4.", NOT_SUPPORTED)
    c.scale_type = allowed[c.atype, c.ctype]
    c.dtype = wide_dtype(c.scale_type)


def _with_types(parameters: str, names: str) -> str:
    return re.sub(rf"\b({names})\b", r"\1, \1type", parameters)


_OF_GEMM: dict[str, Any] = {"rule": _types_of_a_product, "alpha": FACTOR, "beta": FACTOR}
_OF_GEMM |= {"a": A.typed_by("atype"), "b": B.typed_by("btype"), "c": C.typed_by("ctype")}
_TYPED_GEMM = _with_types(GEMM, "a|b|c")
_HALVES = {"compute_type": COMPUTE_16F, **dict.fromkeys(("atype", "btype", "ctype"), R_16F)}

routine("gemm_ex", f"{_TYPED_GEMM}, compute_type, algo", **_OF_GEMM)(gemm)
with_batches("gemm", f"{_TYPED_GEMM}, compute_type, algo", gemm, "_ex", **_OF_GEMM)
routine("sgemm_ex - cgemm_ex", _TYPED_GEMM, fixed={"compute_type": COMPUTE_32F}, **_OF_GEMM)(gemm)
routine("hgemm", GEMM, fixed=_HALVES, **_OF_GEMM)(gemm)
with_batches("hgemm", GEMM, gemm, fixed=_HALVES, **_OF_GEMM)

# The letters are the types of the inputs, of the arithmetic, and of the result.
_LETTERS = {"H": R_16F, "T": R_16BF, "S": R_32F}
_OF_MIXED_GEMV = OF_GEMV | {name: OF_GEMV[name].typed_by("ytype" if name == "y" else "xtype") for name in "axy"}
for _letters in ("HSH", "HSS", "TST", "TSS"):
    _types = {"xtype": _LETTERS[_letters[0]], "ytype": _LETTERS[_letters[2]]}
    with_batches(f"{_letters}gemv", GEMV, gemv, fixed=_types, **_OF_MIXED_GEMV)

# By the type of a vector: that of the arithmetic on it, and that of its length.
_ARITHMETIC = {R_16F: R_32F, R_16BF: R_32F} | {code: code for code in (R_32F, R_64F, C_32F, C_64F)}
_REAL = {C_32F: R_32F, C_64F: R_64F}


def _types_of_vectors(routine_name: str, c: Call) -> None:
    if c.xtype not in _ARITHMETIC:
        raise CublasError(f"xtype is {type_name(c.xtype)}, but must be a floating-point type.", NOT_SUPPORTED)
    wide, real = _ARITHMETIC[c.xtype], _REAL.get(c.xtype, c.xtype)
    result, execution = {"nrm2": (real, _ARITHMETIC[real]), "asum": (_ARITHMETIC[real], wide)}.get(
        routine_name, (c.xtype, wide)
    )
    allowed = {"ytype": [c.xtype], "alphatype": [wide], "sinetype": [c.xtype, real]}
    allowed |= {"resulttype": [result], "executiontype": [execution]}
    for name, codes in allowed.items():
        if (given := getattr(c, name, codes[0])) not in codes:
            message = f"With an xtype of {type_name(c.xtype)}, {name} must be {type_name(codes[0])}"
            raise CublasError(f"{message}, not {type_name(given)}.", NOT_SUPPORTED)
    c.dtype = wide_dtype(c.xtype)


def _level_1(name: str, plain_name: str, typed: str, takes_execution_type: bool = True) -> None:
    """Each operand that is `typed` is followed by its type."""
    plain = ROUTINES[plain_name]
    operands: dict[str, Any] = plain.operands | {n: plain.operands[n].typed_by(f"{n}type") for n in typed.split("|")}
    if "sine" in operands:
        operands["cosine"] = operands["sine"]
    parameters = _with_types(", ".join(plain.parameters), typed) + ", executiontype" * takes_execution_type
    rule = partial(_types_of_vectors, name)
    routine(f"{name}_ex", parameters, signed="n incx incy", rule=rule, **operands)(plain.host)


_level_1("axpy", "saxpy", "alpha|x|y")
_level_1("scal", "sscal", "alpha|x")
_level_1("dot", "sdot", "x|y|result")
_level_1("dotc", "cdotc", "x|y|result")
_level_1("nrm2", "snrm2", "x|result")
_level_1("asum", "sasum", "x|result")
_level_1("rot", "srot", "x|y|sine")
_level_1("copy", "scopy", "x|y", takes_execution_type=False)
_level_1("swap", "sswap", "x|y", takes_execution_type=False)
_level_1("iamax", "isamax", "x", takes_execution_type=False)
_level_1("iamin", "isamin", "x", takes_execution_type=False)
