"""A device's texture and surface objects, and how a launch is given those that it may use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..array_kinds import View
from ..compile import Simulated
from ..findings import Finding, SimulatorError
from ..heap import Heap, whole_elements
from ..ptx import FROM_MEMORY, PointerSource
from ..ptx.textures import END, NO_OBJECT, RECORD, Binding, Fault, Sampler
from .cuda_arrays import (
    SURFACE,
    CudaArray,
    MipmappedArray,
    Resource,
    TextureError,
    linear_resource,
    pitched_resource,
    texel_format,
)
from .listener import Listener, report
from .queues import Place

ADDRESS_MODES, FILTERS = ("wrap", "clamp", "mirror", "border"), ("point", "linear")  # in the order of CUDA's numbers
HALF_LACKS = 13  # bits of a float32's fraction
ARRAY, MIPMAP, LINEAR, PITCHED = range(4)  # cudaResourceType
NO_FLAG = (
    "This surface's array was allocated without the flag cudaArraySurfaceLoadStore. An H100 lets that pass, but CUDA "
    "requires the flag, and other cards may refuse the object. Pass it as the allocation's last argument."
)


class TextureSettings(NamedTuple):
    """What the runtime's and the driver's descriptions of a texture have in common."""

    address_modes: Sequence[int]
    filter: int
    scales_values: int  # cudaReadModeNormalizedFloat
    scales_coordinates: bool
    border: Sequence[float]
    is_srgb: bool = False
    mipmap_filter: int = 0
    level_bias: float = 0
    level_range: tuple[float, float] = (0, 0)
    anisotropy: int = 0
    is_seamless: bool = False

    @classmethod
    def of(cls, c: Any) -> "TextureSettings":
        """From anything with the fields of a cudaTextureDesc."""
        usual = list(c.addressMode), c.filterMode, c.readMode, bool(c.normalizedCoords), list(c.borderColor)
        levels = c.mipmapFilterMode, c.mipmapLevelBias, (c.minMipmapLevelClamp, c.maxMipmapLevelClamp)
        return cls(*usual, bool(c.sRGB), *levels, c.maxAnisotropy, bool(c.seamlessCubemap))


@dataclass
class TextureObject:
    """Or a surface object."""

    sampler: Sampler
    resource: Resource
    record: Any  # with what is known before a launch
    made: Place
    described: Any  # whatever the front end needs, to answer questions about it


class TextureObjects:
    """Handles are not used again, so that a destroyed object cannot pass for a new one."""

    def __init__(self) -> None:
        self.live: dict[int, TextureObject] = {}
        self._destroyed: dict[int, Place] = {}
        self._handles = count(1)

    def new_texture(self, resource: Resource, settings: TextureSettings, place: Place, described: Any = None) -> int:
        sampler, record = _sampler_for(resource, settings), _record_of(resource)
        if resource.geometry != "linear":
            record["border"] = _border(sampler, settings.border)
        if isinstance(resource, MipmappedArray):
            record["level_starts"][: len(resource.levels)] = [level.offset for level in resource.levels]
            record["level_range"] = np.clip(settings.level_range, 0, len(resource.levels) - 1)
            record["level_bias"] = settings.level_bias
        return self._add(TextureObject(sampler, resource, record, place, described))

    def new_surface(
        self, array: Resource, place: Place, described: Any = None, listeners: Sequence[Listener] = ()
    ) -> int:
        """`listeners` are the device's own."""
        if not isinstance(array, CudaArray):
            raise TextureError("A surface needs a CUDA array. A kernel writes other memory through a pointer.")
        if not array.flags & SURFACE:
            report(Finding.at(place(), "suspect", NO_FLAG), listeners)
        sampler = Sampler(True, array.geometry, array.format)
        return self._add(TextureObject(sampler, array, _record_of(array), place, described))

    def _add(self, new: TextureObject) -> int:
        new.record["handle"] = handle = next(self._handles)
        self.live[handle] = new
        return handle

    def find(self, handle: int, is_surface: bool) -> TextureObject:
        what = "surface" if is_surface else "texture"
        if handle in self._destroyed:
            raise TextureError(
                f"This {what} object was already destroyed on {self._destroyed[handle]()}.", kind="freed"
            )
        if handle not in self.live or self.live[handle].sampler.is_surface != is_surface:
            raise TextureError(f"This is not a {what} object.")
        return self.live[handle]

    def destroy(self, handle: int, is_surface: bool, place: Place) -> None:
        """As with a null pointer, 0 is let pass."""
        if handle:
            self.find(handle, is_surface)
            self._destroyed[handle] = place
            del self.live[handle]

    def sort_of(self, handle: int, heap: Heap) -> Sampler | Fault:
        if handle in self._destroyed:
            words = f"uses an object that was destroyed on {self._destroyed[handle]()}."
            return Fault("argument", f"{words} Destroy a texture or surface object only after its last kernel.")
        if not (found := self.live.get(handle)):
            return NO_OBJECT
        if heap.find(found.resource.allocation.address) is not found.resource.allocation:
            words = f"uses the {'surface' if found.sampler.is_surface else 'texture'} object from {found.made()}"
            return Fault(
                "out-of-bounds", f"{words}, whose memory has been freed. An object holds no copy of its array."
            )
        return found.sampler


_objects: WeakKeyDictionary[Heap, TextureObjects] = WeakKeyDictionary()


def objects_in(heap: Heap) -> TextureObjects:
    return _objects.setdefault(heap, TextureObjects())


def resource_of(
    c: Any, number: Callable[[Any], int], array_at: Callable[..., Resource], memory_at: Callable[[int, int], View]
) -> Resource:
    """From the fields of a cudaResourceDesc. `number` converts a pointer, and `memory_at` also takes a size."""
    if c.resType in (ARRAY, MIPMAP):
        return array_at(number(c.res.array.array), MipmappedArray if c.resType == MIPMAP else CudaArray)
    if c.resType not in (LINEAR, PITCHED):
        raise TextureError(f"{c.resType} is not a resType, such as cudaResourceTypeArray.")
    linear, pitched = c.res.linear, c.res.pitch2D  # which start alike
    find, texel = partial(memory_at, number(linear.devPtr)), texel_format(linear.desc)
    if c.resType == LINEAR:
        return linear_resource(find(linear.sizeInBytes), texel)
    return pitched_resource(find, texel, pitched.width, pitched.height, pitched.pitchInBytes)


def _sampler_for(resource: Resource, settings: TextureSettings) -> Sampler:
    texel, geometry, is_mipmapped = resource.format, resource.geometry, isinstance(resource, MipmappedArray)
    choices = settings.filter, settings.scales_values, settings.mipmap_filter
    if not (set(settings.address_modes) <= set(range(len(ADDRESS_MODES))) and set(choices) <= {0, 1}):
        raise TextureError("The texture's description has a mode that does not exist. Set it all to zero first.")
    is_float, can_scale = texel.dtype.kind == "f", texel.dtype.kind != "f" and texel.dtype.itemsize < 4
    if texel.is_normalised and not settings.scales_values:
        raise TextureError("A normalised format needs cudaReadModeNormalizedFloat.", "cudaErrorInvalidNormSetting")
    is_filtered = settings.filter or (is_mipmapped and settings.mipmap_filter)
    if is_filtered and not (is_float or (can_scale and settings.scales_values)):
        message = (
            f"Linear filtering gives floats, and this texture gives {texel.dtype}. Use cudaFilterModePoint, or "
            "channels of floats, or cudaReadModeNormalizedFloat for integers of 8 or 16 bits."
        )
        raise TextureError(message, "cudaErrorInvalidFilterSetting")
    if settings.scales_values and not can_scale:
        message = f"cudaReadModeNormalizedFloat is for integers of 8 or 16 bits, and these channels are {texel.dtype}."
        raise TextureError(f"{message} Use cudaReadModeElementType.", "cudaErrorInvalidNormSetting")
    is_cube = "cube" in geometry
    if (is_cube and settings.is_seamless and settings.filter) or (is_mipmapped and settings.anisotropy > 1):
        raise SimulatorError("The simulator has no anisotropic filtering, nor filtering across a cubemap's seams.")
    scales_coordinates = settings.scales_coordinates or is_cube or is_mipmapped
    modes = (ADDRESS_MODES[mode] for mode in settings.address_modes)
    return Sampler(
        False,
        geometry,
        texel,
        tuple(mode if scales_coordinates or mode == "border" else "clamp" for mode in modes),
        bool(settings.filter),
        bool(settings.scales_values),
        scales_coordinates,
        settings.is_srgb and texel.kind == "u8",
        FILTERS[settings.mipmap_filter] * is_mipmapped,
    )


def _record_of(resource: Resource) -> Any:
    record = np.zeros((), RECORD)
    record["size"], record["pitch"] = resource.size, resource.pitch
    return record


def _border(sampler: Sampler, colour: Sequence[float]) -> np.ndarray:
    """The colour is rounded to the texture's format. For plain integers, a card takes the floats' bits."""
    values, dtype = np.array(colour, np.float32), sampler.format.dtype
    if sampler.scales_values:
        scaled = values.clip(-1 * (dtype.kind == "i"), 1) * np.iinfo(dtype).max
        return np.copysign(np.ceil(np.abs(scaled) - 0.5), scaled).astype(np.int32).view(np.uint32)  # ties go to zero
    if dtype == np.float16:
        return (values.view(np.uint32) >> HALF_LACKS << HALF_LACKS).view(np.float32).astype(dtype).view(np.uint16)
    return values.view(np.uint32)


def given_objects(
    simulated: Simulated, names: Sequence[str], placed: Mapping[str, View], heap: Heap
) -> tuple[Simulated, Mapping[str, View]]:
    """The program for a launch's objects, with their records as a last parameter and their memory among its arrays.

    `names` are those of the launch's arguments."""
    if not (sources := simulated.program.handles):
        return simulated, placed
    objects, given = objects_in(heap), [source for source in sources if source != FROM_MEMORY]
    handles = [_handle_at(source, simulated) for source in given]
    labels = {
        handle: name
        for source, handle in zip(given, handles, strict=True)
        if (name := _name_of(source, simulated, names))
    }
    handles += list(objects.live) * (FROM_MEMORY in sources)
    sorts = [objects.sort_of(handle, heap) for handle in handles]
    binding = Binding(tuple(zip(given, sorts, strict=False)), tuple(sorted(set(sorts), key=repr)))
    pieces, arrays = list[bytes | str](), dict(placed)
    for handle, sort in zip(handles, sorts, strict=True):
        record = objects.live[handle].record.copy() if isinstance(sort, Sampler) else np.zeros((), RECORD)
        record["handle"], record["sort"] = handle, binding.sorts.index(sort)
        data = record.tobytes()
        if isinstance(sort, Sampler):
            name = labels.get(handle, f"{'surface' if sort.is_surface else 'texture'} object {handle}")
            arrays[name] = _texels_of(objects.live[handle].resource)
            pieces += [name, data[RECORD["address"].itemsize :]]
        else:
            pieces.append(data)
    (last := np.zeros((), RECORD))["sort"] = END
    parameters = [*simulated.parameters, [*pieces, last.tobytes()]]
    return simulated._replace(program=simulated.program.bound_to(binding), parameters=parameters), arrays


def _position(source: PointerSource, simulated: Simulated) -> int:
    return [parameter.name for parameter in simulated.program.layout.parameters].index(source.name)


def _handle_at(source: PointerSource, simulated: Simulated) -> int:
    """A pointer to an array is none."""
    pieces = simulated.parameters[_position(source, simulated)]
    data = b"".join(bytes(8) if isinstance(piece, str) else piece for piece in pieces)
    return int.from_bytes(data[source.offset :][:8], "little")


def _name_of(source: PointerSource, simulated: Simulated, names: Sequence[str]) -> str | None:
    """If the handle is a whole argument."""
    position = _position(source, simulated)
    is_whole = simulated.program.layout.parameters[position].size == 8 and len(names) == len(simulated.parameters)
    return names[position] if is_whole else None


def _texels_of(resource: Resource) -> View:
    return View(
        None, resource.allocation, whole_elements(resource.allocation.data[resource.offset :], resource.format.dtype)
    )
