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

__device__ void store_pair(half* c, int row, int col, int m, int n, float x, float y)
{
    if (row < m && col < n) reinterpret_cast<half2&>(c[row * n + col]) = __floats2half2_rn(x, y);
}

// Rows of floats are not padded. If their length is odd, every second one starts between pairs.
__device__ void store_pair(float* c, int row, int col, int m, int n, float x, float y)
{
    bool is_inside = row < m && col < n, is_aligned = n % 2 == 0;
    if (is_inside && is_aligned) reinterpret_cast<float2&>(c[row * n + col]) = {x, y};
    if (is_inside && !is_aligned) c[row * n + col] = x;
    if (is_inside && !is_aligned && col + 1 < n) c[row * n + col + 1] = y;
}

// Every thread stores its own totals, rounded to the type of C.
template <class T, int COUNT>
__device__ void store_totals(T* c, int top, int left, int m, int n, const float (&total)[COUNT])
{
    for_my_pairs<COUNT / 32>(total, [&](int row, int col, float x, float y) {
        store_pair(c, top + row, left + col, m, n, x, y);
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

// Every thread stores its own totals, each times 2 to the powers of its row and its column.
template <int COUNT>
__device__ void store_scaled(float* c, int top, int left, int m, int n, const float (&total)[COUNT],
                             const int* row_powers, const int* col_powers)
{
    for_my_pairs<COUNT / 32>(total, [&](int row, int col, float x, float y) {
        row += top;
        col += left;
        // Outside the guards, so that all the loads are under way together.
        int power = __ldg(&row_powers[min(row, m - 1)]);
        x = ldexpf(x, power + __ldg(&col_powers[min(col, n - 1)]));
        y = ldexpf(y, power + __ldg(&col_powers[min(col + 1, n - 1)]));
        store_pair(c, row, col, m, n, x, y);
    });
}
