"""How the block that wrote a result tiled its inputs: in which stages, with which patch, and with what halo."""

from collections import Counter
from typing import Any, Literal

import numpy as np

from ..interpreter import Value, dynamic_slice
from .lineage import Contribution, grouped, indices

WIDEST_BORDER = 4  # by which an input may be larger than the output, on each side, and still match it


def _stages(takes: list[Value], spaces: tuple[str, ...]) -> list[list[Value]]:
    """A new one starts where an array in these spaces is read again after a barrier."""
    stages, phases = [list[Value]()], dict[str, int]()
    for value in sorted(takes, key=lambda value: (value.phase, value.time)):
        if value.space in spaces and phases.setdefault(value.label.name, value.phase) != value.phase:
            stages.append([])
            phases = {value.label.name: value.phase}
        stages[-1].append(value)
    return stages


def _loads_in_slice(value: Value) -> list[Value]:
    found = dynamic_slice([value], passes=lambda other: other.space != "global" or other.kind != "read")
    return [other for other in found if other.kind == "read"]


def _is_inside(index: np.ndarray, patch: np.ndarray) -> np.ndarray:
    return ((patch[0] <= index.T) & (patch[1] >= index.T)).all(axis=1)


class BlockTiling:
    """`arrays` has what was taken from each array, inputs first. A patch is its first and last index on each axis."""

    def __init__(self, launch: Contribution) -> None:
        self.flow = launch.flow
        takes, spaces = [value for step in launch.steps for value in step], ("global", "const", "shared", "")
        in_order = sorted(takes, key=lambda v: (spaces.index(v.space), self.flow.position(v.label.name), v.label.name))
        self.arrays = grouped(in_order, lambda value: value.label.name)
        self.inputs = [name for name, values in self.arrays.items() if values[0].space in ("global", "const")]
        tiles = _stages(takes, ("global",))
        self.stages = tiles if len(tiles) > 1 else _stages(takes, ("global", "shared"))
        writes = launch.results[-1]
        self.block = Counter(write.block for write in writes).most_common(1)[0][0]
        self.patches = self._patches(writes[0]) if len(tiles) == 1 else {}

    def _patches(self, write: Value) -> dict[str, np.ndarray]:
        """The box that the block wrote, and where it lies in each input of that shape, or with a border round it.

        A result that needs whole rows, as a product's does, has no halo. Nor has one that comes from elsewhere.
        """
        index = np.unique(indices(self.flow.accesses(self.block, write)), axis=1)
        box, output, patches = np.array([index.min(axis=1), index.max(axis=1)]), write.label.shape, {}
        for name, reads in self.arrays.items():
            if reads[0].space == "global" and len(shape := reads[0].label.shape) == len(output):
                border, odd = np.divmod(np.subtract(shape, output), 2)
                if not odd.any() and ((border >= 0) & (border <= WIDEST_BORDER)).all():
                    if any(
                        len(set(along)) == size > WIDEST_BORDER
                        for along, size in zip(indices(reads), shape, strict=True)
                    ):
                        return {}
                    loads = self.flow.accesses(self.block, reads[0])
                    if loads and _is_inside(indices(loads), box + border).any():
                        patches[name] = box + border
        is_box = 1 < index.shape[1] == np.prod(box[1] - box[0] + 1) < np.prod(output)
        return patches | {write.label.name: box} if patches and is_box else {}

    def origin(self, value: Value) -> Literal["patch", "halo", "constant"]:
        """Of what a write stored. Where there are no patches, all that was loaded counts as inside one."""
        if not self.patches or value.block != self.block:
            return "patch" if value.sources else "constant"
        for read in (reads := _loads_in_slice(value)):
            patch = self.patches.get(read.label.name)
            if read.space == "global" and patch is not None and not _is_inside(indices([read]), patch).all():
                return "halo"
        return "patch" if reads else "constant"


def pitch_of(writes: list[Value]) -> int:
    """In a flat shared array, the usual distance between the copies of neighbouring rows of a matrix; or 0."""
    copies: dict[tuple[Any, ...], int] = {
        (source.label, *indices([source])[-2:, 0].tolist()): write.elements[0]
        for write in writes
        for source in write.sources
        if source.space == "global" and len(source.label.shape) > 1
    }
    distances = Counter(
        distance
        for (label, row, column), cell in copies.items()
        for neighbour in ((label, row + 1, column), (label, row, column + 1))
        if (distance := copies.get(neighbour, cell) - cell) > 1
    )
    return max(distances, key=distances.__getitem__, default=0)
