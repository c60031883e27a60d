// build: -lcublasLt
// cuBLASLt's types, orders, batches, pointer modes, epilogues, scales and transforms.
#include "lt_product.h"
#include <cmath>

void show(Product& p, const char* types, const char* what, int number = 0) {
    int searched = p.search(), status = searched ? searched : p.multiply(&p.best.algo);
    printf("%s, %s %d: %d %d %d, %.2f %.2f %.2f %.2f %.2f\n", types, what, number, searched, p.found > 0, status, p.c.checksum(),
           p.d.checksum(), p.bias.checksum(), p.aux.checksum(), p.scales.checksum());
}
#define CASE(types, what, ...) { Product p(types); __VA_ARGS__; show(p, types.name, what); }

// A card's tanh is approximate, so GELU is compared with its formula.
void gelu(int kind, const Buffer& workspace) {
    Product plain(SINGLE, "NN"), p(SINGLE, "NN");
    *(float*)plain.alpha = *(float*)p.alpha = 0.0625f;
    plain.epilogue(kind & CUBLASLT_EPILOGUE_BIAS ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT), p.epilogue(kind), p.allow(workspace);
    int status = plain.multiply() + p.multiply();
    float x[512], y[512], aux[48 * 16], bias[32], sums[32] = {};
    cudaMemcpy(x, plain.d, sizeof x, cudaMemcpyDeviceToHost), cudaMemcpy(y, p.d, sizeof y, cudaMemcpyDeviceToHost);
    cudaMemcpy(aux, p.aux, sizeof aux, cudaMemcpyDeviceToHost), cudaMemcpy(bias, p.bias, sizeof bias, cudaMemcpyDeviceToHost);
    auto formula = [](double v) { return v / 2 * (1 + tanh(0.7978845608 * (v + 0.044715 * v * v * v))); };
    int wrong = 0;
    for (int i = 0; i < 512; i++) {
        double v = aux[i / 32 * 48 + i % 32], slope = (formula(v + 1e-5) - formula(v - 1e-5)) / 2e-5;
        wrong += fabs(y[i] - (kind & 64 ? x[i] * slope : formula(x[i]))) > 2e-4;
        sums[i % 32] += y[i];
    }
    for (int i = 0; i < 32 && kind & 16; i++) wrong += fabs(sums[i] - bias[i]) > 1e-3;
    printf("GELU %d: %d, %d wrong, %.2f\n", kind, status, wrong, p.aux.checksum());
}

void transform(cudaDataType from, cudaDataType to, int order, int ld, int op, float alpha, float beta) {
    Buffer a(from, 1, 4096), b(from, 2, 4096), c(to, 3, 4096), back(to, 4, 4096);
    cublasLtMatrixTransformDesc_t how;
    cublasLtMatrixLayout_t first, second, result, plain;
    cublasLtMatrixTransformDescCreate(&how, F32);
    cublasLtMatrixTransformDescSetAttribute(how, CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA, &op, sizeof op);
    cublasLtMatrixLayoutCreate(&first, from, op ? 64 : 32, op ? 32 : 64, 64), cublasLtMatrixLayoutCreate(&second, from, 32, 64, 32);
    cublasLtMatrixLayoutCreate(&result, to, 32, 64, ld), cublasLtMatrixLayoutCreate(&plain, to, op ? 64 : 32, op ? 32 : 64, 64);
    cublasLtMatrixLayoutSetAttribute(result, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
    float one = 1, zero = 0;
    int status = cublasLtMatrixTransform(lt, how, &alpha, a, first, &beta, beta ? b.data : nullptr, beta ? second : nullptr, c, result, 0);
    int again = order > CUBLASLT_ORDER_COL32 ? 0 : cublasLtMatrixTransform(lt, how, &one, c, result, &zero, nullptr, nullptr, back, plain, 0);
    printf("transform of %d to %d in order %d: %d %d, %.2f %.2f\n", from, to, order, status, again, c.checksum(), back.checksum());
    cublasLtMatrixTransformDescDestroy(how);
    for (auto layout : {first, second, result, plain}) cublasLtMatrixLayoutDestroy(layout);
}

void descriptors() {
    cublasLtMatrixLayoutOpaque_t layout;
    int status = cublasLtMatrixLayoutInit(&layout, F16, 3, 4, 5), major = 0;
    int64_t ld = 0;
    size_t size = 0;
    status += cublasLtMatrixLayoutGetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_LD, nullptr, 0, &size);
    status += cublasLtMatrixLayoutGetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_LD, &ld, size, nullptr);
    status += cublasLtGetProperty(MAJOR_VERSION, &major);
    printf("%d: ld %d in %d bytes, %d %s\n", status, int(ld), int(size), cublasLtGetVersion() / 10000 == major,
           cublasLtGetStatusName(CUBLAS_STATUS_NOT_SUPPORTED));
    Product p(SINGLE);
    cublasLtMatmulHeuristicResult_t checked;
    int tile, searched = p.search();
    printf("algorithm: %d %d %d\n", searched, cublasLtMatmulAlgoConfigGetAttribute(&p.best.algo, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile, 4, nullptr),
           cublasLtMatmulAlgoCheck(lt, p.operation, p.layouts[A], p.layouts[B], p.layouts[C], p.layouts[D], &p.best.algo, &checked));
}

int main() {
    cublasLtCreate(&lt);
    Buffer workspace(F64, 0, 1 << 17);
    descriptors();
    for (Types t : {SINGLE, TF32, HALF, ALL_HALF, BRAIN, MIXED, DOUBLE, WHOLE, BYTES, COMPLEX, FP8, ALL_FP8}) CASE(t, "plain")
    for (Types t : {SINGLE, HALF, BRAIN, MIXED, DOUBLE, BYTES, FP8}) CASE(t, "bias", p.epilogue(CUBLASLT_EPILOGUE_BIAS))
    for (auto ops : {"NN", "NT", "TT"}) for (bool by_rows : {false, true}) {
        Product p(SINGLE, ops, 5, 3, 7, by_rows);
        show(p, ops, "by rows", by_rows);
    }
    CASE(SINGLE, "A by rows", p.LAY(A, ORDER, 1), p.LAY(A, LD, int64_t(40)))
    for (Types t : {BYTES, FP8}) {  // which a card refuses
        Product p(t, "NN");
        show(p, t.name, "not transposed");
    }
    CASE(SINGLE, "a gradient with no workspace", p.epilogue(CUBLASLT_EPILOGUE_DGELU_BGRAD))
    CASE(HALF, "alphas", p.SET(POINTER_MODE, 4), p.alpha = p.factors)
    CASE(SINGLE, "in place", p.at[D] = p.c)
    CASE(SINGLE, "no C", p.at[C] = nullptr, *(float*)p.beta = 0)
    CASE(HALF, "batch", p.batch(2))
    CASE(HALF, "batch with biases", p.batch(2), p.epilogue(CUBLASLT_EPILOGUE_RELU_BIAS), p.SET(BIAS_BATCH_STRIDE, int64_t(32)))
    CASE(HALF, "on the device", p.SET(POINTER_MODE, 1), p.alpha = p.factors, p.beta = (float*)p.factors + 64)
    CASE(SINGLE, "one column of C", p.LAY(C, LD, int64_t(0)))
    CASE(BYTES, "alphas", p.SET(POINTER_MODE, 4), p.alpha = p.factors)
    CASE(BYTES, "rounded", *(float*)p.alpha = 0.25f)
    CASE(BYTES, "saturated", *(float*)p.alpha = 9)
    CASE(FP8, "scaled", p.SET(A_SCALE_POINTER, p.scales.data), p.SET(B_SCALE_POINTER, (float*)p.scales + 4), *(float*)p.alpha = 0.25f)
    CASE(FP8, "mixed", p.b.type = E5M2, p.b.fill(2), p.LAY(B, TYPE, E5M2), p.SET(FAST_ACCUM, char(1)))
    CASE(ALL_FP8, "scaled", p.SET(D_SCALE_POINTER, p.scales.data), p.SET(AMAX_D_POINTER, (float*)p.scales + 4), *(float*)p.alpha = 9)
    for (Types t : {SINGLE, HALF}) for (int kind : {2, 6, 130, 134, 136, 152, 256, 512}) {
        Product p(t, kind < 256 ? "NN" : "NT");
        p.epilogue(kind), p.allow(workspace);
        if (kind >= 136) *(float*)p.beta = 0;
        show(p, t.name, "epilogue", kind);
    }
    for (int kind : {32, 36, 160, 164, 192, 208}) gelu(kind, workspace);
    transform(F32, F32, CUBLASLT_ORDER_ROW, 70, 0, 2, 3), transform(F32, F16, CUBLASLT_ORDER_COL, 40, 1, 2, 0);
    transform(I8, I8, CUBLASLT_ORDER_COL, 32, 0, 70.5f, 0);
    for (int order : {2, 3, 4}) transform(I8, I8, order, 1024, 0, 1, 0);
    cublasLtDestroy(lt);
}
