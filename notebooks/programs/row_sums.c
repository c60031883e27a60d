// The exercise of lesson 12: the host's side of a launch, in C.
#include "row_sums.h"

#include "check.h"

// a holds rows * cols doubles, and sums has room for rows of them. Both are in host memory.
void row_sums(const double* a, double* sums, int rows, int cols)
{
    // BEGIN SOLUTION
    size_t a_bytes = sizeof(double) * rows * cols;
    size_t sums_bytes = sizeof(double) * rows;
    double *device_a, *device_sums;
    CUDA_CHECK(cudaMalloc((void**)&device_a, a_bytes));
    CUDA_CHECK(cudaMalloc((void**)&device_sums, sums_bytes));

    CUDA_CHECK(cudaMemcpy(device_a, a, a_bytes, cudaMemcpyHostToDevice));
    launch_row_sums(device_a, device_sums, rows, cols);
    CUDA_CHECK(cudaGetLastError());
    CUDA_CHECK(cudaMemcpy(sums, device_sums, sums_bytes, cudaMemcpyDeviceToHost));

    CUDA_CHECK(cudaFree(device_a));
    CUDA_CHECK(cudaFree(device_sums));
    // END SOLUTION
}
