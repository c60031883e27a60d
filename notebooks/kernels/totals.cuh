// Two ways for a warpgroup's totals to reach C. Include this after hopper.cuh.

// Calls use(row, col, total[j], total[j + 1]) for this thread's pairs of neighbours. Each warp has
// 16 rows, laid out as mma.sync's are.
template <int SQUARES, class Float, class Use> __device__ void for_my_pairs(Float* total, Use use)
{
    int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    #pragma unroll
    for (int j = 0; j < 32 * SQUARES; j += 2)
        use(16 * warp + lane / 4 + j % 4 * 4, j / 4 * 8 + lane % 4 * 2, total[j], total[j + 1]);
}

// Every thread stores its own totals, rounded to halves. N is even.
template <int COUNT>
__device__ void store_totals(half* c, int top, int left, int m, int n, const float (&total)[COUNT])
{
    for_my_pairs<COUNT / 32>(total, [&](int row, int col, float x, float y) {
        row += top, col += left;
        if (row < m && col < n)
            reinterpret_cast<half2&>(c[row * n + col]) = __floats2half2_rn(x, y);
    });
}

// The totals leave by TMA, through two squares in turn. Nobody waits for them to arrive.
template <int COUNT>
__device__ void send_totals(const Map& c, int top, int left, const float (&total)[COUNT],
                            Square (&squares)[2])
{
    constexpr int SQUARES = COUNT / 32;
    bool leads = threadIdx.x % 128 == 0;
    #pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
        Square& square = squares[s % 2];
        // After an odd number of squares, the newest store is the one that reads this square.
        if (leads && s == 0 && SQUARES % 2 == 1) finish_stores<0>();
        else if (leads) finish_stores<1>();
        sync_warpgroup();
        for_my_pairs<1>(total + 32 * s, [&](int row, int col, float x, float y) {
            reinterpret_cast<half2&>(square.at(row, col)) = __floats2half2_rn(x, y);
        });
        publish();
        sync_warpgroup();
        if (leads) store(c, top, left + s * SIDE, square);
    }
}
