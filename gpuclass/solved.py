"""What a learner has solved, from the verdicts saved in their notebooks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpusim.errors import UserError

from .contents import CHECK, Lesson, code_of, read_cells, recognise
from .handout import is_backup
from .lessons import with_labs

VERDICT = re.compile(r"(?m)^(.+?): (passed|failed|not solved yet|not checked)\.")


def _checked_at(cell: dict[str, Any]) -> float:
    """0 for a check that an earlier release ran."""
    notes = (output.get("metadata", {}).get("gpulab", {}) for output in cell.get("outputs", ()))
    return max((note.get("checked_at", 0) for note in notes), default=0)


def _statuses(cells: list[dict[str, Any]], course: list[Lesson]) -> dict[str, str]:
    checked = [name for source in code_of(cells) for name, _ in CHECK.findall(source)]
    ours = {name for lesson in course for name in lesson.answers}
    held = recognise(cells, course)
    names = [name for lesson in held for name in lesson.answers]
    in_turn = sorted(cells, key=lambda cell: (_checked_at(cell), cell.get("execution_count") or 0))
    printed = "\n".join("".join(output.get("text", "")) for cell in in_turn for output in cell.get("outputs", ()))
    latest = dict(VERDICT.findall(printed))
    return {name: latest.get(name, "not run") for name in names + [name for name in checked if name not in ours]}


def progress(folder: Path | None) -> Iterator[str]:
    folder = folder or Path("my-course" if Path("my-course").is_dir() else ".")
    paths = [path for path in sorted(folder.glob("[!.]*.ipynb")) if not is_backup(path)]
    if not paths:
        raise UserError(f"There are no notebooks in {folder}. Name the folder that gpulab start wrote.")
    course, width, passed = list(map(Lesson, with_labs(None))), max(len(path.stem) for path in paths), dict[str, bool]()
    for path in paths:
        try:
            statuses = _statuses(read_cells(path), course)
        except (ValueError, TypeError, AttributeError) as error:
            yield f"{path.stem:{width}}  cannot be read: {error}"
            continue
        left = [f"{name} ({status})" for name, status in statuses.items() if status != "passed"]
        untouched = set(statuses.values()) == {"not run"}
        if statuses:
            rest = "not started" if untouched else ", ".join(left)
            yield f"{path.stem:{width}}  {len(statuses) - len(left)} of {len(statuses)}  {rest}".rstrip()
        passed |= {name: passed.get(name, False) or status == "passed" for name, status in statuses.items()}
    yield f"Solved {sum(passed.values())} of {len(passed)}, as of the checks that you last ran and saved."
