"""What the simulator saw during some launches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from gpusim.findings import SURVIVABLE, Finding, wrapped
from gpusim.interpreter import COUNTERS, MAX_KEPT_BYTES, MAX_KEPT_LAUNCHES, SECTOR, Replay, Run


class Counters(dict[str, float]):
    """`is_scaled` says that some of them come from a sample of a large launch."""

    def __init__(self, tallies: Iterable[Counter[str]], is_scaled: bool) -> None:
        total = sum(tallies, Counter[str]())
        moved = SECTOR * sum(total[f"global_{way}_sectors"] for way in ("load", "store", "atomic"))
        super().__init__({name: total[name] for name in COUNTERS})
        self["arithmetic_intensity"], self.is_scaled = total["flops"] / moved if moved else 0.0, is_scaled

    def __repr__(self) -> str:
        return "scaled from a sample: " * self.is_scaled + super().__repr__()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("scaled from a sample:\n" * self.is_scaled)
        printer.pretty(dict(self))


class Sample(NamedTuple):
    """How much of a large launch the interpreter saw."""

    kernel: str
    sampled_blocks: int
    blocks: int


def _about_sample(run: Run) -> str:
    start = f"{run.kernel} is a large launch, so the simulator sampled {run.sampling}."
    if any(finding.kind not in SURVIVABLE for finding in run.findings):
        return f"{start} The fault stopped the launch, so its results and its counters are incomplete."
    return (
        f"{start} Every block ran, and every index was checked against its bounds. Other faults, such as races, can "
        "go unseen outside the sample, and the counters are scaled up from it."
    )


class Trace:
    def __init__(
        self,
        optimise: bool = True,
        logs: Literal["last", "all", "none"] = "last",
        judging: bool = False,
        exact: bool = True,
    ) -> None:
        """`logs` says which launches keep their accesses. A trace that is `judging` heeds no kernel's `allow`."""
        self._optimise, self._logs, self._judging, self._exact = optimise, logs, judging, exact
        self._runs: list[Run] = []
        self._replays: list[Replay] = []  # of the latest launches, with none left out between them

    def _add(self, run: Run, replay: Replay | None = None) -> None:
        self._replays = [*self._replays, replay][-MAX_KEPT_LAUNCHES:] if replay and not run.sample else []
        while sum(kept.nbytes for kept in self._replays) > MAX_KEPT_BYTES:
            del self._replays[0]
        if self._runs and self._logs != "all":  # a long loop of launches must not fill the memory
            self._runs[-1].log = None
        self._runs.append(run)

    @property
    def findings(self) -> list[Finding]:
        """Every finding. A fault that several launches share is listed for the first."""
        seen, findings = set(), []
        for run in self._runs:
            findings += [f for f in run.findings if (f.kind, f.kernel, f.line) not in seen]
            seen |= {(f.kind, f.kernel, f.line) for f in run.findings}
        return findings

    @property
    def samples(self) -> list[Sample]:
        """One for each launch that was too large to interpret whole."""
        return [Sample(run.kernel, len(run.sample), run.geometry.blocks) for run in self._runs if run.sample]

    @property
    def counters(self) -> Counters:
        """Totals over all launches."""
        return Counters((tally for run in self._runs for tally in run.counters.values()), bool(self.samples))

    @property
    def counters_by_line(self) -> Mapping[int, Counters]:
        """The same counters, for each source line that has any."""
        lines: dict[int, list[Counter[str]]] = {}
        for run in self._runs:
            for site, tally in run.counters.items():
                if site.line and any(tally.values()):
                    lines.setdefault(site.line, []).append(tally)
        return {line: Counters(lines[line], bool(self.samples)) for line in sorted(lines)}

    def __repr__(self) -> str:
        found = list(map(str, self.findings)) or ["No findings." if self._runs else "No kernel was launched."]
        notes = (_about_sample(run) for run in self._runs if run.sample)
        return "\n\n".join(map(wrapped, [*found, *dict.fromkeys(notes)]))


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(into: Any) -> Iterator[Trace]:
    """Send launches to a given Trace, or with None, to no trace at all."""
    token = current_trace.set(into)
    try:
        yield into
    finally:
        current_trace.reset(token)


@contextmanager
def trace(*, exact: bool = False) -> Iterator[Trace]:
    """Run the launches inside on the simulator, GPU or not, and collect what it sees instead of raising.

    A large launch is sampled, unless the trace is `exact`.
    """
    with tracing(Trace(exact=exact)) as result:
        yield result
