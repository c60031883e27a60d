"""Mistakes that CUDA programmers have reported. Their faults and lines are model-labelled."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import gpulab
from gpulab.core import Trace
from gpusim.device import listening

CASES = sorted((Path(__file__).parents[1] / "data" / "mistakes").iterdir())
each_case = pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)


def load_kernel(folder, version):
    [path] = folder.glob(f"{version}.*")
    if path.suffix == ".cu":
        return gpulab.kernel(path.read_text())
    spec = importlib.util.spec_from_file_location(f"{folder.name}_{version}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return gpulab.kernel(module.kernel)


def make_argument(spec, rng):
    if "scalar" in spec:
        return spec["value"]
    fill, _, limit = spec["fill"].partition(":")
    if fill == "randint":
        return rng.integers(int(limit), size=spec["shape"]).astype(np.dtype(spec["array"]))
    values = rng.random(spec["shape"]) * {"random": 1, "zeros": 0, "nan": np.nan}[fill]
    return values.astype(spec["array"])


def launch(folder, version):
    case = json.loads((folder / "case.json").read_text())
    case |= case.get("bad_launch", {}) if version == "bad" else {}
    rng = np.random.default_rng(0)
    arguments = [make_argument(spec, rng) for spec in case["args"]]
    expected = eval(case["expected"], {"np": np} | {f"a{i}": a for i, a in enumerate(arguments)})
    load_kernel(folder, version)[case["grid"], case["block"], 0, case["shared_bytes"]](*arguments)
    return case, gpulab.compare(arguments[case["output"]], expected), arguments[case["output"]]


@each_case
@pytest.mark.parametrize("optimise", [True, False])
def test_bad_gets_its_finding_on_its_line(folder, optimise):
    with listening(trace := Trace(optimise)):
        case, comparison, _ = launch(folder, "bad")
    faults = [finding for finding in trace.findings if finding.is_fault]
    if case["fault"] == "wrong-result":
        assert not comparison.passed
        assert not faults
    else:
        lines = {finding.line for finding in trace.findings if finding.kind == case["fault"]}
        assert lines
        assert lines <= set(case["line"] or [None])
        # The wrong step of the endless loop also makes the other block's threads overlap.
        assert {fault.kind for fault in faults} <= {
            case["fault"],
            "race" if case["fault"] == "timeout" else "",
        }


@each_case
@pytest.mark.parametrize("optimise", [True, False])
def test_good_gets_no_fault(folder, optimise):
    with listening(trace := Trace(optimise)):
        _, comparison, _ = launch(folder, "good")
    assert comparison.passed
    assert [finding for finding in trace.findings if finding.is_fault] == []


@each_case
def test_good_is_right_on_this_side(folder):
    assert launch(folder, "good")[1].passed
