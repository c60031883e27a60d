"""What a backend does: it allocates, copies, launches, and runs a BLAS routine that it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from gpusim.array_kinds import is_array
from gpusim.compile import Code, Struct
from gpusim.errors import KernelError, NeedsGpu
from gpusim.findings import Finding
from gpusim.geometry import Geometry
from gpusim.interpreter import Run

from ..devices import Device
from ..fast_paths import Shortcuts
from ..traces import current_trace
from .staging import Staging


@dataclass
class Launch:
    code: Code
    geometry: Geometry
    values: dict[str, Any]  # by parameter, as `code.convert` gives them
    stream: Any = 0
    allowed_shared: int = 0
    allowed_findings: frozenset[str] = frozenset()

    @property
    def arrays(self) -> dict[str, Any]:
        """By name, those inside structs included."""
        found: dict[str, Any] = {}
        for name, value in self.values.items():
            found |= value.arrays if isinstance(value, Struct) else {name: value} if is_array(value) else {}
        return found


class BlasCall(Protocol):
    """A call whose arguments have been checked."""

    name: str
    stream: Any
    arrays: dict[str, Any]  # those that belong in device memory
    read_only: set[str]

    @property
    def as_given(self) -> dict[str, Any]:
        """Its arguments, with a handle's settings in place of the handle."""

    @property
    def product(self) -> tuple[str, tuple[int, int, int, int]] | None:
        """If it is a real matrix product at full precision: its type; and M, N, K and how many products."""

    @property
    def bytes_copied(self) -> int | None:
        """If it is a copy between host and device."""

    def with_cublas(self, placed: Mapping[str, Any]) -> None: ...

    def with_scipy(self, placed: Mapping[str, np.ndarray]) -> None: ...

    def elements_used(self, name: str, flat: np.ndarray) -> np.ndarray:
        """A view of the elements of one of its arrays that it uses."""


class Backend(ABC):
    """The code above a backend asks what it can do, and never which it is."""

    device: Device
    can_time = False  # a launch, by a GPU's clock
    can_trace = False  # that is, see every access
    has_libcublas = False
    shortcuts: Shortcuts | None = None  # where checking a call takes longer than the work may

    @abstractmethod
    def can_run(self, oldest: tuple[int, int], and_newer: bool = True) -> bool:
        """Whether it has the instructions of this compute capability. Some of those no newer card has."""

    def lack(self, oldest: tuple[int, int]) -> str:
        """Why it has not."""
        if capability := self.device.compute_capability:
            return "the {} has {}.{}".format(self.device.name, *capability)
        return "the simulator, which gpulab.trace() also uses, lacks them"

    @abstractmethod
    def holds(self, array: Any) -> bool:
        """Whether an array lies in its memory."""

    @abstractmethod
    def allocate(self, shape: Any, dtype: np.dtype) -> Any: ...

    @abstractmethod
    def empty(self, shape: Any, dtype: np.dtype) -> Any:
        """As `allocate`, filled with garbage that is easy to spot."""

    def to_device(self, values: np.ndarray) -> Any:
        array = self.allocate(values.shape, values.dtype)
        array.set(np.asarray(values, order="C"))
        return array

    def borrow(self, array: Any) -> Any:
        """A copy of the bytes of another backend's array."""
        return self.to_device(array.get().reshape(-1).view(np.uint8))

    def restorer(self, array: Any) -> Callable[[], None]:
        """A function that puts a whole array back as it is now."""
        return partial(array.__setitem__, ..., array.copy())

    @abstractmethod
    def variable(self, code: Code, name: str) -> Any:
        """The bytes of a `__device__` or `__constant__` variable, as an array."""

    @abstractmethod
    def launch(self, launch: Launch) -> Callable[[Any, Any], bool] | None:
        """Raises Refused if it must not start. It may return a shortcut, which takes the arguments and the stream."""

    def refuse(self, finding: Finding) -> None:
        """Tell of a launch that could not start."""
        if (trace := current_trace.get()) is None:
            raise KernelError([finding]) from None
        trace._add(Run(finding.kernel, Geometry((1, 1, 1), (1, 1, 1)), [finding], log=[]))

    @abstractmethod
    def run_blas(self, call: BlasCall) -> None: ...

    def in_stream(self, stream: Any) -> AbstractContextManager[Any]:
        """Makes a CuPy stream the current one, where there are streams."""
        return nullcontext()

    def times(self, call: Callable[[], Any], before: Callable[[], Any], cold: bool) -> Iterator[float]:
        """In seconds, for as many calls as are asked for. `before` runs ahead of each, and is not timed."""
        raise NeedsGpu(f"The {self.device.name} keeps no time.")

    @contextmanager
    def staged(self, arrays: Mapping[str, Any], is_read_only: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
        """The arrays in this backend's memory. Those that were elsewhere are copied in, and back if all goes well."""
        if all(map(self.holds, arrays.values())):
            yield dict(arrays)
            return
        staging = Staging(self, arrays, is_read_only)
        yield staging.placed
        staging.copy_back()
