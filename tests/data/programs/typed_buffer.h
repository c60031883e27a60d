// A device array of any of cuBLAS's types. It holds small whole numbers, so that most results are exact.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <library_types.h>
#include <vector>

template <class Visit> void with_type(cudaDataType type, Visit visit) {
    switch (type) {
    case CUDA_R_16F: return visit(__half());
    case CUDA_R_16BF: return visit(__nv_bfloat16());
    case CUDA_R_8F_E4M3: return visit(__nv_fp8_e4m3());
    case CUDA_R_8F_E5M2: return visit(__nv_fp8_e5m2());
    case CUDA_R_8I: return visit((signed char)0);
    case CUDA_R_32I: return visit(0);
    case CUDA_R_64F: case CUDA_C_64F: return visit(0.0);
    default: return visit(0.0f);
    }
}

struct Buffer {
    cudaDataType type;
    int count;  // of real numbers
    void* data;
    Buffer(cudaDataType type, int seed, int count = 512) : type(type), count(count) {
        cudaMalloc(&data, count * sizeof(double));
        fill(seed);
    }
    Buffer(const Buffer&) = delete;
    ~Buffer() { cudaFree(data); }
    template <class T> operator T*() const { return (T*)data; }

    void fill(unsigned seed) {
        with_type(type, [&](auto zero) {
            std::vector<decltype(zero)> values(count);
            for (auto& value : values) {
                seed = seed * 1664525 + 1013904223;
                const float choices[] = {-2, -1, 1, 2};
                value = decltype(zero)(choices[seed >> 30]);
            }
            cudaMemcpy(data, values.data(), count * sizeof zero, cudaMemcpyHostToDevice);
        });
    }

    // Each element has a weight of its own, so that one in the wrong place shows.
    double checksum() const {
        double sum = 0;
        with_type(type, [&](auto zero) {
            std::vector<decltype(zero)> values(count);
            cudaMemcpy(values.data(), data, count * sizeof zero, cudaMemcpyDeviceToHost);
            for (int i = 0; i < count; i++) sum += float(values[i]) * (1 + i % 61 / 4.0);
        });
        return sum;
    }
};
