"""Explains a signal that the program gets, and the host's own free() on CUDA's memory."""

import signal
import struct
from collections.abc import Hashable
from functools import partial

from ...device import too_long
from ...findings import Finding
from ...heap import HEAP_START
from .calls import NO_MEMORY
from .host_view import FREED_BY, Block
from .state import Runtime

REGISTER_BYTES, STACK_REACH, PAGE = 272, 2**34, 4096
DIE, TRY_AGAIN, TRY_ONE_INSTRUCTION = range(3)  # as in channel.c
SIGNALS = {
    signal.SIGFPE: "The program crashed, probably by dividing an integer by 0.",
    signal.SIGABRT: "The program aborted: an assertion failed, an exception was not caught, or its heap is damaged.",
    signal.SIGILL: "The program ran into an illegal instruction. Does a function end without returning its value?",
}
SIGNALS[signal.SIGTRAP] = SIGNALS[signal.SIGILL]  # gcc's trap raises the one on arm64, and the other on x86


def on_signal(runtime: Runtime, seconds: float) -> int:
    """Returns what the program is to do."""
    number, address, registers, is_write = struct.unpack("4Q", runtime.call.arguments)
    interrupted, *callers = runtime.call.frames[3:]  # past gpulab's two, and the system's one
    place = partial(runtime.symboliser.of, frames := (interrupted + 1, *callers))
    if number == signal.SIGSEGV and runtime.guard.excuses(address, bool(is_write), place):
        return TRY_ONE_INSTRUCTION if runtime.guard.is_stepping else TRY_AGAIN
    if number == signal.SIGABRT and runtime.sticky:  # Thrust throws a kernel's fault, which has been reported
        return DIE
    cause: Hashable = None
    if number == signal.SIGXCPU:
        kind, message = "timeout", too_long(seconds, "The host was on this line. Is its loop endless?")
    elif number in SIGNALS:
        kind, message = "crash", SIGNALS[signal.Signals(number)]
    elif block := _block_used(runtime, address, registers):
        is_in_thrust = any("thrust::" in frame.function for frame in runtime.symboliser.frames(frames))
        (kind, message), cause = _in_block(block, address, is_in_thrust), block.cause
    else:
        kind, message, cause = "crash", _outside_blocks(runtime, address), NO_MEMORY if address < PAGE else None
    runtime.causes.add(Finding.at(place(), kind, message), cause)
    if number != signal.SIGABRT:  # which may have come from inside the C library
        runtime.process.call("fflush", 0)
    return DIE


def _block_used(runtime: Runtime, address: int, registers: int) -> Block | None:
    if address:
        return runtime.memory.block_at(address)
    # For an address that cannot exist, an x86 processor does not say which it was.
    words = runtime.process.read(registers, REGISTER_BYTES).view("u8").tolist()
    return next(filter(None, (runtime.memory.block_at(word) for word in words if word >= HEAP_START)), None)


def _outside_blocks(runtime: Runtime, address: int) -> str:
    mappings = runtime.symboliser.mappings()
    stack = next((mapping.start for mapping in mappings if mapping.path == "[stack]"), 0)
    if 0 < stack - address < STACK_REACH and address > max(m.end for m in mappings if m.end < stack):
        return "The program's stack overflowed. A large array must come from malloc, or be static."
    cause = "a null pointer" if address < PAGE else "an address where it has no memory. Is an index too large"
    return f"The program crashed: the host used {cause}{'.' if address < PAGE else '?'}"


def _in_block(block: Block, address: int, is_in_thrust: bool) -> tuple[str, str]:
    if not block.allocation.is_mapped and is_in_thrust:
        return "device-pointer", (
            f"Thrust runs this call on the host, which cannot follow a pointer to {block}. It takes a plain pointer "
            "for the host's, and so does thrust::host. Pass thrust::device as the first argument, or wrap each "
            "pointer to the device in thrust::device_pointer_cast."
        )
    if not block.allocation.is_mapped:
        return "device-pointer", (
            f"The host follows a pointer to {block}, which only kernels can do. Move the data with cudaMemcpy, clear "
            "it with cudaMemset, or allocate it with cudaMallocManaged."
        )
    if block.freed:
        return "freed", f"The host uses {block}, which was {block.fate}"
    offset = address - block.allocation.address
    return "out-of-bounds", f"The host uses byte {offset:,} of {block}, which has {block.size:,}."


def on_free(runtime: Runtime) -> bool:
    """Returns whether the memory is CUDA's."""
    if block := runtime.memory.block_at(int.from_bytes(runtime.call.arguments, "little")):
        freer = FREED_BY.get(block.kind, "nothing")
        runtime.report("free", f"free or delete is given {block}, which {freer} frees. On a GPU this crashes.")
    return block is not None
