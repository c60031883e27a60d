"""The PTX simulator: PTX in; results, findings, counters and accesses out."""

from .cost import (
    Card,
    LaunchEstimate,
    NotForThisCard,
    Setting,
    Step,
    assemble,
    copy_step,
    device_copy_step,
    estimate_launch,
    fill_step,
    product_step,
    room_for,
)
from .findings import SURVIVABLE, Finding, ShortError, SimulatorError, Site, Stopped, wrapped
from .geometry import WARP, Geometry
from .heap import (
    HEAP_START,
    MAPPED_END,
    MAPPED_SPACING,
    MAPPED_START,
    SPACING,
    UNWRITTEN_WORD,
    Allocation,
    Heap,
    base_of,
    fill_with_garbage,
    whole_elements,
)
from .instructions import holders
from .launch import reach, simulate
from .layout import Storage, allocate_variables, initialise_variables
from .observers import BANKS, COUNTERS, SECTOR, bank_conflicts
from .program import Program
from .provenance import MAX_KEPT_BYTES, MAX_KEPT_LAUNCHES, Flow, Home, Replay, Value, behind
from .ptx import ExceptionNote, IndexNote, Module, Pointers, Variable, parse, source_name
from .regions import Argument, Label, Parameter
from .run import Access, Footprint, Run, Shuffle
from .sampling import rehearse
from .spans import Spans

__all__ = [
    "BANKS",
    "COUNTERS",
    "HEAP_START",
    "MAPPED_END",
    "MAPPED_SPACING",
    "MAPPED_START",
    "MAX_KEPT_BYTES",
    "MAX_KEPT_LAUNCHES",
    "SECTOR",
    "SPACING",
    "SURVIVABLE",
    "UNWRITTEN_WORD",
    "WARP",
    "Access",
    "Allocation",
    "Argument",
    "Card",
    "ExceptionNote",
    "Finding",
    "Flow",
    "Footprint",
    "Geometry",
    "Heap",
    "Home",
    "IndexNote",
    "Label",
    "LaunchEstimate",
    "Module",
    "NotForThisCard",
    "Parameter",
    "Pointers",
    "Program",
    "Replay",
    "Run",
    "Setting",
    "ShortError",
    "Shuffle",
    "SimulatorError",
    "Site",
    "Spans",
    "Step",
    "Stopped",
    "Storage",
    "Value",
    "Variable",
    "allocate_variables",
    "assemble",
    "bank_conflicts",
    "base_of",
    "behind",
    "copy_step",
    "device_copy_step",
    "estimate_launch",
    "fill_step",
    "fill_with_garbage",
    "holders",
    "initialise_variables",
    "parse",
    "product_step",
    "reach",
    "rehearse",
    "room_for",
    "simulate",
    "source_name",
    "whole_elements",
    "wrapped",
]
