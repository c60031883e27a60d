// Thrust and cooperative groups, at a textbook's size. It prints the same on a GPU.
#include <cstdio>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/tabulate.h>

namespace cg = cooperative_groups;

template <int SIZE> __global__ void sum_by_tiles(const int* x, int* total)
{
    auto tile = cg::tiled_partition<SIZE>(cg::this_thread_block());
    int sum = cg::reduce(tile, x[blockIdx.x * blockDim.x + threadIdx.x], cg::plus<int>());
    if (tile.thread_rank() == 0) atomicAdd(total, sum);
}

int main()
{
    thrust::device_vector<int> x(1 << 20), totals(2);
    thrust::tabulate(x.begin(), x.end(), [] __device__(int i) -> int { return i % 7; });
    sum_by_tiles<16><<<4096, 256>>>(x.data().get(), totals.data().get());
    sum_by_tiles<64><<<64, 256>>>(x.data().get(), totals.data().get() + 1);
    printf("%d, and by tiles %d and %d\n", thrust::reduce(x.begin(), x.end()), (int)totals[0], (int)totals[1]);
    thrust::inclusive_scan(x.begin(), x.end(), x.begin());
    printf("running sums end in %d\n", (int)x.back());
}
