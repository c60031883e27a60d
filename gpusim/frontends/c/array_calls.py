"""The calls that allocate CUDA arrays, and make texture and surface objects. array_copies.py has copies."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...array_kinds import View
from ...device import cuda_arrays
from ...device.cuda_arrays import CudaArray, MipmappedArray, Resource, TextureError, channel_description, texel_format
from ...device.texture_objects import TextureSettings, objects_in, resource_of
from ...heap import Allocation
from .calls import CannotServe, CPointer, Failure, Handler, as_python, serves
from .state import Runtime


def serves_arrays(*names: str) -> Callable[[Handler], Handler]:
    """As `serves`, for a call in which the device may find a mistake."""

    def register(handler: Handler) -> Handler:
        @serves(*names)
        def translated(runtime: Runtime, *arguments: Any) -> int | None:
            try:
                return handler(runtime, *arguments)
            except TextureError as error:
                raise Failure(error.error, str(error), error.kind) from None

        return handler

    return register


def array_at(runtime: Runtime, handle: int, kind: type[Resource] = CudaArray) -> Any:
    message = f"This is not a {'CUDA' if kind is CudaArray else 'mipmapped'} array. Did its allocation fail?"
    array = runtime.behind(handle, kind, "cudaErrorInvalidResourceHandle", message)
    if (block := runtime.memory.blocks[array.allocation.address]).freed:
        message = f"The CUDA array from {block.made()} was {block.fate}"
        raise Failure("cudaErrorInvalidResourceHandle", message, "freed", block.cause)
    return array


def allocate_texels(runtime: Runtime, size: int) -> Allocation:
    return runtime.memory.allocate("device", size).allocation


def _triple(extent: Any) -> tuple[int, int, int]:
    return extent.width, extent.height, extent.depth


def _allocate(runtime: Runtime, out: CPointer, channels: CPointer, extent: tuple[int, int, int], flags: int) -> None:
    out.set(0)
    array = cuda_arrays.new_array(texel_format(channels.get()), extent, flags, partial(allocate_texels, runtime))
    out.set(runtime.new_handle(array))


@serves_arrays("cudaMallocArray")
def allocate_array(runtime: Runtime, out: CPointer, channels: CPointer, width: int, height: int, flags: int) -> None:
    _allocate(runtime, out, channels, (width, height, 0), flags)


@serves_arrays("cudaMalloc3DArray")
def allocate_deep_array(runtime: Runtime, out: CPointer, channels: CPointer, extent: Any, flags: int) -> None:
    _allocate(runtime, out, channels, _triple(extent), flags)


@serves_arrays("cudaMallocMipmappedArray")
def allocate_mipmap(runtime: Runtime, out: CPointer, channels: CPointer, extent: Any, levels: int, flags: int) -> None:
    out.set(0)
    texel, allocate = texel_format(channels.get()), partial(allocate_texels, runtime)
    out.set(runtime.new_handle(cuda_arrays.new_mipmap(texel, _triple(extent), flags, levels, allocate)))


@serves_arrays("cudaGetMipmappedArrayLevel")
def mipmap_level(runtime: Runtime, out: CPointer, handle: int, level: int) -> None:
    out.set(runtime.new_handle(array_at(runtime, handle, MipmappedArray).level(level)))


def free_array(runtime: Runtime, handle: int, kind: type[Resource] = CudaArray) -> None:
    if handle:
        if getattr(array := array_at(runtime, handle, kind), "is_a_level", False):
            raise Failure("cudaErrorInvalidValue", "A level of a mipmap is freed only with the whole of it.", "free")
        runtime.wait()
        runtime.memory.free(runtime.memory.blocks[array.allocation.address])


serves("cudaFreeArray")(free_array)
serves("cudaFreeMipmappedArray")(partial(free_array, kind=MipmappedArray))


@serves("cudaArrayGetInfo")
def describe_array(runtime: Runtime, channels: CPointer, extent: CPointer, flags: CPointer, handle: int) -> None:
    array = array_at(runtime, handle)
    sides = dict(zip(("width", "height", "depth"), array.extent, strict=True))
    for out, value in ((channels, channel_description(array.format)), (extent, sides), (flags, array.flags)):
        if out:
            out.set(value)


serves("cudaGetChannelDesc")(
    lambda runtime, out, handle: out.set(channel_description(array_at(runtime, handle).format))
)
serves("cudaDeviceGetTexture1DLinearMaxWidth")(lambda runtime, out, *_: out.set(cuda_arrays.MOST_LINEAR_TEXELS))


def memory_for_texels(runtime: Runtime, address: int, size: int) -> View:
    if not (found := runtime.memory.bytes_at(address, size, "The texture")):
        message = "A texture needs memory that CUDA allocated, and this pointer is null, or is the host's own."
        raise Failure("cudaErrorInvalidValue", message, "host-pointer")
    return View(runtime.device, found[0].allocation, found[0].allocation.data[found[1] :][:size])


def _resource(runtime: Runtime, c: Any) -> Resource:
    return resource_of(c, partial(as_python, runtime), partial(array_at, runtime), partial(memory_for_texels, runtime))


@serves_arrays("cudaCreateTextureObject")
def create_texture(runtime: Runtime, out: CPointer, what: CPointer, how: CPointer, view: CPointer) -> None:
    if view:
        raise CannotServe("The simulator has no resource views. Pass a null pointer for the last argument.")
    described = what.get(), how.get()
    resource, settings = _resource(runtime, described[0]), TextureSettings.of(described[1])
    out.set(objects_in(runtime.device.heap).new_texture(resource, settings, runtime.here(), described))


@serves_arrays("cudaCreateSurfaceObject")
def create_surface(runtime: Runtime, out: CPointer, what: CPointer) -> None:
    array = _resource(runtime, described := what.get())
    out.set(objects_in(runtime.device.heap).new_surface(array, runtime.here(), (described,), runtime.device.listeners))


@serves_arrays("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy_object(runtime: Runtime, handle: int) -> None:
    objects_in(runtime.device.heap).destroy(handle, "Surf" in runtime.call.name, runtime.here())


@serves_arrays(
    "cudaGetTextureObjectResourceDesc", "cudaGetSurfaceObjectResourceDesc", "cudaGetTextureObjectTextureDesc"
)
def describe_object(runtime: Runtime, out: CPointer, handle: int) -> None:
    name = runtime.call.name
    out.set(objects_in(runtime.device.heap).find(handle, "Surface" in name).described["TextureDesc" in name])
