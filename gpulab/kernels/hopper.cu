// Persistent blocks, in clusters. A block stays on its SM and goes from tile to tile, so the ring
// fills for the next tile while this one is stored. The blocks of a cluster share their loads of B.
#include "ring.cuh"
#include "bands.cuh"
#include "totals.cuh"

constexpr int STAGES = 4, CLUSTER = 2, BAND = 8;
constexpr bool TMA_STORES = 1, ZIGZAG = 1;
constexpr int BM = 2 * SIDE, BN = 4 * SIDE, THREADS = 3 * 128;
struct Stage { Square a[2], b[4]; };
struct Shared { Ring<Stage, STAGES, CLUSTER> ring; Square outgoing[2][2]; };
constexpr int SHARED_BYTES = sizeof(Shared);

__global__ void __launch_bounds__(THREADS) __cluster_dims__(CLUSTER)
hopper(const __grid_constant__ Map a, const __grid_constant__ Map b,
       const __grid_constant__ Map c_map, half* c, int m, int n, int k)
{
    extern __shared__ Shared shared[];
    auto& ring = shared[0].ring;
    int group = warpgroup(), steps = (k + SIDE - 1) / SIDE;
    unsigned step = 0;  // the ring's count, which runs on from one tile to the next
    ring.init();

    if (group < 2) {
        float total[128] = {};
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < steps; ++i, ++step) {
                Stage& stage = ring.take(step);
                multiply(total, stage.a[group], stage.b, i > 0);
                finish(total);
                ring.release(step);
            }
            top += group * SIDE;
            if (TMA_STORES) send_totals(c_map, top, left, total, shared[0].outgoing[group]);
            else store_totals(c, top, left, m, n, total);
        });
        finish_stores<0>();
    } else if (threadIdx.x % 128 == 0) {
        bool backwards = false;
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < steps; ++i, ++step)
                ring.fill(step, [&](Stage& stage, Barrier& full) {
                    int start = SIDE * (backwards ? steps - 1 - i : i);
                    for (int r = 0; r < 2; ++r) load(stage.a[r], a, top + r * SIDE, start, full);
                    for (int s = blockIdx.x % CLUSTER; s < 4; s += CLUSTER)  // this block's share
                        load<CLUSTER>(stage.b[s], b, start, left + s * SIDE, full);
                });
            if (ZIGZAG) backwards = !backwards;
        });
    }
    sync_cluster();  // a block must outlive its neighbours' use of its barriers
}

static_assert(4 % CLUSTER == 0, "the blocks of a cluster must share B's four squares evenly");
