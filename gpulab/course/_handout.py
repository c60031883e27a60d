"""The learner's copy of the lessons: no solutions and no outputs."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import nbformat

from ._lessons import programs

# Looser than a marker, so that a mistyped one is an error and cannot leak its solution.
_MARKER = re.compile(r"(#+|//+)\s*(BEGIN|END) SOLUTION")
_STUBS = {"###": ("# YOUR CODE HERE", "raise NotImplementedError()"), "//": ("// YOUR CODE HERE",)}
_VALID = {f"{comment} {word} SOLUTION" for comment in _STUBS for word in ("BEGIN", "END")}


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


def learner_copy(lesson: Path) -> nbformat.NotebookNode:
    """The lesson as a learner first sees it."""
    try:
        notebook = nbformat.read(lesson, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise RuntimeError(f"Cannot read {lesson} as a notebook: {error}") from error
    notebook.metadata["gpulab"] = {"version": 1}
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type != "code":
            continue
        try:
            cell.source = remove_solutions(cell.source)
        except ValueError as error:
            raise RuntimeError(f"{lesson.name}, cell {number}, {error}.") from error
        cell.outputs, cell.execution_count = [], None
        cell.metadata.pop("execution", None)  # the recorded run's timestamps
    return notebook


def _text_for_learner(source: Path) -> str:
    if source.suffix == ".ipynb":
        return nbformat.writes(learner_copy(source)) + "\n"
    try:
        return remove_solutions(source.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise RuntimeError(f"{source.name}, {error}.") from error


def hand_out(lessons: Sequence[Path], folder: Path) -> list[Path]:
    """Write a learner's copy of each lesson and program that `folder` lacks, and return the new lessons."""
    origin = lessons[0].parent
    places = {folder / source.relative_to(origin): source for source in (*lessons, *programs(origin))}
    # Convert everything first, so that a bad lesson leaves nothing behind.
    copies = {path: _text_for_learner(source) for path, source in places.items() if not os.path.lexists(path)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_whole(path, text)
    except FileExistsError as error:
        raise RuntimeError(f"{error.filename} exists and is not a folder. Choose another name.") from error
    except OSError as error:
        raise RuntimeError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    return [path for path in copies if path.suffix == ".ipynb"]


def _write_whole(path: Path, text: str) -> None:
    # The next run would take a half-written lesson for the learner's work, and keep it.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
