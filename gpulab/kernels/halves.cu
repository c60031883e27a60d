// Writes each float as (high + low / 2048) * 2^power, for the rung split. A row of A, or a column
// of B, shares one power, which brings its largest value just under the top of a half's range.
// Rows are whole fours, and `width` counts those.
#include <cuda_fp16.h>

constexpr int STRIP = 8;  // the fours across a block of cut_columns

struct alignas(8) Halves { half x, y, z, w; };

// x / 2^power is from 2^14 to 2^15. The exponent's field holds 127 more than the exponent.
__device__ int power_of(float x) { return (__float_as_int(x) >> 23 & 255) - 127 - 14; }

__device__ void cut(float x, int power, half& high, half& low)
{
    x = ldexpf(x, -power);
    high = x;
    low = (x - float(high)) * 2048;
}

__device__ void cut(float4 x, int4 powers, Halves& high, Halves& low)
{
    Halves h, l;
    cut(x.x, powers.x, h.x, l.x), cut(x.y, powers.y, h.y, l.y);
    cut(x.z, powers.z, h.z, l.z), cut(x.w, powers.w, h.w, l.w);
    high = h, low = l;
}

__device__ float4 larger(float4 most, float4 x)
{
    return {fmaxf(most.x, fabsf(x.x)), fmaxf(most.y, fabsf(x.y)),
            fmaxf(most.z, fabsf(x.z)), fmaxf(most.w, fabsf(x.w))};
}

// A block for each row, which it reads twice: the second time, from the cache.
__global__ void cut_rows(const float4* a, Halves* high, Halves* low, int* powers, int width)
{
    __shared__ int power;
    int first = blockIdx.x * width + threadIdx.x, end = (blockIdx.x + 1) * width;
    if (threadIdx.x == 0) power = power_of(0);
    __syncthreads();
    float4 most = {};
    for (int i = first; i < end; i += blockDim.x) most = larger(most, a[i]);
    atomicMax(&power, power_of(fmaxf(fmaxf(most.x, most.y), fmaxf(most.z, most.w))));
    __syncthreads();
    if (threadIdx.x == 0) powers[blockIdx.x] = power;
    for (int i = first; i < end; i += blockDim.x)
        cut(a[i], {power, power, power, power}, high[i], low[i]);
}

// A block goes down its strip, and comes back up, so as to start with what is still in the cache.
__global__ void __launch_bounds__(1024)
cut_columns(const float4* __restrict__ b, Halves* __restrict__ high, Halves* __restrict__ low,
            int4* powers, int height, int width)
{
    __shared__ int4 strip[STRIP];
    int4& four = strip[threadIdx.x];
    int col = blockIdx.x * STRIP + threadIdx.x, row = threadIdx.y, gap = blockDim.y;
    if (row == 0) four = {power_of(0), power_of(0), power_of(0), power_of(0)};
    __syncthreads();
    float4 most = {};
    #pragma unroll 4
    for (; row < height && col < width; row += gap) most = larger(most, b[row * width + col]);
    atomicMax(&four.x, power_of(most.x)), atomicMax(&four.y, power_of(most.y));
    atomicMax(&four.z, power_of(most.z)), atomicMax(&four.w, power_of(most.w));
    __syncthreads();
    if (threadIdx.y == 0 && col < width) powers[col] = four;
    #pragma unroll 4
    for (row -= gap; row >= 0; row -= gap)
        cut(b[row * width + col], four, high[row * width + col], low[row * width + col]);
}
