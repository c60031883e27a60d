"""Exercises that are judged by what their launches and cuBLAS calls do to arrays."""

import io
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.random import Generator

from ..core import Comparison, Trace, counting, device, empty, simulating, to_device, to_host, tracing, within
from ..sim import Finding
from .kinds import Answer, Failed, blamed, parameter_names

Shape = tuple[int, ...]
EPSILON = float(np.finfo(np.float32).eps)


class Budget(NamedTuple):
    """A limit on a counter, or on one of the totals that `_Outcome.measures` adds."""

    counter: str
    advice: str
    at_most: float = np.inf
    at_least: float = 0


ONCE = Budget("the stores for each result", "Each thread should do its own share of the work, not all of it.")
IN_PARALLEL = Budget(
    "the threads of a warp that use memory together",
    "Share the work among many threads, in blocks of 32 or more: the launch is kernel[blocks, threads].",
    at_least=3,
)


def _waiting(trace: Trace | None) -> AbstractContextManager[Any]:
    """An answer may end with Numba's cuda.synchronize(). The simulator has nothing to wait for."""
    return patch("numba.cuda.synchronize", lambda: None) if trace and "numba.cuda" in sys.modules else nullcontext()


def _in_float64(inputs: list[Any]) -> list[Any]:
    return [x.astype(np.float64) if isinstance(x, np.ndarray) else x for x in inputs]


class _Outcome(NamedTuple):
    trace: Trace
    events: Counter[str]
    results: int

    @property
    def measures(self) -> Mapping[str, float]:
        runs, counters = self.trace._runs, self.trace.counters
        # Array by array, so that an answer may keep padded copies and other scratch arrays.
        stores = [stored / max(size, 4 * self.results) for run in runs for (_, size), stored in run.stored.items()]
        lanes = sum(tally["global_lanes"] for run in runs for tally in run.counters.values())
        requests = sum(counters[f"global_{way}_requests"] for way in ("load", "store", "atomic"))
        return {
            **counters,
            ONCE.counter: max(stores, default=0),
            IN_PARALLEL.counter: lanes / max(requests, 1),
            "the bytes moved for each byte loaded": 32
            * counters["global_load_sectors"]
            / max(counters["global_load_bytes"], 1),
            "the bytes copied to the device": self.events["bytes_to_device"],
            "the bytes copied to the host": self.events["bytes_to_host"],
            "the threads launched": sum(run.geometry.blocks * run.geometry.threads for run in runs),
            "the shared bytes of all blocks together": sum(run.geometry.blocks * run.shared_bytes for run in runs),
        }


@dataclass(frozen=True)
class ArrayExercise:
    """The answer takes the inputs and `out`, all on the device; with `on_host`, NumPy arrays, and returns one."""

    call: str
    sizes: str  # what the numbers of a shape are called
    shapes: Sequence[Shape]  # smallest first. The first also runs unoptimised; budgets apply to the last
    inputs: Callable[..., list[Any]]  # of a generator and a shape's numbers
    reference: Callable[..., np.ndarray]
    hints: Sequence[str] = ()
    budgets: Sequence[Budget] = ()
    terms: Callable[..., int] = lambda *shape: 2  # how many terms a result sums, for the tolerance
    magnitudes: Callable[..., np.ndarray] | None = None  # the reference without its minus signs, if it has any
    large: Sequence[Shape] = ()  # tried last, when the budgets have ruled out answers that would take long
    when_wrong: str = ""  # the likeliest cause of wrong values
    when_nan: str = ""  # and of NaN, where it is not the usual one
    when_found: Mapping[str, str] = field(default_factory=dict)  # and of each kind of finding
    uses_cublas: bool = False
    on_host: bool = False
    oldest_card: tuple[int, int] = (0, 0)  # on an older one, the simulator alone judges

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        with simulating():
            for shape in self.shapes:
                outcome = self._simulate(answer, rng, shape)
                if outcome.results >= 100 and not self.uses_cublas:
                    self._hold_to([ONCE._replace(at_most=2 + self.terms(*shape))], outcome, shape)
            in_parallel = [IN_PARALLEL] if outcome.results >= 100 and not self.uses_cublas else []
            self._hold_to([*self.budgets, *in_parallel], outcome, shape)
            for shape in self.large:
                self._try(answer, rng, shape, Trace(keep_accesses=False))
        # The GPU comes last, because a fault there would end the notebook's CUDA context.
        on_gpu = device().is_gpu and (device().compute_capability or (0, 0)) >= self.oldest_card
        for shape in self.shapes if on_gpu else ():
            self._try(answer, rng, shape, None)
        where = f"the simulator and on {device().name}" if on_gpu else "the simulator"
        shapes = f"{len(self.shapes)} shapes" if len(self.shapes) > 1 else "random inputs"
        within_budget = ", and within budget" if self.budgets else ""
        return f"Right on {shapes} on {where}{within_budget}.", outcome.trace.findings

    def _hold_to(self, budgets: Sequence[Budget], outcome: _Outcome, shape: Shape) -> None:
        for counter, advice, at_most, at_least in budgets:
            if not at_least <= (spent := outcome.measures[counter]) <= at_most:
                limit = f"at most {at_most:,.0f}" if spent > at_most else f"at least {at_least:,.0f}"
                raise Failed(
                    f"The values are right, but the technique is not there yet. {self._case(shape)}, "
                    f"{counter} came to {round(spent, 1):,}, and should be {limit}. {advice}",
                    outcome.trace.findings,
                    mistake=f"Right values, but misses the budget on {counter}",
                    trace=outcome.trace,
                )

    def _simulate(self, answer: Answer, rng: Generator, shape: Shape) -> _Outcome:
        """The optimiser can delete a fault, and only the unoptimised build sees an index that is off its axis."""
        unoptimised = Trace(optimise=False, keep_accesses=False)
        try:
            outcome = self._try(answer, rng, shape, Trace(keep_accesses=False))
        except Failed as failure:
            if failure.comparison is not None or any(f.kind == "out-of-bounds" for f in failure.findings):
                try:
                    self._try(answer, rng, shape, unoptimised)
                except Failed as sharper:
                    if any(finding.kind == "out-of-bounds" for finding in sharper.findings):
                        raise
            raise
        if shape == self.shapes[0] and not self.uses_cublas:
            self._try(answer, rng, shape, unoptimised)
        return outcome

    def _wrong_values(self, comparison: Comparison) -> str:
        if not comparison.missing.any():
            cause = self.when_wrong
        elif self.uses_cublas:
            question = self.when_nan or "Is beta 0, and do the sizes cover all of out?"
            cause = f"out starts as NaN, as any array from gpulab.empty does. {question}"
        else:
            cause = "out starts as NaN, so probably no thread wrote those elements"
            cause += f". {self.when_nan}" if self.when_nan else ": check the grid and the guard."
        values = f"The result is wrong: {comparison.first[0]}." if comparison.wrong.size == 1 else comparison
        return f"{values}\n{cause}".strip()

    def _case(self, shape: Shape) -> str:
        return "With " + ", ".join(f"{name} = {size}" for name, size in zip(self.sizes.split(), shape, strict=True))

    def _try(self, answer: Answer, rng: Generator, shape: Shape, trace: Trace | None) -> _Outcome:
        """One run, on the GPU if there is no trace."""
        case = self._case(shape) + ("" if trace else f", on {device().name}")
        inputs = self.inputs(rng, *shape)
        expected = self._expected(inputs)
        allowed = self._allowed(inputs, shape, expected)
        given = self._arguments(inputs, expected)
        printed = io.StringIO()
        with blamed(case), tracing(trace), counting() as events, redirect_stdout(printed), _waiting(trace):
            returned = answer(*given)
        outcome = _Outcome(trace or Trace(), events, expected.size)
        if trace:
            self._check_means(outcome)

        got = returned if self.on_host else given[-1].get()
        faults = [finding for finding in outcome.trace.findings if finding.kind != "slow"]
        if not faults and (not isinstance(got, np.ndarray) or got.shape != expected.shape):
            what = f"one of shape {got.shape}" if isinstance(got, np.ndarray) else repr(got)[:80]
            raise Failed(
                f"{case}, your answer must return a NumPy array of shape {expected.shape}, not {what}.",
                mistake="Returns no array of the right shape",
            )
        for name, before, after in zip(parameter_names(self.call), inputs, given, strict=False):
            if not faults and isinstance(before, np.ndarray) and not np.array_equal(before, to_host(after)):
                raise Failed(
                    f"{case}, your answer changed its input {name}. Inputs must come back as they were.",
                    mistake="Changes an input",
                )
        ran_to_the_end = all(fault.kind in ("race", "uninitialized") for fault in faults)
        comparison = within(got, expected, allowed) if ran_to_the_end and np.shape(got) == expected.shape else None
        wrong = comparison if comparison is not None and not comparison.passed else None
        if faults or wrong is not None:
            parts = [f"{case}:", *map(str, faults[:3])]
            parts += [self.when_found[fault.kind] for fault in faults[:1] if fault.kind in self.when_found]
            parts += [] if wrong is None else [str(wrong) if faults else self._wrong_values(wrong)]
            parts += ["It printed:\n" + "\n".join(printed.getvalue().splitlines()[:10])] if printed.tell() else []
            mistake = f"Finding: {faults[0].kind}" if faults else f"Wrong values. {case}"
            raise Failed("\n\n".join(parts), faults, wrong, mistake)
        return outcome

    def _arguments(self, inputs: list[Any], expected: np.ndarray) -> list[Any]:
        place = np.copy if self.on_host else to_device
        out = [] if self.on_host else [empty(expected.shape, np.float32 if expected.dtype.kind == "f" else np.int32)]
        return [place(x) if isinstance(x, np.ndarray) else x for x in inputs] + out

    def _expected(self, inputs: list[Any]) -> np.ndarray:
        return np.atleast_1d(self.reference(*_in_float64(inputs)))

    def _allowed(self, inputs: list[Any], shape: Shape, expected: np.ndarray) -> Any:
        if expected.dtype.kind != "f":
            return 0
        exact = _in_float64(inputs)
        # Rounding errors grow like a random walk, on the scale of the terms rather than of their sum.
        scale = np.maximum((self.magnitudes or self.reference)(*map(abs, exact)), abs(expected))
        if not self.magnitudes:
            scale = np.maximum(scale, self._sensitivity(inputs, exact, expected))
        return 4 * EPSILON * np.sqrt(self.terms(*shape)) * scale

    def _sensitivity(self, inputs: list[Any], exact: list[Any], expected: np.ndarray) -> np.ndarray:
        """How far half a rounding of the inputs moves each result, in roundings. It shows terms that cancel."""
        rng, moved = np.random.default_rng(0), np.zeros(expected.shape)
        for _ in range(8):
            shaken = [
                x * (1 + EPSILON * rng.uniform(-0.5, 0.5, np.shape(x))) if np.asarray(given).dtype.kind == "f" else x
                for given, x in zip(inputs, exact, strict=True)
            ]
            moved = np.fmax(moved, abs(self.reference(*shaken) - expected))
        # A reference that jumps, as at a threshold, must not excuse any result at all.
        return np.minimum(moved / EPSILON, 1000 * abs(expected).max(initial=1))

    def _check_means(self, outcome: _Outcome) -> None:
        events, launches = outcome.events, len(outcome.trace._runs)
        if events["course_kernels"]:
            raise Failed("Your answer calls gpulab.matmul. That is the course's own answer: write yours.")
        if events["bytes_to_host"] and not self.on_host:
            raise Failed(
                "Your answer copies values to the host: by .get(), a NumPy argument, or a result that cuBLAS returns. "
                "Compute on the device arrays that it is given, with gpulab.zeros for scratch space; the host may "
                "use their shapes alone."
            )
        if self.uses_cublas and (launches or not events["cublas_calls"]):
            raise Failed("This exercise asks for a cuBLAS call, and no kernel of your own.")
        if not self.uses_cublas and events["cublas_calls"]:
            raise Failed("Your answer calls cuBLAS. This exercise asks for a kernel of your own.")
        if not self.uses_cublas and not launches:
            raise Failed("Your answer launched no kernel. Use @gpulab.kernel or %%cuda, then kernel[grid, block](...).")
