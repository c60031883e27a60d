"""Finds the students, and copies each one's files to where they can be run."""

import hashlib
import os
import re
import shutil
import stat
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from lzma import LZMAError
from pathlib import Path, PureWindowsPath

from ..choosing import is_clutter

MAX_BYTES, MAX_FILES = 500 * 2**20, 10_000
CANVAS = re.compile(r"([^_]+)(?:_(?i:late))?_(\d+)_\d+_.+")  # the student's name and number, and the file's


class Refused(Exception):
    """Why a submission cannot be graded."""


def readable(name: str) -> str:
    """One spelling of accents, and no bytes that are not text."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def students(folder: Path, canvas: bool = False) -> dict[str, list[Path]]:
    entries, found = [], dict[str, list[Path]]()
    for entry in (entry for entry in sorted(folder.iterdir()) if not is_clutter(entry.name)):
        if canvas and (parts := CANVAS.fullmatch(readable(entry.name))):
            found.setdefault(f"{parts[1]}_{parts[2]}", []).append(entry)
        else:
            entries.append(entry)
    stems = [readable(entry.name if entry.is_dir() else entry.stem) for entry in entries]
    counts = Counter(stem.casefold() for stem in stems)
    for entry, stem in zip(entries, stems, strict=True):
        name = stem if counts[stem.casefold()] == 1 else readable(entry.name)
        while name in found:
            name += " (again)"
        found[name] = [entry]
    return found


def is_notebook(path: Path) -> bool:
    """Browsers add .txt or .json to a download."""
    return path.name.lower().endswith((".ipynb", ".ipynb.txt", ".ipynb.json"))


def _is_skipped(name: str) -> bool:
    return is_clutter(name) or name in ("site-packages", "venv", "node_modules")


class _Copier:
    def __init__(self) -> None:
        self.files = self.bytes = 0

    def count(self, size: int) -> None:
        self.files, self.bytes = self.files + 1, self.bytes + size
        if self.files > MAX_FILES or self.bytes > MAX_BYTES:
            raise Refused(f"it holds more than {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB")

    def file(self, source: Path, target: Path) -> None:
        if source.suffix.lower() == ".zip":
            return self.archive(source, target)
        self.count(source.stat().st_size)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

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

    def _members(self, archive: zipfile.ZipFile) -> Iterator[tuple[zipfile.ZipInfo, Path]]:
        for member in archive.infolist():
            name = PureWindowsPath(member.filename)  # which splits at either kind of slash
            if name.anchor or ".." in name.parts:
                raise Refused(f"the zip points outside its folder, to {member.filename[:80]}")
            if not member.filename.endswith(("/", "\\")) and not any(map(_is_skipped, name.parts)):
                if stat.S_ISLNK(member.external_attr >> 16):
                    raise Refused(f"the zip holds a link, {member.filename[:80]}, which may point outside its folder")
                if member.flag_bits & 1:
                    raise Refused("the zip needs a password")
                yield member, Path(*name.parts)

    def folder(self, source: Path, target: Path, top: Path) -> None:
        for path in sorted(path for path in source.iterdir() if not _is_skipped(path.name)):
            if not path.resolve().is_relative_to(top):
                raise Refused(f"{readable(path.name)} is a link that points outside its folder")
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
        if not any(path.is_dir() or is_notebook(path) or path.suffix.lower() == ".zip" for path in sources):
            raise Refused(f"{readable(sources[0].name)} is not a folder, a zip or a notebook")
        for source in sources:
            if source.is_dir():
                copier.folder(source, target, source.resolve())
            elif source.is_file():
                copier.file(source, target / source.name)
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, ValueError, NotImplementedError) as error:
        raise Refused(f"the zip cannot be opened ({error})") from None
    except (OSError, RuntimeError) as error:
        raise Refused(f"its files cannot be copied ({getattr(error, 'strerror', None) or error})") from None
    digest = hashlib.sha256()
    for path in sorted(path for path in target.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.relative_to(target)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
