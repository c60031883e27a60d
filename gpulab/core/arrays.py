"""Arrays in device memory: CuPy's on a GPU, and a small stand-in on the simulator."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike, DTypeLike

from ..sim import mark_unwritten
from .devices import device
from .errors import NeedsGpu, Refused
from .events import note

MAX_SIMULATED_BYTES = 2**30
ADVICE = {
    "T": " To transpose, index the other way round, or give cuBLAS OP_T.",
    "copy": " To copy it on the device, use a kernel or cublas.scopy.",
    "copy_to_host": " To copy it to the host, use .get(), as in CuPy.",
}


class NoSuchAttribute(NeedsGpu, AttributeError):
    pass


class SimArray:
    """An array in the simulator's device memory. As on a GPU, the host sees its values only through a copy."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.itemsize, self.nbytes = values.size, values.itemsize, values.nbytes

    def get(self) -> np.ndarray:
        note("bytes_to_host", self.nbytes)
        return self._values.copy()

    def set(self, values: np.ndarray) -> None:
        if not isinstance(values, np.ndarray) or values.dtype != self.dtype:
            given = getattr(values, "dtype", None) if isinstance(values, np.ndarray) else type(values).__name__
            raise TypeError(f"set() takes a NumPy array of {self.dtype}, not {given}.")
        if values.shape != self.shape:
            raise ValueError(f"set() takes an array of shape {self.shape}, not {values.shape}.")
        note("bytes_to_device", self.nbytes)
        self._values[...] = values

    def fill(self, value: Any) -> None:
        self._values.fill(value)

    def reshape(self, *shape: Any) -> "SimArray":
        return SimArray(self._values.reshape(*shape))

    def ravel(self) -> "SimArray":
        return self.reshape(-1)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> "SimArray":
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, int | np.integer | slice) or part is ... for part in parts):
            view = self._values[parts if ... in parts else (*parts, ...)]
            if view.flags.c_contiguous:
                return SimArray(view)
        raise NeedsGpu(
            "This slice is not contiguous, so no kernel or cuBLAS call can use it, and just making it needs a GPU. "
            "Pass the whole array, or array.ravel()[first:], with the length of its rows (the leading dimension)."
        )

    def __repr__(self) -> str:
        return f"<device array {self.shape} of {self.dtype}: .get() copies it to the host>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("NumPy cannot see device memory. Copy the array to the host with .get() first.")

    def __getattr__(self, name: str) -> NoReturn:
        raise NoSuchAttribute(
            f".{name} needs a GPU. The simulator's arrays offer shape, dtype, size, get, set, fill, reshape "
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


def is_cupy(value: Any) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | SimArray) or is_cupy(value)


def unwrapped(array: Any) -> Any:
    """The NumPy array inside a simulator's array, which is no copy to the host. Any other array, as it is."""
    return array._values if isinstance(array, SimArray) else array


def to_host(value: Any) -> np.ndarray:
    return value.get() if isinstance(value, SimArray) or is_cupy(value) else np.asarray(value)


def allocate(shape: Any, dtype: DTypeLike) -> Any:
    """As `empty`, without the time that marking it takes."""
    if type(dtype).__module__.startswith("numba"):  # the float32 that kernels use
        dtype = str(dtype)
    if np.dtype(dtype).kind not in "biufcV" or not np.dtype(dtype).isnative:
        raise TypeError(f"A device array holds numbers in the machine's byte order, not {np.dtype(dtype)}.")
    if device().is_gpu:
        import cupy

        return cupy.empty(shape, dtype)
    if np.broadcast_to(np.empty((), dtype), shape).nbytes > MAX_SIMULATED_BYTES:
        raise NeedsGpu(f"An array of shape {shape} is too large to simulate: the limit is 1 GiB.")
    return SimArray(np.empty(shape, dtype))


def empty(shape: Any, dtype: DTypeLike = np.float32) -> Any:
    """A device array that nothing has written. It holds a recognisable garbage: NaN, for floats."""
    array = allocate(shape, dtype)
    mark_unwritten(unwrapped(array))
    return array


def zeros(shape: Any, dtype: DTypeLike = np.float32) -> Any:
    """A device array of zeros."""
    array = allocate(shape, dtype)
    array.fill(0)
    return array


def to_device(values: ArrayLike) -> Any:
    """A row-major copy of `values` in device memory. For a column-major one, pass `values.T`."""
    host = to_host(values)
    array = allocate(host.shape, host.dtype)
    array.set(np.asarray(host, order="C"))
    return array


def address(array: Any) -> int:
    """Where an array starts, in whichever memory holds it."""
    return int(array.data.ptr if is_cupy(array) else unwrapped(array).ctypes.data)


def overlap(a: Any, b: Any) -> bool:
    a, b = unwrapped(a), unwrapped(b)
    if is_cupy(a) and is_cupy(b):
        return bool(a.data.ptr < b.data.ptr + b.nbytes and b.data.ptr < a.data.ptr + a.nbytes)
    return not is_cupy(a) and not is_cupy(b) and np.shares_memory(a, b)


@contextmanager
def staged(arrays: Mapping[str, Any], on_gpu: bool, read_only: set[str]) -> Iterator[dict[str, Any]]:
    """The arrays as the chosen side needs them (CuPy's, or NumPy's for the simulator), copied in and back."""
    placed: dict[str, Any] = {}
    copies: dict[Any, tuple[Any, Any]] = {}  # the caller's array, and the copy that stands for it
    written: dict[Any, str] = {}
    key: Any
    for name, array in arrays.items():
        if is_cupy(array) and not array.flags.c_contiguous:
            raise Refused(
                "argument",
                f"{name} is not contiguous. Pass the whole array, or a contiguous copy of an input.",
            )
        if (is_cupy(array) and on_gpu) or (isinstance(array, SimArray) and not on_gpu):
            placed[name] = unwrapped(array)
            continue
        if is_cupy(array):
            key, placed[name] = _view_of_host_copy(array, copies)
        else:
            array = unwrapped(array)
            key = (array.ctypes.data, array.shape, array.strides, array.dtype)
            if key not in copies:
                copies[key] = array, _copy_in(array, on_gpu)
            placed[name] = copies[key][1]
        if name not in read_only:
            written[key] = name
    _refuse_overlaps({key: array for key, (array, _) in copies.items() if not is_cupy(array)}, written)
    yield placed
    for key, name in written.items():
        original, copy = copies[key]
        if is_cupy(original):
            original.set(copy)
        elif original.flags.writeable:
            note("bytes_to_host", original.nbytes)
            original[...] = to_host(copy)
        elif original.tobytes() != to_host(copy).tobytes():
            raise Refused("argument", f"{name} was written to, but is a read-only array. Pass {name}.copy() instead.")


def _refuse_overlaps(originals: dict[Any, np.ndarray], written: dict[Any, str]) -> None:
    """In order of address, because a batch may hold thousands."""
    reaching: list[tuple[Any, int]] = []
    for (start, end), key in sorted(((byte_bounds(a), key) for key, a in originals.items()), key=lambda pair: pair[0]):
        reaching = [(other, stop) for other, stop in reaching if stop > start]
        for other, _ in reaching:
            if (name := written.get(key) or written.get(other)) and overlap(originals[key], originals[other]):
                raise Refused(
                    "argument",
                    f"{name} overlaps another NumPy argument, and each is copied on its own. Use gpulab.to_device "
                    "once, and pass slices of the result. It is row-major: to keep Fortran order, copy array.T.",
                )
        reaching.append((key, end))


def _copy_in(array: np.ndarray, on_gpu: bool) -> Any:
    if on_gpu:
        return to_device(array)
    if array.nbytes > MAX_SIMULATED_BYTES:
        raise Refused("launch", f"An array of shape {array.shape} is too large to simulate: the limit is 1 GiB.")
    note("bytes_to_device", array.nbytes)
    return np.array(array, order="C")


def _view_of_host_copy(array: Any, copies: dict[Any, tuple[Any, Any]]) -> tuple[int, np.ndarray]:
    """Slices of one CuPy array must stay slices of one array, or races between them would be lost."""
    whole = array.base if array.base is not None and array.base.flags.c_contiguous else array
    if id(whole) not in copies:
        copies[id(whole)] = whole, _copy_in(whole.get(), on_gpu=False)
    return id(whole), np.ndarray(array.shape, array.dtype, copies[id(whole)][1], array.data.ptr - whole.data.ptr)
