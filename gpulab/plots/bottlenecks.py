"""The picture of what limits a launch."""

from collections.abc import Mapping

from ..core import Estimate, duration, roughly
from .canvas import DARK, RED, SKY, WHITE, Picture, hatched

MOST_PANELS, MOST_CEILINGS = 6, 6
ALWAYS = ("L1", "memory")  # which learners watch as they change a kernel
BACKING = {"color": WHITE, "pad": 0.5}  # keeps the dashed line out of a label


def ceilings(estimates: Estimate | Mapping[str, Estimate]) -> Picture:
    """The time that each part of the card would need if nothing else held a launch up.

    It draws each kernel of one estimate, or the longest launch of each of several.
    """
    given = list(estimates.values()) if isinstance(estimates, Mapping) else [estimates]
    if not all(isinstance(estimate, Estimate) for estimate in given):
        raise TypeError("ceilings takes a result of gpulab.estimate, or a dictionary of them. A measurement has none.")
    launches = [sorted((one for one in e.launches if one.ceilings), key=lambda one: one.seconds) for e in given]
    if not (given and all(launches)):
        lacking = next((estimate for estimate, found in zip(given, launches, strict=True) if not found), "")
        raise ValueError(f"There are no ceilings to draw, since no kernel's launch was estimated. {lacking}")
    if isinstance(estimates, Mapping):
        panels = {name: found[-1] for name, found in zip(estimates, launches, strict=True)}
    else:
        panels = dict(reversed({launch.name: launch for launch in launches[0]}.items()))
    names, cards = list(panels)[:MOST_PANELS], ", ".join(dict.fromkeys(estimate.card for estimate in given))
    omitted = f" ({MOST_PANELS} of {len(panels)})" * (len(panels) > MOST_PANELS)
    picture = Picture(f"Ceilings, estimated for {cards}{omitted}", 7, 1.75 * len(names) + 0.8)
    for axes, name in zip(picture.subplots(len(names), sharex=True, squeeze=False)[:, 0], names, strict=True):
        launch = panels[name]
        shown = {
            part: launch.ceilings[part] for n, part in enumerate(launch.ceilings) if n < MOST_CEILINGS or part in ALWAYS
        }
        for row, seconds in enumerate(shown.values()):
            bars = axes.barh(row, seconds * 1e3, **hatched(SKY if row else RED))
            axes.bar_label(bars, [duration(roughly(seconds))], padding=3, fontsize=8, bbox=BACKING)
        axes.axvline(launch.seconds * 1e3, color=DARK, linestyle="--", linewidth=0.8, zorder=0)
        title = f"{name}: about {duration(roughly(launch.seconds))}, at {launch.occupancy:.0%} occupancy"
        axes.set_title(title, fontsize=10, loc="left", parse_math=False)
        axes.set_yticks(range(len(shown)), list(shown), fontsize=9)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(0, 1.12 * axes.get_xlim()[1])
    axes.set_xlabel("milliseconds that each part would need by itself; the dashed line is the estimate", fontsize=9)
    return picture.shown()
