"""The checker, and the kinds of exercise. docs/classroom.md describes the names that instructors use."""

from .array_exercises import ArrayExercise
from .budgets import OVER_BUDGET, Budget, Outcome
from .checker import Verdict, check, describe, hint, is_function, judged, verdicts
from .kinds import Answer, Exercise, Failed, FaultyExercise, ValueExercise, blamed, exercises_own, values
from .observing import Observation
from .program_exercises import ProgramExercise, read_source, words
from .readable import Readable
from .snapshots import Snapshot, function_behind
from .tables import known_with, own_exercises, with_own
from .tolerance import expected_from
