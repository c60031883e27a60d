"""In the grader: makes a tape into an answer again, which the ordinary checker can judge."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpulab.exercises import Answer, ArrayExercise, Exercise, FaultyExercise

from .encoding import decode
from .player import Player
from .tapes import raise_its_error, signature

ON_HOST = "Return what .get() gives, as it is: marking does not replay what NumPy computes on the host."
NOT_TAPED: dict[str, Any] = {"error": ["raised", "RuntimeError: It failed before, or differs from run to run."]}


def replayed(exercise: Exercise, tape: Any, seed: int) -> tuple[Exercise, Answer | None]:
    """The exercise and the answer to judge, with a generator of that `seed`."""
    if tape is None:
        return exercise, None
    if "fault" in tape:
        raise FaultyExercise(tape["fault"])
    if not isinstance(exercise, ArrayExercise):
        return exercise, _values(tape)
    secret = np.random.default_rng()

    def inputs(rng: np.random.Generator, *shape: int) -> list[Any]:
        """The numbers that the answer was taped with, and arrays that its process never saw."""
        seen, fresh = exercise.inputs(np.random.default_rng(seed), *shape), exercise.inputs(secret, *shape)
        return [new if isinstance(new, np.ndarray) else old for old, new in zip(seen, fresh, strict=True)]

    when_wrong = f"{exercise.when_wrong} {ON_HOST if exercise.on_host else ''}".strip()
    return replace(exercise, inputs=inputs, when_wrong=when_wrong), _launches(tape)


def _values(tape: Any) -> Answer:
    calls = iter(tape["calls"])

    def answer(*arguments: Any) -> Any:
        raise_its_error(call := next(calls, NOT_TAPED))
        for position in call["used"]:
            arguments[position]()
        return decode(call["returned"])

    return answer


def _launches(tape: Any) -> Answer:
    player = Player(tape["builds"])

    def answer(*arguments: Any) -> Any:
        raise_its_error(call := tape["calls"].get(signature(arguments), NOT_TAPED))
        return player.play(call, arguments)

    return answer
