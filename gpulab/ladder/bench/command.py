"""`gpulab bench`: measures or estimates a plan, or loads a saved run, and then shows and saves it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpusim.errors import UserError

from . import estimating, measure, pictures, plan, report, summary


def run_bench(
    sizes: Sequence[str],
    shapes: Sequence[str],
    methods: Sequence[str],
    card: int,
    repeats: int,
    memory_size: int,
    save_as: Path | None,
    picture_folder: Path,
    saved: Path | None,
    estimate_for: str | None = None,
    suite: str | None = None,
) -> bool:
    """Returns whether every result was right."""
    if saved and (sizes or shapes or methods or suite is not None):
        raise UserError("--load shows a whole saved run, so it takes no sizes, shapes, methods or suite.")
    if suite is not None and (sizes or shapes):
        raise UserError("A suite has its own shapes, so --suite takes no sizes or shapes.")
    if saved and estimate_for is not None:
        raise UserError("--load shows a saved run and --estimate makes a new one. Choose one of them.")
    if save_as and not os.access(save_as.parent, os.W_OK):
        raise UserError(f"Cannot write {save_as}: its folder is missing or read-only.")
    if estimate_for is not None and not (sizes or shapes):
        sizes = ["4096"]  # each further size adds most of a minute
    if suite is None:
        wanted = plan.plan(sizes, shapes, methods, repeats, memory_size)
    else:
        wanted = plan.plan_of_suite(suite, methods, repeats)
    if estimate_for is not None:
        run = estimating.estimate_plan(wanted, estimate_for)
    else:
        run = report.load(saved, _as_text) if saved else measure.measure(wanted, card)
    print(_as_text(run))
    try:
        if save_as:
            run.save(save_as)
        print(f"Pictures: {', '.join(map(str, pictures.draw(run, picture_folder))) or 'none'}", file=sys.stderr)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return all(result.status != "wrong" for result in run.results)


def _as_text(run: report.Report) -> str:
    return summary.summary(run) if run.suite else run.tables()
