"""Recursion, and launches from kernels. test_running.py compares two whole programs of these with a GPU."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab.core import simulating
from gpusim.device import DEVICE
from gpusim.frontends.running import run_program
from gpusim.interpreter.kernel_heap import STACK_SIZE, kernel_heap_in

PROGRAMS = Path(__file__).parents[1] / "data" / "programs"
MISTAKES = [
    (found[1], found[2], line)
    for line, text in enumerate((PROGRAMS / "child_mistakes.cu").read_text().splitlines(), 1)
    if (found := re.search(r";  // (\w+): (\S+)", text))
]
RECURSIVE = """__device__ int visit(int* seen, int node, int n) {
    if (node >= n || atomicExch(&seen[node], 1)) return 0;
    return 1 + visit(seen, 2 * node + 1, n) + visit(seen, 2 * node + 2, n);
}
__device__ __noinline__ int last_of(const int* a, int n) {
    int below = n ? last_of(a, n - 1) : 0;
    return below * below % 7 + a[n];
}
__global__ void visit_all(int* seen, int* total, int n) { atomicAdd(total, visit(seen, threadIdx.x, n)); }
__global__ void descend(const int* a, int* out, int n) { *out += 1; *out += last_of(a, n); }
"""
NESTED = """extern "C" __global__ void child(float* a, float x) { a[threadIdx.x] = x; }
extern "C" __global__ void parent(float* a) { child<<<1, 4>>>(a + 4 * threadIdx.x, threadIdx.x); }
"""


@cuda.jit("int64(int64)", device=True)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


@gpulab.kernel
def fibs(out):
    out[cuda.threadIdx.x] = fib(cuda.threadIdx.x)


@pytest.fixture(scope="module")
def recursive():
    return {name: gpulab.kernel(RECURSIVE, name) for name in ("visit_all", "descend")}


def test_numba_recurses(build):
    fibs[1, 11](out := np.zeros(11, np.int64))
    assert out.tolist() == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55]


def test_a_recursion_that_atomics_steer_is_not_taken_for_a_deadlock(recursive, build):
    recursive["visit_all"][1, 4](seen := np.zeros(100, np.int32), total := np.zeros(1, np.int32), 100)
    assert seen.all() and total[0] == 100


def test_the_stack_overflows_until_its_limit_is_raised(recursive, either, monkeypatch):
    ones, out = np.ones(301, np.int32), np.zeros(1, np.int32)
    with pytest.raises(gpulab.KernelError, match=r"(?s)line 6.*1,024 bytes.*cudaLimitStackSize"):
        recursive["descend"][1, 1](ones, out, 300)
    monkeypatch.setitem(kernel_heap_in(DEVICE.heap).other_limits, STACK_SIZE, 2**16)
    out[0], expected = 0, 0
    recursive["descend"][1, 1](ones, out, 300)
    for _ in ones:
        expected = expected * expected % 7 + 1
    assert out[0] == 1 + expected  # and so the tries with a smaller stack have left nothing behind


def test_an_overrun_deep_in_a_recursion_names_its_array(recursive, either):
    with pytest.raises(gpulab.KernelError, match=r"(?s)line 7.*reads a\[8\]"):
        recursive["descend"][1, 1](np.ones(8, np.int32), np.zeros(1, np.int32), 9)


def test_cupy_launches_children_and_a_trace_counts_their_work(simulated_cp):
    cp = simulated_cp
    parent, a = cp.RawModule(code=NESTED, options=("-dc",)).get_function("parent"), cp.zeros(12, cp.float32)
    with gpulab.trace() as t:
        parent((1,), (3,), (a,))
    assert a.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert t.counters["global_store_bytes"] == a.nbytes


@pytest.fixture
def run(tools, tmp_path, capfd):
    def run(name, *flags, arguments=()):
        run_program([str(PROGRAMS / name), *flags], arguments, 600, found := tmp_path / "found.json", False)
        return capfd.readouterr().out, {(f["kind"], f["line"]) for f in json.loads(found.read_text())["findings"]}

    with simulating():
        yield run


@pytest.mark.parametrize("case", sorted({case for case, _, _ in MISTAKES}))
def test_mistakes_with_children_are_found_on_their_lines(run, case):
    _, found = run("child_mistakes.cu", "-rdc=true", arguments=[case])
    assert found == {(kind, line) for name, kind, line in MISTAKES if name == case}


@pytest.mark.parametrize(("name", "flags"), [("recursion", []), ("children", ["-rdc=true"])])
def test_the_engine_prints_what_a_gpu_did(run, engine_alone, name, flags):
    engine_alone()
    assert run(f"{name}.cu", "-lcublas", "--extended-lambda", *flags) == ((PROGRAMS / f"{name}.txt").read_text(), set())
