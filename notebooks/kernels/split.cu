// Float32 on tensor cores. halves.cu has written each value as (high + low / 2048) * 2^power, with
// a power for each row of A and each column of B. The ring, bands and clusters are as in hopper.
#include "ring.cuh"
#include "bands.cuh"
#include "early.cuh"
#include "halves.cuh"
#include "parts.cuh"
#include "totals.cuh"
#include "trays.cuh"

constexpr int STAGES = 3, CLUSTER = 2, BAND = 8;
constexpr bool SUM_INSIDE = 0;  // 1 leaves the whole sum to the tensor cores, to show what it costs
// For other shapes than large squares: the tile's height and width in squares, and the parts of K.
constexpr int CONSUMERS = 2, B_SQUARES = 2, PARTS = 1;
constexpr int BM = CONSUMERS * SIDE, BN = B_SQUARES * SIDE, THREADS = (CONSUMERS + 1) * 128;
struct Stage { Square a_high[CONSUMERS], a_low[CONSUMERS], b_high[B_SQUARES], b_low[B_SQUARES]; };
struct Shared { Ring<Stage, STAGES, CLUSTER, CONSUMERS> ring; Square outgoing[CONSUMERS]; };
constexpr int SHARED_BYTES = sizeof(Shared), TOTALS = 32 * B_SQUARES;
struct Maps { Map a_high, a_low, b_high, b_low; };

__global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
split(const __grid_constant__ Maps maps, const int* powers, float* c, int m, int n, int k)
{
    extern __shared__ Shared shared[];
    auto& ring = shared[0].ring;
    int group = warpgroup();
    Stretch mine = my_stretch(k, SIDE);  // all of K, unless it is split: see lesson 18
    unsigned step = 0;
    if (threadIdx.x < 4) prefetch((&maps.a_high)[threadIdx.x]);
    ring.init();
    await_earlier_launch();  // which cuts the halves
    admit_next_launch();

    if (group < CONSUMERS) {
        if (CONSUMERS == 2) grow_to<232>();  // three sets of totals need the producer's registers
        for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
            float total[TOTALS] = {}, large[TOTALS], small[TOTALS];
            for (int start = mine.begin; start < mine.end; start += SIDE, ++step) {
                bool is_first = start == mine.begin, is_last = start + SIDE >= mine.end;
                Stage& stage = ring.take(step);
                multiply(large, stage.a_high[group], stage.b_high, SUM_INSIDE && !is_first);
                multiply(small, stage.a_high[group], stage.b_low, !is_first);
                multiply(small, stage.a_low[group], stage.b_high, true);
                finish<2>(large);
                if (!SUM_INSIDE || is_last)
                    for (int j = 0; j < TOTALS; ++j) total[j] += large[j];
                finish(small);
                ring.release(step);
            }
            for (int j = 0; j < TOTALS; ++j) total[j] += small[j] / 2048;
            int my_top = top + group * SIDE;
            const int *of_rows = powers + size_t(blockIdx.z) * (m + n), *of_cols = of_rows + m;
            for_my_pairs<B_SQUARES>(total, [&](int row, int col, float& x, float& y) {
                int of_row = of_rows[min(my_top + row, m - 1)];
                x = unscaled(x, of_row, of_cols[min(left + col, n - 1)]);
                y = unscaled(y, of_row, of_cols[min(left + col + 1, n - 1)]);
            });
            float* my_layer = c + size_t(blockIdx.z) * m * n;
            store_by_rows(my_layer, my_top, left, m, n, total, shared[0].outgoing[group]);
        });
    } else {
        if (CONSUMERS == 2) shrink_to<40>();
        if (threadIdx.x % 128 == 0)
            for_my_tiles<BM, BN, CLUSTER, BAND>(m, n, [&](int top, int left) {
                for (int start = mine.begin; start < mine.end; start += SIDE, ++step)
                    ring.fill(step, [&](Stage& stage, Barrier& full) {
                        for (int r = 0; r < CONSUMERS; ++r) {
                            load(stage.a_high[r], maps.a_high, top + r * SIDE, start, full);
                            load(stage.a_low[r], maps.a_low, top + r * SIDE, start, full);
                        }
                        for (int s = blockIdx.x % CLUSTER; s < B_SQUARES; s += CLUSTER) {
                            int col = left + s * SIDE;
                            load<CLUSTER>(stage.b_high[s], maps.b_high, start, col, full);
                            load<CLUSTER>(stage.b_low[s], maps.b_low, start, col, full);
                        }
                    });
            });
    }
    if (CLUSTER > 1) sync_cluster();
}

static_assert(B_SQUARES % CLUSTER == 0, "the blocks of a cluster must share B's squares evenly");
static_assert(CONSUMERS <= 2 && B_SQUARES <= 2, "a larger tile has too many totals");
