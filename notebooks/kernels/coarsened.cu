// Several outputs a thread. Each computes TM elements of one column of C, so a value of B that it
// reads from shared memory serves TM products.
constexpr int BM = 64, BN = 64, BK = 8;  // a block's tile of C is BM by BN; a step covers BK of k
constexpr int TM = 8;
constexpr int THREADS = BM * BN / TM;

__global__ void coarsened(const float* a, const float* b, float* c, int m, int n, int k)
{
    __shared__ float tile_a[BM][BK], tile_b[BK][BN];
    int top = blockIdx.y * BM, left = blockIdx.x * BN;
    int y = threadIdx.x / BN * TM, x = threadIdx.x % BN;  // where this thread's outputs start

    float total[TM] = {};
    for (int start = 0; start < k; start += BK) {
        // The tiles no longer have the block's shape, so the threads deal their elements out.
        for (int dealt = 0; dealt < BM * BK; dealt += THREADS) {
            int row = (dealt + threadIdx.x) / BK, i = (dealt + threadIdx.x) % BK;
            tile_a[row][i] = top + row < m && start + i < k ? a[(top + row) * k + start + i] : 0;
        }
        for (int dealt = 0; dealt < BK * BN; dealt += THREADS) {
            int i = (dealt + threadIdx.x) / BN, col = (dealt + threadIdx.x) % BN;
            tile_b[i][col] = start + i < k && left + col < n ? b[(start + i) * n + left + col] : 0;
        }
        __syncthreads();

        for (int i = 0; i < BK; ++i) {
            float from_b = tile_b[i][x];
            for (int r = 0; r < TM; ++r)
                total[r] += tile_a[y + r][i] * from_b;
        }
        __syncthreads();
    }
    for (int r = 0; r < TM; ++r)
        if (top + y + r < m && left + x < n)
            c[(top + y + r) * n + left + x] = total[r];
}

static_assert(BM % TM == 0 && BM * BK % THREADS == 0 && BK * BN % THREADS == 0,
              "the threads must share each tile evenly");
