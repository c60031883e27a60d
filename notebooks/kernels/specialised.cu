// Warp specialisation. One warpgroup, the producer, does nothing but order squares, and two
// consumers do nothing but multiply. Each goes at its own pace, and they meet in the ring.
#include "ring.cuh"
#include "totals.cuh"

constexpr int STAGES = 4;
constexpr int BM = 2 * SIDE, BN = 4 * SIDE, THREADS = 3 * 128;
struct Stage { Square a[2], b[4]; };
constexpr int SHARED_BYTES = sizeof(Ring<Stage, STAGES>);

__global__ void __launch_bounds__(THREADS)
specialised(const __grid_constant__ Map a, const __grid_constant__ Map b, half* c,
            int m, int n, int k)
{
    extern __shared__ Ring<Stage, STAGES> shared[];
    auto& ring = shared[0];
    int top = blockIdx.y * BM, left = blockIdx.x * BN, group = warpgroup();
    ring.init();

    if (group < 2) {  // the consumers
        float total[128] = {};
        for (int step = 0; step * SIDE < k; ++step) {
            Stage& stage = ring.take(step);
            multiply(total, stage.a[group], stage.b, true);
            finish(total);
            ring.release(step);
        }
        store_totals(c, top + group * SIDE, left, m, n, total);
    } else if (threadIdx.x % 128 == 0) {  // the producer, of which one thread is enough
        for (int step = 0; step * SIDE < k; ++step)
            ring.fill(step, [&](Stage& stage, Barrier& full) {
                for (int r = 0; r < 2; ++r) load(stage.a[r], a, top + r * SIDE, step * SIDE, full);
                for (int s = 0; s < 4; ++s) load(stage.b[s], b, step * SIDE, left + s * SIDE, full);
            });
    }
}
