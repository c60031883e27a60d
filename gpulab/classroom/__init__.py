"""Handing the lessons out, following a learner's progress, and marking a class."""

from .handout import write_whole
from .marking import grade
from .solved import progress
from .starting import start
from .tables import as_csv

__all__ = ["as_csv", "grade", "progress", "start", "write_whole"]
