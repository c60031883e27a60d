"""cuBLAS, cuBLASLt and cuRAND find mistakes. test_running.py compares their results with a card's."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from gpulab.core import simulating
from gpusim.device.blas.formats import FORMATS, R_8F_E4M3, R_8F_E5M2
from gpusim.frontends.running import run_program

PROGRAM = Path(__file__).parents[1] / "data/programs/library_mistakes.cpp"


def test_each_mistake_is_found_on_its_line(tools, tmp_path):
    marks = {
        line: found.groups()
        for line, text in enumerate(PROGRAM.read_text().splitlines(), 1)
        if (found := re.search(r"// <- (\S+): (.*)", text))
    }
    with simulating():
        run_program([str(PROGRAM), "-lcublas", "-lcublasLt", "-lcurand"], (), 600, tmp_path / "found.json", False, ())
    found = json.loads((tmp_path / "found.json").read_text())["findings"]
    assert sorted((each["line"], each["kind"]) for each in found) == [(line, kind) for line, (kind, _) in marks.items()]
    assert not [each["message"] for each in found if marks[each["line"]][1] not in each["message"]]


@pytest.mark.parametrize(
    ("code", "values", "nearest"),
    [
        (R_8F_E4M3, [17, 19, -1000, 2**-9, 2**-10, np.nan], [16, 20, -448, 2**-9, 0, np.nan]),
        (R_8F_E5M2, [9, 11, 1e6, -(2**-16), 2**-17, np.nan], [8, 12, 57344, -(2**-16), 0, np.nan]),
    ],
)
def test_fp8_rounds_to_even_and_saturates(code, values, nearest):
    kind = FORMATS[code]
    np.testing.assert_array_equal(kind.widened(kind.rounded(np.array(values))), nearest)


def test_cupy_reaches_the_routines_for_triangles_and_batches(simulated_cp):
    from cupy import cublas
    from cupyx.scipy.linalg import solve_triangular

    cp, batch = simulated_cp, np.random.default_rng(0).random((2, 4, 4)) + np.eye(4)
    a, x = batch[0], batch[1, 0]
    np.testing.assert_allclose(cublas.syrk("N", cp.asarray(a)).get(), np.triu(a @ a.T))
    np.testing.assert_allclose(cublas.dgmm("L", cp.asarray(a), cp.asarray(x)).get(), x[:, None] * a)
    solved = solve_triangular(cp.asarray(batch), cp.asarray(batch)).get()
    np.testing.assert_allclose(solved, np.linalg.solve(np.triu(batch), batch), atol=1e-12)
