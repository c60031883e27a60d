"""The hub's settings, which are environment variables. An empty one counts as unset."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import HubError


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def words(name: str, default: str = "") -> list[str]:
    return text(name, default).replace(",", " ").split()


def is_yes(name: str) -> bool:
    return text(name).lower() in ("yes", "true", "1")


def number(name: str, default: float, least: float, most: float = 1e6) -> float:
    try:
        if least <= (value := float(text(name, str(default)))) <= most:
            return value
    except ValueError:
        pass
    raise HubError(f"{name} is {text(name)!r}. Give a number from {least:g} to {most:.0f}, with no unit.")


@contextmanager
def short_errors() -> Iterator[None]:
    """JupyterHub would bury the message under a traceback."""
    try:
        yield
    except HubError as error:
        raise SystemExit(f"The hub cannot start. {error}") from error
