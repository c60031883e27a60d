// CUTLASS's float16 product, on tensor cores. It moves 16 bytes at a time, so n and k are
// multiples of 8.
#include <cutlass/gemm/device/gemm.h>
using cutlass::gemm::GemmCoord, cutlass::gemm::GemmShape, cutlass::layout::RowMajor;
using cutlass::half_t;

constexpr int BM = 128, BN = 128, BK = 64;
constexpr int WM = 64, WN = 64;
constexpr int STAGES = 3;

struct ColumnsAlongX {
    __device__ static int get_log_tile(GemmCoord) { return 0; }
    __device__ static GemmCoord get_tile_offset(int)
    {
        return GemmCoord(blockIdx.y, blockIdx.x, 0);
    }
};

using Gemm = cutlass::gemm::device::Gemm<
    half_t, RowMajor, half_t, RowMajor, half_t, RowMajor,
    float,
    cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80,
    GemmShape<BM, BN, BK>, GemmShape<WM, WN, BK>,
    GemmShape<16, 8, 16>,  // mma.sync's m16n8k16
    cutlass::epilogue::thread::LinearCombination<half_t, 8, float, float>,
    ColumnsAlongX, STAGES>;

using Kernel = Gemm::GemmKernel;
constexpr int THREADS = Kernel::kThreadCount, SHARED_BYTES = sizeof(Kernel::SharedStorage);

__global__ void __launch_bounds__(THREADS)
cutlass_half(const half* a, const half* b, half* c, int m, int n, int k)
{
    extern __shared__ Kernel::SharedStorage tiles[];
    Kernel::Params params({m, n, k}, GemmCoord(gridDim.y, gridDim.x, 1),
                          {(half_t*)a, k}, {(half_t*)b, n},
                          {(half_t*)c, n}, {(half_t*)c, n}, {1.0f, 0.0f});
    Kernel()(params, tiles[0]);
}
