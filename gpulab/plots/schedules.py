"""Pictures of the order in which a kernel does its work."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpusim.h100 import SMS

from .canvas import BLUE, CYCLE, ORANGE, PALE, SKY, WHITE, Picture, draw_cells

MOST_WAVES = 40


def ring(timelines: Mapping[str, Sequence[Sequence[float]]]) -> Picture:
    """A panel for each timeline, which gives the times when each step was ordered, landed, started and finished."""
    shapes = [np.shape(steps) for steps in timelines.values()] if isinstance(timelines, Mapping) else []
    if not shapes or any(shape[1:] != (4,) for shape in shapes):
        raise ValueError('Pass {"label": timeline}, where a timeline has four times for every step.')
    phases = {"on its way": SKY, "waiting in its stage": PALE, "being multiplied": ORANGE}
    picture = Picture("A model of the ring", 7, 1.1 + 1.3 * len(timelines))
    panels = picture.subplots(len(timelines), sharex=True, squeeze=False)[:, 0]
    for axes, (name, steps) in zip(panels, timelines.items(), strict=True):
        times = np.array(steps)
        for starts, lengths, colour in zip(times.T, np.diff(times).T, phases.values(), strict=False):
            axes.barh(range(len(times)), lengths, left=starts, color=colour)
        axes.set_title(f"{name}: done at {times.max():g}", fontsize=10, loc="left", parse_math=False)
        axes.set(ylabel="step", yticks=[0, len(times) - 1], ylim=(len(times), -1))
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("time, in the model's units")
    picture.key(phases)
    return picture.shown()


def sms(launches: Mapping[str, int], count: int = SMS) -> Picture:
    """A panel for each launch, given as its number of blocks: how they are dealt out to `count` SMs, wave by wave."""
    blocks = [*launches.values(), count] if isinstance(launches, Mapping) else []
    if len(blocks) < 2 or not all(isinstance(n, int | np.integer) and 1 <= n <= MOST_WAVES * count for n in blocks):
        raise ValueError(f'Pass {{"label": blocks}} and the number of SMs, for launches of 1 to {MOST_WAVES} waves.')
    heights = [-(-number // count) for number in launches.values()]
    picture = Picture(f"Blocks dealt out to {count} SMs", 7, 1.2 + sum(0.42 + 0.14 * waves for waves in heights))
    panels = picture.subplots(len(launches), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, number), waves in zip(panels, launches.items(), heights, strict=True):
        wave, sm = np.divmod(np.arange(waves * count), count)
        axes.bar(sm, 0.85, 0.8, wave + 0.575, color=np.where(wave * count + sm < number, BLUE, PALE))
        axes.set_title(f"{name}: {number:,} block{'s' * (number != 1)}", fontsize=10, loc="left", parse_math=False)
        axes.set(xlim=(-1, count), ylim=(waves + 0.5, 0.5), yticks=sorted({1, waves}))
        axes.spines[:].set_visible(False)
    panels[-1].set_xlabel("SM")
    picture.supylabel("wave", fontsize=10)
    picture.key({"has a block": BLUE, "idle": PALE})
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
    picture.axes[0].set_ylabel("row of tiles", fontsize=9)
    picture.key({"the first wave; later ones take colours in turn": BLUE})
    return picture.shown()
