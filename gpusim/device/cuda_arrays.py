"""CUDA arrays, and the other memory that a texture can lie over. An array's texels are kept here row by row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..array_kinds import View
from ..findings import SimulatorError
from ..h100 import PROPERTIES
from ..heap import Allocation
from ..ptx.textures import TexelFormat

LAYERED, SURFACE, CUBEMAP, GATHER, COLOUR_ATTACHMENT, SPARSE, DEFERRED = 1, 2, 4, 8, 32, 64, 128  # an array's flags
CHANNEL_KINDS = "suf"  # by cudaChannelFormatKind
NO_KIND = 3
NORMALISED = dict(enumerate((TexelFormat(k, n, True) for k in ("u8", "u16", "s8", "s16") for n in (1, 2, 4)), 5))
MOST_LINEAR_TEXELS = 2**30  # what cudaDeviceGetTexture1DLinearMaxWidth gives, which is more than the attribute
# By an array's geometry, how the names of the device's limits end.
LIMITS = {"1d": "1D", "2d": "2D", "row": "2D", "3d": "3D", "a1d": "1DLayered", "a2d": "2DLayered"}
LIMITS |= {"cube": "Cubemap", "acube": "CubemapLayered"}
Triple = tuple[int, int, int]


class TextureError(Exception):
    """A mistake in a call about arrays, textures or surfaces."""

    def __init__(self, message: str, error: str = "cudaErrorInvalidValue", kind: str = "argument") -> None:
        """`error` is the runtime's name for it, and `kind` is its finding's."""
        super().__init__(message)
        self.error, self.kind = error, kind


def texel_format(description: Any) -> TexelFormat:
    """From anything with the fields of a cudaChannelFormatDesc."""
    bits, kind = [description.x, description.y, description.z, description.w], description.f
    if (texel := NORMALISED.get(kind)) and bits == [channel_description(texel).get(name, 0) for name in "xyzw"]:
        return texel
    if kind > NO_KIND and not texel:
        raise SimulatorError("The simulator has no planar, packed or block-compressed channel formats.")
    channels, letter = 4 - bits.count(0), CHANNEL_KINDS[kind] if 0 <= kind < NO_KIND else ""
    widths = ({16}, {32}) if letter == "f" else ({8}, {16}, {32})
    if not letter or channels not in (1, 2, 4) or set(bits[:channels]) not in widths:
        message = (
            f"The channel format is not one that a card has: its channels have {bits} bits. It needs 1, 2 or 4 alike, "
            "of integers with 8, 16 or 32 bits, or of floats with 16 or 32. Use float4 for a float3, and int2 for "
            "a double."
        )
        raise TextureError(message, "cudaErrorInvalidChannelDescriptor")
    return TexelFormat(f"{letter}{bits[0]}", channels)


def channel_description(texel: TexelFormat) -> dict[str, int]:
    kind = next((n for n, each in NORMALISED.items() if each == texel), CHANNEL_KINDS.index(texel.kind[0]))
    return dict.fromkeys("xyzw"[: texel.channels], 8 * texel.dtype.itemsize) | {"f": kind}


@dataclass(eq=False)
class Resource:
    """Memory that is taken for texels."""

    allocation: Allocation
    offset: int
    format: TexelFormat
    geometry: str
    size: Triple  # width, height, and depth or layers, each at least 1
    pitch: int


@dataclass(eq=False)
class CudaArray(Resource):
    extent: Triple  # as it was asked for, with 0 for an axis that it lacks
    flags: int
    is_a_level: bool = False

    def corner(self, x: int, y: int, z: int, box: Triple) -> tuple[int, int, int]:
        """The address, pitch and layers' pitch for a copy of (layers, rows, bytes). Like those, x counts bytes."""
        rows, layers = self.size[1:]
        sides = zip((z, y, x), box, (layers, rows, self.pitch), ("layers", "rows", "bytes in a row"), strict=True)
        for start, count, room, unit in sides if all(box) else ():
            if start + count > room:
                message = (
                    f"The copy needs {start + count:,} {unit} of a CUDA array that has {room:,}. An array's width "
                    "counts elements when it is allocated, and in cudaMemcpy3D, but bytes in every other copy."
                )
                raise TextureError(message, kind="out-of-bounds")
        return self.allocation.address + self.offset + (z * rows + y) * self.pitch + x, self.pitch, rows * self.pitch

    def run_from(self, x: int, y: int, count: int) -> int:
        """The address for a copy of bytes that goes on from each row to the next."""
        address = self.corner(x, y, 0, (1, 1, min(count, 1)))[0]
        if count > (room := (self.size[1] - y) * self.pitch - x):
            raise TextureError(
                f"The copy needs {count:,} bytes of a CUDA array that has {room:,}.", kind="out-of-bounds"
            )
        return address


@dataclass(eq=False)
class MipmappedArray(Resource):
    levels: list[CudaArray] = field(default_factory=list)

    def level(self, number: int) -> CudaArray:
        if number >= len(self.levels):
            raise TextureError(
                f"This mipmap has {len(self.levels)} levels, which are counted from 0, and no level {number}."
            )
        return self.levels[number]


def sides_of_copy(
    c: Any, number: Callable[[Any], int], array_at: Callable[[int], CudaArray]
) -> tuple[Triple, Triple, Triple]:
    """The box, the destination and the source, as `corner` has them, from the fields of a cudaMemcpy3DParms.

    `number` converts a pointer. With an array, the width counts its elements, and so does the x of a place in it."""
    arrays = [array_at(number(each)) if each else None for each in (c.dstArray, c.srcArray)]
    sizes = {array.format.size for array in arrays if array} or {1}
    if len(sizes) > 1 or (c.dstArray and c.dstPtr.ptr) or (c.srcArray and c.srcPtr.ptr):
        raise TextureError("Each side is an array or a pointer, and two arrays need elements of one size.")
    box, sides = (c.extent.depth, c.extent.height, c.extent.width * (size := sizes.pop())), []
    for array, pointer, at in zip(arrays, (c.dstPtr, c.srcPtr), (c.dstPos, c.srcPos), strict=True):
        if not array and box[0] > 1 and pointer.ysize < box[1]:
            message = f"A pitched pointer's ysize is {pointer.ysize:,}, and the copy has {box[1]:,} rows in each layer."
            raise TextureError(message, "cudaErrorInvalidPitchValue")
        address = number(pointer.ptr) + (at.z * pointer.ysize + at.y) * pointer.pitch + at.x
        pitched = address, pointer.pitch, pointer.pitch * pointer.ysize
        sides.append(array.corner(at.x * size, at.y, at.z, box) if array else pitched)
    return box, sides[0], sides[1]


def new_array(texel: TexelFormat, extent: Triple, flags: int, allocate: Callable[[int], Allocation]) -> CudaArray:
    """`allocate` is given a number of bytes."""
    geometry, size = _geometry(extent, flags), _at_least_one(extent)
    allocation = allocate(math.prod(size) * texel.size)
    return CudaArray(allocation, 0, texel, geometry, size, size[0] * texel.size, extent, flags)


def new_mipmap(
    texel: TexelFormat, extent: Triple, flags: int, levels: int, allocate: Callable[[int], Allocation]
) -> MipmappedArray:
    """Its levels share one allocation."""
    geometry = _geometry(extent, flags, "Mipmap")
    extents = list(_halvings(extent, 2 if flags & (LAYERED | CUBEMAP) else 3))[: max(levels, 1)]
    sizes = [_at_least_one(each) for each in extents]
    starts = [sum(map(math.prod, sizes[:level])) * texel.size for level in range(len(sizes) + 1)]
    allocation = allocate(starts[-1])
    arrays = [
        CudaArray(allocation, start, texel, geometry, size, size[0] * texel.size, each, flags, is_a_level=True)
        for start, size, each in zip(starts, sizes, extents, strict=False)
    ]
    return MipmappedArray(allocation, 0, texel, geometry, sizes[0], arrays[0].pitch, arrays)


def _at_least_one(extent: Triple) -> Triple:
    return extent[0], extent[1] or 1, extent[2] or 1


def _halvings(extent: Triple, axes: int) -> Iterator[Triple]:
    for level in range(max(extent[:axes]).bit_length()):
        width, height, depth = (n and max(n >> level * (axis < axes), 1) for axis, n in enumerate(extent))
        yield width, height, depth


def _geometry(extent: Triple, flags: int, use: str = "") -> str:
    """Checks that a card can have such an array."""
    width, height, depth = extent
    if flags & (SPARSE | DEFERRED):
        raise SimulatorError("The simulator has no sparse arrays, nor arrays whose memory is mapped later.")
    is_layered, is_flat = bool(flags & LAYERED), bool(height and not depth)
    problems = {
        f"{flags} is not a valid value for its flags.": flags
        & ~(LAYERED | SURFACE | CUBEMAP | GATHER | COLOUR_ATTACHMENT),
        "An array's width cannot be 0.": not width,
        "A layered array needs a depth, which counts its layers. Use cudaMalloc3DArray.": is_layered and not depth,
        "An array with a depth needs a height too, unless it is layered.": depth and not (height or is_layered),
        "A cubemap is square, and its depth is 6, or if it is layered, a multiple of 6.": flags & CUBEMAP
        and (width != height or (depth % 6 if is_layered else depth != 6)),
        "Only a plain 2D array can have the flag cudaArrayTextureGather.": flags & GATHER and not is_flat,
    }
    for message in (message for message, is_so in problems.items() if is_so):
        raise TextureError(message)
    if flags & CUBEMAP:
        geometry, sides = "a" * is_layered + "cube", [width, depth // 6]
    else:
        sides = [side for side in extent if side]
        geometry = "row" if is_flat and height == 1 else f"{'a' * is_layered}{len(sides) - is_layered}d"
    name = f"max{'Surface' if flags & SURFACE else 'Texture'}{LIMITS[geometry]}"
    name = next(each for each in (name + ("Gather" if flags & GATHER else use), name) if each in PROPERTIES)
    limits = [_as_list(PROPERTIES[each]) for each in (name, f"{name}Alt") if each in PROPERTIES]
    if all(any(side > most for side, most in zip(sides, limit, strict=False)) for limit in limits):
        raise TextureError(
            f"An array of {extent} elements is larger than the card's {name}, which is {PROPERTIES[name]}."
        )
    return geometry


def _as_list(limit: int | list[int]) -> list[int]:
    return limit if isinstance(limit, list) else [limit]


def linear_resource(memory: View, texel: TexelFormat) -> Resource:
    """`memory` has its bytes."""
    _check_alignment(memory)
    if (width := memory.nbytes // texel.size) > (most := MOST_LINEAR_TEXELS):
        raise TextureError(f"A texture over linear memory has at most {most:,} elements, and this has {width:,}.")
    return Resource(memory.allocation, memory.offset, texel, "linear", (width, 1, 1), memory.nbytes)


def pitched_resource(find: Callable[[int], View], texel: TexelFormat, width: int, height: int, pitch: int) -> Resource:
    """`find` gives so many bytes, from the resource's pointer on."""
    unit, limits = PROPERTIES["texturePitchAlignment"], PROPERTIES["maxTexture2DLinear"]
    if pitch % unit or pitch < width * texel.size:
        raise TextureError(
            f"The pitch is {pitch:,} bytes. It must be a multiple of {unit}, and no less than a row of {width:,} "
            f"elements, which takes {width * texel.size:,}. cudaMallocPitch gives such a pitch."
        )
    if not all(side <= most for side, most in zip((width, height, pitch), limits, strict=True)):
        raise TextureError(f"The width, height and pitch must be at most {limits}, and are {[width, height, pitch]}.")
    _check_alignment(memory := find(height and (height - 1) * pitch + width * texel.size))
    return Resource(memory.allocation, memory.offset, texel, "2d" if height > 1 else "row", (width, height, 1), pitch)


def _check_alignment(memory: View) -> None:
    if memory.offset % (unit := PROPERTIES["textureAlignment"]):
        raise TextureError(
            f"A texture's memory must start at a multiple of {unit} bytes, and this pointer is {memory.offset:,} bytes "
            "into its allocation. Start the texture earlier, and add the difference to the index."
        )
