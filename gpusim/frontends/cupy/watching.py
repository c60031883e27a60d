"""Lets traces and estimates hear of CuPy's work on a GPU. What they could not follow is refused while they listen."""

import gc
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import cupy
import numpy as np
import wrapt
from cuda.bindings import driver as bindings
from cupy_backends.cuda.api import driver, runtime

from ...array_kinds import View, is_cupy, to_host
from ...device import DEVICE, Copy, Event, Launch, announce, listeners, listening, report
from ...device.blas import ROUTINES, BlasCall, Settings, call_with_pointers
from ...errors import Refused, Unavailable
from ...findings import Finding
from ...heap import HEAP_START
from ..advice import IN_CUPY
from ..callers import users_line
from ..session import SESSION
from .attaching import LIBS, precompiled_in
from .cuda_calls import array_at
from .cupy_kernels import CUPY, CuPyKernel, CuPyModule, recipes
from .products import CuPyPointees, products
from .raw_arguments import checked_call
from .redirection import Redirection, wrap_method
from .refusals import called_name
from .sorts_and_sums import FOR_CUB
from .versions import is_traced

LIBRARIES = {
    f"{LIBS}.{name.lower()}": name for name in ("cuBLAS", "cuRAND", "cuSOLVER", "cuSPARSE", "cuTENSOR", "NCCL")
}
LIBRARIES |= {"cupy.cuda.thrust": "Thrust", "cupy.cuda.cub": "CUB", "cupy.cuda.cufft": "cuFFT"}
LIBRARIES |= {"cupy.random._generator_api": "cuRAND", "cupyx._cusolver": "cuSOLVER", "cupyx._cutensor": "cuTENSOR"}
CLASSES = {
    "Plan1d": ["fft"],
    "PlanNd": ["fft"],
    "XtPlanNd": ["fft"],
    "Generator": precompiled_in(cupy.random.Generator),
}
UNFOLLOWED = ("launchCooperativeKernel", "graphLaunch", "memcpy2D", "memcpy2DAsync", "memcpy3D", "memcpy3DAsync")

_lock, _watchers, _accelerators = threading.Lock(), list[None](), list[int]()
_arrays: WeakValueDictionary[int, Any] = WeakValueDictionary()  # that own their memory, by id


@contextmanager
def watched_on_a_gpu(is_tracing: Callable[[], bool]) -> Iterator[None]:
    """At other times CuPy's calls go straight to CUDA, so that they cost what they usually do."""
    with _lock:
        if not _watchers:
            _redirection().turn_on()
            _accelerators[:] = cupy._core.get_reduction_accelerators()
            cupy._core.set_reduction_accelerators([])
        _watchers.append(None)
    token = is_traced.set(is_tracing)
    try:
        yield
    finally:
        is_traced.reset(token)
        with _lock:
            _watchers.pop()
            if not _watchers:
                _redirection().turn_off()
                cupy._core.set_reduction_accelerators(_accelerators)


def _heard(function: Callable[..., Any], usual: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return function(usual, *arguments, **named) if listeners() else usual(*arguments, **named)


def _wrapper(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda usual, owner, arguments, named: _heard(function, usual, *arguments, **named)


@cache
def _redirection() -> Redirection:
    for name, library in LIBRARIES.items():
        wrapt.register_post_import_hook(partial(_watch_library, library), name)
    wrap_method(cupy.cuda.Function, "__call__", _raw_call)
    heard: dict[str, Callable[..., Any]] = {"launchKernel": _launch}
    heard |= dict.fromkeys(("memcpy", "memcpyAsync"), _copy) | dict.fromkeys(("memset", "memsetAsync"), _set_bytes)
    heard |= {name: partial(_order, follow) for name, follow in ORDERS.items()}
    heard |= {name: partial(_refuse, f"CUDA's {name}") for name in UNFOLLOWED}
    modules = {name: driver if name.startswith("launch") else runtime for name in heard}
    return Redirection({(at, name): partial(_heard, heard[name], getattr(at, name)) for name, at in modules.items()})


def _refuse(what: str, *arguments: Any, **named: Any) -> NoReturn:
    raise Unavailable(
        f"{called_name() or 'This call'} uses {what}, which a trace, an estimate or a check cannot follow on a GPU. "
        "Make the call beforehand, or set GPULAB_BACKEND=sim."
    )


def _watch_library(library: str, module: Any) -> None:
    for name in precompiled_in(module):
        heard: Callable[..., Any] = partial(_refuse, f"precompiled code of {library}")
        if name in FOR_CUB:
            heard = partial(lambda ours, usual, *given, **named: ours(*given, **named), FOR_CUB[name])
        elif library == "cuBLAS" and "gemm" in name and name in products(print):
            heard = partial(_product, name)
        wrapt.wrap_function_wrapper(module, name, _wrapper(heard))
    for kind in CLASSES.keys() & vars(module).keys():
        for name in CLASSES[kind]:
            wrap_method(getattr(module, kind), name, _wrapper(partial(_refuse, f"precompiled code of {library}")))


# From addresses to arrays


def _whole_at(address: int) -> Any:
    """The array that the address leads into. CuPy's pool does not tell, so it is sought among Python's objects."""
    status, start, size = bindings.cuMemGetAddressRange(address) if 2**32 <= address < HEAP_START else (1, 0, 0)
    if status or runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost:
        return None
    for objects in (tuple, partial(gc.get_objects, 0), gc.get_objects):
        _arrays.update({id(each): each for each in objects() if type(each) is cupy.ndarray and each.base is None})
        owners = (each for each in list(_arrays.values()) if 0 <= address - each.data.ptr < each.nbytes)
        owners = (each for each in owners if each.flags.c_contiguous or each.flags.f_contiguous)
        if (whole := max(owners, key=lambda each: each.nbytes, default=None)) is not None:
            return whole if whole.flags.c_contiguous else cupy.ndarray(whole.size, whole.dtype, whole.data)
    memory = cupy.cuda.UnownedMemory(int(start), size, None)
    return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))


def _array_at(address: int, dtype: np.dtype | None) -> Any:
    """From there to the end of its array. A check may have given CuPy one of the simulator's."""
    if address >= HEAP_START:
        return array_at(address, dtype)
    if (whole := _whole_at(address)) is None:
        return None
    rest = whole.reshape(-1).view(np.uint8)[address - whole.data.ptr :]
    return rest if dtype is None or rest.size % dtype.itemsize or address % dtype.itemsize else rest.view(dtype)


def _has_simulated(arrays: Iterable[Any]) -> bool:
    """Then the card must not be given the work, since it would follow their pointers."""
    return any(isinstance(array, View) for array in arrays)


# Work

_events = defaultdict[int, Event](Event)  # that mirror the GPU's, by handle
ORDERS: dict[str, Callable[..., object]] = {
    "eventRecord": lambda event, stream: DEVICE.queues.record(_events[event], SESSION.mirror(stream)),
    "streamWaitEvent": lambda stream, event, flags=0: DEVICE.queues.hold(SESSION.mirror(stream), _events[event]),
    "eventSynchronize": lambda event: DEVICE.queues.wait(_events[event]),
    "streamSynchronize": lambda stream: DEVICE.queues.wait(SESSION.mirror(stream)),
    "deviceSynchronize": DEVICE.queues.wait,
}


def _order(follow: Callable[..., object], usual: Callable[..., None], *arguments: int) -> None:
    """So that a timeline knows what waits for what."""
    usual(*arguments)
    follow(*arguments)


def _copy(usual: Callable[..., None], to: int, origin: int, size: int, *others: int) -> None:
    def side(address: int) -> Any:
        array = _array_at(address, None)
        return SESSION.bytes_at(address, size) if array is None else array[:size]

    target, source = side(to), side(origin)
    if _has_simulated([target, source]):
        with listening(alone=True):  # to fetch the card's side is a part of this copy
            values = source if isinstance(source, View) else to_host(source)
            fetched = np.empty(size, np.uint8) if is_cupy(target) else target
        DEVICE.copy(fetched, values)
        with listening(alone=True):
            if is_cupy(target):
                target.set(fetched)
        return
    kinds = [runtime.pointerGetAttributes(address).type for address in (to, origin)]
    copy = Copy(target, source, is_pinned=runtime.memoryTypeHost in kinds)
    for stream in others[1:]:  # only memcpyAsync has one
        copy.stream, copy.is_synchronous = SESSION.mirror(stream).ptr, False
    announce("on_copy", copy, partial(usual, to, origin, size, *others))


def _set_bytes(usual: Callable[..., None], address: int, value: int, size: int, *stream: int) -> None:
    if isinstance(target := _array_at(address, None)[:size], View):
        return target.fill(value % 256)
    announce("on_copy", Copy(target, value, is_fill=True), partial(usual, address, value, size, *stream))


def _product(name: str, usual: Callable[..., None], *arguments: Any) -> None:
    def run(call: BlasCall) -> None:
        if _has_simulated(call.arrays.values()):
            return DEVICE.run_blas(call)
        announce("on_blas", call, partial(usual, *arguments))

    def call(routine: str, handle: int, *given: Any) -> None:
        settings = Settings(cupy.cuda.get_current_stream().ptr, library=CUPY)
        named = dict(zip(ROUTINES[routine].parameters[1:], given, strict=True))
        call_with_pointers(run, ROUTINES[routine], settings, named, CuPyPointees(_array_at))

    if cupy.cuda.cublas.getPointerMode(arguments[0]):
        _refuse("cuBLAS with its scalars on the device")
    products(call)[name](*arguments)


@cache
def _twin(module: int) -> CuPyModule:
    """The same source, compiled for the simulator."""
    return CuPyModule.compiled(recipes[module][1])


def _kernel(function: int) -> tuple[CuPyKernel, Any]:
    """With CuPy's own module."""
    (status, module), (other, name) = bindings.cuFuncGetModule(function), bindings.cuFuncGetName(function)
    if status or other or int(module) not in recipes:
        _refuse("a kernel that was loaded from a file, or compiled before gpulab was imported")
    kernel = _twin(int(module)).kernel(name.decode())
    kernel.allowed_shared = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function)
    return kernel, recipes[int(module)][0]


def _raw_call(usual: Callable[..., Any], function: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return checked_call(_kernel(function.ptr)[0], usual, given, named) if listeners() else usual(*given, **named)


def _launch(usual: Callable[..., None], function: int, *configuration: int) -> None:
    (*sizes, stream, arguments, _), (kernel, module) = configuration, _kernel(function)
    with listening(alone=True):
        variables = _variables_of(kernel, module)
        for ours, theirs in variables:
            ours[:] = theirs.get()
    try:
        launch: Launch = kernel.launch(sizes, arguments, _array_at, stream=SESSION.mirror(stream).ptr)
        if not ((is_traced.get() or bool)() or _has_simulated(launch.arrays.values())):
            return announce("on_launch", launch, partial(usual, function, *configuration))
        DEVICE.launch(launch)
    except Refused as refusal:
        report(
            Finding.at(users_line()(), refusal.kind, str(refusal), kernel.name, topic=refusal.topic).advised(IN_CUPY)
        )
    with listening(alone=True):
        for ours, theirs in variables:
            theirs.set(ours)


def _variables_of(kernel: CuPyKernel, module: Any) -> list[tuple[np.ndarray, Any]]:
    """The simulator's bytes of each variable that the user's code has, and the card's."""
    found = []
    for name in () if kernel.is_generated else kernel.module.variables:
        status, address, size = bindings.cuModuleGetGlobal(module.ptr, name.encode())
        if not status and "$" not in name:
            memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(int(address), size, module, 0), 0)
            found.append((kernel.module.variable(name, DEVICE.heap).data, cupy.ndarray(size, np.uint8, memory)))
    return found
