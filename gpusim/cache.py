"""The one disk cache of compiled code. If it is damaged, unreadable, read-only or full, that costs only time.

It has two parts. Whatever is made from a user's code goes into the private one. The shared one holds what anybody
may see, so a sandbox can be allowed to read it. Entries hold machine code that will be run: a sandbox must be allowed
to write to neither part, and so a confined process keeps nothing.
"""

import errno
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from uuid import uuid4

from platformdirs import user_cache_path

from .errors import Unavailable
from .host import is_anothers

Entry = dict[str, bytes]  # the files that one compilation makes, by name
FORMAT = 1
MOST_BYTES = 2**28  # in each part
SHARDS = 16  # each is trimmed on its own, so that a write need not list the whole cache
BLOCK_BYTES = 4096  # of a disk, which no file takes less of
BUILD_BYTES = 2**23  # a build that fails with less room than this has probably run out of it
ABANDONED_SECONDS = 7 * 24 * 3600
SHARE_VARIABLE = "GPULAB_SHARE_BUILDS"  # 1 in a process whose code is all public, and which builds it for others


def root() -> Path:
    return user_cache_path("gpulab")


def private_folder() -> Path:
    return root() / "builds"


def shared_folder() -> Path:
    return root() / "shared"


def key_of(*inputs: object) -> str:
    """`inputs` are all that the result depends on, as plain values, whose `repr` leaves nothing out."""
    return hashlib.sha256(ascii((FORMAT, inputs)).encode()).hexdigest()


def stamp(installed: str | Path) -> tuple[str, int, int]:
    """Stands for a compiler or its folder in a key. It changes with any upgrade, which a version's number may not."""
    status = os.stat(installed)
    return os.path.realpath(installed), status.st_size, status.st_mtime_ns


def cached(key: str, build: Callable[[], Entry], is_public: bool = False) -> Entry:
    if (entry := load(key, is_public)) is None:
        store(key, entry := build(), is_public)
    return entry


def load(key: str, is_public: bool = False) -> Entry | None:
    # What should be shared is not taken from the private part, or it would never reach the shared one.
    for part in dict.fromkeys((_destination(is_public), shared_folder())):
        with suppress(OSError, ValueError):
            return _read(_path(part, key))
    return None


def store(key: str, entry: Entry, is_public: bool = False) -> None:
    sizes = json.dumps({name: len(data) for name, data in entry.items()})
    body, part = b"".join([sizes.encode(), b"\n", *entry.values()]), _destination(is_public)
    path = _path(part, key)
    draft = path.with_suffix(f".{uuid4().hex}")  # another process may be building the same
    with suppress(OSError):
        part.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, body) + body)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _trim(path.parent)


def _destination(is_public: bool) -> Path:
    return shared_folder() if is_public or os.environ.get(SHARE_VARIABLE) == "1" else private_folder()


def _path(part: Path, key: str) -> Path:
    return part / f"{int(key, 16) % SHARDS:x}" / key


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode() + b"\n"


def _read(path: Path) -> Entry:
    with path.open("rb") as file:
        checksum, body = file.readline(), file.read()
        if is_anothers(os.fstat(file.fileno())) or checksum != _checksum(path.name, body):
            raise ValueError(f"{path} is damaged, or is another user's.")
    with suppress(OSError):
        os.utime(path)  # the latest to be used are the last to go
    sizes, _, contents = body.partition(b"\n")
    entry, start = Entry(), 0
    for name, size in json.loads(sizes).items():
        entry[name] = contents[start : start + size]
        start += size
    return entry


def _trim(shard: Path) -> None:
    files = []
    for name in os.listdir(shard):
        with suppress(FileNotFoundError):  # another process is trimming too
            status = os.stat(f"{shard}/{name}")
            files.append((status.st_mtime_ns, name, max(status.st_size, BLOCK_BYTES)))
    room = MOST_BYTES // SHARDS
    for _, name, size in sorted(files, reverse=True):
        if size <= room:
            room -= size
        else:
            (shard / name).unlink(missing_ok=True)


# Folders in which to build an entry, or to run one


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the private part if that can be, since some machines run no program that lies in /tmp."""
    parent = Path(gettempdir())
    try:
        with _in_the_cache() or TemporaryDirectory() as folder:
            parent = Path(folder).parent
            yield Path(folder)
    except OSError as error:
        check_room(parent, str(error))
        raise


def _in_the_cache() -> TemporaryDirectory[str] | None:
    with suppress(OSError):
        private_folder().mkdir(0o700, parents=True, exist_ok=True)
        (parent := private_folder() / "scratch").mkdir(exist_ok=True)
        for other in parent.iterdir():
            with suppress(FileNotFoundError):
                if other.stat().st_mtime < time.time() - ABANDONED_SECONDS:  # by a process that was killed
                    shutil.rmtree(other, ignore_errors=True)
        if shutil.disk_usage(parent).free > BUILD_BYTES:
            return TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
    return None


def check_room(folder: Path, said: str, needed: int = 0) -> None:
    """Raises Unavailable if a write failed for want of room. Not every tool says so, hence `needed`."""
    is_said = any(os.strerror(number) in said for number in (errno.ENOSPC, errno.EDQUOT))
    if is_said or (needed and shutil.disk_usage(folder).free < needed):
        cure = "Make room there, or set XDG_CACHE_HOME to a folder on another disk."
        raise Unavailable(f"The disk that holds {folder} is full. {cure}") from None
