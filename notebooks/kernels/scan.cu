// out[i] = x[0] + ... + x[i], in one pass. Launch a block for each TILE elements. The arrays start
// at multiples of 16 bytes. The board has a word for each tile and one more, all 0 at the launch.
constexpr int THREADS = 128, ROWS = 16;  // a thread takes four integers of each of its warp's ROWS
constexpr int WARPS = THREADS / 32, ROW = 4 * 32, TILE = WARPS * ROWS * ROW;
constexpr unsigned ALL_LANES = 0xffffffff;

// A tile's word has a status in its upper half and a sum in its lower half. One store writes both,
// so nobody can see a new status beside an old sum.
using Word = unsigned long long;
enum Status { NOTHING_YET, OWN_SUM, SUM_SO_FAR };

__device__ Word word_of(Status status, int sum) { return Word(status) << 32 | unsigned(sum); }

__device__ int scan_warp(int value, int lane)
{
    for (int gap = 1; gap < 32; gap *= 2) {
        int below = __shfl_up_sync(ALL_LANES, value, gap);
        if (lane >= gap) value += below;
    }
    return value;
}

__device__ int from_lane(int value, int lane) { return __shfl_sync(ALL_LANES, value, lane); }

// The sum of all earlier tiles. One warp reads 32 words at a time, with the nearest in lane 0.
__device__ int look_back(volatile Word* words, int tile, int lane)
{
    int before = 0;
    for (int watched = tile - 1 - lane;; watched -= 32) {
        Word word = word_of(watched < 0 ? SUM_SO_FAR : NOTHING_YET, 0);
        while ((word >> 32) == NOTHING_YET) word = words[watched];

        unsigned complete_lanes = __ballot_sync(ALL_LANES, (word >> 32) == SUM_SO_FAR);
        int last_needed = complete_lanes ? __ffs(complete_lanes) - 1 : 31;
        before += from_lane(scan_warp(int(word), lane), last_needed);
        if (complete_lanes) return before;
    }
}

__device__ int4 load_four(const int* x, size_t i, size_t size)
{
    if (i + 4 <= size) return reinterpret_cast<const int4&>(x[i]);
    return {i < size ? x[i] : 0, i + 1 < size ? x[i + 1] : 0, i + 2 < size ? x[i + 2] : 0, 0};
}

__device__ void store_four(int* out, size_t i, size_t size, int4 four)
{
    if (i + 4 <= size) {
        reinterpret_cast<int4&>(out[i]) = four;
    } else {
        if (i < size) out[i] = four.x;
        if (i + 1 < size) out[i + 1] = four.y;
        if (i + 2 < size) out[i + 2] = four.z;
    }
}

__global__ void __launch_bounds__(THREADS) scan(const int* x, int* out, Word* board, size_t size)
{
    __shared__ int ticket, of_warp[WARPS], before_warp[WARPS];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    volatile Word* words = board + 1;

    // Tiles go to blocks in the order that they start, so every earlier tile is in a block's hands.
    if (threadIdx.x == 0) ticket = atomicAdd(&board[0], 1);
    __syncthreads();
    int tile = ticket;
    size_t first = size_t(tile) * TILE + warp * ROWS * ROW + 4 * lane;

    int4 held[ROWS];  // all are asked for before one is used, to keep the memory busy
    for (int row = 0; row < ROWS; ++row) held[row] = load_four(x, first + row * ROW, size);

    int warp_sum = 0;
#pragma unroll  // which lets the compiler keep held in registers
    for (int4& four : held) {
        int own = four.x + four.y + four.z + four.w, up_to_lane = scan_warp(own, lane);
        four.x += warp_sum + up_to_lane - own;
        four.y += four.x;
        four.z += four.y;
        four.w += four.z;
        warp_sum += from_lane(up_to_lane, 31);
    }
    if (lane == 0) of_warp[warp] = warp_sum;
    __syncthreads();

    if (warp == 0) {
        int own = lane < WARPS ? of_warp[lane] : 0, up_to_warp = scan_warp(own, lane);
        int tile_sum = from_lane(up_to_warp, 31);
        if (lane == 0) words[tile] = word_of(OWN_SUM, tile_sum);  // before waiting for anyone
        int before_tile = look_back(words, tile, lane);
        if (lane == 0) words[tile] = word_of(SUM_SO_FAR, before_tile + tile_sum);
        if (lane < WARPS) before_warp[lane] = before_tile + up_to_warp - own;
    }
    __syncthreads();

    int before = before_warp[warp];
    for (int row = 0; row < ROWS; ++row) {
        auto [a, b, c, d] = held[row];
        store_four(out, first + row * ROW, size, {before + a, before + b, before + c, before + d});
    }
}
