"""Indices that are legal and probably wrong, and findings that a kernel allows."""

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab.core import simulating

TILE = """__global__ void k(const float* x, float* out) {
    __shared__ float tile[8][8]; int r = threadIdx.y, c = threadIdx.x;
    tile[r][c] = x[r * 8 + c]; __syncthreads();
    if (r > 0 && r < 7) out[r * 8 + c] = %s;
}"""
RACY = "__global__ void k(float* x, float* out) { out[0] = threadIdx.x; x[threadIdx.x + SHIFT] = 1; }"


def findings(kernel, block, shape=(64,)):
    x = np.arange(64, dtype=np.float32).reshape(shape)
    with gpulab.trace() as trace:
        gpulab.kernel(kernel)[1, block](x, np.zeros_like(x))
    return [finding for finding in trace.findings if finding.kind != "slow"]


def left_neighbour(x, out):
    i = cuda.grid(1)
    out[i] = x[i - 1]


def last_element(x, out):
    out[cuda.grid(1)] = x[-1] + x[-2]


def wrapping_round(x, out):
    i = cuda.grid(1)
    out[i] = x[(i - 1) % x.size]


def right_neighbour(x, out):
    col, row = cuda.grid(2)
    if row < 7:
        out[row, col] = x[row, col + 1]


def test_a_negative_index_that_was_computed_is_suspect():
    [finding] = findings(left_neighbour, 64)
    assert (finding.kind, finding.is_fault) == ("suspect", False)
    assert "x[i - 1]" in finding.source and "index -1" in finding.message and "index 63" in finding.message


@pytest.mark.parametrize("function", [last_element, wrapping_round])
def test_a_negative_constant_and_a_remainder_are_meant(function):
    assert findings(function, 64) == []


def test_a_suspect_does_not_raise_and_is_mentioned_once(capsys):
    kernel, x, out = gpulab.kernel(left_neighbour), np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    with simulating():
        for _ in range(3):
            kernel[1, 64](x, out)
    assert out[0] == 63 and capsys.readouterr().err.count("suspect in left_neighbour") == 1


def test_in_numba_an_index_past_its_own_axis_is_out_of_bounds():
    [finding] = findings(right_neighbour, (8, 8), (8, 8))
    assert finding.kind == "out-of-bounds" and "index 8 on axis 1 of x" in finding.message


@pytest.mark.parametrize(
    ("value", "phrase"),
    [
        ("tile[r][c - 1]", "an earlier row"),
        ("tile[r][c + 1]", "a later row"),
        ("c < 7 ? tile[r][c + 1] : 0", None),
        ("(&tile[0][0])[r * 8 + c + 1]", None),
    ],
)
def test_in_cpp_an_index_past_its_own_row_is_suspect(value, phrase):
    found = [(f.kind, f.line, phrase in f.message) for f in findings(TILE % value, (8, 8))]
    assert found == ([("suspect", 4, True)] if phrase else [])


def test_a_kernel_allows_the_kinds_that_it_names_and_no_other():
    racy, also_too_far = (gpulab.kernel(RACY.replace("SHIFT", shift)) for shift in "01")
    assert [finding.kind for finding in findings(racy, 64)] == ["race"]
    assert findings(racy.allow("race"), 64) == []
    assert [finding.kind for finding in findings(also_too_far.allow("race"), 64)] == ["out-of-bounds"]
    assert findings(gpulab.kernel(RACY.replace("SHIFT", "0")), 64) != []


@pytest.mark.parametrize("kinds", [(), ("out-of-bounds",), ("races",), (["race"],)])
def test_what_cannot_be_allowed_is_refused(kinds):
    with pytest.raises(ValueError, match="allow takes one or more of 'race'"):
        gpulab.kernel(left_neighbour).allow(*kinds)


def test_a_check_heeds_no_allowance():
    kernel = gpulab.kernel("""__global__ void k(const float* x, float* out) {
        __shared__ float s[64]; int t = threadIdx.x, i = blockIdx.x * 64 + t; s[t] = x[i]; out[i] = s[63 - t];
    }""").allow("race", "uninitialized")
    assert "race" in gpulab.check("reverse-groups", lambda x, out: kernel[x.size // 64, 64](x, out)).message


@pytest.mark.parametrize(
    "line",
    [
        'printf("a // b");',
        'printf("/*");',
        """printf("%c", '"'); // "\n""",
        'printf(R"x(" // )x");',
        "out[0] = 1'000; /* ' */",
        "/* // */ out/**/[0] = 1;",
    ],
)
def test_text_that_looks_like_a_comment_hides_no_index(line):
    source = f"""__global__ void k(float* out) {{
        __shared__ float t[4][4];
        for (int i = 0; i < 16; i++) t[i / 4][i % 4] = 1;
        if (out[0] < 0) {{ {line} }} out[0] = t[0][threadIdx.x + 5]; /* the end */
    }}"""
    with gpulab.trace() as t:
        gpulab.kernel(source)[1, 1](np.zeros(1, np.float32))
    assert [finding.kind for finding in t.findings] == ["suspect"]
