"""The plugin under which make runs the notebooks. A fault in it would let them pass unchecked."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat

from gpuclass.contents import Lesson
from gpuclass.lessons import lessons
from gpuclass.markers import solution_lines

LESSON = lessons()[6]
ANSWER = f"print({min(solution_lines(Lesson(LESSON).solved))!r})"
STRICTNESS = "import os; assert os.environ.get('GPULAB_STRICT') == {!r}"
INLINE = "import matplotlib.pyplot as plt; assert 'inline' in plt.get_backend()"
# Each notebook's cells, with whether they must pass.
NOTEBOOKS = {
    "notebooks": [(STRICTNESS.format("1"), True), (ANSWER, True), (INLINE, True), ("import gpulab, numpy as np", True)],
    "learner": [
        (STRICTNESS.format(None), True),
        (ANSWER, False),
        ("np", False),
        ("import spoilers", False),
        ("import sys; assert 'gpulab' not in sys.modules and os.getcwd().endswith('learner')", True),
    ],
}


def test_each_notebook_starts_afresh_under_the_rules_of_its_kind(tmp_path):
    for folder, cells in NOTEBOOKS.items():
        (tmp_path / folder).mkdir()
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source, _ in cells])
        nbformat.write(notebook, tmp_path / folder / LESSON.name)
    (tmp_path / "test_unit.py").write_text(f"def test_unit(): {STRICTNESS.format(None)}")
    (tmp_path / "pytest.ini").write_text(f"[pytest]\npythonpath = '{Path(__file__).parent}'")
    options = ["-v", "--color=no", "-p", "course_notebooks", "--nbval-lax", "--nbval-current-env"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *NOTEBOOKS, "test_unit.py"],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if name not in ("GPULAB_STRICT", "PYTEST_ADDOPTS")},
        capture_output=True,
        text=True,
    )
    passed = [outcome == "PASSED" for outcome in re.findall(r"::.* (PASSED|FAILED)", done.stdout)]
    assert passed == [*(passes for cells in NOTEBOOKS.values() for _, passes in cells), True], done.stdout + done.stderr
    assert "shows an answer that has not been earned" in done.stdout
