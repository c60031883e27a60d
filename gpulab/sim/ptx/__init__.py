"""Reading PTX, and what can be told about it without running it."""

from .flops import flops_before_use, flops_of, shape_of
from .flow import BasicBlock, basic_blocks, live_registers, loops, search
from .linker import Linker, Locate
from .names import source_name
from .notes import ExceptionNote, IndexNote
from .parser import parse
from .pointers import FROM_MEMORY, Pointers, Source, Sources
from .slices import addresses, behind, conditions, seen_as_bits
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
    written_and_read,
)
from .waits import find_waits

__all__ = [
    "BARRIERS",
    "CARRY",
    "FROM_MEMORY",
    "TENSOR",
    "TYPES",
    "WARP_WIDE",
    "Address",
    "BasicBlock",
    "ExceptionNote",
    "IndexNote",
    "Instruction",
    "Linker",
    "Locate",
    "Module",
    "Negated",
    "Pointers",
    "Register",
    "Source",
    "Sources",
    "Variable",
    "addresses",
    "basic_blocks",
    "behind",
    "conditions",
    "constant",
    "each",
    "find_waits",
    "flops_before_use",
    "flops_of",
    "live_registers",
    "loops",
    "parse",
    "registers_in",
    "search",
    "seen_as_bits",
    "shape_of",
    "source_name",
    "symbols_in",
    "written_and_read",
]
