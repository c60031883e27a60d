// Each kernel leans on one part of a card. `gpulab calibrate` times them, and writes the card's row of constants.
// A result is stored under a condition that never holds, so that the compiler must keep the work.
#include <cuda_fp16.h>
#if __CUDA_ARCH__ >= 700
#include <mma.h>
#endif
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

__global__ void nothing() {}

__global__ void spin(long long cycles) {
    for (cycles += clock64(); clock64() < cycles;) {}
}

template <class Real>
__device__ void multiply_and_add(float* out, int turns, Real factor) {
    Real x[8], sum = 0;
    for (int i = 0; i < 8; i++) x[i] = threadIdx.x + i;
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < 64; i++) x[i % 8] = x[i % 8] * factor + factor;
    for (int i = 0; i < 8; i++) sum += x[i];
    if (sum < 0) *out = sum;
}
__global__ void float32_units(float* out, int turns) { multiply_and_add<float>(out, turns, 1.0f / turns); }
__global__ void float64_units(float* out, int turns) { multiply_and_add<double>(out, turns, 1.0 / turns); }

__global__ void tensor_cores(float* out, int turns) {
#if __CUDA_ARCH__ >= 700
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> c[4];
    fill_fragment(a, half(1.0f / turns));
    fill_fragment(b, half(threadIdx.x / 7.0f));
    for (int i = 0; i < 4; i++) fill_fragment(c[i], i);
    for (int turn = 0; turn < turns; turn++)
        for (int i = 0; i < 4; i++) mma_sync(c[i], a, b, c[i]);
    for (int i = 0; i < 4; i++)
        if (c[i].x[0] + c[i].x[7] < 0) store_matrix_sync(out, c[i], 16, mem_row_major);
#endif
}

__global__ void shared_passes(float* out, int turns) {
    __shared__ volatile float words[1024];
    words[threadIdx.x] = 1;
    float sum = 0;
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int i = 0; i < 16; i++) sum += words[threadIdx.x];
    if (sum < 0) *out = sum;
}

// Each load needs the one before it, so the time of a step is the latency of wherever the links lie.
__global__ void chase(const unsigned* links, unsigned* places, int steps) {
    unsigned at = places[threadIdx.x];
    for (int step = 0; step < steps; step++) at = links[at];
    places[threadIdx.x] = at;
}

// These pass over an array `turns` times, using one element in every `stride`. __ldcg goes past L1.
__global__ void read(const float4* data, float* out, unsigned size, unsigned stride, int turns) {
    float sum = 0;
    for (int turn = 0; turn < turns; turn++)
#pragma unroll 4
        for (unsigned i = THREAD * stride; i < size; i += THREADS * stride) sum += __ldcg(data + i).x;
    if (sum < 0) *out = sum;
}
__global__ void write(float4* data, unsigned size, int turns) {
    for (int turn = 0; turn < turns; turn++)
        for (unsigned i = THREAD; i < size; i += THREADS) __stcg(data + i, make_float4(turn, i, 0, 0));
}
__global__ void copy(const float4* from, float4* to) { to[THREAD] = from[THREAD]; }

// `size` is a power of two.
__global__ void read_scattered(const float* data, float* out, unsigned size) {
    unsigned x = THREAD * 2654435761u;
    x = (x ^ x >> 15) * 2246822519u;
    float value = __ldcg(data + ((x ^ x >> 13) & (size - 1)));
    if (value < 0) *out = value;
}

// The compiler cannot know that `zero` is 0, so it cannot add up a warp's values beforehand.
__global__ void add_integers(int* total, int zero) { atomicAdd(total + threadIdx.x * zero, 1); }
__global__ void add_floats(float* total, int zero) { atomicAdd(total + threadIdx.x * zero, 1.0f); }
