"""The PTX simulator: PTX in; results, findings, counters and accesses out. Internal to gpulab."""

from .counters import BANKS, NAMES, SECTOR, bank_conflicts
from .findings import Finding, ShortError, SimulatorError, Site, wrapped
from .geometry import WARP, Geometry
from .launch import MAX_THREADS, Run, rehearse, simulate
from .memory import Access, Argument, Label, mark_unwritten
from .parser import AXIS_COMMENT, Module, Variable, parse
from .program import Program
from .tensor import holders

__all__ = [
    "AXIS_COMMENT",
    "BANKS",
    "MAX_THREADS",
    "NAMES",
    "SECTOR",
    "WARP",
    "Access",
    "Argument",
    "Finding",
    "Geometry",
    "Label",
    "Module",
    "Program",
    "Run",
    "ShortError",
    "SimulatorError",
    "Site",
    "Variable",
    "bank_conflicts",
    "holders",
    "mark_unwritten",
    "parse",
    "rehearse",
    "simulate",
    "wrapped",
]
