#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <stdexcept>

extern "C" float sum_of_squares(const float* x, int n)
{
    cublasHandle_t handle;
    float result;
    if (cudaDeviceSynchronize() || cublasCreate(&handle) || cublasSdot(handle, n, x, 1, x, 1, &result)) {
        throw std::runtime_error("the GPU failed");
    }
    cublasDestroy(handle);
    return result;
}
