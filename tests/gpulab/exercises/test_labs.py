"""The labs' verdicts. nbval runs their solutions."""

from dataclasses import replace

import pytest
from answers import replacing

import gpulab
from gpuclass.markers import remove_solutions
from gpulab.core import course_folder
from gpulab.exercises.tables import course_exercises

EXERCISES = {"lab-heat.cu": "heat-plate", "lab-nearest.cu": "nearest-station"}
ON_THE_HOST = """for (int h = 0; h < n_houses; ++h) {
    auto far = [&](int s) { int x = houses[h].x - stations[s].x, y = houses[h].y - stations[s].y; return x*x + y*y; };
    for (int s = nearest[h] = 0; s < n_stations; ++s) if (far(s) < far(nearest[h])) nearest[h] = s;
}
CUDA_CHECK(cudaFree(device_houses));"""
ROUND_TRIP = """CUDA_CHECK(cudaMemcpy(plate, next, bytes, cudaMemcpyDeviceToHost));
CUDA_CHECK(cudaMemcpy(now, plate, bytes, cudaMemcpyHostToDevice));"""


@pytest.fixture(autouse=True)
def ample_time(monkeypatch):
    for name in EXERCISES.values():
        monkeypatch.setitem(course_exercises(), name, replace(course_exercises()[name], seconds=600))


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("lab-heat.cu", replacing("dim3 block(32, 8);", "dim3 block(16, 16);")),
        ("lab-nearest.cu", replacing("first += TILE", "first += 32", "min(TILE, ", "min(32, ")),
    ],
    ids=["square blocks", "short tiles"],
)
def test_a_sound_answer_in_another_style_passes(tools, tmp_path, file, edit):
    (tmp_path / file).write_text(edit((course_folder() / "labs" / file).read_text()))
    assert gpulab.check(EXERCISES[file], tmp_path / file)


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("lab-heat.cu", remove_solutions, "not solved yet"),
        ("lab-heat.cu", replacing("std::swap(now, next);", ROUND_TRIP), "the bytes copied to the device"),
        ("lab-nearest.cu", replacing("__syncthreads();", ""), "race"),
        ("lab-nearest.cu", replacing("here, tile[i]", "here, stations[first + i]"), "global_load_bytes came to"),
        ("lab-nearest.cu", replacing("CUDA_CHECK(cudaFree(device_houses));", ON_THE_HOST), "not come from the GPU"),
    ],
    ids=["blank", "copies", "race", "budget", "host"],
)
def test_a_lab_that_is_not_done_says_why(tools, tmp_path, file, edit, message):
    (tmp_path / file).write_text(edit((course_folder() / "labs" / file).read_text()))
    verdict = gpulab.check(EXERCISES[file], tmp_path / file)
    assert not verdict and message in repr(verdict)
