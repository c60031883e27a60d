"""What %%gpu cells printed and drew on a real GPU. One JSON file a lesson; a cell is known by its source."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from ..core import course_folder

VERSION = 1


class Recording(NamedTuple):
    card: str
    outputs: list[dict[str, Any]]  # as in a notebook


def digest(cell: str) -> str:
    """Blank lines and trailing spaces do not change what a cell does."""
    lines = [line.rstrip() for line in cell.splitlines() if line.strip()]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def find(cell: str) -> Recording | None:
    for path in (*sorted(Path.cwd().glob("[!.]*.recordings.json")), *sorted(course_folder().glob("recordings/*.json"))):
        lesson = json.loads(path.read_text(encoding="utf-8"))
        if lesson["version"] == VERSION and digest(cell) in lesson["cells"]:
            return Recording(lesson["card"], lesson["cells"][digest(cell)])
    return None


def save(path: Path, card: str, date: str, outputs: dict[str, list[dict[str, Any]]]) -> None:
    """`outputs` maps the source of each cell to what it showed."""
    cells = {digest(cell): shown for cell, shown in outputs.items()}
    text = json.dumps({"version": VERSION, "card": card, "date": date, "cells": cells}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")
