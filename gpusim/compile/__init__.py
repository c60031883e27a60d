"""From a kernel's source to code for the simulator or the GPU."""

from .cells import lines_above
from .code import SIMULATED_CAPABILITY, Code, Native, Resources, Simulated, Struct
from .commands import MAX_OUTPUT, TIMED_OUT, Ran, ended_with_children, run
from .complaints import advice
from .cpp import CppKernel, CppModule, kernel_names
from .cutlass import cutlass_package
from .headers import HEADER_FOLDERS, without_comments
from .labels import cpp_label
from .leftovers import BuildTargets, has_built
from .numba_driverless import ignore_the_driver
from .numba_exceptions import exception_behind
from .numba_indices import is_numbas
from .nvcc import build
from .python import PythonKernel
from .python_names import names_read
from .signature import names_in
from .toolkit import BUILD_BYTES, OPTIONAL, cache_folder, check_room, environment, exports, published, writing_the_cache
