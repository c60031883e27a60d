"""What Numba asks of a driver's context: memory, copies, streams and events."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from ctypes import c_void_p
from functools import cache, cached_property
from itertools import count
from linecache import getline
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import wrapt.wrappers

from ...array_kinds import View, host_bytes
from ...compile import is_numbas
from ...device import DEVICE, Event, Place, Reports, Sanitizer, Stream
from ...findings import Site
from ...h100 import ATTRIBUTES, CAPABILITY, PROPERTIES
from ...heap import Allocation
from ...host import is_our_file

NOT_THE_USERS = {contextlib.__file__, functools.__file__, wrapt.wrappers.__file__, "<frozen runpy>"}


class MemoryInfo(NamedTuple):
    free: int
    total: int


class DevicePointer:
    """Part or all of an allocation."""

    __cuda_memory__ = True

    def __init__(self, allocation: Allocation, start: int, size: int) -> None:
        self.allocation, self.start, self.size = allocation, start, size
        self.device_ctypes_pointer, self._cuda_memsize_ = c_void_p(allocation.address + start), size

    def view(self, start: int, stop: int | None = None) -> "DevicePointer":
        return DevicePointer(self.allocation, self.start + start, (self.size if stop is None else stop) - start)

    def free(self) -> None:
        """It goes when nothing refers to it."""


class NumbaStream(Stream):
    context: "Context"

    def __int__(self) -> int:
        return self.ptr

    def synchronize(self) -> None:
        self.context.wait(self)

    @contextmanager
    def auto_synchronize(self) -> Iterator["NumbaStream"]:
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[..., object], arg: Any = None) -> None:
        self.synchronize()
        callback(self, 0, arg)


class NumbaEvent(Event):
    context: "Context"

    def record(self, stream: Any = 0) -> None:
        DEVICE.record(self, self.context.stream(stream))

    def synchronize(self) -> None:
        self.context.wait(self)

    def query(self) -> bool:
        self.synchronize()
        return True

    def wait(self, stream: Any = 0) -> None:
        DEVICE.queues.hold(self.context.stream(stream), self)

    def elapsed_time(self, evtend: "NumbaEvent") -> float:
        if not all(event.is_timed and event.clock is not None for event in (self, evtend)):
            raise ValueError("Both events must have been recorded, and neither made with timing=False.")
        for caveat in DEVICE.clock.caveats:
            self.context.reports.say(caveat)
        return 1000 * DEVICE.seconds_between(self, evtend)


class NumbaDevice:
    id, uuid, name = 0, "none", PROPERTIES["name"]
    compute_capability = CAPABILITY
    supports_float16 = supports_bfloat16 = True
    supports_fp8 = False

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


@cache
def is_the_users(file: str) -> bool:
    return not (file in NOT_THE_USERS or is_our_file(file) or is_numbas(file))


def users_line() -> Place:
    frame: Any = sys._getframe()
    while frame.f_back and not is_the_users(frame.f_code.co_filename):
        frame = frame.f_back
    name, line = frame.f_code.co_filename, frame.f_lineno
    return lambda: Site(line, getline(name, line).rstrip(), name)


class Context:
    device = NumbaDevice()

    def __init__(self, reports: Reports) -> None:
        self.reports, self.sanitizer = reports, Sanitizer(reports)
        DEVICE.listeners.append(self.sanitizer)
        self._numbers = count(3)
        self._pinned: list[tuple[int, int]] = []

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The simulator has no {name}, which Numba asked of the driver.")

    # Order

    def stream(self, given: Any) -> Stream:
        if isinstance(given, NumbaStream):
            return given if given.ptr else DEVICE.queues.default
        if given is None or (isinstance(given, int) and not given):
            return DEVICE.queues.default
        raise TypeError(f"A stream comes from cuda.stream(), or is 0. This is {given!r:.40}.")

    def wait(self, until: Any = None) -> None:
        DEVICE.queues.wait(self.stream(until) if isinstance(until, NumbaStream) else until)

    def synchronize(self) -> None:
        self.wait()

    def create_stream(self, number: int | None = None) -> NumbaStream:
        stream = NumbaStream(next(self._numbers) if number is None else number)
        stream.context = self
        return stream

    def get_default_stream(self) -> NumbaStream:
        return self.create_stream(0)

    get_legacy_default_stream = get_default_stream

    @cached_property
    def _per_thread(self) -> NumbaStream:
        return self.create_stream()

    def get_per_thread_default_stream(self) -> NumbaStream:
        return self._per_thread

    def create_event(self, timing: bool = True) -> NumbaEvent:
        event = NumbaEvent(timing)
        event.context = self
        return event

    # Memory

    def memalloc(self, size: int) -> DevicePointer:
        return DevicePointer(DEVICE.allocate(size, np.dtype(np.uint8), stays_unwritten=True).allocation, 0, size)

    def memhostalloc(self, size: int, **options: Any) -> np.ndarray:
        """A kernel gets such memory as it gets any NumPy array: by a copy in, and a copy back."""
        return np.zeros(size, np.uint8).view(Pinned)

    memallocmanaged = memhostalloc

    def mempin(self, owner: np.ndarray, address: int, size: int, mapped: bool = False) -> DevicePointer:
        memory = self.memalloc(size if mapped else 0)
        if mapped:
            memory.allocation.data, memory.allocation.written = owner.ravel("K").view(np.uint8), None
            memory.allocation.is_pinned = True
        self._pinned = [*self._pinned[-63:], (address, size)]
        return memory

    def get_memory_info(self) -> MemoryInfo:
        heap, total = DEVICE.heap, PROPERTIES["totalGlobalMem"]
        return MemoryInfo(total - sum(found.data.size for found in map(heap.find, heap.addresses()) if found), total)

    def defer_cleanup(self) -> Any:
        return nullcontext()

    deallocations = SimpleNamespace(clear=lambda: None)

    def array_of(self, array: Any) -> View:
        """One of Numba's device arrays, as the simulator's."""
        if not array.size:
            return DEVICE.allocate(array.shape, array.dtype)
        allocation, start = array.gpu_data.allocation, array.gpu_data.start
        return View(DEVICE, allocation, np.ndarray(array.shape, array.dtype, allocation.data, start, array.strides))

    def copy(self, to: Any, origin: Any, size: int, stream: Any = 0) -> None:
        """Each side is on the device, or is a NumPy array."""
        target, source, queue = self._bytes(to, size), self._bytes(origin, size), self.stream(stream)
        is_pinned = any(self._is_pinned(side) for side in (to, origin) if isinstance(side, np.ndarray))
        DEVICE.copy(target, source, is_pinned=is_pinned, stream=queue, place=users_line(), is_synchronous=False)
        to_device, from_device = isinstance(target, View), isinstance(source, View)
        if not (to_device and from_device) and (not stream or not (to_device or is_pinned)):
            self.wait(queue)

    def _bytes(self, side: Any, size: int) -> View | np.ndarray:
        """The first bytes of a NumPy array, of one of Numba's device arrays, or of its memory."""
        if isinstance(side, np.ndarray | np.void):
            return host_bytes(side, size)
        memory = getattr(side, "gpu_data", side)
        return View(DEVICE, memory.allocation, memory.allocation.data[memory.start :][:size])

    def _is_pinned(self, array: Any) -> bool:
        address = array.ctypes.data
        while isinstance(array, np.ndarray) and not isinstance(array, Pinned):
            array = array.base
        return isinstance(array, Pinned) or any(0 <= address - start < size for start, size in self._pinned)


class Pinned(np.ndarray):
    """Its type marks it, and every view of it."""
