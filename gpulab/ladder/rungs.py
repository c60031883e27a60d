"""The rungs of the ladder: their sources, their constants, and how each is launched."""

import operator
import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpusim.compile import CppKernel, CppModule, Resources
from gpusim.errors import Unavailable

from ..core import Kernel, launcher
from .launchers import (
    Built,
    Job,
    Product,
    in_halves,
    in_layers,
    in_layers_if_split,
    in_small_tiles,
    persistently,
    plainly,
    with_maps,
)
from .maps import SIDE, padded
from .sources import LIBRARY, Source, text_of

MAX_CONSTANT = 1024  # larger tiles fit no card, and would keep the compiler busy for minutes
HOPPER = (9, 0)  # later cards have other instructions in place of wgmma
OTHER_SOURCES = (
    *("add", "sum", "convolution", "scan", "attention", "halves", "add_parts"),
    *("hopper.cuh", "ring.cuh", "bands.cuh", "totals.cuh", "tile.cuh", "fours.cuh", "parts.cuh", "early.cuh"),
    *("halves.cuh", "strips.cuh", "trays.cuh"),
)


class Needs(NamedTuple):
    dtype: type = np.float32
    multiple: int = 1  # of N and K, where rows must start at multiples of 16 bytes
    oldest_card: tuple[int, int] = (5, 0)
    launch: str = "THREADS, 1, BN, BM, 0"  # the numbers of a `Built`, in C++
    prepare: Callable[[Built, Job], Product] = plainly

    @property
    def takes_maps(self) -> bool:
        """Whether TMA reads the matrices themselves. It gives zeros past their edges, so B needs no rows of padding."""
        return self.prepare in (with_maps, persistently, in_small_tiles)

    @property
    def guards_c(self) -> bool:
        """Whether it can store rows of any length, even where A and B must be padded."""
        return self.prepare is in_small_tiles

    def row_length(self, columns: int) -> int:
        if columns % self.multiple == 0:
            return columns
        return padded(columns) if self.takes_maps else -(-columns // self.multiple) * self.multiple

    def shapes(self, m: int, n: int, k: int) -> tuple[tuple[int, int], ...]:
        """Of A, B and C, with the padding that the kernel needs."""
        wide_n, wide_k = self.row_length(n), self.row_length(k)
        return (m, wide_k), (k if self.takes_maps else wide_k, wide_n), (m, n if self.guards_c else wide_n)

    @property
    def aligned(self) -> bool:
        """Whether each matrix must start at a multiple of 16 bytes."""
        return self.multiple > 1 or self.prepare in (in_halves, in_layers, in_layers_if_split)


_DYNAMIC = "THREADS, 1, BN, BM, SHARED_BYTES"
RUNGS = {
    "naive": Needs(launch="16, 16, 16, 16, 0"),
    "tiled": Needs(launch="TILE, TILE, TILE, TILE, 0"),
    "coarsened": Needs(),
    "outer": Needs(),
    "wide": Needs(multiple=4),
    "warptiled": Needs(multiple=4),
    "pipelined": Needs(multiple=4),
    "wmma": Needs(np.float16, 8, (7, 0)),
    "ldmatrix": Needs(np.float16, 8, (8, 0)),
    "mma": Needs(np.float16, 8, (8, 0), _DYNAMIC),
    "cutlass": Needs(launch=_DYNAMIC),
    "cutlass_half": Needs(np.float16, 8, (8, 0), _DYNAMIC),
    "wgmma": Needs(np.float16, 8, HOPPER, _DYNAMIC),
    "tma": Needs(np.float16, 8, HOPPER, _DYNAMIC, with_maps),
    "specialised": Needs(np.float16, 8, HOPPER, _DYNAMIC, with_maps),
    "hopper": Needs(np.float16, 8, HOPPER, f"{_DYNAMIC}, CLUSTER", persistently),
    "split": Needs(np.float32, 1, HOPPER, f"{_DYNAMIC}, CLUSTER", in_halves),
    "small": Needs(),
    "splitk": Needs(prepare=in_layers),
    "hopper_small": Needs(np.float16, 8, HOPPER, f"{_DYNAMIC}, CLUSTER", in_small_tiles),
    "split_small": Needs(np.float32, 1, HOPPER, _DYNAMIC, in_layers_if_split),
    "matvec": Needs(prepare=in_layers),
}


def _constant(name: str) -> str:
    return rf"(?m)^(constexpr (?:int|bool) (?:[^;]*, )?{name} = )(\d+)(?=[,;])"


class Rung:
    """A rung with chosen constants. Pass it to `matmul` as the method."""

    def __init__(self, method: str, changes: dict[str, int]) -> None:
        self._method, self._changes, self._needs = method, changes, RUNGS[method]
        self._for_hopper = self._needs.oldest_card == HOPPER
        text: str = text_of(method)
        found = ((name, re.search(_constant(name), text)) for name in re.findall(r"\b([A-Z_]+) =", text))
        matches = {name: match for name, match in found if match}
        defaults = {name: int(match[2]) for name, match in matches.items()}
        for name, value in changes.items():
            if name not in defaults:
                raise ValueError(f"{method} has no constant {name}. It has {', '.join(defaults) or 'none'}.")
            least, most = (0, 1) if matches[name][1].startswith("constexpr bool") else (1, MAX_CONSTANT)
            if not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {value}.")
            text = re.sub(_constant(name), rf"\g<1>{value}", text)
        self.constants, self.source = defaults | changes, Source(text)
        if self.constants.get("WIDE"):
            self._needs = self._needs._replace(multiple=4)
        if self.constants.get("HALF"):
            self._needs = self._needs._replace(dtype=np.float16)

    def __repr__(self) -> str:
        return " ".join([self._method, *(f"{name}={value}" for name, value in self._changes.items())])

    @cached_property
    def _compiled(self) -> Built:
        if "PARTS" in self._changes:  # which the host alone reads, so one build serves for any number
            return rung(self._method, **{name: n for name, n in self._changes.items() if name != "PARTS"})._compiled
        # The compiler works out the launch, since sizes such as CUTLASS's come from templates.
        text = f"{self.source}\n__device__ int gpulab_launch[] = {{{self._needs.launch}}};"
        module = CppModule(text, for_hopper=self._for_hopper)
        [found] = [variable for variable in module.ptx.variables if variable.name == "gpulab_launch"]
        data = np.array(found.values, found.dtype).tobytes().ljust(found.size or 0, b"\0")
        [name] = module.entries
        built = Built(Kernel(CppKernel(module, name, LIBRARY)), *np.frombuffer(data, np.int32).tolist())
        built.kernel.allow_shared(built.shared)
        return built

    @property
    def threads(self) -> int:
        """In a block."""
        return self._compiled.x * self._compiled.y

    def resources(self, compute_capability: tuple[int, int] | None = None) -> Resources:
        """As a kernel's, with the dynamic shared memory counted in."""
        if self._for_hopper and tuple(compute_capability or HOPPER) != HOPPER:
            raise ValueError(f"{self._method} compiles for compute capability 9.0 alone.")
        used = self._compiled.kernel.resources(HOPPER if self._for_hopper else compute_capability)
        return used._replace(shared_bytes=used.shared_bytes + self._compiled.shared)

    def _require_card(self) -> None:
        oldest = self._needs.oldest_card
        if not (lack := launcher().lack(oldest, and_newer=not self._for_hopper)):
            return
        if self._for_hopper:
            raise Unavailable(
                f"{self._method} needs the instructions of compute capability 9.0 exactly (an H100 or H200), "
                f"and {lack}. Lesson 17 shows recordings of it."
            )
        raise Unavailable(
            f"{self._method} needs the tensor cores of compute capability {oldest[0]}.{oldest[1]} or newer, "
            f"and {lack}. Inside gpulab.trace() it runs on the simulator."
        )

    def _parts_for(self, k: int) -> int:
        return parts_used(k, self.constants.get("BK", SIDE), self.constants.get("PARTS", 1))


def parts_used(k: int, step: int, parts: int) -> int:
    """Each part is a whole number of steps, as in parts.cuh, so a short K may leave nothing for the last few."""
    steps = -(-k // step)
    return -(-steps // -(-steps // parts))


@cache
def _cached(method: str, *changes: tuple[str, int]) -> Rung:
    return Rung(method, dict(changes))


def rung(method: str, **constants: int) -> Rung:
    """A rung of the ladder with some of its constants changed, such as `rung("outer", TM=4)`."""
    if method not in RUNGS:
        raise ValueError(f"There is source for {', '.join(RUNGS)}, but none for {method!r}.")
    try:
        return _cached(method, *((name, operator.index(value)) for name, value in constants.items()))
    except TypeError:
        raise TypeError(f"A rung's constants are whole numbers, not {constants}.") from None


def source(method: str) -> str:
    """The CUDA C++ of a rung, or of one of OTHER_SOURCES. A notebook shows it as code."""
    if method not in (known := (*RUNGS, *OTHER_SOURCES)):
        raise ValueError(f"There is source for {', '.join(known)}, but none for {method!r}.")
    return text_of(method) if method in OTHER_SOURCES else rung(method).source
