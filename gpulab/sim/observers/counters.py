"""Counts a launch's traffic, for each line and array."""

from collections import Counter, defaultdict

from ..findings import Site
from ..geometry import WARP, WARP_SHIFT
from ..regions import Region
from ..requests import Target
from ..run import Run
from . import costs
from .observer import Observer

COUNTERS = (
    *(f"global_{way}_{what}" for way in ("load", "store", "atomic") for what in ("requests", "sectors")),
    *(f"shared_{way}_{what}" for way in ("load", "store") for what in ("requests", "conflicts")),
    *(f"{space}_{way}_bytes" for space in ("global", "shared") for way in ("load", "store")),
    "global_atomics",
    "shared_atomics",
    "global_atomic_collisions",
    "shared_atomic_collisions",
    "shuffles",
    "barriers",
    "absent_at_barriers",
    "divergent_branches",
    "flops",
    "float64_flops",
    "tensor_flops",
)


class Counters(Observer):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.traffic: defaultdict[tuple[Site, Region], Counter[str]] = defaultdict(Counter)

    def accessing(self, target: Target) -> None:
        request, region, slots = target.request, target.region, target.slots
        if not request.counted:
            return
        tally, space, full = self.traffic[request.site, region], region.space, slots.size == target.batch.size
        offsets = target.offsets + region.start if region.start else target.offsets
        way = {"read": "load", "write": "store"}.get(request.kind, "atomic")
        if way == "atomic":
            tally[f"{space}_atomics"] += slots.size
            tally[f"{space}_atomic_collisions"] += costs.collisions(slots, offsets)
            if space == "shared":
                return
        else:
            tally[f"{space}_{way}_bytes"] += slots.size * request.width
        tally[f"{space}_{way}_requests"] += slots.size // WARP if full else costs.runs(slots >> WARP_SHIFT)
        if space == "global":
            tally[f"global_{way}_sectors"] += costs.sectors(slots, offsets)
            tally["global_lanes"] += slots.size
        else:
            block_slots = self.run.geometry.slots if full else None
            conflicts = costs.bank_conflicts(slots, offsets, request.width, way == "load", block_slots)
            tally[f"shared_{way}_conflicts"] += conflicts

    def finish(self) -> None:
        for (site, region), tally in self.traffic.items():
            self.run.counters[site].update(tally)
            self.run.stored[region.label.name, region.size] += tally["global_store_bytes"] + 4 * tally["global_atomics"]
