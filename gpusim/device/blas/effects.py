"""What a cuBLAS call does to the simulated device's memory."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ...array_kinds import View, is_array
from ...heap import Allocation
from ...spans import Spans
from ..queues import Accesses, StreamAccess
from .routine import LIMITED_BY_ARITHMETIC, BlasCall


def compute(call: BlasCall, placed: Mapping[str, View]) -> bool:
    """Returns whether a repeat of it may be skipped: it is slow, and did nothing but write its arrays."""
    call.with_scipy({name: array.contents.ravel() for name, array in placed.items()})
    for name, array in placed.items():
        if name not in call.read_only and array.allocation.written is not None:
            flags, mask = _flags(call, name, array)
            np.copyto(flags, _all_written(array), where=mask)
    return bool(LIMITED_BY_ARITHMETIC.search(call.name)) and call.on_host.keys() <= {"alpha", "beta"}


def _flags(call: BlasCall, name: str, array: View) -> tuple[np.ndarray, Any]:
    """The record of which bytes are written, with an item for each element of the layout; and which are used."""
    assert array.allocation.written is not None
    flags = array.allocation.written[array.offset :][: array.nbytes].view(_all_written(array).dtype)
    mask = call.layouts[name.partition("[")[0]].mask
    return call.elements_used(name, flags), mask() if mask else True


def _all_written(array: View) -> np.ndarray:
    return np.ones(array.itemsize, bool).view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def accesses_of(call: BlasCall) -> Accesses:
    accesses = []
    for name, array in call.arrays.items():
        is_ignored = name in call.read_only and not call.is_read(name)
        if not is_ignored and (used := call.elements_used(name, array.contents)).size:
            spans = Spans.under(used[..., ::-1] if used.strides[-1] < 0 else used, array.allocation.data)
            accesses.append(
                (array.allocation, StreamAccess("read" if name in call.read_only else "write", spans, name))
            )
    return accesses


def reach_of(call: BlasCall, accesses: Accesses) -> tuple[set[Allocation], set[Allocation]]:
    """What it reads, and what it writes. With a beta of 0, the old result is not read."""
    reads = {allocation for allocation, access in accesses if access.kind == "read" or call.is_read(access.name)}
    return reads, {allocation for allocation, access in accesses if access.kind == "write"}


def identity(call: BlasCall) -> Hashable:
    numbers = [value for value in call.given.values() if not is_array(value)]
    modes = call.settings and call.settings.modes
    return call.name, repr((numbers, modes)), tuple(array.data.ptr for array in call.arrays.values())


def unwritten(call: BlasCall) -> Iterator[str]:
    """A sentence for each input that holds garbage."""
    for name, array in call.arrays.items() if call.settings else ():
        array.allocation.notice_the_hosts_writes()
        if array.allocation.written is None or not call.is_read(name):
            continue
        flags, mask = _flags(call, name, array)
        if (flags != _all_written(array)).any(where=mask):
            cure = "Was all of it copied in?"
            if call.operand(name).factor == "beta" and "geam" not in call.name:
                cure = "It adds beta times the old result to the new one. Pass a beta of 0, or fill the array first."
            yield f"cuBLAS reads elements of {name} that nothing has written. {cure}"
