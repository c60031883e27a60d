"""Counters against Nsight Compute's saved figures, and against figures worked out from the definitions."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import gpulab

spec = importlib.util.spec_from_file_location("counters", Path(__file__).parents[2] / "benchmarks" / "counters.py")
benchmark = importlib.util.module_from_spec(spec)
spec.loader.exec_module(benchmark)

MEASURED = [
    pytest.param(launch, id=f"{path.stem}-{launch['kernel']}")
    for path in sorted(benchmark.DATA.glob("*.json"))
    for launch in json.loads(path.read_text())["launches"]
]


@pytest.mark.parametrize("launch", MEASURED)
def test_counters_equal_nsight_computes(launch):
    assert benchmark.simulated(launch) == launch["counters"]


def count(body):
    """For two blocks of two warps."""
    source = f"""__global__ void k(float* a, float* out, int n) {{ __shared__ float s[2048];
        int t = threadIdx.x, i = blockIdx.x * 64 + t;
        {body}
    }}"""
    with gpulab.trace() as trace:
        gpulab.kernel(source)[2, 64](np.ones(4096, np.float32), np.zeros(4096, np.float32), 5)
    assert [finding for finding in trace.findings if finding.is_fault] == []
    return trace


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[i] = a[i] * a[i] + 1;", {"flops": 256, "float64_flops": 0, "arithmetic_intensity": 256 / 1024}),
        ("out[i] = a[i] * 0.1;", {"flops": 128, "float64_flops": 128}),
        ("for (int k = 0; k < n; k++) out[i] += a[k];", {"flops": 640, "divergent_branches": 0}),
        (
            "if (i < 100) out[i] = a[0];",
            {"global_load_bytes": 400, "global_load_sectors": 4, "global_store_sectors": 13},
        ),
        ("((float4*)out)[i] = ((float4*)a)[i];", {"global_load_requests": 4, "global_store_bytes": 2048}),
        ("if (t % 2) out[i] = 1;", {"divergent_branches": 4}),
        ("if (t < 32) out[i] = 1;", {"divergent_branches": 0, "global_store_requests": 2}),
        ("if (t < 40) out[i] = 1;", {"divergent_branches": 2}),
        (
            "atomicAdd(out + t % 16, 1);",
            {"global_atomics": 128, "global_atomic_requests": 4, "global_atomic_sectors": 8},
        ),
        ("out[i] = __shfl_xor_sync(~0u, a[i], 1);", {"shuffles": 4}),
        (
            "s[t] = 0; __syncthreads(); atomicAdd(s, 1); __syncthreads(); out[i] = s[0];",
            {"barriers": 4, "shared_atomics": 128, "shared_load_requests": 4, "shared_load_conflicts": 0},
        ),
        (
            "s[32 * t] = a[i]; __syncthreads(); out[i] = s[t % 4 * 32];",
            {"shared_store_conflicts": 4 * 31, "shared_load_conflicts": 4 * 3, "shared_store_bytes": 512},
        ),
    ],
)
def test_counters_follow_their_definitions(body, expected):
    counters = count(body).counters
    assert {name: counters[name] for name in expected} == expected


def test_counters_by_line():
    lines = count("float v = a[2 * i];\nv *= n;\nout[i] = v;").counters_by_line
    rows = {line: (c["global_load_sectors"], c["flops"], c["global_store_sectors"]) for line, c in lines.items()}
    assert rows == {3: (32, 0, 0), 4: (0, 128, 0), 5: (0, 0, 16)}


@pytest.fixture
def mock_ncu(tmp_path, monkeypatch):
    """Puts an `ncu` on the PATH that prints the given counters in the real one's layout."""

    def install(figures):
        rows = ['==PROF== Connected\ncard: Mock\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"']
        for kernel, counters in figures.items():
            rows += [f'"0","{kernel}","{benchmark.METRICS[name]}","","{value:,}"' for name, value in counters.items()]
        (tmp_path / "ncu").write_text(f"#!{sys.executable}\nprint({chr(10).join(rows)!r})")
        (tmp_path / "ncu").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


def test_the_command_compares_saves_and_fails_on_a_difference(mock_ncu, tmp_path, capsys):
    figures = {launch["kernel"]: benchmark.simulated(launch) for launch in benchmark.launches()}
    mock_ncu(figures)
    assert benchmark.main(["--save", str(tmp_path / "saved.json")]) == 0
    saved = json.loads((tmp_path / "saved.json").read_text())
    assert saved | {"launches": saved["launches"][:8]} == benchmark.REFERENCE | {"gpu": "Mock"}

    figures["stride_2"]["global_load_sectors"] += 1
    mock_ncu(figures)
    assert benchmark.main([]) == 1
    assert "65 != 64" in capsys.readouterr().out

    del figures["stride_2"]
    mock_ncu(figures)
    with pytest.raises(SystemExit, match="did not measure every kernel"):
        benchmark.main([])


def test_the_profiled_child_launches_every_kernel(side, capsys):
    assert benchmark.main(["--child"]) == 0
    assert capsys.readouterr().out == f"card: {gpulab.device().name}\n"


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize(("bins", "collisions"), [(1, 8 * 31), (4, 8 * 28), (32, 0), (256, 0)])
def test_atomics_collide_where_lanes_of_a_warp_share_an_address(space, bins, collisions):
    kernel = gpulab.kernel(f"""__global__ void k(int* global, int bins) {{
        __shared__ int shared[256]; int t = threadIdx.x;
        shared[t] = 0; __syncthreads(); atomicAdd(&{space}[t % bins], t); __syncthreads(); global[t] += shared[t];
    }}""")
    with gpulab.trace() as trace:
        kernel[1, 256](np.zeros(256, np.int32), bins)
    assert trace.counters[f"{space}_atomic_collisions"] == collisions
