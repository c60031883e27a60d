// Warp tiles. A warp's lanes form 4 rows of 8, and each lane's outputs are spread over the warp's
// tile in squares of 4 by 4. Neighbouring lanes then read neighbouring words of shared memory.
constexpr int BM = 128, BN = 128, BK = 8;  // a block's tile of C, and its step along K
constexpr int TM = 16, TN = 8;             // a thread's outputs
constexpr int WM = 4 * TM, WN = 8 * TN;    // a warp's tile
constexpr int WARPS_ACROSS = BN / WN;
constexpr int THREADS = BM * BN / (TM * TN);

// How far a thread's total[r][s] lies below its first output, and how far to the right.
__device__ int down(int r) { return r / 4 * 16 + r % 4; }
__device__ int across(int s) { return s / 4 * 32 + s % 4; }

__device__ float4& four(float& first) { return reinterpret_cast<float4&>(first); }

__device__ float4 four_or_zeros(const float* matrix, int row, int col, int rows, int cols)
{
    if (row >= rows || col >= cols) return {};
    return reinterpret_cast<const float4&>(matrix[row * cols + col]);
}

__global__ void __launch_bounds__(THREADS, 2)
warptiled(const float* a, const float* b, float* c, int m, int n, int k)
{
    __shared__ __align__(16) float tile_a[BK][BM + 4], tile_b[BK][BN];
    int top = blockIdx.y * BM, left = blockIdx.x * BN;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // The corner (y, x) of this thread's first square.
    int warp_row = warp / WARPS_ACROSS, warp_top = warp_row * WM;
    int lane_row = lane / 8, y = warp_top + lane_row * 4;
    int warp_col = warp % WARPS_ACROSS, warp_left = warp_col * WN;
    int lane_col = lane % 8, x = warp_left + lane_col * 4;
    unsigned first = 4 * threadIdx.x;  // the first element of each tile that this thread loads

    __align__(16) float total[TM][TN] = {}, from_a[TM], from_b[TN];
    for (int start = 0; start < k; start += BK) {
        for (int dealt = 0; dealt < BM * BK; dealt += 4 * THREADS) {
            int row = (dealt + first) / BK, i = (dealt + first) % BK;
            float4 v = four_or_zeros(a, top + row, start + i, m, k);
            tile_a[i][row] = v.x, tile_a[i + 1][row] = v.y;
            tile_a[i + 2][row] = v.z, tile_a[i + 3][row] = v.w;
        }
        for (int dealt = 0; dealt < BK * BN; dealt += 4 * THREADS) {
            int i = (dealt + first) / BN, col = (dealt + first) % BN;
            four(tile_b[i][col]) = four_or_zeros(b, start + i, left + col, k, n);
        }
        __syncthreads();

        #pragma unroll
        for (int i = 0; i < BK; ++i) {
            for (int r = 0; r < TM; r += 4) four(from_a[r]) = four(tile_a[i][y + down(r)]);
            for (int s = 0; s < TN; s += 4) four(from_b[s]) = four(tile_b[i][x + across(s)]);
            for (int r = 0; r < TM; ++r)
                for (int s = 0; s < TN; ++s)
                    total[r][s] += from_a[r] * from_b[s];
        }
        __syncthreads();
    }
    #pragma unroll
    for (int r = 0; r < TM; ++r)
        for (int s = 0; s < TN; s += 4) {
            int row = top + y + down(r), col = left + x + across(s);
            if (row < m && col < n) four(c[row * n + col]) = four(total[r][s]);
        }
}

static_assert(TM % 4 == 0 && TN % 4 == 0 && BK % 4 == 0, "values move in fours");
static_assert(BM % WM == 0 && BN % WN == 0, "a block's tile must be made of whole warp tiles");
static_assert(BM * BK % (4 * THREADS) == 0 && BK * BN % (4 * THREADS) == 0,
              "the threads must share each tile evenly");
