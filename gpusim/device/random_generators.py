"""cuRAND's generators. NVIDIA's library can generate on the host, so the numbers are those that a card gives."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError

FIRST_QUASI_KIND, MOST_DIMENSIONS = 200, 20_000
DEFAULT_ORDERING, DYNAMIC_ORDERING = 101, 104
HAVE_DYNAMIC_ORDERING = (100, 101, 121, 141, 161)  # XORWOW, MRG32K3A, MTGP32 and Philox, on a card


class Distribution(NamedTuple):
    dtype: str
    parameter: Any = None  # the C type of the numbers that describe it


# By what follows curandGenerate in the name of its function.
DISTRIBUTIONS = {"": Distribution("u4"), "LongLong": Distribution("u8"), "Poisson": Distribution("u4", ctypes.c_double)}
for _name in ("Uniform", "Normal", "LogNormal"):
    DISTRIBUTIONS[_name] = Distribution("f4", ctypes.c_float)
    DISTRIBUTIONS[f"{_name}Double"] = Distribution("f8", ctypes.c_double)
SETTINGS = ("PseudoRandomGeneratorSeed", "GeneratorOffset", "GeneratorOrdering", "QuasiRandomGeneratorDimensions")
TYPE_ERROR, OUT_OF_RANGE, LENGTH_NOT_MULTIPLE = 103, 104, 105
REASONS = {
    TYPE_ERROR: "This kind of generator cannot do that. Only pseudorandom ones have a seed, only quasirandom ones have "
    "dimensions, and just the 64-bit Sobol ones give whole numbers of 64 bits, and none of 32.",
    OUT_OF_RANGE: "This generator does not take that value.",
    LENGTH_NOT_MULTIPLE: "The count must be even for normal and log-normal numbers, which a pseudorandom generator "
    "makes in pairs, and a multiple of the dimensions of a quasirandom one. Round it up, and the array's size too.",
}


class CurandError(UserError):
    def __init__(self, function: str, status: int) -> None:
        self.status, self.reason = status, REASONS.get(status, "")
        super().__init__(f"cuRAND's curand{function} failed with status {status}. {self.reason}".strip())


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("curand").abs_path)


def call_curand(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"curand{function}")(*arguments):
        raise CurandError(function, status)


class RandomGenerator:
    def __init__(self, kind: int, is_for_the_host: bool = False) -> None:
        self.kind, self.is_for_the_host, self.stream = kind, is_for_the_host, 0
        self._native = ctypes.c_void_p()
        call_curand("CreateGeneratorHost", ctypes.byref(self._native), kind)

    def __del__(self) -> None:
        """Not when the program destroys it, since a graph may still draw from it."""
        if self._native:
            call_curand("DestroyGenerator", self._native)

    def set(self, setting: str, value: int) -> None:
        is_dynamic = (setting, value) == ("GeneratorOrdering", DYNAMIC_ORDERING)
        if is_dynamic and not self.is_for_the_host and self.kind in HAVE_DYNAMIC_ORDERING:
            value = DEFAULT_ORDERING  # it lets each card choose its own, and the host's library lacks it
        call_curand(f"Set{setting}", self._native, ctypes.c_uint64(value))

    def draw(self, distribution: str, count: int, *parameters: float) -> np.ndarray:
        dtype, parameter = DISTRIBUTIONS[distribution]
        numbers = np.empty(count, dtype)
        where = ctypes.c_void_p(numbers.ctypes.data), ctypes.c_size_t(count)
        call_curand(f"Generate{distribution}", self._native, *where, *(parameter(each) for each in parameters))
        return numbers

    def filling(self, target: np.ndarray, distribution: str, *parameters: float) -> Callable[[], None]:
        """The work of a call. The first numbers are drawn now, so that a bad argument fails the call itself."""
        ready = [self.draw(distribution, target.size, *parameters)]

        def fill() -> None:
            target[...] = ready[0] if ready else self.draw(distribution, target.size, *parameters)
            if self.kind < FIRST_QUASI_KIND:  # a graph that repeats the call goes on; a Sobol sequence does not
                ready.clear()

        return fill


def sobol_table(name: str, bits: int, *which: int) -> bytes:
    """DirectionVectors has a number for each bit of each dimension, and ScrambleConstants one for each dimension."""
    call_curand(f"Get{name}{bits}", ctypes.byref(start := ctypes.c_void_p()), *which)
    return ctypes.string_at(start, MOST_DIMENSIONS * bits // 8 * (bits if which else 1))


class SquareHistogram(NamedTuple):
    """Marsaglia's table. A uniform number picks a column, and gives that if it is below its threshold, or its alias."""

    first: int  # the number that column 0 stands for
    thresholds: np.ndarray
    aliases: np.ndarray


def poisson_histogram(mean: float) -> SquareHistogram:
    """It has a column for each number whose probability a double can hold. The richest tops up the poorest, in turn."""
    from scipy.stats import poisson

    odds = np.exp(poisson.logpmf(np.arange(2 * mean + 1000), mean))
    first, odds = int(np.flatnonzero(odds)[0]), odds[odds > 0]
    share, aliases = 1 / odds.size, np.arange(odds.size, dtype=np.uint32)
    thresholds = (aliases + 1) * share
    for _ in range(odds.size - 1):
        poorest, richest = odds.argmin(), odds.argmax()
        aliases[poorest], thresholds[poorest] = richest, poorest * share + odds[poorest]
        odds[richest] -= share - odds[poorest]
        odds[poorest] = share
    return SquareHistogram(first, thresholds, aliases)
