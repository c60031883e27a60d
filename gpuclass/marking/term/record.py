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
from zoneinfo import ZoneInfo

from gpusim.errors import UserError

from ...handout import backup_name, write_whole
from ...spreadsheets import rows_of
from ..marks import (
    KEPT,
    NEVER_HAD,
    NOT_GRADED,
    NOT_SUBMITTED,
    PASSED,
    STOPS,
    UNKNOWN_LESSON,
    UNREADABLE,
    UNSOLVED,
    Found,
    Mark,
    marks_from,
    score,
)
from .dates import Arrival, zone_named

VERSION = 3
DIGEST_LENGTH = 64
# Version 2 gave a copy that lacked these the share of their points that it earned in the rest of the lesson.
SPARED = {"15-tensor-cores": ("ldmatrix-lanes", "ldmatrix-swizzle", "copy-ring")}


@dataclass
class Attempt(Found):
    folder: str = ""  # of submissions
    source: str = ""  # its name there
    digest: str | None = None  # of its files, if they could be copied
    rules: str = ""  # a digest of all else that its marks depend on
    asked: list[str] = field(default_factory=list)  # the lessons that --lessons named
    editions: dict[str, str] = field(default_factory=dict)  # of the instructor's lessons that it was marked by
    is_late: bool | None = None  # by Canvas's word
    work: dict[str, str] = field(default_factory=dict)  # a digest of the code, for each lesson that was worked on
    arrivals: dict[str, Arrival] = field(default_factory=dict)  # of each lesson's work, and under "" of these files

    @property
    def statuses(self) -> list[str]:
        return [mark.status for marks in self.lessons.values() for mark in marks.values()]

    def add(self, found: Found, editions: dict[str, str]) -> bool:
        """Takes in what was found by marking these files, perhaps again. Returns whether that settled every mark."""
        is_settled = not any(m.status.startswith(NOT_GRADED) for ms in found.lessons.values() for m in ms.values())
        self.lessons.pop("", None)
        self.notes |= {lesson: found.notes.get(lesson, []) for lesson in ("", *found.lessons)}
        for lesson, marks in found.lessons.items():
            if not lesson and self.lessons and len(found.lessons) == 1:
                why = marks[""].status.removeprefix(f"{NOT_GRADED}: ")
                if self.lessons.keys() & editions.keys():
                    self.notes[""].append(f"{self.source} {KEPT}s, as it could not be marked again ({why})")
                continue
            kept = self.lessons.setdefault(lesson, {})
            for name, mark in marks.items():
                if _is_no_verdict(mark, old := kept.get(name, mark)):
                    why, is_settled = mark.status.removeprefix(f"{NOT_GRADED}: "), False
                    why = "timeout, or out of memory" if mark.is_cut_short and mark.status not in STOPS else why
                    self.notes[lesson].append(f"{name} {KEPT}, as it could not be marked again ({why})")
                else:
                    kept[name] = mark if old.file_date is None else replace(mark, file_date=old.file_date)
            self.editions |= {lesson: editions[lesson]} if lesson in editions else {}
        return is_settled


def _is_no_verdict(mark: Mark, old: Mark) -> bool:
    """Whether a new mark of the same files says more about the machine than about them."""
    if score(mark.status) is None:
        return score(old.status) is not None
    return mark.is_cut_short and (old.status == PASSED or (old.is_over_budget and not mark.is_over_budget))


@dataclass
class Listed:
    """What the record knows of a lesson."""

    exercises: list[str]  # those that count, which are fixed once anybody has a mark for the lesson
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
    def attempt(fields: dict[str, Any]) -> Attempt:
        arrivals = {stem: Arrival(**arrival) for stem, arrival in fields["arrivals"].items()}
        fields |= {"lessons": marks_from(fields["lessons"]), "arrivals": arrivals}
        return Attempt(**fields)

    return list(map(attempt, _upgraded(saved)["attempts"]))


class TermRecord:
    """Nothing is written until `commit`, so that a run that is refused changes nothing."""

    def __init__(self, out: Path) -> None:
        self.out, self.lessons, self.is_from_canvas = out, dict[str, Listed](), False
        self.zone: ZoneInfo | None = None  # which records before version 3 lack
        self.marked: set[str] = set()  # the lessons that somebody has a mark for
        self.wholly_marked: set[str] = set()  # and in a submission that had no exercises unknown to the run
        self.folders: dict[str, set[str]] = {}  # of submissions, by each name that came in them
        self._files: dict[str, Path] = {}  # by name
        self._written: dict[str, str] = {}  # a digest of each table, as gpulab left it
        self._dropped_files, self._dropped_lessons, self._relisted = dict[str, Path](), set[str](), set[str]()
        if (path := out / "record.json").exists():
            with _opened(path) as saved:
                self.lessons = {stem: Listed(**lesson) for stem, lesson in saved["lessons"].items()}
                self._written, self.is_from_canvas = dict(saved["written"]), saved["canvas"]
                self.zone = zone_named(saved["timezone"]) if saved["version"] >= 3 else None
        fixed = set(self.lessons) if self.zone else set()
        for path in sorted(out.glob("marks/[!.]*.json")):
            with _opened(path) as saved:
                attempts, self._files[saved["student"]] = _attempts(saved), path
                self.folders[saved["student"]] = {attempt.folder for attempt in attempts}
            for attempt in attempts:
                self.marked |= attempt.lessons.keys() - {""}
                if not any(UNKNOWN_LESSON in note for note in attempt.notes.get("", ())):
                    self.wholly_marked |= attempt.lessons.keys()
                for stem in attempt.lessons.keys() - fixed - {""}:
                    listed = self.lessons.setdefault(stem, Listed([]))
                    listed.exercises += [name for name in attempt.lessons[stem] if name not in listed.exercises]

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
        if name not in self._files or not self._files[name].exists():
            return []
        with _opened(self._files[name]) as saved:
            attempts = _attempts(saved)
        for attempt in attempts:
            for stem in self._dropped_lessons:
                attempt.rules, attempt.asked = "", [other for other in attempt.asked if other != stem]
                for by_lesson in (attempt.lessons, attempt.notes, attempt.work):
                    by_lesson.pop(stem, None)
            for stem in self._relisted & attempt.lessons.keys():
                attempt.lessons[stem] = {n: m for n, m in attempt.lessons[stem].items() if m.status != NEVER_HAD}
        return attempts

    def keep(self, name: str, attempts: Iterable[Attempt]) -> None:
        saved = {"version": VERSION, "student": name, "attempts": list(map(asdict, attempts))}
        write_whole(self._files[name], json.dumps(saved).encode())

    def save(self) -> None:
        lessons = {stem: asdict(lesson) for stem, lesson in self.lessons.items()}
        saved = {"version": VERSION, "timezone": str(self.zone), "lessons": lessons, "canvas": self.is_from_canvas}
        saved["written"] = self._written
        write_whole(self.out / "record.json", json.dumps(saved, indent=1).encode())

    def last_table(self, name: str) -> list[dict[str, str]]:
        """As the last run left it; or nothing, if it has been edited."""
        if not (path := self.out / name).exists() or _digest(content := path.read_bytes()) != self._written.get(name):
            return []
        return rows_of(content)

    def write_table(self, name: str, content: bytes) -> Path | None:
        """Returns where the old one was saved, if somebody may have edited it."""
        path, backup = self.out / name, None
        if path.exists() and (old := path.read_bytes()) != content and _digest(old) != self._written.get(name):
            write_whole(backup := backup_name(self.out / "saved" / name), old)
        write_whole(path, content)
        self._written[name] = _digest(content)
        self.save()
        return backup

    def drop(self, names: Iterable[str], lessons: set[str]) -> None:
        for name in names:
            self._dropped_files[name] = self._files.pop(name)
            del self.folders[name]
        self.lessons = {stem: lesson for stem, lesson in self.lessons.items() if stem not in lessons}
        self.marked -= lessons
        self._dropped_lessons |= lessons

    def relist(self, stem: str, exercises: Iterable[str]) -> None:
        self.lessons.setdefault(stem, Listed([])).exercises = list(exercises)
        self._relisted.add(stem)

    def commit(self) -> Path | None:
        """Returns where the marks were saved as they had been, if any are taken out."""
        backup = None
        if (self._dropped_files or self._dropped_lessons or self._relisted) and (self.out / "marks").exists():
            shutil.copytree(self.out / "marks", backup := backup_name(self.out / "saved" / "marks"))
        for name in self.names if self._dropped_lessons or self._relisted else ():
            self.keep(name, self.attempts(name))
        for name, path in self._dropped_files.items():
            path.unlink()
            (self.out / "feedback" / f"{file_name(name)}.html").unlink(missing_ok=True)
        self._dropped_files, self._dropped_lessons, self._relisted = {}, set(), set()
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


def _upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """A student's marks of an earlier version as the present one has them, with the same points."""
    if saved["version"] == 1:  # it held the latest attempt alone, and its two digests in one
        digest = saved["digest"] and saved["digest"][DIGEST_LENGTH:]
        saved = {
            "version": 2,
            "attempts": [{"lessons": saved["lessons"], "source": saved["student"], "digest": digest}],
        }
    if saved["version"] == 2:
        saved = {"version": 3, "attempts": list(map(_from_version_2, saved["attempts"]))}
    return saved


def _from_version_2(attempt: dict[str, Any]) -> dict[str, Any]:
    """It had one date for each mark, and did not say whether that was the file's or the instructor's. So it stands."""
    for stem, marks in attempt["lessons"].items():
        for mark in marks.values():
            mark["file_date"] = mark.pop("handed_in", None)
            is_tried = not mark["status"].startswith((UNSOLVED, NOT_SUBMITTED))
            if mark["file_date"] is None and is_tried and attempt.get("is_late") is None:
                mark["file_date"] = 0  # it was on time, and must stay so if it is marked again
        if not all(mark["status"].startswith(UNREADABLE) for mark in marks.values()):
            marks |= {name: {"status": NEVER_HAD} for name in SPARED.get(stem, ()) if name not in marks}
    return attempt | {"arrivals": {stem: {"by_files": True} for stem in attempt["lessons"] if stem}}
