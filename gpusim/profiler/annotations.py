"""NVTX's ranges and marks. The host takes no time here, so a range spans the work that was given inside it.

That is what Nsight Systems draws beside the GPU's rows, and calls the projection of a range.
"""

from collections import defaultdict
from collections.abc import Hashable, Sized
from dataclasses import dataclass

NONE_OPEN = -1


@dataclass
class Annotation:
    name: str
    depth: int  # its row, below those of the ranges that were open around it
    first: int  # the count of the pieces of work that came before it
    last: int | None  # and before its end, if it has ended
    is_mark: bool = False


class Annotations:
    def __init__(self, work: Sized) -> None:
        self._work, self.all = work, list[Annotation]()
        self._stacks = defaultdict[Hashable, list[int]](list)  # of each thread and domain
        self._open: dict[int, Annotation] = {}

    def mark(self, name: str) -> None:
        self.all.append(Annotation(name, 0, len(self._work), len(self._work), is_mark=True))

    def start(self, name: str) -> int:
        """Returns the range's number. It takes the highest row that is free."""
        taken = {each.depth for each in self._open.values()}
        self.all.append(Annotation(name, min(set(range(len(taken) + 1)) - taken), len(self._work), None))
        self._open[len(self.all)] = self.all[-1]
        return len(self.all)

    def end(self, number: int) -> None:
        if annotation := self._open.pop(number, None):
            annotation.last = len(self._work)

    def push(self, name: str, stack: Hashable) -> int:
        """Returns its level in the stack, as does the next."""
        self._stacks[stack].append(self.start(name))
        return len(self._stacks[stack]) - 1

    def pop(self, stack: Hashable) -> int:
        if not self._stacks[stack]:
            return NONE_OPEN
        self.end(self._stacks[stack].pop())
        return len(self._stacks[stack])
