"""An array has one address for its life, and what has been written is known, whatever the values are."""

import gc
import tracemalloc

import numpy as np
import pytest
from answers import as_graded

import gpulab
from gpulab.core import simulating
from gpusim.heap import UNWRITTEN_WORD

POINTERS = """
__global__ void keep(float* a, unsigned long long* slot) { *slot = (unsigned long long)a; }
__global__ void follow(float* out, const unsigned long long* table, int index) {
    out[threadIdx.x] = ((float*)table[threadIdx.x])[index];
}"""
PADDED = np.dtype([("v", "f8"), ("i", "i4")], align=True)
keep, follow = (gpulab.kernel(POINTERS, name) for name in ("keep", "follow"))


def kinds(launch, *arguments):
    with gpulab.trace() as trace:
        launch(*arguments)
    return [finding.kind for finding in trace.findings if finding.kind != "slow"]


def test_a_pointer_that_one_launch_stores_means_the_same_array_in_the_next(side):
    a, out, slot = gpulab.to_device(np.float32([3, 7])), gpulab.zeros(1), gpulab.zeros(1, np.uint64)
    keep[1, 1](a[1:], slot)
    follow[1, 1](out, slot, 0)
    assert out.get()[0] == 7
    assert slot.get()[0] == a[1:].data.ptr == a.data.ptr + 4


def test_each_thread_may_follow_a_pointer_to_another_array(side):
    rows = [gpulab.to_device(np.float32([n, 10 * n])) for n in range(5)]
    out = np.zeros(5, np.float32)
    follow[1, 5](out, np.uint64([row.data.ptr for row in rows]), 1)
    assert out.tolist() == [0, 10, 20, 30, 40]


def test_a_stored_pointer_has_bounds_and_does_not_outlive_its_array():
    with simulating():
        a, out = gpulab.zeros(2), gpulab.zeros(1)
        table = np.uint64([a.data.ptr])
        assert kinds(follow[1, 1], out, table, 2) == ["out-of-bounds"]
        del a
        gc.collect()
        _taking_its_place = gpulab.zeros(2)
        with pytest.raises(gpulab.KernelError, match="outlived its array"):
            follow[1, 1](out, table, 0)


def test_a_struct_holds_pointers(side):
    kernel = gpulab.kernel("""
    struct Row { char tag; const float* values; int count; };
    struct Pair { Row rows[2]; float* out; float* unused; };
    __global__ void k(Pair p) {
        for (Row row : p.rows) for (int i = 0; i < row.count; ++i) *p.out += row.tag * row.values[i];
        if (p.unused) *p.out = -1;
    }""")
    first, second, out = np.float32([1, 2, 3]), gpulab.to_device(np.float32([10, 20])), np.zeros(1, np.float32)
    kernel[1, 1]((((1, first, 3), (2, second.data.ptr, 2)), out, None))
    assert out[0] == 66


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((1,), "one for each of its fields"),
        ((1.5, np.zeros(1, np.float32)), "v"),
        ((1, np.zeros(1)), "float64"),
        (3, "tuple"),
    ],
)
def test_a_struct_must_suit_its_fields(side, value, message):
    kernel = gpulab.kernel("struct V { unsigned n; float* p; };\n__global__ void k(V v) { v.p[0] = v.n; }")
    with pytest.raises(gpulab.KernelError, match=message) as error:
        kernel[1, 1](value)
    assert error.value.findings[0].kind == "argument"


def test_marking_replays_pointers_in_structs_and_in_tables():
    kernel = gpulab.kernel("""
    struct Job { const float** inputs; float* out; int n; };
    __global__ void k(Job job) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < job.n) job.out[i] = job.inputs[0][i] + job.inputs[1][i];
    }""")

    def add(a, b, out):
        table = gpulab.to_device(np.uint64([a.data.ptr, b.data.ptr]))
        kernel[-(-out.size // 256), 256]((table, out, out.size))

    assert as_graded("vector-add", add).passed


def test_a_write_through_a_pointer_to_const_reaches_a_numpy_array(side):
    values = np.zeros(4, np.float32)
    gpulab.kernel("__global__ void k(const float* a) { *(float4*)a = make_float4(1, 2, 3, 4); }")[1, 1](values)
    assert values.tolist() == [1, 2, 3, 4]


def test_data_that_looks_like_the_fill_of_empty_is_data(side):
    kernel = gpulab.kernel("__global__ void k(const unsigned* x, unsigned* out) { *out = *x + 1; }")
    x, out = np.uint32([UNWRITTEN_WORD]), np.zeros(1, np.uint32)
    assert kinds(kernel[1, 1], x, out) == kinds(kernel[1, 1], gpulab.to_device(x), out) == []
    assert out[0] == UNWRITTEN_WORD + 1


@pytest.mark.parametrize("skipped", range(-1, 8))
def test_one_unwritten_byte_is_found_in_a_later_launch(skipped):
    source = """
    __global__ void write(char* bytes, int skipped) { if (threadIdx.x != skipped) bytes[threadIdx.x] = 1; }
    __global__ void read(const void* bytes, long long* out) { *out = *(const long long*)bytes; }"""
    with simulating():
        data = gpulab.empty(8, np.int8)
        gpulab.kernel(source, "write")[1, 8](data, skipped)
        found = kinds(gpulab.kernel(source, "read")[1, 1], data, np.zeros(1, np.int64))
    assert found == ["uninitialized"] * (skipped >= 0)


@pytest.mark.parametrize(("body", "found"), [("p.v = t; p.i = t;", []), ("p.v = t;", ["uninitialized"])])
def test_padding_may_be_garbage_and_a_field_may_not(body, found):
    kernel = gpulab.kernel(f"""struct P {{ double v; int i; }};
    __global__ void k(P* out) {{ int t = threadIdx.x; P p; {body} out[t] = p; }}""")
    assert kinds(kernel[1, 32], np.zeros(32, PADDED)) == found


def test_padding_survives_a_copy_from_one_array_to_another():
    source = """struct P { double v; int i; };
    __global__ void make(P* out) { out[threadIdx.x].v = 1; out[threadIdx.x].i = 2; }
    __global__ void copy(const P* in, P* out) { __shared__ P s[32]; int t = threadIdx.x;
        s[t] = in[t]; __syncthreads(); out[t] = s[31 - t]; }"""
    with simulating():
        made, out = gpulab.empty(32, PADDED), np.zeros(32, PADDED)
        gpulab.kernel(source, "make")[1, 32](made)
        gpulab.kernel(source, "copy")[1, 32](made, out)
    assert out.tolist() == [(1, 2)] * 32


def test_a_small_launch_on_large_arrays_takes_little_memory():
    kernel = gpulab.kernel("__global__ void k(const float* a, float* out) { out[threadIdx.x] += a[threadIdx.x]; }")
    with simulating():
        kernel[1, 32](gpulab.zeros(32), gpulab.zeros(32))
        a, out = gpulab.zeros(2**25), gpulab.zeros(2**25)
        tracemalloc.start()
        kernel[1, 32](a, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < a.nbytes / 20
