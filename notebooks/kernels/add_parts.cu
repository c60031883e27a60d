// Adds up the layers that a split of K has left, in an order that is the same on every run. A
// thread takes four elements. Where the layers are many, the rows of a block share them.
#include "early.cuh"
#include "fours.cuh"

constexpr int THREADS = 256;

template <class T, bool WIDE>
__global__ void __launch_bounds__(THREADS) add_parts(const float* layers, T* c, int size, int parts)
{
    __shared__ Four<float> totals[THREADS];
    int gap = blockDim.x, first = 4 * gap * blockIdx.x + (WIDE ? 4 : 1) * threadIdx.x;
    int room = (size - first + gap - 1) / gap;
    Four<float> total = {};
    auto add = [&](Four<float> four) {
        for (int j = 0; j < 4; ++j) total.values[j] += four.values[j];
    };
    await_earlier_launch();
    if (room > 0) {
        #pragma unroll 4  // so that four loads are under way together
        for (int part = threadIdx.y; part < parts; part += blockDim.y)
            add(four_or_zeros<WIDE>(layers + size_t(part) * size + first, room, gap));
    }
    totals[threadIdx.y * blockDim.x + threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (int row = 1; row < blockDim.y; ++row) add(totals[row * blockDim.x + threadIdx.x]);
    store_four<WIDE>(c + first, room, gap, total.values);
}
