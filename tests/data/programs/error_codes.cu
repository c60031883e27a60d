// Makes calls that should fail, and some that only look as if they should, and prints what each returns.
#include <cstdio>
#include <cstdlib>
#include <cublas_v2.h>

#define SHOW(call) (printf("%s: %s\n", #call, cudaGetErrorName(call)), cudaGetLastError())
#define LAUNCH(...) (__VA_ARGS__, printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(cudaGetLastError())))
#define BLAS(call) printf("%s: %s\n", #call, cublasGetStatusName(call))

__constant__ float table[4];
__global__ void store(float* x) { if (x) x[0] = table[0]; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void astray(float* x) { x[0] = 1; }

int main()
{
    float host[64] = {}, *device, *pinned, *other, ms, one = 1;
    size_t pitch;
    int number;
    cudaMalloc(&device, 256);
    cudaMallocHost(&pinned, 256);

    SHOW(cudaMalloc(&other, 0));
    printf("which gives null: %d\n", other == nullptr);
    SHOW(cudaMalloc(&other, 1ull << 40));
    SHOW(cudaMalloc((void**)nullptr, 4));
    SHOW(cudaFree(nullptr));
    SHOW(cudaFree(host));
    SHOW(cudaFree(device + 1));
    SHOW(cudaFree(pinned));
    SHOW(cudaFreeHost(device));
    SHOW(cudaFreeHost(host));
    cudaMalloc(&other, 4);
    cudaFree(other);
    SHOW(cudaFree(other));
    for (size_t width : {1, 512, 513, 4000}) {
        cudaMallocPitch(&other, &pitch, width, 3);
        printf("a row of %zu has a pitch of %zu\n", width, pitch);
        cudaFree(other);
    }

    SHOW(cudaMemcpy(device, host, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device + 1, host, 256, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(host, device, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(device, device + 8, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, device + 8, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(device, device + 8, 4, cudaMemcpyHostToHost));
    SHOW(cudaMemcpy(device, pinned, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(pinned, device, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, pinned, 4, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(host, host + 8, 4, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(device, host, 4, (cudaMemcpyKind)7));
    SHOW(cudaMemcpy2D(device, 16, host, 16, 32, 2, cudaMemcpyHostToDevice));
    SHOW(cudaMemset(host, 0, 4));
    SHOW(cudaMemset(pinned, 0, 4));
    SHOW(cudaMemset(device, 0, 257));
    SHOW(cudaMemcpyToSymbol(table, host, 20));
    SHOW(cudaMemcpyToSymbol(host, host, 4));
    SHOW(cudaMemcpyToSymbol(table, host, 4, 0, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy(table, host, 4, cudaMemcpyHostToDevice));
    SHOW(cudaHostGetDevicePointer(&other, host, 0));
    SHOW(cudaHostUnregister(host));

    LAUNCH(store<<<0, 32>>>(device));
    LAUNCH(store<<<1, 0>>>(device));
    LAUNCH(store<<<1, 1025>>>(device));
    LAUNCH(store<<<1, dim3(1, 1, 65)>>>(device));
    LAUNCH(store<<<dim3(1, 65536), 1>>>(device));
    LAUNCH(store<<<1, 32, 49153>>>(device));
    LAUNCH(bounded<<<1, 128>>>());
    SHOW(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 300000));
    SHOW(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    LAUNCH(store<<<1, 32, 100000>>>(device));
    for (int threads : {32, 96, 1024}) {
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, store, threads, threads == 96 ? 20000 : 0);
        printf("%d blocks of %d fit\n", number, threads);
    }

    cudaEvent_t unused, untimed, timed;
    cudaEventCreate(&unused);
    cudaEventCreate(&timed);
    cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
    cudaEventRecord(timed);
    cudaEventRecord(untimed);
    cudaDeviceSynchronize();
    SHOW(cudaEventQuery(unused));
    SHOW(cudaEventSynchronize(unused));
    SHOW(cudaEventElapsedTime(&ms, unused, timed));
    SHOW(cudaEventElapsedTime(&ms, timed, untimed));
    SHOW(cudaEventRecord(nullptr));
    SHOW(cudaStreamDestroy(nullptr));
    SHOW(cudaSetDevice(1));
    SHOW(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 1));
    SHOW(cudaDeviceGetAttribute(&number, (cudaDeviceAttr)9999, 0));
    SHOW(cudaDeviceEnablePeerAccess(0, 0));
    for (cudaLimit limit : {cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize}) {
        cudaDeviceGetLimit(&pitch, limit);
        printf("limit %d is %zu\n", limit, pitch);
    }
    int least, greatest;
    cudaDeviceGetStreamPriorityRange(&least, &greatest);
    printf("priorities go from %d to %d\n", least, greatest);
    for (void* pointer : {(void*)host, (void*)pinned, (void*)device}) {
        cudaPointerAttributes found;
        cudaPointerGetAttributes(&found, pointer);
        printf("type %d on device %d: %d %d\n", found.type, found.device, !!found.hostPointer, !!found.devicePointer);
    }

    cublasHandle_t handle;
    cublasCreate(&handle);
    BLAS(cublasSscal(nullptr, 4, &one, device, 1));
    BLAS(cublasSscal(handle, -1, &one, device, 1));
    BLAS(cublasSetVector(4, 4, host, 0, device, 1));
    BLAS(cublasSetVector(4, 4, device, 1, host, 1));
    printf("%s\n", cublasGetStatusString(CUBLAS_STATUS_INVALID_VALUE));
    cublasDestroy(handle);
    cudaGetLastError();

    cudaSetDevice(1);
    cudaDeviceSynchronize();
    printf("a success leaves the last error: %s\n", cudaGetErrorString(cudaPeekAtLastError()));
    cudaGetLastError();
    astray<<<1, 1>>>(nullptr);
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaFree(device));
    SHOW(cudaGetDeviceCount(&number));
    SHOW(cudaGetDevice(&number));
    SHOW(cudaEventRecord(timed));
}
