"""The PTX simulator: PTX in; results, findings, counters and accesses out. Internal to gpulab."""

from .findings import Finding, ShortError, SimulatorError, Site, wrapped
from .geometry import Geometry
from .launch import MAX_THREADS, Run, rehearse, simulate
from .memory import Access, Argument, Label, mark_unwritten
from .program import Program

__all__ = [
    "MAX_THREADS",
    "Access",
    "Argument",
    "Finding",
    "Geometry",
    "Label",
    "Program",
    "Run",
    "ShortError",
    "SimulatorError",
    "Site",
    "mark_unwritten",
    "rehearse",
    "simulate",
    "wrapped",
]
