"""Marks submissions, each in a process of its own, and keeps each one's marks as soon as they are known."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ...core import PACKAGE, course_folder
from ..choosing import is_own
from ..contents import Lesson
from .marks import NOT_GRADED, Found, Settings, marks_from, refused, score
from .notebook import ENVIRONMENT
from .record import Attempt
from .submission import Refused, Submission, copy_to


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def edition_of(lesson: Lesson) -> str:
    """A digest of what the marks of an instructor's lesson depend on."""
    texts = (path.read_bytes() for path in sorted(lesson.path.parent.glob("*.exercises.py")))
    defining = [text for text in texts if any(name.encode() in text for name in lesson.answers)]
    return _digest(lesson.answers, defining) if is_own(lesson.path) else ""


def _rules(chosen: Sequence[Lesson], settings: Settings) -> str:
    """A digest of all that a mark depends on, besides the submission."""
    own = settings.own_folder.glob("*.exercises.py") if settings.own_folder else ()
    exercises = (path for path in course_folder().glob("exercises/**/*") if path.is_file())
    code = [path.read_bytes() for paths in (PACKAGE.rglob("*.py"), exercises, own) for path in sorted(paths)]
    return _digest(code, [lesson.solved for lesson in chosen], settings.lessons, settings.seconds, settings.gibibytes)


class Interrupted(Exception):
    """What was found of a submission must not be kept, as its process was stopped."""


class Marker:
    def __init__(self, chosen: Sequence[Lesson], settings: Settings) -> None:
        self.settings, self.rules = settings, _rules(chosen, settings)
        self.editions = {lesson.path.stem: edition_of(lesson) for lesson in chosen}
        self.running: set[subprocess.Popen[str]] = set()
        self.interrupted = False

    def mark(self, submission: Submission, attempts: list[Attempt]) -> Attempt:
        """Adds it to the student's `attempts`, or brings the one that has the same files up to date."""
        place = str(submission.paths[0].parent.resolve()), submission.source
        with tempfile.TemporaryDirectory(prefix="gpulab-", ignore_cleanup_errors=True) as scratch:
            try:
                digest, refusal = copy_to(submission.paths, Path(scratch, "work")), None
            except Refused as why:
                digest, refusal = None, refused(why)
            same = (attempt for attempt in attempts if digest and attempt.digest == digest)
            attempt = next(same, None) or Attempt(digest=digest)
            if attempt.rules != self.rules:
                found = refusal or self.afresh(Path(scratch))
                for marks in found.lessons.values() if submission.is_late is not None else ():
                    for mark in marks.values():
                        mark.handed_in = None  # Canvas's files have the date of their download
                attempt.add(found, self.editions)
                # What could not be graded is tried again next time: a missing tool may have been installed.
                statuses = (mark.status for marks in found.lessons.values() for mark in marks.values())
                attempt.rules = "" if any(status.startswith(NOT_GRADED) for status in statuses) else self.rules
        if not attempt.folder:
            attempt.folder, attempt.source = place

        def is_replaced(other: Attempt) -> bool:
            is_same_place = (other.folder, other.source) == place or not other.folder
            return other is attempt or (is_same_place and all(score(status) is None for status in other.statuses))

        attempts[:] = [*(other for other in attempts if not is_replaced(other)), attempt]
        return attempt

    def afresh(self, scratch: Path) -> Found:
        """Marks the folder `work` in `scratch`."""
        if self.interrupted:
            raise Interrupted
        command = [sys.executable, "-m", "gpulab.classroom.marking", str(scratch / "work")]
        environment = os.environ | ENVIRONMENT | {"TMPDIR": str(scratch)}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
            self.running.add(process)
            output, errors = process.communicate(json.dumps(asdict(self.settings)))
            self.running.discard(process)
        if self.interrupted:
            raise Interrupted
        if process.returncode:
            cause = errors.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            return refused(f"the grader stopped ({cause})")
        found = json.loads(output.rpartition("\n")[2])  # an instructor's exercises may print
        return Found(marks_from(found["lessons"]), found["notes"])

    def interrupt(self) -> None:
        self.interrupted = True
        for process in list(self.running):
            process.send_signal(signal.SIGINT)
