// One product of cuBLASLt's, with its arrays and descriptors.
#include "typed_buffer.h"
#include <cublasLt.h>

struct Types { const char* name; cublasComputeType_t compute; cudaDataType scale, a, c, d; };
const auto F16 = CUDA_R_16F, BF16 = CUDA_R_16BF, F32 = CUDA_R_32F, F64 = CUDA_R_64F, I8 = CUDA_R_8I, I32 = CUDA_R_32I;
const auto E4M3 = CUDA_R_8F_E4M3, E5M2 = CUDA_R_8F_E5M2;
const Types SINGLE{"float32", CUBLAS_COMPUTE_32F, F32, F32, F32, F32}, TF32{"TF32", CUBLAS_COMPUTE_32F_FAST_TF32, F32, F32, F32, F32},
    HALF{"float16", CUBLAS_COMPUTE_32F, F32, F16, F16, F16}, ALL_HALF{"all float16", CUBLAS_COMPUTE_16F, F16, F16, F16, F16},
    BRAIN{"bfloat16", CUBLAS_COMPUTE_32F, F32, BF16, BF16, BF16}, MIXED{"float16 to float32", CUBLAS_COMPUTE_32F, F32, F16, F32, F32},
    DOUBLE{"float64", CUBLAS_COMPUTE_64F, F64, F64, F64, F64}, WHOLE{"int8 to int32", CUBLAS_COMPUTE_32I, I32, I8, I32, I32},
    BYTES{"int8", CUBLAS_COMPUTE_32I, F32, I8, I8, I8}, COMPLEX{"complex", CUBLAS_COMPUTE_32F, CUDA_C_32F, CUDA_C_32F, CUDA_C_32F, CUDA_C_32F},
    FP8{"fp8 to bfloat16", CUBLAS_COMPUTE_32F, F32, E4M3, BF16, BF16}, ALL_FP8{"fp8", CUBLAS_COMPUTE_32F, F32, E4M3, BF16, E4M3};
cublasLtHandle_t lt;

#define SET(name, ...) set(CUBLASLT_MATMUL_DESC_##name, __VA_ARGS__)
#define LAY(which, name, ...) lay(which, CUBLASLT_MATRIX_LAYOUT_##name, __VA_ARGS__)
enum { A, B, C, D };

struct Product {
    Buffer a, b, c, d, bias, aux, factors, scales;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[4];
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best = {};
    double host[2][2] = {};
    void *alpha = host[0], *beta = host[1], *at[4] = {a, b, c, d}, *workspace = nullptr;
    size_t workspace_bytes = 0;
    int found = -1;

    Product(Types t, const char* ops = "TN", int m = 32, int n = 16, int k = 48, bool by_rows = false)
        : a(t.a, 1, 4096), b(t.a, 2, 4096), c(t.c, 3, 2048), d(t.d, 4, 2048), bias(t.d == I8 ? F32 : t.c, 5, 128),
          aux(t.c, 6, 2048), factors(t.scale, 7, 128), scales(F32, 8, 64) {
        with_type(t.scale, [&](auto zero) { *(decltype(zero)*)alpha = decltype(zero)(2.0f), *(decltype(zero)*)beta = decltype(zero)(-1.0f); });
        cublasLtMatmulDescCreate(&operation, t.compute, t.scale);
        cublasLtMatmulPreferenceCreate(&preference);
        bool ta = ops[0] == 'T', tb = ops[1] == 'T';
        SET(TRANSA, int(ta)), SET(TRANSB, int(tb));
        int rows[] = {ta ? k : m, tb ? n : k, m, m}, columns[] = {ta ? m : k, tb ? k : n, n, n};
        cudaDataType types[] = {t.a, t.a, t.c, t.d};
        for (int i : {A, B, C, D}) {
            cublasLtMatrixLayoutCreate(&layouts[i], types[i], rows[i], columns[i], by_rows ? columns[i] : rows[i]);
            LAY(i, ORDER, int(by_rows));
        }
    }
    ~Product() {
        cublasLtMatmulDescDestroy(operation), cublasLtMatmulPreferenceDestroy(preference);
        for (auto layout : layouts) cublasLtMatrixLayoutDestroy(layout);
    }
    template <class T> int set(cublasLtMatmulDescAttributes_t name, T value) {
        return cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value);
    }
    template <class T> int lay(int which, cublasLtMatrixLayoutAttribute_t name, T value) {
        return cublasLtMatrixLayoutSetAttribute(layouts[which], name, &value, sizeof value);
    }
    void epilogue(int kind) {
        bool has_mask = kind & 128 && kind & (2 | 8);
        SET(EPILOGUE, kind), SET(BIAS_POINTER, kind & (4 | 16 | 256 | 512) ? bias.data : nullptr);
        if (kind & 128) SET(EPILOGUE_AUX_POINTER, aux.data), SET(EPILOGUE_AUX_LD, int64_t(has_mask ? 128 : 48));
        if (has_mask) aux.type = I8;
    }
    void allow(const Buffer& room) {
        workspace = room, workspace_bytes = room.count * sizeof(double);
        cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof(size_t));
    }
    void batch(int count) {
        for (int i : {A, B, C, D}) LAY(i, BATCH_COUNT, count), LAY(i, STRIDED_BATCH_OFFSET, int64_t(i == B ? 0 : i == A ? 1536 : 512));
    }
    int search() {
        return cublasLtMatmulAlgoGetHeuristic(lt, operation, layouts[A], layouts[B], layouts[C], layouts[D], preference, 1, &best, &found);
    }
    int multiply(const cublasLtMatmulAlgo_t* algo = nullptr) {
        return cublasLtMatmul(lt, operation, alpha, at[A], layouts[A], at[B], layouts[B], beta, at[C], layouts[C], at[D], layouts[D],
                              algo, workspace, workspace_bytes, 0);
    }
};
