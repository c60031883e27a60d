"""Which arrays each memory instruction can reach in one launch, and where they lie in the host's memory."""

from collections.abc import Sequence
from typing import NamedTuple

from ..interpreter.addressing import AddressSpace
from ..interpreter.regions import Region
from ..interpreter.requests import Request
from ..ptx import PointerSources

# A row describes one array: its address and size as the kernel sees them, the host's address of its bytes and of its
# record of written bytes (or 0), and the distance between the copies of two threads.
START, SIZE, HOST, FLAGS, STRIDE = range(ROW := 5)


class AliasSet(NamedTuple):
    """What is common to the instructions that can reach the same arrays."""

    sources: PointerSources
    space: str | None
    only_reads: bool

    @classmethod
    def of(cls, request: Request) -> "AliasSet":
        return cls(request.sources, request.space, request.kind == "read")


class Shape(NamedTuple):
    """As much about an alias set's arrays as the machine code depends on."""

    spaces: frozenset[str]
    is_single: bool
    bounds: tuple[int, int] | None  # its one array's start and size, if no launch can change them
    has_flags: bool  # whether any of them is not all written
    may_change: bool  # whether it reaches global memory that the kernel can write


class AliasSets:
    def __init__(self, requests: Sequence[Request], space: AddressSpace) -> None:
        self.regions = {
            alias_set: space.reachable(*alias_set) for alias_set in dict.fromkeys(map(AliasSet.of, requests))
        }
        self.written, read = (
            {r.buffer for key, rs in self.regions.items() if key.only_reads == reads for r in rs if r.space == "global"}
            for reads in (False, True)
        )
        atomics = (AliasSet.of(request) for request in requests if request.kind not in ("read", "write"))
        read |= {region.buffer for alias_set in atomics for region in self.regions[alias_set]}
        self.reads_its_writes = any(self.written & read)  # so that what a block does may depend on the others
        self.shapes = {alias_set: self._shape(regions, space) for alias_set, regions in self.regions.items()}

    def _shape(self, regions: list[Region], space: AddressSpace) -> Shape:
        is_fixed = len(regions) == 1 and not space.is_argument(regions[0])
        return Shape(
            frozenset(region.space for region in regions),
            len(regions) == 1,
            (regions[0].base, regions[0].size) if is_fixed else None,
            any(region.buffer and region.buffer.written is not None for region in regions),
            any(region.buffer in self.written for region in regions),
        )
