"""The PTX simulator: PTX in; results, findings, counters and accesses out."""

from .cost import (
    Card,
    LaunchEstimate,
    NotForThisCard,
    Setting,
    Step,
    copy_step,
    device_copy_step,
    estimate_launch,
    fill_step,
    product_step,
)
from .findings import SURVIVABLE, Finding, ShortError, SimulatorError, Site, wrapped
from .geometry import WARP, Geometry
from .heap import HEAP_START, SPACING, UNWRITTEN_WORD, Allocation, Heap, fill_with_garbage, whole_elements
from .instructions import holders
from .launch import simulate
from .layout import Storage, allocate_variables
from .observers import BANKS, COUNTERS, SECTOR, bank_conflicts
from .program import Program
from .ptx import IndexNote, Module, Pointers, Variable, parse, source_name
from .regions import Argument, Label, Parameter
from .run import Access, Run, Shuffle
from .sampling import rehearse

__all__ = [
    "BANKS",
    "COUNTERS",
    "HEAP_START",
    "SECTOR",
    "SPACING",
    "SURVIVABLE",
    "UNWRITTEN_WORD",
    "WARP",
    "Access",
    "Allocation",
    "Argument",
    "Card",
    "Finding",
    "Geometry",
    "Heap",
    "IndexNote",
    "Label",
    "LaunchEstimate",
    "Module",
    "NotForThisCard",
    "Parameter",
    "Pointers",
    "Program",
    "Run",
    "Setting",
    "ShortError",
    "Shuffle",
    "SimulatorError",
    "Site",
    "Step",
    "Storage",
    "Variable",
    "allocate_variables",
    "bank_conflicts",
    "copy_step",
    "device_copy_step",
    "estimate_launch",
    "fill_step",
    "fill_with_garbage",
    "holders",
    "parse",
    "product_step",
    "rehearse",
    "simulate",
    "source_name",
    "whole_elements",
    "wrapped",
]
