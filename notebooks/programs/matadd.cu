// Adds two matrices on the GPU, and checks the sum on the CPU.
#include <vector>

#include "check.h"

__global__ void MatAdd(const float* a, const float* b, float* c, int rows, int cols)
{
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) {
        c[row * cols + col] = a[row * cols + col] + b[row * cols + col];
    }
}

int main()
{
    const int rows = 1000, cols = 700, n = rows * cols;
    std::vector<float> a(n), b(n), c(n);  // host arrays, which free themselves
    for (int i = 0; i < n; ++i) {
        a[i] = i;
        b[i] = 0.5f * (i % 7);
    }

    const size_t bytes = n * sizeof(float);
    float *device_a, *device_b, *device_c;
    CUDA_CHECK(cudaMalloc((void**)&device_a, bytes));
    CUDA_CHECK(cudaMalloc((void**)&device_b, bytes));
    CUDA_CHECK(cudaMalloc((void**)&device_c, bytes));

    CUDA_CHECK(cudaMemcpy(device_a, a.data(), bytes, cudaMemcpyHostToDevice));
    CUDA_CHECK(cudaMemcpy(device_b, b.data(), bytes, cudaMemcpyHostToDevice));

    dim3 block(16, 16);
    dim3 grid((cols + block.x - 1) / block.x, (rows + block.y - 1) / block.y);
    MatAdd<<<grid, block>>>(device_a, device_b, device_c, rows, cols);
    CUDA_CHECK(cudaGetLastError());       // could it start?
    CUDA_CHECK(cudaDeviceSynchronize());  // did it finish?

    CUDA_CHECK(cudaMemcpy(c.data(), device_c, bytes, cudaMemcpyDeviceToHost));
    CUDA_CHECK(cudaFree(device_a));
    CUDA_CHECK(cudaFree(device_b));
    CUDA_CHECK(cudaFree(device_c));

    int wrong = 0;
    for (int i = 0; i < n; ++i) {
        wrong += c[i] != a[i] + b[i];
    }
    printf("%d of %d elements are wrong\n", wrong, n);
    return wrong != 0;
}
