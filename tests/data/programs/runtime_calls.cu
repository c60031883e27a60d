// Right uses of the runtime and cuBLAS, some of which come close to a mistake. It prints the same on a GPU.
#include <cstdio>
#include <thread>
#include <vector>
#include <cublas_v2.h>
#include <cuda_fp16.h>

#define OK(call) if (int error = (call)) return printf("line %d: error %d\n", __LINE__, error)

constexpr int N = 1 << 16, BYTES = N * sizeof(float);
__constant__ float factors[2];
__device__ int calls = 5;
struct Rows { float** rows; int width; };

__global__ void scale(float* x, int first, int step) { x[first + step * (blockIdx.x * 256 + threadIdx.x)] *= factors[1]; }
__global__ void neighbours(const float* x, float* out) { out[threadIdx.x] = x[(int)threadIdx.x - 1]; atomicAdd(&calls, 1); }
__global__ void ramp(Rows r) { r.rows[blockIdx.x][threadIdx.x] = blockIdx.x * r.width + threadIdx.x; }
__global__ void corner(cudaPitchedPtr p) { ((float*)((char*)p.ptr + p.pitch * (p.ysize + 2)))[3] += 0.5f; }
template <class T> __global__ void reverse(T* x)
{
    extern __shared__ unsigned char room[];
    ((T*)room)[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = ((T*)room)[blockDim.x - 1 - threadIdx.x];
}
__global__ void greet(int n) { if (threadIdx.x == 3) printf("thread 3 of %d, %.2f, %s\n", n, 0.5f * n, "text"); }

void CUDART_CB tell(void* data) { printf("the callback sees %g\n", *(float*)data); }

int main()
{
    float *a, *b, *pinned, *mapped, both[2] = {0, 3}, one = 1, zero = 0, result;
    std::vector<float> host(N, 1);
    cudaStream_t s[2];
    cudaEvent_t done;
    OK(cudaMalloc(&a, BYTES)); OK(cudaMalloc(&b, BYTES)); OK(cudaHostAlloc(&pinned, BYTES, cudaHostAllocMapped));
    for (cudaStream_t& each : s) OK(cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking));
    OK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
    OK(cudaMemcpyToSymbol(factors, both, sizeof both));
    if (cudaMalloc(&mapped, 1ull << 50) != cudaSuccess) printf("too much: %s\n", cudaGetErrorString(cudaGetLastError()));

    for (int part = 0; part < 2; ++part) {  // the host fills one half while the other is on its way
        for (int i = 0; i < N / 2; ++i) pinned[part * N / 2 + i] = part + 1;
        OK(cudaMemcpyAsync(a + part * N / 2, pinned + part * N / 2, BYTES / 2, cudaMemcpyHostToDevice, s[part]));
    }
    OK(cudaDeviceSynchronize());
    for (int odd = 0; odd < 2; ++odd) scale<<<N / 512, 256, 0, s[odd]>>>(a, odd, 2);  // interleaved, and so no race
    OK(cudaEventRecord(done, s[0])); OK(cudaStreamWaitEvent(s[1], done));
    OK(cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, s[1]));
    OK(cudaLaunchHostFunc(s[1], tell, pinned + N - 1));
    OK(cudaStreamSynchronize(s[1]));

    int count;
    neighbours<<<1, 4>>>(a + N / 2, b);
    OK(cudaMemcpy(host.data(), b, 4 * sizeof(float), cudaMemcpyDeviceToHost));
    OK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
    printf("before a pointer: %g %g, after %d calls\n", host[0], host[1], count);

    OK(cudaHostGetDevicePointer(&mapped, pinned, 0));
    scale<<<1, 256>>>(mapped, 0, 1);
    OK(cudaHostRegister(host.data(), BYTES, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, host.data() + 256, 0));
    scale<<<1, 256>>>(mapped, 0, 1);
    OK(cudaDeviceSynchronize());
    printf("mapped %g, registered %g %g\n", pinned[0], host[255], host[256]);
    OK(cudaHostUnregister(host.data()));

    float *rows[2] = {a, b}, **table;
    OK(cudaMallocAsync(&table, sizeof rows, s[0]));
    OK(cudaMemcpyAsync(table, rows, sizeof rows, cudaMemcpyHostToDevice, s[0]));
    ramp<<<2, 16, 0, s[0]>>>({table, 16});
    reverse<<<1, 16, 16 * sizeof(float), s[0]>>>(b);
    OK(cudaFreeAsync(table, s[0]));
    OK(cudaStreamSynchronize(s[0]));
    OK(cudaMemcpy2D(host.data(), 8, b, 16, 8, 2, cudaMemcpyDefault));
    printf("a table of rows: %g %g %g\n", host[0], host[1], host[2]);

    cudaPitchedPtr cube;
    cudaExtent extent = make_cudaExtent(5 * sizeof(float), 4, 3);
    OK(cudaMalloc3D(&cube, extent)); OK(cudaMemset3D(cube, 0, extent));
    corner<<<1, 1>>>(cube);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = cube, copy.dstPtr = make_cudaPitchedPtr(host.data(), 5 * sizeof(float), 5, 4);
    copy.extent = extent, copy.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3D(&copy));
    printf("in a cube: %g %g\n", host[20 + 2 * 5 + 3], host[20 + 2 * 5 + 2]);

    int n = 8, blocks, threads;
    void* arguments[] = {&n};
    std::thread([&] { cudaLaunchKernel((void*)greet, 1, 8, arguments); }).join();
    printf("the host is first\n");
    OK(cudaDeviceSynchronize());
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, scale));
    printf("%d blocks of %d\n", blocks, threads);

    cublasHandle_t handle;
    float matrix[4] = {4, 6, 3, 3}, right[2] = {10, 12};
    int *pivots, info = -1, place;
    OK(cublasCreate(&handle));
    OK(cublasSetMatrix(2, 2, sizeof(float), matrix, 2, a, 2)); OK(cublasSetVector(2, sizeof(float), right, 1, b, 1));
    OK(cublasSdot(handle, 4, a, 1, a, 1, &result)); OK(cublasIsamax(handle, 4, a, 1, &place));
    OK(cublasSgemv(handle, CUBLAS_OP_T, 2, 2, &one, a, 2, b, 1, &zero, b + 8, 1));
    OK(cublasGetVector(2, sizeof(float), b + 8, 1, both, 1));
    printf("dot %g, largest at %d, gemv %g %g\n", result, place, both[0], both[1]);
    OK(cudaMalloc(&table, sizeof rows)); OK(cudaMalloc(&pivots, 3 * sizeof(int)));
    OK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
    OK(cublasSgetrfBatched(handle, 2, table, 2, pivots, pivots + 2, 1));
    OK(cublasSgetrsBatched(handle, CUBLAS_OP_N, 2, 1, table, 2, pivots, table + 1, 2, &info, 1));
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSasum(handle, 2, b, 1, b + 2));
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
    OK(cudaMemcpy(host.data(), b, 3 * sizeof(float), cudaMemcpyDeviceToHost));
    printf("solved: %.3f %.3f, sum %.3f, info %d\n", host[0], host[1], host[2], info);
    std::vector<half> halves(64, half(1.5f));
    OK(cudaMemcpy(a, halves.data(), 64 * sizeof(half), cudaMemcpyHostToDevice));
    OK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_T, 8, 8, 8, &one, a, CUDA_R_16F, 8, a, CUDA_R_16F, 8, &zero, b,
                    CUDA_R_32F, 8, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    OK(cudaMemcpy(&result, b + 63, sizeof result, cudaMemcpyDeviceToHost));
    printf("from halves: %g\n", result);
    OK(cublasDestroy(handle));
    OK(cudaDeviceReset());
}
