// Cutting on the way. split has a launch that cuts A and B first, which a small or thin product
// cannot repay. Here each block cuts what it loads. It cannot know the largest value of a row in
// advance, so it uses the largest so far, and shrinks its totals whenever that grows.
#include "hopper.cuh"
#include "early.cuh"
#include "parts.cuh"
#include "strips.cuh"
#include "totals.cuh"
#include "trays.cuh"

constexpr int PARTS = 1;                     // the parts that the host launches, at most
constexpr int CONSUMERS = 1, B_SQUARES = 1;  // the tile's height and width, in squares
constexpr bool WIDE = 0;                     // as in small.cu
constexpr int BM = CONSUMERS * SIDE, BN = B_SQUARES * SIDE, THREADS = CONSUMERS * 128;
constexpr int MY_B_SQUARES = B_SQUARES / CONSUMERS, TOTALS = 32 * B_SQUARES;
struct Shared { Cut<CONSUMERS> a; Cut<B_SQUARES> b; };
constexpr int SHARED_BYTES = sizeof(Shared);

// Three blocks of the small tile fit in an SM, so some can cut while another multiplies.
__global__ void __launch_bounds__(THREADS, B_SQUARES == 1 ? 3 : 1)
split_small(const float* __restrict__ a, const float* __restrict__ b, float* c, int m, int n, int k)
{
    extern __shared__ Shared shared[];
    auto& of_a = shared[0].a;
    auto& of_b = shared[0].b;
    int group = warpgroup(), my_top = blockIdx.y * BM + group * SIDE, left = blockIdx.x * BN;
    Stretch mine = my_stretch(k, SIDE);
    Strip<true> from_a;
    Strip<false> from_b[MY_B_SQUARES];
    float total[TOTALS] = {};

    auto fetch = [&](int start) {
        from_a.fetch<WIDE>(a, k, my_top, start, m, mine.end);
        #pragma unroll
        for (int s = 0; s < MY_B_SQUARES; ++s)
            from_b[s].fetch<WIDE>(b, n, start, left + (s * CONSUMERS + group) * SIDE, mine.end, n);
    };
    fetch(mine.begin);
    admit_next_launch();
    of_a.init(), of_b.init();
    __syncthreads();

    for (int start = mine.begin; start < mine.end; start += SIDE) {
        bool has_grown = from_a.cut_into(of_a, group);
        #pragma unroll
        for (int s = 0; s < MY_B_SQUARES; ++s)
            has_grown |= from_b[s].cut_into(of_b, s * CONSUMERS + group);
        publish();
        fetch(start + SIDE);  // which arrives while the tensor cores work
        if (__syncthreads_or(has_grown))
            for_my_pairs<B_SQUARES>(total, [&](int row, int col, float& x, float& y) {
                float of_row = of_a.shrinks[group * SIDE + row];
                x *= of_row * of_b.shrinks[col], y *= of_row * of_b.shrinks[col + 1];
            });

        float step[TOTALS];  // the small products go first, so that all three can share this
        multiply(step, of_a.high[group], of_b.low, false);
        multiply(step, of_a.low[group], of_b.high, true);
        finish(step);
        for (float& each : step) each /= 2048;
        multiply(step, of_a.high[group], of_b.high, true);
        finish(step);
        for (int j = 0; j < TOTALS; ++j) total[j] += step[j];
        __syncthreads();
    }
    for_my_pairs<B_SQUARES>(total, [&](int row, int col, float& x, float& y) {
        int of_row = of_a.powers[group * SIDE + row];
        x = unscaled(x, of_row, of_b.powers[col]), y = unscaled(y, of_row, of_b.powers[col + 1]);
    });
    float* my_layer = c + size_t(blockIdx.z) * m * n;
    store_by_rows(my_layer, my_top, left, m, n, total, of_a.high[group]);
}

static_assert(B_SQUARES % CONSUMERS == 0, "the warpgroups must share B's squares evenly");
static_assert(B_SQUARES <= 2, "a larger tile has too many totals");
