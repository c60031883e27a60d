"""Tensor cores and cp.async. Tests that take `side` hold the simulator and a GPU to one answer."""

import numpy as np
import pytest

import gpulab

WMMA = """
#include <mma.h>
#include <cuda_bf16.h>
using namespace nvcuda::wmma;
__global__ void product(const {stored}* a, const {stored}* b, {total}* c)
{{
    fragment<matrix_a, {m}, {n}, {k}, {kind}, {a_order}_major> x;
    fragment<matrix_b, {m}, {n}, {k}, {kind}, {b_order}_major> y;
    fragment<accumulator, {m}, {n}, {k}, {total}> z;
    load_matrix_sync(z, c, 48, mem_{c_order}_major);
    load_matrix_sync(x, a, 48);
    load_matrix_sync(y, b, 48);
    mma_sync(z, x, y, z);
    for (int i = 0; i < z.num_elements; ++i) z.x[i] = float(z.x[i]) * 2;
    store_matrix_sync(c, z, 48, mem_{c_order}_major);
}}
"""
HALVES = {"stored": "half", "kind": "half", "total": "float", "m": 16, "n": 16, "k": 16}
ROWS = {"a_order": "row", "b_order": "row", "c_order": "row"}


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def stored_as(kind, values):
    if kind == "__nv_bfloat16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype({"half": np.float16, "float": np.float32}[kind])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"a_order": "col"},
        {"b_order": "col"},
        {"c_order": "col"},
        {"m": 32, "n": 8},
        {"m": 8, "n": 32, "b_order": "col"},
        {"total": "half"},
        {"stored": "__nv_bfloat16", "kind": "__nv_bfloat16"},
        {"stored": "float", "kind": "precision::tf32", "k": 8},
    ],
    ids=str,
)
def test_wmma(side, changes):
    case = HALVES | ROWS | changes
    (m, n, k), arrays = (case[name] for name in "mnk"), whole_numbers(3, 48, 48)
    a, b, c = (x.T if case[f"{name}_order"] == "col" else x for name, x in zip("abc", arrays, strict=True))
    got = stored_as(case["total"], arrays[2])
    gpulab.kernel(WMMA.format(**case))[1, 32](*(stored_as(case["stored"], x) for x in arrays[:2]), got)
    c[:m, :n] = 2 * (a[:m, :k] @ b[:k, :n] + c[:m, :n])
    assert np.array_equal(got, arrays[2])


def findings(source, threads, *arguments):
    with gpulab.trace() as trace:
        gpulab.kernel(source)[1, threads](*arguments)
    return [finding for finding in trace.findings if finding.is_fault]


@pytest.mark.parametrize(
    ("old", "new", "threads", "kind"),
    [
        ("", "", 16, "barrier-divergence"),
        ("(x, a, 48)", "(x, a + 16 * threadIdx.x, 48)", 32, "barrier-divergence"),
        ("(x, a, 48)", "(x, a + 4, 48)", 32, "misaligned"),
        ("(x, a, 48)", "(x, a, 20)", 32, "misaligned"),
        ("(y, b, 48)", "(y, b + 40 * 48, 48)", 32, "out-of-bounds"),
        ("load_matrix_sync(z, c, 48, mem_row_major);", "", 32, "uninitialized"),
        ("(x, a, 48)", "(x, a + threadIdx.x / 32 * 16, 48)", 64, "race"),
    ],
)
def test_a_mistake_with_fragments_is_found(old, new, threads, kind):
    a, b, c = whole_numbers(3, 48, 48)
    source = WMMA.format(**HALVES, **ROWS).replace(old, new)
    assert findings(source, threads, a.astype(np.float16), b.astype(np.float16), c)[0].kind == kind


@pytest.mark.parametrize("turned", ["", ".trans"])
def test_ldmatrix_deals_the_published_layout(side, turned):
    source = f"""
    __global__ void deal(const unsigned short* x, unsigned* out)
    {{
        __shared__ __align__(16) unsigned short rows[32][8];
        int t = threadIdx.x;
        for (int i = 0; i < 8; ++i) rows[t][i] = x[8 * t + i];
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4{turned}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
                     : "=r"(out[t]), "=r"(out[32 + t]), "=r"(out[64 + t]), "=r"(out[96 + t])
                     : "r"(unsigned(__cvta_generic_to_shared(rows[31 - t]))) : "memory");
    }}"""
    x, out = np.arange(256, dtype=np.uint16), np.zeros(128, np.uint32)
    gpulab.kernel(source)[1, 32](x, out)
    squares = x.reshape(32, 8)[::-1].reshape(4, 8, 8)
    assert np.array_equal(out.view(np.uint16), (squares.swapaxes(1, 2) if turned else squares).ravel())


COPY = """
__global__ void copy(const float* x, float* out, int bytes)
{
    __shared__ __align__(16) float tile[2][128];
    int t = threadIdx.x;
    for (int j = 0; j < 2; ++j) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(unsigned(
            __cvta_generic_to_shared(&tile[j][4 * t]))), "l"(&x[128 * j + 4 * t]), "r"(bytes) : "memory");
        asm volatile("cp.async.commit_group;");
    }
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    out[t] = tile[0][t];
    asm volatile("cp.async.wait_all;" ::: "memory");
}
"""


@pytest.mark.parametrize("nbytes", [16, 8, 0])
def test_a_short_copy_is_filled_with_zeros(side, nbytes):
    x, out = np.arange(1, 257, dtype=np.float32), np.full(32, -1, np.float32)
    gpulab.kernel(COPY)[1, 32](x, out, nbytes)
    assert np.array_equal(out, x[:32] * (np.arange(32) % 4 < nbytes // 4))


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("tile[0][t]", "tile[1][t]", "uninitialized"),
        ("wait_group 1", "wait_group 2", "uninitialized"),
        ('asm volatile("cp.async.commit_group;");', "", "uninitialized"),
        ("__syncthreads();", "", "race"),
        ("x[128 * j + 4 * t]", "x[128 * j + 4 * t + 1]", "misaligned"),
        ("x[128 * j + 4 * t]", "x[128 * j + 4 * t + 4]", "out-of-bounds"),
    ],
)
def test_a_mistake_with_copies_is_found(old, new, kind):
    found = findings(COPY.replace(old, new), 32, np.ones(256, np.float32), np.zeros(32, np.float32), 16)
    assert kind in [finding.kind for finding in found]


def test_conversions_to_short_formats_round_to_nearest(side):
    source = """
    #include <cuda_bf16.h>
    #include <mma.h>
    __global__ void shorten(const float* x, float* bf16, float* tf32)
    {
        bf16[threadIdx.x] = __bfloat162float(__float2bfloat16(x[threadIdx.x]));
        tf32[threadIdx.x] = nvcuda::wmma::__float_to_tf32(x[threadIdx.x]);
    }"""
    x = (np.random.default_rng(0).standard_normal(256) * 10.0 ** np.linspace(-30, 30, 256)).astype(np.float32)
    results, (fraction, exponent) = [np.zeros_like(x), np.zeros_like(x)], np.frexp(x)
    gpulab.kernel(source)[1, 256](x, *results)
    for got, bits in zip(results, (8, 11), strict=True):
        assert np.array_equal(got, np.ldexp(np.round(fraction * 2**bits), exponent - bits))


def test_more_shared_memory_must_be_allowed(side):
    source = "__global__ void last(int* out) { extern __shared__ volatile int s[]; s[19999] = 7; *out = s[19999]; }"
    kernel, out = gpulab.kernel(source), np.zeros(1, np.int32)
    with pytest.raises(gpulab.KernelError, match="allow_shared"):
        kernel[1, 1, 0, 80_000](out)
    kernel.allow_shared(80_000)[1, 1, 0, 80_000](out)
    assert out[0] == 7
