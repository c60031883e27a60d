// Grid barriers, named barriers, mbarriers and what libcu++ builds on them, and the clocks.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cstdio>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <cuda_awbarrier_primitives.h>
#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;
constexpr int THREADS = 128, BLOCKS = 3, N = THREADS * BLOCKS, STEPS = 5;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

__global__ void rotate(int* in, int* out) {
    auto grid = cg::this_grid();
    int i = grid.thread_rank();
    out[i] = in[i];
    for (int step = 0; step < STEPS; step++) {
        grid.sync();
        int next = out[(i + 200) % N];
        grid.barrier_wait(grid.barrier_arrive());
        out[i] = next + step;
    }
}

__global__ void validity(int* in, int* out) { out[blockIdx.x * THREADS + threadIdx.x] = cg::this_grid().is_valid(); }

__global__ void named(int* in, int* out) {
    __shared__ int tile[64];
    int t = threadIdx.x, total = 0, count;
    for (int step = 0; step < STEPS; step++) {
        if (t < 64) {
            if (step) asm volatile("bar.sync 2, 128;" ::: "memory");
            tile[t] = in[step * 64 + t];
            asm volatile("bar.arrive 1, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            total += tile[127 - t];
            if (step + 1 < STEPS) asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
    }
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %2, 0; bar.red.popc.u32 %0, %1, 64, p; }"
                 : "=r"(count) : "r"(3 + t / 64), "r"(t % 5) : "memory");
    out[blockIdx.x * THREADS + t] = total + 1000 * count;
}

__global__ void tokens(int* in, int* out) {
    __shared__ __mbarrier_t barrier;
    int result = 0;
    if (threadIdx.x == 0) {
        __mbarrier_init(&barrier, 5);
        __mbarrier_token_t token;
        asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 3;"
                     : "=l"(token) : "r"((unsigned)__cvta_generic_to_shared(&barrier)) : "memory");
        result = 1000 * __mbarrier_token_pending_count(token) + __mbarrier_test_wait(&barrier, token);
        __mbarrier_arrive_and_drop(&barrier);
        __mbarrier_arrive(&barrier);
        result += 10 * __mbarrier_test_wait(&barrier, token);
        for (int i = 0; i < 4; i++) token = __mbarrier_arrive(&barrier);
        result += 100 * __mbarrier_test_wait(&barrier, token);
        __mbarrier_inval(&barrier);
    }
    out[blockIdx.x * THREADS + threadIdx.x] = result;
}

__global__ void copy_with_barrier(int* in, int* out) {
    __shared__ alignas(16) int tile[THREADS];
    __shared__ Barrier barrier;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, THREADS);
    block.sync();
    int total = 0;
    for (int step = 0; step < BLOCKS; step++) {
        cuda::memcpy_async(block, tile, in + step * THREADS, cuda::aligned_size_t<16>(sizeof tile), barrier);
        barrier.arrive_and_wait();
        total += tile[THREADS - 1 - threadIdx.x];
        barrier.wait(barrier.arrive());
    }
    out[blockIdx.x * THREADS + threadIdx.x] = total;
}

__global__ void block_pipeline(int* in, int* out) {
    __shared__ int tiles[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state, 64);
    int t = threadIdx.x, total = 0;
    for (int step = 0; step < STEPS; step++) {
        if (t < 64) {
            pipeline.producer_acquire();
            cuda::memcpy_async(&tiles[step % 2][t], in + step * 64 + t, sizeof(int), pipeline);
            pipeline.producer_commit();
        } else {
            pipeline.consumer_wait();
            total += tiles[step % 2][127 - t] * step;
            pipeline.consumer_release();
        }
    }
    out[blockIdx.x * THREADS + t] = total;
}

__global__ void latch_and_semaphore(int* in, int* out) {
    using Latch = cuda::latch<cuda::thread_scope_block>;
    using Lock = cuda::binary_semaphore<cuda::thread_scope_block>;
    __shared__ long long room[2];
    Latch& filled = *(Latch*)room;
    Lock& lock = *(Lock*)(room + 1);
    __shared__ int tile[THREADS], total;
    int t = threadIdx.x;
    if (t == 0) new (&filled) Latch(THREADS), new (&lock) Lock(1), total = 0;
    __syncthreads();
    tile[t] = in[t];
    filled.arrive_and_wait();
    if (t % 32 == 0) {
        lock.acquire();
        total += tile[THREADS - 1 - t];
        lock.release();
    }
    __syncthreads();
    out[blockIdx.x * THREADS + t] = total;
}

__global__ void clocks(int* in, int* out) {
    unsigned long long before, after;
    unsigned sm, sms;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(before));
    long long start = clock64();
    while (clock64() - start < 50000000) {}
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(after));
    asm("mov.u32 %0, %%smid; mov.u32 %1, %%nsmid;" : "=r"(sm), "=r"(sms));
    out[blockIdx.x * THREADS + threadIdx.x] = (after - before > 20000000) + 10 * (sm < sms);
}

int main() {
    int host[N], *in, *out;
    for (int i = 0; i < N; i++) host[i] = i * i % 97;
    cudaMalloc(&in, sizeof host);
    cudaMalloc(&out, sizeof host);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    void* arguments[] = {&in, &out};
    auto run = [&](const char* name, void (*kernel)(int*, int*), bool is_cooperative = false) {
        if (is_cooperative) cudaLaunchCooperativeKernel((void*)kernel, BLOCKS, THREADS, arguments);
        else cudaLaunchKernel((void*)kernel, BLOCKS, THREADS, arguments);
        cudaError_t error = cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
        unsigned hash = 0;
        for (int value : host) hash = hash * 31 + value;
        printf("%s: %s %d %d %u\n", name, cudaGetErrorName(error), host[0], host[N - 1], hash);
    };
    run("rotate", rotate, true);
    run("valid", validity, true);
    run("named", named);
    run("tokens", tokens);
    run("copy with a barrier", copy_with_barrier);
    run("pipeline", block_pipeline);
    run("latch and semaphore", latch_and_semaphore);
    run("clocks", clocks);
    cudaFree(in);
    cudaFree(out);
}
