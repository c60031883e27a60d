"""The driver's calls that reserve addresses, and map memory to them.

The simulator's arrays are contiguous. So a reservation is one array, which ends at its first byte that is not mapped,
or that the device has no access to. It is made anew whenever that end moves.
"""

from dataclasses import dataclass, field
from typing import Any

from ...heap import SPACING, Buffer, base_of
from .calls import CannotServe, CPointer, Failure, check_flags, serves
from .contexts import without_an_owner
from .device_calls import choose
from .host_view import Block
from .state import Runtime

GRANULE = 2**21
PINNED, ON_A_DEVICE = 1, 1  # CUmemAllocationType, and CUmemLocationType
NO_ACCESS, READ_AND_WRITE = 0, 3  # CUmemAccess_flags


@dataclass(eq=False)
class PhysicalMemory:
    contents: Buffer  # while no array holds them
    size: int
    properties: Any
    users: int = 1  # of its handle


@dataclass
class MappedRange:
    memory: PhysicalMemory
    handle: int
    is_accessible: bool = False


@dataclass
class Reservation:
    address: int
    size: int
    block: Block
    mapped: dict[int, MappedRange] = field(default_factory=dict)  # by offset
    held: dict[int, PhysicalMemory] = field(default_factory=dict)  # those that the block holds

    def within(self, address: int, size: int) -> dict[int, MappedRange]:
        """Those in this range, which must not cut one."""
        start = address - self.address
        found = {at: each for at, each in self.mapped.items() if -each.memory.size < at - start < size}
        if any(at < start or at + each.memory.size > start + size for at, each in found.items()):
            raise _invalid("This range covers only a part of a mapping from cuMemMap.")
        return found


def _invalid(message: str) -> Failure:
    return Failure("CUDA_ERROR_INVALID_VALUE", message, "argument")


def _check_granules(*sizes: int) -> None:
    if not sizes[0] or any(size % GRANULE for size in sizes):
        raise _invalid(f"Its sizes must be multiples of {GRANULE:,}, which cuMemGetAllocationGranularity gives.")


def _check_location(runtime: Runtime, location: Any) -> None:
    if not location.type:
        raise _invalid("Its location needs a type, such as CU_MEM_LOCATION_TYPE_DEVICE.")
    if location.type != ON_A_DEVICE:
        raise CannotServe("The simulator has no virtual memory management for the host's memory.")
    choose(runtime, location.id)


def _reservation_at(runtime: Runtime, address: int, size: int = 1) -> Reservation:
    found = runtime.handles.get(base_of(address))
    if isinstance(found, Reservation) and 0 <= address - found.address <= found.size - size:
        return found
    raise _invalid("This range does not lie in one from cuMemAddressReserve.")


def _memory_at(runtime: Runtime, handle: int) -> PhysicalMemory:
    if not isinstance(memory := runtime.handles.get(handle), PhysicalMemory):
        raise _invalid("This handle did not come from cuMemCreate, or has been released.")
    return memory


def _move(target: Buffer, to: int, source: Buffer, start: int, size: int) -> None:
    target.data[to : to + size] = source.data[start : start + size]
    target.flags()[to : to + size] = True if source.written is None else source.written[start : start + size]
    target.forget_if_all_written()


def _remake(runtime: Runtime, reservation: Reservation) -> None:
    usable, end, old = dict[int, PhysicalMemory](), 0, reservation.block
    while (each := reservation.mapped.get(end)) and each.is_accessible:
        usable[end], end = each.memory, end + each.memory.size
    if usable == reservation.held:
        return
    runtime.device.backlog.clear_before()
    for offset, memory in reservation.held.items():
        _move(memory.contents, 0, old.allocation, offset, memory.size)
    runtime.memory.free(old)
    reservation.held, reservation.block = usable, _block(runtime, end, reservation.address)
    reservation.block.made = old.made
    for offset, memory in usable.items():
        _move(reservation.block.allocation, offset, memory.contents, 0, memory.size)


def _block(runtime: Runtime, size: int, address: int | None = None) -> Block:
    without_an_owner(runtime, block := runtime.memory.allocate("device", size, address))
    block.is_reserved = True
    return block


@serves("cuMemGetAllocationGranularity")
def granularity(runtime: Runtime, out: CPointer, properties: CPointer, option: int) -> None:
    _check_location(runtime, properties.get().location)
    out.set(GRANULE)


@serves("cuMemAddressReserve")
def reserve(runtime: Runtime, out: CPointer, size: int, alignment: int, wish: int, flags: int) -> None:
    """The address that is wished for is only a hint, and is never free here."""
    check_flags(flags, 0)
    _check_granules(size)
    if alignment.bit_count() > 1:
        raise _invalid("Its alignment must be 0, or a power of two.")
    if size > SPACING // 2:
        raise CannotServe(f"The simulator's limit is {SPACING >> 31} GiB of addresses in one reservation.")
    block = _block(runtime, 0)
    address = block.allocation.address
    runtime.handles[address] = Reservation(address, size, block)
    without_an_owner(runtime, address)
    out.set(address)


@serves("cuMemAddressFree")
def free_addresses(runtime: Runtime, address: int, size: int) -> None:
    reservation = _reservation_at(runtime, address)
    if (address, size) != (reservation.address, reservation.size) or reservation.mapped:
        raise _invalid(f"It frees all {reservation.size:,} bytes of a reservation, once cuMemUnmap has emptied them.")
    runtime.memory.free(reservation.block)
    del runtime.handles[address]


@serves("cuMemCreate")
def create_memory(runtime: Runtime, out: CPointer, size: int, properties: CPointer, flags: int) -> None:
    check_flags(flags, 0)
    _check_granules(size)
    _check_location(runtime, (given := properties.get()).location)
    if given.type != PINNED:
        raise _invalid("The type among its properties must be CU_MEM_ALLOCATION_TYPE_PINNED.")
    runtime.memory.check_room(size)
    out.set(handle := runtime.new_handle(PhysicalMemory(Buffer(size), size, given)))
    without_an_owner(runtime, handle)


@serves("cuMemRelease")
def release_memory(runtime: Runtime, handle: int) -> None:
    """The memory lasts until it is unmapped too."""
    (memory := _memory_at(runtime, handle)).users -= 1
    if not memory.users:
        del runtime.handles[handle]


@serves("cuMemRetainAllocationHandle")
def retain_memory(runtime: Runtime, out: CPointer, address: int) -> None:
    mapped = _mapped_at(runtime, address)
    mapped.memory.users += 1
    runtime.handles[mapped.handle] = mapped.memory
    out.set(mapped.handle)


def _mapped_at(runtime: Runtime, address: int) -> MappedRange:
    reservation = _reservation_at(runtime, address)
    for offset, mapped in reservation.mapped.items():
        if 0 <= address - reservation.address - offset < mapped.memory.size:
            return mapped
    raise _invalid("Nothing is mapped at this address.")


@serves("cuMemGetAllocationPropertiesFromHandle")
def properties_of_memory(runtime: Runtime, out: CPointer, handle: int) -> None:
    out.set(_memory_at(runtime, handle).properties)


@serves("cuMemMap")
def map_memory(runtime: Runtime, address: int, size: int, start: int, handle: int, flags: int) -> None:
    check_flags(flags, 0)
    _check_granules(size, address)
    reservation, memory = _reservation_at(runtime, address, size), _memory_at(runtime, handle)
    offset = address - reservation.address
    if start or size != memory.size:
        raise Failure("CUDA_ERROR_NOT_SUPPORTED", f"It maps all {memory.size:,} bytes of a handle.", "argument")
    if reservation.within(address, size):
        raise _invalid("Some of this range is mapped already.")
    reservation.mapped[offset] = MappedRange(memory, handle)


@serves("cuMemSetAccess")
def set_access(runtime: Runtime, address: int, size: int, descriptions: CPointer, count: int) -> None:
    reservation = _reservation_at(runtime, address, size)
    chosen = reservation.within(address, size).values()
    if sum(each.memory.size for each in chosen) < size:
        raise _invalid("Some of this range has not been mapped by cuMemMap.")
    for description in descriptions.listed(count):
        _check_location(runtime, description.location)
        if description.flags not in (NO_ACCESS, READ_AND_WRITE):
            raise CannotServe("The simulator has no mappings that can only be read.")
        for mapped in chosen:
            mapped.is_accessible = description.flags == READ_AND_WRITE
    _remake(runtime, reservation)
    reservations = [each for each in runtime.handles.values() if isinstance(each, Reservation)]
    held = [memory for each in reservations for memory in each.held.values()]
    if len(set(held)) < len(held):
        raise CannotServe("The simulator cannot map the same memory at two addresses at once.")
    if len(reservation.held) < sum(each.is_accessible for each in reservation.mapped.values()):
        raise CannotServe("The simulator has no reservations with gaps. Map each from its start, and in order.")


@serves("cuMemGetAccess")
def get_access(runtime: Runtime, out: CPointer, location: CPointer, address: int) -> None:
    _check_location(runtime, location.get())
    out.set(READ_AND_WRITE * _mapped_at(runtime, address).is_accessible)


@serves("cuMemUnmap")
def unmap_memory(runtime: Runtime, address: int, size: int) -> None:
    reservation = _reservation_at(runtime, address, size)
    runtime.wait()
    for offset in reservation.within(address, size):
        del reservation.mapped[offset]
    _remake(runtime, reservation)
