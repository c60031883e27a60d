// Stencils and transposes.
#define X int(blockIdx.x * blockDim.x + threadIdx.x)
#define Y int(blockIdx.y * blockDim.y + threadIdx.y)
#define Z int(blockIdx.z * blockDim.z + threadIdx.z)

__global__ void window(const float* a, float* b, int n, int radius) {
    float sum = 0;
    for (int j = -radius; j <= radius; j++)
        if (X + j >= 0 && X + j < n) sum += a[X + j];
    b[X] = sum;
}
__global__ void window_shared(const float* a, float* b, int n) {
    constexpr int R = 8;
    __shared__ float tile[256 + 2 * R];
    int t = threadIdx.x;
    tile[t + R] = a[X];
    if (t < R) {
        tile[t] = X >= R ? a[X - R] : 0;
        tile[t + 256 + R] = X + 256 < n ? a[X + 256] : 0;
    }
    __syncthreads();
    float sum = 0;
    for (int j = 0; j <= 2 * R; j++) sum += tile[t + j];
    b[X] = sum;
}

__device__ void relax(const float* a, float* b, int n, int x, int y) {
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        b[y * n + x] = 0.25f * (a[y * n + x - 1] + a[y * n + x + 1] + a[(y - 1) * n + x] + a[(y + 1) * n + x]);
}
__global__ void jacobi(const float* a, float* b, int n) { relax(a, b, n, X, Y); }
__global__ void jacobi_down(const float* a, float* b, int n) { relax(a, b, n, Y, X); }

__global__ void heat(const float* a, float* b, int n) {
    int i = (Z * n + Y) * n + X;
    if (min(X, min(Y, Z)) > 0 && max(X, max(Y, Z)) < n - 1)
        b[i] = a[i - 1] + a[i + 1] + a[i - n] + a[i + n] + a[i - n * n] + a[i + n * n] - 6 * a[i];
}
__global__ void heat_marching(const float* a, float* b, int n) {
    if (min(X, Y) == 0 || max(X, Y) >= n - 1) return;
    int i = (n + Y) * n + X;
    float below = a[i - n * n], here = a[i];
    for (int z = 1; z < n - 1; z++, i += n * n) {
        float above = a[i + n * n];
        b[i] = a[i - 1] + a[i + 1] + a[i - n] + a[i + n] + below + above - 6 * here;
        below = here, here = above;
    }
}

__constant__ float WEIGHTS[49];
__global__ void blur(const float* a, const float* weights, float* b, int n, int r) {
    float sum = 0;
    for (int dy = -r; dy <= r; dy++)
        for (int dx = -r; dx <= r; dx++)
            if (Y + dy >= 0 && Y + dy < n && X + dx >= 0 && X + dx < n)
                sum += a[(Y + dy) * n + X + dx] * weights[(dy + r) * (2 * r + 1) + dx + r];
    b[Y * n + X] = sum;
}
__global__ void blur_clamped(const float* a, float* b, int n) {
    float sum = 0;
    for (int dy = -3; dy <= 3; dy++)
        for (int dx = -3; dx <= 3; dx++)
            sum += a[min(max(Y + dy, 0), n - 1) * n + min(max(X + dx, 0), n - 1)] * WEIGHTS[(dy + 3) * 7 + dx + 3];
    b[Y * n + X] = sum;
}
__global__ void blur_shared(const float* a, float* b, int n) {
    __shared__ float tile[22][22];
    for (int i = threadIdx.y * 16 + threadIdx.x; i < 22 * 22; i += 256) {
        int y = blockIdx.y * 16 + i / 22 - 3, x = blockIdx.x * 16 + i % 22 - 3;
        tile[i / 22][i % 22] = y >= 0 && y < n && x >= 0 && x < n ? a[y * n + x] : 0;
    }
    __syncthreads();
    float sum = 0;
    for (int dy = 0; dy < 7; dy++)
        for (int dx = 0; dx < 7; dx++) sum += tile[threadIdx.y + dy][threadIdx.x + dx] * WEIGHTS[dy * 7 + dx];
    b[Y * n + X] = sum;
}
__global__ void life(const unsigned char* a, unsigned char* b, int n) {
    int alive = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) alive += a[(Y + dy + n) % n * n + (X + dx + n) % n] & 1;
    b[Y * n + X] = alive == 3 || (alive == 4 && a[Y * n + X] & 1);
}

__global__ void transpose_reading_rows(const float* a, float* b, int n) { b[X * n + Y] = a[Y * n + X]; }
__global__ void transpose_writing_rows(const float* a, float* b, int n) { b[Y * n + X] = a[X * n + Y]; }
template <class T, int PAD, int ROWS>
__device__ void through_a_tile(const T* a, T* b, int n) {
    __shared__ T tile[32][32 + PAD];
    int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int y = 0; y < 32; y += ROWS) tile[y + threadIdx.y][x] = a[(top + y + threadIdx.y) * n + left + x];
    __syncthreads();
    for (int y = 0; y < 32; y += ROWS) b[(left + y + threadIdx.y) * n + top + x] = tile[x][y + threadIdx.y];
}
__global__ void transpose_tile(const float* a, float* b, int n) { through_a_tile<float, 0, 8>(a, b, n); }
__global__ void transpose_padded(const float* a, float* b, int n) { through_a_tile<float, 1, 8>(a, b, n); }
__global__ void transpose_one_each(const float* a, float* b, int n) { through_a_tile<float, 1, 32>(a, b, n); }
__global__ void transpose_doubles(const double* a, double* b, int n) { b[X * n + Y] = a[Y * n + X]; }
__global__ void transpose_doubles_tile(const double* a, double* b, int n) { through_a_tile<double, 0, 8>(a, b, n); }
__global__ void transpose_doubles_padded(const double* a, double* b, int n) { through_a_tile<double, 1, 8>(a, b, n); }
