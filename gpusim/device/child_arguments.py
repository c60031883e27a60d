"""Turns the bytes with which a kernel launches another into that kernel and its arguments."""

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..array_kinds import View
from ..compile import Struct
from ..errors import Refused
from ..heap import Heap, base_of, whole_elements
from ..interpreter import Program
from ..interpreter.device_runtime import ChildLaunch
from ..ptx import PointerSource
from ..ptx.runtime_library import PARAMETER_BUFFER

if TYPE_CHECKING:
    from .execution import Execution

NO_KERNEL = "The pointer that it launches leads to no kernel. A kernel's address must be taken on the device."
OWNERS = {"local": "thread", "shared": "block"}

_escaping: WeakKeyDictionary[Program, dict[int, str]] = WeakKeyDictionary()


def launcher_of(parent: "Execution") -> Any:
    """Its kernel. Only one of a built module can be compiled so that it launches, and it knows the module's others."""
    return parent.launch.code


def kernel_and_values(parent: "Execution", work: ChildLaunch) -> tuple[Any, dict[str, Struct]]:
    """Raises Refused."""
    if (kernel := launcher_of(parent).kernel_at(work.kernel)) is None:
        raise Refused("launch", NO_KERNEL)
    return kernel, kernel.values_in(work.parameters, partial(_array_at, parent.heap))


def _array_at(heap: Heap, address: int, dtype: np.dtype | None) -> View | None:
    allocation = heap.find(address)
    if not allocation or not 0 <= (start := address - allocation.address) < allocation.data.size:
        return None
    rest = allocation.data[start:]
    return View(None, allocation, rest if dtype is None or start % dtype.itemsize else whole_elements(rest, dtype))


def check_pointers(parent: "Execution", values: dict[str, Struct]) -> None:
    """Raises Refused if one leads to memory that the parent's thread or block has to itself."""
    if parent.program not in _escaping:
        _escaping[parent.program] = _may_escape(parent.program)
    for name, value in values.items() if (private := _escaping[parent.program]) else ():
        for word in (piece for piece in value.pieces if isinstance(piece, bytes) and len(piece) == 8):
            if space := private.get(base_of(int.from_bytes(word, "little"))):
                raise Refused(
                    "argument",
                    f"The child's argument {name} holds a pointer to {space} memory, which belongs to the parent's "
                    f"{OWNERS[space]} alone. Pass the values themselves, or put them in global memory.",
                )


def _may_escape(program: Program) -> dict[int, str]:
    """The spaces, by address, of the private variables whose addresses may be stored among a child's parameters.
    A number can look like any address, so the bytes alone prove nothing."""
    pointers, stored = program.decoder.pointers, set[PointerSource]()
    for store in (instruction for instruction in program.code if instruction.op == "st"):
        if any(source.name.startswith(PARAMETER_BUFFER) for source in pointers.sources(store.operands[0])):
            stored |= pointers.sources(store.operands[1])
    private = (v for v in program.layout.variables if v.space in OWNERS and PointerSource(v.name) in stored)
    return {program.layout.addresses[variable.name]: variable.space for variable in private}
