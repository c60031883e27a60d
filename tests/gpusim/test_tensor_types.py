"""Tensor cores on integers and float64. Tests that take `build` hold both simulators and a GPU to one answer."""

from fractions import Fraction

import numpy as np
import pytest

import gpulab

PRODUCTS = """
#include <mma.h>
using namespace nvcuda::wmma;
using namespace experimental::precision;
template <class T, int M, int N, int K, class A, class B, class In, class Out>
__device__ void product(const In* a, const In* b, Out* c, int stride, layout_t order)
{
    fragment<matrix_a, M, N, K, T, A> x;
    fragment<matrix_b, M, N, K, T, B> y;
    fragment<accumulator, M, N, K, Out> z;
    load_matrix_sync(z, c, 32, order);
    load_matrix_sync(x, a, stride);
    load_matrix_sync(y, b, stride);
    MULTIPLY;
    store_matrix_sync(c, z, 32, order);
}
__global__ void products(const IN* a, const IN* b, OUT* c) { CALLS }
"""
LARGEST = 2**31 - 1


def products(kind, stored, total, cases, stride, multiply="mma_sync(z, x, y, z)"):
    """Each case has M, N, K and the orders of A, B and C, and a 32 by 32 result of its own."""
    calls = (
        f"product<{kind}, {m}, {n}, {k}, {a}_major, {b}_major>(a, b, c + {1024 * number}, {stride}, mem_{c}_major);"
        for number, (m, n, k, a, b, c) in enumerate(cases)
    )
    source = PRODUCTS.replace("IN", stored).replace("OUT", total).replace("MULTIPLY", multiply)
    return gpulab.kernel(source.replace("CALLS", "\n".join(calls)))[1, 32]


def in_order(matrix, order):
    return matrix.T if order == "col" else matrix


def test_wmma_on_bytes_saturates(build):
    cases = [(16, 16, 16, "row", "col", "row"), (32, 8, 16, "col", "row", "col"), (8, 32, 16, "col", "row", "row")]
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 32, 32), np.int8)
    got = np.full((3, 32, 32), LARGEST - 9000, np.int32)
    expected = got.astype(int)
    products("signed char", "signed char", "int", cases, 32, "mma_sync(z, x, y, z, true)")(a, b, got)
    for c, (m, n, k, *orders) in zip(expected, cases, strict=True):
        x, y, z = map(in_order, (a.astype(int), b, c), orders)
        z[:m, :n] += x[:m, :k] @ y[:k, :n]
    assert np.array_equal(got, expected.clip(max=LARGEST))


@pytest.mark.parametrize(("kind", "bits"), [("s4", 4), ("b1", 1)])
def test_wmma_on_packed_types(build, kind, bits):
    words, got = np.random.default_rng(0).integers(0, 2**32, (2, 8, 8), np.uint32), np.ones((32, 32), np.int32)
    multiply = f"{'b' * (bits == 1)}mma_sync(z, x, y, z)"
    products(kind, "unsigned", "int", [(8, 8, 128 // bits, "row", "col", "row")], 256 // bits, multiply)(*words, got)
    a, b = (words[..., :4, None].astype(int) >> np.arange(0, 32, bits) & 2**bits - 1).reshape(2, 8, -1)
    expected = (a[:, None] ^ b).sum(axis=2) if bits == 1 else ((a ^ 8) - 8) @ ((b ^ 8) - 8).T
    assert np.array_equal(got[:8, :8], expected + 1)


def test_wmma_on_float64_fuses_each_product(build):
    cases = [(8, 8, 4, "row", "col", "row"), (8, 8, 4, "col", "row", "col")]
    a, b, *start = np.random.default_rng(0).standard_normal((4, 32, 32))
    got, expected = np.array(start), np.array(start)
    products("double", "double", "double", cases, 32)(a, b, got)
    for c, case in zip(expected, cases, strict=True):
        x, y, z = map(in_order, (a, b, c), case[3:])
        for i, j, k in np.ndindex(case[:3]):
            z[i, j] = Fraction(x[i, k]) * Fraction(y[k, j]) + Fraction(z[i, j])
    assert np.array_equal(got, expected)


def test_mma_on_mixed_bytes_has_the_published_layout_and_wraps(build):
    source = """
    __global__ void product(const unsigned* a, const unsigned* b, int* c)
    {
        int row = threadIdx.x / 4, word = threadIdx.x % 4, at = 8 * row + word, to = 8 * row + 2 * word;
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(c[to]), "+r"(c[to + 1]), "+r"(c[to + 64]), "+r"(c[to + 65])
            : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), "r"(b[at + 4]));
    }"""
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 16, 8), np.uint32)
    got = np.full((16, 8), LARGEST, np.int32)
    gpulab.kernel(source)[1, 32](a, b, got)
    assert np.array_equal(got, (a.view(np.uint8).astype(int) @ b[:8].view(np.int8).T + LARGEST).astype(np.int32))


@pytest.mark.parametrize("on_the_engine", [False, True])
@pytest.mark.parametrize(("kind", "dtype", "total"), [("double", float, float), ("signed char", np.int8, np.int32)])
def test_an_unwritten_factor_spoils_the_result(engine_alone, on_the_engine, kind, dtype, total):
    shape = (8, 8, 4) if total is float else (8, 32, 16)
    with gpulab.core.simulating():
        launch = products(kind, kind, "double" if total is float else "int", [(*shape, "col", "col", "row")], 32)
        if on_the_engine:
            engine_alone()
        with pytest.raises(gpulab.KernelError, match="uninitialized"):
            launch(gpulab.empty(1024, dtype), np.ones(1024, dtype), np.ones(1024, total))
