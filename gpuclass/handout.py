"""The learner's copy of the lessons: no solutions and no outputs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from uuid import uuid4

import nbformat

from gpulab.core import docs_folder
from gpusim.errors import UserError

from .contents import Lesson
from .embedding import embed_pictures
from .lessons import companions
from .markers import remove_solutions, without_written_answers

PAGE_LINK = r"\]\((?:\.\./)+docs/((?:glossary|cheatsheet)\.md)\)"  # a learner has these beside the lessons
INSTRUCTORS = (".exercises.py", ".recordings.json")  # no work of the learner's, so a correction replaces them


def learner_copy(lesson: Path) -> nbformat.NotebookNode:
    """The lesson as a learner first sees it."""
    try:
        notebook = nbformat.read(lesson, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise UserError(f"Cannot read {lesson} as a notebook: {error}") from error
    notebook.metadata["gpulab"] = {"version": 1}
    for number, cell in enumerate(notebook.cells, 1):
        try:
            cell.source = (remove_solutions if cell.cell_type == "code" else without_written_answers)(cell.source)
        except ValueError as error:
            raise UserError(f"{lesson.name}, cell {number}, {error}.") from error
        if cell.cell_type != "code":
            cell.source = re.sub(PAGE_LINK, r"](\1)", cell.source)
            embed_pictures(cell, lesson)
            continue
        cell.outputs, cell.execution_count = [], None
        cell.metadata.pop("execution", None)  # the recorded run's timestamps
        cell.metadata.get("jupyter", {}).pop("outputs_hidden", None)  # which folded the solution's outputs
    return notebook


def _for_learner(source: Path) -> bytes:
    if source.suffix == ".ipynb":
        return (nbformat.writes(learner_copy(source)) + "\n").encode()
    try:
        content = source.read_bytes()
        if source.parent == docs_folder():  # without its links to the pages that a learner lacks
            return re.sub(rb"\[([^\]]*)\]\(\w+\.md\)", rb"\1", content).replace(b"](../notebooks/", b"](")
        return remove_solutions(content.decode()).encode() if b" SOLUTION" in content else content
    except (OSError, ValueError) as error:
        raise UserError(f"{source.name}, {error}.") from error


def hand_out(lessons: Sequence[Path], folder: Path) -> list[Path]:
    """Write a learner's copy of each lesson and companion that `folder` lacks, and return the new lessons."""
    places = {folder / lesson.name: lesson for lesson in lessons}
    places |= {folder / place: source for lesson in lessons for place, source in companions(lesson).items()}
    pages = {page for lesson in lessons for page in re.findall(PAGE_LINK.encode(), lesson.read_bytes())}
    places |= {folder / page.decode(): docs_folder() / page.decode() for page in pages}
    # Convert everything first, so that a bad lesson leaves nothing behind.
    wanted = (path for path in places if not os.path.lexists(path) or path.name.endswith(INSTRUCTORS))
    copies = {path: _for_learner(places[path]) for path in wanted}
    _replace(copies, folder)
    return [folder / lesson.name for lesson in lessons if folder / lesson.name in copies]


def restore(lesson: Path, folder: Path) -> list[Path]:
    """Put a lesson and its exercises' files back as they were handed out. Returns the backups of what differed."""
    answers = Lesson(lesson).files.values()
    places = {p: source for p, source in companions(lesson).items() if p in answers or p.parts[0] != "programs"}
    copies = {folder / place: _for_learner(source) for place, source in ({Path(lesson.name): lesson} | places).items()}
    backups = _replace(copies, folder)
    hand_out([lesson], folder)
    return backups


def _replace(copies: dict[Path, bytes], folder: Path) -> list[Path]:
    """Writes the files that differ, and returns the backups of what they held."""
    backups = []
    with _writing_to(folder):
        for path, content in copies.items():
            if not (path.is_file() and path.read_bytes() == content):
                backups += [path.rename(backup_name(path))] if os.path.lexists(path) else []
                write_whole(path, content)
    return backups


def backup_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.backup-{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def is_backup(path: Path) -> bool:
    return bool(re.search(r"\.backup-\d+$", path.stem))


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except FileExistsError as error:
        raise UserError(f"{error.filename} exists and is not a folder. Choose another name.") from error
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error


def write_whole(path: Path, content: bytes) -> None:
    """The next run would take a half-written file for a whole one, and keep it."""
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.rename(path)
    except OSError as error:  # a full disk names no file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
