"""Pictures of how a tile is shared out among warps and lanes."""

import numpy as np

from gpusim.geometry import WARP
from gpusim.interpreter import holders

from ..core import Trace
from .accesses import Part, last_writers, launch_of, writes_to
from .canvas import CYCLE, DARK, GREY, ORANGE, PALE, SKY, WHITE, Picture, draw_cells, height_for, name_axes, write

WARP_COLOURS = (*CYCLE, GREY)


def warp_tiles(trace: Trace, thread: int = 0) -> Picture:
    """The first block's part of a matrix: which warp wrote each element, and which of them one thread wrote."""
    run = launch_of(trace)
    writes = writes_to(run, None)
    owners = last_writers(run, writes, Part.around(run, writes, [0]))
    ours = (owners >= 0) & (owners < run.geometry.slots)
    if owners.ndim != 2 or not ours.any():
        raise ValueError(f"The first block of {run.kernel} wrote no part of a matrix.")
    if thread not in range(run.geometry.threads):
        raise ValueError(f"A block has threads 0 to {run.geometry.threads - 1}, and no thread {thread}.")
    rows, columns = (slice(places.max() + 1) for places in np.nonzero(ours))
    tile, ours = owners[rows, columns], ours[rows, columns]
    codes = np.select([tile == thread, ours], [-2, tile // WARP % len(WARP_COLOURS)], -1)
    title = f"{run.kernel}: who wrote {writes[0].label.name} in the first block"
    picture = Picture(title, 5.5, height_for(tile, 3.6) + 1.4)
    axes = picture.subplots()
    draw_cells(axes, codes, (*WARP_COLOURS, DARK, WHITE), lines=False)
    name_axes(axes, tile.shape, tile)
    warps = range(run.geometry.slots // WARP)
    alike = (warps[first :: len(WARP_COLOURS)] for first in warps)
    names = {"warp " + ", ".join(map(str, group)): colour for group, colour in zip(alike, WARP_COLOURS, strict=False)}
    picture.key({f"thread {thread}": DARK, **names})
    return picture.shown()


def fragments(lane: int = 0) -> Picture:
    """Which lane holds each element of the operands of mma.sync's m16n8k16, and in which registers one lane does."""
    if lane not in range(WARP):
        raise ValueError(f"A warp has lanes 0 to {WARP - 1}, and no lane {lane}.")
    a, b, c = holders(16, 16), holders(8, 16).swapaxes(1, 2), holders(16, 8)
    picture = Picture("The fragments of mma.sync, m16n8k16", 9, 5.1)
    panels = (("A", "from_a", a, 2), ("B", "from_b", b, 2), ("C", "total", c, 1))
    for axes, (name, array, (lanes, places), packed) in zip(
        picture.subplots(1, 3, width_ratios=[2, 1, 1]), panels, strict=True
    ):
        squares = (np.indices(lanes.shape) // 8).sum(axis=0) % 2
        draw_cells(axes, np.where(lanes == lane, 2, squares), (PALE, SKY, ORANGE))
        for (row, column), holder in np.ndenumerate(lanes):
            write(axes, column, row, f"[{places[row, column] // packed}]" if holder == lane else holder, 8)
        axes.set_title(f"{name}, in {array}", fontsize=10)
    picture.key({f"lane {lane}, with the index in its array": ORANGE})
    return picture.shown()
