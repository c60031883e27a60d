"""`gpulab start`: writes a learner's copy, or restores one lesson of it, and opens JupyterLab there."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from gpulab.core import course_folder
from gpulab.exercises import with_own
from gpusim.errors import UserError

from .handout import hand_out, restore
from .lessons import choose, lessons, with_labs


def start(
    folder: Path,
    choice: Sequence[str],
    extra: Path | None,
    to_restore: str | None,
    launch: bool,
    lab_options: Sequence[str],
    say: Callable[[str], object],
) -> None:
    if str(folder).startswith("-"):
        raise UserError(f"Name the folder before JupyterLab's options: start my-course -- {folder}")
    if lab_options and not lab_options[0].startswith("-"):
        raise UserError(f"Give one folder, in quotes if it has spaces; {lab_options[0]!r} is extra.")
    if folder.resolve() in (course_folder(), extra and extra.resolve()):
        raise UserError(f"{folder} holds the solved lessons. Choose another folder for your copy.")
    with_own(extra)  # a broken exercise should stop the instructor now, and not the class later
    choice = choice if to_restore is None else [to_restore]
    solved = choose(with_labs(extra), choice) if choice else lessons(extra)
    if to_restore is None:
        new = hand_out(solved, folder)
        say(f"Lessons in {folder}: {len(new)} written, {len(solved) - len(new)} already there.")
    elif len(solved) > 1:
        raise UserError(f"--restore takes one lesson, and {to_restore!r} names {len(solved)}.")
    elif not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Name the one that holds your lessons, or . for this one.")
    else:
        backups = ", ".join(map(str, restore(solved[0], folder)))
        say(f"Restored {folder / solved[0].name}." + (f" Yours is kept as {backups}." if backups else ""))
    if launch:
        _open_lab(folder, solved[0].name, lab_options)


def _open_lab(folder: Path, lesson: str, options: Sequence[str]) -> None:
    try:
        from jupyterlab.labapp import LabApp
    except ImportError as error:
        raise UserError(f"Cannot start JupyterLab: {error}. Run `gpulab doctor`.") from error

    ours = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{quote(lesson)}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        ours.append("--allow-root")  # a rented GPU machine often has no other user
    LabApp.launch_instance([*ours, *options])
