"""What a launch needs from a kernel of either language."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...sim import Argument, Geometry, Label, Program, Site

SIMULATED_CAPABILITY = (8, 0)


class Simulated(NamedTuple):
    program: Program
    parameters: list[Argument | bytes]
    labels: dict[str, Label]


class Native(NamedTuple):
    launch: Callable[[Geometry, Any], None]  # the second argument is a CuPy stream
    static_shared_bytes: int
    max_threads: int
    prints: bool


class Resources(NamedTuple):
    """What the assembler gave a kernel."""

    registers: int  # for each thread
    local_bytes: int  # for each thread: spilled registers, and arrays that could not be kept in registers
    shared_bytes: int  # for each block


class Code(Protocol):
    name: str
    site: Site  # where the kernel is declared
    may_leave_unset: bool  # whether it declares a variable with no first value, and has not yet been cleared

    @property
    def parameter_names(self) -> Sequence[str]: ...

    @property
    def read_only(self) -> set[str]: ...

    @property
    def stub_line(self) -> int | None:
        """Where the placeholder is, while the kernel is an unsolved exercise."""

    def convert(self, position: int, value: Any) -> Any:
        """An array as it is, or a number in the parameter's type. Raises Refused."""

    def for_simulator(self, arguments: list[Any], optimise: bool) -> Simulated: ...

    def for_gpu(self, arguments: list[Any]) -> Native: ...

    def resources(self, capability: tuple[int, int]) -> Resources: ...

    def variable(self, name: str, dtype: np.dtype) -> Any: ...
