"""The calls behind cupy.cuda.texture. CuPy passes the addresses of CUDA's own structs."""

from collections.abc import Callable
from contextvars import ContextVar
from ctypes import Structure, Union, c_float, c_int, c_size_t, c_uint
from functools import partial, wraps
from typing import Any

import numpy as np

from ...array_kinds import View
from ...device import DEVICE, cuda_arrays
from ...device.cuda_arrays import CudaArray, Resource, TextureError, Triple, texel_format
from ...device.texture_objects import TextureSettings, objects_in, resource_of
from ...errors import KernelError
from ...findings import Finding
from ..callers import users_line
from ..session import SESSION
from .cuda_calls import held, hold, serves


def _struct(base: type = Structure, **fields: Any) -> Any:
    return type("struct", (base,), {"_fields_": list(fields.items())})


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


CHANNELS = _struct(**_all(c_int, "x y z w f"))
RESOURCE = _struct(
    resType=c_int,
    res=_struct(
        Union,
        array=_struct(array=c_size_t),
        linear=_struct(devPtr=c_size_t, desc=CHANNELS, sizeInBytes=c_size_t),
        pitch2D=_struct(devPtr=c_size_t, desc=CHANNELS, **_all(c_size_t, "width height pitchInBytes")),
    ),
)
TEXTURE = _struct(
    addressMode=c_int * 3,
    **_all(c_int, "filterMode readMode sRGB"),
    borderColor=c_float * 4,
    normalizedCoords=c_int,
    **_all(c_uint, "maxAnisotropy mipmapFilterMode"),
    **_all(c_float, "mipmapLevelBias minMipmapLevelClamp maxMipmapLevelClamp"),
    **_all(c_int, "disableTrilinearOptimization seamlessCubemap"),
)
PLACE, PITCHED = _struct(**_all(c_size_t, "x y z")), _struct(**_all(c_size_t, "ptr pitch xsize ysize"))
COPY = _struct(
    **{"srcArray": c_size_t, "srcPos": PLACE, "srcPtr": PITCHED, "dstArray": c_size_t, "dstPos": PLACE},
    dstPtr=PITCHED,
    extent=_struct(**_all(c_size_t, "width height depth")),
)
_flags = ContextVar("flags", default=0)


def _serves_arrays(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def translated(*given: Any, **named: Any) -> Any:
            try:
                return function(*given, **named)
            except TextureError as error:
                raise KernelError([Finding.at(users_line()(), error.kind, str(error))]) from None

        return serves(*names)(translated)

    return register


def passing_flags(usual: Callable[..., Any], array: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """For the constructor of CUDAarray. Cython's optional arguments do not reach the functions that are served."""
    token = _flags.set(given[4] if len(given) > 4 else named.get("flags", 0))
    try:
        return usual(*given, **named)
    finally:
        _flags.reset(token)


def _array(handle: int, kind: type[Resource] = CudaArray) -> Any:
    if not isinstance(array := held.get(handle), kind):
        raise TextureError("This CUDA array was never allocated, or has been freed.")
    return array


@_serves_arrays("malloc3DArray")
def _allocate(channels: int, width: int, height: int, depth: int, flags: int = 0) -> int:
    texel, extent = texel_format(CHANNELS.from_address(channels)), (width, height, depth)
    flags = flags or _flags.get()
    return hold(cuda_arrays.new_array(texel, extent, flags, lambda n: DEVICE.empty(n, np.dtype(np.uint8)).allocation))


serves("mallocArray")(lambda channels, width, height, flags=0: _allocate(channels, width, height, 0, flags))


# These two also run as Python shuts down, so they use no global name.


@serves("freeArray")
def _free(handle: int, *, forget: Any = held.pop, free: Any = DEVICE.heap.free) -> None:
    if array := forget(handle, None):
        free(array.allocation)


@serves("destroyTextureObject", "destroySurfaceObject")
def _destroy(handle: int, *, forget: Any = objects_in(DEVICE.heap).live.pop) -> None:  # noqa: B008
    forget(handle, None)


def _memory(address: int, size: int) -> View:
    if not isinstance(memory := SESSION.bytes_at(address, size), View):
        raise TextureError("A texture needs memory that CUDA allocated, and this is the host's own.")
    return memory


def _resource(address: int) -> Resource:
    return resource_of(RESOURCE.from_address(address), int, _array, _memory)


@_serves_arrays("createTextureObject")
def _create_texture(what: int, how: int) -> int:
    settings = TextureSettings.of(TEXTURE.from_address(how))
    return objects_in(DEVICE.heap).new_texture(_resource(what), settings, users_line())


@_serves_arrays("createSurfaceObject")
def _create_surface(what: int) -> int:
    return objects_in(DEVICE.heap).new_surface(_resource(what), users_line(), listeners=DEVICE.listeners)


def _copy(box: Triple, to: Triple, origin: Triple, stream: int | None) -> None:
    """Each side is an address, a pitch and the pitch of its layers."""

    def side(address: int, pitch: int, layer_pitch: int) -> View | np.ndarray:
        if pitch < box[2]:
            raise TextureError(
                f"The copy has a pitch of {pitch:,}, and rows that are {box[2]:,} wide. Both count bytes."
            )
        whole = SESSION.bytes_at(address, (box[0] - 1) * layer_pitch + (box[1] - 1) * pitch + box[2])
        boxed = partial(np.lib.stride_tricks.as_strided, shape=box, strides=(layer_pitch, pitch, 1))
        return View(DEVICE, whole.allocation, boxed(whole.contents)) if isinstance(whole, View) else boxed(whole)

    if all(box):
        SESSION.copy(side(*to), side(*origin), SESSION.stream(stream), stream is not None)


@_serves_arrays("memcpy3D", "memcpy3DAsync")
def _copy_layers(description: int, stream: int | None = None) -> None:
    _copy(*cuda_arrays.sides_of_copy(COPY.from_address(description), int, _array), stream)


@_serves_arrays("memcpy2DToArray", "memcpy2DToArrayAsync")
def _copy_to_array(
    to: int, x: int, y: int, origin: int, pitch: int, width: int, height: int, kind: int, stream: int | None = None
) -> None:
    _copy(box := (1, height, width), _array(to).corner(x, y, 0, box), (origin, pitch, 0), stream)


@_serves_arrays("memcpy2DFromArray", "memcpy2DFromArrayAsync")
def _copy_from_array(
    to: int, pitch: int, origin: int, x: int, y: int, width: int, height: int, kind: int, stream: int | None = None
) -> None:
    _copy(box := (1, height, width), (to, pitch, 0), _array(origin).corner(x, y, 0, box), stream)
