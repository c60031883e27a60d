"""Takes other libraries' arrays with no copy, by `__cuda_array_interface__` or DLPack, and heeds their streams."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from ..array_kinds import View, is_cupy, to_host
from ..device import Stream
from ..errors import Refused, UserError, refused_as
from ..heap import HEAP_START
from .cupy import SimArray, as_cupy, lack_of_cupy
from .session import LEGACY_STREAM, SESSION

ON_THE_HOST = (1, 3)  # DLPack's kinds of device: ordinary memory, and pinned
UNKNOWN = -1  # the stream of an array that comes by DLPack


def is_foreign(value: Any) -> bool:
    """Whether it must be borrowed, or is a tuple that holds such an array."""
    if isinstance(value, int | float | np.ndarray | np.generic | View) or value is None:
        return False
    if isinstance(value, tuple | list):
        return any(map(is_foreign, value))
    if is_cupy(value):
        return SESSION.has_begun or value.data.ptr >= HEAP_START
    return hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")


@contextmanager
def borrowed(values: Sequence[Any], stream: Any = 0) -> Iterator[list[Any]]:
    """As NumPy's arrays, the simulator's or CuPy's. Work in `stream`, or else in CuPy's current one, comes after what
    their owners have queued, and before what they queue next. Raises Refused."""
    theirs: set[int] = set()
    plain = [_plain(value, theirs) for value in values]
    if not theirs:
        yield plain
        return
    import cupy

    ours, runtime = stream or cupy.cuda.get_current_stream(), cupy.cuda.runtime
    others = [other for other in theirs - {UNKNOWN} if other != (ours.ptr or LEGACY_STREAM)]
    for other in others:
        _order(other, ours.ptr)
    if UNKNOWN in theirs and stream:  # DLPack has made the current stream wait
        _order(cupy.cuda.get_current_stream().ptr, ours.ptr)
    yield plain
    for other in others:
        _order(ours.ptr, other)
    if UNKNOWN in theirs:
        runtime.streamSynchronize(ours.ptr)


def stream_meant(named: Any) -> Stream | int:
    """The simulator's, one that mirrors a GPU's, or else the GPU's handle. None is CuPy's current stream."""
    if isinstance(named, Stream):
        return named
    cupy = sys.modules.get("cupy")
    named = named or (cupy and cupy.cuda.get_current_stream())
    handle = named if isinstance(named, int) else int(getattr(named, "ptr", 0))
    if SESSION.has_begun:
        return SESSION.stream(handle)
    return SESSION.mirrors.get(handle, handle) if isinstance(named, int) else SESSION.mirror(handle)


def _order(first: int, second: int) -> None:
    from cupy.cuda import Event, runtime

    runtime.eventRecord((event := Event(disable_timing=True)).ptr, first)
    runtime.streamWaitEvent(second, event.ptr)


def _plain(value: Any, streams: set[int]) -> Any:
    if not is_foreign(value):
        return value
    if isinstance(value, tuple | list):
        items = [_plain(item, streams) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    try:
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _described(value, interface, streams)
        if value.__dlpack_device__()[0] in ON_THE_HOST:
            array = np.from_dlpack(value)  # which is read-only if it comes by an older DLPack
            return array if array.flags.writeable or not hasattr(value, "__array__") else np.asarray(value)
        if lack := lack_of_cupy():
            raise UserError(f"DLPack's device arrays need CuPy. {lack}")
        import cupy

        streams.update([UNKNOWN] * (not SESSION.has_begun))
        return _plain(cupy.from_dlpack(value), streams)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Refused("argument", f"This {type(value).__name__} cannot be used in place. {error}") from None


def _described(value: Any, interface: dict[str, Any], streams: set[int]) -> Any:
    if interface.get("mask") is not None:
        raise UserError("It has a mask, which a kernel would not heed.")
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.names:  # Numba's names no fields
        interface = interface | {"typestr": dtype, "descr": None}
    start, stream = interface["data"][0], interface.get("stream")
    if SESSION.has_begun or not SESSION.has_a_gpu or start >= HEAP_START:
        if stream and (SESSION.has_begun or not SESSION.has_a_gpu) and not is_cupy(value):
            SESSION.wait(SESSION.stream(stream))
        return SimArray.over(SESSION.array_of(interface))
    import cupy

    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):  # whose interface names no stream
        stream = torch.cuda.current_stream(value.device).cuda_stream or LEGACY_STREAM
    streams.update([int(stream)] if stream else [])
    dtype = np.dtype(interface["typestr"])
    dtype = descr_to_dtype(interface["descr"]) if dtype.kind == "V" and interface.get("descr") else dtype
    if 0 in interface["shape"]:
        return cupy.ndarray(interface["shape"], dtype)
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, 0, value), 0)
    return cupy.ndarray(interface["shape"], dtype, memory, interface.get("strides"))


def values_of(array: Any) -> np.ndarray:
    """Those of any array, on the host."""
    with refused_as(TypeError), borrowed([array]) as [plain]:
        return to_host(plain)


def for_the_user(array: Any) -> Any:
    """A new array of the simulator's. Where the user has CuPy on the simulator, it is CuPy's, as it is on a GPU."""
    return as_cupy(array) if type(array) is SimArray and SESSION.gives_cupys_arrays else array
