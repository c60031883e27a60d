"""Kernels, arrays, devices, traces, errors and timing: what everything above the simulator stands on."""

from .arrays import (
    SimArray,
    address,
    allocate,
    empty,
    is_array,
    is_cupy,
    overlap,
    staged,
    to_device,
    to_host,
    unwrapped,
    zeros,
)
from .comparison import Comparison, compare, within
from .compile import (
    PLACEHOLDER,
    CppKernel,
    CppModule,
    Resources,
    Simulated,
    advice,
    cutlass_package,
    kernel_names,
    lines_above,
    without_comments,
)
from .devices import device, find_gpu, simulating
from .errors import CompileError, KernelError, NotSolved, Refused, Unavailable, UserError
from .events import counting, note
from .kernels import Kernel, _Launch, kernel
from .limits import LIMITS
from .surroundings import PACKAGE, course_folder, course_lessons, is_strict, running_shell, under_nbgrader
from .timing import Timing, benchmark, duration, speed
from .traces import Trace, current, trace, tracing

__all__ = [
    "LIMITS",
    "PACKAGE",
    "PLACEHOLDER",
    "Comparison",
    "CompileError",
    "CppKernel",
    "CppModule",
    "Kernel",
    "KernelError",
    "NotSolved",
    "Refused",
    "Resources",
    "SimArray",
    "Simulated",
    "Timing",
    "Trace",
    "Unavailable",
    "UserError",
    "_Launch",
    "address",
    "advice",
    "allocate",
    "benchmark",
    "compare",
    "counting",
    "course_folder",
    "course_lessons",
    "current",
    "cutlass_package",
    "device",
    "duration",
    "empty",
    "find_gpu",
    "is_array",
    "is_cupy",
    "is_strict",
    "kernel",
    "kernel_names",
    "lines_above",
    "note",
    "overlap",
    "running_shell",
    "simulating",
    "speed",
    "staged",
    "to_device",
    "to_host",
    "trace",
    "tracing",
    "under_nbgrader",
    "unwrapped",
    "within",
    "without_comments",
    "zeros",
]
