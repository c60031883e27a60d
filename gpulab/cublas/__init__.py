"""cuBLAS, with the C API's names and argument order, and arrays in place of pointers.

`cublasSgemmStridedBatched` is `sgemm_strided_batched`, and `CUBLAS_OP_N` is `OP_N`.
Matrices are column-major, as in C: an array's shape is ignored, and only its memory counts.
On a GPU each call reaches libcublas. Without one, SciPy's BLAS and LAPACK keep the same contract.
"""

import difflib as _difflib
import re as _re
from typing import Any as _Any

from gpusim.device import blas as _blas
from gpusim.device.blas import CublasError
from gpusim.device.blas import constants as _constants

from .functions import public as _public
from .handle import (
    Handle,
    get_atomics_mode,
    get_math_mode,
    get_pointer_mode,
    get_stream,
    set_atomics_mode,
    set_math_mode,
    set_pointer_mode,
    set_stream,
)
from .handle import library as library

_FAMILIES = "amax|amin|asum|nrm2|dot.?|axpy|scal|copy|gemv|geam|gemm|gemm_strided_batched|trsm|getr[fs]_batched"
_OFFERED = _re.compile(f"i?[sdcz]+({_FAMILIES})|gemm_ex|[sg]et_.*")  # C and CuPy can call many more
_TABLE = {name: _public(routine) for name, routine in _blas.ROUTINES.items() if _OFFERED.fullmatch(name)}
_TABLE |= {name: value for name, value in vars(_constants).items() if name.isupper()}
globals().update(_TABLE)
__all__ = [
    "CublasError",
    "Handle",
    "get_atomics_mode",
    "get_math_mode",
    "get_pointer_mode",
    "get_stream",
    "set_atomics_mode",
    "set_math_mode",
    "set_pointer_mode",
    "set_stream",
    *_TABLE,
]


def __getattr__(name: str) -> _Any:
    spellings = {known.lower(): known for known in __all__} | {"create": "Handle", "destroy": "Handle.close"}
    spellings |= {f"{t}gemm_batched": f"{t}gemm_strided_batched" for t in "sdcz"}
    close = _difflib.get_close_matches(name.lower().removeprefix("cublas").removeprefix("cuda_"), spellings, n=1)
    raise AttributeError(f"gpulab.cublas has no {name}." + (f" Did you mean {spellings[close[0]]}?" if close else ""))
