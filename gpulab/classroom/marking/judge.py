"""Marks one attempt, in a process that runs none of the student's Python."""

import json
import multiprocessing
from base64 import b64encode
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from ... import plots
from ...core import MAX_TAPE_BYTES
from ...exercises import Failed, FaultyExercise, judged, with_own
from .limits import confine
from .marks import CRASHED, NO_MEMORY, TIMEOUT, Mark, Settings, not_graded
from .replay import replayed

PATIENCE = 5  # times a cell's limit: simulating is slower than taping

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__])


def mark(name: str, path: Path, seed: int | None, settings: Settings) -> Mark:
    """`path` is a tape made with `seed`; or, with no seed, a file that is itself the answer."""
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_send_mark, args=(sender, name, path, seed, settings))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(PATIENCE * settings.seconds) else Mark(TIMEOUT)
    except EOFError:
        return not_graded("the checker was stopped")
    finally:
        process.join(1)  # so that it can tidy up
        process.kill()
        process.join()


def _send_mark(sender: Connection, name: str, path: Path, seed: int | None, settings: Settings) -> None:
    confine(settings.gibibytes)
    try:
        result = _mark(name, path, seed, settings)
    except MemoryError:
        result = Mark(NO_MEMORY)
    except FaultyExercise as fault:
        result = not_graded(fault)
    except Exception as error:
        result = not_graded(f"the checker raised {type(error).__name__}: {error}")
    sender.send(result)


def _mark(name: str, path: Path, seed: int | None, settings: Settings) -> Mark:
    exercise, answer = with_own(settings.own_folder)[name], object()
    try:
        with path.open("rb") as file:
            exercise, answer = (
                replayed(exercise, json.loads(file.read(MAX_TAPE_BYTES)), seed) if seed else (exercise, path)
            )
    except (ValueError, LookupError, TypeError, RecursionError):
        return Mark(CRASHED, "The record of what your answer does is damaged, or larger than 256 MiB.")
    verdict, failure = judged(name, exercise, answer, np.random.default_rng(seed))
    if verdict.status == "not checked":
        return not_graded(verdict.message)
    message = verdict.message.replace(f"{path.parent}/", "")[:20_000]
    return Mark(verdict.status, message, *((failure.mistake[:200], _pictures(failure)) if failure else ()))


def _pictures(failure: Failed) -> list[str]:
    pictures = []
    if failure.comparison is not None and failure.comparison.wrong.size > 1:
        pictures.append(plots.errors(failure.comparison))
    if failure.trace:
        with suppress(ValueError):  # an answer may have no kernel
            pictures.append(plots.costs(failure.trace))
    return [b64encode(picture.png()).decode() for picture in pictures]
