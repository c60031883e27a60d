"""The labs' verdicts. nbval runs their solutions."""

import pytest
from answers import replacing

import gpulab
from gpulab.classroom.markers import remove_solutions
from gpulab.core import course_folder

EXERCISES = {"lab-heat.cu": "heat-plate", "lab-nearest.cu": "nearest-station"}
ON_THE_HOST = """for (int h = 0; h < n_houses; ++h) {
    auto far = [&](int s) { int x = houses[h].x - stations[s].x, y = houses[h].y - stations[s].y; return x*x + y*y; };
    for (int s = nearest[h] = 0; s < n_stations; ++s) if (far(s) < far(nearest[h])) nearest[h] = s;
}
CUDA_CHECK(cudaFree(device_houses));"""


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("lab-heat.cu", remove_solutions, "not solved yet"),
        ("lab-nearest.cu", replacing("__syncthreads();", ""), "race"),
        ("lab-nearest.cu", replacing("here, tile[i]", "here, stations[first + i]"), "global_load_bytes came to"),
        ("lab-nearest.cu", replacing("CUDA_CHECK(cudaFree(device_houses));", ON_THE_HOST), "not come from the GPU"),
    ],
    ids=["blank", "race", "budget", "host"],
)
def test_a_lab_that_is_not_done_says_why(tools, tmp_path, file, edit, message):
    (tmp_path / file).write_text(edit((course_folder() / "labs" / file).read_text()))
    verdict = gpulab.check(EXERCISES[file], tmp_path / file)
    assert not verdict and message in repr(verdict)
