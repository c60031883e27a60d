"""What a cuBLAS call touches, and how long it would take."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from gpulab.core import BlasCall

from ..cost import Card, Step, copy_step, device_copy_step, product_step
from ..heap import Allocation
from ..spans import Spans
from ..views import SimArray
from .queues import Touch

Touches = list[tuple[Allocation, Touch]]
LIMITED_BY_ARITHMETIC = ("gemm", "trsm", "getr")


def touches_of(call: BlasCall) -> Touches:
    touches = []
    for name, array in call.arrays.items():
        if (used := call.elements_used(name, array._values)).size:
            spans = Spans.under(used[::-1] if used.strides[0] < 0 else used, array._allocation.data)
            touches.append((array._allocation, Touch("read" if name in call.read_only else "write", spans, name)))
    return touches


def reach_of(call: BlasCall, touches: Touches) -> tuple[set[Allocation], set[Allocation]]:
    """What it reads, and what it writes. With a beta of 0, the old result is not read."""
    ignores_result = isinstance(beta := call.as_given.get("beta"), float | complex) and not beta
    reads = {allocation for allocation, touch in touches if touch.kind == "read" or not ignores_result}
    return reads, {allocation for allocation, touch in touches if touch.kind == "write"}


def identity(call: BlasCall) -> Hashable:
    numbers = [value for value in call.as_given.values() if not isinstance(value, SimArray | np.ndarray)]
    return call.name, repr(numbers), tuple(array.data.ptr for array in call.arrays.values())


def unwritten(call: BlasCall, touches: Touches) -> Iterator[str]:
    """A sentence for each input that holds garbage."""
    for allocation, touch in touches if call.bytes_copied is None else ():
        flags, spans = allocation.written, zip(*touch.spans, strict=True)
        if touch.kind == "read" and flags is not None and not all(flags[start:end].all() for start, end in spans):
            yield f"cuBLAS reads elements of {touch.name} that nothing has written. Was all of it copied in?"


def step_of(call: BlasCall, touches: Touches, card: Card, is_first: bool) -> Step:
    if call.bytes_copied is not None:
        return copy_step(card, call.bytes_copied, call.name.startswith("set"))
    if call.product:
        return product_step(card, call.name, *call.product, is_first)
    if any(family in call.name for family in LIMITED_BY_ARITHMETIC):
        return Step(f"cuBLAS {call.name}", math.nan, "The model cannot see cuBLAS's code.")
    seconds = device_copy_step(card, sum(touch.spans.size for _, touch in touches) // 2, is_first).seconds
    return Step(f"cuBLAS {call.name}", seconds, "", ("It is taken to need just the time to move its operands once.",))
