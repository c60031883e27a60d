"""Pictures of the order in which a kernel, or a whole program, does its work."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpusim.h100 import SMS
from gpusim.profiler import ProfileReport
from gpusim.units import a_card, duration, roughly

from .canvas import BLUE, CYCLE, DARK, GREEN, ORANGE, PALE, SKY, WHITE, Picture, counted, draw_cells

MOST_ON_AN_SM, LETTERS = 40, 80  # the second: that fit across a timeline


def timeline(profile: ProfileReport) -> Picture:
    """A row for each stream, with its copies and kernels, and then NVTX's, as Nsight Systems draws them."""
    if not isinstance(profile, ProfileReport) or not profile.timeline.seconds:
        raise ValueError("Pass what gpulab.profile returns, for work that the model can give a time.")
    rows: dict[str, Sequence[Any]] = {**profile.timeline.rows, **profile.timeline.nvtx_rows}
    total, colours = profile.timeline.seconds, {"to the device": GREEN, "on the device": BLUE, "to the host": ORANGE}
    title = f"About {duration(roughly(total))} on {a_card(profile.card)} (estimated)"
    picture = Picture(title, 7, 1.4 + 0.3 * len(rows))
    axes, (scale, unit) = picture.subplots(), (1e3, "milliseconds") if total >= 1e-3 else (1e6, "microseconds")
    for row, (name, intervals) in enumerate(rows.items()):
        spans = [(scale * each.start, scale * max(each.end - each.start, total / 300)) for each in intervals]
        faces = [(PALE if e.end > e.start else DARK) if "NVTX" in name else colours[e.direction] for e in intervals]
        axes.broken_barh(spans, (row - 0.35, 0.7), facecolors=faces, edgecolors=WHITE, lw=0.4 * (len(spans) < 99))
        for start, label in profile.timeline.labels(name, LETTERS):
            axes.text(scale * start, row, f" {label}", va="center", fontsize=9, parse_math=False, clip_on=True)
    axes.set(yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5), xlim=0, xlabel=unit)
    axes.spines[["top", "right"]].set_visible(False)
    picture.key({"copy to the device": GREEN, "kernel": BLUE, "copy to the host": ORANGE})
    return picture.shown()


def ring(timelines: Mapping[str, Sequence[Sequence[float]]]) -> Picture:
    """A panel for each timeline, which gives the times when each step was issued, landed, started and finished."""
    shapes = [np.shape(steps) for steps in timelines.values()] if isinstance(timelines, Mapping) else []
    if not shapes or any(shape[1:] != (4,) for shape in shapes):
        raise ValueError('Pass {"label": timeline}, where a timeline has four times for every step.')
    states = {"on its way": SKY, "waiting in its stage": PALE, "being multiplied": ORANGE}
    picture = Picture("A model of the ring", 7, 1.1 + 1.3 * len(timelines))
    panels = picture.subplots(len(timelines), sharex=True, squeeze=False)[:, 0]
    for axes, (name, steps) in zip(panels, timelines.items(), strict=True):
        times = np.array(steps)
        for starts, lengths, colour in zip(times.T, np.diff(times).T, states.values(), strict=False):
            axes.barh(range(len(times)), lengths, left=starts, color=colour)
        axes.set_title(f"{name}: done at {times.max():g}", fontsize=10, loc="left", parse_math=False)
        axes.set(ylabel="step", yticks=[0, len(times) - 1], ylim=(len(times), -1))
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("time, in the model's units")
    picture.key(states)
    return picture.shown()


def sms(launches: Mapping[str, int], count: int = SMS, resident: int = 1) -> Picture:
    """A panel for each launch's blocks, shared evenly among `count` SMs. A wave is `resident` blocks on every SM."""
    blocks = [*launches.values(), count, count * resident] if isinstance(launches, Mapping) else []
    if len(blocks) < 3 or not all(isinstance(n, int | np.integer) and 1 <= n <= MOST_ON_AN_SM * count for n in blocks):
        raise ValueError(f'Pass {{"label": blocks}}, SMs and resident blocks, with 1 to {MOST_ON_AN_SM} blocks an SM.')
    wave = count * resident
    heights = [-(-number // wave) * resident for number in launches.values()]
    title = f"{counted(count, 'SM')} with room for {counted(resident, 'block')} each, so a wave is {wave:,}"
    picture = Picture(title, 7, 1.2 + sum(0.42 + 0.16 * height for height in heights))
    panels = picture.subplots(len(launches), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, number), height in zip(panels, launches.items(), heights, strict=True):
        row, sm = np.divmod(np.arange(height * count), count)
        colours = np.where(row * count + sm < number, np.where(row // resident % 2, ORANGE, BLUE), PALE)
        axes.bar(sm, 0.85, 0.8, row + 0.075, color=colours)
        facts = f"{counted(number, 'block')}, {number / wave:.2f} waves, {-(-number // count)} on the busiest SM"
        axes.set_title(f"{name}: {facts}", fontsize=10, loc="left", parse_math=False)
        named = sorted({1, height // resident})
        axes.set_yticks([(n - 0.5) * resident for n in named], [f"wave {n}" for n in named])
        axes.set(xlim=(-1, count), ylim=(height, 0))
        axes.spines[:].set_visible(False)
    panels[-1].set_xlabel("SM")
    picture.key({"a block of wave 1, 3, ...": BLUE, "of wave 2, 4, ...": ORANGE, "an empty place": PALE})
    return picture.shown()


def waves(orders: Mapping[str, Sequence[tuple[int, int]]], blocks: int) -> Picture:
    """A panel for each order of C's tiles, given as (row, column). Tiles that `blocks` take together look alike."""
    places = [np.array(order) for order in orders.values()] if isinstance(orders, Mapping) else []
    if blocks < 1 or not places or any(p.shape[1:] != (2,) or p.dtype.kind not in "iu" or p.min() < 0 for p in places):
        raise ValueError('Pass {"label": [(row, column), ...]}, counting from 0, and 1 or more blocks.')
    picture = Picture(f"The tiles of C, in waves of {blocks}", 1 + 2.2 * len(orders), 3.3)
    for axes, name, order in zip(picture.subplots(1, len(orders), squeeze=False)[0], orders, places, strict=True):
        wave, codes = np.arange(len(order)) // blocks, np.full(order.max(axis=0) + 1, -1)
        codes[tuple(order.T)] = np.where(wave == 0, -2, (wave - 1) % 5)
        draw_cells(axes, codes, (*CYCLE[:5], BLUE, WHITE), lines=False, aspect="auto")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("column of tiles", fontsize=9)
        axes.tick_params(labelsize=9)
    picture.axes[0].set_ylabel("row of tiles", fontsize=9)
    picture.key({"the first wave; later ones take colours in turn": BLUE})
    return picture.shown()
