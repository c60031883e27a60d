"""Run solved lessons on a GPU, and keep their outputs and recordings."""

import datetime
import os
import re
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError
from tqdm import tqdm

from gpulab.core import backend, course_folder, course_lessons, device
from gpulab.notebook import LIVE_LABEL, NOT_RUN, is_gpu_cell, save
from gpusim.errors import UserError

CELL_SECONDS = 300


def record_all(paths: list[Path]) -> None:
    """A lesson that fails keeps its old outputs and recordings, and the others are still recorded."""
    if not backend().can_time:
        raise UserError("Recording needs a GPU: a recording is what a real card showed.")
    failures = []
    for path in tqdm(paths, desc="Recording", unit="lesson"):
        try:
            _record(path, device().name)
        except (CellExecutionError, CellTimeoutError, OSError, ValueError) as error:
            failures.append(f"{path.name} was left as it was: {error}")
    if failures:
        raise UserError("\n".join(failures))


def _record(path: Path, card: str) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=CELL_SECONDS, record_timing=False)
    client.execute(
        cwd=path.parent, env=os.environ | {"GPULAB_BACKEND": "gpu", "GPULAB_STRICT": "1", "TQDM_DISABLE": "1"}
    )
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = _joined(cell.outputs)
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    if skipped := re.search(rf"({re.escape(NOT_RUN)}|\S+: not checked).*", printed):
        raise ValueError(skipped[0])
    date = datetime.date.today().isoformat()
    notebook.metadata["gpulab"] = {"version": 1, "card": card, "date": date}
    if cells := [cell for cell in notebook.cells if cell.cell_type == "code" and is_gpu_cell(cell.source)]:
        ours = path.resolve() in course_lessons()  # an instructor's lesson keeps its recordings beside it
        file = course_folder() / f"recordings/{path.stem}.json" if ours else path.with_suffix(".recordings.json")
        save(file, path, card, date, {cell.source: without_label(cell.outputs, card) for cell in cells})
    nbformat.write(notebook, path)


def _joined(outputs: list[Any]) -> list[Any]:
    """Text arrives in pieces. nbclient would join all of a cell's, and so move a label away from its picture."""
    joined: list[Any] = []
    for output in outputs:
        if joined and output.output_type == "stream" and joined[-1].get("name") == output.name:
            joined[-1].text += output.text
        else:
            joined.append(output)
    return joined


def without_label(outputs: list[Any], card: str) -> list[dict[str, Any]]:
    """A replay prints a label of its own."""
    label, *rest = outputs
    text = label["text"].removeprefix(LIVE_LABEL.format(card) + "\n")
    return [{**label, "text": text}, *rest] if text else rest
