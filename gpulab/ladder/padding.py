"""Copies around a product, for a rung that needs its matrices padded, aligned, or of another type."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import backend
from .launchers import C_TYPES, Product, instance

THREADS, SHARE = 256, 2048  # of a block of resize.cu, and the elements that it writes


class Copy(NamedTuple):
    old: tuple[int, int]
    new: tuple[int, int]


def with_copied_inputs(product: Product, of_a: Copy | None, of_b: Copy | None, old: np.dtype, new: np.dtype) -> Product:
    resize, allocate = _resizing(of_a, of_b, old, new), backend().allocate

    def with_copies(a: Any, b: Any, c: Any) -> None:
        new_a, new_b = allocate(of_a.new, new) if of_a else None, allocate(of_b.new, new) if of_b else None
        resize(a if of_a else None, new_a, b if of_b else None, new_b)
        product(new_a if of_a else a, new_b if of_b else b, c)

    return with_copies


def with_copied_result(product: Product, of_c: Copy, old: np.dtype, new: np.dtype) -> Product:
    resize, allocate = _resizing(Copy(of_c.new, of_c.old), None, new, old), backend().allocate

    def with_copy(a: Any, b: Any, c: Any) -> None:
        product(a, b, new_c := allocate(of_c.new, new))
        resize(new_c, c, None, None)

    return with_copy


def _resizing(first: Copy | None, second: Copy | None, old: np.dtype, new: np.dtype) -> Callable[..., None]:
    copies = [copy or Copy((0, 0), (0, 0)) for copy in (first, second)]
    sizes = [size for copy in copies for size in (*copy.old, math.prod(copy.new), copy.new[1])]
    blocks = sum(-(-math.prod(copy.new) // SHARE) for copy in copies)
    launch = instance("resize", f"resize<{C_TYPES[old.name]}, {C_TYPES[new.name]}>")[
        blocks, THREADS
    ].for_one_signature()
    return lambda *matrices: launch(*matrices, *sizes)
