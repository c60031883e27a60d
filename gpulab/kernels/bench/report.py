"""A run's results, their JSON file, and their tables."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ...core import Timing, UserError, duration
from .plan import MEMORY_METHODS, Shape

VERSION = 1
MAX_BYTES = 64 * 2**20


@dataclass
class Result:
    method: str
    dtype: str
    shape: Shape  # M, N and K of a product; the rows and columns for add, sum and copy
    status: str = "ok"  # or wrong, or skipped; only ok has times
    note: str = ""
    error: float | None = None  # relative L2, against float64
    times: list[float] = field(default_factory=list)  # in seconds
    baseline_times: list[float] = field(default_factory=list)  # cuBLAS's or a copy's, taken in turn with those

    @property
    def is_product(self) -> bool:
        return self.method not in (*MEMORY_METHODS, "copy")

    def timings(self, card: str) -> tuple[Timing, Timing]:
        """Its own, and the baseline's."""
        itemsize, size = np.dtype(self.dtype).itemsize, math.prod(self.shape)
        if self.is_product:
            m, n, k = self.shape
            own = baseline = 2 * size, itemsize * (m * k + k * n + m * n)
        else:
            own, baseline = (
                (size, itemsize * size * {"add": 3, "sum": 1, "copy": 2}[self.method]),
                (0, 2 * itemsize * size),
            )
        return Timing(card, tuple(self.times), *own), Timing(card, tuple(self.baseline_times), *baseline)

    def rates(self) -> tuple[float, float]:
        """Its own and the baseline's: TFLOP/s for a product, and otherwise TB/s."""
        own, baseline = (((t.gflops if self.is_product else t.gb_per_s) or 0) / 1000 for t in self.timings(""))
        return own, baseline


@dataclass
class Report:
    card: str
    date: str
    versions: dict[str, str]
    results: list[Result]

    @property
    def software(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"version": VERSION, **asdict(self)}, allow_nan=False) + "\n", encoding="utf-8")

    def tables(self) -> str:
        """In Markdown, one for each shape."""
        parts = [f"{self.card}, {self.date}. {self.software}."]
        for shape in dict.fromkeys(result.shape for result in self.results):
            results = [result for result in self.results if result.shape == shape]
            unit, baseline = ("TFLOP/s", "cuBLAS") if results[0].is_product else ("TB/s", "Copy")
            header = ["×".join(map(str, shape)), "Type", "Error", "Median", "Spread", unit, baseline, "Ratio"]
            rows = [header, *map(self._row, results)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            rows.insert(1, ["-" * width for width in widths])
            parts.append("\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows))
        notes = (f"{result.method} ({result.status}): {result.note}" for result in self.results if result.note)
        return "\n\n".join([*parts, *dict.fromkeys(notes)])

    def _row(self, result: Result) -> list[str]:
        start = [result.method, result.dtype, "" if result.error is None else f"{result.error:.0e}"]
        if result.status != "ok":
            return [*start, result.status, "", "", "", ""]
        timing, (own, baseline) = result.timings(self.card)[0], result.rates()
        spread = f"{timing.spread / timing.median:.1%}"
        return [*start, duration(timing.median), spread, _rate(own), _rate(baseline), f"{own / baseline:.2f}"]


def _rate(rate: float) -> str:
    return f"{rate:#.3g}" if rate < 99.95 else f"{rate:.0f}"


def load(path: Path) -> Report:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 64 MiB")
        saved = json.loads(path.read_bytes())
        if saved["version"] != VERSION:
            raise ValueError(f"its format is version {saved['version']!r}, and this gpulab reads {VERSION}")
        results = [Result(**result | {"shape": tuple(result["shape"])}) for result in saved["results"]]
        for result in results:
            if result.status == "ok" and not all(
                0 < min(t, default=0) < math.inf for t in (result.times, result.baseline_times)
            ):
                raise ValueError(f"{result.method} lacks its times")
        report = Report(saved["card"], saved["date"], saved["versions"], results)
        report.tables()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot read {path} as the JSON of gpulab bench: {cause}.") from None
    return report
