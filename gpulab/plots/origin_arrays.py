"""Where a value came from, as cells marked in arrays: inputs on the left, then shared memory, then the result."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ..sim import Value, behind
from .canvas import BLUE, DARK, GREEN, ORANGE, PALE, PINK, RED, SKY, WHITE, Picture, as_matrix, draw_cells
from .origin_steps import Launch, grouped, indices, shape_behind

WIDTH, MOST_STAGES, MARGIN = 9, 4, 4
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
STRONG = {LOADED: REACHED, HALO: FROM_HALO, PADDING: CONSTANT}


class Panel(NamedTuple):
    name: str
    where: str
    codes: np.ndarray
    patch: np.ndarray | None = None  # its first and last index along each axis


def draw_arrays(title: str, launches: list[Launch]) -> Picture:
    grids = [_Marks(launch).grid(max(1, MOST_STAGES // len(launches))) for launch in launches]
    panels = [panel for grid in grids for row in grid.values() for panel in row if panel]
    used = {code for panel in panels for code in np.unique(panel.codes).tolist()}
    if any(panel.patch is not None for panel in panels):
        title += "\nThe frame marks the patch that its block computes."
        title += " What the block loads from outside it is the halo." * bool(used & {HALO, FROM_HALO})
    if are_strips := all(panel.codes.ndim == 1 for panel in panels):  # they need the whole width
        grids = [{(step, n): [p] for (step, _), row in g.items() for n, p in enumerate(row) if p} for g in grids]
    heights = [len(g) * (0.8 if are_strips else 1.75 if len(g) > 1 else 2.7) + 0.35 for g in grids]
    picture = Picture(title, WIDTH, sum(heights) + 1.3)
    figures = picture.subfigures(len(grids), squeeze=False, height_ratios=heights)[:, 0]
    for figure, launch, grid, height in zip(figures, launches, grids, heights, strict=True):
        figure.suptitle(launch.heading, x=0.01, ha="left", fontsize=10, parse_math=False)
        columns = [next(filter(None, column), None) for column in zip(*grid.values(), strict=True)]
        widths = [_width(panel) if panel else 0.1 for panel in columns]
        rows = figure.subplots(len(grid), len(widths), squeeze=False, width_ratios=widths)
        for row, ((step, _), shown) in zip(rows, grid.items(), strict=True):
            for axes, panel in zip(row, shown, strict=True):
                if panel:
                    _draw(axes, panel, are_strips, (WIDTH / len(widths) - 0.3, height / len(grid) - 0.8))
                else:
                    axes.set_axis_off()
            first = next(axes for axes in row if axes.axison)
            first.set_ylabel(step.replace(" of", "\nof") if are_strips else step, fontsize=9)
    picture.key({meaning: colour for code, (meaning, colour) in enumerate(MEANINGS.items()) if code in used - {UNUSED}})
    return picture


def _stages(takes: list[Value], spaces: tuple[str, ...]) -> list[list[Value]]:
    """A new one starts where an array in these spaces is read again after a barrier."""
    stages, phases = [list[Value]()], dict[str, int]()
    for value in sorted(takes, key=lambda value: (value.phase, value.time)):
        if value.space in spaces and phases.setdefault(value.label.name, value.phase) != value.phase:
            stages.append([])
            phases = {value.label.name: value.phase}
        stages[-1].append(value)
    return stages


def _loads_behind(value: Value) -> list[Value]:
    found = behind([value], passes=lambda other: other.space != "global" or other.kind != "read")
    return [other for other in found if other.kind == "read"]


class _Marks:
    """One launch's."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.flow = launch, launch.flow
        takes, spaces = [value for step in launch.steps for value in step], ("global", "const", "shared", "")
        in_order = sorted(takes, key=lambda v: (spaces.index(v.space), self.flow.position(v.label.name), v.label.name))
        self.arrays = grouped(in_order, lambda value: value.label.name)
        tiles = _stages(takes, ("global",))
        self.stages = tiles if len(tiles) > 1 else _stages(takes, ("global", "shared"))
        writes = launch.results[-1]
        self.block = Counter(write.block for write in writes).most_common(1)[0][0]
        self.patches = self._patches(writes[0]) if len(tiles) == 1 else {}

    def _patches(self, write: Value) -> dict[str, np.ndarray]:
        """The box that the block wrote, and where it lies in each input of that shape, or with a border round it.

        A result that needs whole rows, as a product's does, has no halo.
        """
        index = np.unique(indices(self.flow.accesses(self.block, write)), axis=1)
        box, output, patches = np.array([index.min(axis=1), index.max(axis=1)]), shape_behind(write), {}
        for name, reads in self.arrays.items():
            if reads[0].space == "global" and len(shape := shape_behind(reads[0])) == len(output):
                border, odd = np.divmod(np.subtract(shape, output), 2)
                if not odd.any() and ((border >= 0) & (border <= MARGIN)).all():
                    if any(len(set(along)) == size > MARGIN for along, size in zip(indices(reads), shape, strict=True)):
                        return {}
                    patches[name] = box + border
        is_box = 1 < index.shape[1] == np.prod(box[1] - box[0] + 1) < np.prod(output)
        return patches | {write.label.name: box} if patches and is_box else {}

    def _origin(self, value: Value) -> int:
        """LOADED, HALO or PADDING, for what a write stored."""
        if not self.patches:
            return LOADED if value.sources else PADDING
        for read in (reads := _loads_behind(value)):
            if read.space == "global" and (patch := self.patches.get(read.label.name)) is not None:
                index = indices([read])[:, 0]
                if (index < patch[0]).any() or (index > patch[1]).any():
                    return HALO
        return LOADED if reads else PADDING

    def grid(self, most: int) -> dict[tuple[str, int], list[Panel | None]]:
        """A row for each stage. If not all fit, the last is kept, then those with a fault, then the earliest."""
        last, rows = len(self.stages) - 1, dict[tuple[str, int], list[Panel | None]]()
        order = sorted(range(last + 1), key=lambda n: (n < last, not any(v.is_unwritten for v in self.stages[n])))
        for number in sorted(order[:most]):
            now = grouped(self.stages[number], lambda value: value.label.name)
            rows[f"step {number + 1} of {last + 1}" * (last > 0), 0] = [
                self._input(every, now.get(name, [])) if every[0].space in ("global", "const") else
                self._in_block(now[name]) if name in now else None
                for name, every in self.arrays.items()
            ] + [self._output(writes) if number == last else None for writes in self.launch.results]  # fmt: skip
        return rows

    def _output(self, writes: list[Value]) -> Panel:
        codes, name = np.full(shape_behind(writes[0]), UNUSED, np.int8), writes[0].label.name
        codes[tuple(indices(writes))] = RESULT if self.launch.is_last else REACHED
        return Panel(name, "written", codes, self.patches.get(name))

    def _input(self, every: list[Value], now: list[Value]) -> Panel:
        first, phases = every[0], {value.phase for value in now}
        codes, patch = np.full(shape_behind(first), UNUSED, np.int8), self.patches.get(first.label.name)
        loads = [read for read in self.flow.accesses(self.block, first) if read.phase in phases]
        garbage = [read for read in now if read.is_unwritten]
        for reads, code in ((loads, LOADED), (every, OTHER_STEP), (now, REACHED), (garbage, GARBAGE)):
            codes.flat[[element for read in reads for element in read.elements]] = code
        if patch is not None:
            outside = np.ones(codes.shape, bool)
            outside[tuple(map(slice, patch[0], patch[1] + 1))] = False
            codes[outside & (codes == LOADED)], codes[outside & (codes == REACHED)] = HALO, FROM_HALO
        where = self.launch.came_from(every) or f"in {first.space.replace('const', 'constant')} memory"
        return Panel(first.label.name, where, codes, patch)

    def _in_block(self, takes: list[Value]) -> Panel:
        """A shared array, or the threads that shuffled, in one block."""
        blocks, first, geometry = grouped(takes, lambda value: value.block), takes[0], self.flow.geometry
        block = max(blocks, key=lambda b: (any(value.is_unwritten for value in blocks[b]), b == self.block))
        where = f"block {geometry.index(block, geometry.grid)}" + f", one of {len(blocks)}" * (len(blocks) > 1)
        if not first.space:
            codes = np.full(geometry.threads, UNUSED, np.int8)
            codes[[v.thread for value in blocks[block] for v in (value, *value.sources)]] = SHUFFLED
            return Panel("the threads", f"of {where}", codes)
        writes = [w for w in self.flow.accesses(block, first, ("write", "atomic")) if w.time < blocks[block][-1].time]
        has_garbage = any(read.is_unwritten for read in blocks[block])
        codes = np.full(shape_behind(first), EMPTY if has_garbage else UNUSED, np.int8)
        for write in {write.offset: write for write in writes}.values():
            codes.flat[write.elements] = self._origin(write)
        for read in blocks[block]:
            codes.flat[read.elements] = STRONG[self._origin(read.sources[-1])] if read.sources else GARBAGE
        if codes.ndim == 1 and (pitch := _pitch(writes)) > 1:
            in_rows = np.pad(codes, (0, -codes.size % pitch)).reshape(-1, pitch)
            return Panel(f"{first.label.name}, in rows of {pitch}", f"shared by {where}", in_rows)
        return Panel(first.label.name, f"shared by {where}", codes)


def _pitch(writes: list[Value]) -> int:
    """In a flat shared array, the usual distance between the copies of neighbouring rows of a matrix; or 0."""
    copies: dict[tuple[Any, ...], int] = {
        (source.label, *indices([source])[-2:, 0].tolist()): write.elements[0]
        for write in writes
        for source in write.sources
        if source.space == "global" and len(source.label.shape) > 1
    }
    distances = Counter(
        distance
        for (label, row, column), cell in copies.items()
        for neighbour in ((label, row + 1, column), (label, row, column + 1))
        if (distance := copies.get(neighbour, cell) - cell) > 1
    )
    return max(distances, key=distances.__getitem__, default=0)


def _window(panel: Panel, most_along: int = MOST_ALONG) -> tuple[np.ndarray, np.ndarray]:
    """The first index that is drawn along each axis, and the one after the last."""
    marked, shape = np.argwhere(panel.codes), np.array(panel.codes.shape)
    marked = marked if panel.patch is None else np.vstack([marked, panel.patch])
    margin = np.where(shape > most_along * (1 if panel.patch is not None and len(shape) > 1 else 4), MARGIN, shape)
    margin[:-2] = 0
    return np.maximum(marked.min(axis=0) - margin, 0), np.minimum(marked.max(axis=0) + margin + 1, shape)


def _width(panel: Panel) -> float:
    low, high = _window(panel)
    return float(np.clip((high - low)[-1], 6, 24) ** 0.6)


def _draw(axes: Axes, panel: Panel, is_strip: bool, inches: tuple[float, float]) -> None:
    (low, high), name = _window(panel), panel.name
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
    if points < 4:  # a lone element is too small to see
        y, x = np.nonzero(matrix == RESULT)
        axes.plot(x + left, y + top, "s", color=RED, markersize=4)
    if panel.patch is not None and not is_wrapped:
        (row, column), (height, width) = (0, *panel.patch[0])[-2:], (1, *np.ptp(panel.patch, axis=0) + 1)[-2:]
        corner = column - 0.5, row - 0.5
        axes.add_patch(Rectangle(corner, width, height, fill=False, color=DARK, clip_on=False, zorder=3))
    if part.ndim == 1:
        starts = range(0, rows * is_wrapped, max(4, rows // 3))
        axes.set_yticks(starts, [f"{low[0] + row * columns} +" for row in starts])
    elif part.ndim > 2:
        layers = (str(a) if b == a + 1 else f"{a}:{b}" for a, b in zip(low[:-2], high[:-2], strict=True))
        name += f"[{', '.join(layers)}]"
    axes.set_title(name + (", " if is_strip else "\n") + panel.where, fontsize=9, parse_math=False)
