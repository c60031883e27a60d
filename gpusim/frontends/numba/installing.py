"""Puts the simulator under numba.cuda."""

import importlib.abc
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from gpulab.core import Estimator, backend, kernel_for, placed_as_numba_does, show_copies_to_estimates, using

from ...compile import exception_behind, ignore_the_driver
from ...device import IN_NUMBA, Reports
from ...errors import KernelError
from ...findings import Finding
from ...host import running_shell
from ...views import SimArray
from .context import Context, users_line

FORALL_THREADS = 256
NO_CUPY = (
    "CuPy needs a GPU, and the simulator has no stand-in for it. Here, make arrays with NumPy, move them with "
    "numba.cuda.to_device and .copy_to_host(), and write kernels with @cuda.jit, or in C++ with gpulab.kernel."
)


def simulate_numba() -> None:
    """From now on, plain Numba code runs on the simulator, with findings. With a GPU, this does nothing."""
    if not backend().can_time:
        _for_a_notebook()


@cache
def _for_a_notebook() -> None:
    context = install(reports := Reports(IN_NUMBA))

    def after_a_cell(result: object) -> None:
        context.card.garbage.finish()
        reports.forget()

    if shell := running_shell():
        shell.events.register("post_run_cell", after_a_cell)


class NoCuPy(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name in ("cupy", "cupyx"):
            raise ModuleNotFoundError(NO_CUPY, name=name)


class _Devices(list):
    current = Context.device

    @property
    def lst(self) -> list[Any]:
        return list(self)


def install(reports: Reports) -> Context:
    ignore_the_driver()
    cuda: Any = import_module("numba.cuda")
    devices, driver = cuda.cudadrv.devices, cuda.cudadrv.driver
    context, dispatcher = Context(reports), cuda.dispatcher.CUDADispatcher
    warnings.filterwarnings("ignore", ".*Could not find source for function")  # of the kernels that Numba writes itself
    sys.meta_path.insert(0, NoCuPy())
    devices._runtime.get_or_create_context = lambda number=None: _chosen(context, number)
    devices._runtime.ensure_context = nullcontext
    driver.driver.get_device = lambda devnum=0: _chosen(context, devnum).device
    driver.host_to_device = driver.device_to_device = context.copy
    driver.device_to_host = lambda dst, src, size, stream=0: context.copy(dst, src, size, stream)
    show_copies_to_estimates(driver, Context, lambda memory, size: context.lent(context.bytes_of(memory, size)))
    cuda.gpus = devices.gpus = _Devices([context.device])
    cuda.is_available, cuda.synchronize, cuda.close = lambda: True, context.synchronize, context.synchronize
    cuda.event_elapsed_time = lambda evtstart, evtend: evtstart.elapsed_time(evtend)
    cuda.profile_start = cuda.profile_stop = lambda: None
    cuda.profiling = nullcontext
    dispatcher.configure = lambda function, griddim, blockdim, stream=0, sharedmem=0: partial(
        _launch, context, function, (griddim, blockdim, stream, sharedmem)
    )
    dispatcher.forall = lambda function, ntasks, tpb=0, stream=0, sharedmem=0: _for_all(
        function, ntasks, tpb, stream, sharedmem
    )
    dispatcher.specialize = lambda function, *arguments: function
    return context


def _chosen(context: Context, number: int | None) -> Context:
    if number:
        raise IndexError(f"There is no device {number}. The simulator has one, numbered 0.")
    return context


def _for_all(function: Any, tasks: int, threads: int, stream: Any, shared_bytes: int) -> Callable[..., None]:
    if tasks < 0:
        raise ValueError(f"forall takes a number of tasks that is 0 or more, not {tasks}.")
    threads = threads or FORALL_THREADS
    return function[-(-tasks // threads), threads, stream, shared_bytes] if tasks else lambda *arguments: None


def _launch(context: Context, function: Any, configuration: tuple[Any, ...], *arguments: Any) -> None:
    card, (grid, block, stream, shared_bytes) = context.card, configuration
    queue, ours = context.stream(stream), kernel_for(function)
    with placed_as_numba_does(arguments, stream) as placed:
        configured = ours[grid, block, queue.ptr and queue, shared_bytes]
        values = [_argument(context, value) for value in placed]
        if isinstance(backend(), Estimator):
            return configured(*(context.lent(value) if isinstance(value, SimArray) else value for value in values))
        card.latest = None
        try:
            with using(card):
                configured(*values)
            failure = card.latest and card.latest.failure
        except KernelError as refusal:
            failure = Finding.at(users_line()(), refusal.findings[0].kind, refusal.findings[0].message, ours.name)
        if card.latest and card.latest.output:  # at once, since a notebook has no end at which it could be lost
            print(card.latest.output, end="")
        card.queues.unseen.clear()
        if failure:
            card.reports.add(failure := card.reports.placed(failure, users_line()))
            is_debugged = function.targetoptions.get("debug")  # so that Numba would raise the kernel's own exception
            raise (is_debugged and exception_behind(failure)) or KernelError([failure]) from None


def _argument(context: Context, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.view(np.ndarray)
    return context.array_of(value) if getattr(value, "__cuda_ndarray__", False) else value
