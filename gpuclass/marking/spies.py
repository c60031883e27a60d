"""Notes what an answer does with the functions and modules that it is given, so that the judge can repeat it."""

from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from .command_log import decode, encode

PLAIN = (type(None), bool, int, float, str)
WITH = ("__enter__", "__exit__")


class Uses:
    """Each argument has a number, and so has the result of each use: a call, or a look at a public attribute."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._things, self.log = list(arguments), list[Any]()

    def spies(self) -> list[Any]:
        return [
            _Spy(self, n) if callable(x) or isinstance(x, SimpleNamespace) else x for n, x in enumerate(self._things)
        ]

    def _do(self, number: int, name: str, given: list[Any], named: dict[str, Any]) -> Any:
        def thing(data: Any) -> Any:
            return decode(data, lambda spy: self._things[spy["spy"]])

        self._things.append(None)  # which stays, if it raises
        if (
            name.startswith("_") and name not in WITH
        ):  # the log is the student's, and such names lead out of the exercise
            raise AttributeError(name)
        used, options = self._things[number], {key: thing(value) for key, value in named.items()}
        self._things[-1] = getattr(used, name) if name else used(*thing(given), **options)
        return self._things[-1]

    def use(self, number: int, name: str, given: Sequence[Any], named: dict[str, Any]) -> Any:
        def data(value: Any) -> Any:
            return encode(value, lambda item: {"spy": vars(item)["_number"]} if isinstance(item, _Spy) else None)

        self.log.append(entry := (number, name, data(list(given)), {key: data(value) for key, value in named.items()}))
        result = self._do(*entry)
        return (
            _Spy(self, len(self._things) - 1)
            if (name or _is_the_exercises(result)) and not isinstance(result, PLAIN)
            else result
        )

    def repeat(self, log: list[Any]) -> None:
        for entry in log:
            with suppress(Exception):  # the answer was given this error too, and went on
                self._do(*entry)


def _is_the_exercises(value: Any) -> bool:
    """As numbers, lists and arrays are not."""
    return type(value).__module__.partition(".")[0] not in ("builtins", "numpy")


class _Spy:
    def __init__(self, uses: Uses, number: int) -> None:
        self._uses, self._number = uses, number

    def __getattr__(self, name: str) -> Any:
        return self._uses.use(self._number, name, (), {})

    def __call__(self, *given: Any, **named: Any) -> Any:
        return self._uses.use(self._number, "", given, named)

    def __enter__(self) -> Any:
        return self.__getattr__("__enter__")()

    def __exit__(self, *error: object) -> None:
        self.__getattr__("__exit__")(None, None, None)
