// Wrap every CUDA and cuBLAS call in one of these. Both C and C++ can include this file.
#pragma once

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

// They are macros so that they can name the file and line of the call.
// The do-while makes each a single statement, which is safe after an `if`.
#define CUDA_CHECK(call)                                                                      \
    do {                                                                                      \
        cudaError_t error_ = (call);                                                          \
        if (error_ != cudaSuccess) {                                                          \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(error_));   \
            exit(EXIT_FAILURE);                                                               \
        }                                                                                     \
    } while (0)

// A file that uses this one must also include <cublas_v2.h>.
#define CUBLAS_CHECK(call)                                                                    \
    do {                                                                                      \
        cublasStatus_t status_ = (call);                                                      \
        if (status_ != CUBLAS_STATUS_SUCCESS) {                                               \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cublasGetStatusName(status_)); \
            exit(EXIT_FAILURE);                                                               \
        }                                                                                     \
    } while (0)
