"""The profiler. It adds no model: it shows what the cost model knows, as Nsight Compute and Nsight Systems would.

collecting   listens to the work, and keeps each launch's figures
timelines    when each piece of work would run
annotations  the names that a program gives to parts of that, through NVTX
sections     the report
ncu          the real Nsight Compute's figures, to stand beside ours
"""

from .annotations import Annotations
from .collecting import Profiler, ProgramProfiler, annotations_kept
from .ncu import NCU, NO_COUNTERS, measure_with_ncu, read_ncu
from .sections import ProfileReport, chosen_sections, leading_stall
from .timelines import Timeline
