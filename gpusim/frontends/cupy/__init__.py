"""Arrays that act as CuPy's do."""

from .ndarray import SimArray, SimVariable, fitted, is_same_but_flat
from .real_arrays import announce_cupys_copies
