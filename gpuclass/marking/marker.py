"""Marks submissions, each in a process of its own, and keeps each one's marks as soon as they are known."""

import hashlib
import json
import os
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpulab.core import KERNELS, course_folder, docs_folder
from gpusim.errors import UserError
from gpusim.host import PACKAGES

from ..contents import Lesson, read_course
from ..lessons import is_clutter, is_own
from .confinement import for_students, passed_on, shared_caches
from .fork_server import ForkServer
from .holdings import Holdings, digest
from .marks import NOT_GRADED, Found, MarkingSettings, marks_from, refused, score
from .submission import Submission, Ungradable, copy_to, remove
from .term import Attempt


def edition_of(lesson: Lesson) -> str:
    """A digest of what the marks of an instructor's lesson depend on."""
    texts = (path.read_bytes() for path in sorted(lesson.path.parent.glob("*.exercises.py")))
    defining = [text for text in texts if any(name.encode() in text for name in lesson.answers)]
    return digest(lesson.answers, defining) if is_own(lesson.path) else ""


def _files_in(folder: Path) -> Iterator[Path]:
    """A wheel has the lessons and their pages inside the package, and most of those decide no mark."""
    lessons = course_folder(), docs_folder()
    for path in sorted(folder.iterdir()):
        if not is_clutter(path.name) and path not in lessons:
            yield from _files_in(path) if path.is_dir() else [path] * path.is_file()


def _rules(chosen: Sequence[Lesson], settings: MarkingSettings) -> str:
    """A digest of all that a mark depends on, besides the submission."""
    own = sorted(settings.own_folder.glob("*.exercises.py")) if settings.own_folder else []
    ours = (path for folder in (*PACKAGES, KERNELS, course_folder() / "exercises") for path in _files_in(folder))
    code = [(path.name, hashlib.sha256(path.read_bytes()).digest()) for path in (*ours, *own)]
    limits = settings.seconds, settings.gibibytes, settings.is_confined
    return digest(code, [lesson.solved for lesson in chosen], settings.lessons, limits)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    scratch = Path(tempfile.mkdtemp(prefix="gpulab-"))
    try:
        yield scratch
    finally:
        remove(scratch)


_servers: dict[frozenset[tuple[str, str]], ForkServer] = {}  # by their variables
_starting = threading.Lock()


def _server_of_wardens(is_confined: bool) -> ForkServer:
    """It never has the instructor's other variables, which a child could read in /proc even once they were unset."""
    variables = passed_on(is_confined) | {"HOME": str(Path.home()), "MPLBACKEND": "agg"}
    variables["MPLCONFIGDIR"] = str(shared_caches()[1])  # so that the instructor's own settings are not read
    with _starting:
        if (key := frozenset(variables.items())) not in _servers or _servers[key].has_ended:
            _servers[key] = ForkServer("gpuclass.marking.warden", variables)
        return _servers[key]


class MarkingStopped(Exception):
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
    def __init__(self, chosen: Sequence[Lesson], settings: MarkingSettings) -> None:
        self.settings, self.rules, self.course = settings, _rules(chosen, settings), read_course(settings.own_folder)
        self.editions = {lesson.path.stem: edition_of(lesson) for lesson in chosen}
        self._running: set[socket.socket] = set()
        self._is_interrupted = self._runs_notebooks = False

    def preview(self, submission: Submission, attempts: Sequence[Attempt]) -> Preview:
        with scratch_folder() as scratch, suppress(Ungradable):
            attempt = attempt_with(copy_to(submission.paths, scratch / "work"), attempts)
            if attempt.rules == self.rules:
                return Preview(attempt.digest, attempt.work, False)
            work = Holdings(scratch / "work", self.course).work()
            return Preview(attempt.digest, {stem: work[stem] for stem in work.keys() & self.editions.keys()}, True)
        return Preview(None, {}, False)

    def rehearse(self, stems: Sequence[str]) -> None:
        """Stops the run unless the tools that these lessons need are in order."""
        self._runs_notebooks = any(lesson.needs_a_kernel for lesson in self.course if lesson.path.stem in stems)
        with scratch_folder() as scratch:
            faults = self._run(scratch, rehearse=stems).lessons
        if faults:
            advice = "`gpulab doctor` says what is installed, and what to do about it."
            if self.settings.is_confined:
                advice += " If it finds no fault, a file may lie where confined code cannot read it: try --unconfined."
            cause = faults[""][""].status.removeprefix(f"{NOT_GRADED}: ").rstrip(".")
            raise UserError(f"Nobody was marked, because the grader itself does not work here: {cause}. {advice}")

    def mark(self, submission: Submission, preview: Preview, attempts: list[Attempt]) -> Attempt:
        """Adds it to the student's `attempts`, or brings the one that has the same files up to date."""
        place = submission.folder, submission.source
        if (attempt := attempt_with(preview.digest, attempts)).rules != self.rules:
            attempt = self._marked(submission, attempts)
        if not attempt.folder:
            attempt.folder, attempt.source = place

        def is_replaced(other: Attempt) -> bool:
            is_same_place = (other.folder, other.source) == place or not other.folder
            return other is not attempt and is_same_place and all(score(status) is None for status in other.statuses)

        attempts[:] = [other for other in attempts if not is_replaced(other)]
        attempts += [attempt] * all(other is not attempt for other in attempts)
        return attempt

    def _marked(self, submission: Submission, attempts: Sequence[Attempt]) -> Attempt:
        """The preview's copy was not kept, since a whole class's might not fit on the disk."""
        with scratch_folder() as scratch:
            try:
                files, refusal = copy_to(submission.paths, scratch / "work"), None
            except Ungradable as why:
                files, refusal = None, refused(why)
            if (attempt := attempt_with(files, attempts)).rules != self.rules:
                found = refusal or self.afresh(scratch)
                for marks in found.lessons.values() if submission.is_late is not None else ():
                    for mark in marks.values():
                        mark.file_date = None  # Canvas's files have the date of their download
                # What is not settled is tried again next time: a tool may have been installed, or the machine be idle.
                attempt.rules = self.rules if attempt.add(found, self.editions) else ""
        return attempt

    def afresh(self, scratch: Path) -> Found:
        """Marks the folder `work` in `scratch`."""
        return self._run(scratch)

    @cached_property
    def _handed_out(self) -> dict[str, str]:
        return for_students(self.settings.own_folder) if self.settings.own_folder else {}

    def _run(self, scratch: Path, **order: Any) -> Found:
        order |= {"scratch": str(scratch), "folder": os.getcwd()}
        order |= {"settings": asdict(self.settings), "handed_out": self._handed_out}
        server = _server_of_wardens(self.settings.is_confined)
        (orders, their_orders), (output, their_output) = socket.socketpair(), socket.socketpair()
        with orders, output, output.makefile("rb") as printed:
            with their_orders, their_output:
                server.start_child(their_orders, their_output, is_warm=self._runs_notebooks)
            self._running.add(orders)
            try:
                with suppress(ConnectionError):
                    orders.sendall(f"{json.dumps(order)}\n".encode())
                said = b"" if self._is_interrupted else printed.read()
            finally:
                self._running.discard(orders)
                _call_off(orders)
                has_succeeded = _has_succeeded(orders)
        if self._is_interrupted:
            raise MarkingStopped
        last_line = (said or server.last_words()).decode(errors="replace").strip().rpartition("\n")[2]
        if not has_succeeded:
            return refused(f"the grader stopped ({last_line or 'it was killed'})")
        found = json.loads(last_line)
        return Found(marks_from(found["lessons"]), found["notes"])

    def interrupt(self) -> None:
        self._is_interrupted = True
        for orders in list(self._running):
            _call_off(orders)


def _call_off(orders: socket.socket) -> None:
    """A warden that is still at work ends all that it has started."""
    with suppress(OSError):
        orders.shutdown(socket.SHUT_WR)


def _has_succeeded(orders: socket.socket) -> bool:
    """Waits for the warden's exit status."""
    try:
        return orders.recv(1) == b"\0"
    except ConnectionError:
        return False
