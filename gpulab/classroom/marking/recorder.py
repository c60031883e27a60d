"""In the student's process: calls an answer, and records what it does. Nothing here decides a mark."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core import counting, running_shell
from ...exercises import Answer, ArrayExercise, Exercise, Verdict, _waiting, is_function, judged, with_own
from .encoding import encode, encode_error, signature
from .tape import Builds, Tape

_exercises: dict[str, Exercise] = {}
_offered: dict[str, Any] = {}


def prepare(extra: str | None) -> None:
    """Make the notebook's checks and pictures cost nothing, and its `exit()` and `!pip install` do nothing."""
    import gpulab

    Picture = __import__("gpulab.plots.canvas").plots.canvas.Picture

    def offer(name: str, answer: Any) -> Verdict:
        _offered[name] = answer
        return Verdict(name, "not checked", "")

    _exercises.update(with_own(Path(extra) if extra else None))
    gpulab.check = offer
    Picture.shown = lambda picture: picture
    shell = running_shell()
    shell.system = shell.ask_exit = lambda *arguments: None


def save(name: str, usual: str, seed: int, path: str, latest: bool) -> None:
    """Record the answer that the check was given, or else the function with the lesson's `usual` name.

    With `latest`, a function that has been defined again since its check is taken as it now stands.
    """
    namespace = running_shell().user_ns
    answer = _offered.get(name, namespace.get(usual))
    if latest:
        answer = namespace.get(getattr(answer, "__name__", ""), answer)
    if name in _offered or answer is not None:
        Path(path).write_text(json.dumps(record(_exercises[name], answer, seed)), encoding="utf-8")


def record(exercise: Exercise, answer: Any, seed: int) -> dict[str, Any] | None:
    if not is_function(answer):
        return None
    if isinstance(exercise, ArrayExercise):
        return _launches(exercise, answer, seed)
    return _values(exercise, answer, seed)


def _launches(exercise: ArrayExercise, answer: Answer, seed: int) -> dict[str, Any]:
    builds, calls = Builds(), dict[str, Any]()
    for shape in (*exercise.shapes, *exercise.large):
        inputs = exercise.inputs(np.random.default_rng(seed), *shape)
        arguments = exercise._arguments(inputs, exercise._expected(inputs))
        tape, call = Tape(arguments, builds), calls.setdefault(signature(arguments), {})
        try:
            with tape.running(), counting() as events, _waiting(tape):
                returned = answer(*arguments)
            call["returned"] = tape.encode(returned) if exercise.on_host else None
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            call["error"] = encode_error(error)
            break
        finally:
            tape.put_back()
        call.update(steps=tape.steps, course_kernels=events["course_kernels"])
    return {"builds": builds.listed, "calls": calls}


def _values(exercise: Exercise, answer: Answer, seed: int) -> dict[str, Any]:
    """The exercise asks its own questions, as it will again in the grader with the same seed."""
    calls: list[dict[str, Any]] = []

    def watched(*arguments: Any) -> Any:
        used: list[int] = []  # which of its arguments the answer called, in order
        call: dict[str, Any] = {"used": used}
        calls.append(call)

        def spy(position: int) -> Any:
            def noted() -> Any:
                used.append(position)
                return arguments[position]()

            return noted

        try:
            returned = answer(*(spy(n) if callable(x) else x for n, x in enumerate(arguments)))
        except (Exception, SystemExit) as error:
            call["error"] = encode_error(error)
            raise
        call["returned"] = encode(returned)
        return returned

    with suppress(OverflowError):
        _, failure = judged("", exercise, watched, np.random.default_rng(seed))
        if failure and isinstance(failure.__cause__, MemoryError):
            raise failure.__cause__
    return {"calls": calls}
