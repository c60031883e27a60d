// One access pattern a kernel. Each takes two inputs and an output of 65,536 floats, and n, which is 100.
// Every loaded value reaches the output, so that no access can be dropped.

#define KERNEL(name) extern "C" __global__ void name(const float* a, const float* b, float* out, int n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(stride_2) { out[I] = a[2 * I]; }
KERNEL(stride_33) { out[33 * I] = a[33 * I]; }
KERNEL(offset_1) { out[I + 3] = a[I + 1]; }
KERNEL(broadcast) { out[I] = a[n] + b[I / 32]; }
KERNEL(permuted) { out[I ^ 21] = a[I * 37 % 256]; }
KERNEL(bytes_1) { ((char*)out)[I] = ((const char*)a)[3 * I + 1]; }
KERNEL(bytes_8) { ((float2*)out)[I] = ((const float2*)a)[I + 1]; }
KERNEL(bytes_16) { ((float4*)out)[I] = ((const float4*)a)[2 * I]; }
KERNEL(ragged) { if (I < n) out[I] = a[I]; }
KERNEL(partial_warps) { out[I] = a[I]; }  // launched with 40 threads a block

// The two sides differ in their number of accesses, so that the compiler cannot fold them into one.
KERNEL(divergent) {
    if (I % 3) out[I] = a[I];
    else ((float2*)out)[1024 + I] = make_float2(b[I], b[I + 512]);
}

KERNEL(unequal_loops) {
    float sum = 0;
    #pragma unroll 1
    for (int k = 0; k < I % 7; ++k) sum += a[k * n + I];
    out[I] = sum;
}

template <bool Interleaved>
__device__ void reduce(const float* a, float* out) {
    __shared__ float s[128];
    int t = threadIdx.x;
    s[t] = a[I];
    #pragma unroll 1
    for (int step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        int distance = Interleaved ? step : blockDim.x / 2 / step, i = Interleaved ? 2 * step * t : t;
        if (2 * step * t < blockDim.x) s[i] += s[i + distance];
    }
    if (t == 0) out[blockIdx.x] = s[0];
}

KERNEL(reduce_interleaved) { reduce<true>(a, out); }
KERNEL(reduce_sequential) { reduce<false>(a, out); }

// One shared store and one shared load a thread. A plain fill comes first, so that every load finds a value.
template <class T>
__device__ void through_shared(const float* a, float* out, int store_at, int load_at) {
    __shared__ T s[1024];
    #pragma unroll 1
    for (int i = threadIdx.x; i < 1024; i += blockDim.x) s[i] = ((const T*)a)[i];
    T value = ((const T*)a)[1024 + store_at];
    __syncthreads();
    s[store_at] = value;
    __syncthreads();
    ((T*)out)[I] = s[load_at];
}

#define SHARED(name, T, store_at, load_at) \
    KERNEL(name) { int t = threadIdx.x; through_shared<T>(a, out, store_at, load_at); }

SHARED(shared_4_strides, float, 2 * t, 8 * t)
SHARED(shared_4_odd_strides, float, 3 * t, 7 * t)
SHARED(shared_4_broadcast, float, t / 4, t % 2 * 32)
SHARED(shared_8_plain, float2, t, t ^ 5)
SHARED(shared_8_strides, float2, 2 * t, 4 * t)
SHARED(shared_8_broadcast, float2, t / 2, t / 32)
SHARED(shared_8_pairs, float2, t, t / 2 * 2)
SHARED(shared_8_halves, float2, t, t % 16)
SHARED(shared_16_plain, float4, t, t ^ 5)
SHARED(shared_16_strides, float4, 2 * t, 4 * t)
SHARED(shared_16_broadcast, float4, t / 2, t / 32)
SHARED(shared_16_pairs, float4, t, t / 2 * 2)
SHARED(shared_16_far_pairs, float4, t, (t & ~2) * 2)
SHARED(shared_16_quarters, float4, t, t % 8)
