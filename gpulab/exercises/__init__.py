"""The checker, and the kinds of exercise. docs/classroom.md describes the names that instructors use."""

from .array_exercises import ArrayExercise
from .budgets import OVER_BUDGET, Budget, Outcome
from .checker import Verdict, check, describe, hint, is_function, judged, offered, verdicts
from .kinds import Answer, Described, Exercise, Failed, FaultyExercise, ValueExercise, blamed, exercises_own, values
from .observing import Observation
from .products import (
    ALL_STORED,
    factors,
    on_tensor_cores,
    product,
    product_of_any_shape,
    product_of_halves,
    product_with_b_transposed,
)
from .program_exercises import ProgramExercise, read_source, words
from .readable import Readable
from .snapshots import Snapshot, function_behind, names_read
from .tables import known_with, own_exercises, with_own
from .tolerance import expected_from

__all__ = [
    "ALL_STORED",
    "OVER_BUDGET",
    "Answer",
    "ArrayExercise",
    "Budget",
    "Described",
    "Exercise",
    "Failed",
    "FaultyExercise",
    "Observation",
    "Outcome",
    "ProgramExercise",
    "Readable",
    "Snapshot",
    "ValueExercise",
    "Verdict",
    "blamed",
    "check",
    "describe",
    "exercises_own",
    "expected_from",
    "factors",
    "function_behind",
    "hint",
    "is_function",
    "judged",
    "known_with",
    "names_read",
    "offered",
    "on_tensor_cores",
    "own_exercises",
    "product",
    "product_of_any_shape",
    "product_of_halves",
    "product_with_b_transposed",
    "read_source",
    "values",
    "verdicts",
    "with_own",
    "words",
]
