"""Where a value came from, as cells marked in arrays: inputs on the left, then shared memory, then the result."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ..sim import Value, behind
from .canvas import BLUE, DARK, GREEN, ORANGE, PALE, PINK, RED, SKY, WHITE, Picture, as_matrix, draw_cells
from .origin_steps import Step, counted, grouped, indices, launch_name, shape_behind

MOST_STAGES, MOST_ALONG, MARGIN = 4, 64, 4
# A cell shows the last of these that is true of it.
MEANINGS = {
    "": PALE,
    "loaded by the block": "#C9E0F0",
    "halo: outside the block's patch": "#F8E3B4",
    "filled with a constant": "#EED5E3",
    "left unwritten": "#A8A8A8",
    "reached it in another step": SKY,
    "reached it": BLUE,
    "reached it from the halo": ORANGE,
    "a constant that reached it": PINK,
    "passed on by a shuffle": GREEN,
    "read, but nobody wrote it": DARK,
    "the result": RED,
}
UNUSED, LOADED, HALO, PADDING, EMPTY, OTHER_STEP, REACHED, FROM_HALO, CONSTANT, SHUFFLED, GARBAGE, RESULT = range(12)
STRONG = {LOADED: REACHED, HALO: FROM_HALO, PADDING: CONSTANT}


class Panel(NamedTuple):
    title: str
    codes: np.ndarray
    patch: np.ndarray | None = None  # its first and last index along each axis


def draw_arrays(title: str, launches: list[list[Step]], skipped: int) -> Picture:
    rows: list[tuple[str, list[Panel | None]]] = []
    for steps in launches:
        launch, stages = _Launch(steps), _stages([step for step in steps if not step.is_result])
        heading = f"{launch_name(steps[0].first, skipped).capitalize()}: " * (len(launches) > 1) + launch.flow.kernel
        # The last stage and those with a fault come first, and then the earliest.
        order = sorted(
            range(len(stages)), key=lambda n: (n < len(stages) - 1, not any(v.is_unwritten for v in stages[n]))
        )
        for number in sorted(order[: max(1, MOST_STAGES // len(launches))]):
            caption = heading + f", step {number + 1} of {len(stages)}" * (len(stages) > 1)
            rows.append((caption, launch.panels(stages[number], is_last=number == len(stages) - 1)))
    height = min(3.1, 11 / max(len(panels) for _, panels in rows) + 0.2, 2.3 if len(rows) > 2 else 3.1)
    heights = [height if any(p and p.codes.ndim > 1 for p in panels) else 1.7 for _, panels in rows]
    picture = Picture(title, 9, sum(heights) + 1.2)
    used = set[int]()
    for figure, (caption, panels) in zip(
        picture.subfigures(len(rows), squeeze=False, height_ratios=heights)[:, 0], rows, strict=True
    ):
        figure.suptitle(caption, x=0.01, ha="left", fontsize=10, parse_math=False)
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            used |= _draw(axes, panel) if panel else set(axes.set_axis_off() or ())
    picture.key({meaning: colour for code, (meaning, colour) in enumerate(MEANINGS.items()) if code and code in used})
    if any(panel and panel.patch is not None for _, panels in rows for panel in panels):
        picture.suptitle(
            f"{title}\nThe frame is the patch of the output that the block computes.", fontsize=11, parse_math=False
        )
    return picture


def _stages(steps: list[Step]) -> list[list[Value]]:
    """A new one starts where an array is read again after a barrier: an input, or if none is, any array."""
    takes = sorted((value for step in steps for value in step.values), key=lambda value: (value.phase, value.time))
    for spaces in (("global",), ("global", "shared")):
        stages, phases = [list[Value]()], dict[str, int]()
        for value in takes:
            if value.space in spaces and phases.setdefault(value.label.name, value.phase) != value.phase:
                stages.append([])
                phases = {value.label.name: value.phase}
            stages[-1].append(value)
        if len(stages) > 1:
            break
    return stages


class _Launch:
    def __init__(self, steps: list[Step]) -> None:
        self.flow, self.results = steps[0].first.flow, [step.values for step in steps if step.is_result]
        takes = [value for step in steps if not step.is_result for value in step.values]
        arrays = grouped(takes, lambda value: value.label.name)
        order = ("global", "const", "shared", "")
        self.arrays = dict(sorted(arrays.items(), key=lambda item: (order.index(item[1][0].space), item[0])))
        writers = grouped(self.results[-1], lambda value: value.block)
        self.block = max(writers, key=lambda block: len(writers[block]))
        self.patch = self._patch(writers[self.block][0])
        self.patches = {
            name: self._patch_in(values) for name, values in self.arrays.items() if values[0].space == "global"
        }

    def _patch(self, write: Value) -> np.ndarray | None:
        """The part of the output that the block wrote, if that is a box."""
        index = np.unique(indices(self.flow.accesses(self.block, write)), axis=1)
        box = np.array([index.min(axis=1), index.max(axis=1)])
        return box if index.shape[1] == np.prod(box[1] - box[0] + 1) > 1 else None

    def _patch_in(self, reads: list[Value]) -> np.ndarray | None:
        """Where that lies in an input that is like the output, or has a border too, and is read here and there."""
        shape, output, index = np.array(shape_behind(reads[0])), shape_behind(self.results[-1][0]), indices(reads)
        if self.patch is None or len(shape) != len(output) or len(set(map(tuple, index.T))) < 2:
            return None
        border, odd = np.divmod(shape - output, 2)
        is_whole = any(len(set(along)) == size > 4 for along, size in zip(index, shape, strict=True))
        return None if is_whole or odd.any() or ((border < 0) | (border > MARGIN)).any() else self.patch + border

    def _origin(self, value: Value) -> int:
        """LOADED, HALO or PADDING, for what a read found or a write stored."""
        found = behind([value], lambda v: v.space != "global" or v.kind != "read")
        if not (reads := [v for v in found if v.kind == "read"]):
            return PADDING
        for read in reads:
            if read.space == "global" and (patch := self.patches.get(read.label.name)) is not None:
                index = np.unravel_index(read.elements[0], shape_behind(read))
                if (index < patch[0]).any() or (index > patch[1]).any():
                    return HALO
        return LOADED

    def panels(self, stage: list[Value], is_last: bool) -> list[Panel | None]:
        now = grouped(stage, lambda value: value.label.name)
        panels = [self._panel(values, now.get(name, [])) for name, values in self.arrays.items()]
        for writes in self.results:
            codes = np.full(shape_behind(writes[0]), UNUSED, np.int8)
            codes[tuple(indices(writes))] = RESULT if self.flow.is_last else REACHED
            has_patch = writes is self.results[-1] and any(patch is not None for patch in self.patches.values())
            panels.append(
                Panel(f"{writes[0].label.name}\nwritten", codes, self.patch if has_patch else None) if is_last else None
            )
        return panels

    def _panel(self, every: list[Value], now: list[Value]) -> Panel | None:
        first, geometry = every[0], self.flow.geometry
        if first.space in ("global", "const"):
            codes, patch = np.full(shape_behind(first), UNUSED, np.int8), self.patches.get(first.label.name)
            phases = {value.phase for value in now}
            if loads := [read for read in self.flow.accesses(self.block, first) if read.phase in phases]:
                codes[tuple(indices(loads))] = LOADED
            codes[tuple(indices(every))] = OTHER_STEP
            if now:
                codes[tuple(indices(now))] = REACHED
            if patch is not None:
                outside = np.ones(codes.shape, bool)
                outside[tuple(map(slice, patch[0], patch[1] + 1))] = False
                codes[outside & (codes == LOADED)], codes[outside & (codes == REACHED)] = HALO, FROM_HALO
            codes.flat[[i for value in now if value.is_unwritten for i in value.elements]] = GARBAGE
            return Panel(
                f"{first.label.name}\n{'global' if first.space == 'global' else 'constant'} memory", codes, patch
            )
        if not now:
            return None
        blocks = grouped(now, lambda value: value.block)
        block = max(blocks, key=lambda b: (any(value.is_unwritten for value in blocks[b]), b == self.block))
        now, where = (
            blocks[block],
            f"block {geometry.index(block, geometry.grid)}" + f", one of {len(blocks)}" * (len(blocks) > 1),
        )
        if not first.space:
            codes = np.full(geometry.threads, UNUSED, np.int8)
            codes[[v.thread for value in now for v in (value, *value.sources)]] = SHUFFLED
            return Panel(f"{counted(len({value.time for value in now}), 'shuffle')}\nthreads of {where}", codes)
        has_halo = block == self.block and any(patch is not None for patch in self.patches.values())
        codes = np.full(shape_behind(first), EMPTY if has_halo else UNUSED, np.int8)
        for write in self.flow.accesses(block, first, ("write", "atomic")):
            if write.time < now[-1].time:
                codes.flat[write.elements] = self._origin(write) if has_halo else LOADED if write.sources else PADDING
        for read in now:
            origin = (
                self._origin(read.sources[0])
                if has_halo and read.sources
                else LOADED
                if any(w.sources for w in read.sources)
                else PADDING
            )
            codes.flat[read.elements] = GARBAGE if read.is_unwritten else STRONG[origin]
        return Panel(f"{first.label.name}\nshared by {where}", codes)


def _draw(axes: Axes, panel: Panel) -> set[int]:
    """Of a long axis, only the part that has marks is drawn. Returns the codes that are seen."""
    marked = np.array(np.nonzero(panel.codes))
    if panel.patch is not None:
        marked = np.hstack([marked, panel.patch.T])
    shape, is_stack = np.array(panel.codes.shape), np.arange(panel.codes.ndim) < panel.codes.ndim - 2
    margin = np.where(is_stack, 0, np.where(shape > MOST_ALONG * (4 if len(shape) == 1 else 1), MARGIN, shape))
    low, high = np.maximum(marked.min(axis=1) - margin, 0), np.minimum(marked.max(axis=1) + margin + 1, shape)
    if len(shape) == 1:
        low -= low % 32
    part = panel.codes[tuple(map(slice, low, high))]
    matrix = as_matrix(part, len(MEANINGS))
    top, left = low[-2:] if len(shape) > 1 else (0, 0)
    rows, columns = matrix.shape
    draw_cells(
        axes,
        matrix,
        (*MEANINGS.values(), WHITE),
        corner=(top, left),
        **({"aspect": "equal"} if len(shape) == 1 else {}),
    )
    for code, marker, colour in ((GARBAGE, "x", WHITE), (RESULT, "s", RED)):
        y, x = np.nonzero(matrix == code)
        if code == GARBAGE or max(rows, columns) > 32:  # a lone element is too small to see
            axes.plot(
                x + left,
                y + top,
                marker,
                color=colour,
                markersize=min(4, 110 / max(rows, columns)) if code == GARBAGE else 4,
                markeredgewidth=0.8,
            )
    if panel.patch is not None and len(shape) > 1 and part.size == matrix.size:
        (y, x), (height, width) = panel.patch[0, -2:] - 0.5, (panel.patch[1] - panel.patch[0] + 1)[-2:]
        axes.add_patch(
            Rectangle((x, y), width, height, fill=False, edgecolor=DARK, linewidth=1, clip_on=False, zorder=3)
        )
    name, _, where = panel.title.partition("\n")
    if len(shape) == 1:
        starts = range(0, rows, -(-rows // 3)) if rows > 1 or low[0] else range(0)
        axes.set_yticks(starts, [f"{low[0] + row * columns} +" for row in starts])
    elif len(shape) > 2:
        name += f"[{', '.join(str(a) if b == a + 1 else f'{a}:{b}' for a, b in zip(low[:-2], high[:-2], strict=True))}]"
    axes.set_title(f"{name}\n{where}", fontsize=9, parse_math=False)
    return set(np.unique(matrix).tolist())
