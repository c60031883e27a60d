"""From a kernel's source to code for the simulator or the GPU."""

from .cells import lines_above
from .code import SIMULATED_CAPABILITY, Code, Native, Resources, Simulated, Struct
from .complaints import advice
from .cpp import PLACEHOLDER, CppKernel, CppModule, kernel_names
from .cutlass import cutlass_package
from .headers import without_comments
from .labels import cpp_label
from .numba_driverless import adapt_numba, ignore_the_driver
from .numba_exceptions import exception_behind
from .numba_indices import is_numbas
from .python import PythonKernel
from .signature import names_in

__all__ = [
    "PLACEHOLDER",
    "SIMULATED_CAPABILITY",
    "Code",
    "CppKernel",
    "CppModule",
    "Native",
    "PythonKernel",
    "Resources",
    "Simulated",
    "Struct",
    "adapt_numba",
    "advice",
    "cpp_label",
    "cutlass_package",
    "exception_behind",
    "ignore_the_driver",
    "is_numbas",
    "kernel_names",
    "lines_above",
    "names_in",
    "without_comments",
]
