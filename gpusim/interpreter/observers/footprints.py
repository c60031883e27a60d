"""Which bytes of global memory a launch reads and writes, so that it can be compared with other work."""

from collections import defaultdict

import numpy as np

from ...spans import Spans
from ..requests import Target
from ..run import Footprint, Run
from .observer import Observer

MOST_PIECES = 256  # after which they are joined
DENSE = 0.9


class Footprints(Observer):
    spaces = ("global", "const")

    def __init__(self, run: Run) -> None:
        self.run, self._pieces = run, defaultdict[tuple[int, str], list[Spans]](list)

    def accessing(self, target: Target) -> None:
        request, region = target.request, target.region
        if not hasattr(target.buffer, "address"):  # the kernel's parameters
            return
        starts = target.offsets + region.start
        steps = starts[1:] - starts[:-1]
        breaks = np.flatnonzero((steps != request.width) & (steps != 0))
        reach = (request.used[-1] + 1) * request.dtype.itemsize
        pieces = self._pieces[region.base, request.kind.replace("swap", "atomic")]
        pieces.append(Spans(np.append(starts[:1], starts[breaks + 1]), np.append(starts[breaks], starts[-1:]) + reach))
        if len(pieces) > MOST_PIECES:
            pieces[:] = [Spans.union(pieces)]

    def footprint(self) -> Footprint:
        return {key: self._widened(Spans.union(pieces), key[1]) for key, pieces in self._pieces.items()}

    def _widened(self, spans: Spans, kind: str) -> Spans:
        """If the blocks outside a sample write as much as those in it, that may just fill the gaps."""
        extent, blocks = spans.ends[-1] - spans.starts[0], self.run.geometry.blocks
        if kind == "write" and self.run.sample and DENSE < spans.size * blocks / len(self.run.sample) / extent < 2:
            return Spans(spans.starts[:1], spans.ends[-1:])
        return spans
