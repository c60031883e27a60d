// Causal attention, fused: out = softmax(q k^T / sqrt(WIDTH)) v, where no query sees a later key.
// Each array is heads by n by WIDTH floats. Launch THREADS threads for each tile of each head.
constexpr int WIDTH = 64;
constexpr int QUERIES = 64, KEYS = 32;  // a block keeps one tile of queries as the keys pass by
constexpr int TEAM = 8, ROWS = 4;       // a team of neighbouring lanes shares ROWS queries
constexpr int TEAMS = QUERIES / ROWS, THREADS = TEAMS * TEAM;
constexpr int FOURS = WIDTH / 4;        // a float4 is four floats that move in one instruction
constexpr int MY_KEYS = KEYS / TEAM, MY_FOURS = FOURS / TEAM;
constexpr unsigned WHOLE_WARP = 0xffffffff;

// The rows are padded against bank conflicts. Those past the last token are filled with zeros.
__device__ void fill(float4 tile[][FOURS + 1], int rows, const float4* matrix, int first, int n)
{
    for (int dealt = 0; dealt < rows * FOURS; dealt += THREADS) {
        int row = (dealt + threadIdx.x) / FOURS, col = (dealt + threadIdx.x) % FOURS;
        tile[row][col] = first + row < n ? matrix[size_t(first + row) * FOURS + col] : float4{};
    }
}

__device__ float plus_dot(float sum, float4 a, float4 b)
{
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

__device__ float4 operator*(float s, float4 a) { return {s * a.x, s * a.y, s * a.z, s * a.w}; }
__device__ void operator+=(float4& a, float4 b)
{
    a = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__global__ void __launch_bounds__(THREADS)
attention(const float4* q, const float4* k, const float4* v, float4* out, int heads, int n)
{
    __shared__ float4 tile_q[QUERIES][FOURS + 1], tile_k[KEYS][FOURS + 1], tile_v[KEYS][FOURS + 1];
    __shared__ __align__(16) float weights[QUERIES][KEYS + TEAM];  // padded too
    int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;

    // The last queries see the most keys. They start first, so no long block is left for the end.
    int head = blockIdx.x % heads, top = (gridDim.x - 1 - blockIdx.x) / heads * QUERIES;
    size_t offset = size_t(head) * n * FOURS;
    fill(tile_q, QUERIES, q + offset, top, n);

    // This thread's patch: rows team + r * TEAMS, with keys and fours member + c * TEAM.
    float peak[ROWS], total[ROWS] = {};
    float4 blend[ROWS][MY_FOURS] = {};
    for (int r = 0; r < ROWS; ++r) peak[r] = -INFINITY;

    // Tiles of keys that come after the block's last query are never visited.
    for (int start = 0; start < min(top + QUERIES, n); start += KEYS) {
        fill(tile_k, KEYS, k + offset, start, n);
        fill(tile_v, KEYS, v + offset, start, n);
        __syncthreads();

        // 1. Scores. Each four that is loaded serves a whole row or column of the patch.
        float score[ROWS][MY_KEYS] = {};
        #pragma unroll
        for (int i = 0; i < FOURS; ++i)
            for (int r = 0; r < ROWS; ++r)
                for (int c = 0; c < MY_KEYS; ++c)
                    score[r][c] = plus_dot(score[r][c], tile_q[team + r * TEAMS][i],
                                           tile_k[member + c * TEAM][i]);

        // 2. The online softmax. The mask also hides the keys past the end from every real query.
        #pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            int row = team + r * TEAMS;
            float new_peak = peak[r];
            for (int c = 0; c < MY_KEYS; ++c) {
                bool is_seen = start + member + c * TEAM <= top + row;
                score[r][c] = is_seen ? score[r][c] * (1 / sqrtf(WIDTH)) : -INFINITY;
                new_peak = fmaxf(new_peak, score[r][c]);
            }
            for (int gap = TEAM / 2; gap > 0; gap /= 2)
                new_peak = fmaxf(new_peak, __shfl_xor_sync(WHOLE_WARP, new_peak, gap));

            float shrink = expf(peak[r] - new_peak);  // new_peak is finite: all queries see key 0
            peak[r] = new_peak;
            total[r] *= shrink;
            for (int c = 0; c < MY_FOURS; ++c) blend[r][c] = shrink * blend[r][c];
            for (int c = 0; c < MY_KEYS; ++c) {
                float weight = expf(score[r][c] - new_peak);
                weights[row][member + c * TEAM] = weight;
                total[r] += weight;
            }
        }
        __syncthreads();

        // 3. The blend of the values.
        #pragma unroll
        for (int key = 0; key < KEYS; ++key)
            for (int r = 0; r < ROWS; ++r)
                for (int c = 0; c < MY_FOURS; ++c)
                    blend[r][c] += weights[team + r * TEAMS][key] * tile_v[key][member + c * TEAM];
        __syncthreads();
    }

    #pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        for (int gap = TEAM / 2; gap > 0; gap /= 2)  // each member has the total of its own keys
            total[r] += __shfl_xor_sync(WHOLE_WARP, total[r], gap);
        int query = top + team + r * TEAMS;
        for (int c = 0; c < MY_FOURS && query < n; ++c)
            out[offset + size_t(query) * FOURS + member + c * TEAM] = 1 / total[r] * blend[r][c];
    }
}

static_assert(QUERIES % ROWS == 0 && KEYS % TEAM == 0 && FOURS % TEAM == 0,
              "patches must be equal");
static_assert(32 % TEAM == 0 && THREADS % 32 == 0, "a team shuffles within one whole warp");
static_assert(QUERIES * FOURS % THREADS == 0 && KEYS * FOURS % THREADS == 0,
              "the threads must share each tile evenly");
