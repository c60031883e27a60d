"""What gpulab is running in."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from gpusim.errors import UserError
from gpusim.host import running_shell

Function = TypeVar("Function", bound=Callable[..., Any])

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


def under_nbgrader() -> bool:
    return "NBGRADER_EXECUTION" in os.environ


def replaceable(function: Function) -> Function:
    """Whatever runs a notebook may put its own function in this one's place, as `shell.meta["gpulab.NAME"]`.

    The shell holds it, so it is used however the notebook imports this one, and after a reload too.
    """

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        replacements = getattr(running_shell(), "meta", {})
        return replacements.get(f"gpulab.{function.__name__}", function)(*arguments, **named)

    return cast(Function, call)
