// Float32 on tensor cores. halves.cu has written each value as (high + low / 2048) * 2^power, with
// a power for each row of A and each column of B. The ring, bands and clusters are as in hopper.
#include "ring.cuh"
#include "bands.cuh"
#include "totals.cuh"

constexpr int STAGES = 3, CLUSTER = 2, BAND = 8;
constexpr bool SUM_INSIDE = 0;  // 1 leaves the whole sum to the tensor cores, to show what it costs
constexpr int BM = 2 * SIDE, BN = 2 * SIDE, THREADS = 3 * 128;
struct Stage { Square a_high[2], a_low[2], b_high[2], b_low[2]; };
constexpr int SHARED_BYTES = sizeof(Ring<Stage, STAGES, CLUSTER>);

__global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
split(const __grid_constant__ Map a_high, const __grid_constant__ Map a_low, const int* a_powers,
      const __grid_constant__ Map b_high, const __grid_constant__ Map b_low, const int* b_powers,
      float* c, int m, int n, int k)
{
    extern __shared__ Ring<Stage, STAGES, CLUSTER> shared[];
    auto& ring = shared[0];
    int group = warpgroup(), steps = (k + SIDE - 1) / SIDE;
    unsigned step = 0;
    ring.init();

    if (group < 2) {
        grow_to<232>();  // registers a thread: three sets of totals need what the producer gives up
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            float total[64] = {}, large[64], small[64];
            for (int i = 0; i < steps; ++i, ++step) {
                Stage& stage = ring.take(step);
                multiply(large, stage.a_high[group], stage.b_high, SUM_INSIDE && i > 0);
                multiply(small, stage.a_high[group], stage.b_low, i > 0);
                multiply(small, stage.a_low[group], stage.b_high, true);
                finish<2>(large);
                if (!SUM_INSIDE || i == steps - 1)
                    for (int j = 0; j < 64; ++j) total[j] += large[j];
                finish(small);
                ring.release(step);
            }
            for (int j = 0; j < 64; ++j) total[j] += small[j] / 2048;
            store_scaled(c, top + group * SIDE, left, m, n, total, a_powers, b_powers);
        });
    } else {
        shrink_to<40>();
        if (threadIdx.x % 128 == 0)
            for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
                for (int start = 0; start < k; start += SIDE, ++step)
                    ring.fill(step, [&](Stage& stage, Barrier& full) {
                        for (int r = 0; r < 2; ++r) {
                            load(stage.a_high[r], a_high, top + r * SIDE, start, full);
                            load(stage.a_low[r], a_low, top + r * SIDE, start, full);
                        }
                        for (int s = blockIdx.x % CLUSTER; s < 2; s += CLUSTER) {
                            load<CLUSTER>(stage.b_high[s], b_high, start, left + s * SIDE, full);
                            load<CLUSTER>(stage.b_low[s], b_low, start, left + s * SIDE, full);
                        }
                    });
            });
    }
    sync_cluster();
}

static_assert(2 % CLUSTER == 0, "the blocks of a cluster must share B's two squares evenly");
