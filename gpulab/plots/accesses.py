"""Picking a launch's accesses out of a trace."""

from typing import Any, NamedTuple

import numpy as np

from gpusim.interpreter import Access, Run

from ..core import Trace

NOBODY = -1
MOST_ALONG, MOST_LAYERS = 1024, 4  # elements that a picture of a sample shows along an axis


def launch_of(trace: Trace) -> Run:
    """Pictures show a trace's last launch."""
    if not isinstance(trace, Trace):
        raise TypeError("Pass the t of `with gpulab.trace() as t:`.")
    if not trace.runs:
        raise ValueError("No kernel was launched inside this trace.")
    return trace.runs[-1]


def check_name(array: str | None) -> None:
    if not isinstance(array, str | None):
        raise TypeError('Give the array by its name in the kernel, in quotes, such as "out".')


def flat_index(name: str, shape: tuple[int, ...], element: int | tuple[int, ...]) -> int:
    index = np.atleast_1d(element)
    if index.dtype.kind not in "iu":
        raise TypeError(f"Give the element by its index in whole numbers, such as 5 or (20, 5), not {element!r:.60}.")
    if index.shape != (len(shape),) or not ((index >= 0) & (index < shape)).all():
        raise ValueError(f"{name} has shape {shape}, and no element {element}.")
    return int(np.ravel_multi_index(tuple(index), shape))


def select(run: Run, space: str, kinds: tuple[str, ...], array: str | None = None) -> list[Access]:
    check_name(array)
    if run.log is None:
        raise ValueError("This launch made too many accesses to draw. Trace a smaller one, such as 64 by 64.")
    accesses = [a for a in run.accesses if a.space == space and a.kind in kinds]
    chosen = [a for a in accesses if array in (None, a.label.name)]
    if not chosen:
        names = ", ".join(dict.fromkeys(a.label.name for a in accesses))
        faults = "".join(f"\n{finding}" for finding in run.findings[:1])
        others = f" It did of {names}." if names else ""
        raise ValueError(
            f"{run.kernel} made no {kinds[0]} of {array or space + ' memory'}{not_sampled(run)}{others}{faults}"
        )
    return chosen


def shape_of(access: Access) -> tuple[int, ...]:
    return access.label.shape or (access.size // (access.label.itemsize or access.width),)


def elements(access: Access) -> np.ndarray:
    """The flat index of each element touched: a row for each thread."""
    itemsize = access.label.itemsize or access.width
    return (access.offsets // itemsize)[:, None] + np.arange(max(1, access.width // itemsize))


def phases(run: Run, access: Access) -> np.ndarray:
    return access.phases[access.slots // run.geometry.slots]


def titled(run: Run, title: str) -> str:
    return f"{title}\n(from a sample of the launch: {run.sampling})" if run.sample else title


def not_sampled(run: Run) -> str:
    """To end a sentence which says that something did not happen."""
    blocks = ", ".join(run.geometry.index(block, run.geometry.grid) for block in run.sample[:9])
    others = " and others" * (len(run.sample) > 9)
    return f" in the sample of this large launch, which has blocks {blocks}{others}." if run.sample else "."


class Part(NamedTuple):
    """The part of an array that is drawn. In a small launch, it is all of it."""

    whole: tuple[int, ...]
    first: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def around(cls, run: Run, accesses: list[Access], blocks: list[int], centre: Any = None) -> "Part":
        """What these blocks touch of one array, cut down to a size that can be seen."""
        whole = shape_of(accesses[0])
        if not run.sample:
            return cls(whole, (0,) * len(whole), whole)
        ours = [elements(a)[np.isin(run.threads_of(a) // run.geometry.slots, blocks)] for a in accesses]
        touched = np.concatenate(ours, axis=None)
        index = np.array(np.unravel_index(touched if touched.size else elements(accesses[0]).ravel(), whole))
        low, most = index.min(axis=1), np.array([MOST_LAYERS] * len(whole) + [MOST_ALONG] * 2)[-len(whole) :]
        low = low if centre is None else np.maximum(low, centre - most + 1)
        return cls(whole, tuple(low.tolist()), tuple(np.minimum(index.max(axis=1) - low + 1, most).tolist()))

    def named(self, name: str) -> str:
        slices = (f"{first}:{first + size}" for first, size in zip(self.first, self.shape, strict=True))
        return name if self.shape == self.whole else f"{name}[{', '.join(slices)}]"

    def places(self, flat: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the array's elements that lie in it, as flat indices of its own, and a value for each."""
        index = np.array(np.unravel_index(flat.T.ravel(), self.whole)).T - self.first
        inside = ((index >= 0) & (index < self.shape)).all(axis=1)
        return np.ravel_multi_index(tuple(index[inside].T), self.shape), np.tile(values, flat.shape[1])[inside]


def writes_to(run: Run, array: str | None) -> list[Access]:
    """By default, to the array that was written last."""
    writes = select(run, "global", ("write", "atomic"), array)
    return [access for access in writes if access.label == writes[-1].label]


def last_writers(run: Run, writes: list[Access], part: Part) -> np.ndarray:
    """For each element, the thread that wrote it last."""
    owners = np.full(part.shape, NOBODY)
    for access in writes:
        places, threads = part.places(elements(access), run.threads_of(access))
        owners.flat[places] = threads
    return owners
