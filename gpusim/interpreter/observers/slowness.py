"""Findings of the kind `slow`, read from a finished launch."""

from collections.abc import Iterator

from ...findings import Site
from ...ptx import Instruction, flops_of
from .costs import SECTOR
from .counters import Counters

ENOUGH_REQUESTS = 4  # fewer say little about a kernel


def advice(code: list[Instruction], counters: Counters, has_float64_array: bool) -> Iterator[tuple[Site, str]]:
    run = counters.run
    for (site, region), tally in counters.traffic.items():
        for way in ("load", "store"):
            requests, sectors = tally[f"global_{way}_requests"], tally[f"global_{way}_sectors"]
            needed = tally[f"global_{way}_bytes"] / SECTOR
            if requests >= ENOUGH_REQUESTS and sectors >= max(3 * needed, 8 * requests):
                yield (
                    site,
                    f"A warp's {way} of {region.label.name} here touches {sectors / requests:.0f} sectors "
                    f"where {needed / requests:.0f} would do. Neighbouring threads use addresses far apart: "
                    "if you can, let them use neighbouring elements. In a matrix, let x run along a row.",
                )
            requests, conflicts = tally[f"shared_{way}_requests"], tally[f"shared_{way}_conflicts"]
            if requests >= ENOUGH_REQUESTS and conflicts >= requests:
                yield (
                    site,
                    f"Bank conflicts make {requests:,} {way}s of {region.label.name} here wait for "
                    f"{conflicts:,} extra passes. Lanes of a warp use different words of one bank: pad the rows, "
                    "or let neighbours use neighbouring words.",
                )
    if not has_float64_array:
        for site in _promotions(code):
            if site in run.counters and run.counters[site]["float64_flops"]:
                yield (
                    site,
                    "This line computes in float64, though no array is float64; most cards are up to 64 times "
                    "slower at that. A literal such as 0.0 or 2.0, or a Python float argument, is float64: "
                    "write float32(2.0) in Python, 2.0f in C++.",
                )


def _promotions(code: list[Instruction]) -> dict[Site, None]:
    """Lines that compute on a widened float32. The float64 inside sinf and printf is not of that sort."""
    widened = {i.operands[0] for i in code if i.op == "cvt" and i.modifiers[-2:] == ("f64", "f32")}
    return {i.site: None for i in code if flops_of(i) and widened.intersection(i.read)}
