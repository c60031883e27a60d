// Splitting K. Where C has too few tiles however small they are, several blocks share each tile.
// blockIdx.z picks the part of K, and each part writes a layer: a whole C of its own. add_parts.cu
// then adds those in order. Atomics would save that launch, and round differently on every run.
constexpr int PARTS = 8;                  // the parts that the host launches, if K has the steps
constexpr int BM = 64, BN = 64, BK = 16;  // a block's tile of C, and its step along K
constexpr int TM = 8, TN = 4;             // a thread's outputs
constexpr bool WIDE = 0, HALF = 0;        // as in small.cu
#include "tile.cuh"
#include "parts.cuh"

__global__ void __launch_bounds__(THREADS)
splitk(const Value<HALF>* a, const Value<HALF>* b, float* layers, int m, int n, int k)
{
    Stretch mine = my_stretch(k, BK);
    float* my_layer = layers + size_t(blockIdx.z) * m * n;
    multiply_tile(a, b, my_layer, m, n, k, mine.begin, mine.end);
}
