"""Follows values from thread to thread, through memory and shuffles.

A thread's chain counts the steps that had to come one after another before it held its value. Taking a value from
another thread is a step, on top of the longer of their two chains. A tree over a warp has a chain of 5, and a thread
that visits each lane in turn has one of 31. So that the figure does not depend on the launch's shape:

- A thread's first value from each other warp is free, since some thread must collect one from each.
- A value may come in a few pieces, such as a magnitude and its index.
- A block that loads more of its input starts again from 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..geometry import WARP
from .run import Access, Run, Shuffle

MOST_PIECES = 4
WORD = 4  # bytes
Cell = tuple[int, int, int]  # its array's address; its block, if it is shared; and its word


@dataclass(eq=False)
class ThreadChain:
    warp: tuple[int, int]  # its launch, and its warp in that
    chain: int = 0
    warps_heard: set[tuple[int, int]] = field(default_factory=set)
    last_sender: "ThreadChain | None" = None
    pieces: int = 0

    def take(self, sender: "ThreadChain", senders_chain: int) -> None:
        self.pieces = self.pieces + 1 if sender is self.last_sender else 1
        is_free = 1 < self.pieces <= MOST_PIECES or (sender.warp != self.warp and sender.warp not in self.warps_heard)
        self.chain, self.last_sender = max(self.chain, senders_chain) + (not is_free), sender
        self.warps_heard.add(sender.warp)

    def start_again(self) -> None:
        self.chain, self.last_sender, self.warps_heard = 0, None, set()


class Handovers(NamedTuple):
    longest_chain: int
    through_shared: int  # values that one thread wrote there and another read


def follow(runs: Sequence[Run]) -> Handovers:
    senders: dict[Cell, tuple[ThreadChain, int]] = {}
    longest = through_shared = 0
    for launch, run in enumerate(runs):
        size = run.geometry.slots
        threads = [ThreadChain((launch, number // WARP)) for number in range(run.geometry.blocks * size)]
        chain, staged = 0, set[Cell]()
        for entry in run.log or ():
            numbers = run.threads_of(entry).tolist()
            if isinstance(entry, Shuffle):
                sources = (threads[number] for number in run.threads_of(entry._replace(slots=entry.sources)))
                taken = [(threads[n], source, source.chain) for n, source in zip(numbers, sources, strict=True)]
            elif entry.kind != "read":
                for number, cell in _cells(entry, numbers, size):
                    senders[cell] = threads[number], threads[number].chain
                    staged.update([cell] * (entry.space == "shared"))
                continue
            else:
                taken = [(threads[n], *senders[cell]) for n, cell in _cells(entry, numbers, size) if cell in senders]
                if entry.space == "shared":
                    through_shared += sum(thread is not sender for thread, sender, _ in taken)
                elif not taken:
                    _start_again(threads, numbers, size)
            for thread, sender, senders_chain in taken:
                if thread is not sender:
                    thread.take(sender, senders_chain)
                    chain = max(chain, thread.chain)
        # Threads that put many values each into shared memory may each take as many out, before they cooperate.
        longest = max(longest, chain - max(len(staged) // len(threads) - 2, 0))
        senders = {cell: sender for cell, sender in senders.items() if cell not in staged}
    return Handovers(longest, through_shared)


def _cells(access: Access, numbers: list[int], block_size: int) -> Iterator[tuple[int, Cell]]:
    words = ((access.offsets + access.start) // WORD).tolist()
    parts = range(1 if access.request.length == 1 else max(access.width // WORD, 1))
    for number, word in zip(numbers, words, strict=True):
        block = number // block_size if access.space == "shared" else -1
        yield from ((number, (access.base, block, word + part)) for part in parts)


def _start_again(threads: list[ThreadChain], loading: list[int], block_size: int) -> None:
    blocks, counts = np.unique(np.array(loading) // block_size, return_counts=True)
    for block in blocks[counts > 1].tolist():
        for thread in threads[block * block_size : (block + 1) * block_size]:
            thread.start_again()
