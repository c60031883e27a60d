"""How one shape is multiplied by one method: the copies that the method needs, and its launches."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpusim.device import staged
from gpusim.errors import KernelError, Refused
from gpusim.findings import Finding
from gpusim.limits import LIMITS

from .. import cublas
from ..core import launcher
from .launchers import Job, Product
from .maps import padded
from .padding import Copy, with_copied_inputs, with_copied_result
from .rungs import Rung
from .sources import LIBRARY

MAX_INDEX = 2**31 - 2**16  # the kernels index with int, and a ragged block looks a little past the edge


@cache
def _handle() -> cublas.Handle:
    (handle := cublas.Handle()).settings.library = LIBRARY
    return handle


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
    given, shapes, dtype = ((m, k), (k, n), (m, n)), needs.shapes(m, n, k), np.dtype(needs.dtype)
    if needs.row_length(n) * needs.row_length(k) > MAX_INDEX:
        raise ValueError(f"b has {k * n:,} elements, and {chosen} takes at most {MAX_INDEX:,}, padding included.")
    _, (kernels_k, _), (_, kernels_n) = shapes
    product = _in_bands(chosen, Job(m, kernels_n, kernels_k, chosen._parts_for(k), dtype))
    if chosen._for_hopper and not matrices.are_held:
        product = partial(_staged, product, chosen._method)
    copy_a, copy_b, copy_c = (
        Copy(old, new) if (new, dtype) != (old, matrices.dtype) or (needs.aligned and not is_aligned) else None
        for old, new, is_aligned in zip(given, shapes, matrices.aligned, strict=True)
    )
    if copy_c:
        product = with_copied_result(product, copy_c, matrices.dtype, dtype)
    return with_copied_inputs(product, copy_a, copy_b, matrices.dtype, dtype) if copy_a or copy_b else product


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
        with staged(launcher(), {"a": a, "b": b, "c": c}, lambda name: name != "c") as placed:
            product(*placed.values())
    except Refused as refusal:
        raise KernelError([Finding(refusal.kind, None, str(refusal), kernel=name)]) from None
