"""A real notebook kernel, which is sent cells as JupyterLab sends them."""

import os

import nbformat
from nbclient import NotebookClient

from gpuclass.lessons import lessons


def notebook_kernel(backend):
    """Yields a function that runs a cell and returns its text. Its `outputs` are those of the latest cell."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=120, allow_errors=True)
    environment = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    with client.setup_kernel(env=environment | {"GPULAB_BACKEND": backend, "GPULAB_STRICT": ""}):

        def run(source, **metadata):
            client.nb.cells.append(cell := nbformat.v4.new_code_cell(source))
            client.kc.session.metadata = metadata
            client.execute_cell(cell, len(client.nb.cells) - 1)
            run.outputs = cell.outputs
            texts = (
                o.get("text") or o.get("data", {}).get("text/plain") or "\n".join(o.get("traceback", ()))
                for o in cell.outputs
            )
            return "".join(texts)

        assert run("import gpulab, numpy as np\nfrom numba import cuda") == ""
        yield run


def lesson_cell(containing, start=""):
    cells = (cell for path in lessons() for cell in nbformat.read(path, as_version=4).cells)
    return next(
        c.source for c in cells if c.cell_type == "code" and c.source.startswith(start) and containing in c.source
    )


def gpu_cell(containing):
    return lesson_cell(containing, "%%gpu")
