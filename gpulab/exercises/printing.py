"""Collects what an answer prints, and leaves alone what other threads do."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_collector: ContextVar[io.StringIO | None] = ContextVar("collector", default=None)
_changing = threading.Lock()


class _Switch:
    """A shim for sys.stdout while any thread is collecting."""

    def __init__(self, usual: Any) -> None:
        self.usual, self.users = usual, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(_collector.get() or self.usual, name)


@contextmanager
def collecting_prints() -> Iterator[io.StringIO]:
    with _changing:
        current: Any = sys.stdout
        switch = current if isinstance(current, _Switch) else _Switch(current)
        sys.stdout, switch.users = switch, switch.users + 1
    token = _collector.set(printed := io.StringIO())
    try:
        yield printed
    finally:
        _collector.reset(token)
        with _changing:
            switch.users -= 1
            if not switch.users and sys.stdout is switch:
                sys.stdout = switch.usual
