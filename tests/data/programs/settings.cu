// Gives calls flags and settings, good and bad, and prints what each returns and what can then be read back.
#include <cstdio>
#include <cstdlib>
#include <cublas_v2.h>

#define SHOW(call) (printf("%s: %s\n", #call, cudaGetErrorName(call)), cudaGetLastError())
#define READ(call, value) (value = {}, error = call, cudaGetLastError(), \
    printf("%s: %s, %lld\n", #call, cudaGetErrorName(error), (long long)value))
#define LAUNCH(...) (__VA_ARGS__, printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(cudaGetLastError())))
#define BLAS(call) printf("%s: %s\n", #call, cublasGetStatusName(call))
#define EACH(name, ...) for (int name : {__VA_ARGS__}) if (printf("%s = %d, ", #name, name))

__device__ int count = 5, unset[2];
__device__ int* to_count = &count;
__constant__ float table[2] = {1, 2};
__global__ void add() { ++*to_count, ++unset[1]; }
__global__ void dynamic() { extern __shared__ int s[]; if (threadIdx.x > 5000) count = s[0]; }
__global__ void both() { __shared__ volatile int own[2500]; own[threadIdx.x] = 1; if (threadIdx.x > 5000) count = own[1]; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void astray(float* x) { x[0] = 1; }
template <class Work> void call_plainly(Work work) { work(); }
void CUDART_CB callback(cudaStream_t, cudaError_t, void*) {}

cudaError_t error;
int number;
unsigned flags;
size_t size;
cudaFuncCache cache;
cudaSharedMemConfig banks;
cudaStream_t stream;
cudaEvent_t event;
void* pointer;
cudaFuncAttributes about;

void limits()
{
    EACH(limit, 0, 1, 2, 3, 4, 5, 6, 7, 99, -1) READ(cudaDeviceGetLimit(&size, (cudaLimit)limit), size);
}

void settings()
{
    READ(cudaGetDeviceFlags(&flags), flags);
    READ(cudaDeviceGetCacheConfig(&cache), cache);
    READ(cudaDeviceGetSharedMemConfig(&banks), banks);
    READ(cudaFuncGetAttributes(&about, dynamic), about.maxDynamicSharedSizeBytes);
    READ(cudaFuncGetAttributes(&about, dynamic), about.preferredShmemCarveout);
    READ(cudaMemcpyFromSymbol(&number, count, 4), number);
    READ(cudaMemcpyFromSymbol(&number, unset, 4, 4), number);
    READ(cudaMemcpyFromSymbol(&number, table, 4, 4), number);
}

int main()
{
    limits();
    settings();
    EACH(limit, 0, 1, 2, 3, 4, 5, 6, 7, 99) EACH(value, 0, 1, 20, 64, 100, 2000, 20001) {
        SHOW(cudaDeviceSetLimit((cudaLimit)limit, value));
        READ(cudaDeviceGetLimit(&size, (cudaLimit)limit), size);
    }
    EACH(limit, 0, 1, 2, 5, 6) EACH(value, 5000001, 40000001) {
        SHOW(cudaDeviceSetLimit((cudaLimit)limit, value));
        READ(cudaDeviceGetLimit(&size, (cudaLimit)limit), size);
    }
    EACH(value, 0, 1, 2, 3, 5, 7, 8, 16, 32, 64, 128, 256, 4) {
        SHOW(cudaSetDeviceFlags(value));
        READ(cudaGetDeviceFlags(&flags), flags);
    }
    EACH(value, 0, 1, 3, 4, -1, 2) {
        SHOW(cudaDeviceSetCacheConfig((cudaFuncCache)value));
        READ(cudaDeviceGetCacheConfig(&cache), cache);
        SHOW(cudaDeviceSetSharedMemConfig((cudaSharedMemConfig)value));
        READ(cudaDeviceGetSharedMemConfig(&banks), banks);
        SHOW(cudaFuncSetCacheConfig(add, (cudaFuncCache)value));
        SHOW(cudaFuncSetSharedMemConfig(add, (cudaSharedMemConfig)value));
    }
    cudaDeviceSetCacheConfig(cudaFuncCachePreferNone);
    SHOW(cudaInitDevice(0, 3, 1));
    SHOW(cudaInitDevice(0, 0, 2));
    SHOW(cudaInitDevice(0, 2, 1));
    READ(cudaGetDeviceFlags(&flags), flags);
    SHOW(cudaSetDevice(-1));
    READ(cudaDeviceCanAccessPeer(&number, 0, 0), number);
    SHOW(cudaDeviceEnablePeerAccess(0, 1));
    EACH(which, 0, 92, 93, 94, 111, 122, 123, 124) READ(cudaDeviceGetAttribute(&number, (cudaDeviceAttr)which, 0), number);
    cudaDeviceProp card;
    READ(cudaGetDeviceProperties(&card, 0), card.reservedSharedMemPerBlock);

    EACH(value, 0, 1, 2, 3, 99) SHOW(cudaStreamCreateWithFlags(&stream, value));
    SHOW(cudaStreamCreateWithPriority(&stream, 2, 0));
    EACH(value, 3, -2, -99) cudaStreamCreateWithPriority(&stream, 0, value), READ(cudaStreamGetPriority(stream, &number), number);
    READ(cudaStreamGetFlags(0, &flags), flags);
    READ(cudaStreamGetFlags(cudaStreamPerThread, &flags), flags);
    SHOW(cudaStreamDestroy(cudaStreamPerThread));
    EACH(value, 4, 5, 6, 7, 8, 16, 99, 3, 2, 1, 0) SHOW(cudaEventCreateWithFlags(&event, value));
    EACH(value, 0, 1, 2) SHOW(cudaEventRecordWithFlags(event, 0, value));
    EACH(value, 0, 1, 2) SHOW(cudaStreamWaitEvent(stream, event, value));
    EACH(value, 0, 1) SHOW(cudaStreamAddCallback(stream, callback, nullptr, value));
    SHOW(cudaStreamAddCallback(stream, nullptr, nullptr, 0));
    SHOW(cudaEventDestroy(nullptr));

    EACH(value, 0, 1, 2, 4, 7, 8, 16, 99) SHOW(cudaHostAlloc(&pointer, 64, value));
    cudaHostAlloc(&pointer, 64, cudaHostAllocMapped);
    void* mapped;
    EACH(value, 0, 1) SHOW(cudaHostGetDevicePointer(&mapped, pointer, value));
    char* page = (char*)aligned_alloc(4096, 8192);
    EACH(value, 0, 1, 2, 3, 8, 16, 99) SHOW(cudaHostRegister(page, 4096, value)), cudaHostUnregister(page), cudaGetLastError();
    SHOW(cudaHostRegister(page, 0, 0));
    SHOW(cudaHostRegister(nullptr, 64, 0));
    SHOW(cudaHostRegister(page + 4096, 64, 0));
    SHOW(cudaHostRegister(page, 8192, 0));
    SHOW(cudaHostUnregister(page + 4100));
    SHOW(cudaHostRegister(pointer, 64, 0));
    READ(cudaMallocPitch(&pointer, &size, 0, 4), size);
    READ(cudaMallocPitch(&pointer, &size, 4, 0), size);
    cudaMalloc(&pointer, 256);
    SHOW(cudaHostRegister(pointer, 64, 0));
    SHOW(cudaMemset2D(pointer, 8, 0, 16, 2));
    SHOW(cudaMemset2D(pointer, 8, 0, 16, 1));
    SHOW(cudaMemcpy2D(pointer, 8, page, 16, 16, 1, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy(pointer, page, 0, (cudaMemcpyKind)7));
    SHOW(cudaMemcpyToSymbol(table, page, 4, 8));
    SHOW(cudaMemcpyToSymbol(table, page, 0, 9));
    SHOW(cudaMemGetInfo(nullptr, &size));
    SHOW(cudaPointerGetAttributes(nullptr, pointer));

    EACH(bytes, 0, 49152, 49153, 102400) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, dynamic, 128, bytes), number);
    EACH(bytes, 0, 35600, 39152, 39153) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, both, 32, bytes), number);
    EACH(threads, 0, -1, 1025) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, dynamic, threads, 0), number);
    EACH(threads, 64, 65, 128) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, bounded, threads, 0), number);
    EACH(value, 1, 2) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&number, dynamic, 128, 0, value), number);
    READ(cudaFuncGetAttributes(&about, bounded), about.maxThreadsPerBlock);
    READ(cudaFuncGetAttributes(&about, both), about.maxDynamicSharedSizeBytes);
    EACH(bytes, -1, -2, 0, 1024, 232449, 232448, 100000) {
        SHOW(cudaFuncSetAttribute(dynamic, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
        READ(cudaFuncGetAttributes(&about, dynamic), about.maxDynamicSharedSizeBytes);
        READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, dynamic, 128, 8192), number);
        LAUNCH(dynamic<<<1, 1, 8192>>>());
    }
    EACH(bytes, 222449, 222448) SHOW(cudaFuncSetAttribute(both, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    EACH(percent, -2, 101, -1, 0, 3, 10, 25, 100, 50) {
        SHOW(cudaFuncSetAttribute(dynamic, cudaFuncAttributePreferredSharedMemoryCarveout, percent));
        READ(cudaFuncGetAttributes(&about, dynamic), about.preferredShmemCarveout);
        EACH(bytes, 0, 8192, 70000) READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, dynamic, 32, bytes), number);
    }
    EACH(value, 1, 2, 3, 0) {
        cudaFuncSetCacheConfig(both, (cudaFuncCache)value);
        READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, both, 32, 0), number);
    }
    EACH(value, 1, 2, 3, 0) {
        cudaDeviceSetCacheConfig((cudaFuncCache)value);
        READ(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, both, 32, 0), number);
    }
    EACH(which, 0, 7, 10, 11, 14, 15, 16, 99) SHOW(cudaFuncSetAttribute(bounded, (cudaFuncAttribute)which, 0));
    SHOW(cudaFuncGetAttributes(&about, (const void*)limits));
    SHOW(cudaLaunchKernel((const void*)limits, 1, 1, nullptr, 0, 0));
    SHOW(cudaLaunchKernel((const void*)nullptr, 1, 1, nullptr, 0, 0));
    LAUNCH(call_plainly(add));

    cublasHandle_t handle;
    cublasCreate(&handle);
    EACH(value, 2, 1, 0) BLAS(cublasSetPointerMode(handle, (cublasPointerMode_t)value));
    EACH(value, 2, 1, 0) BLAS(cublasSetAtomicsMode(handle, (cublasAtomicsMode_t)value));
    EACH(value, 1, 2, 3, 4, 16, 19, 99, 0) BLAS(cublasSetMathMode(handle, (cublasMath_t)value));
    cublasDestroy(handle);

    add<<<1, 1>>>();
    cudaMemcpyToSymbol(table, &number, 4, 4);
    cudaDeviceSetCacheConfig(cudaFuncCachePreferL1);
    SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
    cudaSetDevice(1);
    printf("cudaDeviceReset(): %s\n", cudaGetErrorName(cudaDeviceReset()));
    SHOW(cudaGetLastError());
    limits();
    add<<<1, 1>>>();
    settings();
    LAUNCH(dynamic<<<1, 1, 100000>>>());
    SHOW(cudaFree(pointer));
    SHOW(cudaHostUnregister(page + 4096));

    astray<<<1, 1>>>(nullptr);
    SHOW(cudaDeviceSynchronize());
    for (int turn = 0; turn < 2; ++turn) {
        SHOW(cudaPeekAtLastError());
        SHOW(cudaSetDevice(0));
        SHOW(cudaGetDevice(&number));
        SHOW(cudaGetDeviceFlags(&flags));
        SHOW(cudaGetDeviceProperties(&card, 0));
        SHOW(cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 0));
        SHOW(cudaDeviceGetLimit(&size, cudaLimitStackSize));
        SHOW(cudaMalloc(&pointer, 4));
        SHOW(cudaStreamCreate(&stream));
        LAUNCH(add<<<1, 1>>>());
        SHOW(cudaDeviceSynchronize());
        BLAS(cublasCreate(&handle));
        SHOW(cudaDeviceReset());
    }
}
