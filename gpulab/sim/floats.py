"""Floating-point arithmetic and conversion, rounded as PTX says."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray
Operation = Callable[..., Any]
DIRECTED = {"rz", "rm", "rp"}
TO_WHOLE: dict[str, Operation] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: Array) -> tuple[Array, Array]:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def _fma64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """a * b + c and what rounding lost. The math library's range reductions need the exact product."""
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    total, lost = _two_sum(product, c)
    lost = lost + (((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)
    result = np.where(np.isfinite(lost) & (lost != 0), total + lost, total)
    return result, (total - result) + lost


def fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return _fma64(a, b, c)[0]
    return (np.multiply(a, b, dtype=np.float64) + c).astype(a.dtype)


def _nudge(nearest: Array, lost: Array, mode: str) -> Array:
    """Turn a result rounded to nearest into one rounded in a direction."""
    down = (lost < 0) & (mode == "rm" or (mode == "rz" and nearest > 0))
    up = (lost > 0) & (mode == "rp" or (mode == "rz" and nearest < 0))
    return np.nextafter(nearest, np.where(down, -np.inf, np.where(up, np.inf, nearest)).astype(nearest.dtype))


def _narrow(exact: Array, dtype: np.dtype, mode: str) -> Array:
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
            return _narrow(function(*(x.astype(np.longdouble) for x in operands)), dtype, mode)
        wide, lost = _fma64(*AS_FMA[op](*(x.astype(np.float64) for x in operands)))
        nearest = wide.astype(dtype)
        return _nudge(nearest, (wide - nearest) + lost, mode)

    return rounded


def flush(x: Array) -> Array:
    """Subnormal float32 values become zero."""
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, x * 0, x) if x.dtype == np.float32 else x


def with_modifiers(function: Operation, modifiers: set[str]) -> Operation:
    if not modifiers & {"ftz", "sat"}:
        return function

    def modified(*operands: Array) -> Array:
        result = flush(function(*map(flush, operands))) if "ftz" in modifiers else function(*operands)
        return np.fmin(np.fmax(result, 0), 1) if "sat" in modifiers and result.dtype.kind == "f" else result

    return modified


# name: (function, operands, floating-point operations that it counts as)
OPERATIONS: dict[str, tuple[Operation, int, int]] = {
    "add": (np.add, 2, 1),
    "sub": (np.subtract, 2, 1),
    "mul": (np.multiply, 2, 1),
    "fma": (fma, 3, 2),
    "div": (np.divide, 2, 1),
    "rcp": (np.reciprocal, 1, 1),
    "sqrt": (np.sqrt, 1, 1),
    "rsqrt": (lambda a: 1 / np.sqrt(a), 1, 1),
    "sin": (np.sin, 1, 1),
    "cos": (np.cos, 1, 1),
    "tanh": (np.tanh, 1, 1),
    "lg2": (np.log2, 1, 1),
    "ex2": (np.exp2, 1, 1),
    "abs": (np.abs, 1, 0),
    "neg": (np.negative, 1, 0),
    "min": (np.fmin, 2, 0),
    "max": (np.fmax, 2, 0),
    "copysign": (lambda sign, magnitude: np.copysign(magnitude, sign), 2, 0),
}


def operation(op: str, dtype: np.dtype, modifiers: set[str]) -> tuple[Operation, int]:
    function, operands, _ = OPERATIONS[op]
    if "NaN" in modifiers:
        function = {"min": np.minimum, "max": np.maximum}[op]
    for mode in modifiers & DIRECTED:
        function = _directed(op, function, dtype, mode)
    return with_modifiers(function, modifiers), operands


def conversion(to: np.dtype, source: np.dtype, modifiers: set[str]) -> Operation:
    whole = [TO_WHOLE[mode] for mode in modifiers & TO_WHOLE.keys()]
    directed = list(modifiers & DIRECTED)

    def convert(x: Array) -> Array:
        x = whole[0](x) if whole else x
        if to.kind == "f":
            return _narrow(x.astype(np.longdouble), to, directed[0]) if directed else x.astype(to)
        limits = np.iinfo(to)
        if source.kind == "f":
            x = x.astype(np.float64)
            result = np.maximum(x, limits.min).astype(to)
            result[x >= limits.max] = limits.max
            top_bit = np.array(1 << (limits.bits - 1), f"u{to.itemsize}").view(to)
            result[np.isnan(x)] = top_bit if 8 in (to.itemsize, source.itemsize) else 0
            return result
        if "sat" in modifiers:
            x = np.clip(x, max(limits.min, np.iinfo(source).min), min(limits.max, np.iinfo(source).max))
        return x.astype(to)

    return with_modifiers(convert, modifiers)
