// Mistakes in calls of cuBLAS, cuBLASLt and cuRAND. Each must get one finding, on the line that is marked
// "<- kind: words of its message", and no other line may get any.
#include "lt_product.h"
#include <cublas_v2.h>
#include <curand.h>

const auto N = CUBLAS_OP_N;
const auto LOWER = CUBLAS_FILL_MODE_LOWER;
float one = 1, zero = 0, host[512];

struct Unwritten {
    float* data;
    Unwritten() { cudaMalloc(&data, sizeof host); }
    ~Unwritten() { cudaFree(data); }
    operator float*() { return data; }
};
void fetch(void* array) { cudaMemcpy(host, array, sizeof host, cudaMemcpyDeviceToHost); }
#define MATMUL(algo) cublasLtMatmul(lt, p.operation, p.alpha, p.at[A], p.layouts[A], p.at[B], p.layouts[B], p.beta, p.at[C], \
    p.layouts[C], p.at[D], p.layouts[D], algo, p.workspace, p.workspace_bytes, 0)
#define PRODUCT(types, ...) { Product p(types); __VA_ARGS__; MATMUL(nullptr); fetch(p.d); }

void blas(cublasHandle_t h) {
    Buffer a(F32, 1), b(F32, 2), c(F32, 3);
    Unwritten triangle, fresh;
    cublasSger(h, 4, 4, &one, a, 1, b, 1, c, 3);  // <- argument: lda is 3
    cublasSsymv(h, LOWER, 4, &one, a, 4, b, 0, &zero, c, 1);  // <- argument: incx must not be 0
    cublasSsyrk(h, LOWER, N, 4, 4, &one, a, 4, &zero, a, 4);  // <- argument: c overlaps a
    cublasSdgmm(h, CUBLAS_SIDE_LEFT, 4, 4, a, 4, nullptr, 1, c, 4);  // <- argument: x is a null pointer
    cublasAxpyEx(h, 4, &one, F32, a, F16, 1, b, F32, 1, F32);  // <- argument: ytype must be R_16F
    const float* on_the_host[] = {a};
    cublasSgemmBatched(h, N, N, 2, 2, 2, &one, on_the_host, 2, on_the_host, 2, &zero, c, 2, 1);  // <- host-pointer: a must point to device
    cublasSetWorkspace(h, a, 1 << 20);  // <- out-of-bounds: The workspace needs
    cublasSsyrk(h, LOWER, N, 4, 4, &one, a, 4, &zero, triangle, 4);
    cublasSsymv(h, LOWER, 4, &one, triangle, 4, b, 1, &zero, c, 1), fetch(c);
    cublasSsymv(h, CUBLAS_FILL_MODE_UPPER, 4, &one, triangle, 4, b, 1, &zero, c, 1), fetch(c);  // <- uninitialized: elements of a
    cublasSgeam(h, N, N, 4, 4, &one, a, 4, &zero, fresh, 4, b, 4), fetch(b);
    cublasSsyr(h, LOWER, 4, &one, a, 1, fresh, 4), fetch(fresh);  // <- uninitialized: elements of a
}

void products() {
    Unwritten fresh;
    PRODUCT(SINGLE, p.SET(TRANSA, 0))  // <- argument: op(A) is 48 by 32
    PRODUCT(SINGLE, p.LAY(A, LD, int64_t(32)))  // <- argument: must be at least 48
    PRODUCT(SINGLE, p.LAY(A, LD, int64_t(4000)))  // <- argument: a has 8192 elements
    PRODUCT(SINGLE, p.LAY(A, BATCH_COUNT, 2))  // <- argument: batch counts
    PRODUCT(SINGLE, p.batch(2), p.LAY(D, STRIDED_BATCH_OFFSET, int64_t(8)))  // <- argument: would overlap
    PRODUCT(SINGLE, p.SET(EPILOGUE, CUBLASLT_EPILOGUE_BIAS))  // <- argument: bias is a null pointer
    PRODUCT(SINGLE, p.epilogue(CUBLASLT_EPILOGUE_BIAS), p.SET(BIAS_POINTER, &host[0]))  // <- host-pointer: bias must point to device
    PRODUCT(SINGLE, p.SET(BIAS_POINTER, p.bias.data))  // <- argument: the EPILOGUE has no bias
    PRODUCT(SINGLE, p.epilogue(CUBLASLT_EPILOGUE_RELU_AUX), p.SET(EPILOGUE_AUX_LD, int64_t(32)))  // <- argument: counts bits
    PRODUCT(HALF, p.SET(SCALE_TYPE, F16))  // <- argument: call for R_32F
    PRODUCT(SINGLE, p.alpha = p.factors)  // <- device-pointer: CUBLASLT_POINTER_MODE_DEVICE
    PRODUCT(SINGLE, p.at[C] = fresh)  // <- uninitialized: a beta of 0
    PRODUCT(SINGLE, p.at[C] = fresh, p.beta = &zero)
    PRODUCT(SINGLE, p.at[D] = p.a)  // <- argument: d overlaps a
    PRODUCT(SINGLE, p.at[C] = (float*)p.d + 32)  // <- argument: c overlaps d
    Product p(SINGLE);
    MATMUL(&p.best.algo);  // <- argument: never filled in
    cublasLtMatrixLayoutSetAttribute(p.layouts[A], CUBLASLT_MATRIX_LAYOUT_LD, &one, 4);  // <- argument: LD takes 8 bytes, not 4
    cublasLtMatmulDescSetAttribute(p.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias, 8);  // <- argument: is an & missing
    cublasLtMatrixLayoutDestroy(p.layouts[B]);
    MATMUL(nullptr);  // <- argument: The layout of B was never
    p.layouts[B] = nullptr;
}

void random_numbers() {
    Unwritten numbers;
    curandGenerator_t generator, on_the_host;
    cudaStream_t streams[2];
    curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT), curandCreateGeneratorHost(&on_the_host, CURAND_RNG_PSEUDO_DEFAULT);
    curandGenerateNormal(generator, numbers, 7, 0, 1);  // <- unchecked: must be even
    curandGenerateUniform(generator, numbers, sizeof host);  // <- out-of-bounds: one too many
    curandGenerateUniform(generator, host, 8);  // <- host-pointer: curandCreateGeneratorHost
    curandGenerateUniform(on_the_host, numbers, 8);  // <- device-pointer: with curandCreateGenerator.
    for (auto& stream : streams) cudaStreamCreate(&stream);
    curandSetStream(generator, streams[0]), curandGenerateUniform(generator, numbers, 512);
    cudaMemsetAsync(numbers, 0, 8, streams[1]);  // <- race: curandGenerateUniform
    curandDestroyGenerator(generator), curandDestroyGenerator(on_the_host);
    curandGenerateUniform(generator, numbers, 8);  // <- argument: has been destroyed
}

int main() {
    cublasHandle_t h;
    cublasCreate(&h), cublasLtCreate(&lt);
    blas(h), products(), random_numbers();
    cublasDestroy(h), cublasLtDestroy(lt);
}
