"""Runs PTX for a batch of blocks at a time, on NumPy, and shows every access to the observers."""

from .instructions import holders
from .layout import Storage, allocate_variables, initialise_variables
from .metrics import METRICS, METRICS_OF_LOGS, Runs
from .observers import BANKS, COUNTERS, SECTOR, bank_conflicts
from .program import Program
from .provenance import MAX_KEPT_BYTES, MAX_KEPT_LAUNCHES, Flow, Home, Replay, Value, behind
from .regions import Argument, Label, Parameter
from .run import Access, Footprint, Run
