"""Graphs. tests/data/programs/graphs.cu, which test_running.py runs, has their right use in C."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import gpulab
from gpusim.errors import UserError
from gpusim.frontends.running import run_program
from gpusim.frontends.session import SESSION

PROGRAMS = Path(__file__).parents[1] / "data/programs"
BUMP = "__global__ void bump(float* x) { x[threadIdx.x] += 1; }"


def captured(cp, work):
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph


@pytest.fixture
def findings_of(tools, tmp_path, capfd):
    def run(name):
        run_program([str(PROGRAMS / name)], [], 600, tmp_path / "found.json", False)
        return capfd.readouterr().out, json.loads((tmp_path / "found.json").read_text())["findings"]

    return run


def test_each_mistake_in_a_capture_returns_what_a_card_returned(findings_of):
    printed, found = findings_of("captures.cu")
    assert printed == (PROGRAMS / "captures.out").read_text()
    lines = (PROGRAMS / "captures.cu").read_text().splitlines()
    named = {re.search('"(.*?)[":]', lines[each["line"] - 1]) for each in found if each["kind"] == "argument"}
    assert {"wait for it", "wait for all", "copy", "allocate", "begin again"} <= {name[1] for name in named if name}


def test_mistakes_with_graphs_are_found_on_their_lines(findings_of):
    lines = enumerate((PROGRAMS / "graph_mistakes.cu").read_text().splitlines(), 1)
    owed = [(found[1], number) for number, text in lines if (found := re.search(r"// <- (\S+)", text))]
    found = findings_of("graph_mistakes.cu")[1]
    assert sorted((each["kind"], each["line"]) for each in found if each["kind"] != "leak") == sorted(owed)


def test_a_graph_repeats_every_librarys_work_and_a_capture_runs_none(cp):
    from numba import cuda

    @cuda.jit
    def double(x):
        x[cuda.threadIdx.x] *= 2

    def work():
        cp.add(x, x * 3, out=x)
        bump[1, 32](x)
        double[1, 32, cuda.external_stream(cp.cuda.get_current_stream().ptr)](view)

    x, bump = cp.zeros(32, "f"), gpulab.kernel(BUMP)
    view = cuda.as_cuda_array(x, sync=False)
    work()
    cp.cuda.Device().synchronize()
    graph = captured(cp, work)
    assert x.tolist() == [2] * 32
    for _ in range(2):
        graph.launch()
    assert x.tolist() == [146] * 32
    assert graph.debug_dot_str().count("->") == 3


def test_a_result_cannot_be_read_in_a_capture(simulated_cp):
    x = simulated_cp.zeros(32, "f")
    with pytest.raises(UserError, match="Invalidated") as error:
        captured(simulated_cp, lambda: gpulab.kernel(BUMP)[1, 32](np.zeros(32, "f")))
    assert "does not run until its graph is launched" in str(error.value.__context__)
    assert x.tolist() == [0] * 32


@pytest.mark.parametrize("waits", [True, False])
def test_branches_with_no_edge_between_them_race(simulated_cp, waits):
    cp = simulated_cp
    x, y, side = cp.zeros(32, "f"), cp.zeros(32, "f"), cp.cuda.Stream()

    def work():
        main = cp.cuda.get_current_stream()
        side.wait_event(main.record())
        x.__iadd__(1)
        if waits:
            side.wait_event(main.record())
        with side:
            cp.negative(x, out=y)
        main.wait_event(side.record())

    captured(cp, work).launch()
    assert y.tolist() == [-1] * 32
    assert ["branches of a graph" in finding.message for finding in SESSION.finish()] == [True] * (not waits)


def test_an_estimate_counts_each_launch_of_a_graph(simulated_cp):
    x = simulated_cp.zeros(32, "f")
    graph = captured(simulated_cp, lambda: [x.__iadd__(1) for _ in range(3)])
    assert len(gpulab.profile(lambda: (graph.launch(), graph.launch())).launches) == 6
    assert x.tolist() == [0] * 32
