"""Whether CuPy can run here. Nothing in this file imports it, since that is slow and it may be missing."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

import wrapt

from ...errors import Unavailable
from ..session import SESSION
from .cupy_kernels import Recipe, recipes

# The simulator reaches into CuPy, whose insides change with each release. The extras pin it.
VERSION = "14.2.0"

# While CuPy is watched on a GPU: whether its kernels are to run on the simulator.
is_traced: ContextVar[Callable[[], bool] | None] = ContextVar("is_traced", default=None)


class WrongCuPy(Unavailable, ImportError):
    pass


def how_to_get_cupy() -> str:
    """By the extra for the CUDA that is here, since two CuPys break each other."""
    is_12 = any(distributions(name="cupy-cuda12x")) or any(d.version < "13" for d in distributions(name="cuda-toolkit"))
    extra = "cupy-cu12" if is_12 else "cupy"
    return f'Install gpulab with its extra `{extra}`, as `make lab` does: pip install ".[{extra}]" in its folder.'


def lack_of_cupy() -> str:
    """Why `import cupy` would fail, or nothing."""
    is_there = sys.modules["cupy"] if "cupy" in sys.modules else find_spec("cupy")
    return "" if is_there else f"CuPy is not installed. {how_to_get_cupy()}"


def simulate_cupy(cupy: Any) -> None:
    """For when it has been imported."""
    if cupy is None:  # which is how Python is told to refuse an import
        return
    if cupy.__version__ != VERSION:
        raise WrongCuPy(
            f"With no GPU, gpulab runs CuPy {VERSION} on its simulator, but this is CuPy "
            f"{cupy.__version__}. {how_to_get_cupy()}"
        )
    _attach()


@cache
def _attach() -> None:
    from . import captured_streams  # noqa: F401 (it fills the table of calls)
    from .attaching import attach

    SESSION.begin()
    attach()
    SESSION.gives_cupys_arrays = True


def note_kernels() -> None:
    """For when it has been imported on a GPU. A trace or an estimate needs the source of each kernel."""

    def compile_and_note(usual: Callable[..., Any], _: None, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        module = usual(*given, **named)
        if not named.get("to_ltoir"):
            recipes[module.ptr] = module, Recipe.of(*given, **named)
        return module

    wrapt.wrap_function_wrapper("cupy.cuda.compiler", "_compile_module_with_cache", compile_and_note)


def watching_cupy(is_tracing: Callable[[], bool]) -> AbstractContextManager[None]:
    """Meanwhile, listeners hear of what it does on a GPU. While `is_tracing`, its kernels run on the simulator."""
    if not SESSION.has_a_gpu or SESSION.has_begun:
        return nullcontext()
    from .watching import watched_on_a_gpu

    return watched_on_a_gpu(is_tracing)
