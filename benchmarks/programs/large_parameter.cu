// A table of 4,000 bytes that is passed by value.
#include <cstdio>

struct Table { int entries[1000]; };
__global__ void look_up(const __grid_constant__ Table table, int* total) { total[threadIdx.x] += table.entries[threadIdx.x * 31]; }

int main()
{
    Table table;
    int *total, last;
    cudaMalloc(&total, 128), cudaMemset(total, 0, 128);
    for (int turn = 0; turn < 1000; ++turn) {
        for (int i = 0; i < 1000; ++i) table.entries[i] = i + turn;
        look_up<<<1, 32>>>(table, total);
    }
    cudaMemcpy(&last, total, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", last);
}
