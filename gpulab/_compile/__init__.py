"""From a kernel's source to code for the simulator or the GPU."""

from .code import Code, Resources
from .cpp import CppKernel, CppModule, kernel_names
from .python import PythonKernel

__all__ = ["Code", "CppKernel", "CppModule", "PythonKernel", "Resources", "kernel_names"]
