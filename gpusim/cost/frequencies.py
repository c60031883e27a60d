"""How often each basic block of machine code runs, given how often each line of PTX did.

The assembler unrolls loops, moves instructions out of them, and turns short branches into guards. So each of its
instructions has a vote: "my copies run, in all, as often as my line of PTX". The answer is the one that follows
the code's own branches and goes least against the votes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ..heap import Array
from ..ptx import loops
from .machine_code import MachineCode

# The assembler seldom adds or drops the first kind, and often merges or moves what is of neither kind.
WEIGHTS = {r"LD[GS]|ST[GS]|ATOM|RED|BAR|SHFL|[FD](FMA|ADD|MUL)|HMMA|MUFU|CALL": 30.0, r"LOP|SHF|IMAD$|F|I2F": 6.0}
WEAK = 2.0
EXPANDED = ("div", "rem", "sqrt", "rcp", "wmma")  # into many instructions, of which most values need only some


class Frequencies:
    def __init__(self, code: MachineCode, ptx_names: dict[int, str]) -> None:
        copies: defaultdict[tuple[int, str, bool], Counter[int]] = defaultdict(Counter)
        for number, basic_block in enumerate(code.basic_blocks):
            for operation in basic_block.operations:
                op, *modifiers = ptx_names.get(operation.ptx_line, "").split(".")
                is_certain = operation.opcode == "CALL" and modifiers[-1:] in (["s64"], ["u64"])
                if op and (op not in EXPANDED or is_certain):
                    copies[operation.ptx_line, operation.name, operation.is_guarded][number] += 1
        votes = [(line, is_guarded, _weight(name), where) for (line, name, is_guarded), where in copies.items()]
        best = np.zeros(len(code.basic_blocks))
        for _, is_guarded, weight, where in votes:
            best[list(where)] = np.maximum(best[list(where)], weight * (not is_guarded))
        self.votes = [vote for vote in votes if vote[2] >= best[list(vote[3])].max()]
        self.basic_blocks = code.basic_blocks

    def _flows(self) -> Iterator[dict[int, float]]:
        """Sums of counts that cannot be above 0. Warps that divide take both ways, so none of them is an equation."""
        nests = sorted(loops(self.basic_blocks).items(), key=lambda loop: -len(loop[1]))
        before, callers = defaultdict[int, list[int]](list), defaultdict[int | None, list[int]](list)
        for number, basic_block in enumerate(self.basic_blocks):
            for successor in basic_block.successors:
                before[successor].append(number)
            callers[basic_block.callee].append(number)
            if not basic_block.may_end and number not in basic_block.successors:
                yield {number: 1} | dict.fromkeys(basic_block.successors, -1)

        def sources(earlier: int, number: int) -> list[int]:
            """A loop is left no more often than it is entered."""
            left = ((header, members) for header, members in nests if earlier in members and number not in members)
            header, members = next(left, (0, set()))
            return [source for source in before[header] if source not in members] if header else [earlier]

        for number in range(1, len(self.basic_blocks)):
            if number not in before[number]:
                ways_in = [source for earlier in before[number] for source in sources(earlier, number)]
                yield {number: 1} | dict.fromkeys(ways_in + callers[number], -1)
            if callers[number]:
                yield {number: -1} | dict.fromkeys(callers[number], 1)

    def of(self, line_counts: dict[int, float]) -> Array:
        from scipy.optimize import linprog
        from scipy.sparse import lil_array

        ballots: defaultdict[tuple[float, bool, frozenset], float] = defaultdict(float)
        for line, is_guarded, weight, where in self.votes:
            ballots[line_counts[line], is_guarded, frozenset(where.items())] += weight
        # The unknowns are the basic blocks' counts, and then how far each ballot is missed.
        count, rules = len(self.basic_blocks), [(terms, 0.0) for terms in self._flows()] + [({0: -1}, -1)]
        for miss, (wanted, is_guarded, places) in enumerate(ballots, count):
            rules.append(({miss: -1} | {number: -copies for number, copies in places}, -wanted))
            if not is_guarded:  # a guarded instruction is issued even when no lane wants it
                rules.append(({miss: -1} | dict(places), wanted))
        if not any(0 in basic_block.successors for basic_block in self.basic_blocks):
            rules.append(({0: 1}, 1))
        rows = lil_array((len(rules), count + len(ballots)))
        for row, (terms, _) in enumerate(rules):
            rows[row, list(terms)] = list(terms.values())
        lengths = (len(basic_block.operations) / 4 for basic_block in self.basic_blocks)  # of two ways, the shorter
        costs = [*lengths, *ballots.values()]
        return linprog(costs, rows, [limit for _, limit in rules]).x[:count]


def _weight(name: str) -> float:
    return next((weight for pattern, weight in WEIGHTS.items() if re.match(pattern, name)), WEAK)
