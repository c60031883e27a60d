"""The last kernels of lessons 19 to 21, each with what it is held against."""

from collections.abc import Callable
from typing import Any, NamedTuple

from . import attention, convolution, scan


class Workload(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    baseline: str
    gibibytes: int  # of device memory, with its reference
    # For a shape: the call, the baseline's, and after one call the output, its reference, and the error allowed.
    on_gpu: Callable[[tuple[int, ...]], tuple[Any, ...]]


WORKLOADS = {
    "convolution": Workload("float32", convolution.SHAPE, "Copy", 2, convolution.on_gpu),
    "scan": Workload("int32", scan.SHAPE, "Copy", 12, scan.on_gpu),
    "attention": Workload("float32", attention.SHAPE, "Unfused", 2, attention.on_gpu),
}
