"""Estimates each method of a plan for a named card, with no GPU."""

import datetime
import math
from collections.abc import Callable
from functools import partial
from importlib import metadata

from gpusim.cost import Card, card_named, device_copy_step
from gpusim.errors import KernelError, Unavailable, UserError

from ...core import allocate, estimate, progress_bar, simulating
from ..product import matmul
from .measure import add_launch, sum_launch
from .plan import Plan, Shape
from .report import Report, Result
from .workloads import WORKLOADS

Call = Callable[[], object]


def estimate_plan(plan: Plan, name: str) -> Report:
    try:
        card = card_named(name)
    except ValueError as unknown:
        raise UserError(str(unknown)) from None
    results = [Result(method, dtype, shape) for shape in plan.shapes for method, dtype in plan.products]
    results += [Result(method, "float32", (plan.memory_size,) * 2) for method in plan.memory_methods]
    with simulating():
        for result in progress_bar("Estimating", results):
            try:
                (_product if result.is_product else _move)(result, card)
            except (Unavailable, ValueError, MemoryError, KernelError) as refusal:
                result.status, result.note, result.times, result.baseline_times = "skipped", str(refusal), [], []
    for method in (method for method in plan.methods if method in WORKLOADS):
        dtype, shape = WORKLOADS[method][:2]
        results.append(Result(method, dtype, shape, "skipped", "bench has no estimate for it, but its lesson has."))
    basis = "microbenchmarks" if card.is_measured else "data sheet"
    versions = {"gpulab": metadata.version("gpulab")}
    return Report(card.name, datetime.date.today().isoformat(), versions, results, basis, plan.suite)


def _seconds(result: Result, card: Card, call: Call) -> float:
    found = estimate(call, card=card.name)
    if math.isnan(found.seconds):
        raise Unavailable(str(found))
    result.note = result.note or " ".join([max(found.steps, key=lambda step: step.seconds).reason, *found.doubts])
    return found.seconds


def _arrays(dtype: str, *shapes: Shape) -> list[object]:
    return [allocate(shape, dtype) for shape in shapes]  # their values steer none of these kernels


def _product(result: Result, card: Card) -> None:
    m, n, k = result.shape
    a, b, out = _arrays(result.dtype, (m, k), (k, n), (m, n))
    for times, method in ((result.times, result.method), (result.baseline_times, "cublas")):
        times.append(_seconds(result, card, partial(matmul, a, b, method, out)))


def _move(result: Result, card: Card) -> None:
    size = math.prod(result.shape)
    result.times = result.baseline_times = [device_copy_step(card, 4 * size, is_first=True).seconds]
    if result.method == "add":
        result.times = [_seconds(result, card, add_launch(*_arrays("float32", (size,), (size,), (size,))))]
    elif result.method == "sum":
        result.times = [_seconds(result, card, sum_launch(*_arrays("float32", (size,), (1,))))]
