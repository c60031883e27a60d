// A hash table whose buckets have locks.
#include <cstdio>

__global__ void insert(int* locks, int* sizes, int buckets)
{
    int bucket = (blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u % buckets;
    while (atomicCAS(&locks[bucket], 0, 1)) {}
    __threadfence();
    sizes[bucket] += 1;
    __threadfence();
    atomicExch(&locks[bucket], 0);
}

int main()
{
    int *locks, *sizes, first, buckets = 1024;
    cudaMalloc(&locks, 4 * buckets), cudaMalloc(&sizes, 4 * buckets);
    cudaMemset(locks, 0, 4 * buckets), cudaMemset(sizes, 0, 4 * buckets);
    insert<<<1024, 256>>>(locks, sizes, buckets);
    cudaMemcpy(&first, sizes, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", first);
    return first != 256;
}
