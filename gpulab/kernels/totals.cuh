// Three ways for a warpgroup's totals to reach C. Include this after hopper.cuh.

// Calls use(row, col, total[j], total[j + 1]) for this thread's pairs of neighbours. Each warp has
// 16 rows, laid out as mma.sync's are.
template <int SQUARES, class Float, class Use> __device__ void for_my_pairs(Float* total, Use use)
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

__device__ void store_pair(float* c, int row, int col, int m, int n, float x, float y)
{
    if (row < m && col < n) reinterpret_cast<float2&>(c[row * n + col]) = {x, y};
}

// Every thread stores its own totals, rounded to the type of C.
template <class T, int COUNT>
__device__ void store_totals(T* c, int top, int left, int m, int n, const float (&total)[COUNT])
{
    if (sizeof(T) == 2 || n % 2 == 0)
        for_my_pairs<COUNT / 32>(total, [&](int row, int col, float x, float y) {
            store_pair(c, top + row, left + col, m, n, x, y);
        });
    else  // rows of floats are not padded, so every second one of these starts between pairs
        for_my_pairs<COUNT / 32>(total, [&](int row, int col, float x, float y) {
            row += top, col += left;
            if (row < m && col < n) c[row * n + col] = x;
            if (row < m && col + 1 < n) c[row * n + col + 1] = y;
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

// 2 to a power, as two factors, since the powers of a row and a column may add up past a float's.
__device__ float2 two_to(int power)
{
    int first = power >> 1, second = power - first;
    return {__int_as_float((first + 127) << 23), __int_as_float((second + 127) << 23)};
}

// Every thread stores its own totals, each times 2 to the powers of its row and its column.
template <int COUNT>
__device__ void store_scaled(float* c, int top, int left, int m, int n, float (&total)[COUNT],
                             const int* row_powers, const int* col_powers)
{
    // All are scaled before any is stored, so that the loads are under way together.
    for_my_pairs<COUNT / 32>(total, [&](int row, int col, float& x, float& y) {
        float2 of_row = two_to(row_powers[min(top + row, m - 1)]);
        float2 of_x = two_to(col_powers[min(left + col, n - 1)]);
        float2 of_y = two_to(col_powers[min(left + col + 1, n - 1)]);
        x = x * (of_row.x * of_x.x) * (of_row.y * of_x.y);
        y = y * (of_row.x * of_y.x) * (of_row.y * of_y.y);
    });
    store_totals(c, top, left, m, n, total);
}
