"""Pictures of traces, comparisons and timings. Each is shown at once in a notebook, and returned as a Figure."""

from ._arrays import errors, reads, writers
from ._costs import costs
from ._diagrams import build_steps, host_and_device, increment, memory_order, row_major_trick
from ._schedules import ring, waves
from ._tiles import fragments, warp_tiles
from ._timings import ladder, roofline, sweep, timings
from ._warps import activity, banks, sectors

__all__ = [
    "activity",
    "banks",
    "build_steps",
    "costs",
    "errors",
    "fragments",
    "host_and_device",
    "increment",
    "ladder",
    "memory_order",
    "reads",
    "ring",
    "roofline",
    "row_major_trick",
    "sectors",
    "sweep",
    "timings",
    "warp_tiles",
    "waves",
    "writers",
]
