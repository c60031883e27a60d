// Writes each float as (high + low / 2048) * 2^power, for the rung split. A row of A, or a column
// of B, shares one power, which brings its largest value just under the top of a half's range.
// Where K is split, each part has powers of its own.
#include "early.cuh"
#include "halves.cuh"
#include "parts.cuh"

constexpr int THREADS = 1024;

// The length of a row of halves. TMA needs whole eights, and is fastest with whole lines of 64.
__device__ int padded(int cols) { return cols < 64 ? (cols + 7) / 8 * 8 : (cols + 63) / 64 * 64; }

// A block cuts a few rows, or else a strip of columns, and its threads stand `across` wide. Each
// thread goes along K in fours, to find the largest value of its row or of its four columns. It
// cuts on the way back, so as to start with what is still in the cache.
template <bool BY_ROW, bool WIDE>
__device__ void cut(const float* __restrict__ matrix, int rows, int cols, half* __restrict__ high,
                    int* powers, int block, int across, int* shared_powers)
{
    constexpr int MY_LINES = BY_ROW ? 1 : 4;  // a line is a row or a column
    int x = threadIdx.x % across, y = threadIdx.x / across, down = THREADS / across;
    int lines = BY_ROW ? rows : cols, line = BY_ROW ? block * down + y : 4 * (block * across + x);
    Stretch mine = my_stretch(BY_ROW ? cols : rows, 64);
    int first = mine.begin + (BY_ROW ? 4 * x : y), gap = BY_ROW ? 4 * across : down;
    int end = line < lines ? mine.end : 0;
    auto place = [&](int i, size_t width) { return BY_ROW ? line * width + i : i * width + line; };
    auto load = [&](int i) {
        return four_or_zeros<WIDE>(&matrix[place(i, cols)], cols - (BY_ROW ? i : line));
    };
    int* my_powers = &shared_powers[BY_ROW ? y : 4 * x];

    shared_powers[threadIdx.x] = LEAST_POWER;
    __syncthreads();
    float most[MY_LINES] = {};
    int i = first;
    #pragma unroll 4
    for (; i < end; i += gap) {
        Four<float> four = load(i);
        for (int j = 0; j < 4; ++j)
            most[j % MY_LINES] = fmaxf(most[j % MY_LINES], fabsf(four.values[j]));
    }
    for (int j = 0; j < MY_LINES; ++j) atomicMax(&my_powers[j], power_of(most[j]));
    __syncthreads();

    int power[4];
    for (int j = 0; j < 4; ++j) power[j] = my_powers[j % MY_LINES];
    for (int j = 0; j < MY_LINES; ++j)
        if (first == mine.begin && line + j < lines) powers[line + j] = power[j];
    half* low = high + size_t(rows) * padded(cols);  // the low halves follow the high ones
    #pragma unroll 4
    for (i -= gap; i >= first; i -= gap) {
        Halves halves = cut_four(load(i), power);
        // The compiler splits a plain store of these in two, and leaves __stcg whole.
        __stcg(reinterpret_cast<uint2*>(&high[place(i, padded(cols))]), halves.high);
        __stcg(reinterpret_cast<uint2*>(&low[place(i, padded(cols))]), halves.low);
    }
}

// One launch cuts both matrices. B's strips are the longer jobs, so they start first.
template <bool WIDE>
__global__ void __launch_bounds__(THREADS)
cut_both(const float* a, const float* b, half* halves, int* powers, int m, int n, int k,
         int a_across, int b_across)
{
    __shared__ int shared[THREADS];
    half* b_halves = halves + 2 * size_t(m) * padded(k);
    int *row_powers = powers + size_t(blockIdx.z) * (m + n), *col_powers = row_powers + m;
    int block = blockIdx.x, strips = (n - 1) / (4 * b_across) + 1;
    admit_next_launch();
    if (block < strips) cut<false, WIDE>(b, k, n, b_halves, col_powers, block, b_across, shared);
    else cut<true, WIDE>(a, m, k, halves, row_powers, block - strips, a_across, shared);
}
