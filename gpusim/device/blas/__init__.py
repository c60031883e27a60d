"""cuBLAS on the simulated device: each routine's contract, and its arithmetic by SciPy."""

from . import constants, matrices, mixed_types, solvers, transfers, triangles, vectors  # they fill the table
from .addresses import call_with_pointers
from .contract import NOT_SUPPORTED, Call, CublasError, Operand, Settings, checked_mode, integer, short
from .lt_layouts import Descriptor
from .lt_matmul import matmul_arguments
from .lt_support import check_workspace_size, described_product, workspace_needed
from .routine import LIMITED_BY_ARITHMETIC, ROUTINES, SCALARS, BlasCall, Routine, as_memory, batch_of
