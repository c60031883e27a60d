"""Calls a routine with the arguments of the C API, in which each array is an address."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...array_kinds import peek
from . import constants
from .contract import Call, CublasError, Settings, integer, is_integer
from .routine import SCALARS, BlasCall, Routine

# The library lets a type of data name the arithmetic, as its older versions did.
COMPUTE_TYPES = {constants.R_16F: constants.COMPUTE_16F, constants.R_32I: constants.COMPUTE_32I}
COMPUTE_TYPES |= dict.fromkeys((constants.R_32F, constants.C_32F), constants.COMPUTE_32F)
COMPUTE_TYPES |= dict.fromkeys((constants.R_64F, constants.C_64F), constants.COMPUTE_64F)


class Pointees(Protocol):
    def on_device(self, name: str, address: int, dtype: np.dtype) -> Any:
        """A device array from there to the end of its allocation."""

    def from_host(self, name: str, address: int, dtype: np.dtype, count: int) -> np.ndarray: ...

    def to_host(self, address: int, values: np.ndarray) -> None: ...


def call_with_pointers(
    run: Callable[[BlasCall], None],
    routine: Routine,
    settings: Settings | None,
    given: dict[str, Any],
    memory: Pointees,
    **options: Any,
) -> None:
    """A stream is an object already, and each array is an address. `options` are those of any work."""
    routine = routine.in_mode(settings)
    if given.get("compute_type") in COMPUTE_TYPES:
        given = given | {"compute_type": COMPUTE_TYPES[given["compute_type"]]}
    for parameter in filter(is_integer, given.keys() - routine.operands.keys()):
        integer(parameter, given[parameter], routine.signed)
    call, values = Call(**given, **routine.fixed, dtype=routine.dtype), dict(given)
    if "elem_size" in given:
        call.dtype = np.dtype(f"V{given['elem_size']}")
    else:
        routine.rule(call)
    scalars_on_host = not (settings and settings.has_scalars_on_device)
    for parameter, operand in routine.operands.items():
        address, dtype = given[parameter], np.dtype(operand.dtype(call))
        if not address:
            values[parameter] = None
        elif parameter in SCALARS and scalars_on_host:
            value = memory.from_host(parameter, address, dtype, 1)[0].item()
            values[parameter] = None if parameter == "result" else value
        elif operand.on_host:
            values[parameter] = memory.from_host(parameter, address, dtype, operand.layout(call).span)
        elif operand.pointers:
            table = peek(memory.on_device(parameter, address, np.dtype(np.uint64)))[: call.batch_size].tolist()
            values[parameter] = [memory.on_device(f"{parameter}[{n}]", each, dtype) for n, each in enumerate(table)]
        else:
            values[parameter] = memory.on_device(parameter, address, dtype)
    vars(call).update(values)
    for parameter, operand in routine.operands.items():
        if not given[parameter] and not operand.optional(call) and operand.layout(call).span:
            raise CublasError(f"{parameter} is a null pointer.")
    run(checked := routine.checked(dict(values), settings, **options))
    if (result := checked.result) is not None:
        memory.to_host(given["result"], np.array([result], routine.operands["result"].dtype(call)))
    for parameter, operand in routine.operands.items():
        if operand.on_host and operand.written and given[parameter]:
            memory.to_host(given[parameter], values[parameter])
