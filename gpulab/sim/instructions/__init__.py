"""Each instruction as a step: a function that applies it to the machine's active threads.

The compiled engine takes the meaning of each instruction from here too, so that the two cannot drift apart.
"""

from .arithmetic import OPCODES as COMPUTING
from .arithmetic import computation_in
from .calls import MAX_PRINTED
from .decoder import CheckedReader, Decoder, Step
from .indices import check_indices
from .integers import pack, unpack
from .memory import SPACES, atomic_of, request_of
from .operands import PRED, S64, SPECIAL, U32, Reader, pick, reader, require
from .table import decode
from .tensor import FORMATS, Fragment, fragment_of, holders, kinds_of, places_of
from .together import COUNTS, form_of_barrier
from .warps import lane_bits, shuffle_sources

__all__ = [
    "COMPUTING",
    "COUNTS",
    "FORMATS",
    "MAX_PRINTED",
    "PRED",
    "S64",
    "SPACES",
    "SPECIAL",
    "U32",
    "CheckedReader",
    "Decoder",
    "Fragment",
    "Reader",
    "Step",
    "atomic_of",
    "check_indices",
    "computation_in",
    "decode",
    "form_of_barrier",
    "fragment_of",
    "holders",
    "kinds_of",
    "lane_bits",
    "pack",
    "pick",
    "places_of",
    "reader",
    "request_of",
    "require",
    "shuffle_sources",
    "unpack",
]
