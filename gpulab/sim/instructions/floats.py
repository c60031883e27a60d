"""Floating-point arithmetic and conversion, rounded as PTX says.

These functions, and those on integers, serve both engines: the interpreter calls them on arrays, and the compiled
engine on values that write down what is done to them. So they work element by element, and index nothing.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ..heap import Array
from .operands import pick

Operation = Callable[..., Any]
DIRECTED = {"rz", "rm", "rp"}
TO_WHOLE: dict[str, Operation] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
SMALLEST_EXACT_PRODUCT = 2.0**-960  # below it, what a float64 product loses is too small for a float64
BELOW_HALF_A_FLOAT32 = 2**28 - 1  # the bits of a float64 that lie below half of a float32's last place


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _sum_to_odd(a: Array, b: Array) -> Array:
    """An inexact sum gets an odd last bit. A later, coarser rounding then gives what one rounding would have."""
    total, lost = _two_sum(a, b)
    must_move = np.isfinite(total) & (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(must_move, np.nextafter(total, np.copysign(np.inf, lost)), total)


def _fma64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """a * b + c and what rounding lost, where no part overflows or is too small to be held exactly."""
    product, tail = _two_product(a, b)
    total, lost = _two_sum(product, c)
    lost = _sum_to_odd(lost, tail)
    result = np.where(np.isfinite(lost) & (lost != 0), total + lost, total)
    return result, (total - result) + lost


def _fma_in_fractions(a: float, b: float, c: float) -> float:
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def fma(a: Any, b: Any, c: Any) -> Array:
    """With one rounding."""
    if not type(a) is type(b) is type(c) is np.ndarray:  # the engine has an instruction for this
        return next(x for x in (a, b, c) if not isinstance(x, np.ndarray)).fused(a, b, c)
    if a.dtype == np.float64:
        a, b, c = np.broadcast_arrays(a, b, c)
        result, lost = _fma64(a, b, c)
        at_an_end = ~np.isfinite(lost) | (np.abs(a * b) < SMALLEST_EXACT_PRODUCT)
        if at_an_end.any():
            hard = at_an_end & np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
            result[hard] = list(map(_fma_in_fractions, a[hard].tolist(), b[hard].tolist(), c[hard].tolist()))
        return result
    product = np.multiply(a, b, dtype=np.float64)  # which is exact
    total = product + c
    result = total.astype(a.dtype)
    # Rounding twice goes wrong only if the first lands halfway between two of the second's numbers.
    if np.count_nonzero(inexact := total != result):
        tails = total.view(np.int64) & BELOW_HALF_A_FLOAT32
        if np.count_nonzero(tails) < tails.size and np.count_nonzero(hard := inexact & (tails == 0)):
            product, c = (np.broadcast_to(x, total.shape)[hard] for x in (product, c))
            result[hard] = _sum_to_odd(product, c.astype(np.float64))
    return result


def _in_float64(function: Operation) -> Operation:
    """Libraries differ in the last place, but hardly ever once that is rounded away."""
    return lambda a: function(a.astype(np.float64)).astype(a.dtype)


def _with_room(x: Array) -> Array:
    """In a type that shows which way a result was rounded."""
    return x.astype(np.longdouble if x.itemsize == 8 else np.float64)


def _zeros_in_order(function: Operation, signs: Operation) -> Operation:
    """PTX takes -0 to be less than +0, where NumPy returns either."""

    def ordered(a: Array, b: Array) -> Array:
        bits = f"u{a.itemsize}"
        return np.where(a == b, signs(a.view(bits), b.view(bits)).view(a.dtype), function(a, b))

    return ordered


def _nudge(nearest: Array, lost: Array, mode: str) -> Array:
    """Turn a result rounded to nearest into one rounded in a direction."""
    down = (lost < 0) & (mode == "rm" or (mode == "rz" and nearest > 0))
    up = (lost > 0) & (mode == "rp" or (mode == "rz" and nearest < 0))
    return np.nextafter(nearest, np.where(down, -np.inf, np.where(up, np.inf, nearest)).astype(nearest.dtype))


def narrow(exact: Array, dtype: np.dtype, mode: str) -> Array:
    nearest = exact.astype(dtype)
    return _nudge(nearest, exact - nearest, mode)


AS_FMA: dict[str, Operation] = {
    "add": lambda a, b: (a, np.ones(1), b),
    "sub": lambda a, b: (a, np.ones(1), -b),
    "mul": lambda a, b: (a, b, -np.zeros(1)),
    "fma": lambda a, b, c: (a, b, c),
}


def _directed(op: str, function: Operation, dtype: np.dtype, mode: str) -> Operation:
    def rounded(*operands: Array) -> Array:
        if op not in AS_FMA:
            return narrow(function(*map(_with_room, operands)), dtype, mode)
        a, b, c = AS_FMA[op](*(x.astype(np.float64) for x in operands))
        wide, lost = _fma64(a, b, c) if dtype == np.float64 else _two_sum(a * b, c)
        nearest = wide.astype(dtype)
        return _nudge(nearest, (wide - nearest) + lost, mode)

    return rounded


def flush(x: Array) -> Array:
    """Subnormal float32 values become zero."""
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, x * 0, x) if x.dtype == np.float32 else x


def with_modifiers(function: Operation, modifiers: set[str]) -> Operation:
    if not modifiers & {"ftz", "sat", "relu"}:
        return function

    def modified(*operands: Array) -> Array:
        result = flush(function(*map(flush, operands))) if "ftz" in modifiers else function(*operands)
        if result.dtype.kind != "f" or not modifiers & {"sat", "relu"}:
            return result
        return np.where(result > 0, np.fmin(result, 1), 0) if "sat" in modifiers else np.where(result <= 0, 0, result)

    return modified


# name: (function, operands)
OPERATIONS: dict[str, tuple[Operation, int]] = {
    "add": (np.add, 2),
    "sub": (np.subtract, 2),
    "mul": (np.multiply, 2),
    "fma": (fma, 3),
    "div": (np.divide, 2),
    "rcp": (np.reciprocal, 1),
    "sqrt": (np.sqrt, 1),
    "rsqrt": (lambda a: 1 / np.sqrt(a), 1),
    "sin": (_in_float64(np.sin), 1),
    "cos": (_in_float64(np.cos), 1),
    "tanh": (_in_float64(np.tanh), 1),
    "lg2": (_in_float64(np.log2), 1),
    "ex2": (_in_float64(np.exp2), 1),
    "abs": (np.abs, 1),
    "neg": (np.negative, 1),
    "min": (_zeros_in_order(np.fmin, np.bitwise_or), 2),
    "max": (_zeros_in_order(np.fmax, np.bitwise_and), 2),
    "copysign": (lambda sign, magnitude: np.copysign(magnitude, sign), 2),
}
KEEPING_NAN = {"min": _zeros_in_order(np.minimum, np.bitwise_or), "max": _zeros_in_order(np.maximum, np.bitwise_and)}


def operation(op: str, dtype: np.dtype, modifiers: set[str]) -> tuple[Operation, int]:
    function, operands = pick(OPERATIONS, op)
    if "NaN" in modifiers:
        function = pick(KEEPING_NAN, op)
    for mode in modifiers & DIRECTED:
        function = _directed(op, function, dtype, mode)
    return with_modifiers(function, modifiers), operands


def conversion(to: np.dtype, source: np.dtype, modifiers: set[str]) -> Operation:
    whole = [TO_WHOLE[mode] for mode in modifiers & TO_WHOLE.keys()]
    directed = list(modifiers & DIRECTED)

    def convert(x: Array) -> Array:
        x = whole[0](x) if whole else x
        if to.kind == "f":
            return narrow(x if source.kind == "f" else _with_room(x), to, directed[0]) if directed else x.astype(to)
        limits = np.iinfo(to)
        if source.kind == "f":
            x = x.astype(np.float64)
            result = np.where(x >= float(limits.max), limits.max, np.maximum(x, float(limits.min)).astype(to))
            top_bit = np.array(1 << (limits.bits - 1), f"u{to.itemsize}").view(to)
            return np.where(np.isnan(x), top_bit if 8 in (to.itemsize, source.itemsize) else 0, result)
        if "sat" in modifiers:
            x = np.minimum(np.maximum(x, max(limits.min, np.iinfo(source).min)), min(limits.max, np.iinfo(source).max))
        return x.astype(to)

    return with_modifiers(convert, modifiers)
