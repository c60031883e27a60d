"""The driver's calls for CUDA arrays, and for texture and surface objects. It describes them in structs of its own."""

from functools import partial
from typing import Any

from ...device.cuda_arrays import CudaArray, MipmappedArray, channel_description
from ...device.texture_objects import ARRAY, LINEAR, MIPMAP, objects_in
from .array_calls import array_at, serves_arrays
from .calls import CannotServe, CPointer, Failure, as_python, serves
from .memcpy import ON_DEVICE, TO_DEVICE, TO_HOST
from .state import Runtime
from .twins import OurVariable, answer_of, call_twin, struct_of

SIGNED, UNSIGNED, FLOAT = range(3)  # cudaChannelFormatKind
FORMATS = {1: (UNSIGNED, 8), 2: (UNSIGNED, 16), 3: (UNSIGNED, 32), 8: (SIGNED, 8), 9: (SIGNED, 16), 10: (SIGNED, 32)}
FORMATS |= {16: (FLOAT, 16), 32: (FLOAT, 32)}  # by CUarray_format: a channel's kind, and its bits
KINDS = {ARRAY: CudaArray, MIPMAP: MipmappedArray}
READ_AS_INTEGER, NORMALIZED_COORDINATES, SRGB, SEAMLESS_CUBEMAP = 1, 2, 0x10, 0x40  # a texture's flags
SHARED_SETTINGS = ["filterMode", "maxAnisotropy", "mipmapFilterMode", "mipmapLevelBias"]
SHARED_SETTINGS += ["minMipmapLevelClamp", "maxMipmapLevelClamp"]


def _channels(runtime: Runtime, number: int, count: int) -> dict[str, int]:
    """A cudaChannelFormatDesc."""
    if number not in FORMATS and (name := runtime.ffi.typeof("CUarray_format").elements.get(number)):
        raise CannotServe(f"The simulator has no textures of {name}.")
    if number not in FORMATS or count not in (1, 2, 4):
        message = "It needs a format, such as CU_AD_FORMAT_FLOAT, and 1, 2 or 4 channels."
        raise Failure("CUDA_ERROR_INVALID_VALUE", message, "argument")
    return dict.fromkeys("xyzw"[:count], FORMATS[number][1]) | {"f": FORMATS[number][0]}


@serves("cuArrayCreate_v2", "cuArray3DCreate_v2", "cuMipmappedArrayCreate")
def create_array(runtime: Runtime, out: CPointer, description: CPointer, *levels: int) -> None:
    c = description.get()
    channels = struct_of(runtime, "struct cudaChannelFormatDesc", _channels(runtime, c.Format, c.NumChannels))
    sides = {side: getattr(c, side.title(), 0) for side in ("width", "height", "depth")}
    twin, extent = (
        "cudaMallocMipmappedArray" if levels else "cudaMalloc3DArray",
        struct_of(runtime, "struct cudaExtent", sides),
    )
    call_twin(twin, runtime, out, OurVariable(channels), extent, *levels, getattr(c, "Flags", 0))


@serves("cuArrayGetDescriptor_v2", "cuArray3DGetDescriptor_v2")
def describe_drivers_array(runtime: Runtime, out: CPointer, handle: int) -> None:
    channels = channel_description((array := array_at(runtime, handle)).format)
    number = next(number for number, each in FORMATS.items() if each == (channels["f"], channels["x"]))
    sides = dict(zip(("Width", "Height", "Depth"), array.extent, strict=True))
    count = sum(bool(channels.get(name)) for name in "xyzw")
    out.set(sides | {"Format": number, "NumChannels": count, "Flags": array.flags})


def _copy_to_array(kind: int, runtime: Runtime, to: int, offset: int, origin: int, size: int, *stream: int) -> None:
    call_twin("cudaMemcpyToArray" + "Async" * len(stream), runtime, to, offset, 0, origin, size, kind, *stream)


def _copy_from_array(kind: int, runtime: Runtime, to: int, origin: int, offset: int, size: int, *stream: int) -> None:
    call_twin("cudaMemcpyFromArray" + "Async" * len(stream), runtime, to, origin, offset, 0, size, kind, *stream)


serves("cuMemcpyHtoA_v2", "cuMemcpyHtoAAsync_v2")(partial(_copy_to_array, TO_DEVICE))
serves("cuMemcpyDtoA_v2")(partial(_copy_to_array, ON_DEVICE))
serves("cuMemcpyAtoH_v2", "cuMemcpyAtoHAsync_v2")(partial(_copy_from_array, TO_HOST))
serves("cuMemcpyAtoD_v2")(partial(_copy_from_array, ON_DEVICE))


@serves("cuMemcpyAtoA_v2")
def copy_from_array_to_array(runtime: Runtime, to: int, x: int, origin: int, offset: int, size: int) -> None:
    call_twin("cudaMemcpyArrayToArray", runtime, to, x, 0, origin, offset, 0, size, ON_DEVICE)


def _resource(runtime: Runtime, c: Any) -> tuple[OurVariable, dict[str, int]]:
    """A cudaResourceDesc, and its channels."""
    cast, linear, pitched = partial(runtime.ffi.cast, "void*"), c.res.linear, c.res.pitch2D  # which start alike
    if c.resType in KINDS:
        array = array_at(runtime, as_python(runtime, c.res.array.hArray), KINDS[c.resType])
        channels, where = channel_description(array.format), {"array": {"array": cast(c.res.array.hArray)}}
    else:
        channels = _channels(runtime, linear.format, linear.numChannels)
        names = ("sizeInBytes",) if c.resType == LINEAR else ("width", "height", "pitchInBytes")
        sizes = {name: getattr(linear if c.resType == LINEAR else pitched, name) for name in names}
        where = {
            "linear" if c.resType == LINEAR else "pitch2D": {"devPtr": cast(linear.devPtr), "desc": channels, **sizes}
        }
    return OurVariable(struct_of(runtime, "struct cudaResourceDesc", {"resType": c.resType, "res": where})), channels


def _keep_descriptions(runtime: Runtime, handle: int, *given: CPointer) -> None:
    """Questions about an object get the driver's own structs back."""
    objects_in(runtime.device.heap).live[handle].described = [each.get() for each in given]


@serves_arrays("cuTexObjectCreate")
def create_drivers_texture(runtime: Runtime, out: CPointer, what: CPointer, how: CPointer, view: CPointer) -> None:
    """Unlike the runtime, it scales small integers to floats unless it is told not to."""
    (resource, channels), c = _resource(runtime, what.get()), how.get()
    fields = {name: getattr(c, name) for name in SHARED_SETTINGS} | {
        "addressMode": list(c.addressMode),
        "borderColor": list(c.borderColor),
        "readMode": not c.flags & READ_AS_INTEGER and channels["f"] != FLOAT and channels["x"] < 32,
        "normalizedCoords": bool(c.flags & NORMALIZED_COORDINATES),
        "sRGB": bool(c.flags & SRGB),
        "seamlessCubemap": bool(c.flags & SEAMLESS_CUBEMAP),
    }
    settings = OurVariable(struct_of(runtime, "struct cudaTextureDesc", fields))
    out.set(handle := answer_of("cudaCreateTextureObject", runtime, resource, settings, view))
    _keep_descriptions(runtime, handle, what, how)


@serves_arrays("cuSurfObjectCreate")
def create_drivers_surface(runtime: Runtime, out: CPointer, what: CPointer) -> None:
    out.set(handle := answer_of("cudaCreateSurfaceObject", runtime, _resource(runtime, what.get())[0]))
    _keep_descriptions(runtime, handle, what)
