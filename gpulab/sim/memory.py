"""Arrays in the simulator's address space."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .findings import Site
from .floats import Array
from .hazards import Shadow

# Arrays lie so far apart that an address names its array, even when the index is wrong.
SPACING, SHARED_SPACING = 2**40, 2**24
UNWRITTEN_WORD = 0xFFF8DEAD  # a NaN as float32, and twice over as float64
NEVER_WRITTEN = -2  # the poison of a memory cell that nothing has written


def base_of(address: Any) -> Any:
    """The start of the array nearest to an address, or to each of an array of them."""
    spacing = SHARED_SPACING + (address >> 32 != 0) * (SPACING - SHARED_SPACING)
    return (address + spacing // 2) // spacing * spacing


def mark_unwritten(array: Array) -> None:
    """Fill a contiguous array, NumPy's or CuPy's, with the pattern by which a launch knows unwritten memory."""
    data = array.reshape(-1).view(np.uint8)
    whole = data.size // 4 * 4
    data[:whole].view(np.uint32).fill(UNWRITTEN_WORD)
    data[whole:].fill(0xFF)


@dataclass(frozen=True)
class Label:
    """What the source calls an array."""

    name: str
    shape: tuple[int, ...] = ()
    itemsize: int = 0  # 0 where the source does not say

    @property
    def is_named(self) -> bool:
        """False for a description, such as "a local array"."""
        return " " not in self.name

    def element(self, offset: int, width: int) -> str:
        index = [offset // (self.itemsize or width)]
        for extent in reversed(self.shape[1:] if offset >= 0 and all(self.shape) else ()):
            index[:1] = divmod(index[0], extent)
        text = ", ".join(map(str, index))
        return f"{self.name}[{text}]" if self.is_named else f"element {text} of {self.name}"


class Argument(NamedTuple):
    """A contiguous array passed to a kernel. Views of one allocation share its `base`."""

    name: str
    array: Array


class Buffer:
    """Bytes, divided into cells as small as the narrowest access so far."""

    def __init__(self, data: Array, poison: Array | None = None) -> None:
        self.data = data
        self.cell = 0 if poison is None else 4
        self.poison = poison
        self.shadow = Shadow()
        self._views: dict[np.dtype, Array] = {}

    @classmethod
    def unwritten(cls, size: int) -> "Buffer":
        data = np.empty(size, np.uint8)
        mark_unwritten(data)
        return cls(data, np.full(size // 4, NEVER_WRITTEN))

    @classmethod
    def of(cls, array: Array) -> "Buffer":
        data = array.reshape(-1).view(np.uint8)
        marked = data[: data.size // 4 * 4].view(np.uint32) == UNWRITTEN_WORD
        return cls(data, np.append(marked * NEVER_WRITTEN, 0) if marked.any() else None)

    @property
    def cell_count(self) -> int:
        return self.data.size // self.cell + 1

    def view(self, dtype: np.dtype) -> Array:
        if dtype not in self._views:
            self._views[dtype] = self.data[: self.data.size // dtype.itemsize * dtype.itemsize].view(dtype)
        return self._views[dtype]

    def cells(self, elements: Array, itemsize: int) -> list[Array]:
        """The cells that hold these elements: one array for each cell of an element."""
        if itemsize < self.cell:
            split = self.cell // itemsize
            self.poison = None if self.poison is None else self.poison.repeat(split)
            for kind, (greatest, reverse) in self.shadow.stamps.items():
                self.shadow.stamps[kind] = greatest.repeat(split), reverse.repeat(split)
        self.cell = min(self.cell or itemsize, itemsize)
        parts = itemsize // self.cell
        return [elements] if parts == 1 else [elements * parts + part for part in range(parts)]


@dataclass(eq=False)
class Region:
    """An array as a kernel sees it. Each block has its own copy of shared memory, each thread of local."""

    label: Label
    space: str
    size: int
    buffer: Buffer | None = None
    start: int = 0  # where the array begins in its buffer

    @property
    def stride(self) -> int:
        return -(-self.size // 16) * 16 if self.space in ("shared", "local") else 0


class Access(NamedTuple):
    """One instruction's accesses to one array in global or shared memory, kept for pictures."""

    kind: str  # read, write or atomic
    space: str
    label: Label
    size: int
    start: int
    site: Site
    width: int
    first_block: int
    lanes: Array  # counted from the start of first_block, with each block rounded up to whole warps
    offsets: Array  # in bytes from the start of the array
    phases: Array  # for each block from first_block, how many barriers it had passed
