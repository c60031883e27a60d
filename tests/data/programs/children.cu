// build: -rdc=true
// Launches from kernels, with their streams, events, errors, memory and copies.
#include <cstdio>

constexpr int N = 64;
struct Affine { char sign; double scale; short shift; };

__global__ void fill(int* a, int first) { a[threadIdx.x] = first + threadIdx.x; }
__global__ void apply(char skip, Affine f, int* a) { a[threadIdx.x + skip] = f.sign * f.scale * a[threadIdx.x + skip] + f.shift; }
__global__ void raise_flag(int* flag) { *flag = 1; }
__global__ void release(int* a) { cudaFree(a); }

__global__ void reverse(int* a) {
    extern __shared__ int tile[];
    tile[threadIdx.x] = a[threadIdx.x];
    __syncthreads();
    a[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void show(const int* a, int n) {
    unsigned hash = 0;
    for (int i = 0; i < n; i++) hash = 31 * hash + a[i];
    printf("%d %d ... %d, hash %u\n", a[0], a[1], a[n - 1], hash);
}

__global__ void join(int* a, int half) { a[0] += a[half]; }
__global__ void sum(int* a, int n) {
    if (n == 1) return;
    sum<<<1, 1, 0, cudaStreamFireAndForget>>>(a, n / 2);
    sum<<<1, 1, 0, cudaStreamFireAndForget>>>(a + n / 2, n / 2);
    join<<<1, 1, 0, cudaStreamTailLaunch>>>(a, n / 2);
}

__global__ void rows(int* a, int* flag) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (!row) show<<<1, 1, 0, cudaStreamTailLaunch>>>(a, N);
    fill<<<1, 8>>>(a + 8 * row, 100 * row);
    reverse<<<1, 8, 8 * sizeof(int)>>>(a + 8 * row);
    raise_flag<<<1, 1>>>(flag);
}

__global__ void with_events(int* a) {
    cudaStream_t first, second;
    cudaEvent_t filled;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&filled, cudaEventDisableTiming);
    fill<<<1, N, 0, first>>>(a, 5);
    cudaEventRecord(filled, first);
    cudaStreamWaitEvent(second, filled, 0);
    apply<<<1, N - 1, 0, second>>>(1, {-1, 2.0, 7}, a);
    show<<<1, 1, 0, second>>>(a, N);
    cudaEventDestroy(filled), cudaStreamDestroy(first), cudaStreamDestroy(second);
}

__global__ void with_copies(int* a) {
    int* spare;
    cudaMalloc(&spare, N * sizeof(int));
    fill<<<1, N>>>(spare, 1000);
    cudaMemcpyAsync(a, spare, N * sizeof(int), cudaMemcpyDeviceToDevice);
    cudaMemsetAsync(a + 1, 0, 2 * sizeof(int));
    cudaMemcpy2DAsync(a + 8, 16, spare, 32, 8, 3, cudaMemcpyDeviceToDevice);
    cudaMemset2DAsync(a + 40, 32, 0, 4, 3);
    show<<<1, 1>>>(a, N);
    release<<<1, 1>>>(spare);
}

__device__ void (*chosen[2])(int*, int) = {fill, sum};
__global__ void through_a_pointer(int* a, int which) { chosen[which]<<<1, which ? 1 : N>>>(a, N); }

__global__ void errors(int* a, int threads) {
    fill<<<1, threads>>>(a, 0);
    printf("%s\n", cudaGetErrorName(cudaPeekAtLastError()));
    printf("%s\n", cudaGetErrorString(cudaGetLastError()));
    printf("%s\n", cudaGetErrorString(cudaGetLastError()));
    int device, warp;
    size_t pending;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, device);
    cudaDeviceGetLimit(&pending, cudaLimitDevRuntimePendingLaunchCount);
    printf("%d %d %d\n", device, warp, int(pending));
}

__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void counts(int* total) { count<<<2, 3>>>(total); }

int main() {
    int *a, *flag, total;
    cudaMalloc(&a, N * sizeof(int)), cudaMalloc(&flag, sizeof(int));
    rows<<<2, 4>>>(a, flag), cudaDeviceSynchronize();
    with_events<<<1, 1>>>(a), cudaDeviceSynchronize();
    with_copies<<<1, 1>>>(a), cudaDeviceSynchronize();
    errors<<<1, 1>>>(a, 2048), cudaDeviceSynchronize();
    for (int which = 0; which < 2; which++) through_a_pointer<<<1, 1>>>(a, which);
    cudaMemcpy(&total, a, sizeof total, cudaMemcpyDeviceToHost);
    printf("%d\n", total);
    for (int turn = 0; turn < 5; turn++) counts<<<1, 2>>>(flag);
    cudaMemcpy(&total, flag, sizeof total, cudaMemcpyDeviceToHost);
    printf("%d\n", total);
    cudaFree(a), cudaFree(flag);
}
