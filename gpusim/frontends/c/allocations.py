"""The calls that allocate and free memory, and that ask about it."""

from typing import Any

from ...device import Node, Stream, StreamAccess
from ...device.cuda_arrays import Resource
from ...h100 import PROPERTIES
from ...spans import Spans
from .calls import CPointer, Failure, check_flags, serves
from .host_view import FREED_BY, Block
from .owners import why_freed
from .state import Runtime

PITCH, MAPPED = 512, 2
ATTACH_GLOBAL, ATTACH_HOST, ATTACH_SINGLE = 1, 2, 4
TYPES = {"pinned": 1, "registered": 1, "device": 2, "variable": 2, "managed": 3}  # cudaMemoryType


def allocate(runtime: Runtime, kind: str, out: CPointer, size: int) -> Block | None:
    if (holder := runtime.memory.block_at(out)) and not holder.allocation.is_mapped and not holder.freed:
        message = (
            f"The pointer that it is to set lies in {holder}, which the host cannot write. Allocate into a variable of "
            "the host's, and then copy that pointer into place with cudaMemcpy."
        )
        holder.allocation.written = None  # or its unset pointer would be reported too
        raise Failure("cudaErrorInvalidValue", message, "device-pointer")
    if out in runtime.symbols:
        message = (
            "This sets the host's copy of a __device__ pointer, which kernels do not see. Allocate into a variable of "
            "the host's, and then pass its address to cudaMemcpyToSymbol."
        )
        runtime.report("suspect", message)
    if not size:
        runtime.empty_allocation = runtime.here()
    out.set(0)
    block = runtime.memory.allocate(kind, size) if size else None
    out.set(block.allocation.address if block else 0)
    return block


@serves("cudaMalloc")
def allocate_on_device(runtime: Runtime, out: CPointer, size: int) -> None:
    allocate(runtime, "device", out, size)


@serves("cudaMallocManaged")
def allocate_managed(runtime: Runtime, out: CPointer, size: int, flags: int) -> None:
    if flags not in (ATTACH_GLOBAL, ATTACH_HOST):
        raise Failure("cudaErrorInvalidValue", "Its flags must be cudaMemAttachGlobal or cudaMemAttachHost.")
    allocate(runtime, "managed", out, size)


@serves("cudaMallocHost", "cudaHostAlloc")
def allocate_pinned(runtime: Runtime, out: CPointer, size: int, flags: int = 0) -> None:
    check_flags(flags, 7)
    if block := allocate(runtime, "pinned", out, size):
        runtime.hints[block] = {0: flags}


@serves("cudaHostGetFlags")
def pinned_flags(runtime: Runtime, out: CPointer, address: int) -> None:
    block = runtime.memory.block_at(address) or runtime.memory.registered_at(address)
    if not block or block.freed or not block.allocation.is_pinned:
        raise Failure("cudaErrorInvalidValue", "This is not pinned memory.")
    out.set(runtime.hints.get(block, {}).get(0, 0) | MAPPED)  # which all of it is


@serves("cudaMallocPitch")
def allocate_rows(runtime: Runtime, out: CPointer, pitch_out: CPointer, width: int, height: int) -> None:
    pitch_out.set(pitch := -(-width // PITCH) * PITCH if height else 0)
    if block := allocate(runtime, "device", out, pitch * height):
        runtime.device.outputs.padded(block.allocation, width, pitch)
        block.pitch = pitch


@serves("cudaMalloc3D")
def allocate_layers(runtime: Runtime, out: CPointer, extent: Any) -> None:
    pitch = -(-extent.width // PITCH) * PITCH
    size = pitch * extent.height * extent.depth
    address = 0
    if size:
        allocation = runtime.memory.allocate("device", size).allocation
        runtime.device.outputs.padded(allocation, extent.width, pitch)
        address = allocation.address
    out.set({"ptr": address, "pitch": pitch, "xsize": extent.width, "ysize": extent.height})


@serves("cudaFree", "cudaFreeHost", "cudaFreeAsync")
def free(runtime: Runtime, address: int, stream: int | None = None) -> None:
    if not address:
        return
    block, name = runtime.memory.block_at(address), "cudaFreeHost" if "Host" in runtime.call.name else "cudaFree"
    if isinstance(runtime.handles.get(address), Resource):
        problem = "This is a CUDA array, which cudaFreeArray frees, or with a mipmap, cudaFreeMipmappedArray."
    elif block is None:
        problem = "CUDA did not allocate this pointer. Memory from malloc goes to free, and that from new to delete."
    elif block.freed:
        problem = f"This is {block}, which was already {block.fate}"
    elif block.is_reserved:
        problem = "These addresses were reserved, so they go to cuMemUnmap, and then to cuMemAddressFree."
    elif block.kind == "variable":
        problem = "This is a __device__ variable, or memory from a kernel's malloc or new, which a kernel must free."
    elif address != block.allocation.address:
        problem = f"This pointer is {address - block.allocation.address:,} bytes into {block}, and not its start."
    elif FREED_BY.get(block.kind) != name:
        problem = f"This is {block}, which {FREED_BY.get(block.kind, 'nothing')} frees."
    else:
        if stream is not None:
            return _free_in_turn(runtime, block, runtime.stream(stream))
        if block.pool:
            runtime.device.backlog.clear_before()
            _check_idle(runtime, block)
        else:
            runtime.wait()
        return _release(runtime, block, runtime.call.frames)
    raise Failure("cudaErrorInvalidValue", problem, "free", block and block.cause)


def _release(runtime: Runtime, block: Block, frames: tuple[int, ...]) -> None:
    """A graph's own memory keeps its address, for the graph's next launch."""
    if block.allocation in runtime.device.dormant:
        message = f"This frees {block}, which belongs to a graph, and is not allocated now."
        raise Failure("cudaErrorInvalidValue", message, "free")
    runtime.check_shared_output(block)
    if block.pool:
        block.pool.used -= block.size
    if block.pool is runtime.memory.graph_pool:
        return runtime.device.dormant.add(block.allocation)
    runtime.memory.free(block, lambda: why_freed(runtime.symboliser.frames(frames)))


def _free_in_turn(runtime: Runtime, block: Block, stream: Stream) -> None:
    place, frames = runtime.here(), runtime.call.frames

    def issue(stream: Stream) -> None:
        runtime.device.backlog.clear_before(stream)
        runtime.device.in_order("free", block.allocation, stream, place)
        _release(runtime, block, frames)

    if stream in runtime.device.captures.of and block.pool is not runtime.memory.graph_pool:
        raise Failure("cudaErrorInvalidValue", "A graph can free only memory that a graph has allocated.", "free")
    runtime.device.give(stream, Node("MemFree", "", issue, place, described=block.allocation.address))


def _check_idle(runtime: Runtime, block: Block) -> None:
    access = StreamAccess("allocate", Spans.of(0, block.size), "")  # which conflicts with all but the allocation
    if unfinished := runtime.device.queues.conflict(block.allocation, access):
        runtime.report(
            "unsynchronized",
            f"This frees {block} while {unfinished.operation} may still be using it. cudaFree does not wait when the "
            "memory came from cudaMallocAsync. Use cudaFreeAsync in the same stream, or wait first.",
        )


@serves("cudaHostRegister")
def register(runtime: Runtime, address: int, size: int, flags: int) -> None:
    check_flags(flags, 15)
    if not size or runtime.memory.block_at(address):
        raise Failure("cudaErrorInvalidValue", "It takes at least one byte of memory that CUDA did not allocate.")
    if any(-size < address - host < block.size for host, block in runtime.memory.registered.items()):
        raise Failure("cudaErrorHostMemoryAlreadyRegistered", "Some of this memory is pinned already.")
    runtime.memory.check_host(address, size, "The pointer", runtime.call.stack)
    runtime.memory.registered[address] = block = runtime.memory.allocate("registered", size)
    block.host = address
    runtime.guard.watch(block.allocation, address, runtime.memory.own_pages(block))


@serves("cudaHostUnregister")
def unregister(runtime: Runtime, address: int) -> None:
    if address not in runtime.memory.registered:
        error = "cudaErrorInvalidValue" if runtime.memory.registered_at(address) else "cudaErrorHostMemoryNotRegistered"
        raise Failure(error, "This pointer was not given to cudaHostRegister.", "free")
    runtime.wait()
    runtime.memory.free(runtime.memory.registered[address])


@serves("cudaHostGetDevicePointer")
def device_pointer(runtime: Runtime, out: CPointer, address: int, flags: int) -> None:
    check_flags(flags, 0)
    block = runtime.memory.block_at(address)
    if not (runtime.memory.registered_at(address) or (block and block.allocation.is_mapped and not block.freed)):
        message = "Only memory from cudaHostAlloc or cudaHostRegister has a pointer on the device."
        raise Failure("cudaErrorInvalidValue", message, "host-pointer")
    out.set(int(address))  # a kernel can use the host's own


@serves("cudaPointerGetAttributes")
def describe_pointer(runtime: Runtime, out: CPointer, address: int) -> None:
    block = runtime.memory.block_at(address) or runtime.memory.registered_at(address)
    kind = TYPES[block.kind] if block and not block.freed else 0
    pointers = {"hostPointer": address * (kind != TYPES["device"]), "devicePointer": address * bool(kind)}
    out.set({"type": kind, "device": 0 if kind else -2} | pointers)


@serves("cudaMemGetInfo")
def describe_memory(runtime: Runtime, free_out: CPointer, total_out: CPointer) -> None:
    for out, used in ((free_out, runtime.memory.used), (total_out, 0)):
        if out:
            out.set(PROPERTIES["totalGlobalMem"] - used)


@serves("cudaMemPrefetchAsync", "cudaMemPrefetchAsync_v2", "cudaMemAdvise", "cudaMemAdvise_v2")
def advise(runtime: Runtime, address: int, size: int, *_: Any) -> None:
    """Managed memory lies in one place here, so there is nothing to move."""
    found = runtime.memory.bytes_at(address, size, "The pointer")
    if not found or found[0].kind != "managed":
        raise Failure("cudaErrorInvalidValue", "This call is for memory from cudaMallocManaged.", "argument")


@serves("cudaStreamAttachMemAsync")
def attach(runtime: Runtime, stream: int, address: int, size: int, flags: int) -> None:
    runtime.stream(stream)
    if flags not in (ATTACH_GLOBAL, ATTACH_HOST, ATTACH_SINGLE):
        raise Failure("cudaErrorInvalidValue", "Its flags must be one of the cudaMemAttach constants.")
    advise(runtime, address, size)
