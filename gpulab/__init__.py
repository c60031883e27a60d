"""A CUDA course that runs with a GPU and without one. docs/reference.md describes every public name."""

from . import plots as plots
from .core import CompileError, KernelError, benchmark, compare, device, empty, kernel, to_device, trace, zeros
from .exercises import check, hint
from .kernels import METHODS, matmul, rung, source
from .notebook import register as _register
from .sim import SimulatorError

__all__ = [
    "METHODS",
    "CompileError",
    "KernelError",
    "SimulatorError",
    "benchmark",
    "check",
    "compare",
    "device",
    "empty",
    "hint",
    "kernel",
    "matmul",
    "rung",
    "source",
    "to_device",
    "trace",
    "zeros",
]


_register()
