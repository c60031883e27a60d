// Loops that time a launch. Some may be skipped, and some only look as if they may. Its stdout is the same on any GPU.
#include <cstdio>
#include <vector>

constexpr int N = 256, SIZE = N * N, BYTES = SIZE * sizeof(float);

__global__ void product(const float* a, float* c, float keep)
{
    int row = blockIdx.x, col = threadIdx.x;
    float total = 0;
    for (int i = 0; i < N; ++i) total += a[row * N + i] * a[i * N + col];
    c[row * N + col] = total + (keep ? c[row * N + col] : 0);
}
__global__ void copy(const float* x, float* out) { out[blockIdx.x * 256 + threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x]; }
__global__ void count(float* x) { x[threadIdx.x] += 1; }

float first(const float* x) { float value; cudaMemcpy(&value, x, sizeof value, cudaMemcpyDeviceToHost); return value; }

int main()
{
    float *a, *c, *large, *other, ms, two = 2;
    std::vector<float> ones(SIZE, 1);
    cudaMalloc(&a, BYTES), cudaMalloc(&c, BYTES), cudaMalloc(&large, 1 << 27), cudaMalloc(&other, 1 << 27);
    cudaMemcpy(a, ones.data(), BYTES, cudaMemcpyHostToDevice);
    cudaMemset(large, 0, 1 << 27);

    for (int i = 0; i < 20; ++i) cudaMemset(c, 0, BYTES), product<<<N, N>>>(a, c, 1);
    printf("cleared each time: %g\n", first(c));
    for (int i = 0; i < 5; ++i) product<<<N, N>>>(a, c, 1);
    printf("accumulated: %g\n", first(c));
    for (int i = 0; i < 3; ++i) copy<<<N, 256>>>(a, c);
    cudaMemcpy(a, &two, sizeof two, cudaMemcpyHostToDevice);
    copy<<<N, 256>>>(a, c);
    printf("input changed: %g\n", first(c));
    cudaMemset(c, 0, 4);
    copy<<<N, 256>>>(a, c);
    printf("output changed: %g\n", first(c));
    for (int i = 0; i < 1000; ++i) count<<<1, 32>>>(c);
    printf("counted: %g\n", first(c));

    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    copy<<<1 << 17, 256>>>(large, other);
    cudaEventRecord(start);
    for (int i = 0; i < 500; ++i) copy<<<1 << 17, 256>>>(large, other);
    cudaEventRecord(end);
    cudaEventSynchronize(end);
    cudaEventElapsedTime(&ms, start, end);
    printf("the copies took time: %d\n", ms > 0);
    fprintf(stderr, "measured %f GB/s\n", 500 * 2.0 * (1 << 27) / ms / 1e6);
    cudaDeviceReset();
}
