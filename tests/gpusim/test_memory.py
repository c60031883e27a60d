"""Launch shapes, the memory spaces and atomics."""

from functools import cache

import numpy as np
import pytest
from numba import cuda, float32, int32
from numpy.testing import assert_array_equal

import gpulab

compiled = cache(gpulab.kernel)

WHERE_AM_I = """
__global__ void where(int* out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    out[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] += x + 1000 * y + 1000000 * z;
}"""


def where_am_i(out):
    x, y, z = cuda.grid(3)
    out[z, y, x] += x + 1000 * y + 1000000 * z


@pytest.mark.parametrize("source", [WHERE_AM_I, where_am_i], ids=["c++", "python"])
@pytest.mark.parametrize(
    ("grid", "block"),
    [((1, 1, 1), (1, 1, 1)), ((3, 1, 1), (33, 1, 1)), ((2, 3, 4), (5, 3, 3)), ((9, 5, 1), (32, 32, 1))],
)
def test_every_thread_runs_once(build, source, grid, block):
    out = np.zeros(np.multiply(grid, block)[::-1], np.int32)
    compiled(source)[grid, block](out)
    z, y, x = np.indices(out.shape)
    assert_array_equal(out, x + 1000 * y + 1000000 * z)


SPACES = """
__constant__ int weights[4];
__constant__ short primes[2][2] = {{2, 3}, {-5, 7}};
__device__ int launches = 10;
__global__ void spaces(const int* a, int* out) {
    __shared__ int fixed[48];
    extern __shared__ int sized[];
    int t = threadIdx.x, own[8] = {};
    fixed[t] = a[blockIdx.x * 48 + t];
    sized[t] = 2 * fixed[t];
    __syncthreads();
    own[t % 8] = fixed[47 - t];
    const int* either = t % 2 ? sized : a;
    out[blockIdx.x * 48 + t] = own[a[t] % 8] + either[t / 2] * weights[t % 4] + primes[t % 2][t / 2 % 2];
    if (t + blockIdx.x == 0) launches++;
}"""


def test_shared_local_constant_and_generic_addresses(build):
    kernel, a, out = gpulab.kernel(SPACES), np.arange(96, dtype=np.int32) ** 2, np.zeros((2, 48), np.int32)
    kernel.variable("weights", np.int32).set(np.array([1, 2, 3, 4], np.int32))
    for _ in range(2):
        kernel[2, 48, 0, 48 * 4](a, out)
    t, rows = np.arange(48), a.reshape(2, 48)
    either = np.where(t % 2, 2 * rows[:, t // 2], a[t // 2])
    primes = np.array([[2, 3], [-5, 7]])[t % 2, t // 2 % 2]
    assert_array_equal(out, rows[:, ::-1] * (a[t] % 8 == t % 8) + either * (t % 4 + 1) + primes)
    assert kernel.variable("launches", np.int32).get().tolist() == [12]


TABLE = np.array([3, 1, 4, 1], np.int32)


@gpulab.kernel
def python_spaces(a, out):
    fixed, sized = cuda.shared.array((6, 8), int32), cuda.shared.array(0, float32)
    own, table, t = cuda.local.array(4, int32), cuda.const.array_like(TABLE), cuda.threadIdx.x
    second_half = sized[48:]
    fixed[t // 8, t % 8], sized[t], second_half[t] = a[t], t, -t
    for k in range(4):
        own[k] = k * t
    cuda.syncthreads()
    out[t] = fixed[t % 6, t // 6] + 2 * sized[47 - t] + second_half[47 - t] + own[a[t] % 4] + table[t % 4] + a[-1]


def test_python_spaces(build):
    t, out = np.arange(48), np.zeros(48, np.int32)
    a = (t * 7).astype(np.int32)
    python_spaces[1, 48, 0, 96 * 4](a, out)
    assert_array_equal(out, a.reshape(6, 8).T.ravel() + 47 - t + a % 4 * t + TABLE[t % 4] + a[-1])


STRUCTS = """
struct Particle { float x; char tag; short charge; double mass; };
__device__ __noinline__ Particle heavier(Particle p, double by) { p.mass += by; p.tag++; return p; }
__global__ void structs(Particle* all, Particle change, const float4* wide, float2* narrow, uchar4* pixels) {
    __shared__ float4 staged[40];
    int t = threadIdx.x;
    Particle p = heavier(all[t], change.mass);
    p.charge = -p.charge * change.charge;
    all[t] = p;
    staged[t] = __ldg(wide + t);
    __syncthreads();
    float4 v = staged[39 - t];
    narrow[t] = make_float2(v.x + v.w, ((float*)staged)[t]);
    uchar4 c = pixels[t];
    pixels[t] = make_uchar4(c.w, c.z, c.y, c.x + 200);
}"""


def test_structs_and_vectors(build):
    particle = np.dtype([("x", "f4"), ("tag", "i1"), ("charge", "i2"), ("mass", "f8")], align=True)
    particles = np.array([(i, i, i, i) for i in range(40)], particle)
    wide, narrow = np.arange(160, dtype=np.float32).reshape(40, 4), np.zeros((40, 2), np.float32)
    pixels = wide.astype(np.uint8)
    compiled(STRUCTS)[1, 40](particles.view(np.uint8), np.array((0, 0, 3, 0.5), particle)[()], wide, narrow, pixels)
    assert particles.tolist() == [(i, i + 1, -3 * i, i + 0.5) for i in range(40)]
    assert_array_equal(narrow.T, [(wide[:, 0] + wide[:, 3])[::-1], np.arange(40)])
    assert_array_equal(pixels, (wide[:, ::-1] + [0, 0, 0, 200]) % 256)


COPIES = """
struct Padded { char tag; int value; };
__global__ void copies(const int* a, int* out, Padded* padded) {
    int t = threadIdx.x, own[12];
    memset(own, 0, sizeof own);
    memcpy(own, a + t, 4 * (t % 5));
    out[t] = own[a[t] % 12];
    Padded p;
    p.tag = 1;
    p.value = t;
    padded[t] = p;
}"""


def test_memcpy_and_a_struct_with_unset_padding(build):
    a, out, padded = np.arange(40, dtype=np.int32), np.zeros(32, np.int32), np.zeros((32, 2), np.int32)
    compiled(COPIES)[1, 32](a, out, padded)
    t = np.arange(32)
    assert_array_equal(out, np.where(t % 12 < t % 5, t + t % 12, 0))
    assert_array_equal([padded[:, 0] % 256, padded[:, 1]], [np.ones(32), t])


ATOMICS = """
__device__ void update(int* i, unsigned* u, int v) {
    atomicAdd(i, v); atomicSub(i + 1, v); atomicMin(i + 2, v); atomicMax(i + 3, v);
    atomicAnd(i + 4, v | 0x70); atomicOr(i + 5, v & 0x155); atomicXor(i + 6, v); atomicExch(i + 7, 9);
    atomicInc(u, 6); atomicDec(u + 1, 6); atomicMax(u + 2, v); atomicCAS(u + 3, 0, 5);
}
__global__ void atomics(const int* a, int* i, unsigned* u, int* tickets, float* f, double* d, unsigned long long* l) {
    __shared__ int near_i[9];
    __shared__ unsigned near_u[4];
    int t = threadIdx.x, v = a[t];
    if (t < 9) near_i[t] = i[9 + t];
    if (t < 4) near_u[t] = 0;
    __syncthreads();
    update(i, u, v);
    update(near_i, near_u, v);
    tickets[t] = atomicAdd(i + 8, 1);
    atomicAdd(f + t % 2, v); atomicAdd(d, v * 0.5); atomicAdd(l, 1ull << 33);
    __syncthreads();
    if (t < 9) i[9 + t] = near_i[t];
    if (t < 4) u[4 + t] = near_u[t];
}"""


def test_atomics_in_global_and_shared_memory(build):
    a = np.random.default_rng(0).integers(-999, 999, 100, np.int32)
    i, u, tickets = np.zeros((2, 9), np.int32), np.zeros((2, 4), np.uint32), np.zeros(100, np.int32)
    i[:, 4] = -1
    f, d, long = np.zeros(2, np.float32), np.zeros(1), np.zeros(1, np.uint64)
    compiled(ATOMICS)[1, 100](a, i, u, tickets, f, d, long)
    bits = [np.bitwise_and.reduce(a | 0x70), np.bitwise_or.reduce(a & 0x155), np.bitwise_xor.reduce(a)]
    assert_array_equal(i[:, :8], [[a.sum(), -a.sum(), a.min(), a.max(), *bits, 9]] * 2)
    assert_array_equal(u, [[100 % 7, -100 % 7, a.view(np.uint32).max(), 5]] * 2)
    assert sorted(tickets) == list(range(100))
    assert [*f, *d, *long] == [a[::2].sum(), a[1::2].sum(), a.sum() / 2, 100 << 33]


@gpulab.kernel
def python_atomics(a, bins, extremes):
    i = cuda.grid(1)
    cuda.atomic.add(bins, (int(a[i]) % 2, int(a[i]) % 3), 1)
    cuda.atomic.max(extremes, 0, a[i])
    cuda.atomic.min(extremes, 1, a[i])
    cuda.atomic.nanmax(extremes, 2, a[i])
    cuda.atomic.sub(extremes, 3, a[i])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_python_atomics(build, dtype):
    a = np.random.default_rng(0).permutation(600).astype(dtype)
    bins, extremes = np.zeros((2, 3), np.int32), np.array([-1, 999, np.nan, 0], dtype)
    python_atomics[6, 100](a, bins, extremes)
    assert (bins == 100).all()
    assert extremes.tolist() == [599, 0, 599, -a.sum()]


def test_a_maximum_over_ascending_values_is_not_quadratic(side):
    kernel = compiled("""__global__ void most(int* best) {
        int i = blockIdx.x * 256 + threadIdx.x;
        for (int old = *best, seen = -1; old < i && old != seen; old = atomicCAS(best, seen, i)) seen = old;
    }""")
    best = np.zeros(1, np.int32)
    kernel[256, 256](best)
    assert best == 2**16 - 1


def test_float_atomics_on_many_threads(side):
    kernel = compiled(
        "__global__ void sum(const float* a, float* s) { atomicAdd(s, a[blockIdx.x * 256 + threadIdx.x]); }"
    )
    total = np.zeros(1, np.float32)
    kernel[256, 256](np.arange(2**16, dtype=np.float32) % 4, total)
    assert total == 1.5 * 2**16
