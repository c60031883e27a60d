"""Where a value came from, as cells marked in arrays: inputs on the left, then shared memory, then the result."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from gpusim.analysis import BlockTiling, Contribution, grouped, indices, pitch_of
from gpusim.geometry import WARP
from gpusim.interpreter import Value

from .canvas import BLUE, DARK, GREEN, ORANGE, PALE, PINK, RED, SKY, WHITE, Picture, as_matrix, draw_cells

WIDTH, MOST_STAGES, MOST_ACROSS, MARGIN = 9, 4, 6, 4
MOST_ALONG = 32  # cells of an axis that are drawn even where nothing is marked
MEANINGS = {
    "": PALE,
    "reached the result": BLUE,
    "reached it from the halo": ORANGE,
    "a constant that reached it": PINK,
    "reached it, but nobody wrote it": DARK,
    "reached it in another step": SKY,
    "passed on by a shuffle": GREEN,
    "also loaded by the block": "#C9E0F0",
    "the rest of the halo": "#F8E3B4",
    "other constants": "#EED5E3",
    "left unwritten": "#A8A8A8",
    "the result": RED,
}
UNUSED, REACHED, FROM_HALO, CONSTANT, GARBAGE, OTHER_STEP, SHUFFLED, LOADED, HALO, PADDING, EMPTY, RESULT = range(12)
IN_THE_RESULT = (REACHED, FROM_HALO, CONSTANT, GARBAGE, OTHER_STEP, SHUFFLED, RESULT)
# By the origin of a cell of shared memory: its code if it was merely stored, and if it reached the result.
FAINT = {"patch": LOADED, "halo": HALO, "constant": PADDING}
STRONG = {"patch": REACHED, "halo": FROM_HALO, "constant": CONSTANT}


class Panel(NamedTuple):
    name: str
    where: str
    codes: np.ndarray
    patch: np.ndarray | None = None  # its first and last index along each axis


Row = tuple[str, list[Panel | None]]  # with the name of its step


def _panel(name: str, where: str, codes: np.ndarray, patch: np.ndarray | None = None) -> Panel:
    """Of a stack of matrices, or a picture with colours, it keeps the layers that had a part in the result."""
    if codes.ndim < 3:
        return Panel(name, where, codes, patch)
    marked, has_colours = np.argwhere(np.isin(codes, IN_THE_RESULT)), codes.ndim == 3 and codes.shape[2] <= 4
    part, words = [slice(None)] * codes.ndim, [":"] * codes.ndim
    layers = [2] if has_colours else list(range(codes.ndim - 2))
    for axis in layers:
        low, high = marked[:, axis].min(), marked[:, axis].max()
        part[axis], words[axis] = slice(low, high + 1), f"{low}" + f":{high + 1}" * int(high > low)
    kept = np.moveaxis(codes[tuple(part)], layers, range(len(layers)))
    patch = None if patch is None else np.delete(patch, layers, axis=1)
    if kept.size > np.prod(kept.shape[-2:]):
        return Panel(f"{name}[{', '.join(words)}]", where, kept)
    return Panel(f"{name}[{', '.join(words)}]", where, kept.reshape(kept.shape[-2:]), patch)


def draw_arrays(title: str, launches: list[Contribution]) -> Picture:
    marks = list(map(_Marks, launches))
    grids = [one.rows(max(1, MOST_STAGES // len(launches))) for one in marks]
    are_strips = all(panel.codes.ndim == 1 for panel in _panels_in(grids))  # they need the whole width
    grids = [
        _folded(rows, len(one.tiling.inputs), len(one.launch.results), are_strips)
        for one, rows in zip(marks, grids, strict=True)
    ]
    panels = _panels_in(grids)
    used = {code for panel in panels for code in np.unique(panel.codes).tolist()}
    if any(panel.patch is not None for panel in panels):
        title += "\nThe frame marks the patch that its block computes."
        title += " What the block loads from outside it is the halo." * bool(used & {HALO, FROM_HALO})
    squareness = max(panel.codes.size / panel.codes.shape[-1] ** 2 for panel in panels)
    inches = 0.8 if are_strips else min(0.8 + 4 * squareness, 2.7 if sum(map(len, grids)) < 3 else 1.75)  # of a row
    heights = [len(rows) * inches + 0.35 for rows in grids]
    picture = Picture(title, WIDTH, sum(heights) + 1.3)
    figures = picture.subfigures(len(grids), squeeze=False, height_ratios=heights)[:, 0]
    for figure, launch, rows in zip(figures, launches, grids, strict=True):
        figure.suptitle(launch.heading, x=0.01, ha="left", fontsize=10, parse_math=False)
        columns = zip_longest(*(shown for _, shown in rows))
        widths = [max(map(_width, filter(None, column)), default=0.1) for column in columns]
        grid = figure.add_gridspec(len(rows), len(widths), width_ratios=widths)
        for row, (step, shown) in enumerate(rows):
            for column, panel in enumerate(shown):
                if panel:
                    axes = figure.add_subplot(grid[row, column])
                    _draw(axes, panel, are_strips, (WIDTH / len(widths) - 0.3, inches - 0.6))
                    axes.set_ylabel("" if any(shown[:column]) else step, fontsize=9)
    picture.key({meaning: colour for code, (meaning, colour) in enumerate(MEANINGS.items()) if code in used - {UNUSED}})
    return picture


def _panels_in(grids: list[list[Row]]) -> list[Panel]:
    return [panel for rows in grids for _, shown in rows for panel in shown if panel]


def _folded(rows: list[Row], inputs: int, outputs: int, are_strips: bool) -> list[Row]:
    """Strips go one below another, where they have news. In a crowded row, global memory goes above the rest."""
    if are_strips:
        news = [code for code in IN_THE_RESULT if code != OTHER_STEP]
        return [
            (step.replace(" of", "\nof"), [p]) for step, row in rows for p in row if p and np.isin(p.codes, news).any()
        ]
    if len(rows[0][1]) <= MOST_ACROSS:
        return rows
    halves = ((step, row[:inputs] + row[-outputs:], row[inputs:-outputs]) for step, row in rows)
    return [(step, half) for step, *both in halves for half in both if any(half)]


class _Marks:
    """One launch's."""

    def __init__(self, launch: Contribution) -> None:
        self.launch, self.flow, self.tiling = launch, launch.flow, BlockTiling(launch)

    def rows(self, most: int) -> list[Row]:
        """One for each stage. If not all fit, the last is kept, then those with a fault, then the earliest."""
        last, rows = len(self.tiling.stages) - 1, list[Row]()
        order = sorted(
            range(last + 1), key=lambda n: (n < last, not any(v.is_unwritten for v in self.tiling.stages[n]))
        )
        for number in sorted(order[:most]):
            now, others = (
                grouped(self.tiling.stages[number], lambda v: v.label.name),
                list(self.tiling.arrays)[len(self.tiling.inputs) :],
            )
            panels: list[Panel | None] = [
                self._input(self.tiling.arrays[name], now.get(name, [])) for name in self.tiling.inputs
            ]
            panels += [self._in_block(now[name]) if name in now else None for name in others]
            panels += [self._output(writes) if number == last else None for writes in self.launch.results]
            rows.append((f"step {number + 1} of {last + 1}" * (last > 0), panels))
        return rows

    def _output(self, writes: list[Value]) -> Panel:
        codes, name = np.full(writes[0].label.shape, UNUSED, np.int8), writes[0].label.name
        codes[tuple(indices(writes))] = RESULT if self.launch.is_last else REACHED
        return _panel(name, "written", codes, self.tiling.patches.get(name))

    def _input(self, every: list[Value], now: list[Value]) -> Panel:
        first, phases = every[0], {value.phase for value in now}
        codes, patch = np.full(first.label.shape, UNUSED, np.int8), self.tiling.patches.get(first.label.name)
        loads = [read for read in self.flow.accesses(self.tiling.block, first) if read.phase in phases]
        garbage = [read for read in now if read.is_unwritten]
        for reads, code in ((loads, LOADED), (every, OTHER_STEP), (now, REACHED), (garbage, GARBAGE)):
            codes.flat[[element for read in reads for element in read.elements]] = code
        if patch is not None:
            outside = np.ones(codes.shape, bool)
            outside[tuple(map(slice, patch[0], patch[1] + 1))] = False
            ours = np.zeros(codes.shape, bool)  # other blocks have other patches
            ours.flat[[element for read in now if read.block == self.tiling.block for element in read.elements]] = True
            codes[outside & (codes == LOADED)], codes[outside & ours & (codes == REACHED)] = HALO, FROM_HALO
        where = self.launch.came_from(every) or f"in {first.space.replace('const', 'constant')} memory"
        return _panel(first.label.name, where, codes, patch)

    def _in_block(self, takes: list[Value]) -> Panel:
        """A shared array, or the threads that shuffled, in one block."""
        blocks, first, geometry = grouped(takes, lambda value: value.block), takes[0], self.flow.geometry
        block = max(blocks, key=lambda b: (any(value.is_unwritten for value in blocks[b]), b == self.tiling.block))
        where = f"block {geometry.index(block, geometry.grid)}" + f", one of {len(blocks)}" * (len(blocks) > 1)
        if not first.space:
            codes = np.full(geometry.slots, UNUSED, np.int8)
            codes[[v.thread for value in blocks[block] for v in (value, *value.sources)]] = SHUFFLED
            if any(len(values[0].label.shape) > 1 for values in self.tiling.arrays.values()):
                return Panel("warps and lanes", f"of {where}", codes.reshape(-1, WARP))
            return Panel("the threads", f"of {where}", codes)
        writes = [w for w in self.flow.accesses(block, first, ("write", "atomic")) if w.time < blocks[block][-1].time]
        has_garbage = any(read.is_unwritten for read in blocks[block])
        codes = np.full(first.label.shape, EMPTY if has_garbage else UNUSED, np.int8)
        for write in {write.offset: write for write in writes}.values():
            codes.flat[write.elements] = FAINT[self.tiling.origin(write)]
        for read in blocks[block]:
            codes.flat[read.elements] = STRONG[self.tiling.origin(read.sources[-1])] if read.sources else GARBAGE
        if codes.ndim == 1 and (pitch := pitch_of(writes)) > 1:
            in_rows = np.pad(codes, (0, -codes.size % pitch)).reshape(-1, pitch)
            return Panel(f"{first.label.name}, in rows of {pitch}", f"shared by {where}", in_rows)
        return _panel(first.label.name, f"shared by {where}", codes)


def _window(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The first index that is drawn along each axis, and the one after the last."""
    marked, shape = np.argwhere(panel.codes), np.array(panel.codes.shape)
    marked = marked if panel.patch is None else np.vstack([marked, panel.patch])
    margin = np.where(shape > MOST_ALONG * (1 if panel.patch is not None and len(shape) > 1 else 4), MARGIN, shape)
    margin[:-2] = 0
    return np.maximum(marked.min(axis=0) - margin, 0), np.minimum(marked.max(axis=0) + margin + 1, shape)


def _width(panel: Panel) -> float:
    low, high = _window(panel)
    return float(np.clip((high - low)[-1], 6, 24) ** 0.6)


def _draw(axes: Axes, panel: Panel, is_strip: bool, inches: tuple[float, float]) -> None:
    low, high = _window(panel)
    part = panel.codes[tuple(map(slice, low, high))]
    matrix = part[None] if is_strip else as_matrix(part, len(MEANINGS))
    is_wrapped = matrix.shape[1] != part.shape[-1]  # or several layers stand side by side
    top, left = (0, 0) if is_wrapped else (0, *low)[-2:]
    (rows, columns), colours = matrix.shape, (*MEANINGS.values(), WHITE)
    points = 72 * min(inches[0] / columns, 0.2 if is_strip else inches[1] / rows)  # a cell's size, roughly
    aspect = "auto" if is_strip and columns > 32 else float(np.clip(rows / columns, 1 / 8, 2) * columns / rows)
    draw_cells(axes, matrix, colours, points > 3.5, (top, left), aspect=aspect)
    if is_strip and 64 < columns <= 160:
        axes.vlines(left + np.arange(columns) - 0.5, -0.5, 0.5, WHITE, linewidth=0.6)
    axes.set_anchor("N")
    y, x = np.nonzero(matrix == GARBAGE)
    axes.plot(x + left, y + top, "x", color=WHITE, markersize=min(4, points / 2), markeredgewidth=0.7)
    for code, least in ((REACHED, 1.2), (FROM_HALO, 1.2), (GARBAGE, 2.5), (RESULT, 4)):
        y, x = np.nonzero(matrix == code)
        if points < least and y.size <= 1024:  # they would be too small to see
            axes.plot(x + left, y + top, "s", color=colours[code], markersize=least, markeredgewidth=0)
    if panel.patch is not None and not is_wrapped:
        (row, column), (height, width) = (0, *panel.patch[0])[-2:], (1, *np.ptp(panel.patch, axis=0) + 1)[-2:]
        corner = column - 0.5, row - 0.5
        axes.add_patch(Rectangle(corner, width, height, fill=False, color=DARK, clip_on=False, zorder=3))
    if part.ndim == 1:
        starts = range(0, rows * is_wrapped, max(4, rows // 3))
        axes.set_yticks(starts, [f"{low[0] + row * columns} +" for row in starts])
    axes.set_title(panel.name + (", " if is_strip else "\n") + panel.where, fontsize=9, parse_math=False)
