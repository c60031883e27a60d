// The product of lesson 7, behind a function that C can call.
#include "dgemm.h"

#include <cublas_v2.h>

#include "check.h"

// Device memory that frees itself when the function ends.
struct DeviceArray {
    double* data;
    explicit DeviceArray(size_t count) { CUDA_CHECK(cudaMalloc(&data, count * sizeof(double))); }
    DeviceArray(const DeviceArray&) = delete;  // a copy would free it twice
    ~DeviceArray() { CUDA_CHECK(cudaFree(data)); }
};

void gpu_dgemm(const double* a, const double* b, double* c, int m, int n, int k)
{
    DeviceArray device_a((size_t)m * k), device_b((size_t)k * n), device_c((size_t)m * n);
    cublasHandle_t handle;
    CUBLAS_CHECK(cublasCreate(&handle));

    // cuBLAS sees each matrix transposed, so its rows are our columns, and B goes before A.
    CUBLAS_CHECK(cublasSetMatrix(k, m, sizeof(double), a, k, device_a.data, k));
    CUBLAS_CHECK(cublasSetMatrix(n, k, sizeof(double), b, n, device_b.data, n));
    const double alpha = 1.0, beta = 0.0;
    CUBLAS_CHECK(cublasDgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &alpha,
                             device_b.data, n, device_a.data, k, &beta, device_c.data, n));
    CUBLAS_CHECK(cublasGetMatrix(n, m, sizeof(double), device_c.data, n, c, n));

    CUBLAS_CHECK(cublasDestroy(handle));
}
