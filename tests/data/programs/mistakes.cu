// Mistakes in host code. The argument picks one, and "<- name kind" marks the line that its finding must be on.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>
#include <cublas_v2.h>

constexpr int N = 4096, BYTES = N * sizeof(float);
struct Vector { float* values; int size; };
__constant__ float weights[4];

__global__ void fill(float* x, float value) { x[blockIdx.x * 256 + threadIdx.x] = value; }  // <- freed_kernel out-of-bounds
__global__ void twice(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }  // <- never_copied uninitialized
__global__ void first(Vector v) { v.values[0] = 1; }  // <- host_in_struct out-of-bounds
__global__ void greet() { printf("hello\n"); }
__global__ void insist(int n) { assert(n > 0); }  // <- assertion assert

template <class T> T peek(T* x) { return x[3]; }  // <- in_template device-pointer
int deep(int n) { volatile char big[1 << 20]; big[0] = n; return deep(n + 1) + big[0]; }  // <- stack crash

#define CASE(name) if (!strcmp(argv[1], #name))

int main(int argc, char** argv)
{
    float *a, *b, *pinned, *managed, *host = (float*)calloc(N, sizeof(float)), ms, one = 1;
    cudaStream_t s, t;
    cudaEvent_t start, end;
    cublasHandle_t handle;
    cudaMalloc(&a, BYTES);  // <- leak leak
    cudaMalloc(&b, BYTES);
    cudaMallocHost(&pinned, BYTES);
    cudaMallocManaged(&managed, BYTES);
    cudaStreamCreate(&s), cudaStreamCreate(&t), cudaEventCreate(&start), cudaEventCreate(&end), cublasCreate(&handle);

    CASE(host_writes) a[5] = 1;  // <- host_writes device-pointer
    CASE(memcpy_from_device) memcpy(host, a, BYTES * argc / 2);  // <- memcpy_from_device device-pointer
    CASE(in_template) printf("%g", peek(a));
    CASE(host_in_struct) first<<<1, 1>>>({host, N});
    CASE(host_alpha_on_device) cublasSscal(handle, N, a, b, 1);  // <- host_alpha_on_device device-pointer
    CASE(host_matrix) cublasSscal(handle, N, &one, host, 1);  // <- host_matrix host-pointer
    CASE(leading) cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, a, 4, a, 8, &one, b, 8);  // <- leading argument
    CASE(too_large) cudaMemcpy(a + 1, host, BYTES, cudaMemcpyHostToDevice);  // <- too_large out-of-bounds
    CASE(host_too_small) {
        std::vector<float> few(N / 4);
        cudaMemcpy(few.data(), a, BYTES, cudaMemcpyDeviceToHost);  // <- host_too_small out-of-bounds
    }
    CASE(static_too_small) {
        static float few[N / 4];
        cudaMemcpy(few, a, BYTES, cudaMemcpyDeviceToHost);  // <- static_too_small out-of-bounds
    }
    CASE(stack_too_small) cudaMemcpy(a, &host, BYTES, cudaMemcpyHostToDevice);  // <- stack_too_small out-of-bounds
    CASE(elements) {
        fill<<<N / 256, 256>>>(a, 1);
        cudaMemcpy(host, a, N, cudaMemcpyDeviceToHost);  // <- elements suspect
    }
    CASE(pointer_size) {
        fill<<<N / 256, 256>>>(a, 1);
        cudaMemcpy(host, a, sizeof(host), cudaMemcpyDeviceToHost);  // <- pointer_size suspect
    }
    CASE(direction) cudaMemcpy(host, a, BYTES, cudaMemcpyHostToDevice);  // <- direction direction
    CASE(pitch) cudaMemcpy2D(a, 64, host, 16, 64, 4, cudaMemcpyHostToDevice);  // <- pitch argument
    CASE(symbol) cudaMemcpy(weights, host, 16, cudaMemcpyHostToDevice);  // <- symbol argument
    CASE(never_copied) twice<<<1, 32>>>(a, b), cudaMemcpy(host, b, 128, cudaMemcpyDeviceToHost);
    CASE(free_twice) { float* c; cudaMalloc(&c, 4); cudaFree(c);
        cudaFree(c);  // <- free_twice free
    }
    CASE(free_host) cudaFree(host);  // <- free_host free
    CASE(free_inside) cudaFree(a + 1);  // <- free_inside free
    CASE(plain_free) free(a);  // <- plain_free free
    CASE(delete_managed) delete[] managed;  // <- delete_managed free
    CASE(freed_kernel) { float* c; cudaMalloc(&c, BYTES); cudaFree(c); fill<<<1, 256>>>(c, 1); }
    CASE(freed_managed) { float* c; cudaMallocManaged(&c, BYTES); cudaFree(c);
        printf("%g", c[0]);  // <- freed_managed freed
    }
    CASE(no_memory) { float* c;
        cudaMalloc(&c, -1);  // <- no_memory unchecked
    }
    CASE(empty_grid) { fill<<<100 / 256, 256>>>(a, 1);  // <- empty_grid unchecked
        if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    }
    CASE(read_early) { fill<<<N / 256, 256, 0, s>>>(a, 1); cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, s);
        cudaStreamSynchronize(t);
        printf("%g", pinned[N - 1]);  // <- read_early unsynchronized
    }
    CASE(reuse_early) { cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, s);
        host[0] = pinned[9];
        pinned[9] = 1;  // <- reuse_early unsynchronized
    }
    CASE(large_managed) { float* c; cudaMallocManaged(&c, 1 << 25); fill<<<1 << 15, 256>>>(c, 1);
        printf("%g", c[1234567]);  // <- large_managed unsynchronized
        cudaFree(c);
    }
    CASE(time_early) { cudaEventRecord(start); fill<<<1, 256>>>(a, 1); cudaEventRecord(end);
        cudaEventElapsedTime(&ms, start, end);  // <- time_early unsynchronized
    }
    CASE(two_kernels) { fill<<<1, 256, 0, s>>>(a, 1);
        twice<<<1, 32, 0, t>>>(a, b);  // <- two_kernels race
    }
    CASE(event_too_soon) { cudaEventRecord(start, s); fill<<<1, 256, 0, s>>>(a, 1); cudaStreamWaitEvent(t, start);
        cudaMemcpyAsync(pinned, a, 1024, cudaMemcpyDeviceToHost, t);  // <- event_too_soon race
    }
    CASE(blas_stream) { cudaMemset(a, 0, BYTES); fill<<<1, 256, 0, s>>>(a, 1); cublasSetStream(handle, t);
        cublasSscal(handle, N, &one, a, 1);  // <- blas_stream race
    }
    CASE(dead_stream) { cudaStreamDestroy(s);
        fill<<<1, 256, 0, s>>>(a, 1);  // <- dead_stream argument
    }
    CASE(lost) { greet<<<1, 1>>>(); exit(3); }  // <- lost lost-output
    CASE(assertion) insist<<<1, 1>>>(0);
    CASE(null) *(volatile int*)argv[argc] = 1;  // <- null crash
    CASE(stack) deep(0);
    CASE(shared) { cudaIpcMemHandle_t shared; cudaIpcGetMemHandle(&shared, a); }  // <- shared unsupported
    CASE(endless) { remove("in-time"); for (volatile int i = 0;; i = i + 1) {} }  // <- endless timeout
    CASE(leak) return 0;

    cudaFree(a), cudaFree(b), cudaFreeHost(pinned), cudaFree(managed), cublasDestroy(handle);
}
