// cuBLAS's routines in a real and a complex type, their mixed, batched and 64-bit forms, and the handle's settings.
#include "typed_buffer.h"
#include <cublas_v2.h>
#include <cstring>

#define RUN(call) do { a.fill(1), b.fill(2), c.fill(3); int status = call; \
    printf("%.*s: %d %.1f %.1f %.1f\n", int(strcspn(#call, "(")), #call, status, a.checksum(), b.checksum(), c.checksum()); } while (0)
#define SHOW(call, value) do { int status = call; printf("%s: %d %.3f\n", #call, status, double(value)); } while (0)
#define BOTH(name, first, second) for (auto name : {first, second})
const auto N = CUBLAS_OP_N, T = CUBLAS_OP_T, H = CUBLAS_OP_C;
const auto LOWER = CUBLAS_FILL_MODE_LOWER, UPPER = CUBLAS_FILL_MODE_UPPER;
const auto UNIT = CUBLAS_DIAG_UNIT, FULL = CUBLAS_DIAG_NON_UNIT;
const auto LEFT = CUBLAS_SIDE_LEFT, RIGHT = CUBLAS_SIDE_RIGHT;
const auto ANY = CUBLAS_GEMM_DEFAULT;
cublasHandle_t h;

struct Batch {  // two matrices of a buffer, the later one first
    void** table;
    Batch(const Buffer& buffer) {
        void* starts[] = {(char*)buffer.data + 512, buffer.data};
        cudaMalloc(&table, sizeof starts);
        cudaMemcpy(table, starts, sizeof starts, cudaMemcpyHostToDevice);
    }
    ~Batch() { cudaFree(table); }
    template <class T> operator T*() const { return (T*)table; }
};

void real() {
    Buffer a(CUDA_R_32F, 1), b(CUDA_R_32F, 2), c(CUDA_R_32F, 3), pivots(CUDA_R_32I, 0), info(CUDA_R_32I, 0);
    Batch as(a), bs(b), cs(c);
    float two = 2, three = 3;
    RUN(cublasSswap(h, 5, a, 2, b, -1));
    RUN(cublasSrot(h, 5, a, 2, b, 1, &two, &three));
    for (float flag : {-2, -1, 0, 1}) {
        float rotation[] = {flag, 2, 3, 4, 5};
        RUN(cublasSrotm(h, 5, a, 2, b, 1, rotation));
    }
    for (float first : {3, -12, 0}) {
        float second = 4, cosine, sine;
        int status = cublasSrotg(h, &first, &second, &cosine, &sine);
        printf("cublasSrotg: %d %.3f %.3f %.3f %.3f\n", status, first, second, cosine, sine);
    }
    RUN(cublasSger(h, 3, 4, &two, b, 2, c, -1, a, 5));
    BOTH(op, N, T) {
        RUN(cublasSgbmv(h, op, 5, 4, 2, 1, &two, a, 6, b, 1, &three, c, 2));
        RUN(cublasSgemvBatched(h, op, 3, 4, &two, as, 5, bs, 2, &three, cs, 1, 2));
        RUN(cublasSgemvStridedBatched(h, op, 3, 4, &two, a, 5, 30, b, 2, 0, &three, c, 1, 7, 3));
        RUN(cublasSgemmBatched(h, op, N, 3, 4, 2, &two, as, 5, bs, 4, &three, cs, 3, 2));
    }
    BOTH(side, LEFT, RIGHT) RUN(cublasSdgmm(h, side, 3, 4, a, 5, b, -2, c, 4));
    RUN(cublasSdgmm(h, LEFT, 3, 4, a, 5, b, 1, a, 5));
    RUN(cublasSdgmm(h, LEFT, 3, 4, a, 5, b, 0, c, 5));
    BOTH(uplo, LOWER, UPPER) {
        RUN(cublasSsymv(h, uplo, 4, &two, a, 5, b, 2, &three, c, 1));
        RUN(cublasSsbmv(h, uplo, 5, 2, &two, a, 4, b, 2, &three, c, 1));
        RUN(cublasSspmv(h, uplo, 4, &two, a, b, 2, &three, c, 1));
        RUN(cublasSsyr(h, uplo, 4, &two, b, 2, a, 5));
        RUN(cublasSspr(h, uplo, 4, &two, b, 2, a));
        RUN(cublasSsyr2(h, uplo, 4, &two, b, 2, c, 1, a, 5));
        RUN(cublasSspr2(h, uplo, 4, &two, b, 2, c, 1, a));
        BOTH(side, LEFT, RIGHT) {
            RUN(cublasSsymm(h, side, uplo, 3, 4, &two, a, 5, b, 4, &three, c, 3));
            RUN(cublasStrmm(h, side, uplo, T, UNIT, 3, 4, &two, a, 5, b, 4, c, 3));
            RUN(cublasStrmm(h, side, uplo, N, FULL, 3, 4, &two, a, 5, b, 4, b, 4));
            RUN(cublasStrsmBatched(h, side, uplo, N, UNIT, 3, 4, &two, as, 5, bs, 4, 2));
        }
        BOTH(op, N, H) {
            RUN(cublasSsyrk(h, uplo, op, 4, 3, &two, a, 5, &three, c, 6));
            RUN(cublasSsyr2k(h, uplo, op, 4, 3, &two, a, 5, b, 4, &three, c, 6));
            RUN(cublasSsyrkx(h, uplo, op, 4, 3, &two, a, 5, b, 4, &three, c, 6));
            BOTH(diag, UNIT, FULL) {
                RUN(cublasStrmv(h, uplo, op, diag, 4, a, 5, b, 2));
                RUN(cublasStrsv(h, uplo, op, diag, 4, a, 5, b, -1));
            }
            RUN(cublasStbmv(h, uplo, op, UNIT, 5, 2, a, 4, b, 1));
            RUN(cublasStbsv(h, uplo, op, FULL, 5, 2, a, 4, b, 1));
            RUN(cublasStpmv(h, uplo, op, FULL, 4, a, b, 1));
            RUN(cublasStpsv(h, uplo, op, UNIT, 4, a, b, 1));
        }
    }
    RUN(cublasSmatinvBatched(h, 2, as, 3, cs, 4, info, 2));
    printf("%.1f\n", info.checksum());
    RUN(cublasSgetrfBatched(h, 2, as, 3, pivots, info, 2) + cublasSgetriBatched(h, 2, as, 3, pivots, cs, 4, info, 2));
    printf("%.1f\n", info.checksum());
    int refused = -1;
    RUN(cublasSgeqrfBatched(h, 4, 3, as, 5, cs, &refused, 2) + refused);
    RUN(cublasSgelsBatched(h, N, 4, 3, 2, as, 5, cs, 4, &refused, info, 2) + refused);
    const cublasOperation_t ops[] = {N, T};
    const int sizes[] = {2, 3}, leading[] = {4, 5}, counts[] = {1, 1};
    const float factors[] = {2, 3};
    RUN(cublasSgemmGroupedBatched(h, ops, ops, sizes, sizes, sizes, factors, as, leading, bs, leading, factors, cs, leading, 2, counts));
    RUN(cublasSaxpy_64(h, 5, &two, a, 2, b, 1));
    RUN(cublasSgemm_64(h, N, T, 3, 4, 2, &two, a, 5, b, 4, &three, c, 3));
    int64_t place = -1;
    SHOW(cublasIsamax_64(h, 9, c, 1, &place), place);
    cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE);
    RUN(cublasSrot(h, 5, a, 2, b, 1, c, (float*)c + 1));
    RUN(cublasSrotg(h, a, b, c, (float*)c + 1));
    RUN(cublasSsyrk(h, LOWER, N, 4, 3, b, a, 5, (float*)b + 1, c, 6));
    cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST);
}

void complex() {
    Buffer a(CUDA_C_64F, 1), b(CUDA_C_64F, 2), c(CUDA_C_64F, 3);
    Batch as(a), bs(b), cs(c);
    cuDoubleComplex alpha = {2, 1}, beta = {-1, 3}, dot;
    double two = 2, three = 3;
    RUN(cublasZrot(h, 5, a, 2, b, 1, &two, &beta));
    RUN(cublasZdrot(h, 5, a, 2, b, 1, &two, &three));
    RUN(cublasZgeru(h, 3, 4, &alpha, b, 2, c, 1, a, 5));
    RUN(cublasZgerc(h, 3, 4, &alpha, b, 2, c, 1, a, 5));
    RUN(cublasZgbmv(h, H, 4, 5, 1, 2, &alpha, a, 4, b, 1, &beta, c, 1));
    RUN(cublasZgemm3m(h, H, T, 3, 4, 2, &alpha, a, 5, b, 4, &beta, c, 3));
    RUN(cublasZgemmBatched(h, H, T, 3, 4, 2, &alpha, as, 5, bs, 4, &beta, cs, 3, 2));
    SHOW(cublasDotcEx(h, 5, a, CUDA_C_64F, 1, b, CUDA_C_64F, 2, &dot, CUDA_C_64F, CUDA_C_64F), dot.y);
    SHOW(cublasNrm2Ex(h, 5, a, CUDA_C_64F, 1, &dot.x, CUDA_R_64F, CUDA_R_64F), dot.x);
    BOTH(uplo, LOWER, UPPER) {
        RUN(cublasZsymv(h, uplo, 4, &alpha, a, 5, b, 2, &beta, c, 1));
        RUN(cublasZhemv(h, uplo, 4, &alpha, a, 5, b, 2, &beta, c, 1));
        RUN(cublasZhbmv(h, uplo, 5, 2, &alpha, a, 4, b, 2, &beta, c, 1));
        RUN(cublasZhpmv(h, uplo, 4, &alpha, a, b, 2, &beta, c, 1));
        RUN(cublasZsyr(h, uplo, 4, &alpha, b, 2, a, 5));
        RUN(cublasZher(h, uplo, 4, &two, b, 2, a, 5));
        RUN(cublasZhpr(h, uplo, 4, &two, b, 2, a));
        RUN(cublasZher2(h, uplo, 4, &alpha, b, 2, c, 1, a, 5));
        RUN(cublasZhpr2(h, uplo, 4, &alpha, b, 2, c, 1, a));
        RUN(cublasZhemm(h, RIGHT, uplo, 3, 4, &alpha, a, 5, b, 4, &beta, c, 3));
        RUN(cublasZtrmm(h, LEFT, uplo, H, FULL, 3, 4, &alpha, a, 5, b, 4, c, 3));
        RUN(cublasZtrsv(h, uplo, H, UNIT, 4, a, 5, b, 1));
        BOTH(op, T, H) RUN(cublasZsyrk(h, uplo, op, 4, 3, &alpha, a, 5, &beta, c, 6));
        BOTH(op, N, H) {
            RUN(cublasZherk(h, uplo, op, 4, 3, &two, a, 5, &three, c, 6));
            RUN(cublasZher2k(h, uplo, op, 4, 3, &alpha, a, 5, b, 4, &three, c, 6));
            RUN(cublasZherkx(h, uplo, op, 4, 3, &alpha, a, 5, b, 4, &three, c, 6));
        }
    }
}

void narrow(cudaDataType type) {
    Buffer a(type, 1), b(type, 2), c(type, 3);
    Batch as(a), bs(b), cs(c);
    const auto F = CUDA_R_32F;
    float two = 2, three = 3;
    int place;
    unsigned short bits, ones = type == CUDA_R_16F ? 0x3c00 : 0x3f80;
    RUN(cublasSgemmEx(h, T, N, 3, 4, 2, &two, a, type, 5, b, type, 4, &three, c, type, 3));
    RUN(cublasGemmBatchedEx(h, T, N, 3, 4, 2, &two, as, type, 5, bs, type, 4, &three, cs, type, 3, 2, CUBLAS_COMPUTE_32F, ANY));
    RUN(cublasGemmStridedBatchedEx(h, N, T, 3, 4, 2, &two, a, type, 5, 0, b, type, 4, 8, &three, c, type, 3, 16, 3, CUBLAS_COMPUTE_32F, ANY));
    const cublasOperation_t ops[] = {N, T};
    const int sizes[] = {2, 3}, leading[] = {8, 16}, counts[] = {1, 1};
    const float factors[] = {2, 3};
    RUN(cublasGemmGroupedBatchedEx(h, ops, ops, sizes, sizes, sizes, factors, as, type, leading, bs, type, leading, factors, cs, type, leading, 2, counts, CUBLAS_COMPUTE_32F));
    RUN(cublasGemmEx(h, T, N, 3, 4, 2, &two, a, type, 5, b, type, 4, &three, c, type, 3, CUBLAS_COMPUTE_32F_FAST_TF32, ANY));
    RUN(cublasRotEx(h, 5, a, type, 2, b, type, 1, &ones, &ones, type, F));
    RUN(cublasAxpyEx(h, 5, &two, F, a, type, 2, b, type, 1, F));
    RUN(cublasScalEx(h, 5, &three, F, a, type, 2, F));
    RUN(cublasCopyEx(h, 5, c, type, 2, a, type, 1));
    SHOW(cublasDotEx(h, 9, a, type, 1, b, type, 2, &bits, type, F), bits);
    SHOW(cublasNrm2Ex(h, 9, a, type, 1, &bits, type, F), bits);
    if (type != CUDA_R_16F) return;
    __half alpha = 2.0f, beta = 3.0f;
    RUN(cublasSwapEx(h, 5, a, type, 2, b, type, 1));
    SHOW(cublasIamaxEx(h, 9, a, type, 1, &place), place);
    float sum;
    SHOW(cublasAsumEx(h, 9, a, type, 1, &sum, F, F), sum);
    RUN(cublasHgemm(h, T, N, 3, 4, 2, &alpha, a, 5, b, 4, &beta, c, 3));
    RUN(cublasHgemmBatched(h, T, N, 3, 4, 2, &alpha, as, 5, bs, 4, &beta, cs, 3, 2));
    RUN(cublasHgemmStridedBatched(h, N, T, 3, 4, 2, &alpha, a, 5, 10, b, 4, 8, &beta, c, 3, 16, 3));
    RUN(cublasHSHgemvStridedBatched(h, N, 3, 4, &two, a, 5, 30, b, 2, 0, &three, c, 1, 7, 3));
}

void settings() {
    Buffer workspace(CUDA_R_32F, 0, 4096);
    int value = -1;
    SHOW(cublasSetWorkspace(h, workspace, 16384), 0);
    SHOW(cublasSetWorkspace(h, nullptr, 0), 0);
    SHOW(cublasGetSmCountTarget(h, &value), value);
    SHOW(cublasSetSmCountTarget(h, 8) + cublasGetSmCountTarget(h, &value), value);
    SHOW(cublasGetProperty(MAJOR_VERSION, &value), value == CUBLAS_VER_MAJOR);
    SHOW(cublasGetVersion(h, &value), value / 10000 == CUBLAS_VER_MAJOR);
    SHOW(cublasLoggerConfigure(0, 0, 0, nullptr), 0);
}

int main() {
    cublasCreate(&h);
    real(), complex(), narrow(CUDA_R_16F), narrow(CUDA_R_16BF), settings();
    cublasDestroy(h);
}
