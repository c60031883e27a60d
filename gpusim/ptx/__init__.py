"""Reading PTX, and what can be told about it without running it."""

from .flops import flops_before_use, flops_of, shape_of
from .flow import BasicBlock, basic_blocks, live_registers, loops, search
from .linker import Linker, Locate
from .names import source_name
from .notes import ExceptionNote, IndexNote
from .parser import parse
from .pointers import FROM_MEMORY, Pointers, PointerSource, PointerSources
from .slices import addresses, backward_slice, conditions, seen_as_bits
from .syntax import (
    BARRIERS,
    CARRY,
    TENSOR,
    TYPES,
    WARP_WIDE,
    Address,
    Instruction,
    Module,
    Negated,
    Register,
    Variable,
    constant,
    each,
    registers_in,
    symbols_in,
)
from .waits import find_waits
