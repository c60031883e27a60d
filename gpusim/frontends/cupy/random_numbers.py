"""CuPy's two kinds of generator. cuRAND can run on the host, so the older kind gives the numbers of a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy.random import BitGenerator, Generator, _bit_generator

from ...device.random_generators import DISTRIBUTIONS, SETTINGS, RandomGenerator
from .cuda_calls import held, hold
from .on_the_host import delivered, in_place, view_at, view_of
from .refusals import refusing


def _generate(distribution: str, generator: int, address: int, size: int, *parameters: float) -> None:
    if size:
        array = view_at(address, (size,), DISTRIBUTIONS[distribution].dtype)
        in_place("cuRAND", [], [array], held[generator].filling(array.contents, distribution, *parameters))


def _set(setting: str, generator: int, value: int) -> None:
    held[generator].set(setting, value)


FOR_CURAND: dict[str, Any] = {f"generate{name}": partial(_generate, name) for name in DISTRIBUTIONS}
FOR_CURAND |= {f"set{name}": partial(_set, name) for name in SETTINGS}
FOR_CURAND |= {"createGenerator": lambda kind: hold(RandomGenerator(kind)), "destroyGenerator": held.pop}


def _seed(bits: Any, seed: Any = None, *, size: int = -1) -> None:
    BitGenerator.__init__(bits, seed)
    bits.on_the_host = np.random.default_rng(bits._seed_seq)


def _raw(bits: Any, size: Any = None, output: bool = True) -> Any:
    [drawn] = delivered("random_raw", [], [bits.on_the_host.integers(-(2**31), 2**31, size, np.int32)])
    return drawn if output else None


def _drawing(name: str) -> Callable[..., Any]:
    def draw(generator: Any, *arguments: Any, out: Any = None, **named: Any) -> Any:
        dtype = None
        if name in ("uniform", "beta"):  # NumPy's have no dtype
            dtype, arguments = named.pop("dtype", next(iter(arguments[3:]), None)), arguments[:3]
        if out is not None and not arguments:
            named["size"] = named.get("size") or out.shape
        views = {
            id(value): view_of(value) for value in (*arguments, *named.values()) if isinstance(value, cupy.ndarray)
        }

        def plain(value: Any) -> Any:
            return views[id(value)].contents if id(value) in views else value

        method = getattr(generator.bit_generator.on_the_host, name)
        drawn = np.asarray(method(*map(plain, arguments), **{key: plain(value) for key, value in named.items()}), dtype)
        [array] = delivered(f"Generator.{name}", list(views.values()), [drawn])
        if out is None:
            return array
        if (out.shape, out.dtype) != (array.shape, array.dtype):
            raise TypeError(f"out must hold {array.dtype} and have shape {array.shape}.")
        out[...] = array
        return out

    return draw


def draw_with_numpy() -> None:
    """The kernels of the newer kind are precompiled. Its numbers have the right distribution, but are not a GPU's."""
    bits = _bit_generator._cuRANDGenerator
    bits.__init__, bits.random_raw, bits.state = _seed, _raw, refusing("a generator's state on the device")
    for name in (name for name in list(vars(Generator)) if not name.startswith("_")):
        setattr(Generator, name, _drawing(name))
