// The tensor memory accelerator. One thread orders whole squares, and a barrier counts their bytes
// as they land. The addresses, the guards and the swizzle are now the hardware's work.
#include "hopper.cuh"
#include "totals.cuh"

constexpr int STAGES = 4;
constexpr int BM = 2 * SIDE, BN = 4 * SIDE, THREADS = 2 * 128;
struct Stage { Square a[2], b[4]; };
constexpr int SHARED_BYTES = STAGES * sizeof(Stage);

__global__ void __launch_bounds__(THREADS)
tma(const __grid_constant__ Map a, const __grid_constant__ Map b, half* c, int m, int n, int k)
{
    extern __shared__ Stage stages[];
    __shared__ Barrier full[STAGES];
    int top = blockIdx.y * BM, left = blockIdx.x * BN, group = warpgroup();
    auto fetch = [&](int step) {
        if (threadIdx.x > 0 || step * SIDE >= k) return;
        Stage& stage = stages[step % STAGES];
        Barrier& landed = full[step % STAGES];
        landed.arrive_expecting(sizeof(Stage));
        for (int r = 0; r < 2; ++r) load(stage.a[r], a, top + r * SIDE, step * SIDE, landed);
        for (int s = 0; s < 4; ++s) load(stage.b[s], b, step * SIDE, left + s * SIDE, landed);
    };
    if (threadIdx.x < STAGES) full[threadIdx.x].init(1);
    __syncthreads();

    float total[128] = {};  // a warpgroup's 64 by 256, shared among its 128 threads
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    for (int step = 0; step * SIDE < k; ++step) {
        full[step % STAGES].wait(step / STAGES);
        Stage& stage = stages[step % STAGES];
        multiply(total, stage.a[group], stage.b, true);
        fetch(step + STAGES - 1);
        finish(total);
        __syncthreads();  // both warpgroups are done with the stage that the next step refills
    }
    store_totals(c, top + group * SIDE, left, m, n, total);
}

static_assert(STAGES >= 2, "one buffer is in use while another fills");
