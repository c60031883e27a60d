"""A run's results, their JSON file, and their tables."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ...core import Estimate, Timed, Timing, UserError, a_card, duration, roughly
from ...sim import Step
from .plan import MEMORY_METHODS, Shape

MEASURED, ESTIMATED = 1, 2  # versions of the format. A gpulab that knows no estimates must refuse a file of them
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

    def timings(self, card: str, estimated_from: str = "") -> tuple[Timed, Timed]:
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

        def timed(times: list[float], flops: int, nbytes: int) -> Timed:
            if estimated_from:
                return Estimate(card, (Step(self.method, times[0], ""),), flops, nbytes, estimated_from == "data sheet")
            return Timing(card, tuple(times), flops, nbytes)

        return timed(self.times, *own), timed(self.baseline_times, *baseline)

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
    estimated_from: str = ""  # microbenchmarks or data sheet; empty for a run that was measured

    @property
    def software(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    def save(self, path: Path) -> None:
        saved = {"version": ESTIMATED if self.estimated_from else MEASURED, **asdict(self)}
        if not self.estimated_from:
            del saved["estimated_from"]
        path.write_text(json.dumps(saved, allow_nan=False) + "\n", encoding="utf-8")

    def tables(self) -> str:
        """In Markdown, one for each shape."""
        parts = [f"{self.card}, {self.date}. {self.software}."]
        columns = ["Error", "Median", "Spread"]
        if self.estimated_from:
            basis = self.estimated_from + ", and never compared with hardware" * (self.estimated_from == "data sheet")
            parts = [f"Estimated for {a_card(self.card)} from its {basis}. Nothing was run or timed. {self.software}."]
            columns = ["Estimate"]
        for shape in dict.fromkeys(result.shape for result in self.results):
            results = [result for result in self.results if result.shape == shape]
            unit, baseline = ("TFLOP/s", "cuBLAS") if results[0].is_product else ("TB/s", "Copy")
            header = ["×".join(map(str, shape)), "Type", *columns, unit, baseline, "Ratio"]
            rows = [header, *map(self._row, results)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            rows.insert(1, ["-" * width for width in widths])
            parts.append("\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows))
        return "\n\n".join([*parts, *dict.fromkeys(self._note(result) for result in self.results if result.note)])

    def _note(self, result: Result) -> str:
        about = "×".join(map(str, result.shape)) if result.status == "ok" else result.status
        return f"{result.method} ({about}): {result.note}"

    def _row(self, result: Result) -> list[str]:
        start = [result.method, result.dtype]
        if not self.estimated_from:
            start.append("" if result.error is None else f"{result.error:.0e}")
        if result.status != "ok":
            return [*start, result.status, *[""] * (3 if self.estimated_from else 4)]
        timed, (own, baseline) = result.timings(self.card, self.estimated_from)[0], result.rates()
        if isinstance(timed, Timing):
            figures = [duration(timed.median), f"{timed.spread / timed.median:.1%}", _rate(own), _rate(baseline)]
        else:
            figures = [f"about {duration(roughly(timed.seconds))}", f"{roughly(own):g}", f"{roughly(baseline):g}"]
        return [*start, *figures, f"{own / baseline:.2f}"]


def _rate(rate: float) -> str:
    return f"{rate:#.3g}" if rate < 99.95 else f"{rate:.0f}"


def load(path: Path) -> Report:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 64 MiB")
        saved = json.loads(path.read_bytes())
        if saved["version"] not in (MEASURED, ESTIMATED):
            raise ValueError(f"its format is version {saved['version']!r}, and this gpulab reads 1 and 2")
        results = [Result(**result | {"shape": tuple(result["shape"])}) for result in saved["results"]]
        for result in results:
            if result.status == "ok" and not all(
                0 < min(t, default=0) < math.inf for t in (result.times, result.baseline_times)
            ):
                raise ValueError(f"{result.method} lacks its times")
        basis = (saved["estimated_from"] or "data sheet") if saved["version"] == ESTIMATED else ""
        report = Report(saved["card"], saved["date"], saved["versions"], results, basis)
        report.tables()
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot read {path} as the JSON of gpulab bench: {cause}.") from None
    return report
