"""How an answer is judged: by the value that it returns, or by what it does to arrays."""

import io
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from .._arrays import empty, to_device, to_host
from .._compare import Comparison, within
from .._device import device, simulating
from .._events import counting
from .._trace import Trace, tracing
from ..sim import Finding

Answer = Callable[..., Any]
Shape = tuple[int, ...]


class Failed(Exception):
    def __init__(self, message: str, findings: Sequence[Finding] = (), comparison: Comparison | None = None) -> None:
        super().__init__(message)
        self.findings, self.comparison = list(findings), comparison


class Exercise(Protocol):
    @property
    def call(self) -> str: ...

    @property
    def hints(self) -> Sequence[str]: ...

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        """What was verified, and any `slow` findings. Raises Failed, or NotImplementedError for a stub."""


@contextmanager
def blamed(case: str) -> Iterator[None]:
    """Whatever the answer raises is its failure, not the checker's."""
    try:
        yield
    except NotImplementedError:
        raise
    except (Exception, SystemExit) as error:
        raise Failed(f"{case}, your answer raised") from error


def values(rng: Generator, *shape: int) -> np.ndarray:
    """Random, of both signs, and none so small that a missing term could hide in the rounding."""
    return (rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)).astype(np.float32)


@dataclass(frozen=True)
class ValueExercise:
    call: str
    cases: Callable[[Generator], Sequence[tuple[Any, ...]]]
    reference: Callable[..., Any]
    hints: Sequence[str]

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        cases = self.cases(rng)
        for arguments in cases:
            expected = self.reference(*arguments)
            shown = [
                np.array2string(a, threshold=8, separator=", ") if isinstance(a, np.ndarray) else repr(a)
                for a in arguments
            ]
            case = f"For ({', '.join(shown)})"
            with blamed(case):
                got = answer(*arguments)
            if not _same(got, expected):
                advice = " Is a return missing?" if got is None else ""
                if isinstance(got, float) and got == expected:
                    advice = " A count must be an int: // gives one, / does not."
                raise Failed(f"{case}, your answer returned {got}, expected {expected}.{advice}")
        return f"Right in {len(cases)} cases.", []


def _same(got: Any, expected: Any) -> bool:
    if isinstance(expected, tuple):
        return isinstance(got, tuple | list) and len(got) == len(expected) and all(map(_same, got, expected))
    if isinstance(expected, numbers.Integral):
        return isinstance(got, numbers.Integral) and got == expected
    return isinstance(got, numbers.Real) and bool(np.isclose(float(got), expected, rtol=1e-4, atol=0))


class Budget(NamedTuple):
    """A limit on a counter, or on one of the totals that `_Outcome.measures` adds."""

    counter: str
    advice: str
    at_most: float = np.inf
    at_least: float = 0


class _Outcome(NamedTuple):
    trace: Trace
    events: Counter[str]

    @property
    def measures(self) -> Mapping[str, float]:
        runs, counters = self.trace._runs, self.trace.counters
        return {
            **counters,
            "bytes_moved_per_byte_loaded": 32 * counters["global_load_sectors"] / max(counters["global_load_bytes"], 1),
            "bytes_to_device": self.events["bytes_to_device"],
            "bytes_to_host": self.events["bytes_to_host"],
            "launches": len(runs),
            "threads": sum(run.geometry.blocks * run.geometry.threads for run in runs),
            "shared_bytes_reserved": sum(run.geometry.blocks * run.shared_bytes for run in runs),
        }


@dataclass(frozen=True)
class ArrayExercise:
    """The answer takes the inputs and `out`, all on the device; with `on_host`, NumPy arrays, and returns one."""

    call: str
    sizes: str  # what the numbers of a shape are called
    shapes: Sequence[Shape]  # smallest first. The first also runs unoptimised; budgets apply to the last
    inputs: Callable[..., list[Any]]  # of a generator and a shape's numbers
    reference: Callable[..., np.ndarray]
    hints: Sequence[str]
    budgets: Sequence[Budget] = ()
    terms: Callable[..., int] = lambda *shape: 2  # how many terms a result sums, for the tolerance
    magnitudes: Callable[..., np.ndarray] | None = None  # the reference without its minus signs, if it has any
    uses_cublas: bool = False
    on_host: bool = False

    def judge(self, answer: Answer, rng: Generator) -> tuple[str, list[Finding]]:
        with simulating():
            for shape in self.shapes:
                outcome = self._try(answer, rng, shape, Trace(keep_accesses=False))
                if shape == self.shapes[0] and not self.uses_cublas:  # the optimiser can delete a fault
                    self._try(answer, rng, shape, Trace(optimise=False, keep_accesses=False))
        for budget in self.budgets:
            if not budget.at_least <= (spent := outcome.measures[budget.counter]) <= budget.at_most:
                limit = (
                    f"at most {budget.at_most:,.0f}" if spent > budget.at_most else f"at least {budget.at_least:,.0f}"
                )
                raise Failed(
                    f"The values are right, but the technique is not there yet. {self._case(shape)}, "
                    f"{budget.counter} is {round(spent, 1):,} and should be {limit}. {budget.advice}",
                    outcome.trace.findings,
                )
        # The GPU comes last, because a fault there would end the notebook's CUDA context.
        for shape in self.shapes if device().is_gpu else ():
            self._try(answer, rng, shape, None)
        where = f"the simulator and on {device().name}" if device().is_gpu else "the simulator"
        within_budget = ", and within budget" if self.budgets else ""
        return f"Right on {len(self.shapes)} shapes on {where}{within_budget}.", outcome.trace.findings

    def _case(self, shape: Shape) -> str:
        return "With " + ", ".join(f"{name} = {size}" for name, size in zip(self.sizes.split(), shape, strict=True))

    def _try(self, answer: Answer, rng: Generator, shape: Shape, trace: Trace | None) -> _Outcome:
        """One run, on the GPU if there is no trace."""
        case = self._case(shape) + ("" if trace else f", on {device().name}")
        inputs = self.inputs(rng, *shape)
        expected, allowed = self._expected(inputs, shape)
        place = np.copy if self.on_host else to_device
        given = [place(x) if isinstance(x, np.ndarray) else x for x in inputs]
        out = [] if self.on_host else [empty(expected.shape, np.float32 if expected.dtype.kind == "f" else np.int32)]
        printed = io.StringIO()
        with blamed(case), tracing(trace), counting() as events, redirect_stdout(printed):
            returned = answer(*given, *out)
        outcome = _Outcome(trace or Trace(), events)
        if trace:
            self._check_means(outcome)

        got = returned if self.on_host else out[0].get()
        faults = [finding for finding in outcome.trace.findings if finding.kind != "slow"]
        if not faults and (not isinstance(got, np.ndarray) or got.shape != expected.shape):
            what = f"one of shape {got.shape}" if isinstance(got, np.ndarray) else repr(got)[:80]
            raise Failed(f"{case}, your answer must return a NumPy array of shape {expected.shape}, not {what}.")
        ran_to_the_end = all(fault.kind in ("race", "uninitialized") for fault in faults)
        comparison = within(got, expected, allowed) if ran_to_the_end and np.shape(got) == expected.shape else None
        wrong = comparison if comparison is not None and not comparison.passed else None
        if faults or wrong is not None:
            parts = [f"{case}:", *map(str, faults[:3])]
            parts += [] if wrong is None else [_wrong_values(wrong, bool(faults))]
            parts += ["It printed:\n" + "\n".join(printed.getvalue().splitlines()[:10])] if printed.tell() else []
            raise Failed("\n\n".join(parts), faults, wrong)
        names = self.call[2:-1].split(", ")
        for name, before, after in zip(names, inputs, given, strict=False):
            if isinstance(before, np.ndarray) and not np.array_equal(before, to_host(after)):
                raise Failed(f"{case}, your answer changed its input {name}. Inputs must come back as they were.")
        return outcome

    def _expected(self, inputs: list[Any], shape: Shape) -> tuple[np.ndarray, Any]:
        exact = [x.astype(np.float64) if isinstance(x, np.ndarray) else x for x in inputs]
        expected = self.reference(*exact)
        if expected.dtype.kind != "f":
            return expected, 0
        # Rounding errors grow like a random walk, on the scale of the terms rather than of their sum.
        scale = (self.magnitudes or self.reference)(*map(abs, exact))
        return expected, 4 * np.finfo(np.float32).eps * np.sqrt(self.terms(*shape)) * scale

    def _check_means(self, outcome: _Outcome) -> None:
        events, launches = outcome.events, outcome.measures["launches"]
        if events["course_kernels"]:
            raise Failed("Your answer calls gpulab.matmul. That is the course's own answer: write yours.")
        if events["bytes_to_host"] and not self.on_host:
            raise Failed(
                "Your answer copies values to the host, with .get() or by giving a kernel a NumPy array. "
                "Compute on the device arrays that it is given; the host may use their shapes alone."
            )
        if self.uses_cublas and (launches or not events["cublas_calls"]):
            raise Failed("This exercise asks for a cuBLAS call, and no kernel of your own.")
        if not self.uses_cublas and events["cublas_calls"]:
            raise Failed("Your answer calls cuBLAS. This exercise asks for a kernel of your own.")
        if not self.uses_cublas and not launches:
            raise Failed("Your answer launched no kernel. Use @gpulab.kernel or %%cuda, then kernel[grid, block](...).")


def _wrong_values(comparison: Comparison, has_cause: bool) -> str:
    unwritten = comparison.missing.any() and not has_cause
    advice = "\nout starts as NaN, so probably no thread wrote those elements: check the grid and the guard."
    return f"{comparison}{advice if unwritten else ''}"
