"""A program's allocations, and what its pointers point to.

Device memory has addresses that the host cannot use. Pinned and managed memory lies in a file that both processes map.
"""

import mmap
import os
import resource
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...device import Device, Place
from ...h100 import PROPERTIES
from ...heap import MAPPED_END, MAPPED_SPACING, MAPPED_START, Allocation, base_of
from ...host import free_memory
from ...interpreter import kernel_heap_in
from .calls import NO_MEMORY, CannotServe, Failure
from .process import BadAddress, Process
from .symboliser import Symboliser

MAX_BYTES, SMALL_BYTES = 2**32, 2**26
MAP_FIXED_NOREPLACE, PAGE = 0x100000, mmap.PAGESIZE
CHUNK_HEADER, IS_MMAPPED = 16, 2  # of glibc's malloc
NO_AMPERSAND = "Is there an & too many? For a std::vector, pass v.data()."
FREED_BY = {"device": "cudaFree", "managed": "cudaFree", "pinned": "cudaFreeHost", "registered": "cudaHostUnregister"}


@dataclass(eq=False)
class Pool:
    used: int = 0  # bytes, as are the next three
    most_used: int = 0
    reserved: int = 0
    most_reserved: int = 0
    settings: dict[int, int] = field(default_factory=dict)


@dataclass(eq=False)
class Block:
    kind: str  # device, managed, pinned, variable; or registered, for a copy of the host's own memory
    allocation: Allocation
    made: Place
    freed: Place | None = None
    why_freed: Callable[[], str] = str
    cause: Hashable = None  # of the findings about it once it is freed
    pitch: int = 0
    pool: Pool | None = None  # as that of cudaMallocAsync has
    is_reserved: bool = False  # by cuMemAddressReserve
    host: int = 0  # where registered memory really is
    itemsize: int = 0  # of its elements, once a kernel's parameter has told
    uses: dict[str, tuple[int, Place] | None] = field(default_factory=dict)  # for slips.py, as is the next
    fills: dict[int, Place] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.allocation.shape[0]

    @property
    def fate(self) -> str:
        """Ends a sentence about one that is freed."""
        return f"freed on {self.freed and self.freed()}.{self.why_freed()}"

    def __str__(self) -> str:
        if self.is_reserved:
            return f"what cuMemMap and cuMemSetAccess have made usable of the addresses from {self.made()}"
        return "a variable on the device" if self.kind == "variable" else f"the {self.kind} memory from {self.made()}"


class ProgramMemory:
    def __init__(
        self, process: Process, symboliser: Symboliser, device: Device, here: Callable[[], Place], shared_file: int
    ) -> None:
        self._process, self._symboliser, self._device, self._file = process, symboliser, device, shared_file
        self._here = here
        self.blocks: dict[int, Block] = {}  # by address, the freed ones too
        self.registered: dict[int, Block] = {}  # by the host's address
        self.used, self.graph_pool = 0, Pool()
        self._next_slot = 0

    def check_room(self, size: int) -> None:
        if self.used + size > PROPERTIES["totalGlobalMem"]:
            raise Failure(
                "cudaErrorMemoryAllocation", f"It asks for {size:,} bytes, which is more than the card has left."
            )
        if size > MAX_BYTES or (size > SMALL_BYTES and size > free_memory()):
            limit = f"{MAX_BYTES // 2**30} GiB in one allocation" if size > MAX_BYTES else "this machine's free memory"
            raise CannotServe(
                f"It asks for {size / 2**30:.1f} GiB, and the simulator's limit is {limit}. Use a smaller problem."
            )

    def allocate(self, kind: str, size: int, at: int | None = None) -> Block:
        self.check_room(size)
        is_shared = kind in ("managed", "pinned")
        allocation = self._device.heap.allocate((size,), np.dtype(np.uint8), self._free_slot() if is_shared else at)
        if is_shared:
            self._share(allocation)
            self._device.share(allocation)
        if kind == "registered":
            allocation.written = None
        if kind in ("pinned", "registered"):
            allocation.is_pinned = True
        self.used += size
        self.blocks[allocation.address] = block = Block(kind, allocation, self._here())
        return block

    def _free_slot(self) -> int:
        slots = range(MAPPED_START, MAPPED_END, MAPPED_SPACING)
        for _ in slots:
            address, self._next_slot = slots[self._next_slot], (self._next_slot + 1) % len(slots)
            if not self._device.heap.find(address):
                return address
        raise CannotServe(f"The simulator's limit is {len(slots):,} allocations of managed or pinned memory at a time.")

    def _share(self, allocation: Allocation) -> None:
        address, size, both = allocation.address, allocation.data.size, mmap.PROT_READ | mmap.PROT_WRITE
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Python holds one for each mapping
        offset = os.fstat(self._file).st_size
        os.ftruncate(self._file, offset + -(-size // mmap.PAGESIZE) * mmap.PAGESIZE)
        allocation.data = np.frombuffer(mmap.mmap(self._file, size, offset=offset), np.uint8)
        if (
            self._process.call("mmap", address, size, both, mmap.MAP_SHARED | MAP_FIXED_NOREPLACE, self._file, offset)
            != address
        ):
            raise CannotServe("This machine would not map managed or pinned memory at the simulator's address for it.")

    def free(self, block: Block, why: Callable[[], str] = str, cause: Hashable = None) -> None:
        allocation, block.why_freed, block.cause = block.allocation, why, cause or block
        self._device.heap.free(allocation)
        self._device.queues.pending.pop(allocation, None)
        self._device.shared.discard(allocation)
        if allocation.is_mapped:
            self._process.call("munmap", allocation.address, block.size)
            allocation.data.base.obj.madvise(mmap.MADV_REMOVE)  # type: ignore[union-attr]
        self.registered.pop(block.host, None)
        self.used, block.freed, allocation.data, allocation.written = (
            self.used - block.size,
            self._here(),
            np.empty(0, np.uint8),
            None,
        )
        allocation.forget_views()

    def block_at(self, address: int) -> Block | None:
        """The one that this address is in or near, even if it has been freed."""
        base = base_of(address)
        if base not in self.blocks and (variable := self._device.heap.find(base)):
            self.blocks[base] = Block("variable", variable, self._here())
        return self.blocks.get(base)

    def pointer_at(self, address: int) -> int:
        """What a variable of the host's holds, or 0 if there is none at this address."""
        try:
            return 0 if self.block_at(address) else self._process.word_at(address)
        except BadAddress:
            return 0

    def block_behind(self, address: int) -> Block | None:
        """If this is the address of a variable of the host's that points to a block."""
        block = self.block_at(pointer := self.pointer_at(address))
        return block if block and 0 <= pointer - block.allocation.address < block.size else None

    def registered_at(self, address: int) -> Block | None:
        return next((b for host, b in self.registered.items() if host <= address < host + b.size), None)

    def bytes_at(self, address: int, size: int, what: str) -> tuple[Block, int] | None:
        """The block and the offset; or None, for ordinary memory of the host. `what` names the pointer."""
        if not (block := self.block_at(address)):
            return None
        if block.freed:
            message = f"{what} points to {block}, which was {block.fate}"
            raise Failure("cudaErrorInvalidValue", message, "freed", block.cause)
        if block.kind == "variable" and block.allocation in kernel_heap_in(self._device.heap).variables.values():
            message = f"{what} comes from a kernel's malloc or new, and only kernels can use such memory."
            cure = "Have a kernel copy it into an array from cudaMalloc, and free it in a kernel too."
            raise Failure("cudaErrorInvalidValue", f"{message} {cure}", "argument")
        offset = address - block.allocation.address
        if not 0 <= offset <= block.size - size:
            start = f", from byte {offset:,} on" * bool(offset)
            message = f"{what} needs {size:,} bytes{start}, but {block} has {block.size:,}."
            message += " Is a sizeof missing there, or one too many here?" * (size in (4 * block.size, 8 * block.size))
            raise Failure("cudaErrorInvalidValue", message, "out-of-bounds")
        return block, offset

    def _shared(self, address: int, size: int) -> np.ndarray | None:
        """The host's memory there, if it is shared. Its pages may be protected in the program."""
        if not (found := self.bytes_at(address, size, "A pointer to the host's memory")):
            return None
        if not found[0].allocation.is_mapped:
            message = f"It follows a pointer that must be the host's, but that one points to {found[0]}."
            raise Failure("cudaErrorInvalidValue", message, "device-pointer")
        return found[0].allocation.data[found[1] :][:size]

    def read_host(self, address: int, size: int) -> np.ndarray:
        shared = self._shared(address, size)
        return self._process.read(address, size) if shared is None else shared.copy()

    def write_host(self, address: int, data: Any) -> None:
        if (shared := self._shared(address, len(data))) is None:
            self._process.write(address, data)
        else:
            shared[:] = np.frombuffer(data, np.uint8)

    def own_pages(self, block: Block) -> range:
        """The addresses of the pages of registered memory that hold nothing else, and can therefore be protected."""
        start, end = block.host, block.host + block.size
        is_whole = start % PAGE == CHUNK_HEADER and self._process.size_of_block(start) == block.size
        if is_whole and self._process.word_at(start - 8) & IS_MMAPPED:  # malloc has made a mapping for it alone
            return range(start - CHUNK_HEADER, end + -end % PAGE)
        return range(start + -start % PAGE, end - end % PAGE)

    def room_at(self, address: int) -> int | None:
        """The size of the host's array that starts here, if that is known. One on the stack is not."""
        return self._process.size_of_block(address) or self._symboliser.size_of_variable(address)

    def check_host(self, address: int, size: int, what: str, stack: tuple[int, ...]) -> None:
        """That the host has so many bytes there, as far as can be told. `stack` is that of the present call."""
        if not self._process.has(address):
            raise Failure("cudaErrorInvalidValue", f"{what} is null, or was never set.", "argument", NO_MEMORY)
        if (room := self.room_at(address)) is not None and size > room:
            problem = f"the host allocated only {room:,} there."
        elif any(address < border < address + size for border in stack) or not self._process.has(address + size - 1):
            problem = "the host's variable there is smaller."
        else:
            return
        if self.block_behind(address) or self._process.has(self.pointer_at(address)):
            problem += f" It holds a pointer. {NO_AMPERSAND}"
        message = f"{what} needs {size:,} bytes, but {problem} (A GPU's runtime does not check this, and overruns it.)"
        raise Failure("cudaErrorInvalidValue", message, "out-of-bounds")
