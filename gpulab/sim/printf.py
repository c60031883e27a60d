"""The device's printf: a C format, and its arguments packed at their natural alignment."""

import re
from collections.abc import Callable

from .floats import Array

FIELD = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(hh?|ll?|z)?([diuoxXcspfFeEgGaA%])")


def c_string(data: Array) -> str:
    return data.tobytes().partition(b"\0")[0].decode(errors="replace")


def render(template: str, arguments: Array, string_at: Callable[[int], str]) -> str:
    position = 0

    def field(match: re.Match[str]) -> str:
        nonlocal position
        flags, length, kind = match.groups("")
        if kind == "%":
            return "%"
        size = 8 if kind in "spfFeEgGaA" or length in ("l", "ll", "z") else 4
        position = -(-position // size) * size + size
        if position > arguments.size:
            return f"<no argument for {match[0]}>"
        letter = "f" if kind in "fFeEgGaA" else "i" if kind in "di" else "u"
        value = arguments[position - size : position].view(f"{letter}{size}").item()
        if kind in "aA":
            return value.hex()
        if kind == "p":
            return hex(value)
        return f"%{flags}{kind}" % (string_at(value) if kind == "s" else value % 256 if kind == "c" else value)

    return FIELD.sub(field, template)
