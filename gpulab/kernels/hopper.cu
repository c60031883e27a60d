// Persistent blocks, in clusters. A block stays on its SM and goes from tile to tile, so the ring
// fills for the next tile while this one is stored. The blocks of a cluster share their loads of B.
#include "ring.cuh"
#include "bands.cuh"

constexpr int STAGES = 4, CLUSTER = 2, BAND = 8;
constexpr int BM = 2 * SIDE, BN = 4 * SIDE, THREADS = 3 * 128;
struct Stage { Square a[2], b[4]; };
struct Shared { Ring<Stage, STAGES, CLUSTER> ring; Square c[2][2]; };
constexpr int SHARED_BYTES = sizeof(Shared);

// The totals leave by TMA, through two squares in turn. Nobody waits for them to arrive.
__device__ void send(const Map& c, int top, int left, const float* total, Square (&squares)[2])
{
    bool leads = threadIdx.x % 128 == 0;
    #pragma unroll
    for (int s = 0; s < 4; ++s) {
        Square& square = squares[s % 2];
        if (leads) finish_stores<1>();
        sync_warpgroup();
        for_my_pairs<1>(total + 32 * s, [&](int row, int col, float x, float y) {
            reinterpret_cast<half2&>(square.at(row, col)) = __floats2half2_rn(x, y);
        });
        publish();
        sync_warpgroup();
        if (leads) store(c, top, left + s * SIDE, square);
    }
}

__global__ void __launch_bounds__(THREADS) __cluster_dims__(CLUSTER)
hopper(const __grid_constant__ Map a, const __grid_constant__ Map b, const __grid_constant__ Map c,
       int m, int n, int k)
{
    extern __shared__ Shared shared[];
    auto& ring = shared->ring;
    unsigned group = warpgroup(), step = 0;
    ring.init();

    if (group < 2) {
        float total[128] = {};
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < k; i += SIDE) {
                Stage& stage = ring.take(step);
                multiply(total, stage.a[group], stage.b, i > 0);
                finish(total);
                ring.release(step++);
            }
            send(c, top + group * SIDE, left, total, shared->c[group]);
        });
        finish_stores<0>();
    } else if (threadIdx.x % 128 == 0) {
        bool backwards = false;  // every other tile starts with what the last one left in the cache
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            for (int i = 0; i < k; i += SIDE)
                ring.fill(step++, [&](Stage& stage, Barrier& full) {
                    int start = backwards ? (k - 1) / SIDE * SIDE - i : i;
                    for (int r = 0; r < 2; ++r) load(stage.a[r], a, top + r * SIDE, start, full);
                    for (int s = blockIdx.x % CLUSTER; s < 4; s += CLUSTER)
                        load<CLUSTER>(stage.b[s], b, start, left + s * SIDE, full);
                });
            backwards = !backwards;
        });
    }
    sync_cluster();  // a block must outlive its neighbours' use of its barriers
}

static_assert(4 % CLUSTER == 0, "the blocks of a cluster must share B's four squares evenly");
