"""Which parameters and variables each pointer can come from, whatever path a thread takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .stack import HOLDS
from .syntax import Address, Instruction, Register, registers_in, symbols_in


class PointerSource(NamedTuple):
    """The address of a variable or a parameter; or, with an offset, the pointer that a parameter holds there."""

    name: str
    offset: int = -1


PointerSources = frozenset[PointerSource]
FROM_MEMORY = PointerSource("")  # a pointer that was loaded, and so may be any
NOT_POINTERS = {"setp", "set", "testp", "mul", "mul24", "shl", "div", "rem"}  # their results are truths or distances


class Pointers:
    def __init__(self, code: Sequence[Instruction], parameters: set[str]) -> None:
        self._code, self._parameters = code, parameters
        self._sources: defaultdict[Register | str, set[PointerSource]] = defaultdict(set)
        feeds: defaultdict[Register | str, list[Register | str]] = defaultdict(list)
        for instruction in code:
            for giver, taker in self._flows(instruction):
                if isinstance(giver, PointerSource):
                    self._sources[taker].add(giver)
                else:
                    feeds[giver].append(taker)
        pending = list(self._sources)
        while pending:
            given = self._sources[giver := pending.pop()]
            for taker in feeds[giver]:
                if not given <= self._sources[taker]:
                    self._sources[taker] |= given
                    pending.append(taker)

    def _flows(self, instruction: Instruction) -> Iterator[tuple[PointerSource | Register | str, Register | str]]:
        """What gives to what. The arguments of calls pass through variables, each of which stands for its value."""
        op, operands, written, read = instruction.op, instruction.operands, instruction.written, instruction.read
        place = next((operand for operand in operands if isinstance(operand, Address)), None)
        passing = place.base if place and "param" in instruction.modifiers and isinstance(place.base, str) else None
        passing = passing or next((word for word in instruction.modifiers if word.startswith(HOLDS)), None)
        if place and passing in self._parameters:
            for position, register in enumerate(written):
                offset = place.offset + position * register.dtype.itemsize
                yield PointerSource(place.base, offset - offset % 8), register
        elif passing:
            yield from ((passing, register) for register in written)
            yield from ((register, passing) for register in registers_in(operands[1:]) if not written)
        elif place:
            yield from ((FROM_MEMORY, register) for register in written if register.dtype.itemsize == 8)
        elif op not in NOT_POINTERS:
            givers: list[Any] = registers_in(operands[3:]) if op == "mad" else list(read)
            givers += map(PointerSource, symbols_in(operands[1:]))
            givers += [FROM_MEMORY] * (op == "mov" and any(isinstance(operand, tuple) for operand in operands[1:]))
            yield from ((giver, register) for register in written for giver in givers)

    def sources(self, operand: Any) -> PointerSources:
        found = set(map(PointerSource, symbols_in(operand)))
        return frozenset(found.union(*(self._sources[register] for register in registers_in(operand))))

    def read_only(self) -> set[str]:
        """The parameters that nothing is stored through, and that are not stored, or passed on, themselves."""
        reached: set[PointerSource] = set()
        for instruction in self._code:
            if instruction.op in ("st", "atom", "red") or "store" in instruction.modifiers:
                reached |= self.sources(instruction.operands[instruction.op == "atom" :])
        return self._parameters - {source.name for source in reached}
