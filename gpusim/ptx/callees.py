"""What a call can reach, and which functions can thereby reach themselves."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ..findings import Unsupported
from .syntax import Function, Instruction, Module, Register, Variable, each


class CallSite(NamedTuple):
    """Its results and arguments are the names of variables."""

    results: tuple[str, ...]
    target: str | Register
    arguments: tuple[str, ...]

    @classmethod
    def of(cls, instruction: Instruction) -> "CallSite":
        operands = list(instruction.operands)
        results = operands.pop(0) if operands and isinstance(operands[0], tuple) else ()
        if not operands:
            raise Unsupported
        return cls(results, operands[0], each(operands[1]) if len(operands) > 1 else ())


class CallGraph:
    def __init__(self, module: Module) -> None:
        self._functions = module.functions
        self._reach = cache(self._search)
        self._callees = cache(self._called_by)

    def candidates(self, call: CallSite, variables: Mapping[str, Variable]) -> list[str]:
        """For a call through a pointer: each function that takes and gives values of the same sizes."""
        if not variables.keys() >= {*call.results, *call.arguments}:
            raise Unsupported
        sizes = [[variables[name].size for name in names] for names in (call.results, call.arguments)]
        return [name for name, callee in self._functions.items() if not callee.is_kernel and sizes == _sizes(callee)]

    def cycle_of(self, name: str) -> tuple[str, ...]:
        """The functions that it can call, and that can call it. There are none unless it is recursive."""
        return tuple(sorted(other for other in self._reach(name) if name in self._reach(other)))

    def _called_by(self, name: str) -> set[str]:
        function, found = self._functions[name], set[str]()
        variables = {variable.name: variable for variable in function.variables}
        for call in (CallSite.of(instruction) for instruction in function.body if instruction.op == "call"):
            found.update([call.target] if isinstance(call.target, str) else self.candidates(call, variables))
        return found & self._functions.keys()

    def _search(self, name: str) -> set[str]:
        found, frontier = set[str](), {name} & self._functions.keys()
        while frontier := set().union(*map(self._callees, frontier)) - found:
            found |= frontier
        return found


def _sizes(function: Function) -> list[list[int | None]]:
    return [[variable.size for variable in variables] for variables in (function.results, function.parameters)]
