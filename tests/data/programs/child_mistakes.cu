// Mistakes with launches from kernels, chosen by the argument. A comment names the finding that its line must get.
#include <cstdio>
#include <cstring>

struct Holder { double scale; int* values; };

__global__ void fill(int* a, int first) {
    a[threadIdx.x] = first + threadIdx.x;  // overrun: out-of-bounds
}
__global__ void from_holder(Holder holder, int* a) { *a = holder.scale * holder.values[1]; }
__global__ void first_of(int* a) {
    *a = threadIdx.x;  // survivable: race
}
__global__ void nested(int* a, int first) { fill<<<1, 4>>>(a, first); }

__global__ void overrun(int* a) { nested<<<1, 1>>>(a + 62, 0); }
__global__ void too_many_threads(int* a, int threads) {
    fill<<<1, threads>>>(a, 0);  // survivable: unchecked
}
__global__ void hosts_stream(int* a, cudaStream_t stream) {
    fill<<<1, 4, 0, stream>>>(a, 0);  // survivable: unchecked
}
__global__ void reads_too_early(int* a) {
    a[8] = a[0];
    fill<<<1, 4>>>(a, 1);
    __syncthreads();
    a[9] = a[1];  // survivable: race
}
__global__ void two_blocks(int* a) {
    nested<<<1, 1>>>(a, blockIdx.x);  // survivable: race
}
__global__ void racy_child(int* a) { first_of<<<1, 2>>>(a); }
__global__ void passes_local(int* a) {
    int own[2] = {a[0], a[1]};
    from_holder<<<1, 1>>>({2.0, own}, a);  // local: argument
}
__global__ void passes_shared(int* a) {
    __shared__ int tile[2];
    tile[0] = tile[1] = a[0];
    from_holder<<<1, 1>>>({2.0, tile}, a);  // shared: argument
}
__global__ void long_memset(int* a) {
    cudaMemsetAsync(a, 0, 257);  // memset: out-of-bounds
}
__global__ void passes_garbage(int* a, int at) {
    __shared__ int tile[2];
    tile[0] = 1;
    fill<<<1, 1>>>(a, tile[at]);  // survivable: uninitialized
    fill<<<1, 1, tile[at] & 4>>>(a, 0);  // survivable: uninitialized
}
__global__ void nothing() {}
__global__ void endless() {
    endless<<<1, 1>>>();  // endless: launch
}
__global__ void crowd() {
    nothing<<<1, 1>>>();  // survivable: unchecked
}

int main(int, char** words) {
    int *a, host;
    cudaStream_t stream;
    cudaDeviceSetLimit(cudaLimitDevRuntimePendingLaunchCount, 32);
    cudaMalloc(&a, 256), cudaMemset(a, 0, 256), cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (!strcmp(words[1], "overrun")) overrun<<<1, 1>>>(a);
    if (!strcmp(words[1], "endless")) endless<<<1, 1>>>();
    if (!strcmp(words[1], "local")) passes_local<<<1, 1>>>(a);
    if (!strcmp(words[1], "shared")) passes_shared<<<1, 1>>>(a);
    if (!strcmp(words[1], "memset")) long_memset<<<1, 1>>>(a);
    if (!strcmp(words[1], "survivable")) {
        too_many_threads<<<1, 1>>>(a, 2048);
        hosts_stream<<<1, 1>>>(a, stream);
        reads_too_early<<<1, 1>>>(a);
        two_blocks<<<2, 1>>>(a);
        crowd<<<1, 96>>>();
        passes_garbage<<<1, 1>>>(a, 1);
        racy_child<<<1, 1>>>(a);
        cudaDeviceSynchronize();
        nested<<<1, 1, 0, stream>>>(a, 0);
        cudaMemsetAsync(a, 0, 4);  // survivable: race
    }
    int status = cudaDeviceSynchronize() || cudaMemcpy(&host, a, sizeof host, cudaMemcpyDeviceToHost);
    return cudaFree(a) || status;
}
