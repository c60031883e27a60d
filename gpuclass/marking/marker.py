"""Marks submissions, each in a process of its own, and keeps each one's marks as soon as they are known."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from gpulab.core import course_folder
from gpusim.errors import UserError
from gpusim.host import PACKAGES

from ..contents import Lesson, read_course
from ..lessons import is_own
from .confinement import ENVIRONMENT
from .holdings import Holdings, digest
from .marks import NOT_GRADED, Found, Settings, marks_from, refused, score
from .record import Attempt
from .submission import Refused, Submission, copy_to
from .warden import remove


def edition_of(lesson: Lesson) -> str:
    """A digest of what the marks of an instructor's lesson depend on."""
    texts = (path.read_bytes() for path in sorted(lesson.path.parent.glob("*.exercises.py")))
    defining = [text for text in texts if any(name.encode() in text for name in lesson.answers)]
    return digest(lesson.answers, defining) if is_own(lesson.path) else ""


def _rules(chosen: Sequence[Lesson], settings: Settings) -> str:
    """A digest of all that a mark depends on, besides the submission."""
    own = settings.own_folder.glob("*.exercises.py") if settings.own_folder else ()
    exercises = (path for path in course_folder().glob("exercises/**/*") if path.is_file())
    ours = (path for package in PACKAGES for path in package.rglob("*.py"))
    code = [path.read_bytes() for paths in (ours, exercises, own) for path in sorted(paths)]
    limits = settings.seconds, settings.gibibytes, settings.is_confined
    return digest(code, [lesson.solved for lesson in chosen], settings.lessons, limits)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    scratch = Path(tempfile.mkdtemp(prefix="gpulab-"))
    try:
        yield scratch
    finally:
        remove(scratch)


class Interrupted(Exception):
    """What was found of a submission must not be kept, as its process was stopped."""


class Preview(NamedTuple):
    """What can be told of a submission before any of it is run."""

    digest: str | None
    work: dict[str, str]  # as an attempt has it
    is_new: bool  # to these rules, so that it must be marked


def attempt_with(files: str | None, attempts: Sequence[Attempt]) -> Attempt:
    """The one whose files have this digest, or else a new one."""
    return next((attempt for attempt in attempts if files and attempt.digest == files), Attempt(digest=files))


class Marker:
    def __init__(self, chosen: Sequence[Lesson], settings: Settings) -> None:
        self.settings, self.rules, self.course = settings, _rules(chosen, settings), read_course(settings.own_folder)
        self.editions = {lesson.path.stem: edition_of(lesson) for lesson in chosen}
        self.running: set[subprocess.Popen[bytes]] = set()
        self.interrupted = False

    def preview(self, submission: Submission, attempts: Sequence[Attempt]) -> Preview:
        with scratch_folder() as scratch, suppress(Refused):
            attempt = attempt_with(copy_to(submission.paths, scratch / "work"), attempts)
            if attempt.rules == self.rules:
                return Preview(attempt.digest, attempt.work, False)
            work = Holdings(scratch / "work", self.course).work()
            return Preview(attempt.digest, {stem: work[stem] for stem in work.keys() & self.editions.keys()}, True)
        return Preview(None, {}, False)

    def rehearse(self, stems: Sequence[str]) -> None:
        """Stops the run unless the tools that these lessons need are in order."""
        with scratch_folder() as scratch:
            faults = self._run(scratch, rehearse=stems).lessons
        if faults:
            advice = "`gpulab doctor` says what is installed, and what to do about it."
            if self.settings.is_confined:
                advice += " If it finds no fault, a file may lie where confined code cannot read it: try --unconfined."
            cause = faults[""][""].status.removeprefix(f"{NOT_GRADED}: ").rstrip(".")
            raise UserError(f"Nobody was marked, because the grader itself does not work here: {cause}. {advice}")

    def mark(self, submission: Submission, attempts: list[Attempt]) -> Attempt:
        """Adds it to the student's `attempts`, or brings the one that has the same files up to date."""
        place = submission.folder, submission.source
        with scratch_folder() as scratch:
            try:
                files, refusal = copy_to(submission.paths, scratch / "work"), None
            except Refused as why:
                files, refusal = None, refused(why)
            if (attempt := attempt_with(files, attempts)).rules != self.rules:
                found = refusal or self.afresh(scratch)
                for marks in found.lessons.values() if submission.is_late is not None else ():
                    for mark in marks.values():
                        mark.file_date = None  # Canvas's files have the date of their download
                # What is not settled is tried again next time: a tool may have been installed, or the machine be idle.
                attempt.rules = self.rules if attempt.add(found, self.editions) else ""
        if not attempt.folder:
            attempt.folder, attempt.source = place

        def is_replaced(other: Attempt) -> bool:
            is_same_place = (other.folder, other.source) == place or not other.folder
            return other is not attempt and is_same_place and all(score(status) is None for status in other.statuses)

        attempts[:] = [other for other in attempts if not is_replaced(other)]
        attempts += [attempt] * all(other is not attempt for other in attempts)
        return attempt

    def afresh(self, scratch: Path) -> Found:
        """Marks the folder `work` in `scratch`."""
        return self._run(scratch)

    def _run(self, scratch: Path, **order: Any) -> Found:
        command = [sys.executable, "-P", "-m", "gpuclass.marking", str(scratch)]
        # In a session of its own, so that it is there to tidy up if this whole process group is killed.
        with subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | ENVIRONMENT | {"TMPDIR": str(scratch)},
            start_new_session=True,
        ) as process:
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):  # it could not start, and its output says why
                    process.stdin.write(f"{json.dumps(order | {'settings': asdict(self.settings)})}\n".encode())
                self.running.add(process)
                output = b"" if self.interrupted else process.stdout.read()
            finally:
                self.running.discard(process)
                process.stdin.close()
                process.wait()
        if self.interrupted:
            raise Interrupted
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        if process.returncode:
            return refused(f"the grader stopped ({last_line or 'it was killed'})")
        found = json.loads(last_line)
        return Found(marks_from(found["lessons"]), found["notes"])

    def interrupt(self) -> None:
        self.interrupted = True
        for process in list(self.running):
            assert process.stdin
            process.stdin.close()
