"""`gpulab validate`: tries an instructor's lessons as their students will meet them."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from textwrap import indent

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from gpulab.exercises import own_exercises
from gpusim.errors import UserError

from ..contents import CHECK, Lesson, read_cells, read_course, squeezed
from ..handout import hand_out, write_whole
from ..lessons import choose, companions, is_own, lessons
from .confinement import can_confine
from .forked_kernels import kernel_manager
from .marker import Marker, scratch_folder
from .marks import PASSED, Mark, MarkingSettings
from .submission import PROGRAMS
from .whole_class import checked_lessons

SECONDS, GIBIBYTES = 60, 4  # as `gpulab grade` has them
SHORTEST_SECRET = 20  # characters. A shorter solution, such as `return a + b`, may turn up by chance
SOLUTION = re.compile(r"(?s)BEGIN SOLUTION[^\n]*\n(.*?)\n[^\n]*END SOLUTION")
LIKE_A_MARKER = re.compile(r"(?im)^\W*((begin|start|end)[\W_]*solutions?|solutions?[\W_]*(begin|start|end)s?)\W*$")


def _texts(path: Path) -> dict[str, str]:
    """By where each stands."""
    if path.suffix == ".ipynb":
        return {f"{path.name}, cell {number}": cell["source"] for number, cell in enumerate(read_cells(path), 1)}
    return {path.name: path.read_text(encoding="utf-8", errors="replace")}


def _leaks(lesson: Lesson, handout: Path, exercises: set[str]) -> Iterator[str]:
    solved = {
        place: text for path in (lesson.path, *companions(lesson.path).values()) for place, text in _texts(path).items()
    }
    given = {
        place: text for path in sorted(handout.rglob("*.*")) if path.is_file() for place, text in _texts(path).items()
    }
    secrets = [(place, squeezed(secret)) for place, text in solved.items() for secret in SOLUTION.findall(text)]
    for place, text in given.items():
        if marker := LIKE_A_MARKER.search(text):
            yield f"{place} reaches students with {marker[0].strip()!r}, which is not how a marker is written."
        for origin in (o for o, secret in secrets if len(secret) >= SHORTEST_SECRET and secret in squeezed(text)):
            yield f"The solution in {origin} reaches students in {place}."
    checked = {name for source in lesson.solved for name, _ in CHECK.findall(source)}
    elsewhere = {name for other in read_course(lesson.path.parent) for name in other.answers}
    for name in sorted(checked & exercises - elsewhere):
        yield f"{name} is checked, but no solution markers come before its check, so its answer reaches students."


def _errors(path: Path, copy: str) -> Iterator[str]:
    notebook = nbformat.read(path, 4)
    manager = kernel_manager(path.parent.with_name("kernel.json"))
    client = NotebookClient(notebook, manager, timeout=5 * SECONDS, allow_errors=True)
    try:
        client.execute(
            cwd=path.parent, cleanup_kc=True, env=os.environ | {"GPULAB_STRICT": "0", "GPULAB_BACKEND": "sim"}
        )
    except (CellTimeoutError, DeadKernelError):
        yield f"The {copy} copy hangs, or crashes its Python."
    for number, cell in enumerate(notebook.cells, 1):
        for error in (output for output in cell.get("outputs", ()) if output.output_type == "error"):
            if "raises-exception" not in cell.metadata.get("tags", ()):
                yield f"In the {copy} copy, cell {number} raises {error.ename}: {error.evalue}".removesuffix(": ")
                return


def _marks(lesson: Lesson, copy: Path, marker: Marker) -> dict[str, Mark]:
    with scratch_folder() as scratch:
        shutil.copytree(copy, scratch / "work")
        # With something added, since the grader does not run what is as it was handed out.
        notebook = nbformat.read(path := scratch / "work" / lesson.path.name, 4)
        notebook.cells.append(nbformat.v4.new_code_cell("pass"))
        nbformat.write(notebook, path)
        for path in (scratch / "work" / place for place in lesson.files.values() if place.suffix in PROGRAMS):
            if path.is_file():
                path.write_bytes(path.read_bytes() + b"\n//\n")
        found = marker.afresh(scratch).lessons
    return found.get(lesson.path.stem) or found.get("", {})


def _problems(lesson: Lesson, scratch: Path) -> Iterator[str]:
    blank, solved = scratch / "blank/work", scratch / "solved/work"
    hand_out([lesson.path], blank)
    yield from _leaks(lesson, blank, set(own_exercises(lesson.path.parent)))
    for place, source in ({Path(lesson.path.name): lesson.path} | companions(lesson.path)).items():
        write_whole(solved / place, source.read_bytes())
    settings = MarkingSettings((lesson.path.stem,), str(lesson.path.parent), SECONDS, GIBIBYTES, can_confine())
    marker = Marker([lesson], settings)
    if lesson.answers:
        marker.rehearse(settings.lessons)
    for name, mark in _marks(lesson, solved, marker).items() if lesson.answers else ():
        if mark.status != PASSED:
            yield f"Your solution of {name} is marked {mark.status}. {mark.message}".strip()
    for name, mark in _marks(lesson, blank, marker).items() if lesson.answers else ():
        if mark.status == PASSED:
            yield f"The blank copy passes {name}. Do its markers hold the whole solution?"
    yield from _errors(solved / lesson.path.name, "solved")
    yield from _errors(blank / lesson.path.name, "blank")


def _strays(folder: Path) -> Iterator[str]:
    """The files of exercises that go out with no lesson. Marking finds them, but students' checks would not."""
    own = [lesson for lesson in read_course(folder) if is_own(lesson.path)]
    handed_out = {source.name for lesson in own for source in companions(lesson.path).values()}
    for path in (path for path in sorted(folder.glob("[!.]*.exercises.py")) if path.name not in handed_out):
        text = path.read_text(encoding="utf-8", errors="replace")
        users = [lesson for lesson in own if any(re.search(f"[\"']{re.escape(n)}[\"']", text) for n in lesson.answers)]
        name = f"{users[0].path.stem}.exercises.py" if len(users) == 1 else "LESSON.exercises.py, after its notebook"
        advice = f"Move its exercises into {name}" if (folder / name).exists() else f"Rename it to {name}"
        yield f"{path.name} matches no lesson, so no student would receive it. {advice}."


def validate(folder: Path, choice: Sequence[str], say: Callable[[str], object]) -> bool:
    if not (own := [path for path in lessons(folder) if path.parent == folder.resolve()]):
        raise UserError(f"{folder} holds no notebook. Name the folder that you give to --extra.")
    is_sound = True
    for stray in _strays(folder):
        say(stray)
        is_sound = False
    for path in choose(own, choice):
        try:
            [lesson] = [lesson for lesson in checked_lessons(folder, [path.name]) if lesson.path == path]
            with scratch_folder() as scratch:
                problems = list(_problems(lesson, scratch))
        except UserError as error:
            problems = [str(error)]
        if problems:
            say("\n".join([f"{path.stem}: not ready.", *(indent(problem, "    ") for problem in problems)]))
        else:
            count = len(lesson.answers)
            say(f"{path.stem}: ready, with {count} exercise{'s' * (count != 1)}.")
        is_sound &= not problems
    return is_sound
