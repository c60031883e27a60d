// A matrix times a vector. With one column in C, each value of A is used once, so tiles save
// nothing, and all that counts is to read A at full speed. The lanes of a warp go along K side by
// side, and add up their totals at the end. The parts of K and their layers are as in splitk.cu.
#include "early.cuh"
#include "fours.cuh"
#include "parts.cuh"

constexpr int PARTS = 8;
constexpr int BM = 16, TM = 4;  // the rows of a block, and of a warp
constexpr bool HALF = 0;        // as in small.cu
const int BN = 1, WARP = 32, STEP = 64, THREADS = BM / TM * WARP;

__global__ void __launch_bounds__(THREADS)
matvec(const Value<HALF>* a, const Value<HALF>* b, float* layers, int m, int n, int k)
{
    int lane = threadIdx.x % WARP, top = blockIdx.y * BM + threadIdx.x / WARP * TM;
    int col = blockIdx.x;  // it takes any N, but reads all of A again for each column
    Stretch mine = my_stretch(k, STEP);
    admit_next_launch();

    float total[TM] = {};
    #pragma unroll 4  // so that many loads are under way together
    for (int i = mine.begin + lane; i < mine.end; i += WARP) {
        float from_b = b[i * n + col];
        for (int r = 0; r < TM; ++r) total[r] += float(a[min(top + r, m - 1) * k + i]) * from_b;
    }
    float* my_layer = layers + size_t(blockIdx.z) * m * n;
    for (int r = 0; r < TM; ++r) {
        for (int gap = WARP / 2; gap > 0; gap /= 2)
            total[r] += __shfl_down_sync(~0u, total[r], gap);
        if (lane == 0 && top + r < m) my_layer[(top + r) * n + col] = total[r];
    }
}

static_assert(BM % TM == 0, "a block's rows must be shared evenly among its warps");
