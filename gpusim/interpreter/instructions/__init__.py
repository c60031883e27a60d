"""Each instruction as a step: a function that applies it to the machine's active threads.

The compiled engine takes the meaning of each instruction from here too, so that the two cannot drift apart.
"""

from .arithmetic import COMPUTING, computation_in, tags_of_results
from .async_copies import cause_in_flight
from .collectives import COUNTS, form_of_barrier, offer_of
from .decoder import CheckedReader, Decoder, Step
from .integers import pack, unpack
from .lanes import lane_bits, shuffle_sources
from .memory import SPACES, atomic_of, check_indices, refuse_local_memory, request_of
from .object_checks import CHECKED, fail_check
from .operands import PRED, SPECIAL, U32, Reader, pick, reader, require
from .system_calls import MAX_PRINTED
from .table import decode
from .tensor import Fragment, either, fragment_of, holders, misaligned_fragment, packed, places_of, stride_of
from .tensor_formats import accumulated, bits_of, factors_of, fused_step, kinds_of, value_of
