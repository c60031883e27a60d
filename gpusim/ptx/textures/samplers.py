"""What the code for a texture or surface object depends on, and the record that holds the rest."""

from typing import Any, NamedTuple

import numpy as np

from ..pointers import PointerSource
from ..syntax import TYPES

MOST_LEVELS = 16  # of a mipmap
# The last parameter of a kernel that uses objects is a row of these. One whose sort is END ends it.
RECORDS, END = "%objects", 2**32 - 1
RECORD = np.dtype(
    [
        ("address", "u8"),
        ("handle", "u8"),
        ("sort", "u4"),  # its place among the binding's sorts
        ("size", "u4", 3),  # in texels. The last counts the layers, if there are any
        ("pitch", "u4"),
        ("border", "u4", 4),  # the bits that each channel would store
        ("level_bias", "f4"),
        ("level_range", "f4", 2),
        ("level_starts", "u4", MOST_LEVELS),  # in bytes
    ]
)
# By PTX's names where it has any: how many coordinates it has besides a layer, and what it is called.
GEOMETRIES = {
    "linear": (1, "linear memory"),
    "1d": (1, "a 1D array"),
    "row": (2, "a 2D array of one row"),
    "2d": (2, "a 2D array, or pitched memory"),
    "3d": (3, "a 3D array"),
    "a1d": (1, "a layered 1D array"),
    "a2d": (2, "a layered 2D array"),
    "cube": (2, "a cubemap"),
    "acube": (2, "a layered cubemap"),
}


class TexelFormat(NamedTuple):
    kind: str  # PTX's type of one channel
    channels: int
    is_normalised: bool = False  # whether it can be read only as floats between 0 or -1 and 1

    @property
    def dtype(self) -> np.dtype:
        return TYPES[self.kind]

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.channels


class Sampler(NamedTuple):
    """How an object's coordinates become values. A surface has only the first three."""

    is_surface: bool
    geometry: str
    format: TexelFormat
    address_modes: tuple[str, ...] = ()  # wrap, clamp, mirror or border, for each axis
    is_linear: bool = False
    scales_values: bool = False  # from integers to floats, between 0 or -1 and 1
    scales_coordinates: bool = False  # which then run from 0 to 1
    is_srgb: bool = False
    mipmap_filter: str = ""  # point or linear, if it has a mipmap

    @property
    def gives_floats(self) -> bool:
        return self.scales_values or self.format.dtype.kind == "f"


class Fault(NamedTuple):
    """Stands for an object that must not be used. Only a thread that does use it is at fault."""

    kind: str
    words: str  # what that thread does


class Binding(NamedTuple):
    """The objects of a launch, as far as its code depends on them."""

    # Those of the first records, whose handles are in the kernel's parameters.
    given: tuple[tuple[PointerSource, Sampler | Fault], ...] = ()
    sorts: tuple[Sampler | Fault, ...] = ()  # of all the records, each once


def offset_of(field: str) -> int:
    fields: Any = RECORD.fields
    return int(fields[field][1])
