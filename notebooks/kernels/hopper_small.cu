// Small tiles and a split of K, on Hopper's tensor cores. This is hopper.cu with a choice of tile,
// from 64 by 64 up, and with a layer of results for each part of K, as in splitk.cu.
#include "ring.cuh"
#include "bands.cuh"
#include "early.cuh"
#include "parts.cuh"
#include "totals.cuh"
#include "trays.cuh"

constexpr int PARTS = 1;                     // the parts that the host launches, at most
constexpr int CONSUMERS = 2, B_SQUARES = 2;  // the tile's height and width, in squares
constexpr int STAGES = 6, CLUSTER = 1, BAND = 8;
constexpr int BM = CONSUMERS * SIDE, BN = B_SQUARES * SIDE, THREADS = CONSUMERS * 128 + 32;
struct Stage { Square a[CONSUMERS], b[B_SQUARES]; };
struct Shared { Ring<Stage, STAGES, CLUSTER, CONSUMERS> ring; Square outgoing[CONSUMERS][2]; };
constexpr int SHARED_BYTES = sizeof(Shared);

// TMA takes longer to make zeros past an edge than to load real values. So a tile that overhangs
// slides back, and writes some of its neighbour's results again, with the same bits.
template <class Work> __device__ void for_my_slid_tiles(int m, int n, Work work)
{
    for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
        work(min(top, max(m - BM, 0)), n % 8 == 0 ? min(left, max(n - BN, 0)) : left);
    });
}

__global__ void __launch_bounds__(THREADS) __cluster_dims__(CLUSTER)
hopper_small(const __grid_constant__ Map a, const __grid_constant__ Map b,
             const __grid_constant__ Map c_map, void* out, int m, int n, int k)
{
    extern __shared__ Shared shared[];
    auto& ring = shared[0].ring;
    int group = warpgroup();
    Stretch mine = my_stretch(k, SIDE);
    unsigned step = 0;
    if (threadIdx.x == CONSUMERS * 128) prefetch(a), prefetch(b), prefetch(c_map);
    ring.init();
    await_earlier_launch();  // which may be padding A or B
    admit_next_launch();

    // Where all of C is thinner than a square, the maps ask for just a part of each square.
    int a_rows = min(m, SIDE), b_cols = min((n + 7) / 8 * 8, SIDE);
    int stage_bytes = (CONSUMERS * a_rows + B_SQUARES * b_cols) * SIDE * sizeof(half);

    if (group < CONSUMERS) {
        float total[32 * B_SQUARES] = {};
        for_my_slid_tiles(m, n, [&](int top, int left) {
            // A small tile's step is short, so the next one starts before this one is waited for.
            for (int start = mine.begin; start < mine.end; start += SIDE, ++step) {
                Stage& stage = ring.take(step);
                multiply(total, stage.a[group], stage.b, start > mine.begin);
                wait_for_products<1>();
                if (start > mine.begin) ring.release(step - 1);
            }
            finish(total);
            ring.release(step - 1);
            int my_top = top + group * SIDE;
            float* my_layer = static_cast<float*>(out) + size_t(blockIdx.z) * m * n;
            auto& squares = shared[0].outgoing[group];
            if (gridDim.z > 1) store_by_rows(my_layer, my_top, left, m, n, total, squares[0]);
            else if (n % 8 == 0) send_totals(c_map, my_top, left, total, squares);
            else store_by_rows(static_cast<half*>(out), my_top, left, m, n, total, squares[0]);
        });
        finish_stores<0>();
    } else if (threadIdx.x % 128 == 0) {
        for_my_slid_tiles(m, n, [&](int top, int left) {
            for (int start = mine.begin; start < mine.end; start += SIDE, ++step)
                ring.fill(step, [&](Stage& stage, Barrier& full) {
                    for (int r = 0; r < CONSUMERS; ++r)
                        load(stage.a[r], a, top + r * SIDE, start, full);
                    for (int s = blockIdx.x % CLUSTER; s < B_SQUARES; s += CLUSTER)
                        load<CLUSTER>(stage.b[s], b, start, left + s * SIDE, full);
                }, stage_bytes);
        });
    }
    if (CLUSTER > 1) sync_cluster();
}

static_assert(B_SQUARES % CLUSTER == 0, "the blocks of a cluster must share B's squares evenly");
static_assert(B_SQUARES <= 4, "wgmma takes at most four squares of B");
static_assert(STAGES >= 2, "a stage is held until the next one has started");
