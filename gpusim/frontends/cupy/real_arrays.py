"""Lets listeners hear of the copies and fills of CuPy's own arrays, on a GPU."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import wrapt

from ...array_kinds import is_pinned
from ...device import Copy, announce, listeners


@cache
def announce_cupys_copies() -> None:
    import cupy

    for method in ("get", "set", "fill"):
        wrapt.wrap_function_wrapper(cupy.ndarray, method, partial(_announced, method))


def _announced(method: str, usual: Callable[..., Any], array: Any, arguments: tuple, named: dict[str, Any]) -> Any:
    if not listeners():
        return usual(*arguments, **named)
    given = next(iter((*arguments, *named.values())), None)
    copy = Copy(None, array) if method == "get" else Copy(array, given, method == "fill", is_pinned(given))

    def do() -> None:
        values = usual(*arguments, **named)
        if method == "get":
            copy.target, copy.is_pinned = values, is_pinned(values)

    announce("on_copy", copy, do)
    return copy.target if method == "get" else None
