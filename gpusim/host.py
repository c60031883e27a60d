"""What can be told about this process and its machine, with all that differs between Linux and Windows."""

import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .errors import Unavailable

PACKAGES = [Path(__file__).resolve().parents[1] / name for name in ("gpulab", "gpusim", "gpuclass")]  # one install
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SPARE_BYTES = 2**28  # for the compilers and the simulator to work in
_MAP_NORESERVE = 0x4000
_HUGE_PAGE = 2**21


def is_our_file(file: str) -> bool:
    return any(map(Path(file).resolve().is_relative_to, PACKAGES))


def need_linux(what: str) -> None:
    if sys.platform == "win32":
        raise Unavailable(f"{what} needs Linux, so on Windows use WSL 2, as gpulab's docs/install.md explains.")


def cores() -> int:
    """Those that this process may use."""
    return os.cpu_count() or 1 if sys.platform == "win32" else len(os.sched_getaffinity(0))


def is_anothers(file: os.stat_result) -> bool:
    """Whether it belongs to another user than this one or root. Windows gives no owner, and keeps a cache private."""
    return sys.platform != "win32" and file.st_uid not in (os.geteuid(), 0)


def running_shell() -> Any:
    """The running IPython, or None. It is never imported just to ask, because that is slow."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def free_memory() -> int:
    """In bytes: the least that the machine, this container and `ulimit -v` leave to this process."""
    import psutil

    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform != "win32" and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(cap - used.vms)
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free.append(int(limit) - used.rss)
    return max(min(free) - _SPARE_BYTES, 0)


def lazy_zeros(nbytes: int, is_dense: bool = True) -> np.ndarray:
    """Bytes that take memory only where they are written, so there may be more of them than the machine has.
    `is_dense` says that those around a written one are likely to be written too."""
    if nbytes < _HUGE_PAGE or sys.platform == "win32":  # which is as lazy, but wants room for all in its page file
        return np.zeros(nbytes, np.uint8)
    try:
        pages = mmap.mmap(-1, nbytes + _HUGE_PAGE, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError as error:
        raise MemoryError from error
    if is_dense:
        with suppress(OSError):  # some systems have no huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    data = np.frombuffer(pages, np.uint8)
    return data[-data.ctypes.data % _HUGE_PAGE :][:nbytes]
