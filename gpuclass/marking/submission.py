"""Finds the students, and copies each one's files to where they can be run."""

import errno
import hashlib
import os
import re
import shutil
import stat
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from lzma import LZMAError
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ..lessons import is_clutter

MAX_BYTES, MAX_FILES = 500 * 2**20, 10_000
PROGRAMS, ARCHIVES = (".cu", ".c"), (".zip", ".rar", ".7z", ".tar", ".gz", ".tgz", ".xz", ".bz2")
# The student, and then a file's number and name, or what they typed into Canvas itself.
CANVAS = re.compile(
    r"(?:(?P<late_too>(?i:late)_)?(?P<anonymous>anon_(?!(?i:late)_)[A-Za-z0-9]+)"
    r"|(?P<name>.+?)(?P<late>_(?i:late))?_(?P<number>\d+))"
    r"_(?:\d+_.+|text\.html|link\.html)"
)
# The student and a number; the kind of submission; and, in a download without folders, a file's own name.
MOODLE_PART = re.compile(r"(?P<student>.+?_\d+_assignsubmission)_(?P<kind>[a-z]+)(?:_(?P<file>.*))?")


class Ungradable(Exception):
    """Why a submission cannot be graded."""


def readable(name: str) -> str:
    """One spelling of accents, and no bytes that are not text."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


class Submission(NamedTuple):
    name: str  # the student's, as the files have it
    paths: list[Path]
    is_late: bool | None = None  # by Canvas's word, if it came from there

    @property
    def source(self) -> str:
        return readable(self.paths[0].name)

    @property
    def folder(self) -> str:
        return str(self.paths[0].parent.resolve())


def _is_work(path: Path) -> bool:
    """An archive that cannot be opened here is somebody's work too, and they must hear of it."""
    return path.is_dir() or is_notebook(path) or path.suffix.lower() in (*PROGRAMS, *ARCHIVES)


def submissions_in(folder: Path, canvas: bool = False) -> tuple[list[Submission], list[str]]:
    """Also the names of the files that are nobody's work."""
    found, skipped, from_canvas = [], [], dict[str, Submission]()
    from_moodle = defaultdict[str, list[Path]](list)
    for path in (path for path in sorted(folder.iterdir()) if not is_clutter(path.name)):
        if parts := MOODLE_PART.fullmatch(readable(path.name)):
            from_moodle[parts["student"]].append(path)
        elif canvas and (parts := CANVAS.fullmatch(readable(path.name))):
            name = parts["anonymous"] or f"{parts['name']}_{parts['number']}"
            earlier = from_canvas.get(name, Submission(name, []))
            is_late = bool(earlier.is_late or parts["late"] or parts["late_too"])
            from_canvas[name] = Submission(name, [*earlier.paths, path], is_late)
        elif _is_work(path):
            found.append(
                Submission(without_ending(readable(path.name)) if path.is_file() else readable(path.name), [path])
            )
        else:
            skipped.append(readable(path.name))
    return [*from_canvas.values(), *starmap(_from_moodle, from_moodle.items()), *found], skipped


def _from_moodle(student: str, parts: list[Path]) -> Submission:
    """What was typed into Moodle itself is no work of a lesson's, but shows that the student handed something in."""
    paths = [path for path in parts if readable(path.name).startswith(f"{student}_file")] or parts
    return Submission(readable(paths[0].name) if paths[0].is_dir() else f"{student}_file", paths)


def without_ending(name: str) -> str:
    return re.sub(r"(?i)(?<=.)(\.ipynb|\.tar)?\.\w+$", "", name)


def is_notebook(path: Path) -> bool:
    """Browsers add .txt or .json to a download."""
    return path.name.lower().endswith((".ipynb", ".ipynb.txt", ".ipynb.json"))


def _is_skipped(name: str) -> bool:
    return is_clutter(name) or name in ("site-packages", "venv", "node_modules")


def _date(copy: Path, source: Path) -> None:
    os.utime(copy, (source.stat().st_mtime,) * 2)


class _Copier:
    def __init__(self) -> None:
        self.files = self.bytes = 0

    def count(self, size: int) -> None:
        self.files, self.bytes = self.files + 1, self.bytes + size
        if self.files > MAX_FILES or self.bytes > MAX_BYTES:
            raise Ungradable(f"it holds more than {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB")

    def file(self, source: Path, target: Path) -> None:
        if source.suffix.lower() == ".zip":
            return self.archive(source, target)
        self.count(source.stat().st_size)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        _date(target, source)

    def archive(self, source: Path, target: Path) -> None:
        """Zips inside a zip stay closed."""
        with zipfile.ZipFile(source) as archive:
            wanted = list(self._members(archive))
            for member, _ in wanted:
                self.count(member.file_size)  # zipfile reads no more than a member declares
            for member, path in wanted:
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, open(target / path, "wb") as copy:
                    shutil.copyfileobj(packed, copy)
                _date(target / path, source)  # the dates inside are the student's to choose

    def _members(self, archive: zipfile.ZipFile) -> Iterator[tuple[zipfile.ZipInfo, Path]]:
        for member in archive.infolist():
            name = PureWindowsPath(member.filename)  # which splits at either kind of slash
            if name.anchor or ".." in name.parts:
                raise Ungradable(f"the zip points outside its folder, to {member.filename[:80]}")
            if not member.filename.endswith(("/", "\\")) and not any(map(_is_skipped, name.parts)):
                if stat.S_ISLNK(member.external_attr >> 16):
                    link = member.filename[:80]
                    raise Ungradable(f"the zip holds a link, {link}, which may point outside its folder")
                if member.flag_bits & 1:
                    raise Ungradable("the zip needs a password")
                yield member, Path(*name.parts)

    def folder(self, source: Path, target: Path, top: Path) -> None:
        for path in sorted(path for path in source.iterdir() if not _is_skipped(path.name)):
            if not path.resolve().is_relative_to(top):
                raise Ungradable(f"{readable(path.name)} is a link that points outside its folder")
            if path.is_file():
                self.file(path, target / path.name)
            elif path.is_dir() and not path.is_symlink():
                self.count(0)
                self.folder(path, target / path.name, top)


def copy_to(sources: Sequence[Path], target: Path) -> str:
    """Returns a digest of what was copied."""
    target.mkdir()
    copier = _Copier()
    try:
        if not any(
            path.is_dir() or is_notebook(path) or path.suffix.lower() in (".zip", *PROGRAMS) for path in sources
        ):
            raise Ungradable(f"{readable(sources[0].name)} is not a folder, a zip or a notebook")
        for source in sources:
            if source.is_dir():
                copier.folder(source, target, source.resolve())
            elif source.is_file():
                parts = MOODLE_PART.fullmatch(source.name)
                copier.file(source, target / (parts["file"] if parts and parts["file"] else source.name))
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, ValueError, NotImplementedError) as error:
        raise Ungradable(f"the zip cannot be opened ({error})") from None
    except (OSError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):  # no fault of this student's
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise Ungradable(f"its files cannot be copied ({getattr(error, 'strerror', None) or error})") from None
    digest = hashlib.sha256()
    for path in sorted(path for path in target.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.relative_to(target)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def remove(scratch: Path) -> None:
    """Whatever a student's code has done to its folders, that must not stop the class's marking."""
    with suppress(OSError, RecursionError):
        for parent, folders, _ in os.walk(scratch):
            for folder in (Path(parent, name) for name in folders if not Path(parent, name).is_symlink()):
                folder.chmod(0o700)
        shutil.rmtree(scratch, ignore_errors=True)
