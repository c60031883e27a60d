"""What gpulab is running in."""

import os
from pathlib import Path

from gpusim.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
_COURSE_FOLDERS = (PACKAGE / "notebooks", PACKAGE.parent / "notebooks")  # in a wheel, in a checkout
KERNELS = next(filter(Path.is_dir, _COURSE_FOLDERS), PACKAGE) / "kernels"


def course_lessons() -> list[Path]:
    """The installation's solved notebooks, in order."""
    for folder in _COURSE_FOLDERS:
        if found := sorted(folder.glob("[0-9][0-9]-*.ipynb")):
            return found
    raise UserError(f"Found no lessons in {' or '.join(map(str, _COURSE_FOLDERS))}. Install gpulab again.")


def course_folder() -> Path:
    """Where those notebooks lie, with their exercises, recordings and programs."""
    return course_lessons()[0].parent


def docs_folder() -> Path:
    """Where the installation keeps the pages that learners are handed."""
    return course_folder().with_name("docs")


def is_strict() -> bool:
    """Whether a wrong outcome must raise, which is the only thing that nbval notices."""
    return os.environ.get("GPULAB_STRICT") == "1"


def is_being_marked() -> bool:
    """Whether `gpulab grade` is running this notebook, for its answers alone."""
    return os.environ.get("GPULAB_MARKING") == "1"


def under_nbgrader() -> bool:
    return "NBGRADER_EXECUTION" in os.environ
