"""A call that has met the contract, to be made again with other arrays and factors of the same signature."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from gpusim.device.blas import Operand

from .handle import Handle

FACTORS = (float, np.float16, np.float32, np.float64)  # the types of alpha and beta whose value a fast path may change
NUMBERS = (int, complex, np.number)  # of any other, the value is part of the call's signature


def signature_of(arguments: Sequence[Any], array: type[Any]) -> tuple[Any, ...]:
    """All that the contract looks at, other than addresses and factors. Every call pays for this one pass."""
    return tuple(
        [
            a
            if (kind := type(a)) is int
            else kind
            if kind in FACTORS
            else (a.dtype, a.shape, a.strides)
            if isinstance(a, array)
            else (kind, a if isinstance(a, NUMBERS) else None)
            for a in arguments
        ]
    )


class FastCall:
    """`given` and the positions here leave out the handle. `on_host` has an array of one element for each scalar."""

    def __init__(self, name: str, given: dict[str, Any], operands: dict[str, Operand], on_host: dict[str, Any]) -> None:
        self._name, self._on_host, self._result = name, on_host, on_host.get("result")
        self._values = [on_host[name].ctypes.data if name in on_host else value for name, value in given.items()]
        at = {name: position for position, name in enumerate(given)}
        self._factors = [
            (at[name], held, float(np.finfo(held.dtype).max))
            for name, held in on_host.items()
            if type(given[name]) in FACTORS
        ]
        arrays = [name for name in operands if name not in on_host]
        self._arrays = [at[name] for name in arrays]
        self._neighbours = [
            (at[one], at[other], given[one].nbytes, given[other].nbytes)
            for one, other in combinations(arrays, 2)
            if operands[one].written or operands[other].written
        ]
        self._overlaps = self._place(list(given.values()))

    def _place(self, arguments: Sequence[Any]) -> list[int | None]:
        """Takes the arrays' addresses. The contract cares about those just where they overlap, so it returns how."""
        values = self._values
        for position in self._arrays:
            values[position] = arguments[position].data.ptr
        return [
            distance if -other_bytes < (distance := values[other] - values[one]) < one_bytes else None
            for one, other, one_bytes, other_bytes in self._neighbours
        ]

    def __call__(self, handle: Handle, arguments: Sequence[Any]) -> tuple[Any] | None:
        """The routine's result in a tuple, or None if the call must be checked in full."""
        for position, held, largest in self._factors:
            if not abs(factor := float(arguments[position])) <= largest:
                return None
            held[0] = factor
        if self._place(arguments) != self._overlaps:
            return None
        handle.call(self._name, *self._values)
        return (None if self._result is None else self._result.item(),)
