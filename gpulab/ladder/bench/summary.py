"""A suite's results, in two tables: by the GPU's clock, and back to back."""

from collections.abc import Callable
from statistics import geometric_mean

from .report import Report, Result, markdown, rate
from .suites import SUITES

IN_A_ROW = 30


def columns_of(report: Report) -> dict[str, dict[tuple[int, ...], Result]]:
    """The products, for each method and type, by shape."""
    columns: dict[str, dict[tuple[int, ...], Result]] = {}
    for result in report.results:
        if result.is_product:
            columns.setdefault(f"{result.method}, {result.dtype}", {})[result.shape] = result
    return columns


def summary(report: Report) -> str:
    parts = [report.heading, "The rate in TFLOP/s, and in parentheses cuBLAS's time over the method's:"]
    parts.append(_table(report, Result.rates))
    if any(result.back_to_back for result in report.results):
        parts.append(f"The same for {IN_A_ROW} calls in a row, by the host's clock, with Python's time on both sides:")
        parts.append(_table(report, Result.back_to_back_rates))
    notes = (report.note(result) for result in report.results if result.status != "ok")
    return "\n\n".join([*parts, *dict.fromkeys(notes)])


def _table(report: Report, rates_of: Callable[[Result], tuple[float, float]]) -> str:
    columns, kinds = columns_of(report), SUITES.get(report.suite, {})
    shapes = list(dict.fromkeys(shape for column in columns.values() for shape in column))
    table = [
        ["M×N×K", *("×".join(map(str, shape)) for shape in shapes), "Geometric mean", "Worst"],
        ["Kind", *(kinds.get(shape, "") for shape in shapes), "", ""],
    ]
    for name, column in columns.items():
        rates = {shape: rates_of(result) for shape, result in column.items() if result.status == "ok"}
        ratios = {shape: own / baseline for shape, (own, baseline) in rates.items()}
        cells = [f"{rate(rates[s][0])} ({ratios[s]:.2f})" if s in rates else column[s].status for s in shapes]
        # A mean that left out a shape would flatter the method.
        totals = (geometric_mean(ratios.values()), min(ratios.values())) if len(ratios) == len(shapes) else None
        table.append([name, *cells, *((f"{total:.2f}" for total in totals) if totals else ("", ""))])
    return markdown([list(row) for row in zip(*table, strict=True)])
