// A warpgroup cuts a square of floats into halves, on its way to shared memory. A line is a row of
// A or a column of B. Each warp takes a strip of 16 lines, and each thread has a share in 4 of
// those. Include this after hopper.cuh.
#include "halves.cuh"

// Squares that have been cut. A line's power is the largest that it has needed so far, and its
// shrink is what the line's earlier totals must be multiplied by to suit that power.
template <int SQUARES> struct Cut {
    Square high[SQUARES], low[SQUARES];
    int powers[SQUARES * SIDE];
    float shrinks[SQUARES * SIDE];

    __device__ void init() { if (threadIdx.x < SQUARES * SIDE) powers[threadIdx.x] = LEAST_POWER; }
};

template <bool BY_ROW> struct Strip {
    Four<float> fours[8];
    int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    int first_line = 16 * warp + 4 * (BY_ROW ? lane / 8 : lane % 4);
    int place = BY_ROW ? lane % 8 : lane / 4;  // among the 8 lanes that share those lines

    // Where fours[i] lies in the square. These places keep the stores free of bank conflicts.
    __device__ int row(int i)
    {
        return BY_ROW ? first_line + i / 2 : i / 2 * 16 + 2 * place + i % 2;
    }
    __device__ int col(int i) { return BY_ROW ? i % 2 * 32 + 4 * place : first_line; }
    __device__ int line(int i, int j) { return BY_ROW ? i / 2 : j; }  // of fours[i].values[j]

    // Starts to load the square at (top, left), with zeros from `rows` and `cols` on.
    template <bool WIDE>
    __device__ void fetch(const float* matrix, int width, int top, int left, int rows, int cols)
    {
        auto load = [&](int i, int room) {
            fours[i] = four_or_zeros<WIDE>(&matrix[(top + row(i)) * width + left + col(i)], room);
        };
        if (top + SIDE <= rows && left + SIDE <= cols)  // most squares need no guards
            for (int i = 0; i < 8; ++i) load(i, 4);
        else
            for (int i = 0; i < 8; ++i) load(i, top + row(i) < rows ? cols - left - col(i) : 0);
    }

    // Returns whether one of the warp's lines needed a higher power, which soon becomes rare.
    template <int SQUARES> __device__ bool cut_into(Cut<SQUARES>& cut, int square)
    {
        float most[4] = {};
        for (int i = 0; i < 8; ++i)
            for (int j = 0; j < 4; ++j)
                most[line(i, j)] = fmaxf(most[line(i, j)], fabsf(fours[i].values[j]));

        int first = square * SIDE + first_line, before[4], power[4];
        bool has_grown = false;
        for (int j = 0; j < 4; ++j) {
            before[j] = cut.powers[first + j], power[j] = max(before[j], power_of(most[j]));
            has_grown |= power[j] > before[j];
        }
        __syncwarp();
        has_grown = __any_sync(~0u, has_grown);
        if (has_grown)
            for (int reach = 1; reach < 8; reach *= 2)
                for (int& each : power)
                    each = max(each, __shfl_xor_sync(~0u, each, BY_ROW ? reach : 4 * reach));
        if (place == 0)
            for (int j = 0; j < 4; ++j) {
                cut.powers[first + j] = power[j];
                cut.shrinks[first + j] = two_to(before[j] - power[j]);
            }

        for (int i = 0; i < 8; ++i) {
            Halves halves = cut_four(fours[i], {power[line(i, 0)], power[line(i, 1)],
                                                power[line(i, 2)], power[line(i, 3)]});
            reinterpret_cast<uint2&>(cut.high[square].at(row(i), col(i))) = halves.high;
            reinterpret_cast<uint2&>(cut.low[square].at(row(i), col(i))) = halves.low;
        }
        return has_grown;
    }
};
