"""What Numba asks of a driver: memory, copies, streams and events. Numba's own classes stand on these calls."""

import ctypes
import warnings
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...array_kinds import host_bytes
from ...compile import resources_in
from ...cost import card_named, room_for
from ...device import DEVICE, Event
from ...geometry import WARP, Geometry
from ...h100 import ATTRIBUTES, CAPABILITY, CARD_NAME, PROPERTIES
from ...heap import Allocation
from ..callers import users_line
from ..session import SESSION, Side

BYTE = np.dtype(np.uint8)
DRIVER_VERSION = 13000
DISABLE_TIMING = DEVICE_MAP = 2  # flags of an event, and of pinned memory


class NumbaDevice:
    id, uuid, name = 0, "none", PROPERTIES["name"]
    compute_capability = CAPABILITY
    supports_float16 = supports_bfloat16 = supports_fp8 = True

    def __init__(self, get_primary_context: Callable[[], Any]) -> None:
        self.get_primary_context = get_primary_context

    def __getattr__(self, name: str) -> int:
        """Such as MAX_THREADS_PER_BLOCK."""
        if not name.isupper():
            raise AttributeError(f"The simulator's device has no {name}.")
        return next((value for key, value in ATTRIBUTES.items() if key.upper() == name.replace("_", "")), 0)

    def __repr__(self) -> str:
        return f"<CUDA device 0 '{self.name}'>"

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def reset(self) -> None:
        pass


class HostPointer(int):
    """It keeps its array alive, since a listener may hold a copy's sides for later."""

    array: Any


def host_pointer(usual: Callable[..., int], owner: Any, given: tuple[Any, ...], named: dict[str, Any]) -> int:
    """Stands round the function by which Numba finds where the host's side of a copy starts."""
    if not isinstance(array := given[0], np.ndarray | np.void):
        return usual(*given, **named)
    pointer = HostPointer(usual(*given, **named))
    pointer.array = array
    return pointer


def _bytes(pointer: Any, size: int) -> Side:
    if isinstance(pointer, HostPointer) and not SESSION.locate(pointer):
        return host_bytes(pointer.array, size)
    return SESSION.bytes_at(int(pointer), size)


class DriverCalls:
    """Each method is the driver's function of that name, as Numba wraps it: it returns its results, or raises."""

    def __init__(self, module: Any) -> None:
        """`module` is Numba's for the driver."""
        self._module, self._binding = module, module.binding
        self._allocated: dict[int, Allocation] = {}  # by the pointer that Numba was given
        self._events, self._numbers = dict[int, Event](), count(1)

    def cuDriverGetVersion(self) -> int:
        return DRIVER_VERSION

    def cuDeviceGetCount(self) -> int:
        return 1

    def cuProfilerStart(self) -> None:
        """No profiler is attached, and then the driver's does nothing either."""

    cuProfilerStop = cuProfilerStart

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, attributes: Any, threads: int, shared_bytes: int) -> int:
        return _blocks_in_an_sm(threads, attributes.regs, attributes.shared + shared_bytes)

    # Memory

    def cuMemAlloc(self, size: int) -> Any:
        allocation = DEVICE.allocate(size, BYTE, stays_unwritten=True).allocation
        self._allocated[allocation.address] = allocation
        return self._binding.CUdeviceptr(allocation.address)

    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        allocation = DEVICE.allocate(size, BYTE, stays_unwritten=True).allocation
        self._allocated[pointer := SESSION.share(allocation)] = allocation
        return pointer

    def cuMemHostRegister(self, pointer: int, size: int, flags: int) -> None:
        SESSION.pin(pointer, size)
        if flags & DEVICE_MAP:
            allocation = self._allocated[pointer] = DEVICE.allocate(size, BYTE).allocation
            allocation.data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))
            allocation.written, allocation.is_pinned = None, True

    def cuMemHostUnregister(self, pointer: int) -> None:
        SESSION.unpin(pointer)
        if allocation := self._allocated.pop(pointer, None):
            allocation.data = allocation.data.copy()  # its owner may now free the bytes
            allocation.forget_views()

    def cuMemHostGetDevicePointer(self, pointer: int, flags: int) -> Any:
        return self._binding.CUdeviceptr(self._allocated[pointer].address)

    def cuMemFree(self, pointer: Any) -> None:
        self._allocated.pop(int(pointer), None)

    cuMemFreeHost = cuMemFree

    def cuMemGetInfo(self) -> tuple[int, int]:
        heap, total = DEVICE.heap, PROPERTIES["totalGlobalMem"]
        return total - sum(found.data.size for found in map(heap.find, heap.addresses()) if found), total

    def cuMemGetAddressRange(self, pointer: int) -> tuple[int, int]:
        if not (found := SESSION.locate(int(pointer))):
            raise self._error("CUDA_ERROR_NOT_FOUND", "cuMemGetAddressRange")
        return found[0].address, found[0].data.size

    def cuMemsetD8Async(self, pointer: Any, value: int, size: int, stream: Any) -> None:
        options: Any = {"stream": SESSION.stream(int(stream)), "place": users_line(), "is_synchronous": False}
        DEVICE.copy(SESSION.bytes_at(int(pointer), size), value & 0xFF, is_fill=True, **options)

    def cuMemsetD8(self, pointer: Any, value: int, size: int) -> None:
        self.cuMemsetD8Async(pointer, value, size, 0)

    def cuMemcpyAsync(self, target: Any, source: Any, size: int, stream: Any, is_async: bool = True) -> None:
        if size:
            SESSION.copy(_bytes(target, size), _bytes(source, size), SESSION.stream(int(stream)), is_async)

    def cuMemcpy(self, target: Any, source: Any, size: int) -> None:
        self.cuMemcpyAsync(target, source, size, 0, is_async=False)

    cuMemcpyHtoD = cuMemcpyDtoH = cuMemcpyDtoD = cuMemcpy
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = cuMemcpyAsync

    # Streams and events

    def cuCtxSynchronize(self) -> None:
        SESSION.wait()

    def cuStreamCreate(self, flags: int) -> Any:
        return self._binding.CUstream(SESSION.new_stream(is_blocking=not flags))

    def cuStreamDestroy(self, stream: Any) -> None:
        SESSION.destroy_stream(int(stream))

    def cuStreamSynchronize(self, stream: Any) -> None:
        SESSION.wait(SESSION.stream(int(stream)))

    def cuStreamWaitEvent(self, stream: Any, event: int, flags: int) -> None:
        DEVICE.hold(SESSION.stream(int(stream)), self._events[event])

    def cuEventCreate(self, flags: int) -> Any:
        self._events[number := next(self._numbers)] = Event(is_timed=not flags & DISABLE_TIMING)
        return self._binding.CUevent(number)

    def cuEventDestroy(self, event: int) -> None:
        self._events.pop(event, None)

    def cuEventRecord(self, event: int, stream: Any) -> None:
        DEVICE.record(self._events[event], SESSION.stream(int(stream)))

    def cuEventSynchronize(self, event: int) -> None:
        SESSION.wait(self._events[event])

    def cuEventQuery(self, event: Any) -> None:
        if not SESSION.is_ready(self._events[int(event)]):
            raise self._error("CUDA_ERROR_NOT_READY", "cuEventQuery")

    def cuEventElapsedTime(self, start: int, end: int) -> float:
        events = self._events[start], self._events[end]
        if not all(event.is_timed and event.clock is not None for event in events):
            why = ". Both events must have been recorded, and neither made with timing=False."
            raise self._error("CUDA_ERROR_INVALID_HANDLE", "cuEventElapsedTime", why)
        return SESSION.milliseconds_between(*events)

    def _error(self, name: str, call: str, why: str = "") -> Any:
        return self._module.CudaAPIError(
            getattr(self._binding.CUresult, name), f"Call to {call} results in {name}{why}"
        )


def handle_of(stream: Any) -> int:
    from numba.cuda.cudadrv.driver import Stream

    if isinstance(stream, Stream):
        return int(stream.handle)
    if stream is None or (isinstance(stream, int) and not stream):
        return 0
    cure = " For another library's stream, write cuda.external_stream(stream.ptr)." * hasattr(stream, "ptr")
    raise TypeError(f"Expected a Stream object or 0, got {type(stream).__name__}. One comes from cuda.stream().{cure}")


def add_callback(stream: Any, callback: Callable[..., object], arg: Any = None) -> None:
    def call() -> None:
        try:
            callback(stream, 0, arg)
        except Exception as error:  # a card calls it on a thread of the driver's, where nobody could catch that
            warnings.warn(f"Exception in stream callback: {error}", stacklevel=1)

    SESSION.call_in_turn(SESSION.stream(handle_of(stream)), call)


def _blocks_in_an_sm(threads: int, registers: int, shared_bytes: int) -> int:
    return room_for(card_named(CARD_NAME), Geometry((1, 1, 1), (threads, 1, 1)), registers, shared_bytes).blocks


class LoadedCubin:
    """Numba's build for a card. It is never run, but it tells the registers and the memory that a card would give."""

    initialized = True

    def __init__(self, image: Any, *callbacks: Any) -> None:
        self._cubin = bytes(image.code)

    def get_function(self, name: str) -> Any:
        from numba.cuda.cudadrv.driver import FuncAttr

        (registers, local, shared), constant, bound = resources_in(self._cubin, name, CAPABILITY)
        sizes = range(PROPERTIES["maxThreadsPerBlock"], 0, -WARP)
        threads = next(size for size in sizes if _blocks_in_an_sm(size, registers, 0))
        attributes = FuncAttr(registers, shared, local, constant, min(threads, bound or threads))
        return SimpleNamespace(name=name, module=self, attrs=attributes, handle=attributes)
