"""The term's record in the --out folder: every attempt that was ever marked, under the name that it came with.

Who is who, lateness and weights are worked out afresh for each report, so changing them cannot spoil it.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core import UserError
from ..handout import backup_name, write_whole
from .marks import NOT_GRADED, Found, marks_from, score

VERSION = 2
DIGEST_LENGTH = 64


@dataclass
class Attempt(Found):
    folder: str = ""  # of submissions
    source: str = ""  # its name there
    digest: str | None = None  # of its files, if they could be copied
    rules: str = ""  # a digest of all else that its marks depend on
    asked: list[str] = field(default_factory=list)  # the lessons that --lessons named
    editions: dict[str, str] = field(default_factory=dict)  # of the instructor's lessons that it was marked by
    is_late: bool | None = None  # by Canvas's word

    @property
    def statuses(self) -> list[str]:
        return [mark.status for marks in self.lessons.values() for mark in marks.values()]

    def add(self, found: Found, editions: dict[str, str]) -> None:
        """The same files were marked again. A mark gives way to a newer one, but never to a blank."""
        self.lessons.pop("", None)
        self.notes |= {lesson: found.notes.get(lesson, []) for lesson in ("", *found.lessons)}
        for lesson, marks in found.lessons.items():
            if not lesson and self.lessons and len(found.lessons) == 1:
                continue
            kept = self.lessons.setdefault(lesson, {})
            for name, mark in marks.items():
                old = kept.get(name, mark)
                if not mark.status.startswith(NOT_GRADED) or score(old.status) is None:
                    kept[name] = replace(mark, handed_in=old.handed_in or mark.handed_in)
                else:
                    why = mark.status.removeprefix(f"{NOT_GRADED}: ")
                    self.notes[lesson].append(f"{name} keeps its earlier mark, as it could not be marked again ({why})")
            self.editions |= {lesson: editions[lesson]} if lesson in editions else {}


@dataclass
class Listed:
    """What the record knows of a lesson."""

    exercises: list[str]
    edition: str = ""  # a digest, if the lesson is the instructor's
    is_asked: bool = False  # so it counts, even if nobody hands it in


def file_name(student: str) -> str:
    if len(student.encode()) <= 200:
        return student
    return f"{student[:40]}-{hashlib.sha256(student.encode()).hexdigest()[:8]}"


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    try:
        if (saved := json.loads(path.read_bytes()))["version"] not in range(1, VERSION + 1):
            raise UserError(f"{path} has format {saved['version']!r}, so it needs a newer gpulab than this.")
        yield saved
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Restore it; or move it away, and mark that work again.") from None


def _attempts(saved: dict[str, Any]) -> list[Attempt]:
    if saved["version"] == 1:  # it held the latest attempt alone, and its two digests in one
        digest = saved["digest"] and saved["digest"][DIGEST_LENGTH:]
        return [Attempt(marks_from(saved["lessons"]), source=saved["student"], digest=digest)]
    return [Attempt(**attempt | {"lessons": marks_from(attempt["lessons"])}) for attempt in saved["attempts"]]


class Record:
    def __init__(self, out: Path) -> None:
        self.out, self.lessons, self.is_from_canvas = out, dict[str, Listed](), False
        self.marked: dict[str, dict[str, None]] = {}  # each lesson's exercises that somebody has a mark for
        self._files: dict[str, Path] = {}  # by name
        self._written: dict[str, str] = {}  # a digest of each table, as gpulab left it
        if (path := out / "record.json").exists():
            with _opened(path) as saved:
                self.lessons = {stem: Listed(**lesson) for stem, lesson in saved["lessons"].items()}
                self._written, self.is_from_canvas = dict(saved["written"]), saved["canvas"]
        for path in sorted(out.glob("marks/[!.]*.json")):
            with _opened(path) as saved:
                self._files[saved["student"]] = path
                for stem, marks in (
                    pair for attempt in _attempts(saved) for pair in attempt.lessons.items() if pair[0]
                ):
                    listed = self.lessons.setdefault(stem, Listed([]))
                    listed.exercises += [name for name in marks if name not in listed.exercises]
                    self.marked[stem] = self.marked.get(stem, {}) | dict.fromkeys(marks)

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def enter(self, name: str) -> None:
        """Some disks take Lee.json and lee.json for one file."""
        taken = {path.name.casefold() for path in self._files.values()}
        stem = file_name(name)
        while name not in self._files and f"{stem}.json".casefold() in taken:
            stem += "+"
        self._files.setdefault(name, self.out / "marks" / f"{stem}.json")

    def attempts(self, name: str) -> list[Attempt]:
        if not self._files[name].exists():
            return []
        with _opened(self._files[name]) as saved:
            return _attempts(saved)

    def keep(self, name: str, attempts: Iterable[Attempt]) -> None:
        saved = {"version": VERSION, "student": name, "attempts": list(map(asdict, attempts))}
        write_whole(self._files[name], json.dumps(saved).encode())

    def save(self) -> None:
        lessons = {stem: asdict(lesson) for stem, lesson in self.lessons.items()}
        saved = {"version": VERSION, "lessons": lessons, "canvas": self.is_from_canvas, "written": self._written}
        write_whole(self.out / "record.json", json.dumps(saved, indent=1).encode())

    def write_table(self, name: str, content: bytes) -> Path | None:
        """Returns where the old one was saved, if somebody may have edited it."""
        path, backup = self.out / name, None
        if path.exists() and (old := path.read_bytes()) != content and _digest(old) != self._written.get(name):
            write_whole(backup := backup_name(self.out / "saved" / name), old)
        write_whole(path, content)
        self._written[name] = _digest(content)
        self.save()
        return backup

    def drop(self, names: Iterable[str], lessons: set[str]) -> Path:
        """Returns where the marks were saved as they had been."""
        shutil.copytree(self.out / "marks", backup := backup_name(self.out / "saved" / "marks"))
        for name in names:
            self._files.pop(name).unlink()
            (self.out / "feedback" / f"{file_name(name)}.html").unlink(missing_ok=True)
        for name in self.names if lessons else ():
            attempts = self.attempts(name)
            for attempt in attempts:
                attempt.rules, attempt.asked = "", [stem for stem in attempt.asked if stem not in lessons]
                for stem in lessons:
                    attempt.lessons.pop(stem, None)
                    attempt.notes.pop(stem, None)
            self.keep(name, attempts)
        self.lessons = {stem: lesson for stem, lesson in self.lessons.items() if stem not in lessons}
        self.marked = {stem: names for stem, names in self.marked.items() if stem not in lessons}
        self.save()
        return backup


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def alone_in(out: Path) -> Iterator[None]:
    """Two runs at once would each save a student's record without the other's attempt."""
    out.mkdir(parents=True, exist_ok=True)
    folder = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another gpulab grade is writing to {out}. Wait for it to end.") from None
        except OSError:  # some network disks have no locks
            pass
        yield
    finally:
        os.close(folder)
