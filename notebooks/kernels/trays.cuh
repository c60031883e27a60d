// Stores a warpgroup's totals in a C whose rows have any length. Its threads hold scattered pairs,
// which would make for short pieces of many rows. So each warp lays 32 columns at a time on a tray
// in shared memory, and stores them row by row. Include this after hopper.cuh.
#include "fours.cuh"

struct Tray {
    float values[16][32];
    __device__ float& at(int row, int col) { return values[row][col ^ row % 4 * 8]; }  // a swizzle
};

// The four warps' trays take the place of a spare square.
template <class T, int COUNT>
__device__ void store_by_rows(T* c, int top, int left, int m, int n, const float (&total)[COUNT],
                              Square& spare)
{
    constexpr int UNROLL = COUNT > 64 ? 2 : 8;  // a wide tile's totals leave few registers
    int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    Tray& tray = reinterpret_cast<Tray*>(&spare)[warp];
    int rows = m - top - 16 * warp, cols = n - left;
    c += size_t(top + 16 * warp) * n + left;
    #pragma unroll
    for (int first = 0; first < COUNT; first += 16, c += 32, cols -= 32) {
        for (int j = 0; j < 16; j += 2)
            reinterpret_cast<float2&>(tray.at(lane / 4 + j % 4 * 4, j / 4 * 8 + lane % 4 * 2)) =
                {total[first + j], total[first + j + 1]};
        __syncwarp();
        if (n % 4 == 0) {
            #pragma unroll UNROLL
            for (int i = 0; i < 16; i += 4) {
                int row = i + lane / 8, col = lane % 8 * 4;
                auto four = reinterpret_cast<Four<float>&>(tray.at(row, col));
                store_four<true>(&c[row * n + col], row < rows ? cols - col : 0, 1, four.values);
            }
        } else {
            #pragma unroll UNROLL
            for (int row = 0; row < 16; ++row)
                if (row < rows && lane < cols) c[row * n + lane] = tray.at(row, lane);
        }
        __syncwarp();
    }
}
