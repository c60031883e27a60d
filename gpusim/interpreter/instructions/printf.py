"""The device's printf: a C format, and its arguments packed at their natural alignment.

As with a real driver, the host's C library writes each field.
"""

import ctypes
import re
from collections.abc import Callable
from typing import Any

from ...heap import Array

FIELD = re.compile(rb"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*|)(hh?|ll?|[zjt]|)([diuoxXcspfFeEgGaA%])")
MAX_WIDTH = 1000
FLOATS = b"fFeEgGaA"


def c_string(data: Array) -> bytes:
    return data.tobytes().partition(b"\0")[0]


def count_of_values(template: bytes) -> int:
    return sum(field[0].count(b"*") + (field[5] != b"%") for field in FIELD.finditer(template))


def unknown_to_gpus(template: bytes) -> str | None:
    """A field that C has, and at which a GPU loses its place among the values."""
    unknown = (f for f in FIELD.finditer(template) if f[3] == b".*" or f[4] in (b"hh", b"z", b"j", b"t"))
    return next((field[0].decode() for field in unknown), None)


def render(template: bytes, arguments: Array, string_at: Callable[[int], bytes]) -> str:
    position = 0

    def take(letter: str, size: int) -> Any:
        nonlocal position
        position = -(-position // size) * size + size
        return (
            arguments[position - size : position].view(f"{letter}{size}").item() if position <= arguments.size else None
        )

    def number(text: bytes) -> int:
        return max(-MAX_WIDTH, min((take("i", 4) or 0) if text == b"*" else int(text or 0), MAX_WIDTH))

    def field(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, kind = match.groups()
        if kind == b"%":
            return kind
        sizes = number(width), number(precision[1:]) if precision else -1
        is_wide = kind in b"sp" or length not in (b"", b"h", b"hh")
        if (value := take("f", 8) if kind in FLOATS else take("u", 8 if is_wide else 4)) is None:
            return b"<no argument for %s>" % match[0]
        if kind == b"s":
            length, value = b"", string_at(value) if value else b"(null)"
        elif kind in FLOATS:
            length, value = b"", ctypes.c_double(value)
        elif is_wide:
            length, value = b"" if kind in b"cp" else b"ll", ctypes.c_uint64(value)
        text = ctypes.create_string_buffer(2 * MAX_WIDTH + (len(value) if kind == b"s" else 0))
        spelt = b"%" + flags + b"*.*" + length + kind
        count = ctypes.pythonapi.PyOS_snprintf(text, ctypes.c_size_t(len(text)), spelt, *sizes, value)
        return text.raw[:count]

    return FIELD.sub(field, template).decode(errors="replace")
