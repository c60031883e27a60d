"""The shape of a launch, and the names of its threads."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

WARP = 32
WARP_SHIFT = WARP.bit_length() - 1  # NumPy shifts several times as fast as it divides
BETWEEN = -1


@dataclass(frozen=True)
class Geometry:
    """`grid` and `block` are (x, y, z). Blocks, and threads in a block, are numbered with x fastest."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int = 0

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def slots(self) -> int:
        """Threads a block, rounded up to whole warps."""
        return -(-self.threads // WARP) * WARP

    def sample(self, count: int) -> list[int]:
        """Up to `count` blocks, in order. The first and the last come before all, then the first's neighbours, then
        those on the grid's edges, where guards matter, and their neighbours; the rest are spread evenly."""

        def at(*places: int) -> list[int]:
            choices = ([place % size for place in places] for size in self.grid)
            return [int(np.ravel_multi_index(index, self.grid, order="F")) for index in itertools.product(*choices)]

        neighbours = (math.prod(self.grid[:axis]) % self.blocks for axis in range(3))
        numbers = dict.fromkeys([0, self.blocks - 1, *neighbours, *at(0, -1), *at(0, 1, -1), *at(0, 1, -2, -1)])
        left = max(count - len(numbers), 0)
        spread = (self.blocks * step // (left + 1) for step in range(1, left + 1))
        return sorted(list(numbers | dict.fromkeys(spread))[:count])

    def weights(self, sample: list[int]) -> dict[int, float]:
        """How many blocks each stands for: those that, like it, are first, last or between along each axis."""

        def kind(block: int) -> tuple[int, ...]:
            index = np.unravel_index(block, self.grid, order="F")
            return tuple(int(i) if i in (0, size - 1) else BETWEEN for i, size in zip(index, self.grid, strict=True))

        def population(of: tuple[int, ...]) -> int:
            return math.prod(size - 2 for place, size in zip(of, self.grid, strict=True) if place == BETWEEN)

        alike = Counter(map(kind, sample))
        return {block: population(kind(block)) / alike[kind(block)] for block in sample}

    def name(self, block: int, thread: int) -> str:
        return f"thread {self.index(thread, self.block)} of block {self.index(block, self.grid)}"

    def index(self, number: int, extent: tuple[int, ...]) -> str:
        axes = max([1] + [axis + 1 for axis in range(3) if self.grid[axis] * self.block[axis] > 1])
        index = [str(i) for i in np.unravel_index(number, extent, order="F")[:axes]]
        return index[0] if axes == 1 else f"({', '.join(index)})"
