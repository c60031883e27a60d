"""The calls that copy and set memory. Each is of a box of bytes: some layers, of some rows, of some width."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...array_kinds import View
from ...device import STAGED_COPY, Node
from ...device.cuda_arrays import Resource, sides_of_copy
from ...heap import Allocation
from . import slips
from .array_calls import array_at, serves_arrays
from .calls import CPointer, Failure, as_python, serves
from .device_calls import choose
from .host_view import Block
from .state import Runtime

KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
TO_DEVICE, TO_HOST, ON_DEVICE, DEFAULT = 1, 2, 3, 4
Box = tuple[int, int, int]
Found = tuple[Block, int] | None  # with the offset into it. None is ordinary memory of the host


class Endpoint(NamedTuple):
    address: int
    pitch: int = 0
    layer_pitch: int = 0

    def span(self, box: Box) -> int:
        return (box[0] - 1) * self.layer_pitch + (box[1] - 1) * self.pitch + box[2]

    def view(self, data: np.ndarray, box: Box) -> np.ndarray:
        return np.lib.stride_tricks.as_strided(data, box, (self.layer_pitch, self.pitch, 1))


def _found(runtime: Runtime, endpoint: Endpoint, box: Box, what: str) -> Found:
    if box[1] > 1 and endpoint.pitch < box[2]:
        message = f"{what} has a pitch of {endpoint.pitch:,}, and its rows are {box[2]:,} wide. Both count bytes."
        error = "cudaErrorInvalidValue" if "Memset" in runtime.call.name else "cudaErrorInvalidPitchValue"
        raise Failure(error, message, "argument")
    if isinstance(runtime.handles.get(endpoint.address), Resource):
        message = f"{what} is a CUDA array, which has no address. Use cudaMemcpy2DToArray, FromArray or cudaMemcpy3D."
        raise Failure("cudaErrorInvalidValue", message, "argument")
    if endpoint.address in runtime.symbols:
        message = (
            f"{what} is a __device__ or __constant__ variable. The host reaches those by cudaMemcpyToSymbol, "
            "cudaMemcpyFromSymbol and cudaGetSymbolAddress."
        )
        raise Failure("cudaErrorInvalidValue", message, "argument")
    if not (found := runtime.memory.bytes_at(endpoint.address, endpoint.span(box), what)):
        runtime.memory.check_host(endpoint.address, endpoint.span(box), what, runtime.call.stack)
    return found


def _pinned(runtime: Runtime, found: Found, endpoint: Endpoint, box: Box) -> Found:
    """If it is the host's own memory, and is registered."""
    if found or not (block := runtime.memory.registered_at(endpoint.address)):
        return None
    offset = endpoint.address - block.host
    return (block, offset) if offset + endpoint.span(box) <= block.size else None


def _space(found: Found) -> str:
    return {"variable": "device", "registered": "pinned"}.get(found[0].kind, found[0].kind) if found else "pageable"


def _on_device(runtime: Runtime, found: Found, endpoint: Endpoint, box: Box) -> View | None:
    return found and View(runtime.device, found[0].allocation, endpoint.view(found[0].allocation.data[found[1] :], box))


@contextmanager
def _blamed_once(runtime: Runtime, *endpoints: Endpoint) -> Iterator[None]:
    """A call that fails leaves its array unwritten, and that is no second mistake."""
    try:
        yield
    except Failure as failure:
        for address in (endpoint.address for endpoint in endpoints if failure.kind):
            if (block := runtime.memory.block_at(address) or runtime.memory.block_behind(address)) and not block.freed:
                block.allocation.mark_written(0, block.size)
        raise


def _refuse_an_ampersand(runtime: Runtime, endpoint: Endpoint, what: str) -> None:
    """For an endpoint that must be on the device."""
    if (block := runtime.memory.block_behind(endpoint.address)) and "&" in runtime.here()().text:
        message = (
            f"{what} is the address of a variable of the host's, which points to {block}. Pass that pointer itself, "
            "with no &. Only the calls that set a pointer, such as cudaMalloc, take its address."
        )
        raise Failure("cudaErrorInvalidValue", message, "host-pointer")


def _check_direction(runtime: Runtime, kind: int, target: Block | None, source: Block | None) -> None:
    if not 0 <= kind <= DEFAULT:
        raise Failure(
            "cudaErrorInvalidMemcpyDirection",
            f"{kind} is not a direction, such as cudaMemcpyHostToDevice.",
            "direction",
        )
    sides = ("destination", target, kind in (TO_DEVICE, ON_DEVICE)), ("source", source, kind in (TO_HOST, ON_DEVICE))
    wrong = [
        (f"its {name} is {block or 'pageable host memory'}", block)
        for name, block, on_device in sides
        if kind != DEFAULT
        and not (block and block.kind == "managed")
        and on_device != bool(block and block.kind != "pinned")
    ]
    if wrong:
        message = (
            f"The direction is cudaMemcpy{KINDS[kind]}, but {' and '.join(words for words, _ in wrong)}. "
            "The order is: to, from, bytes, direction."
        )
        if not all(block for _, block in wrong):
            raise Failure("cudaErrorInvalidValue", message, "direction")
        runtime.report("suspect", f"{message} It works only because CUDA can tell where these pointers are.")


def _copy(runtime: Runtime, to: Endpoint, origin: Endpoint, box: Box, kind: int, handle: int | None) -> None:
    stream = runtime.stream(handle or 0)
    if not all(box):
        return
    with _blamed_once(runtime, to, origin):
        sides = (
            (to, "The destination", kind in (TO_DEVICE, ON_DEVICE)),
            (origin, "The source", kind in (TO_HOST, ON_DEVICE)),
        )
        for endpoint, what, is_on_device in sides:
            if is_on_device:
                _refuse_an_ampersand(runtime, endpoint, what)
        target, source = (_found(runtime, endpoint, box, what) for endpoint, what, _ in sides)
        _check_direction(runtime, kind, target and target[0], source and source[0])
    if bool(target) != bool(source):
        slips.check_host_side(runtime, (origin if target else to).address, box[2])
    pinned_to, pinned_from = _pinned(runtime, target, to, box), _pinned(runtime, source, origin, box)
    into, out_of = _space(target or pinned_to), _space(source or pinned_from)
    # CUDA's "API synchronization behavior". The asynchronous copy to pageable memory has waited on every card so far.
    is_staged = handle is None and (out_of, into) == ("pageable", "device")
    if handle is None:
        waits = not is_staged and (out_of, into) != ("device", "device")
    else:
        waits = into == "pageable" or {into, out_of} <= {"pageable", "pinned"}
    if is_staged or (waits and not (target or source)):
        runtime.wait(stream)
    if runtime.is_doomed:
        return runtime.wait() if waits else None
    move = partial(_move, runtime, to, target, origin, source, box)
    views = _on_device(runtime, target or pinned_to, to, box), _on_device(runtime, source or pinned_from, origin, box)
    if any(views):
        options = {"is_pinned": "pageable" not in (into, out_of), "caveat": STAGED_COPY * is_staged}
        runtime.device.copy(views[0], views[1], move, **options, **runtime.in_stream(stream))
    else:
        runtime.device.give(stream, Node("Memcpy", "", lambda stream: move(), runtime.here()))
    for found, use in ((target, "into"), (source, "out of")):
        _note_size(runtime, found, box, use, host=None if target and source else (origin if target else to).address)
    if waits:
        runtime.wait(stream)


def _move(runtime: Runtime, to: Endpoint, target: Found, origin: Endpoint, source: Found, box: Box) -> None:
    process = runtime.process
    if target and not source and box[:2] == (1, 1):
        process.read_into(origin.address, target[0].allocation.data[target[1] :][: box[2]])
    else:
        values = origin.view(
            source[0].allocation.data[source[1] :] if source else process.read(origin.address, origin.span(box)), box
        )
        if target:
            to.view(target[0].allocation.data[target[1] :], box)[...] = values
        else:
            for layer, row in np.ndindex(box[:2]):
                process.write(to.address + layer * to.layer_pitch + row * to.pitch, values[layer, row])
    if source:
        source[0].allocation.notice_the_hosts_writes(source[1], origin.span(box))
    flags = (
        None
        if not source or source[0].allocation.written is None
        else origin.view(source[0].allocation.written[source[1] :], box)
    )
    if target and not target[0].allocation.is_mapped:
        _mark(target, to, box, flags)
        return
    if target:
        _mark(target, to, box, None)
    if source and flags is not None and not flags.any() and not runtime.causes.has_lost_a_launch:
        runtime.report("suspect", f"This copies garbage to the host: nothing has written that part of {source[0]}.")


def _mark(target: tuple[Block, int], endpoint: Endpoint, box: Box, flags: np.ndarray | None) -> None:
    """Which bytes are now written: all of them, unless they come from device memory that was not."""
    allocation = target[0].allocation
    if flags is None and box[:2] == (1, 1):
        return allocation.mark_written(target[1], box[2])
    if allocation.written is not None or flags is not None:
        endpoint.view(allocation.flags()[target[1] :], box)[...] = True if flags is None else flags


def _note_size(runtime: Runtime, found: Found, box: Box, use: str, host: int | None) -> None:
    if found:
        slips.note_size(runtime, found[0], None if found[1] or box[:2] != (1, 1) else box[2], use, host)


@serves("cudaMemcpy", "cudaMemcpyAsync")
def copy(runtime: Runtime, to: int, origin: int, size: int, kind: int, stream: int | None = None) -> None:
    _copy(runtime, Endpoint(to), Endpoint(origin), (1, 1, size), kind, stream)


@serves("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def copy_to_peer(runtime: Runtime, to: int, device: int, origin: int, other: int, size: int, *stream: int) -> None:
    """Programs that are written for any number of cards make this call with one too."""
    choose(runtime, device or other)
    copy(runtime, to, origin, size, ON_DEVICE, *stream)


@serves("cudaMemcpyBatchAsync")
def copy_several(runtime: Runtime, tos: CPointer, origins: CPointer, sizes: CPointer, count: int, *rest: Any) -> None:
    for to, origin, size in zip(tos.listed(count), origins.listed(count), sizes.listed(count), strict=True):
        copy(runtime, to, origin, size, DEFAULT, rest[-1])


@serves("cudaMemcpy2D", "cudaMemcpy2DAsync")
def copy_rows(
    runtime: Runtime,
    to: int,
    to_pitch: int,
    origin: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: int | None = None,
) -> None:
    if height == 1 and width > min(to_pitch or width, pitch or width):
        raise Failure("cudaErrorInvalidValue", "A pitch is smaller than the row. Both count bytes.", "argument")
    _copy(runtime, Endpoint(to, to_pitch), Endpoint(origin, pitch), (1, height, width), kind, stream)


@serves_arrays("cudaMemcpy3D", "cudaMemcpy3DAsync")
def copy_layers(runtime: Runtime, description: CPointer, stream: int | None = None) -> None:
    c = description.get()
    box, to, origin = sides_of_copy(c, partial(as_python, runtime), partial(array_at, runtime))
    _copy(runtime, Endpoint(*to), Endpoint(*origin), box, c.kind, stream)


def _variable(runtime: Runtime, symbol: int) -> Allocation:
    if (block := runtime.memory.block_at(symbol)) and block.kind == "managed":
        return block.allocation
    if symbol not in runtime.symbols:
        message = "The symbol must be a __device__ or __constant__ variable, by its bare name: no &, and no quotes."
        raise Failure("cudaErrorInvalidSymbol", message, "argument")
    module, name = runtime.symbols[symbol]
    return runtime.readable(module).variable(name, runtime.device.heap)


@serves("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    runtime: Runtime, symbol: int, origin: int, size: int, offset: int, kind: int, stream: int | None = None
) -> None:
    if kind in (0, TO_HOST):
        raise Failure("cudaErrorInvalidMemcpyDirection", "A copy to a symbol goes to the device.", "direction")
    copy(runtime, _variable(runtime, symbol).address + offset, origin, size, kind, stream)


@serves("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    runtime: Runtime, to: int, symbol: int, size: int, offset: int, kind: int, stream: int | None = None
) -> None:
    if kind in (0, TO_DEVICE):
        raise Failure("cudaErrorInvalidMemcpyDirection", "A copy from a symbol comes from the device.", "direction")
    copy(runtime, to, _variable(runtime, symbol).address + offset, size, kind, stream)


@serves("cudaGetSymbolAddress")
def symbol_address(runtime: Runtime, out: CPointer, symbol: int) -> None:
    out.set(_variable(runtime, symbol).address)


@serves("cudaGetSymbolSize")
def symbol_size(runtime: Runtime, out: CPointer, symbol: int) -> None:
    out.set(_variable(runtime, symbol).data.size)


def fill_elements(
    runtime: Runtime, endpoint: Endpoint, value: int, box: Box, handle: int | None, itemsize: int = 1
) -> None:
    """The runtime sets bytes, and the driver also sets wider elements."""
    stream = runtime.stream(handle or 0)
    if not all(box) or runtime.is_doomed:
        return slips.check_fill(runtime, None, value, box[2])
    with _blamed_once(runtime, endpoint):
        _refuse_an_ampersand(runtime, endpoint, "The array")
        if not (target := _found(runtime, endpoint, box, "The array")):
            message = "cudaMemset is for memory that CUDA allocated, and this is the host's own. Use memset."
            raise Failure("cudaErrorInvalidValue", message, "host-pointer")
    if itemsize == 1:
        slips.check_fill(runtime, target[0], value, box[2])

    def move() -> None:
        endpoint.view(target[0].allocation.data[target[1] :], box).view(f"u{itemsize}")[...] = value % 256**itemsize
        _mark(target, endpoint, box, None)

    runtime.device.copy(
        _on_device(runtime, target, endpoint, box), value, move, is_fill=True, **runtime.in_stream(stream)
    )
    _note_size(runtime, target, box, "into", None)
    if handle is None and target[0].allocation.is_mapped:
        runtime.wait(stream)


@serves("cudaMemset", "cudaMemsetAsync")
def fill(runtime: Runtime, address: int, value: int, size: int, stream: int | None = None) -> None:
    fill_elements(runtime, Endpoint(address), value, (1, 1, size), stream)


@serves("cudaMemset2D", "cudaMemset2DAsync")
def fill_rows(
    runtime: Runtime, address: int, pitch: int, value: int, width: int, height: int, stream: int | None = None
) -> None:
    fill_elements(runtime, Endpoint(address, pitch), value, (1, height, width), stream)


@serves("cudaMemset3D", "cudaMemset3DAsync")
def fill_layers(runtime: Runtime, pointer: Any, value: int, extent: Any, stream: int | None = None) -> None:
    endpoint = Endpoint(as_python(runtime, pointer.ptr), pointer.pitch, pointer.pitch * pointer.ysize)
    fill_elements(runtime, endpoint, value, (extent.depth, extent.height, extent.width), stream)
