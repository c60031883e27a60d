"""What gpulab adds to a notebook: the magics %%cuda, %%gpu and %%terminal, and the recordings that %%gpu shows."""

from pathlib import Path

from ..core import course_lessons, running_shell


def register() -> None:
    """Add the magics and displays to the running IPython, if there is one."""
    if (shell := running_shell()) is not None:
        from .magics import install

        install(shell)


def load_ipython_extension(shell: object) -> None:
    """IPython calls this when a magic is used before `import gpulab`. That import has registered them by now."""


def record(paths: list[Path] | None) -> None:
    """Run these solved lessons, or else all of the course's, on this GPU, and save what they show."""
    from .recording_lessons import record_all  # which loads nbclient

    record_all(paths or course_lessons())
