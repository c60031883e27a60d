"""When each piece of work would run. The host is taken to need no time, and to wait only where it says so."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ..cost import Step
from ..device import Direction
from ..units import duration, roughly
from .annotations import Annotations

WIDTH, MOST_STREAMS, MOST_NAMES, MOST_DEPTH = 72, 16, 12, 6
MARK_ROW = "NVTX marks"
MARKS = {"to the device": ">", "to the host": "<", "on the device": "#"}


class Interval(NamedTuple):
    name: str
    stream: int  # 0 is the default stream, and the others are numbered as they are first used
    direction: Direction
    start: float  # in seconds
    end: float


class NvtxRange(NamedTuple):
    """Or a mark, which starts and ends when the work before it has."""

    name: str
    row: str
    start: float
    end: float


class Timeline:
    """A card has a copy engine for each direction, and each of those and its SMs does one thing at a time."""

    def __init__(self) -> None:
        self.intervals: list[Interval] = []
        self.annotations = Annotations(self.intervals)
        self.unknown: dict[str, None] = {}  # the names of steps with no estimate, which are given no time
        self._streams: dict[Hashable, int] = {}
        self._ends = defaultdict[Hashable, dict[int, float]](dict)  # by stream, and an operation's number in it
        self._free_at = defaultdict[Hashable, float](float)  # each stream, and each unit
        self._host = 0.0

    def add(
        self, step: Step, stream: Hashable | None, direction: Direction, after: Mapping[Any, int], holds_host: bool
    ) -> None:
        """`stream` is None for the default one. `after` counts, for each stream, the operations that come first."""
        number = 0 if stream is None else self._streams.setdefault(stream, len(self._streams) + 1)
        earlier = (
            next((end for n, end in reversed(self._ends[s].items()) if n <= count), 0) for s, count in after.items()
        )
        start = max(self._host, self._free_at[number], self._free_at[direction], *earlier)
        if math.isnan(step.seconds):
            self.unknown[step.name] = None
        end = self._free_at[number] = self._free_at[direction] = start + (
            0 if math.isnan(step.seconds) else step.seconds
        )
        self._host = end if holds_host else self._host
        self.intervals.append(Interval(step.name, number, direction, start, end))

    def name_last(self, stream: Hashable, number: int) -> None:
        """By which later work will say that it comes after this."""
        self._ends[stream][number] = self.intervals[-1].end

    @property
    def seconds(self) -> float:
        return max((interval.end for interval in self.intervals), default=0)

    @property
    def rows(self) -> dict[str, list[Interval]]:
        streams = sorted({interval.stream for interval in self.intervals})[:MOST_STREAMS]
        return {f"stream {n}" if n else "default stream": [i for i in self.intervals if i.stream == n] for n in streams}

    @property
    def ranges(self) -> list[NvtxRange]:
        """One with no work inside it is as short as a mark."""
        done, ranges = list(accumulate((interval.end for interval in self.intervals), max, initial=0.0)), []
        for each in self.annotations.all:
            inside = self.intervals[each.first : each.last]
            start = min((interval.start for interval in inside), default=done[each.first])
            row = MARK_ROW if each.is_mark else f"NVTX ranges{f' {each.depth + 1}' * bool(each.depth)}"
            ranges.append(NvtxRange(each.name, row, start, max((interval.end for interval in inside), default=start)))
        return ranges

    @property
    def nvtx_rows(self) -> dict[str, list[NvtxRange]]:
        ranges = self.ranges
        names = list(dict.fromkeys(each.row for each in ranges if each.row != MARK_ROW))[:MOST_DEPTH]
        names += [MARK_ROW] * any(each.row == MARK_ROW for each in ranges)
        return {name: [each for each in ranges if each.row == name] for name in names}

    def labels(self, row: str, letters: int) -> list[tuple[float, str]]:
        """Where each name in a row of NVTX's starts, and as much of it as fits, if a row holds so many letters."""
        spans = sorted(self.nvtx_rows.get(row, ()), key=lambda span: span.start)
        ends = [span.start for span in spans[1:]] + [self.seconds] if row == MARK_ROW else [span.end for span in spans]
        rooms = (int(letters * (end - span.start) / self.seconds) - 1 for span, end in zip(spans, ends, strict=False))
        return [(span.start, span.name[:room]) for span, room in zip(spans, rooms, strict=True) if room > 1]

    def __repr__(self) -> str:
        if not self.seconds:
            return "Timeline: there is no estimate for any of the work."
        lines = [f"Timeline (estimated): {duration(roughly(self.seconds))} in all"]
        lines += [self._row(name, intervals) for name, intervals in self.rows.items()]
        lines += [self._row(name, ranges) for name, ranges in self.nvtx_rows.items()]
        lines.append(f"  {'':<16}> copy to the device    # kernel, or other work on the device    < copy to the host")
        lines += self._table("Name", self.intervals, sum(each.end - each.start for each in self.intervals))
        if ranges := [each for each in self.ranges if each.row != MARK_ROW]:
            lines += self._table("NVTX range", ranges, self.seconds)
        if marks := self.nvtx_rows.get(MARK_ROW):
            lines += ["", f"  {'At':>8}  NVTX mark"]
            lines += [f"  {duration(roughly(m.start)) if m.start else '0':>8}  {m.name}" for m in marks[:MOST_NAMES]]
        return "\n".join(lines)

    def _row(self, name: str, spans: Sequence[Interval | NvtxRange]) -> str:
        cells = [" "] * WIDTH
        for span in sorted(spans, key=lambda span: span.start - span.end):
            first, last = (min(round(WIDTH * t / self.seconds), WIDTH) for t in (span.start, span.end))
            width = max(last - (first := min(first, WIDTH - 1)), 1)
            if isinstance(span, Interval):
                cells[first : first + width] = MARKS[span.direction] * width
            elif width > 2:
                cells[first : first + width] = f"[{span.name:-<{width - 2}.{width - 2}}]"
            elif cells[first] == " ":
                cells[first] = "^"
        return f"  {name:<15}|{''.join(cells)}|"

    def _table(self, title: str, spans: Sequence[Interval | NvtxRange], total: float) -> list[str]:
        times = defaultdict[str, list[float]](list)
        for span in spans:
            times[span.name].append(span.end - span.start)
        lines = ["", f"  {'Time (%)':>8}  {'Total Time':>10}  {'Instances':>9}  {title}"]
        for name, each in sorted(times.items(), key=lambda named: -sum(named[1]))[:MOST_NAMES]:
            is_unknown = name in self.unknown and isinstance(spans[0], Interval)
            shown = "unknown" if is_unknown else duration(roughly(sum(each))) if sum(each) else "0"
            lines.append(f"  {100 * sum(each) / total:8.0f}  {shown:>10}  {len(each):9,}  {name}")
        return lines
