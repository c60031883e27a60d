"""The simulator's stand-in for CuPy's arrays."""

import math
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .errors import NeedsGpu
from .events import note
from .heap import Allocation

# The backend that `using` has put in the usual one's place. It is kept here, since the arrays must see it too.
forced_backend: ContextVar[Any] = ContextVar("forced_backend", default=None)
CONSTANT_BYTES = 2**16  # the size of constant memory
INTO_VARIABLE = "into a variable: "  # how that event starts. The bytes that the host gave follow, in hex
ADVICE = {
    "T": " To transpose, index the other way round, or give cuBLAS OP_T.",
    "copy": " To copy it on the device, use a kernel or cublas.scopy.",
    "copy_to_host": " To copy it to the host, use .get(), as in CuPy.",
}


class NoSuchAttribute(NeedsGpu, AttributeError):
    pass


class Pointer(NamedTuple):
    ptr: int


class SimArray:
    """An array in the simulator's device memory. As on a GPU, the host sees its values only through a copy."""

    def __init__(self, owner: Any, allocation: Allocation, values: np.ndarray) -> None:
        """`owner` is the backend whose heap holds the allocation, and `values` is a view of the allocation's bytes."""
        self._owner, self._allocation, self._values = owner, allocation, values
        self._start = values.ctypes.data - allocation.data.ctypes.data if values.size else 0
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.itemsize, self.nbytes = values.size, values.itemsize, values.nbytes
        self.data = Pointer(allocation.address + self._start)

    @property
    def _backend(self) -> Any:
        forced = forced_backend.get()
        return forced if forced is not None and forced.holds(self) else self._owner

    def _viewing(self, values: np.ndarray) -> "SimArray":
        return type(self)(self._owner, self._allocation, values)

    @classmethod
    def over(cls, array: "SimArray") -> "SimArray":
        """The same memory, as this kind of array."""
        return cls(array._owner, array._allocation, array._values)

    def get(self) -> np.ndarray:
        return self._backend.copy_to_host(self)

    def set(self, values: np.ndarray) -> None:
        if not isinstance(values, np.ndarray) or values.dtype != self.dtype:
            given = getattr(values, "dtype", None) if isinstance(values, np.ndarray) else type(values).__name__
            raise TypeError(f"set() takes a NumPy array of {self.dtype}, not {given}.")
        if values.shape != self.shape:
            raise ValueError(f"set() takes an array of shape {self.shape}, not {values.shape}.")
        self._backend.copy_to_device(self, values)

    def fill(self, value: Any) -> None:
        self._backend.fill(self, value)

    def view(self, dtype: DTypeLike) -> "SimArray":
        return self._viewing(self._values.view(dtype))

    def reshape(self, *shape: Any) -> "SimArray":
        return self._viewing(self._values.reshape(*shape))

    def ravel(self) -> "SimArray":
        return self.reshape(-1)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> "SimArray":
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, int | np.integer | slice) or part is ... for part in parts):
            view = self._values[parts if ... in parts else (*parts, ...)]
            if view.flags.c_contiguous:
                return self._viewing(view)
        raise NeedsGpu(
            "This slice is not contiguous, so no kernel or cuBLAS call can use it, and just making it needs a GPU. "
            "Pass the whole array, or array.ravel()[first:], with the length of its rows (the leading dimension)."
        )

    def __repr__(self) -> str:
        return f"<device array {self.shape} of {self.dtype}: .get() copies it to the host>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets memory, and an address, of its own."""
        return self._owner.to_device, (self._values,)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("NumPy cannot see device memory. Copy the array to the host with .get() first.")

    def __getattr__(self, name: str) -> NoReturn:
        raise NoSuchAttribute(
            f".{name} needs a GPU. The simulator's arrays offer shape, dtype, size, get, set, fill, view, reshape "
            "and contiguous slices." + ADVICE.get(name, "")
        )

    def _compute(self, *args: Any) -> NoReturn:
        raise NeedsGpu(
            "This array is in device memory, so host code cannot compute with it (CuPy can, but that needs a GPU). "
            "Launch a kernel, or use .fill(value), .set(array) or .get()."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _compute
    __floordiv__ = __mod__ = __pow__ = __matmul__ = __rmatmul__ = __neg__ = __abs__ = __setitem__ = _compute
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __float__ = __int__ = __bool__ = _compute
    __hash__ = object.__hash__


class ReadableArray(SimArray):
    """An exercise's input that the answer may know, as it knows a shape. No backend hears that it was read."""

    def get(self) -> np.ndarray:
        return self._values.copy()


class FromDevice(np.ndarray):
    """The values of a copy that stays on the device. A tape notes their `source`, and not what they now are."""

    source: SimArray


class SimVariable(SimArray):
    """A `__constant__` or `__device__` variable. It also takes device arrays, and while it is flat, any shape."""

    def set(self, values: Any) -> None:
        values = _within_reach(values)
        if isinstance(values, np.ndarray | SimArray):
            values = fitted(values, self)
        if isinstance(values, SimArray):
            source, values = values, values._values.view(FromDevice)
            values.source = source
        elif type(values) is np.ndarray and values.nbytes <= CONSTANT_BYTES:
            note(INTO_VARIABLE + values.tobytes().hex(), values.nbytes)
        super().set(values)

    def __setitem__(self, index: Any, values: Any) -> None:  # type: ignore[override]
        target, values = self[index], _within_reach(values)
        if not isinstance(values, SimArray):
            values = np.asarray(values, self.dtype)
            if not is_same_but_flat(values.shape, target.shape):
                values = np.broadcast_to(values, target.shape)
        target.set(values)


def _within_reach(values: Any) -> Any:
    """A check starts on the simulator, though an answer's own arrays may be on a GPU."""
    return values.get() if hasattr(values, "__cuda_array_interface__") else values


def is_same_but_flat(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return math.prod(shape) == math.prod(other) and 1 in (len(shape), len(other))


def fitted(values: Any, variable: Any) -> Any:
    """An array of any kind, in the shape of the variable that it is to fill."""
    if values.dtype != variable.dtype:
        raise TypeError(
            f"The variable is taken to hold {variable.dtype}, and these values are {values.dtype}. "
            "Convert them, or name the variable's own type, as in k.variable(name, np.int32)."
        )
    if values.shape != variable.shape and not is_same_but_flat(values.shape, variable.shape):
        advice = f" To fill the start of a flat one, use variable[:{values.size}]." * (values.size < variable.size)
        raise ValueError(f"Values of shape {values.shape} do not fit a variable of shape {variable.shape}.{advice}")
    return values.reshape(variable.shape)
