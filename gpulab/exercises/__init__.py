"""The checker, and the kinds of exercise. docs/classroom.md describes the four names that instructors use."""

from .checker import Verdict, check, describe, hint, is_function, judged, statuses
from .kinds import Answer, Described, Exercise, Failed, ValueExercise, blamed, values
from .launching import ArrayExercise, Budget, _waiting
from .tables import known_with, own_exercises, with_own

__all__ = [
    "Answer",
    "ArrayExercise",
    "Budget",
    "Described",
    "Exercise",
    "Failed",
    "ValueExercise",
    "Verdict",
    "_waiting",
    "blamed",
    "check",
    "describe",
    "hint",
    "is_function",
    "judged",
    "known_with",
    "own_exercises",
    "statuses",
    "values",
    "with_own",
]
