"""Handing the lessons out, following a learner's progress, a class's logins, and marking."""

from .logins import issue_logins
from .marking import Batch, Edits, grade, validate
from .roster import read_roster
from .solved import progress
from .starting import start

__all__ = ["Batch", "Edits", "grade", "issue_logins", "progress", "read_roster", "start", "validate"]
