"""What gpulab is running in."""

import os
import sys
from pathlib import Path
from typing import Any

from .errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
_COURSE_FOLDERS = (PACKAGE / "notebooks", PACKAGE.parent / "notebooks")  # in a wheel, in a checkout
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SPARE_BYTES = 2**28  # for the compilers and the simulator to work in


def course_lessons() -> list[Path]:
    """The installation's solved notebooks, in order."""
    for folder in _COURSE_FOLDERS:
        if found := sorted(folder.glob("[0-9][0-9]-*.ipynb")):
            return found
    raise UserError(f"Found no lessons in {' or '.join(map(str, _COURSE_FOLDERS))}. Install gpulab again.")


def course_folder() -> Path:
    """Where those notebooks lie, with their exercises, recordings and programs."""
    return course_lessons()[0].parent


def cards_folder() -> Path:
    """Where the installation keeps each card's row of constants, and the microbenchmarks that measure them."""
    in_a_wheel = PACKAGE / "cards"
    return in_a_wheel if in_a_wheel.is_dir() else PACKAGE.parent / "benchmarks" / "cards"


def docs_folder() -> Path:
    """Where the installation keeps the pages that learners are handed."""
    return course_folder().with_name("docs")


def running_shell() -> Any:
    """The running IPython, or None. It is never imported just to ask, because that is slow."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_strict() -> bool:
    """Whether a wrong outcome must raise, which is the only thing that nbval notices."""
    return os.environ.get("GPULAB_STRICT") == "1"


def is_being_marked() -> bool:
    """Whether `gpulab grade` is running this notebook, for its answers alone."""
    return os.environ.get("GPULAB_MARKING") == "1"


def under_nbgrader() -> bool:
    return "NBGRADER_EXECUTION" in os.environ


def free_memory() -> int:
    """In bytes: the least that the machine, this container and `ulimit -v` leave to this process."""
    import psutil

    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(cap - used.vms)
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free.append(int(limit) - used.rss)
    return max(min(free) - _SPARE_BYTES, 0)
