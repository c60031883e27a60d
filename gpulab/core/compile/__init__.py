"""From a kernel's source to code for the simulator or the GPU."""

from .cells import lines_above
from .code import Code, Resources, Simulated
from .complaints import advice
from .cpp import PLACEHOLDER, CppKernel, CppModule, kernel_names, without_comments
from .cutlass import cutlass_package
from .python import PythonKernel

__all__ = [
    "PLACEHOLDER",
    "Code",
    "CppKernel",
    "CppModule",
    "PythonKernel",
    "Resources",
    "Simulated",
    "advice",
    "cutlass_package",
    "kernel_names",
    "lines_above",
    "without_comments",
]
