// A breadth-first search of a grid of roads with a few long ones, with each level timed by events.
#include <cstdio>
#include <vector>

__global__ void visit(const int* starts, const int* ends, const int* frontier, int size, int* levels, int level, int* next, int* count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    for (int edge = starts[frontier[i]]; edge < starts[frontier[i] + 1]; ++edge) {
        if (atomicCAS(&levels[ends[edge]], -1, level) == -1) next[atomicAdd(count, 1)] = ends[edge];
    }
}

int main()
{
    const int side = 300, n = side * side;
    std::vector<int> starts{0}, ends;
    for (int v = 0; v < n; ++v) {
        for (int w : {v - 1, v + 1, v - side, v + side, v % 997 ? -1 : v * 31 % n}) if (w >= 0 && w < n) ends.push_back(w);
        starts.push_back(ends.size());
    }
    int *d_starts, *d_ends, *levels, *frontier, *next, *count, size = 1, reached = 1;
    cudaMalloc(&d_starts, 4 * starts.size()), cudaMalloc(&d_ends, 4 * ends.size()), cudaMalloc(&count, 4);
    cudaMalloc(&levels, 4 * n), cudaMalloc(&frontier, 4 * n), cudaMalloc(&next, 4 * n);
    cudaMemcpy(d_starts, starts.data(), 4 * starts.size(), cudaMemcpyHostToDevice);
    cudaMemcpy(d_ends, ends.data(), 4 * ends.size(), cudaMemcpyHostToDevice);
    cudaMemset(levels, -1, 4 * n), cudaMemset(levels, 0, 4), cudaMemset(frontier, 0, 4);
    cudaEvent_t before, after;
    cudaEventCreate(&before), cudaEventCreate(&after);
    float total = 0, time;
    for (int level = 1; size; ++level, reached += size, std::swap(frontier, next)) {
        cudaMemset(count, 0, 4);
        cudaEventRecord(before);
        visit<<<(size + 127) / 128, 128>>>(d_starts, d_ends, frontier, size, levels, level, next, count);
        cudaEventRecord(after);
        cudaMemcpy(&size, count, 4, cudaMemcpyDeviceToHost);
        cudaEventElapsedTime(&time, before, after), total += time;
    }
    printf("%d vertices in %.3f ms\n", reached, total);
    return reached != n;
}
