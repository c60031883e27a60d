"""What a result should be, and how far rounding can take it from that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .readable import unwrapped

EPSILON = float(np.finfo(np.float32).eps)
Reference = Callable[..., np.ndarray]


def _widened(inputs: list[Any]) -> list[Any]:
    """Floats become float64. Integers stay integers, for indexing and for bits, and short ones get room for sums."""

    def widened(x: np.ndarray) -> np.ndarray:
        is_short = x.dtype.kind in "iu" and x.itemsize < 4
        return x.astype(np.int64 if is_short else x.dtype if x.dtype.kind in "biu" else np.float64)

    return [widened(x) if isinstance(x, np.ndarray) else x for x in unwrapped(inputs)]


def expected_from(reference: Reference, inputs: list[Any]) -> np.ndarray:
    return np.atleast_1d(reference(*_widened(inputs)))


def allowed_error(
    reference: Reference, magnitudes: Reference | None, terms: int, inputs: list[Any], expected: np.ndarray
) -> Any:
    if expected.dtype.kind != "f":
        return 0
    # Rounding errors grow like a random walk, on the scale of the terms rather than of their sum.
    positive = (x if isinstance(x, str) else abs(x) for x in _widened(inputs))
    scale = np.maximum((magnitudes or reference)(*positive), abs(expected))
    if not magnitudes:
        scale = np.maximum(scale, _sensitivity(reference, inputs, expected))
    return 4 * EPSILON * np.sqrt(terms) * scale


def _sensitivity(reference: Reference, inputs: list[Any], expected: np.ndarray) -> np.ndarray:
    """How far half a rounding of the inputs moves each result, in roundings. It shows terms that cancel."""
    rng, moved, exact = np.random.default_rng(0), np.zeros(expected.shape), _widened(inputs)
    for _ in range(8):
        shaken = [
            x * (1 + EPSILON * rng.uniform(-0.5, 0.5, np.shape(x))) if np.asarray(given).dtype.kind == "f" else x
            for given, x in zip(inputs, exact, strict=True)
        ]
        moved = np.fmax(moved, abs(reference(*shaken) - expected))
    # A reference that jumps, as at a threshold, must not excuse any result at all.
    return np.minimum(moved / EPSILON, 1000 * abs(expected).max(initial=1))
