"""A report's ladder, sweep and roofline, or a suite's ratios, as files."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import plots
from ...core import Timing
from .plan import MEMORY_METHODS
from .report import BenchReport, columns_of


def draw(report: BenchReport, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, picture in (_of_suite if report.suite else _pictures)(report):
        picture.suptitle(f"{picture.get_suptitle()}\n{report.software}", fontsize=9, parse_math=False)
        paths.append(folder / f"{name}.png")
        paths[-1].write_bytes(picture.png())
    return paths


def _of_suite(report: BenchReport) -> Iterator[tuple[str, Any]]:
    for name, column in columns_of(report).items():
        pairs = {
            "×".join(map(str, shape)): result.timings(report.card, report.estimated_from)
            for shape, result in column.items()
            if result.status == "ok"
        }
        if pairs:
            yield re.sub(r"\W+", "-", f"suite {name}"), plots.against_cublas(pairs, name)


def _pictures(report: BenchReport) -> Iterator[tuple[str, Any]]:
    timed = [(r, *r.timings(report.card, report.estimated_from)) for r in report.results if r.status == "ok"]
    moves = {result.method: own for result, own, _ in timed if result.method in (*MEMORY_METHODS, "copy")}
    for dtype, suffix in (("float32", ""), ("float16", "-float16")):
        products = [row for row in timed if row[0].is_product and row[0].dtype == dtype]
        if not products:
            continue
        shape = max((result.shape for result, *_ in products), key=math.prod)
        top = {result.method: own for result, own, _ in products if result.shape == shape}
        baselines = [baseline for result, _, baseline in products if result.shape == shape]
        if isinstance(cublas := baselines[0], Timing):  # all of its times, since those beside a rung carry its heat
            cublas = replace(cublas, times=tuple(t for one in baselines if isinstance(one, Timing) for t in one.times))
        yield f"ladder{suffix}", plots.ladder(top, cublas, f"{'×'.join(map(str, shape))} in {dtype}")
        if "copy" in moves:
            others = {name: timing for name, timing in moves.items() if name != "copy"}
            yield f"roofline{suffix}", plots.roofline(others | top, cublas, moves["copy"])

        cubes = [row for row in products if len(set(row[0].shape)) == 1]
        sizes = sorted({result.shape[0] for result, *_ in cubes})
        by_size = {(r.method, r.shape[0]): own for r, own, _ in cubes} | {
            ("cuBLAS", r.shape[0]): t for r, _, t in cubes
        }
        lines = {name: [by_size[name, n] for n in sizes if (name, n) in by_size] for name, _ in by_size}
        if len(sizes) > 1:
            whole = {name: line for name, line in lines.items() if len(line) == len(sizes)}
            yield f"sweep{suffix}", plots.sweep(sizes, whole, f"M = N = K, in {dtype}")
