"""The names that the source gave to what the linker has renamed."""

import re
import zlib

FUNCTIONS_START = 2**42


def source_name(symbol: str) -> tuple[str, bool]:
    """`add` from `_Z3addPf`, and `ns::add` from `_ZN2ns3addEPf`; and whether that is an instance of a template."""
    if not symbol.startswith("_Z"):
        return symbol, False
    rest, parts = re.sub(r"^_ZN?K?", "", symbol), list[str]()
    while (size := re.match(r"L?(\d+)", rest)) and (not parts or symbol.startswith("_ZN")):
        end = size.end() + int(size[1])
        parts.append(rest[size.end() : end])
        rest = rest[end:]
    return "::".join(p for p in parts if not p.startswith(("_GLOBAL__N", "_INTERNAL"))), rest.startswith("I")


def function_address(symbol: str) -> int:
    """The same in every kernel, since one may call what another has stored. It lies in no array."""
    return FUNCTIONS_START + 16 * zlib.crc32(symbol.encode())
