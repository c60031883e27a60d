"""The driver's calls that allocate, copy and set memory, and ask about pointers, where a twin's arguments differ."""

import struct
from functools import partial
from typing import Any

from .array_calls import array_at
from .calls import CannotServe, CPointer, Failure, as_python, serves
from .contexts import owner_of
from .host_view import Block
from .memcpy import DEFAULT, ON_DEVICE, TO_DEVICE, TO_HOST, Endpoint, fill_elements
from .state import Runtime
from .twins import OurVariable, call_twin, in_the_drivers_words, struct_of

HOST, DEVICE, ARRAY, UNIFIED = 1, 2, 3, 4  # CUmemorytype
READ_AND_WRITE = 3
# With the letter by which `struct` knows the type of each.
POINTER_ATTRIBUTES = dict.fromkeys(("CONTEXT", "DEVICE_POINTER", "HOST_POINTER", "BUFFER_ID"), "Q")
POINTER_ATTRIBUTES |= dict.fromkeys(("RANGE_START_ADDR", "RANGE_SIZE"), "Q")
POINTER_ATTRIBUTES |= dict.fromkeys(("MEMORY_TYPE", "SYNC_MEMOPS", "IS_MANAGED", "DEVICE_ORDINAL"), "i")
POINTER_ATTRIBUTES |= dict.fromkeys(("MAPPED", "ACCESS_FLAGS"), "i")
KINDS = {"": DEFAULT, "HtoD": TO_DEVICE, "DtoH": TO_HOST, "DtoD": ON_DEVICE}


def _check_size(size: int) -> None:
    if not size:
        raise Failure("CUDA_ERROR_INVALID_VALUE", "Unlike the runtime, the driver does not allocate 0 bytes.")


@serves("cuMemAlloc_v2", "cuMemAllocManaged")
def allocate_bytes(runtime: Runtime, out: CPointer, size: int, *flags: int) -> None:
    _check_size(size)
    call_twin("cudaMallocManaged" if flags else "cudaMalloc", runtime, out, size, *flags)


@serves("cuMemAllocPitch_v2")
def allocate_pitched(runtime: Runtime, out: CPointer, pitch_out: CPointer, width: int, height: int, size: int) -> None:
    _check_size(width * height)
    if size not in (4, 8, 16):
        raise Failure("CUDA_ERROR_INVALID_VALUE", "Its last argument, the size of an element, must be 4, 8 or 16.")
    call_twin("cudaMallocPitch", runtime, out, pitch_out, width, height)


def _copy_bytes(kind: int, runtime: Runtime, to: int, origin: int, size: int, *stream: int) -> None:
    call_twin("cudaMemcpyAsync" if stream else "cudaMemcpy", runtime, to, origin, size, kind, *stream)


for _way, _kind in KINDS.items():
    serves(*(f"cuMemcpy{_way}{form}{'_v2' * bool(_way)}" for form in ("", "Async")))(partial(_copy_bytes, _kind))


@serves("cuMemcpyPeer", "cuMemcpyPeerAsync")
def copy_between_contexts(runtime: Runtime, to: int, _: int, origin: int, __: int, size: int, *stream: int) -> None:
    _copy_bytes(ON_DEVICE, runtime, to, origin, size, *stream)


def as_the_runtimes_copy(runtime: Runtime, c: Any) -> OurVariable:
    """From a CUDA_MEMCPY2D or 3D. The driver counts bytes along a row, and for an array the runtime counts elements."""
    fields, unit, depth = dict[str, Any](), 1, getattr(c, "Depth", 1)
    for side in ("src", "dst"):
        kind, x, y, z, pitch = (getattr(c, side + name, 0) for name in ("MemoryType", "XInBytes", "Y", "Z", "Pitch"))
        if not HOST <= kind <= UNIFIED:
            message = f"Its {side}MemoryType is not set. Start from a struct of zeros, and set both types."
            raise Failure("CUDA_ERROR_INVALID_VALUE", message, "argument")
        if kind == ARRAY:
            fields[f"{side}Array"] = runtime.ffi.cast("void*", array := getattr(c, f"{side}Array"))
            unit = array_at(runtime, as_python(runtime, array)).format.size
            if x % unit or c.WidthInBytes % unit:
                message = f"Its widths count bytes, and must be whole elements of the array, which take {unit} each."
                raise Failure("CUDA_ERROR_INVALID_VALUE", message, "argument")
            x //= unit
        else:
            pointer = runtime.ffi.cast("void*", getattr(c, side + ("Host" if kind == HOST else "Device")))
            rows = max(getattr(c, f"{side}Height", 0), (y + c.Height) * (z + depth == 1))
            pitch = pitch or (x + c.WidthInBytes) * (c.Height * depth == 1)  # which then means nothing
            fields[f"{side}Ptr"] = {"ptr": pointer, "pitch": pitch, "xsize": pitch, "ysize": rows}
        fields[f"{side}Pos"] = {"x": x, "y": y, "z": z}
    kind = DEFAULT if UNIFIED in (c.srcMemoryType, c.dstMemoryType) else 0
    fields["kind"] = kind or TO_HOST * (c.srcMemoryType != HOST) + TO_DEVICE * (c.dstMemoryType != HOST)
    fields["extent"] = {"width": c.WidthInBytes // unit, "height": c.Height, "depth": depth}
    return OurVariable(struct_of(runtime, "struct cudaMemcpy3DParms", fields))


@serves("cuMemcpy2D_v2", "cuMemcpy2DUnaligned_v2", "cuMemcpy2DAsync_v2", "cuMemcpy3D_v2", "cuMemcpy3DAsync_v2")
def copy_a_box(runtime: Runtime, description: CPointer, *stream: int) -> None:
    given = as_the_runtimes_copy(runtime, description.get())
    call_twin("cudaMemcpy3DAsync" if stream else "cudaMemcpy3D", runtime, given, *stream)


def _set_rows(
    size: int,
    runtime: Runtime,
    address: int,
    pitch: int,
    value: int,
    width: int,
    height: int,
    stream: int | None = None,
) -> None:
    if address % size or (height > 1 and pitch % size):
        message = f"Its address and its pitch must be multiples of an element's size, which is {size}."
        raise Failure("CUDA_ERROR_INVALID_VALUE", message, "argument")
    with in_the_drivers_words():
        fill_elements(runtime, Endpoint(address, pitch), value, (1, height, width * size), stream, size)


def _set(size: int, runtime: Runtime, address: int, value: int, count: int, *stream: int) -> None:
    _set_rows(size, runtime, address, 0, value, count, 1, *stream)


for _size in (1, 2, 4):
    serves(*(f"cuMemsetD{8 * _size}{form}" for form in ("_v2", "Async")))(partial(_set, _size))
    serves(*(f"cuMemsetD2D{8 * _size}{form}" for form in ("_v2", "Async")))(partial(_set_rows, _size))


def _live_block(runtime: Runtime, address: int) -> Block | None:
    block = runtime.memory.block_at(address)
    is_inside = block and not block.freed and 0 <= address - block.allocation.address < block.size
    return block if is_inside else runtime.memory.registered_at(address)


@serves("cuMemGetAddressRange_v2")
def range_around(runtime: Runtime, start_out: CPointer, size_out: CPointer, address: int) -> None:
    if not (block := _live_block(runtime, address)):
        raise Failure("CUDA_ERROR_NOT_FOUND", "This address is in no allocation.")
    for out, value in ((start_out, block.host or block.allocation.address), (size_out, block.size)):
        if out:
            out.set(value)


def _attributes(runtime: Runtime, block: Block, address: int) -> dict[str, int]:
    is_the_hosts, start = block.kind in ("pinned", "registered"), block.host or block.allocation.address
    return {
        "CONTEXT": context.handle if (context := owner_of(runtime, block)) else 0,
        "MEMORY_TYPE": HOST if is_the_hosts else DEVICE,
        "DEVICE_POINTER": address,
        "HOST_POINTER": address * (is_the_hosts or block.kind == "managed"),
        "SYNC_MEMOPS": runtime.settings.get(block, block.kind == "managed"),
        "BUFFER_ID": list(runtime.memory.blocks.values()).index(block) + 1,
        "IS_MANAGED": block.kind == "managed",
        "DEVICE_ORDINAL": 0,
        "RANGE_START_ADDR": start,
        "RANGE_SIZE": block.size,
        "MAPPED": 1,
        "ACCESS_FLAGS": READ_AND_WRITE,
    }


def _attribute_named(runtime: Runtime, number: int) -> str:
    if not (name := runtime.ffi.typeof("CUpointer_attribute").elements.get(number)):
        raise Failure("CUDA_ERROR_INVALID_VALUE", f"There is no attribute {number}.")
    if (short := str(name).removeprefix("CU_POINTER_ATTRIBUTE_")) not in POINTER_ATTRIBUTES:
        raise CannotServe(f"The simulator has no {name}.")
    return short


@serves("cuPointerGetAttribute")
def attribute_of_pointer(runtime: Runtime, out: int, number: int, address: int) -> None:
    name = _attribute_named(runtime, number)
    if not (block := _live_block(runtime, address)):
        raise Failure("CUDA_ERROR_INVALID_VALUE", "CUDA did not allocate or register the memory at this address.")
    if not (value := _attributes(runtime, block, address)[name]) and name == "HOST_POINTER":
        raise Failure("CUDA_ERROR_INVALID_VALUE", "The host has no pointer to device memory.")
    runtime.memory.write_host(out, struct.pack(POINTER_ATTRIBUTES[name], value))


@serves("cuPointerGetAttributes")
def attributes_of_pointer(runtime: Runtime, count: int, numbers: CPointer, outs: CPointer, address: int) -> None:
    """Unlike the call for one, it gives zeros for memory that CUDA does not know."""
    block = _live_block(runtime, address)
    values = _attributes(runtime, block, address) if block else {"DEVICE_ORDINAL": -2}
    for number, out in zip(numbers.listed(count), outs.listed(count), strict=True):
        name = _attribute_named(runtime, number)
        runtime.memory.write_host(out, struct.pack(POINTER_ATTRIBUTES[name], values.get(name, 0)))


@serves("cuPointerSetAttribute")
def set_attribute_of_pointer(runtime: Runtime, value: int, number: int, address: int) -> None:
    if _attribute_named(runtime, number) != "SYNC_MEMOPS" or not (block := _live_block(runtime, address)):
        raise Failure("CUDA_ERROR_INVALID_VALUE", "Only SYNC_MEMOPS can be set, and only for memory that CUDA knows.")
    runtime.settings[block] = int(runtime.memory.read_host(value, 1).any())
