"""Taking the solutions out of a cell or a file."""

import re
from collections.abc import Sequence

# Looser than a marker, so that a mistyped one is an error and cannot leak its solution.
_MARKER = re.compile(r"(#+|//+)\s*(BEGIN|END) SOLUTION")
_STUBS = {"###": ("# YOUR CODE HERE", "raise NotImplementedError()"), "//": ("// YOUR CODE HERE",)}
_VALID = {f"{comment} {word} SOLUTION" for comment in _STUBS for word in ("BEGIN", "END")}
_TELLING_LENGTH = 12  # characters


def remove_solutions(source: str) -> str:
    """A cell's source with a stub in place of each solution. Raises ValueError on a bad marker."""
    kept: list[str] = []
    opened, closer = 0, ""  # the line of the open BEGIN marker, and the marker that will close it
    for number, line in enumerate(source.split("\n"), 1):
        text = line.strip()
        marker = _MARKER.search(text)
        if marker is None:
            if not opened:
                kept.append(line)
        elif text not in _VALID:
            raise ValueError(f"line {number}: a marker starts with ### or // and is alone on its line")
        elif opened:
            if text != closer:
                raise ValueError(f"line {number}: expected {closer!r} for line {opened}, not {text!r}")
            opened = 0
        elif marker[2] == "END":
            raise ValueError(f"line {number}: {text!r} has no BEGIN")
        else:
            opened, closer = number, text.replace("BEGIN", "END")
            indent = line[: line.index(text)]
            kept += [indent + stub for stub in _STUBS[marker[1]]]
    if opened:
        raise ValueError(f"line {opened}: the solution has no {closer!r}")
    return "\n".join(kept)


def solution_lines(sources: Sequence[str]) -> set[str]:
    """The lines that only the solutions have, and that are long enough to give something away."""
    given = " ".join(word for source in sources for word in remove_solutions(source).split())
    lines = {" ".join(line.split()) for source in sources for line in source.split("\n") if not _MARKER.search(line)}
    return {line for line in lines if len(line) >= _TELLING_LENGTH and line not in given}


def without_written_answers(prose: str) -> str:
    """The same for a Markdown cell. There a marker may be written in any style, and a sentence may speak of one."""
    parts = re.split(r"(?im)^[^\w`\n]*(BEGIN|END) SOLUTION[^\w`\n]*$", prose)
    if [word.upper() for word in parts[1::2]] != ["BEGIN", "END"] * (len(parts) // 4):
        raise ValueError("each BEGIN SOLUTION needs an END SOLUTION after it, alone on its line")
    return "YOUR ANSWER HERE".join(parts[::4])
