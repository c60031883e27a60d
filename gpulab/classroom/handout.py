"""The learner's copy of the lessons: no solutions and no outputs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from uuid import uuid4

import nbformat

from ..core import UserError, docs_folder
from .choosing import companions
from .contents import Lesson
from .markers import remove_solutions

PAGE_LINK = r"\]\(\.\./docs/((?:glossary|cheatsheet)\.md)\)"  # a learner has these beside the lessons


def learner_copy(lesson: Path) -> nbformat.NotebookNode:
    """The lesson as a learner first sees it."""
    try:
        notebook = nbformat.read(lesson, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise UserError(f"Cannot read {lesson} as a notebook: {error}") from error
    notebook.metadata["gpulab"] = {"version": 1}
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type != "code":
            cell.source = re.sub(PAGE_LINK, r"](\1)", cell.source)
            continue
        try:
            cell.source = remove_solutions(cell.source)
        except ValueError as error:
            raise UserError(f"{lesson.name}, cell {number}, {error}.") from error
        cell.outputs, cell.execution_count = [], None
        cell.metadata.pop("execution", None)  # the recorded run's timestamps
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
    copies = {path: _for_learner(source) for path, source in places.items() if not os.path.lexists(path)}
    with _writing_to(folder):
        for path, content in copies.items():
            write_whole(path, content)
    return [folder / lesson.name for lesson in lessons if folder / lesson.name in copies]


def restore(lesson: Path, folder: Path) -> list[Path]:
    """Put a lesson and its exercises' files back as they were handed out. Returns the backups of what differed."""
    answers = Lesson(lesson).files.values()
    places = {p: source for p, source in companions(lesson).items() if p in answers or p.parts[0] != "programs"}
    copies = {folder / place: _for_learner(source) for place, source in ({Path(lesson.name): lesson} | places).items()}
    backups = []
    with _writing_to(folder):
        for path, content in copies.items():
            if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
                names = (path.with_name(f"{path.stem}.backup-{number}{path.suffix}") for number in count(1))
                backups.append(path.rename(next(name for name in names if not os.path.lexists(name))))
    hand_out([lesson], folder)
    return backups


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
    finally:
        partial.unlink(missing_ok=True)
