// Persistent blocks, in clusters. A block stays on its SM and goes from tile to tile, so the ring
// fills for the next tile while this one is stored. The blocks of a cluster share their loads of B.
#include "ring.cuh"
#include "bands.cuh"
#include "totals.cuh"

constexpr int STAGES = 4, CLUSTER = 2, BAND = 8;
constexpr bool TMA_STORES = 1, ZIGZAG = 1;
const int CONSUMERS = 2, B_SQUARES = 4;  // fixed: a consumer takes one square of A, and all of B's
constexpr int BM = CONSUMERS * SIDE, BN = B_SQUARES * SIDE, THREADS = (CONSUMERS + 1) * 128;
struct Stage { Square a[CONSUMERS], b[B_SQUARES]; };
struct Shared { Ring<Stage, STAGES, CLUSTER> ring; Square outgoing[CONSUMERS][2]; };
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

    if (group < CONSUMERS) {
        float total[128] = {};
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < steps; ++i, ++step) {
                Stage& stage = ring.take(step);
                bool keep = i > 0;  // a tile's first step replaces the last tile's totals
                multiply(total, stage.a[group], stage.b, keep);
                finish(total);
                ring.release(step);
            }
            int my_top = top + group * SIDE;
            if (TMA_STORES) send_totals(c_map, my_top, left, total, shared[0].outgoing[group]);
            else store_totals(c, my_top, left, m, n, total);
        });
        finish_stores<0>();
    } else if (threadIdx.x % 128 == 0) {  // the producer, of which one thread is enough
        bool backwards = false;
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < steps; ++i, ++step)
                ring.fill(step, [&](Stage& stage, Barrier& full) {
                    int start = SIDE * (backwards ? steps - 1 - i : i);  // along K
                    for (int r = 0; r < CONSUMERS; ++r)
                        load(stage.a[r], a, top + r * SIDE, start, full);
                    int place_in_cluster = blockIdx.x % CLUSTER;
                    for (int s = place_in_cluster; s < B_SQUARES; s += CLUSTER)
                        load<CLUSTER>(stage.b[s], b, start, left + s * SIDE, full);  // to all
                });
            if (ZIGZAG) backwards = !backwards;
        });
    }
    sync_cluster();  // a block must outlive its neighbours' use of its barriers
}

static_assert(B_SQUARES % CLUSTER == 0, "the blocks of a cluster must share B's squares evenly");
