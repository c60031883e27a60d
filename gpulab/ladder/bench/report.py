"""A run's results, their JSON file, and their tables."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpusim.cost import Step
from gpusim.errors import UserError

from ...core import Estimate, Timed, Timing, a_card, duration, roughly
from .plan import MEMORY_METHODS, Shape
from .workloads import WORKLOADS

# Versions of the format. A run is saved in the oldest that holds it, and a gpulab that would misread it refuses it.
MEASURED, ESTIMATED, WITH_SUITES_OR_WORKLOADS = 1, 2, 3
MAX_BYTES = 64 * 2**20


@dataclass
class Result:
    method: str
    dtype: str
    shape: Shape  # M, N and K of a product; or the shape of the input
    status: str = "ok"  # or wrong, or skipped; only ok has times
    note: str = ""
    error: float | None = None  # relative L2, against float64
    times: list[float] = field(default_factory=list)  # in seconds
    baseline_times: list[float] = field(default_factory=list)  # cuBLAS's or a copy's, taken in turn with those
    back_to_back: list[float] = field(default_factory=list)  # in a suite: its own seconds a call, and the baseline's

    @property
    def is_product(self) -> bool:
        return self.baseline == "cuBLAS"

    @property
    def baseline(self) -> str:
        if self.method in WORKLOADS:
            return WORKLOADS[self.method].baseline
        return "Copy" if self.method in (*MEMORY_METHODS, "copy") else "cuBLAS"

    def timings(self, card: str, estimated_from: str = "") -> tuple[Timed, Timed]:
        """Its own, and the baseline's."""
        itemsize, size = np.dtype(self.dtype).itemsize, math.prod(self.shape)
        if self.is_product:
            m, n, k = self.shape
            own = baseline = 2 * size, itemsize * (m * k + k * n + m * n)
        elif self.method == "attention":  # two products, of which the mask leaves half
            own = baseline = 2 * size * self.shape[1], 4 * itemsize * size
        else:
            own = size, itemsize * size * {"add": 3, "sum": 1}.get(self.method, 2)
            baseline = 0, 2 * itemsize * size

        def timed(times: list[float], flops: int, nbytes: int) -> Timed:
            if estimated_from:
                return Estimate(card, (Step(self.method, times[0], ""),), flops, nbytes, estimated_from == "data sheet")
            return Timing(card, tuple(times), flops, nbytes)

        return timed(self.times, *own), timed(self.baseline_times, *baseline)

    def rates(self) -> tuple[float, float]:
        """Its own and the baseline's: TB/s beside a copy, and otherwise TFLOP/s."""
        own, baseline = (((t.gb_per_s if self.baseline == "Copy" else t.gflops) or 0) / 1000 for t in self.timings(""))
        return own, baseline

    def back_to_back_rates(self) -> tuple[float, float]:
        own, baseline = (2 * math.prod(self.shape) / seconds / 1e12 for seconds in self.back_to_back)
        return own, baseline


@dataclass
class Report:
    card: str
    date: str
    versions: dict[str, str]
    results: list[Result]
    estimated_from: str = ""  # microbenchmarks or data sheet; empty for a run that was measured
    suite: str = ""

    @property
    def software(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    @property
    def heading(self) -> str:
        if not self.estimated_from:
            return f"{self.card}, {self.date}. {self.software}."
        basis = self.estimated_from + ", and never compared with hardware" * (self.estimated_from == "data sheet")
        return f"Estimated for {a_card(self.card)} from its {basis}. Nothing was run or timed. {self.software}."

    def save(self, path: Path) -> None:
        version = ESTIMATED if self.estimated_from else MEASURED
        if self.suite or any(result.method in WORKLOADS for result in self.results):
            version = WITH_SUITES_OR_WORKLOADS
        saved: dict[str, Any] = {"version": version, **asdict(self)}
        if version < WITH_SUITES_OR_WORKLOADS:
            del saved["suite"]
            for result in saved["results"]:
                del result["back_to_back"]
        if version < ESTIMATED:
            del saved["estimated_from"]
        path.write_text(json.dumps(saved, allow_nan=False) + "\n", encoding="utf-8")

    def tables(self) -> str:
        """In Markdown, one for each shape."""
        parts, columns = [self.heading], ["Estimate"] if self.estimated_from else ["Error", "Median", "Spread"]
        for shape, baseline in dict.fromkeys((result.shape, result.baseline) for result in self.results):
            results = [result for result in self.results if (result.shape, result.baseline) == (shape, baseline)]
            unit = "TB/s" if baseline == "Copy" else "TFLOP/s"
            header = ["×".join(map(str, shape)), "Type", *columns, unit, baseline, "Ratio"]
            parts.append(markdown([header, *map(self._row, results)]))
        return "\n\n".join([*parts, *dict.fromkeys(self.note(result) for result in self.results if result.note)])

    def note(self, result: Result) -> str:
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
            figures = [duration(timed.median), f"{timed.spread / timed.median:.1%}", rate(own), rate(baseline)]
        else:
            figures = [f"about {duration(roughly(timed.seconds))}", f"{roughly(own):g}", f"{roughly(baseline):g}"]
        return [*start, *figures, f"{own / baseline:.2f}"]


def rate(number: float) -> str:
    return f"{number:#.3g}" if number < 99.95 else f"{number:.0f}"


def markdown(rows: list[list[str]]) -> str:
    """A table whose first row is its header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def load(path: Path, as_text: Callable[[Report], str] = Report.tables) -> Report:
    """It is shown once with `as_text`, so that any damage is found here."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is larger than 64 MiB")
        saved = json.loads(path.read_bytes())
        if saved["version"] not in (MEASURED, ESTIMATED, WITH_SUITES_OR_WORKLOADS):
            raise ValueError(f"its format is version {saved['version']!r}, and this gpulab reads 1 to 3")
        results = [Result(**result | {"shape": tuple(result["shape"])}) for result in saved["results"]]
        for result in results:
            if result.status == "ok" and not all(
                0 < min(t, default=0) < math.inf for t in (result.times, result.baseline_times)
            ):
                raise ValueError(f"{result.method} lacks its times")
        basis = "" if saved["version"] == MEASURED else saved["estimated_from"]
        basis = basis or "data sheet" * (saved["version"] == ESTIMATED)
        report = Report(saved["card"], saved["date"], saved["versions"], results, basis, saved.get("suite", ""))
        as_text(report)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot read {path} as the JSON of gpulab bench: {cause}.") from None
    return report
