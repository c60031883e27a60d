"""Each instruction as a step: a function that applies it to the machine's active threads."""

from .decoder import CheckedReader, Decoder, Step
from .operands import PRED, U32, Reader, require
from .table import decode
from .tensor import holders
from .warps import lane_bits

__all__ = ["PRED", "U32", "CheckedReader", "Decoder", "Reader", "Step", "decode", "holders", "lane_bits", "require"]
