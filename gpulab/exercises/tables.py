"""Finds the exercises: the table EXERCISES of each *.exercises.py, the course's and an instructor's alike."""

import runpy
import sys
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gpusim.errors import UserError

from ..core import course_folder
from .budgets import MEASURES
from .kinds import Exercise

_running = threading.Lock()  # runpy borrows sys.argv and sys.modules


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.exercises.py"))


def _read(paths: Iterable[Path]) -> dict[str, Exercise]:
    found: dict[str, Exercise] = {}
    for path in paths:
        try:
            with _running:
                table = runpy.run_path(str(path)).get("EXERCISES")
        except Exception as error:
            raise UserError(f"{path.name} raised {type(error).__name__}: {error}") from error
        if not isinstance(table, dict) or not all(isinstance(n, str) and hasattr(e, "judge") for n, e in table.items()):
            raise UserError(f"{path.name} must define EXERCISES, a dict of names to exercises, such as ArrayExercise.")
        if clashes := table.keys() & found.keys():
            raise UserError(f"{path.name} defines {min(clashes)!r}, which is another exercise's name.")
        for name, exercise in table.items():
            named = {budget.counter for budget in getattr(exercise, "budgets", ()) if not budget.measure}
            if unknown := named - MEASURES:
                raise UserError(f"In {path.name}, {name!r} has a budget on {min(unknown)!r}, which is no counter.")
        found |= table
    return found


@cache
def course_exercises() -> dict[str, Exercise]:
    """From the installation, since a learner's folder may hold a single notebook."""
    sys.path.insert(0, folder := str(course_folder() / "exercises"))  # they import what they have in common
    try:
        return _read(_files(Path(folder)))
    finally:
        sys.path.remove(folder)


def own_exercises(folder: Path | None) -> dict[str, Exercise]:
    return _read(_files(folder)) if folder else {}


def with_own(folder: Path | None) -> dict[str, Exercise]:
    """The course's exercises, and an instructor's from a folder. Theirs wins a name, which we may have taken later."""
    return course_exercises() | own_exercises(folder)


def known_with(names: list[str]) -> dict[str, Exercise]:
    """As `with_own` for this folder. A file that does not mention the names is not run, so it cannot get in the way."""
    if not course_exercises().keys() >= set(names):
        return with_own(Path.cwd())
    quoted = [f"{mark}{name}{mark}".encode() for name in names for mark in "\"'"]
    return course_exercises() | _read(p for p in _files(Path.cwd()) if any(text in p.read_bytes() for text in quoted))
