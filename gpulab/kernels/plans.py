"""How one shape is multiplied by one method: the copies that the method needs, and its launches."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .. import cublas
from ..core import LIMITS, KernelError, Refused, backend, launcher
from ..sim import Finding
from .launches import C_TYPES, Job, Product, instance
from .maps import padded
from .rungs import Rung

MAX_INDEX = 2**31 - 2**16  # the kernels index with int, and a ragged block looks a little past the edge

_handle = cache(cublas.Handle)


class Matrices(NamedTuple):
    """What a plan must know of A, B and C."""

    m: int
    n: int
    k: int
    dtype: np.dtype
    aligned: tuple[bool, ...]  # whether each starts at a multiple of 16 bytes
    are_held: bool  # whether all lie, in one piece, in the memory of the backend that launches


def by_cublas(matrices: Matrices) -> Product:
    m, n, k = matrices[:3]
    half, start = cublas.R_16F, (_handle(), cublas.OP_N, cublas.OP_N, n, m, k, 1.0)

    def product(a: Any, b: Any, c: Any) -> None:
        if matrices.dtype == np.float32:
            cublas.sgemm(*start, b, n, a, k, 0.0, c, n)
        else:
            cublas.gemm_ex(*start, b, half, n, a, half, k, 0.0, c, half, n, cublas.COMPUTE_32F, cublas.GEMM_DEFAULT)

    def in_rows(*given: Any) -> None:
        a, b, c = (np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in given)
        product(a, b, c)
        if c is not given[2]:
            given[2][...] = c

    return product if matrices.are_held else in_rows


def by_rung(chosen: Rung, matrices: Matrices) -> Product:
    chosen._require_card()
    (m, n, k), needs = matrices[:3], chosen._needs
    wide_n, wide_k, dtype = needs.row_length(n), needs.row_length(k), np.dtype(needs.dtype)
    if wide_n * wide_k > MAX_INDEX:
        raise ValueError(f"b has {k * n:,} elements, and {chosen} takes at most {MAX_INDEX:,}, padding included.")
    given, parts = ((m, k), (k, n), (m, n)), chosen._parts_for(k)
    # The kernel's own N and K. Layers are written with guards, so a split of K needs no padded C.
    n, k = n if needs.takes_maps and parts > 1 else wide_n, k if needs.takes_maps else wide_k
    shapes = (m, wide_k), (k, wide_n), (m, n)
    product = _in_bands(chosen, Job(m, n, k, parts, dtype))
    if chosen._for_hopper and not matrices.are_held:
        product = partial(_staged, product, chosen._method)
    are_suited = [
        (shape, dtype) == (old_shape, matrices.dtype) and (is_aligned or not needs.aligned)
        for shape, old_shape, is_aligned in zip(shapes, given, matrices.aligned, strict=True)
    ]
    if all(are_suited):
        return product
    copy_a, copy_b = (_resizing(given[i], matrices.dtype, shapes[i], dtype) for i in (0, 1))
    copy_c, allocate = _resizing(shapes[2], dtype, given[2], matrices.dtype), backend().allocate

    def with_copies(a: Any, b: Any, c: Any) -> None:
        if not are_suited[0]:
            copy_a(a, a := allocate(shapes[0], dtype))
        if not are_suited[1]:
            copy_b(b, b := allocate(shapes[1], dtype))
        product(a, b, new_c := c if are_suited[2] else allocate(shapes[2], dtype))
        if new_c is not c:
            copy_c(new_c, c)

    return with_copies


def _in_bands(chosen: Rung, job: Job) -> Product:
    """A very tall product takes several launches."""
    built, prepare = chosen._compiled, chosen._needs.prepare
    band = min(built.rows * LIMITS["grid"][1], MAX_INDEX // padded(max(job.n, job.k)))
    if job.m <= band:
        return prepare(built, job)
    band -= band % 8 if band > 8 else 0  # so that each is as well aligned as the first
    bands = [(top, prepare(built, job._replace(m=min(band, job.m - top)))) for top in range(0, job.m, band)]

    def product(a: Any, b: Any, c: Any) -> None:
        for top, part in bands:
            part(a[top : top + band], b, c[top : top + band])

    return product


def _staged(product: Product, name: str, a: Any, b: Any, c: Any) -> None:
    """A map holds an address, so NumPy arrays must reach the card before it is made."""
    try:
        with launcher().staged({"a": a, "b": b, "c": c}, lambda name: name != "c") as placed:
            product(*placed.values())
    except Refused as refusal:
        raise KernelError([Finding(refusal.kind, None, str(refusal), kernel=name)]) from None


def _resizing(old: tuple[int, int], old_type: np.dtype, new: tuple[int, int], new_type: np.dtype) -> Any:
    """What copies a matrix into one of another shape or type."""
    resize = instance("resize", f"resize<{C_TYPES[old_type.name]}, {C_TYPES[new_type.name]}>")
    band = min(MAX_INDEX // max(old[1], new[1]), max(old[0], new[0]))
    launch, size = resize[-(-min(band, new[0]) * new[1] // 1024), 256].for_one_form(), new[0] * new[1]

    def copy_bands(source: Any, target: Any) -> None:
        for top in range(0, new[0], band):
            part, copy = source[top : top + band], target[top : top + band]
            launch(part, copy, *part.shape, new[1], copy.size)

    if band < max(old[0], new[0]):
        return copy_bands
    return lambda source, target: launch(source, target, *old, new[1], size)
