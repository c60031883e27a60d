// Lesson 13's mistake in host code. The kernel is right.
#include "check.h"

__global__ void square(float* out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }

int main()
{
    size_t bytes = 32 * sizeof(float);
    float *on_device, *result;
    cudaStream_t stream;
    CUDA_CHECK(cudaMalloc(&on_device, bytes));
    CUDA_CHECK(cudaMallocHost(&result, bytes));
    CUDA_CHECK(cudaStreamCreate(&stream));

    square<<<1, 32, 0, stream>>>(on_device);
    CUDA_CHECK(cudaMemcpyAsync(result, on_device, bytes, cudaMemcpyDeviceToHost, stream));
    printf("7 squared is %g\n", result[7]);
    CUDA_CHECK(cudaStreamSynchronize(stream));

    CUDA_CHECK(cudaStreamDestroy(stream));
    CUDA_CHECK(cudaFreeHost(result));
    CUDA_CHECK(cudaFree(on_device));
}
