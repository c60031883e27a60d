"""Lets traces and estimates see what a program does through numba.cuda itself, with a GPU or without one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import wrapt

from gpusim.array_kinds import peek
from gpusim.views import FromDevice, forced_backend

from .backends import Estimator, launcher, using
from .kernels import Kernel, kernel
from .traces import current_trace


def kernel_for(function: Any) -> Kernel:
    """The one that stands for a `cuda.jit` kernel."""
    return vars(function).get("_for_gpulab") or vars(function).setdefault("_for_gpulab", kernel(function))


@contextmanager
def placed_as_numba_does(arguments: Sequence[Any], stream: Any) -> Iterator[list[Any]]:
    """Where Numba differs from gpulab: it heeds cuda.In and cuda.Out, and makes two copies of an array given twice."""
    from numba import cuda
    from numba.cuda.args import ArgHint, In, Out

    placed, copied_back = [], []
    for argument in arguments:
        value = argument.value if isinstance(argument, ArgHint) else argument
        is_special = value is not argument or sum(value is other for other in arguments) > 1
        if is_special and isinstance(value, np.ndarray) and value.size and not hasattr(value, "__cuda_ndarray__"):
            placed.append((cuda.device_array_like if type(argument) is Out else cuda.to_device)(value, stream))
            copied_back += [(placed[-1], value)] * (not isinstance(argument, In))
        else:
            placed.append(value)
    yield placed
    was_run = not isinstance(estimator := forced_backend.get(), Estimator) or estimator.runs
    for copy, value in copied_back:
        copy.copy_to_host(value if was_run else None)  # an estimate counts the copy, and leaves the array as it is


def show_copies_to_estimates(driver: Any, context: Any, bytes_of: Callable[[Any, int], Any]) -> None:
    """`bytes_of` gives so many bytes of Numba's device memory as a device array of gpulab's."""

    def side(memory: Any, size: int) -> Any:
        if isinstance(memory, np.ndarray | np.void):
            return host_bytes(memory, size)
        return bytes_of(memory, size)

    def copy(usual: Callable[..., None], owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        if not isinstance(estimator := forced_backend.get(), Estimator) or not arguments[2]:
            return usual(*arguments, **named)
        to, origin = (side(memory, arguments[2]) for memory in arguments[:2])
        if isinstance(to, np.ndarray):
            to[:] = estimator.copy_to_host(origin)
        else:
            with using(estimator.usual):
                values = origin if isinstance(origin, np.ndarray) else peek(origin).view(FromDevice)
            estimator.copy_to_device(to, values)

    def allocate(usual: Callable[..., Any], owner: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        memory = usual(*arguments, **named)
        if isinstance(estimator := forced_backend.get(), Estimator):
            estimator.take_as_new(bytes_of(memory, arguments[0]))
        return memory

    for name in ("host_to_device", "device_to_host", "device_to_device"):
        wrapt.wrap_function_wrapper(driver, name, copy)
    wrapt.wrap_function_wrapper(context, "memalloc", allocate)


def host_bytes(values: Any, size: int) -> np.ndarray:
    """From where an array starts, as the driver would take them."""
    array = np.asarray(values)
    return np.lib.stride_tricks.as_strided(array, (size // array.itemsize,), (array.itemsize,)).view(np.uint8)


def watch_numba_on_a_gpu(cuda: Any) -> None:
    """Called once numba.cuda has been imported. Outside a trace or an estimate, its launches are its own."""
    if "simulator" in cuda.jit.__module__:
        return
    driver = cuda.cudadrv.driver

    def as_cupy(value: Any) -> Any:
        import cupy

        return cupy.asarray(value) if hasattr(value, "__cuda_array_interface__") else value

    def bytes_of(memory: Any, size: int) -> Any:
        import cupy

        unowned = cupy.cuda.UnownedMemory(int(driver.device_pointer(memory)), size, memory)
        return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(unowned, 0))

    def call(usual: Callable[..., None], function: Any, given: tuple[Any, Any], named: dict[str, Any]) -> None:
        if not (current_trace.get() or forced_backend.get()) or launcher().can_time:
            return usual(*given, **named)
        arguments, launch = given
        cuda.synchronize()
        with placed_as_numba_does(arguments, 0) as placed:
            kernel_for(function)[launch.griddim, launch.blockdim, 0, launch.sharedmem](*map(as_cupy, placed))

    wrapt.wrap_function_wrapper(cuda.dispatcher.CUDADispatcher, "call", call)
    show_copies_to_estimates(driver, driver.Context, bytes_of)
