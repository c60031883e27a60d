"""The device's printf: a C format, and its arguments packed at their natural alignment."""

import re
from collections.abc import Callable
from typing import Any

from ..heap import Array

FIELD = re.compile(r"%([-+ #0]*(?:\*|\d*)(?:\.\d*)?)(hh?|ll?|z)?([diuoxXcspfFeEgGaA%])")
MAX_WIDTH = 1000


def c_string(data: Array) -> str:
    return data.tobytes().partition(b"\0")[0].decode(errors="replace")


def render(template: str, arguments: Array, string_at: Callable[[int], str]) -> str:
    position = 0

    def take(letter: str, size: int) -> Any:
        nonlocal position
        position = -(-position // size) * size + size
        return (
            arguments[position - size : position].view(f"{letter}{size}").item() if position <= arguments.size else None
        )

    def field(match: re.Match[str]) -> str:
        flags, length, kind = match.groups("")
        if kind == "%":
            return "%"
        if "*" in flags:
            flags = flags.replace("*", str(max(-MAX_WIDTH, min(take("i", 4) or 0, MAX_WIDTH))))
        size = 8 if kind in "spfFeEgGaA" or length in ("l", "ll", "z") else 4
        value = take("f" if kind in "fFeEgGaA" else "i" if kind in "di" else "u", size)
        if value is None:
            return f"<no argument for {match[0]}>"
        if kind in "aA":
            return value.hex()
        if kind == "p":
            return hex(value)
        return f"%{flags}{kind}" % (string_at(value) if kind == "s" else value % 256 if kind == "c" else value)

    return FIELD.sub(field, template)
