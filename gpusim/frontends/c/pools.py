"""The calls for memory pools, and hints about caches and streams. A hint changes no result, so it is only kept."""

from functools import partial
from typing import Any

import numpy as np

from ...device import Node, Stream
from ...h100 import PROPERTIES
from .allocations import advise, allocate
from .calls import CPointer, Failure, serves
from .device_calls import choose
from .host_view import Block, Pool
from .state import Runtime

GRANULE = 2**25  # bytes, by which a pool grows
THRESHOLD, FIRST_COUNTER = 4, 5  # cudaMemPoolAttr. Those before the threshold are ints, which start as 1
COUNTERS = ("reserved", "most_reserved", "used", "most_used")
GRAPH_COUNTERS = ("used", "most_used", "reserved", "most_reserved")  # cudaGraphMemAttributeType
ON_THE_DEVICE, READ_AND_WRITE = 1, 3  # cudaMemLocationType, and cudaMemAccessFlags
POLICY_WINDOW, PRIORITY = 1, 8  # cudaLaunchAttributeID


def _pool(runtime: Runtime, which: str = "current") -> int:
    if ("pool", "default") not in runtime.settings:
        runtime.settings["pool", "default"] = runtime.settings["pool", "current"] = runtime.new_handle(Pool())
    return runtime.settings["pool", which]


@serves("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def device_pool(runtime: Runtime, out: CPointer, device: int) -> None:
    choose(runtime, device)
    out.set(_pool(runtime, "default" if "Default" in runtime.call.name else "current"))


@serves("cudaDeviceSetMemPool")
def set_device_pool(runtime: Runtime, device: int, handle: int) -> None:
    choose(runtime, device)
    runtime.find(handle, Pool), _pool(runtime)
    runtime.settings["pool", "current"] = handle


@serves("cudaMemPoolCreate")
def create_pool(runtime: Runtime, out: CPointer, properties: CPointer) -> None:
    if (location := (given := properties.get()).location).type != ON_THE_DEVICE or not given.allocType:
        raise Failure("cudaErrorInvalidValue", "Set the pool's allocType, and give it a location on the device.")
    choose(runtime, location.id)
    out.set(runtime.new_handle(Pool()))


@serves("cudaMemPoolDestroy")
def destroy_pool(runtime: Runtime, handle: int) -> None:
    runtime.find(handle, Pool)
    if handle == _pool(runtime, "default"):
        raise Failure("cudaErrorInvalidValue", "The device's default pool cannot be destroyed.", "argument")
    if handle == _pool(runtime):
        runtime.settings["pool", "current"] = _pool(runtime, "default")
    del runtime.handles[handle]


def _trim(pool: Pool, kept: int) -> None:
    pool.reserved = min(pool.reserved, -(-max(pool.used, kept) // GRANULE) * GRANULE)


def _take(block: Block, pool: Pool) -> None:
    pool.used += block.size
    pool.reserved = max(pool.reserved, -(-pool.used // GRANULE) * GRANULE)
    pool.most_used, pool.most_reserved = max(pool.most_used, pool.used), max(pool.most_reserved, pool.reserved)


@serves("cudaMemPoolTrimTo")
def trim_pool(runtime: Runtime, handle: int, kept: int) -> None:
    _trim(runtime.find(handle, Pool), kept)


def _number(attribute: int) -> np.dtype:
    if not 0 < attribute < FIRST_COUNTER + len(COUNTERS):
        raise Failure("cudaErrorInvalidValue", f"A pool has no attribute {attribute}.")
    return np.dtype(np.int32 if attribute < THRESHOLD else np.uint64)


def _reset(pool: Pool, counter: str, value: int) -> None:
    if value or not counter.startswith("most"):
        raise Failure("cudaErrorInvalidValue", "Of the counts of bytes, only the highest can be set, and only to 0.")
    setattr(pool, counter, getattr(pool, counter.removeprefix("most_")))


@serves("cudaMemPoolSetAttribute")
def set_pool_attribute(runtime: Runtime, handle: int, attribute: int, address: int) -> None:
    pool, dtype = runtime.find(handle, Pool), _number(attribute)
    value = runtime.memory.read_host(address, dtype.itemsize).view(dtype).item()
    if attribute >= FIRST_COUNTER:
        return _reset(pool, COUNTERS[attribute - FIRST_COUNTER], value)
    pool.settings[attribute] = value


@serves("cudaMemPoolGetAttribute")
def get_pool_attribute(runtime: Runtime, handle: int, attribute: int, address: int) -> None:
    pool, dtype = runtime.find(handle, Pool), _number(attribute)
    if runtime.device.queues.is_idle:  # a pool gives memory back when the host waits
        _trim(pool, pool.settings.get(THRESHOLD, 0))
    is_counted = attribute >= FIRST_COUNTER
    value = getattr(pool, COUNTERS[attribute - FIRST_COUNTER]) if is_counted else int(attribute < THRESHOLD)
    runtime.memory.write_host(address, dtype.type(pool.settings.get(attribute, value)).tobytes())


@serves("cudaMemPoolSetAccess")
def set_pool_access(runtime: Runtime, handle: int, descriptions: CPointer, count: int) -> None:
    runtime.find(handle, Pool)
    for description in descriptions.listed(count):
        choose(runtime, description.location.id)


@serves("cudaMemPoolGetAccess")
def get_pool_access(runtime: Runtime, out: CPointer, handle: int, location: CPointer) -> None:
    runtime.find(handle, Pool)
    out.set(READ_AND_WRITE * (location.get().type == ON_THE_DEVICE))


@serves("cudaMallocAsync")
def allocate_in_turn(runtime: Runtime, out: CPointer, size: int, stream: int) -> None:
    allocate_from_pool(runtime, out, size, _pool(runtime), stream)


@serves("cudaMallocFromPoolAsync")
def allocate_from_pool(runtime: Runtime, out: CPointer, size: int, pool: int, handle: int) -> None:
    stream, device, chosen = runtime.stream(handle), runtime.device, runtime.find(pool, Pool)
    if not (block := allocate(runtime, "device", out, size)):
        return
    if stream in device.captures.of:
        return device.give(stream, graph_allocation(runtime, block))
    block.pool = chosen
    _take(block, chosen)
    device.in_order("allocate", block.allocation, stream, runtime.here())


def graph_allocation(runtime: Runtime, block: Block) -> Node:
    """Its address is fixed now, and each launch of the graph allocates it anew."""
    device, allocation, pool, place = runtime.device, block.allocation, runtime.memory.graph_pool, runtime.here()

    def issue(stream: Stream) -> None:
        if allocation not in device.dormant:
            cure = "Free it first, or instantiate the graph with cudaGraphInstantiateFlagAutoFreeOnLaunch."
            raise Failure("cudaErrorInvalidValue", f"The last launch's allocation of {block} is live. {cure}", "free")
        device.dormant.discard(allocation)
        allocation.written = np.full(block.size, False)
        device.repeats.changed(allocation)
        _take(block, pool)
        device.in_order("allocate", allocation, stream, place)

    block.pool = pool
    device.dormant.add(allocation)
    return Node("MemAlloc", "", issue, place, described={"dptr": allocation.address, "bytesize": block.size})


@serves("cudaDeviceGetGraphMemAttribute")
def get_graph_memory(runtime: Runtime, device: int, attribute: int, address: int) -> None:
    choose(runtime, device)
    counter = GRAPH_COUNTERS[attribute % 4].replace("used", "reserved")  # a graph uses all that is mapped for it
    runtime.memory.write_host(address, np.uint64(getattr(runtime.memory.graph_pool, counter)).tobytes())


@serves("cudaDeviceSetGraphMemAttribute")
def set_graph_memory(runtime: Runtime, device: int, attribute: int, address: int) -> None:
    choose(runtime, device)
    counter = GRAPH_COUNTERS[attribute % 4].replace("used", "reserved")
    _reset(runtime.memory.graph_pool, counter, runtime.process.word_at(address))


@serves("cudaDeviceGraphMemTrim")
def trim_graph_memory(runtime: Runtime, device: int) -> None:
    choose(runtime, device)
    _trim(runtime.memory.graph_pool, 0)


# Hints


@serves("cudaCtxResetPersistingL2Cache")
def reset_persisting_lines(runtime: Runtime) -> None:
    pass


def set_hint(runtime: Runtime, owner: Any, attribute: int, value: CPointer) -> None:
    """`owner` is a stream, or a kernel's node."""
    given = value.get()
    window, most = given.accessPolicyWindow, PROPERTIES["accessPolicyMaxWindowSize"]
    if attribute == POLICY_WINDOW and not (0 <= window.hitRatio <= 1 and window.num_bytes <= most):
        raise Failure("cudaErrorInvalidValue", f"A window has up to {most:,} bytes, and a hit ratio from 0 to 1.")
    runtime.hints.setdefault(owner, {})[attribute] = given


def get_hint(runtime: Runtime, owner: Any, attribute: int, out: CPointer) -> None:
    usual = {"priority": getattr(owner, "priority", 0)} if attribute == PRIORITY else {}
    out.set(runtime.hints.get(owner, {}).get(attribute, usual))


def _for_a_stream(handler: Any, runtime: Runtime, handle: int, *arguments: Any) -> None:
    handler(runtime, runtime.find_stream(handle), *arguments)


serves("cudaStreamSetAttribute")(partial(_for_a_stream, set_hint))
serves("cudaStreamGetAttribute")(partial(_for_a_stream, get_hint))


@serves("cudaStreamCopyAttributes")
def copy_hints(runtime: Runtime, to: int, origin: int) -> None:
    runtime.hints[runtime.find_stream(to)] = dict(runtime.hints.get(runtime.find_stream(origin), {}))


@serves("cudaMemPrefetchBatchAsync")
def prefetch_several(runtime: Runtime, pointers: CPointer, sizes: CPointer, count: int, *_: Any) -> None:
    for address, size in zip(pointers.listed(count), sizes.listed(count), strict=True):
        advise(runtime, address, size)
