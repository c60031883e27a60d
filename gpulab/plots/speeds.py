"""Pictures of measurements. Each names the card that it was measured on."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from ..core import Timing, duration, speed
from .canvas import BLUE, DARK, GREEN, ORANGE, PINK, RED, SKY, Picture

STYLES = list(zip(2 * (BLUE, ORANGE, GREEN, PINK, RED, SKY), "os^Dv*PXh<>p", strict=True))


def _chart(title: str, measured: Iterable[Timing], height: float) -> tuple[Picture, Axes]:
    measured = list(measured)
    if not all(isinstance(timing, Timing) for timing in measured):
        raise TypeError("Pass results of gpulab.benchmark, which know the card that they were measured on.")
    cards = ", ".join(dict.fromkeys(timing.card for timing in measured))
    if not cards:
        raise ValueError("There are no timings to draw.")
    picture = Picture(f"{title} on {cards}", 7, height)
    axes = picture.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return picture, axes


def _rate(timing: Timing) -> tuple[float, str]:
    if not (timing.gflops or timing.gb_per_s):
        raise ValueError("This picture shows rates: give benchmark flops= or nbytes=.")
    return (timing.gflops, "GFLOP/s") if timing.gflops else (timing.gb_per_s or 0, "GB/s")


def timings(results: Mapping[str, Timing]) -> Picture:
    """A bar for each median time, with a line over the middle half of its times."""
    picture, axes = _chart("Time", results.values(), 0.38 * len(results) + 1.1)
    for row, timing in enumerate(results.values()):
        low, high = np.percentile(timing.times, [25, 75]) * 1e3
        axes.barh(row, timing.median * 1e3, color=SKY)
        axes.hlines(row, low, high, DARK)
        rate = f", {speed(*_rate(timing))}" if timing.flops or timing.nbytes else ""
        axes.text(high, row, f" {duration(timing.median)}{rate}", va="center", fontsize=9)
    axes.set_yticks(range(len(results)), list(results), parse_math=False)
    axes.invert_yaxis()
    axes.set(xlabel="milliseconds (shorter is better)", xlim=(0, 1.45 * axes.get_xlim()[1]))
    return picture.shown()


def ladder(results: Mapping[str, Timing], cublas: Timing, title: str = "Rate") -> Picture:
    """A bar for each rate, with its share of cuBLAS's."""
    picture, axes = _chart(title, [*results.values(), cublas], 0.34 * len(results) + 1.6)
    if not all(timing.flops for timing in (*results.values(), cublas)):
        raise ValueError("A ladder shows rates: give benchmark flops=.")
    rates = [(timing.gflops or 0) / 1000 for timing in (*results.values(), cublas)]
    bars = axes.barh(range(len(rates)), rates, color=[SKY] * len(results) + [ORANGE])
    axes.bar_label(bars, [f"{rate:.3g}  ({rate / rates[-1]:.2f}×)" for rate in rates], padding=3, fontsize=9)
    axes.set_yticks(range(len(rates)), [*map(str, results), "cuBLAS"], parse_math=False)
    axes.invert_yaxis()
    axes.set(xlabel="TFLOP/s (longer is better)", xlim=(0, 1.25 * max(rates)))
    return picture.shown()


def sweep(sizes: Sequence[float], results: Mapping[str, Sequence[Timing]], xlabel: str = "size") -> Picture:
    """Rate against size, with a line for each method."""
    picture, axes = _chart("Rate", (timing for row in results.values() for timing in row), 3.8)
    for number, (label, row) in enumerate(results.items()):
        colour, marker = STYLES[number % len(STYLES)]
        axes.loglog(sizes, [_rate(timing)[0] for timing in row], color=colour, marker=marker, label=label)
        axes.set(xlabel=xlabel, ylabel=_rate(row[0])[1])
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
    if len(results) > 5:  # no corner is left free
        picture.legend(loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    else:
        axes.legend(frameon=False)
    return picture.shown()


def roofline(results: Mapping[str, Timing], peak: Timing, copy: Timing) -> Picture:
    """Kernels under the ceilings set by `peak` (arithmetic) and `copy` (memory). Each needs flops and nbytes."""
    if not (peak.gflops and copy.gb_per_s and all(t.flops and t.nbytes for t in results.values())):
        raise ValueError("A roofline needs flops= for peak, nbytes= for copy, and both for every result.")
    picture, axes = _chart("Roofline", [*results.values(), peak, copy], 4.4)
    intensities = [(timing.flops or 0) / (timing.nbytes or 1) for timing in results.values()]
    ridge = peak.gflops / copy.gb_per_s
    corners = np.array([min([ridge, *intensities]) / 3, ridge, max([ridge, *intensities]) * 3])
    roof = f"ceilings: {copy.gb_per_s:,.0f} GB/s and {peak.gflops:,.0f} GFLOP/s"
    axes.loglog(corners, np.minimum(corners * copy.gb_per_s, peak.gflops), color=DARK, label=roof)
    for number, (label, timing) in enumerate(results.items()):
        colour, marker = STYLES[number % len(STYLES)]
        axes.plot(intensities[number], timing.gflops or 0, marker, color=colour, label=label)
    axes.set(xlabel="arithmetic intensity (flops for each byte)", ylabel="GFLOP/s")
    axes.grid(alpha=0.3)
    picture.legend(loc="outside lower center", ncols=2, frameon=False)
    return picture.shown()
