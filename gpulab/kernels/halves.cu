// Writes each float as (high + low / 2048) * 2^power, for the rung split. A row of A, or a column
// of B, shares one power, which brings its largest value just under the top of a half's range.
// Where K is split, each part has powers of its own.
#include "fours.cuh"
#include "parts.cuh"

constexpr int THREADS = 1024;

// x / 2^power is from 2^14 to 2^15. The exponent's field holds 127 more than the exponent.
__device__ int power_of(float x) { return (__float_as_int(x) >> 23 & 255) - 127 - 14; }

// TMA wants the rows of the halves to be whole eights.
__device__ int padded(int cols) { return (cols + 7) / 8 * 8; }

// A block cuts a few rows, or else a strip of columns, with its threads standing `across` wide. Each
// thread goes along its row or down its column in fours, to find the largest value. It cuts on the
// way back, so as to start with what is still in the cache. The low halves follow the high ones.
template <bool BY_ROW, bool WIDE>
__device__ void cut(const float* __restrict__ matrix, int rows, int cols, half* __restrict__ high,
                    int* powers, int block, int across, int* block_powers)
{
    int x = threadIdx.x % across, y = threadIdx.x / across, down = THREADS / across;
    Stretch mine = my_stretch(BY_ROW ? cols : rows, 64);
    int line = BY_ROW ? block * down + y : 4 * (block * across + x);  // my row, or first column
    int first = mine.begin + (BY_ROW ? 4 * x : y), gap = BY_ROW ? 4 * across : down;
    int end = line < (BY_ROW ? rows : cols) ? mine.end : 0;
    auto row = [&](int i) { return BY_ROW ? line : i; };
    auto col = [&](int i) { return BY_ROW ? i : line; };
    auto load = [&](int i) { return four_or_zeros<WIDE>(&matrix[row(i) * cols + col(i)], cols - col(i)); };
    auto shared_power = [&](int j) { return &block_powers[BY_ROW ? y : 4 * x + j]; };

    block_powers[threadIdx.x] = power_of(0);
    __syncthreads();
    float most[4] = {};
    int i = first;
    #pragma unroll 4
    for (; i < end; i += gap) {
        Four<float> four = load(i);
        for (int j = 0; j < 4; ++j) most[BY_ROW ? 0 : j] = fmaxf(most[BY_ROW ? 0 : j], fabsf(four.values[j]));
    }
    for (int j = 0; j < (BY_ROW ? 1 : 4); ++j) atomicMax(shared_power(j), power_of(most[j]));
    __syncthreads();
    int power[4] = {*shared_power(0), *shared_power(1), *shared_power(2), *shared_power(3)};
    for (int j = 0; j < (BY_ROW ? 1 : 4); ++j)
        if (first == mine.begin && line + j < (BY_ROW ? rows : cols)) powers[line + j] = power[j];

    half* low = high + size_t(rows) * padded(cols);
    #pragma unroll 4
    for (i -= gap; i >= first; i -= gap) {
        Four<float> four = load(i);
        Four<half> highs, lows;
        for (int j = 0; j < 4; ++j) {
            float scaled = ldexpf(four.values[j], -power[j]);
            highs.values[j] = scaled;
            lows.values[j] = (scaled - float(highs.values[j])) * 2048;
        }
        reinterpret_cast<Four<half>&>(high[row(i) * padded(cols) + col(i)]) = highs;
        reinterpret_cast<Four<half>&>(low[row(i) * padded(cols) + col(i)]) = lows;
    }
}

// One launch cuts both matrices. B's strips are the longer jobs, so they start first.
template <bool WIDE>
__global__ void __launch_bounds__(THREADS)
cut_both(const float* a, const float* b, half* halves, int* powers, int m, int n, int k,
         int a_across, int b_across)
{
    __shared__ int block_powers[THREADS];
    half* b_halves = halves + 2 * size_t(m) * padded(k);
    int* row_powers = powers + size_t(blockIdx.z) * (m + n);
    int block = blockIdx.x, strips = (n - 1) / (4 * b_across) + 1;
    if (block < strips) cut<false, WIDE>(b, k, n, b_halves, row_powers + m, block, b_across, block_powers);
    else cut<true, WIDE>(a, m, k, halves, row_powers, block - strips, a_across, block_powers);
}
