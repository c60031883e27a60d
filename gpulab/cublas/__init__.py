"""cuBLAS, with the C API's names and argument order, and arrays in place of pointers.

Matrices are column-major, as in C: an array's shape is ignored, and only its memory counts.
On a GPU each call reaches libcublas. Without one, SciPy's BLAS keeps the same contract.
"""

from ._contract import OP_C, OP_N, OP_T, CublasError
from ._gemm import dgemm, sgemm
from ._handle import Handle

__all__ = ["OP_C", "OP_N", "OP_T", "CublasError", "Handle", "dgemm", "sgemm"]
