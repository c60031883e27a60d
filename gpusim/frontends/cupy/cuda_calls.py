"""The calls of CUDA's runtime and driver that CuPy makes, under CuPy's names for them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from cupy_backends.cuda.api import runtime

from ...array_kinds import View
from ...device import DEVICE, Event, announce
from ...errors import Refused, UserError
from ...findings import Finding
from ...h100 import ATTRIBUTES, PROPERTIES
from ...heap import HEAP_START
from ...interpreter import kernel_heap_in
from ..advice import IN_CUPY
from ..callers import users_line
from ..session import SESSION
from .cupy_kernels import CuPyKernel, CuPyModule
from .refusals import refuse

INVALID_VALUE, NO_MEMORY, INVALID_DEVICE, INVALID_HANDLE, NOT_READY = 1, 2, 101, 400, 600
MAX_DYNAMIC_SHARED, CARVEOUT = 8, 9  # a function's attributes
NON_BLOCKING, DISABLE_TIMING, MALLOC_HEAP_SIZE = 1, 2, 2
COMPUTE_CAPABILITY_MAJOR = 75
POOLS_UNIT = 512  # bytes
SERVED: dict[str, Callable[..., Any]] = {}
held: dict[int, Any] = {}  # by pointer or handle
_handles, _managed = count(0x1000, 0x10), set[int]()
_latest_copier: list[int] = []
_exact_size = ContextVar("exact_size", default=-1)


def serves(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        SERVED.update(dict.fromkeys(names, function))
        return function

    return register


def hold(thing: Any) -> int:
    held[handle := next(_handles)] = thing
    return handle


def _fail(status: int) -> NoReturn:
    raise runtime.CUDARuntimeError(status)


def _find(handle: int) -> Any:
    return held[handle] if handle in held else _fail(INVALID_HANDLE)


# These also run as Python shuts down, so they use no global name.


@serves("free", "eventDestroy", "moduleUnload")
def _release(handle: int, *, forget: Any = held.pop) -> None:
    forget(handle, None)


@serves("freeHost")
def _free_pinned(address: int, *, forget: Any = held.pop, unpin: Any = SESSION.unpin) -> None:
    forget(address, None)
    unpin(address)


@serves("setDevice")
def _choose(device: int) -> None:
    if device:
        _fail(INVALID_DEVICE)


serves("streamDestroy")(SESSION.destroy_stream)
serves("getDevice", "ctxGetDevice", "deviceCanAccessPeer")(lambda *arguments: 0)
serves("getDeviceCount", "ctxGetCurrent", "streamGetCtx")(lambda *arguments: 1)
serves("_ensure_context", "profilerStart", "profilerStop", "memPrefetchAsync", "memAdvise")(lambda *arguments: None)
serves("driverGetVersion")(runtime.runtimeGetVersion)


@serves("deviceGetAttribute")
def _attribute(number: int, device: int) -> int:
    _choose(device)
    return _attributes().get(number, 0)


@cache
def _attributes() -> dict[int, int]:
    numbers = {name: getattr(runtime, f"cudaDevAttr{name}", None) for name in ATTRIBUTES}
    numbers["ComputeCapabilityMajor"] = COMPUTE_CAPABILITY_MAJOR  # which CuPy leaves out
    return {number: ATTRIBUTES[name] for name, number in numbers.items() if number}


@serves("getDeviceProperties")
def _properties(device: int) -> dict[str, Any]:
    _choose(device)
    zeros = dict.fromkeys(("minor", "integrated", "isMultiGpuBoard", "computeMode"), 0)
    zeros |= dict.fromkeys(("kernelExecTimeoutEnabled", "tccDriver", "pciBusID", "pciDeviceID", "pciDomainID"), 0)
    rates = {"clockRate": ATTRIBUTES["ClockRate"], "memoryClockRate": ATTRIBUTES["MemoryClockRate"], "deviceOverlap": 1}
    saved = {name: tuple(value) if isinstance(value, list) else value for name, value in PROPERTIES.items()}
    return zeros | rates | saved | {"name": PROPERTIES["name"].encode()}


@serves("deviceGetPCIBusId")
def _bus(device: int) -> str:
    return "{:04X}:{:02X}:{:02X}.0".format(
        *(_properties(device)[f"pci{part}ID"] for part in ("Domain", "Bus", "Device"))
    )


@serves("deviceGetLimit")
def _limit(limit: int) -> int:
    return kernel_heap_in(DEVICE.heap).limit_on(limit)


@serves("deviceSetLimit")
def _set_limit(limit: int, value: int) -> None:
    if limit == MALLOC_HEAP_SIZE:
        if (kernel_heap := kernel_heap_in(DEVICE.heap)).is_in_use and value != kernel_heap.limit:
            _fail(INVALID_VALUE)
        kernel_heap.limit = value
    kernel_heap_in(DEVICE.heap).other_limits[limit] = value


# Memory


@contextmanager
def asking_for(size: int) -> Iterator[None]:
    """A pool rounds up, and the simulator's memory must not."""
    token = _exact_size.set(size)
    try:
        yield
    finally:
        _exact_size.reset(token)


@serves("malloc")
def _allocate(size: int) -> int:
    if size > PROPERTIES["totalGlobalMem"]:
        _fail(NO_MEMORY)
    size = exact if 0 < (exact := _exact_size.get()) <= size < exact + POOLS_UNIT else size
    allocation = DEVICE.empty(size, np.dtype(np.uint8)).allocation
    held[allocation.address] = allocation
    return allocation.address


@serves("mallocManaged")
def _allocate_managed(size: int, flags: int = 0) -> int:
    """At the host's address, since both may use it."""
    allocation = held.pop(_allocate(size))
    held[address := SESSION.share(allocation)] = allocation
    _managed.add(allocation.address)
    return address


@serves("hostAlloc")
def _allocate_pinned(size: int, flags: int = 0) -> int:
    memory = np.zeros(size + POOLS_UNIT, np.uint8)
    held[address := memory.ctypes.data + -memory.ctypes.data % POOLS_UNIT] = memory
    SESSION.pin(address, size)
    return address


serves("hostRegister")(lambda address, size, flags: SESSION.pin(address, size))
serves("hostUnregister")(SESSION.unpin)


@serves("memGetInfo")
def _memory_left() -> tuple[int, int]:
    used = sum(allocation.data.size for allocation in map(DEVICE.heap.find, DEVICE.heap.addresses()) if allocation)
    return PROPERTIES["totalGlobalMem"] - used, PROPERTIES["totalGlobalMem"]


@serves("pointerGetMemoryType")
def _memory_type(address: int) -> int:
    if found := SESSION.locate(address):
        is_managed = found[0].address in _managed
        return int(runtime.memoryTypeManaged if is_managed else runtime.memoryTypeDevice - found[0].is_pinned)
    return int(bool(address) and address < HEAP_START and SESSION.is_pinned(SESSION.bytes_at(address, 1)))


@serves("pointerGetAttributes")
def _describe(address: int) -> Any:
    kind = _memory_type(address)
    on_host = address * (kind != runtime.memoryTypeDevice)
    return runtime.PointerAttributes(0 if kind else -2, address * bool(kind), on_host, kind)


@serves("memcpy", "memcpyAsync")
def _copy(to: int, origin: int, size: int, kind: int, stream: int | None = None) -> None:
    _copy_rows(to, size, origin, size, size, 1, kind, stream)
    _latest_copier[:] = _caller()


def _caller() -> list[int]:
    """The Python instruction that has called into CuPy's compiled code."""
    frame = sys._getframe(2)
    return [id(frame), id(frame.f_code), frame.f_lasti]


@serves("memcpyPeer", "memcpyPeerAsync")
def _copy_to_itself(to: int, device: int, origin: int, other: int, size: int, stream: int | None = None) -> None:
    _choose(device or other)
    _copy(to, origin, size, runtime.memcpyDeviceToDevice, stream)


@serves("memcpy2D", "memcpy2DAsync")
def _copy_rows(
    to: int, to_pitch: int, origin: int, pitch: int, width: int, height: int, kind: int, stream: int | None = None
) -> None:
    def rows(address: int, pitch: int) -> View | np.ndarray:
        side = SESSION.bytes_at(address, pitch * (height - 1) + width)
        if height == 1:
            return side
        data = side.contents if isinstance(side, View) else side
        data = np.lib.stride_tricks.as_strided(data, (height, width), (pitch, 1))
        return View(DEVICE, side.allocation, data) if isinstance(side, View) else data

    if width > min(pitch, to_pitch):
        _fail(INVALID_VALUE)
    if width and height:
        SESSION.copy(rows(to, to_pitch), rows(origin, pitch), SESSION.stream(stream), stream is not None)


@serves("memset", "memsetAsync")
def _set_bytes(address: int, value: int, size: int, stream: int = 0) -> None:
    if size:
        options: dict[str, Any] = {"stream": SESSION.stream(stream), "place": users_line(), "is_synchronous": False}
        DEVICE.copy(SESSION.bytes_at(address, size), value % 256, is_fill=True, **options)


# Streams and events


@serves("streamCreate", "streamCreateWithFlags", "streamCreateWithPriority")
def _new_stream(flags: int = 0, priority: int = 0) -> int:
    return SESSION.new_stream(not flags & NON_BLOCKING, min(max(priority, -5), 0))


serves("streamGetFlags")(lambda stream: int(not SESSION.stream(stream).is_blocking))
serves("streamGetPriority")(lambda stream: SESSION.stream(stream).priority)
serves("deviceSynchronize")(lambda: SESSION.wait())
serves("streamSynchronize")(lambda stream: SESSION.wait(SESSION.stream(stream)))
serves("streamQuery")(lambda stream: 0 if SESSION.is_ready(SESSION.stream(stream)) else NOT_READY)
serves("streamWaitEvent")(lambda stream, event, flags=0: DEVICE.hold(SESSION.stream(stream), _find(event)))
serves("eventCreate", "eventCreateWithFlags")(lambda flags=0: hold(Event(not flags & DISABLE_TIMING)))
serves("eventSynchronize")(lambda event: SESSION.wait(_find(event)))


class BufferEvent(Event):
    """CuPy's own, by which it learns that a copy's staging buffer is free. It is no request for times, and no wait."""


@serves("eventRecord")
def _record(event: int, stream: int) -> None:
    if _caller() == _latest_copier:
        held[event] = BufferEvent(is_timed=False)
    DEVICE.record(_find(event), SESSION.stream(stream))


@serves("eventQuery")
def _query(event: int) -> int:
    return 0 if isinstance(_find(event), BufferEvent) or SESSION.is_ready(held[event]) else NOT_READY


@serves("eventElapsedTime")
def _elapsed(*handles: int) -> float:
    start, end = map(_find, handles)
    if not all(event.is_timed and event.clock is not None for event in (start, end)):
        _fail(INVALID_HANDLE)
    return SESSION.milliseconds_between(start, end)


@serves("launchHostFunc")
def _call_later(stream: int, function: Callable[[int], object], argument: int) -> None:
    SESSION.call_in_turn(SESSION.stream(stream), lambda: function(argument))


@serves("streamAddCallback")
def _call_back(stream: int, function: Callable[..., object], argument: int, flags: int = 0) -> None:
    SESSION.call_in_turn(SESSION.stream(stream), lambda: function(stream, 0, argument))


# Kernels


@serves("moduleLoadData")
def _load(image: bytes) -> int:
    if b".version" not in image or not image.isascii():
        refuse("machine code, such as a cubin. Give it the source, or PTX for compute_80")
    return hold(CuPyModule(image.rstrip(b"\0").decode()))


serves("moduleLoad")(lambda file: _load(Path(file).read_bytes()))
serves("moduleGetFunction")(lambda module, name: hold(_find(module).kernel(name)))
serves("funcGetAttribute")(lambda number, function: list(_find(function).attributes().values())[number])


@serves("moduleGetGlobal")
def _variable(module: int, name: str) -> int:
    if name not in _find(module).variables:
        raise UserError(f"The code has no __constant__ or __device__ variable named {name}.")
    return int(held[module].variable(name, DEVICE.heap).address)


@serves("funcSetAttribute")
def _set_attribute(function: int, number: int, value: int) -> None:
    kernel = _find(function)
    if number == MAX_DYNAMIC_SHARED and 0 <= value <= kernel.most_shared:
        kernel.allowed_shared = value
    elif number == CARVEOUT and -1 <= value <= 100:
        kernel.carveout = value
    else:
        raise UserError(
            f"This kernel can have 0 to {kernel.most_shared:,} bytes of dynamic shared memory, and a carveout of 0 to "
            f"100 percent. Its attribute {number} cannot be set to {value:,}."
        )


serves("occupancyMaxActiveBlocksPerMultiprocessor")(
    lambda f, threads, shared: _find(f).blocks_on_an_sm(threads, shared)
)


@serves("occupancyMaxPotentialBlockSize")
def _best_block(function: int, shared: int, most: int) -> tuple[int, int]:
    kernel = _find(function)
    sizes = range(min(most or 1024, kernel.attributes()["maxThreadsPerBlock"]), 0, -32)
    threads = max(sizes, key=lambda size: size * kernel.blocks_on_an_sm(size, shared))
    return kernel.blocks_on_an_sm(threads, shared) * PROPERTIES["multiProcessorCount"], threads


def array_at(address: int, dtype: np.dtype | None) -> View | None:
    """From there to the end of its allocation."""
    found = address >= 2**32 and SESSION.locate(address)
    if not found or not 0 <= found[1] < found[0].data.size:
        return None
    allocation, start = found
    if dtype is None or start % dtype.itemsize or allocation.data.size % dtype.itemsize:
        dtype = np.dtype(np.uint8)
    return View(DEVICE, allocation, allocation.data[start:].view(dtype))


@serves("launchKernel")
def _launch(function: int, *configuration: int, is_cooperative: bool = False) -> None:
    *sizes, stream, arguments, _ = configuration
    kernel: CuPyKernel = _find(function)
    try:
        launch = kernel.launch(
            sizes, arguments, array_at, stream=stream and SESSION.stream(stream), is_synchronous=False
        )
        launch.is_cooperative = is_cooperative
        failure = SESSION.launch(launch)
    except Refused as refusal:
        finding = Finding.at(users_line()(), refusal.kind, str(refusal), kernel.name, topic=refusal.topic)
        return announce("on_finding", finding.advised(IN_CUPY), lambda: SESSION.fail(finding.advised(IN_CUPY)))
    if failure:
        SESSION.fail(failure.placed(launch.place))


serves("launchCooperativeKernel")(lambda *given: _launch(*given, 0, is_cooperative=True))
