"""Lets Numba compile for the simulator, and lets its users declare signatures on a machine with no driver."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from wrapt import register_post_import_hook

from ..interrupts import uninterrupted
from .code import SIMULATED_CAPABILITY
from .numba_exceptions import noting_exceptions
from .numba_indices import lower_with_notes

DECLARED = "_declared_for_gpulab"  # the attribute in which a dispatcher keeps the signatures that it could not compile
_compiling: ContextVar[ExitStack | None] = ContextVar("compiling", default=None)
_has_notes: ContextVar[bool] = ContextVar("has_notes", default=True)
_driver_is_ignored = threading.Event()
ignore_the_driver = _driver_is_ignored.set  # for when the simulator is to replace a GPU that is there


@contextmanager
def for_the_simulator(notes: bool = True) -> Iterator[None]:
    """Numba is changed only while this thread holds its lock, which every compilation takes."""
    if _compiling.get():
        yield
        return
    with uninterrupted(), ExitStack() as changes:
        from numba.cuda import dispatcher
        from numba.cuda.core.compiler_lock import global_compiler_lock
        from numba.cuda.lowering import Lower

        changes.enter_context(global_compiler_lock)
        changes.callback(_compiling.reset, _compiling.set(changes))
        real, card = dispatcher.get_current_device, SimpleNamespace(compute_capability=SIMULATED_CAPABILITY)
        # A call to a device function asks the current GPU what it is.
        changes.enter_context(
            patch.object(dispatcher, "get_current_device", lambda: card if _compiling.get() else real())
        )
        changes.callback(_has_notes.reset, _has_notes.set(notes))
        if notes:
            usual = Lower.lower_inst
            changes.enter_context(patch.object(Lower, "lower_inst", lambda *both: lower_with_notes(usual, *both)))
            changes.enter_context(noting_exceptions())
        yield


def declared_signatures(function: Any) -> list[tuple[Any, ...]]:
    """The types of the arguments that `cuda.jit` was given for a kernel."""
    if hasattr(function, DECLARED):
        return list(getattr(function, DECLARED))
    return [] if getattr(function, "_can_compile", True) else list(function.overloads)


def _adapt_numba(cuda: Any) -> None:
    """Called once numba.cuda has been imported. With a driver, it changes only what is compiled for the simulator."""
    if "simulator" in cuda.jit.__module__:  # NUMBA_ENABLE_CUDASIM has put Numba's own simulator in its place
        return
    dispatcher = cuda.dispatcher.CUDADispatcher

    is_available = cuda.is_available

    def has_driver() -> bool:
        return not _driver_is_ignored.is_set() and is_available()

    def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        usual = getattr(owner, name)
        setattr(owner, name, wraps(usual)(lambda *arguments, **named: replacement(usual, *arguments, **named)))

    def compile_device(usual: Callable[..., Any], function: Any, *arguments: Any, **named: Any) -> Any:
        if not has_driver() and _has_notes.get():
            with for_the_simulator():
                return usual(function, *arguments, **named)
        # A GPU's build of a device function must not be the simulator's, which has the notes of indices.
        if changes := _compiling.get():
            own = vars(function).setdefault("_overloads_for_gpulab", {}).setdefault(_has_notes.get(), {})
            changes.callback(setattr, function, "overloads", function.overloads)
            function.overloads = own
        return usual(function, *arguments, **named)

    def compile_kernel(usual: Callable[..., Any], function: Any, signature: Any) -> Any:
        if has_driver() or not isinstance(signature, tuple):
            return usual(function, signature)
        return vars(function).setdefault(DECLARED, []).append(signature)  # PythonKernel compiles it

    def disable_compile(usual: Callable[..., Any], function: Any, *arguments: Any) -> None:
        if not hasattr(function, DECLARED):
            usual(function, *arguments)

    wrap(dispatcher, "compile_device", compile_device)
    wrap(dispatcher, "compile", compile_kernel)
    wrap(dispatcher, "disable_compile", disable_compile)
    wrap(cuda, "synchronize", lambda usual: usual() if has_driver() else None)  # the simulator never lags


register_post_import_hook(_adapt_numba, "numba.cuda")  # which is slow to import, and which many programs never do
