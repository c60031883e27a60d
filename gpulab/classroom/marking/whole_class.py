"""Marks a folder of submissions, several at a time, and keeps each student's marks as soon as they are known."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from ...core import PACKAGE, UserError, course_folder
from ...exercises import with_own
from ..choosing import choose, lessons
from ..contents import Lesson, read_course
from ..handout import write_whole
from . import reports, submission
from .marks import NOT_GRADED, Mark, Marks, Settings, not_graded
from .notebook import ENVIRONMENT

VERSION = 1


def _marks(data: dict) -> Marks:
    return {lesson: {name: Mark(**mark) for name, mark in marks.items()} for lesson, marks in data.items()}


def _rules(chosen: Sequence[Lesson], settings: Settings) -> str:
    """A digest of all that a mark depends on, besides the submission."""
    own = settings.own_folder.glob("*.exercises.py") if settings.own_folder else ()
    exercises = (path for path in course_folder().glob("exercises/**/*") if path.is_file())
    code = [path.read_bytes() for paths in (PACKAGE.rglob("*.py"), exercises, own) for path in sorted(paths)]
    limits = settings.lessons, settings.seconds, settings.gibibytes
    return hashlib.sha256(repr((code, [lesson.solved for lesson in chosen], limits)).encode()).hexdigest()


class _Marker:
    def __init__(self, chosen: Sequence[Lesson], settings: Settings, out: Path) -> None:
        self.settings, self.out, self.rules = settings, out, _rules(chosen, settings)
        self.running: set[subprocess.Popen[str]] = set()
        self.interrupted = False

    def mark(self, student: str, sources: Sequence[Path]) -> Marks:
        """Without messages and pictures, which go to the feedback page, so that a large class needs no more memory."""
        saved = self.out / "marks" / f"{reports.file_name(student)}.json"
        with tempfile.TemporaryDirectory(prefix="gpulab-", ignore_cleanup_errors=True) as scratch:
            digest = None
            try:
                digest = self.rules + submission.copy_to(sources, Path(scratch, "work"))
                marks = self._saved(saved, digest) or self._afresh(Path(scratch))
            except submission.Refused as why:
                marks = {"": {"": not_graded(why)}}
        if not self.interrupted:
            data = {lesson: {name: asdict(mark) for name, mark in each.items()} for lesson, each in marks.items()}
            record = {"version": VERSION, "student": student, "digest": digest, "lessons": data}
            write_whole(saved, json.dumps(record).encode())
            reports.feedback(self.out, student, marks)
        return {key: {name: Mark(m.status, "", m.mistake) for name, m in each.items()} for key, each in marks.items()}

    def _saved(self, path: Path, digest: str) -> Marks | None:
        """What could not be graded is tried again: a missing tool may have been installed."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            if (record["version"], record["digest"]) == (VERSION, digest):
                marks = _marks(record["lessons"])
                if not any(mark.status.startswith(NOT_GRADED) for each in marks.values() for mark in each.values()):
                    return marks
        return None

    def _afresh(self, scratch: Path) -> Marks:
        if self.interrupted:
            return {}
        command = [sys.executable, "-m", "gpulab.classroom.marking", str(scratch / "work")]
        environment = os.environ | ENVIRONMENT | {"TMPDIR": str(scratch)}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
            self.running.add(process)
            output, errors = process.communicate(json.dumps(asdict(self.settings)))
            self.running.discard(process)
        if process.returncode:
            cause = errors.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            raise submission.Refused(f"the grader stopped ({cause})")
        return _marks(json.loads(output.rpartition("\n")[2]))  # an instructor's exercises may print

    def interrupt(self) -> None:
        self.interrupted = True
        for process in list(self.running):
            process.send_signal(signal.SIGINT)


def grade(
    folder: Path,
    out: Path,
    choice: Sequence[str],
    extra: Path | None,
    jobs: int | None,
    seconds: float,
    memory: float,
    canvas: bool,
) -> str:
    """Returns a summary."""
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder of submissions: if this is the class's zip, unpack it.")
    if out.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{out} lies inside the submissions, which are never changed. Choose another --out.")
    paths, known = choose(lessons(extra), choice), with_own(extra)
    chosen = [lesson for lesson in read_course(extra) if lesson.path in paths]
    for lesson in chosen:
        if unknown := lesson.answers.keys() - known.keys():
            raise UserError(f"{lesson.path.name} checks {min(unknown)!r}, which no *.exercises.py defines.")
        lesson.blank  # noqa: B018 (a bad marker is the instructor's to mend, before anyone is marked)
    stems = tuple(lesson.path.stem for lesson in chosen)
    marker = _Marker(chosen, Settings(stems, str(extra.resolve()) if extra else None, seconds, memory), out)
    try:
        if not (students := submission.students(folder, canvas)):
            raise UserError(f"{folder} is empty. It should hold a folder or a zip for each student.")
        out.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0))) as pool:
            try:
                futures = {name: pool.submit(marker.mark, name, paths) for name, paths in students.items()}
                for future in tqdm(as_completed(futures.values()), "Marking", len(futures), unit="student"):
                    future.result()
            except BaseException:
                marker.interrupt()
                pool.shutdown(cancel_futures=True)
                raise
        marks = {name: future.result() for name, future in futures.items()}
        handed_in = [lesson for lesson in chosen if choice or any(lesson.path.stem in m for m in marks.values())]
        is_split = not canvas and len(submission.students(folder, canvas=True)) < len(students)
        advice = "\nSome files are named as if by Canvas for one student. If so, add --canvas." if is_split else ""
        return reports.write(out, handed_in, marks) + advice
    except OSError as error:
        raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from None
    except KeyboardInterrupt:
        raise UserError("Interrupted. The same command carries on from here.") from None
