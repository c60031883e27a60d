"""Lets traces and estimates see what a program launches through numba.cuda itself, with a GPU or without one."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import wrapt

from gpusim.device import listeners
from gpusim.frontends.numba import code_of, install_for_a_session, placed_as_numba_does

from .backends import backend, launcher
from .kernels import Kernel


def simulate_numba() -> None:
    """From now on, plain Numba code runs on the simulator, with findings. With a GPU, this does nothing."""
    if not backend().device.is_gpu:
        install_for_a_session()


def watch_numba_on_a_gpu(cuda: Any) -> None:
    """Called once numba.cuda has been imported. Where nobody listens, its launches are its own."""

    def call(usual: Callable[..., None], function: Any, given: tuple[Any, Any], named: dict[str, Any]) -> None:
        if not listeners() or launcher().can_time:
            return usual(*given, **named)
        arguments, launch = given
        cuda.synchronize()
        with placed_as_numba_does(arguments, 0) as placed:
            Kernel(code_of(function))[launch.griddim, launch.blockdim, 0, launch.sharedmem](*map(_as_cupy, placed))

    if "simulator" not in cuda.jit.__module__:  # NUMBA_ENABLE_CUDASIM puts Numba's own simulator in its place
        wrapt.wrap_function_wrapper(cuda.dispatcher.CUDADispatcher, "call", call)


def _as_cupy(value: Any) -> Any:
    return import_module("cupy").asarray(value) if hasattr(value, "__cuda_array_interface__") else value
