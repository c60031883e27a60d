// Kernels that pass over their arrays once, and gathers.
#include <cuda_fp16.h>
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

__global__ void add(const float* a, const float* b, float* c, int n) {
    if (I < n) c[I] = a[I] + b[I];
}
__global__ void add4(const float4* a, const float4* b, float4* c, int n) {
    if (I >= n / 4) return;
    float4 x = a[I], y = b[I];
    c[I] = make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
}
__global__ void add_loop(const float* a, const float* b, float* c, int n) {
    for (int i = I; i < n; i += THREADS) c[i] = a[i] + b[i];
}
__global__ void add_chunks(const float* a, const float* b, float* c, int chunk) {
    for (int i = I * chunk; i < (I + 1) * chunk; i++) c[i] = a[i] + b[i];
}
__global__ void saxpy(float alpha, const float* x, float* y, int n) {
    if (I < n) y[I] += alpha * x[I];
}
__global__ void saxpy_loop(float alpha, const float* __restrict__ x, float* __restrict__ y, int n) {
    for (int i = I; i < n; i += THREADS) y[i] += alpha * x[i];
}
__global__ void triad(const double* a, const double* b, double* c, int n) {
    if (I < n) c[I] = a[I] + 3.0 * b[I];
}
__global__ void set(float* a, int stride) { a[(size_t)I * stride] = 1.0f; }
__global__ void read_strided(const float* a, float* b, int stride) { b[I] = a[(size_t)I * stride]; }
__global__ void write_strided(const float* a, float* b, int stride) { b[(size_t)I * stride] = a[I]; }
__global__ void update_strided(float* a, int stride) { a[(size_t)I * stride] += 1.0f; }
__global__ void read_wrapped(const float* a, float* b, unsigned stride, unsigned n) { b[I] = a[I * stride % n]; }
__global__ void shifted(const float* a, float* b, int by) { b[I + by] = a[I + by]; }
__global__ void reversed(const float* a, float* b, int n) { b[n - 1 - I] = a[I]; }
__global__ void invert_bytes(const unsigned char* a, unsigned char* b) { b[I] = 255 - a[I]; }
__global__ void invert_words(const unsigned* a, unsigned* b) { b[I] = ~a[I]; }
__global__ void grey(const unsigned char* rgb, unsigned char* out) {
    out[I] = 0.21f * rgb[3 * I] + 0.72f * rgb[3 * I + 1] + 0.07f * rgb[3 * I + 2];
}
__global__ void grey_planes(const unsigned char* rgb, unsigned char* out, int n) {
    out[I] = 0.21f * rgb[I] + 0.72f * rgb[n + I] + 0.07f * rgb[2 * n + I];
}
__global__ void scale_half(const half* a, half* b) { b[I] = a[I] * half(2.0f); }
__global__ void scale_half2(const half2* a, half2* b) { b[I] = a[I] * half2(2.0f, 2.0f); }

struct Particle { float x, y, z, vx, vy, vz, mass, charge; };
__global__ void move_structs(Particle* p) {
    p[I].x += p[I].vx;
    p[I].y += p[I].vy;
    p[I].z += p[I].vz;
}
__global__ void move_arrays(float* p, int n) {
    for (int axis = 0; axis < 3; axis++) p[axis * n + I] += p[(axis + 3) * n + I];
}

#define X I
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
__global__ void matadd(const float* a, const float* b, float* c, int n) {
    if (X < n && Y < n) c[Y * n + X] = a[Y * n + X] + b[Y * n + X];
}
__global__ void matadd_down(const float* a, const float* b, float* c, int n) {
    if (X < n && Y < n) c[X * n + Y] = a[X * n + Y] + b[X * n + Y];
}

__global__ void gather(const float* table, const int* index, float* out) { out[I] = table[index[I]]; }
__global__ void scatter(const float* a, const int* index, float* out) { out[index[I]] = a[I]; }
__global__ void rows_by_thread(const float* table, const int* index, float* out, int width) {
    for (int j = 0; j < width; j++) out[I * width + j] = table[index[I] * width + j];
}
__global__ void rows_by_block(const float* table, const int* index, float* out) {
    out[I] = table[index[blockIdx.x] * blockDim.x + threadIdx.x];
}
__global__ void chase(const int* next, int* out, int steps) {
    int at = I;
    for (int step = 0; step < steps; step++) at = next[at];
    out[I] = at;
}
__global__ void sparse_by_thread(const int* start, const int* column, const float* value, const float* x, float* y) {
    float sum = 0;
    for (int j = start[I]; j < start[I + 1]; j++) sum += value[j] * x[column[j]];
    y[I] = sum;
}
__global__ void sparse_by_warp(const int* start, const int* column, const float* value, const float* x, float* y) {
    int row = I / 32, lane = I % 32;
    float sum = 0;
    for (int j = start[row] + lane; j < start[row + 1]; j += 32) sum += value[j] * x[column[j]];
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (lane == 0) y[row] = sum;
}
__global__ void search(const float* sorted, int n, const float* keys, int* out) {
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < keys[I]) low = middle + 1;
        else high = middle;
    }
    out[I] = low;
}
