"""Lets the checker see what an answer does besides launching its own kernels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_tally: ContextVar[Counter[str] | None] = ContextVar("tally", default=None)


def note(event: str, amount: int = 1) -> None:
    if (tally := _tally.get()) is not None:
        tally[event] += amount


@contextmanager
def counting() -> Iterator[Counter[str]]:
    token = _tally.set(tally := Counter[str]())
    try:
        yield tally
    finally:
        _tally.reset(token)
