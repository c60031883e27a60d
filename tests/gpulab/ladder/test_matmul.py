import dataclasses
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cuda.bindings import nvrtc

import gpulab
from gpulab.core import simulating
from gpulab.core.backends.gpu import Gpu
from gpulab.core.backends.selection import using
from gpulab.ladder import rungs as _rungs
from gpulab.ladder.rungs import RUNGS
from gpusim.limits import LIMITS

PORTABLE = [method for method in RUNGS if RUNGS[method].oldest_card != _rungs.HOPPER]  # see test_hopper.py
HAND_WRITTEN = [method for method in PORTABLE if not method.startswith("cutlass")]
each_method = pytest.mark.parametrize("method", [*PORTABLE, "cublas"])


def matrices(m, n, k, method="naive"):
    rng, dtype = np.random.default_rng(0), RUNGS.get(method, RUNGS["naive"]).dtype
    return rng.standard_normal((m, k)).astype(dtype), rng.standard_normal((k, n)).astype(dtype)


def is_product(got, a, b):
    """In float16 the one rounding of the result is allowed for, and no more."""
    tolerance = 1e-3 if a.dtype == np.float16 else 1e-5
    return got.dtype == a.dtype and gpulab.compare(got, a.astype(float) @ b, tolerance).passed


@each_method
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (17, 33, 47), (1, 270, 5), (270, 1, 3), (2, 3, 300), (0, 3, 2), (3, 0, 2), (2, 3, 0)]
)
def test_any_shape(side, method, shape):
    a, b = matrices(*shape, method)
    product = gpulab.matmul(a, b, method)
    assert isinstance(product, np.ndarray)
    assert is_product(product, a, b)


@pytest.mark.gpu
@each_method
@pytest.mark.parametrize(
    "shape", [(1025, 1023, 517), (4352, 4, 4), (3, 5000, 9), (5, 7, 3001), (512, 768, 1024), (9_000_000, 2, 3)]
)
def test_large_shapes(method, shape):
    a, b = matrices(*shape, method)
    assert is_product(gpulab.matmul(a, b, method), a, b)


@each_method
def test_device_arrays_stay_on_the_device_and_may_start_anywhere(side, method):
    a, b = matrices(5, 8, 16, method)
    shifted = [gpulab.to_device(np.append(x.flat[0], x))[1:].reshape(x.shape) for x in (a, b)]
    space = gpulab.zeros(42, a.dtype)
    assert is_product(gpulab.matmul(gpulab.to_device(a), b, method).get(), a, b)
    assert is_product(gpulab.matmul(*shifted, method, out=space[1:41].reshape(5, 8)).get(), a, b)
    assert not space.get()[[0, -1]].any()


@each_method
def test_transposed_and_strided_views(side, method):
    a, _ = matrices(9, 1, 14, method)
    out = np.zeros((9, 18), a.dtype)
    gpulab.matmul(a[:, ::2], a[:, ::2].T, method, out=out[:, ::2])
    assert is_product(out[:, ::2], a[:, ::2], a[:, ::2].T)
    assert not out[:, 1::2].any()


@pytest.mark.parametrize("method", ["naive", "cublas", "pipelined", "cutlass"])
def test_float16_matrices_suit_every_method(side, method):
    a, b = matrices(9, 10, 11, "mma")
    assert is_product(gpulab.matmul(a, b, method), a, b)


def test_a_float16_rung_rounds_float32_matrices(side):
    a, b = matrices(9, 10, 11)
    product = gpulab.matmul(a, b, "mma")
    assert product.dtype == np.float32
    assert is_product(product.astype(np.float16), a.astype(np.float16), b.astype(np.float16))


@pytest.mark.parametrize("method", ["naive", "tiled", "pipelined", "splitk"])
def test_a_product_too_tall_for_one_grid(side, method, monkeypatch):
    monkeypatch.setitem(LIMITS, "grid", (100, 2, 1))
    a, b = matrices(300, 3, 4)
    assert is_product(gpulab.matmul(a, b, method), a, b)


@pytest.mark.parametrize(
    ("shape", "launches"),
    [
        ((70, 64, 40), "wide"),
        ((70, 64, 41), "resize wide"),
        ((700, 3, 5), "resize wide resize"),
        ((9, 301, 40), "resize wide resize"),
    ],
)
def test_one_launch_pads_both_inputs(shape, launches):
    a, b = matrices(*shape)
    with gpulab.trace() as trace:
        assert is_product(gpulab.matmul(a, b, "wide"), a, b)
    assert [run.kernel.split("<")[0] for run in trace.runs] == launches.split()


@pytest.mark.parametrize("method", PORTABLE)
def test_the_rungs_have_no_faults(method):
    a, b = matrices(137, 135, 200, method)
    with gpulab.trace() as trace:
        assert is_product(gpulab.matmul(a, b, method), a, b)
    may_be_slow = method in ("outer", "wide", "wmma", "cutlass", "cutlass_half")  # what the next rung mends
    may_be_slow |= method == "matvec"  # which is not made for many columns
    assert [finding for finding in trace.findings if finding.is_fault or not may_be_slow] == []
    assert trace.counters["tensor_flops" if a.dtype == np.float16 else "flops"] >= 2 * 137 * 135 * 200


@pytest.mark.parametrize("method", PORTABLE)
def test_a_rung_compiles_for_its_oldest_card_and_the_newest(method):
    cards = [divmod(int(number), 10) for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    oldest = min(card for card in cards if card >= RUNGS[method].oldest_card)
    for card in (oldest, max(cards)):
        assert 0 < gpulab.rung(method).resources(card).registers <= 255


@pytest.mark.parametrize("method", HAND_WRITTEN)
def test_no_library_product_is_inside_a_hand_written_rung(method):
    assert set(re.findall(r"#include <(.*)>", gpulab.source(method))) <= {"mma.h", "cuda_fp16.h"}


@pytest.mark.parametrize(("method", "card", "needed"), [("wmma", (6, 1), "7.0"), ("mma", (7, 5), "8.0")])
def test_an_old_card_is_refused_and_can_simulate(method, card, needed):
    old = Gpu(dataclasses.replace(gpulab.device(), name="old card", compute_capability=card))
    a, b = matrices(3, 3, 3, method)
    with using(old), pytest.raises(RuntimeError, match=f"capability {needed} or newer, and the old card has"):
        gpulab.matmul(a, b, method)
    with gpulab.trace():
        assert is_product(gpulab.matmul(a, b, method), a, b)


def assert_the_sanitizer_finds_nothing(tool, methods, shapes, timeout=None, dtype="f4"):
    """A method is a name, or a rung's name and constants."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    script = (
        "import cupy, gpulab, numpy as np\n"
        "cupy.cuda.set_allocator(None)\n"  # a pool would hide overruns
        f"for method in {methods}:\n"
        "    method = method if isinstance(method, str) else gpulab.rung(method[0], **method[1])\n"
        f"    for m, n, k in {shapes}:\n"
        f"        gpulab.matmul(np.ones((m, k), '{dtype}'), np.ones((k, n), '{dtype}'), method)"
    )
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_the_sanitizer_finds_nothing(tool):
    assert_the_sanitizer_finds_nothing(tool, HAND_WRITTEN, [(137, 135, 200), (300, 1, 3), (1, 1, 1), (130, 136, 264)])


@pytest.mark.parametrize(
    ("method", "constants", "threads"),
    [
        ("tiled", {"TILE": 8}, 64),
        ("outer", {"TM": 4, "BM": 64}, 256),
        ("pipelined", {"BM": 64, "BN": 64, "TM": 8}, 64),
        ("mma", {"STAGES": 2, "WM": 32}, 256),
    ],
)
def test_a_rung_with_other_constants(side, method, constants, threads):
    rung, (a, b) = gpulab.rung(method, **constants), matrices(70, 130, 150, method)
    assert rung.threads == threads
    assert constants.items() <= rung.constants.items()
    assert is_product(gpulab.matmul(a, b, rung), a, b)


@pytest.mark.parametrize(
    ("constants", "message"),
    [({"TILE": 8}, "It has BM, BN, BK, TM, TN"), ({"TM": 0}, "from 1 to"), ({"TM": 2.5}, "whole numbers")],
)
def test_bad_constants_are_named(constants, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpulab.rung("outer", **constants)


def test_constants_that_do_not_fit_together_do_not_compile():
    with pytest.raises(gpulab.CompileError, match="whole warp tiles"):
        gpulab.rung("pipelined", BM=96).resources()


def test_resources_show_spills_and_dynamic_shared_memory():
    assert gpulab.rung("tiled").resources((9, 0))[1:] == (0, 2 * 16 * 16 * 4)
    assert gpulab.rung("pipelined").resources((9, 0)).local_bytes == 0
    assert gpulab.rung("warptiled", BN=256, TN=16).resources((9, 0)).local_bytes > 0
    assert gpulab.rung("mma").resources((9, 0)).shared_bytes == 3 * 256 * 64 * 2


@pytest.mark.parametrize("size", [1, 3, 4, 1023, 8195, 20_002])
def test_add_and_sum(side, size):
    x, y = np.random.default_rng(0).integers(1, 9, (2, size)).astype(np.float32)
    out, total = gpulab.empty(size), gpulab.zeros(1)
    gpulab.kernel(gpulab.source("add"))[-(-size // 1024), 256](x, y, out, size)
    gpulab.kernel(gpulab.source("sum"))[-(-size // 8192), 256](x, total, size)
    assert np.array_equal(out.get(), x + y)
    assert total.get()[0] == x.sum()


def test_a_matrix_too_large_to_index_is_refused(monkeypatch):
    monkeypatch.setattr("gpulab.ladder.plans.MAX_INDEX", 15)
    with simulating(), pytest.raises(ValueError, match="at most 15, padding included"):
        gpulab.matmul(*matrices(3, 3, 3), "wide")


A, B = matrices(3, 3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((A, B[:2]), "3 columns but b has 2 rows"),
        ((A.astype(float), B), "float64"),
        ((A.astype(np.float16), B), "one type"),
        ((A[0], B), "must be a matrix"),
        (([[1]], B), "list"),
        ((A, B, "fast"), "naive, tiled, cublas"),
        ((A, B, "tiled", A), "shares memory"),
        ((A, B, "tiled", A[:2].copy()), r"shape \(3, 3\)"),
    ],
)
def test_bad_input_is_named(side, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpulab.matmul(*arguments)
