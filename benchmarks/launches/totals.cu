// Reductions, scans, histograms and matrix products.
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define THREADS (gridDim.x * blockDim.x)
#define T threadIdx.x

__device__ float warp_sum(float x) {
    for (int step = 16; step; step /= 2) x += __shfl_down_sync(~0u, x, step);
    return x;
}
__device__ float tree(float x) {
    __shared__ float s[1024];
    s[T] = x;
    __syncthreads();
    for (unsigned step = blockDim.x / 2; step; step /= 2) {
        if (T < step) s[T] += s[T + step];
        __syncthreads();
    }
    return s[0];
}
__global__ void sum_modulo(const float* a, float* out) {
    __shared__ float s[256];
    s[T] = a[I];
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        if (T % (2 * step) == 0) s[T] += s[T + step];
        __syncthreads();
    }
    if (T == 0) out[blockIdx.x] = s[0];
}
__global__ void sum_conflicts(const float* a, float* out) {
    __shared__ float s[256];
    s[T] = a[I];
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        if (2 * step * T < blockDim.x) s[2 * step * T] += s[2 * step * T + step];
        __syncthreads();
    }
    if (T == 0) out[blockIdx.x] = s[0];
}
__global__ void sum_tree(const float* a, float* out) {
    float total = tree(a[I]);
    if (T == 0) out[blockIdx.x] = total;
}
__global__ void sum_loop(const float* a, float* out, int n) {
    float sum = 0;
    for (int i = I; i < n; i += THREADS) sum += a[i];
    sum = warp_sum(sum);
    if (T % 32 == 0) atomicAdd(out, sum);
}
__global__ void sum_atomic(const float* a, float* out) { atomicAdd(out, a[I]); }
__global__ void sum_warps(const float* a, float* out) {
    float sum = warp_sum(a[I]);
    if (T % 32 == 0) atomicAdd(out, sum);
}
__global__ void sum_shared_atomic(const float* a, float* out) {
    __shared__ float total;
    if (T == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, a[I]);
    __syncthreads();
    if (T == 0) atomicAdd(out, total);
}
__global__ void dot_tree(const float* a, const float* b, float* out) {
    float total = tree(a[I] * b[I]);
    if (T == 0) atomicAdd(out, total);
}
__global__ void dot_loop(const float* a, const float* b, float* out, int n) {
    float sum = 0;
    for (int i = I; i < n; i += THREADS) sum += a[i] * b[i];
    sum = tree(sum);
    if (T == 0) atomicAdd(out, sum);
}
__global__ void row_sums_by_thread(const float* a, float* out, int n) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += a[I * n + j];
    out[I] = sum;
}
__global__ void row_sums_by_block(const float* a, float* out, int n) {
    float sum = 0;
    for (int j = T; j < n; j += blockDim.x) sum += a[blockIdx.x * n + j];
    sum = tree(sum);
    if (T == 0) out[blockIdx.x] = sum;
}
__global__ void column_sums(const float* a, float* out, int n) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += a[j * n + I];
    out[I] = sum;
}
__global__ void softmax_by_warp(const float* a, float* out, int n) {
    const float* row = a + I / 32 * n;
    float sum = 0;
    for (int j = T % 32; j < n; j += 32) sum += expf(row[j]);
    sum = __shfl_sync(~0u, warp_sum(sum), 0);
    for (int j = T % 32; j < n; j += 32) out[I / 32 * n + j] = expf(row[j]) / sum;
}
__global__ void softmax_by_thread(const float* a, float* out, int n) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += expf(a[I * n + j]);
    for (int j = 0; j < n; j++) out[I * n + j] = expf(a[I * n + j]) / sum;
}
__global__ void scan_shared(const float* a, float* out) {
    __shared__ float s[1024];
    s[T] = a[I];
    for (int step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        float other = T >= step ? s[T - step] : 0;
        __syncthreads();
        s[T] += other;
    }
    out[I] = s[T];
}
__global__ void scan_shuffles(const float* a, float* out) {
    __shared__ float totals[32];
    float x = a[I];
    for (int step = 1; step < 32; step *= 2) {
        float other = __shfl_up_sync(~0u, x, step);
        if (T % 32 >= step) x += other;
    }
    if (T % 32 == 31) totals[T / 32] = x;
    __syncthreads();
    for (int warp = 0; warp < T / 32; warp++) x += totals[warp];
    out[I] = x;
}

__global__ void histogram(const int* a, int* bins) { atomicAdd(&bins[a[I]], 1); }
__global__ void histogram_weighted(const int* a, const float* weight, float* bins) { atomicAdd(&bins[a[I]], weight[I]); }
template <class Value, class Count>
__device__ void privately(const Value* a, Count* bins, int n) {
    __shared__ Count own[256];
    own[T] = 0;
    __syncthreads();
    for (int i = I; i < n; i += THREADS) atomicAdd(&own[a[i]], Count(1));
    __syncthreads();
    atomicAdd(&bins[T], own[T]);
}
__global__ void histogram_private(const int* a, int* bins, int n) { privately(a, bins, n); }
__global__ void histogram_private_floats(const int* a, float* bins, int n) { privately(a, bins, n); }
__global__ void histogram_bytes(const unsigned char* a, int* bins) { atomicAdd(&bins[a[I]], 1); }
__global__ void histogram_bytes_private(const unsigned char* a, int* bins, int n) { privately(a, bins, n); }
__global__ void keep_large(const float* a, float* out, unsigned* count, float limit, unsigned room) {
    if (a[I] > limit) out[atomicAdd(count, 1) % room] = a[I];
}

template <class Real>
__device__ void one_element(const Real* a, const Real* b, Real* c, int n, int row, int column) {
    if (row >= n || column >= n) return;
    Real sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}
__global__ void product(const float* a, const float* b, float* c, int n) { one_element(a, b, c, n, Y, I); }
__global__ void product_down(const float* a, const float* b, float* c, int n) { one_element(a, b, c, n, I, Y); }
__global__ void product_flat(const float* a, const float* b, float* c, int n) { one_element(a, b, c, n, I / n, I % n); }
__global__ void product_doubles(const double* a, const double* b, double* c, int n) { one_element(a, b, c, n, Y, I); }
__global__ void product_in_place(const float* a, const float* b, float* c, int n) {
    c[Y * n + I] = 0;
    for (int k = 0; k < n; k++) c[Y * n + I] += a[Y * n + k] * b[k * n + I];
}
template <class Real, int TILE, bool B_TURNED>
__device__ void by_tiles(const Real* a, const Real* b, Real* c, int n) {
    __shared__ Real left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    Real sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[Y * n + start + x];
        (B_TURNED ? right[x][y] : right[y][x]) = b[(start + y) * n + I];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * (B_TURNED ? right[x][k] : right[k][x]);
        __syncthreads();
    }
    c[Y * n + I] = sum;
}
__global__ void tiles8(const float* a, const float* b, float* c, int n) { by_tiles<float, 8, false>(a, b, c, n); }
__global__ void tiles16(const float* a, const float* b, float* c, int n) { by_tiles<float, 16, false>(a, b, c, n); }
__global__ void tiles32(const float* a, const float* b, float* c, int n) { by_tiles<float, 32, false>(a, b, c, n); }
__global__ void tiles_turned(const float* a, const float* b, float* c, int n) { by_tiles<float, 32, true>(a, b, c, n); }
__global__ void tiles_doubles(const double* a, const double* b, double* c, int n) { by_tiles<double, 16, false>(a, b, c, n); }
__global__ void matvec_by_thread(const float* a, const float* x, float* y, int n) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += a[I * n + j] * x[j];
    y[I] = sum;
}
__global__ void matvec_by_warp(const float* a, const float* x, float* y, int n) {
    float sum = 0;
    for (int j = T % 32; j < n; j += 32) sum += a[I / 32 * n + j] * x[j];
    sum = warp_sum(sum);
    if (T % 32 == 0) y[I / 32] = sum;
}
