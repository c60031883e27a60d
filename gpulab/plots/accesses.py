"""Picking a launch's accesses out of a trace."""

import numpy as np

from ..core import Trace
from ..sim import Access, Run

NOBODY = -1


def launch_of(trace: Trace) -> Run:
    """Pictures show a trace's last launch."""
    if not isinstance(trace, Trace):
        raise TypeError("Pass the t of `with gpulab.trace() as t:`.")
    if not trace._runs:
        raise ValueError("No kernel was launched inside this trace.")
    return trace._runs[-1]


def select(run: Run, space: str, kinds: tuple[str, ...], array: str | None = None) -> list[Access]:
    if not isinstance(array, str | None):
        raise TypeError('Give the array by its name in the kernel, in quotes, such as "out".')
    if run.log is None:
        raise ValueError("This launch made too many accesses to draw. Trace a smaller one, such as 64 by 64.")
    accesses = [a for a in run.accesses if a.space == space and a.kind in kinds]
    chosen = [a for a in accesses if array in (None, a.label.name)]
    if not chosen:
        names = ", ".join(dict.fromkeys(a.label.name for a in accesses))
        faults = "".join(f"\n{finding}" for finding in run.findings[:1])
        others = f" It did of {names}." if names else ""
        raise ValueError(f"{run.kernel} made no {kinds[0]} of {array or space + ' memory'}.{others}{faults}")
    return chosen


def shape_of(access: Access) -> tuple[int, ...]:
    return access.label.shape or (access.size // (access.label.itemsize or access.width),)


def elements(access: Access) -> np.ndarray:
    """The flat index of each element touched: a row for each thread."""
    itemsize = access.label.itemsize or access.width
    return (access.offsets // itemsize)[:, None] + np.arange(max(1, access.width // itemsize))


def phases(run: Run, access: Access) -> np.ndarray:
    return access.phases[access.slots // run.geometry.slots]


def last_writers(run: Run, array: str | None) -> tuple[Access, np.ndarray]:
    """One write to the array, and for each of its elements, the thread that wrote it last."""
    writes = select(run, "global", ("write", "atomic"), array)
    example = writes[-1]
    owners = np.full(shape_of(example), NOBODY)
    for access in writes:
        if access.label == example.label:
            owners.flat[elements(access).T] = run.threads_of(access)
    return example, owners
