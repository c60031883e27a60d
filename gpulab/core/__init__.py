"""Kernels, arrays, devices, traces, errors and timing: what everything above the simulator stands on."""

from .array_kinds import address, is_array, is_cupy, overlap, peek, to_host
from .arrays import allocate, empty, to_device, zeros
from .backends import (
    MAX_TAPE_BYTES,
    Builds,
    Player,
    Recorder,
    backend,
    decode,
    device,
    encode,
    launcher,
    simulating,
    using,
)
from .comparison import Comparison, compare, within
from .compile import (
    PLACEHOLDER,
    CppKernel,
    CppModule,
    Resources,
    adapt_numba,
    advice,
    cutlass_package,
    kernel_names,
    lines_above,
    without_comments,
)
from .devices import find_gpu
from .errors import CompileError, KernelError, NotSolved, Refused, Unavailable, UserError
from .events import counting, note
from .interrupts import uninterrupted
from .kernels import Kernel, kernel
from .limits import LIMITS
from .surroundings import (
    PACKAGE,
    cards_folder,
    course_folder,
    course_lessons,
    is_being_marked,
    is_strict,
    running_shell,
    under_nbgrader,
)
from .timing import Timing, benchmark, duration, speed
from .traces import Trace, trace, tracing

__all__ = [
    "LIMITS",
    "MAX_TAPE_BYTES",
    "PACKAGE",
    "PLACEHOLDER",
    "Builds",
    "Comparison",
    "CompileError",
    "CppKernel",
    "CppModule",
    "Kernel",
    "KernelError",
    "NotSolved",
    "Player",
    "Recorder",
    "Refused",
    "Resources",
    "Timing",
    "Trace",
    "Unavailable",
    "UserError",
    "adapt_numba",
    "address",
    "advice",
    "allocate",
    "backend",
    "benchmark",
    "cards_folder",
    "compare",
    "counting",
    "course_folder",
    "course_lessons",
    "cutlass_package",
    "decode",
    "device",
    "duration",
    "empty",
    "encode",
    "find_gpu",
    "is_array",
    "is_being_marked",
    "is_cupy",
    "is_strict",
    "kernel",
    "kernel_names",
    "launcher",
    "lines_above",
    "note",
    "overlap",
    "peek",
    "running_shell",
    "simulating",
    "speed",
    "to_device",
    "to_host",
    "trace",
    "tracing",
    "under_nbgrader",
    "uninterrupted",
    "using",
    "within",
    "without_comments",
    "zeros",
]
