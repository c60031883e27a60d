// A bitonic sort, with a launch for each step, and events round the whole of it.
#include <algorithm>
#include <cstdio>
#include <vector>

__global__ void compare(unsigned* keys, int gap, int run)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, other = i ^ gap;
    if (other > i && (keys[i] > keys[other]) == !(i & run)) {
        unsigned kept = keys[i];
        keys[i] = keys[other], keys[other] = kept;
    }
}

int main()
{
    const int n = 1 << 18;
    std::vector<unsigned> keys(n);
    for (int i = 0; i < n; ++i) keys[i] = i * 2654435761u;
    unsigned* on_device;
    float time;
    cudaEvent_t before, after;
    cudaMalloc(&on_device, 4 * n), cudaEventCreate(&before), cudaEventCreate(&after);
    cudaMemcpy(on_device, keys.data(), 4 * n, cudaMemcpyHostToDevice);
    cudaEventRecord(before);
    for (int run = 2; run <= n; run *= 2) {
        for (int gap = run / 2; gap; gap /= 2) compare<<<n / 256, 256>>>(on_device, gap, run);
    }
    cudaEventRecord(after);
    cudaMemcpy(keys.data(), on_device, 4 * n, cudaMemcpyDeviceToHost);
    cudaEventElapsedTime(&time, before, after);
    printf("%.3f ms\n", time);
    return !std::is_sorted(keys.begin(), keys.end());
}
