"""Marks one attempt, in a process that runs none of the student's Python."""

import json
import multiprocessing
import re
import subprocess
import tempfile
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from gpulab import plots
from gpulab.exercises import Failed, FaultyExercise, judged, with_own

from .confinement import PROGRAMS_MEMORY, READ, Confinement
from .encoding import MAX_TAPE_BYTES
from .marks import CRASHED, NO_MEMORY, TIMEOUT, Mark, not_graded
from .replay import replayed

PATIENCE = 5  # times a cell's limit: simulating is slower than taping
# How a check says that a compiler or a program ran out of time or of memory.
CUT_SHORT = re.compile(r"did not finish|stopped after \d+ seconds|exit status 137|Killed|out of memory|cannot allocate")


def mark(name: str, path: Path, seed: int | None, folder: Path, confinement: Confinement) -> Mark:
    """`path` is a tape made with `seed`; or, with no seed, a file that is itself the answer. It lies in `folder`."""

    def send_mark(sender: Connection, home: Path) -> None:
        confinement.move_to(home)
        confinement.enter([home], (folder, READ), PROGRAMS_MEMORY)
        _in_every_child(lambda: confinement.restrict([home], (folder, READ)))
        sender.send_bytes(json.dumps(asdict(_mark_or_why_not(name, path, seed, confinement.own_folder))).encode())

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_mark, args=(sender, Path(tempfile.mkdtemp())))
    process.start()
    sender.close()
    try:
        is_in_time = receiver.poll(PATIENCE * confinement.settings.seconds)
        return Mark(**json.loads(receiver.recv_bytes())) if is_in_time else Mark(TIMEOUT)
    except EOFError:
        return not_graded("the checker was stopped")
    finally:
        process.kill()
        process.join()


def _in_every_child(confine: Callable[[], None]) -> None:
    """So that a student's program cannot touch its judge. An exercise may start one in any way, so it is done here."""

    class Confined(subprocess.Popen):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            own = options.get("preexec_fn") or (lambda: None)
            options["preexec_fn"] = lambda: [step() for step in (confine, own)]
            super().__init__(*arguments, **options)

    subprocess.Popen = Confined  # type: ignore[misc]


def _mark_or_why_not(name: str, path: Path, seed: int | None, own_folder: Path | None) -> Mark:
    try:
        return _mark(name, path, seed, own_folder)
    except MemoryError:
        return Mark(NO_MEMORY)
    except FaultyExercise as fault:
        return not_graded(fault)
    except Exception as error:
        return not_graded(f"the checker raised {type(error).__name__}: {error}")


def _mark(name: str, path: Path, seed: int | None, own_folder: Path | None) -> Mark:
    exercise, answer = with_own(own_folder)[name], object()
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
    if not failure:
        return Mark(verdict.status, message)
    is_cut_short = isinstance(failure.__cause__, MemoryError) or (
        not failure.findings and bool(CUT_SHORT.search(message))
    )
    return Mark(verdict.status, message, failure.mistake[:200], _pictures(failure), is_cut_short=is_cut_short)


def _pictures(failure: Failed) -> list[str]:
    pictures = []
    if failure.comparison is not None and failure.comparison.wrong.size > 1:
        pictures.append(plots.errors(failure.comparison))
    if failure.trace:
        with suppress(ValueError):  # an answer may have no kernel
            pictures.append(plots.costs(failure.trace))
    return [b64encode(picture.png()).decode() for picture in pictures]
