"""A sheet of squared paper to draw on. x runs to the right and y runs down, as in a matrix."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from gpulab.plots.canvas import DARK, PALE, WHITE

MINT = "#7FD4BC"  # the plots' green is too dark to write on
LESSONS = Path(__file__).parents[2] / "notebooks"
INCHES = 8.0
Point = tuple[float, float]


class Sheet:
    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure(figsize=(INCHES, INCHES * height / width))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.axis("off")

    def text(self, x: float, y: float, text: object, size: float = 10, align: str = "center") -> None:
        self.axes.text(x, y, str(text), fontsize=size, ha=align, va="center", color=DARK, parse_math=False)

    def box(self, x: float, y: float, width: float, height: float, colour: str = PALE, text: object = "") -> None:
        self.axes.add_patch(Rectangle((x, y), width, height, facecolor=colour, edgecolor=WHITE, linewidth=1))
        self.text(x + width / 2, y + height / 2, text, size=9)

    def frame(self, x: float, y: float, width: float, height: float) -> None:
        self.axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=DARK, linewidth=1.3, zorder=2))

    def grid(
        self,
        corner: Point,
        shape: tuple[int, int],
        cell: Callable[[int, int], tuple[str, object]],
        size: Point = (1, 1),
    ) -> None:
        """`cell(row, col)` gives each cell's colour and text."""
        for row in range(shape[0]):
            for col in range(shape[1]):
                self.box(corner[0] + col * size[0], corner[1] + row * size[1], *size, *cell(row, col))

    def arrow(self, start: Point, end: Point) -> None:
        self.axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": DARK, "shrinkA": 0, "shrinkB": 0})

    def save(self, place: str) -> None:
        (path := LESSONS / f"{place}.png").parent.mkdir(exist_ok=True)
        self.figure.savefig(path, dpi=110)
        Image.open(path).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
