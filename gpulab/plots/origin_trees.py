"""Where a value came from, as a tree: threads run across the picture, and time runs down it."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..sim import WARP, Value
from .canvas import BLUE, DARK, GREEN, ORANGE, PALE, PINK, RED, WHITE, Picture, write
from .origin_steps import Step, counted, givers, grouped, indices, launch_name, shape_behind

MOST_STEPS, MOST_THREADS = 48, 4096
ROW_INCHES, STRIP = 0.36, 0.2  # half a strip's height, in rows
COLOURS = {"global": BLUE, "const": BLUE, "shared": ORANGE, "": GREEN}
MEANINGS = {
    "global memory": BLUE,
    "shared memory": ORANGE,
    "a shuffle": GREEN,
    "kept by its thread": "#999999",
    "a constant": PINK,
    "nobody wrote it": DARK,
    "the result": RED,
}


def _blocks(steps: list[Step]) -> list[int]:
    values = (v for step in steps for value in step.values for v in (value, *([] if step.is_result else givers(value))))
    return sorted({value.block for value in values if value.flow is steps[0].first.flow})


def suits_a_tree(launches: list[list[Step]]) -> bool:
    """Whether threads combine each other's results, along one row of each array."""
    steps = [step for steps in launches for step in steps]
    if len(steps) > MOST_STEPS or any(
        len(_blocks(s)) * s[0].first.flow.geometry.threads > MOST_THREADS for s in launches
    ):
        return False
    arrays = grouped((v for step in steps for v in step.values if v.space), lambda value: (value.flow, value.label))
    if any(np.ptp(indices(values)[:-1], axis=1).any() for values in arrays.values()):
        return False
    rounds = grouped((step for step in steps if step.first.space == "shared"), lambda step: step.first.label)
    combines = any(step.first.kind in ("shuffle", "atomic") for step in steps)
    return (
        combines
        or any(len(found) > 1 for found in rounds.values())
        or (
            bool(rounds)
            and len(arrays[steps[-1].first.flow, steps[-1].first.label]) == np.prod(shape_behind(steps[-1].first))
        )
    )


def draw_trees(title: str, launches: list[list[Step]], skipped: int) -> Picture:
    if (count := sum(map(len, launches))) > MOST_STEPS:
        raise ValueError(
            f'This tree has {count:,} steps, and {MOST_STEPS} fit. Trace a smaller problem, or use view="arrays".'
        )
    heights = [sum(1 + (step.first.space in ("global", "const")) for step in steps) + 0.6 for steps in launches]
    inches = min(ROW_INCHES * 1.3, 12 / sum(heights), max(ROW_INCHES, 3.5 / sum(heights)))
    picture = Picture(title, 9, inches * sum(heights) + 0.75 * len(launches) + 1.1)
    used = set[str]()
    for axes, steps in zip(
        picture.subplots(len(launches), squeeze=False, height_ratios=heights)[:, 0], launches, strict=True
    ):
        used |= _Tree(axes, steps, skipped).colours
        first = steps[0].first
        heading = f"{launch_name(first, skipped).capitalize()}: " * (len(launches) > 1) + first.flow.kernel
        axes.set_title(heading, fontsize=10, loc="left", parse_math=False)
    picture.key({meaning: colour for meaning, colour in MEANINGS.items() if colour in used | {RED}})
    return picture


class _Tree:
    """One launch's. Across, it runs from 0 to 1; down, a step takes 1."""

    def __init__(self, axes: Axes, steps: list[Step], skipped: int) -> None:
        self.axes, self.flow, self.colours = axes, steps[0].first.flow, set[str]()
        self.blocks = {block: rank for rank, block in enumerate(_blocks(steps))}
        self.threads = self.flow.geometry.threads
        self.pitch = self.threads * (1.04 if len(self.blocks) > 1 else 1)  # leaves a gap between blocks
        self.width = self.pitch * (len(self.blocks) - 1) + self.threads
        self.held: defaultdict[float, list[float]] = defaultdict(list)  # when each thread had a part of the result
        y, captions = 0.0, {}
        for step in steps:
            has_strip = step.first.space in ("global", "const")
            given = [(value, [value] if step.is_result else givers(value)) for value in step.values]
            ours = [(value, giver) for value, found in given for giver in found if giver.flow is self.flow]
            colour, above, y = COLOURS[step.first.space], y, y + 1
            for _, giver in ours:
                self.held[self._column(giver)].append(above)
            self._dots([self._column(giver) for _, giver in ours if not giver.sources], above, PINK, "s")
            if has_strip:
                name, place = self._strip(step, y)
                self._lines(
                    [((self._column(giver), above), (place[value], y - STRIP)) for value, giver in ours], colour
                )
                earlier = sorted(
                    {launch_name(g, skipped) for _, found in given for g in found if g.flow is not self.flow}
                )
                captions[y] = name + f", from {' and '.join(earlier[-2:])}" * bool(earlier)
                if step.is_result:
                    captions[y] = (
                        f"{'updates' if step.first.kind == 'atomic' else 'writes'} {name}, {step.first.event.site}"
                    )
                    continue
                self._lines(
                    [((place[value], y + STRIP), (self._column(value), y + 1)) for value in step.values], colour
                )
                y += 1
            else:
                self._lines([((self._column(giver), above), (self._column(value), y)) for value, giver in ours], colour)
            captions[y] = (
                f"{f'reads {step.first.label.name}' if step.first.space else 'shuffle'}, {step.first.event.site}"
            )
            for value in step.values:
                self.held[self._column(value)].append(y)
            self._dots(list(map(self._column, step.values)), y, colour)
            self._dots([self._column(value) for value in step.values if value.is_unwritten], y, DARK, "X")
        wires = [((x, min(times)), (x, max(times))) for x, times in self.held.items() if min(times) < max(times)]
        self._lines(wires, MEANINGS["kept by its thread"], zorder=1)
        self._frame(captions, min(0.6, *(min(times) - 0.3 for times in self.held.values())), y + 0.7)

    def _column(self, value: Value) -> float:
        return (self.blocks[value.block] * self.pitch + value.thread + 0.5) / self.width

    def _lines(self, lines: list[Any], colour: str, zorder: int = 2) -> None:
        if lines := list(dict.fromkeys(lines)):
            self.colours.add(colour)
            thickness = float(np.clip(9 / len(lines) ** 0.5, 0.35, 1.3))
            self.axes.add_collection(LineCollection(lines, colors=colour, linewidths=thickness, zorder=zorder))

    def _dots(self, columns: list[float], y: float, colour: str, marker: str = "o") -> None:
        if places := sorted(set(columns)):
            self.colours.add(colour)
            size = 8 if marker == "X" else float(np.clip(420 * np.diff(places).min(initial=1), 1.5, 5))
            self.axes.plot(
                places, [y] * len(places), marker, color=colour, markersize=size, markeredgewidth=0, zorder=4
            )

    def _strip(self, step: Step, y: float) -> tuple[str, dict[Value, float]]:
        """Draws the rows of the array that the step touched. Returns their name, and where each value lies."""
        (*_, length), name = shape_behind(step.first), step.first.label.name
        cells = sorted({i for value in step.values for i in value.elements})
        start, stop = cells[0] // length * length, (cells[-1] // length + 1) * length
        if len(index := indices(step.values)) > 1:
            name += f"[{', '.join(map(str, index[:-1, 0]))}, :]" if stop - start == length else ", row after row"
        size = max(stop - start, 32)  # a short array stands in the middle, so that its cells keep their shape
        left = 0.5 - (stop - start) / size / 2
        is_goal = step.is_result and step.first.flow.is_last
        garbage = {i for value in step.values if value.is_unwritten for i in value.elements}
        self.axes.broken_barh([(left, 1 - 2 * left)], (y - STRIP, 2 * STRIP), color=PALE, linewidth=0, zorder=3)
        colours = [DARK if i in garbage else RED if is_goal else BLUE for i in cells]
        bars = [(left + (i - start) / size, max(1 / size, 0.004 if len(cells) < 9 else 0)) for i in cells]
        self.axes.broken_barh(bars, (y - STRIP, 2 * STRIP), facecolors=colours, antialiased=False, zorder=3)
        self.colours.update(colours)
        if size <= 128:
            self.axes.vlines(
                left + np.arange(stop - start) / size, y - STRIP, y + STRIP, WHITE, linewidth=0.6, zorder=3
            )
        is_run = cells[-1] - cells[0] == len(cells) - 1
        span = f"{cells[0] - start}" + f" to {cells[-1] - start}" * (len(cells) > 1)
        write(self.axes, 1.01, y, span if is_run else counted(len(cells), "element"), ha="left")
        return name, {value: left + (value.elements[0] - start + 0.5) / size for value in step.values}

    def _frame(self, captions: dict[float, str], top: float, bottom: float) -> None:
        axes, geometry, many = self.axes, self.flow.geometry, len(self.blocks) > 1
        for rank in self.blocks.values():
            edges = (rank * self.pitch + np.array([*range(0, self.threads, WARP), self.threads])) / self.width
            axes.axvspan(edges[0], edges[-1], color="#F6F6F6", linewidth=0, zorder=0)
            axes.vlines(edges[1:-1], top, bottom, WHITE, linewidth=1.5, zorder=0)
        if many:
            named = list(self.blocks)[:: -(-len(self.blocks) // 8)]
            ticks = {
                self.blocks[b] * self.pitch + self.threads / 2: f"block {geometry.index(b, geometry.grid)}"
                for b in named
            }
        else:
            apart = max(1, 2 ** int(np.ceil(np.log2(self.threads / 8))))
            ticks = {
                t + 0.5: geometry.index(t, geometry.block)
                for t in [*range(0, self.threads - apart // 2, apart), self.threads - 1]
            }
        axes.set_xticks(np.array(list(ticks)) / self.width, list(ticks.values()))
        whose = "each block" if many else f"block {geometry.index(min(self.blocks), geometry.grid)}"
        axes.set_xlabel(f"the threads of {whose}" + " (white lines divide warps)" * (self.threads > WARP), fontsize=9)
        axes.set_yticks(list(captions), list(captions.values()), parse_math=False)
        axes.set(xlim=(-0.005, 1.005), ylim=(bottom, top))
        axes.tick_params(labelsize=8, length=0)
        axes.spines[:].set_visible(False)
