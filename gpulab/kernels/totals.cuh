// Three ways for a warpgroup's totals to reach C. Include this after hopper.cuh.

// Calls use(row, col, total[j], total[j + 1]) for this thread's pairs of neighbours. Each warp has
// 16 rows, laid out as mma.sync's are.
template <int SQUARES, class Use> __device__ void for_my_pairs(const float* total, Use use)
{
    int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    #pragma unroll
    for (int j = 0; j < 32 * SQUARES; j += 2)
        use(16 * warp + lane / 4 + j % 4 * 4, j / 4 * 8 + lane % 4 * 2, total[j], total[j + 1]);
}

// Every thread stores its own totals, rounded to half.
__device__ void store_totals(half* c, int top, int left, int m, int n, const float (&total)[128])
{
    for_my_pairs<4>(total, [&](int row, int col, float x, float y) {
        if (top + row < m && left + col < n)
            reinterpret_cast<half2&>(c[(top + row) * n + left + col]) = __floats2half2_rn(x, y);
    });
}

// The totals leave by TMA, through two squares in turn. Nobody waits for them to arrive.
__device__ void send_totals(const Map& c, int top, int left, const float* total,
                            Square (&squares)[2])
{
    bool leads = threadIdx.x % 128 == 0;
    #pragma unroll
    for (int s = 0; s < 4; ++s) {
        Square& square = squares[s % 2];
        if (leads) finish_stores<1>();
        sync_warpgroup();
        for_my_pairs<1>(total + 32 * s, [&](int row, int col, float x, float y) {
            reinterpret_cast<half2&>(square.at(row, col)) = __floats2half2_rn(x, y);
        });
        publish();
        sync_warpgroup();
        if (leads) store(c, top, left + s * SIDE, square);
    }
}

// Every thread stores its own totals, each times 2 to the powers of its row and its column.
__device__ void store_scaled(float* c, int top, int left, int m, int n, const float (&total)[64],
                             const int* row_powers, const int* col_powers)
{
    for_my_pairs<2>(total, [&](int row, int col, float x, float y) {
        row += top;
        col += left;
        // Outside the guard, so that all the loads are under way together.
        int power = __ldg(&row_powers[min(row, m - 1)]);
        int2 powers = __ldg(reinterpret_cast<const int2*>(col_powers) + min(col, n - 1) / 2);
        float2 pair = {ldexpf(x, power + powers.x), ldexpf(y, power + powers.y)};
        if (row < m && col < n) reinterpret_cast<float2&>(c[row * n + col]) = pair;
    });
}
