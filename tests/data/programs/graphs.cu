// Graphs, by capture and by nodes; memory pools and hints; and a host that works beside a kernel.
#include <cublas_v2.h>
#include <cstdio>

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))

__global__ void add(int* a, int n) { a[threadIdx.x] += n; }
__global__ void join(const int* a, const int* b, int* out) { out[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x]; }
__global__ void wait_at(volatile int* flags, int* out)
{
    int turn = 0;
    flags[1] = 1;
    __threadfence_system();
    while (!flags[0] && ++turn < 3000000) {}
    *out = flags[0];
}
__global__ void announce(int* result, volatile int* done) { *result = 42, __threadfence_system(), *done = 1; }
void count_call(void* calls) { ++*(int*)calls; }

cudaStream_t first, second;
cudaEvent_t forked, joined;
int *a, *b, *c, *pinned;

int fetch(const int* from)
{
    int value;
    cudaDeviceSynchronize();
    cudaMemcpy(&value, from, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}

void describe(const char* name, cudaGraph_t graph)
{
    cudaGraphNode_t nodes[16];
    size_t count = 16, roots, edges;
    cudaGraphGetNodes(graph, nodes, &count);
    cudaGraphGetRootNodes(graph, nullptr, &roots);
#if CUDART_VERSION >= 13000
    cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges);
#else
    cudaGraphGetEdges(graph, nullptr, nullptr, &edges);
#endif
    printf("%s: %zu roots, %zu edges, types", name, roots, edges);
    for (size_t i = 0; i < count; ++i) {
        cudaGraphNodeType type;
        cudaGraphNodeGetType(nodes[i], &type);
        printf(" %d", type);
    }
    puts("");
}

cudaGraph_t diamond(int n, int* calls)
{
    cudaGraph_t graph;
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaMemcpyAsync(a, pinned, 4, cudaMemcpyHostToDevice, first);
    cudaEventRecord(forked, first);
    cudaStreamWaitEvent(second, forked);
    add<<<1, 1, 0, first>>>(a, n);
    cudaMemsetAsync(b, 0, 4, second);
    add<<<1, 1, 0, second>>>(b, 3);
    cudaEventRecord(joined, second);
    cudaStreamWaitEvent(first, joined);
    join<<<1, 1, 0, first>>>(a, b, c);
    cudaMemcpyAsync(pinned + 1, c, 4, cudaMemcpyDeviceToHost, first);
    cudaLaunchHostFunc(first, count_call, calls);
    SHOW(cudaStreamEndCapture(first, &graph));
    return graph;
}

void by_capture()
{
    int calls = 0;
    cudaGraph_t graph = diamond(1, &calls), other = diamond(10, &calls), empty;
    cudaGraphExec_t ready;
    cudaGraphExecUpdateResultInfo update;
    describe("diamond", graph);
    cudaGraphInstantiate(&ready, graph);
    cudaGraphDestroy(graph);
    for (int turn = 0; turn < 3; ++turn) {
        if (turn == 2) SHOW(cudaGraphExecUpdate(ready, other, &update));
        pinned[0] = turn;
        cudaGraphLaunch(ready, first);
        cudaStreamSynchronize(first);
        printf("turn %d: %d, after %d calls\n", turn, pinned[1], calls);
    }
    cudaGraphCreate(&empty, 0);
    SHOW(cudaGraphExecUpdate(ready, empty, &update));
    printf("because of %d\n", update.result);
    cudaGetLastError();

    cudaGraphNode_t nodes[16];
    cudaKernelNodeParams kernel;
    size_t count = 16;
    cudaGraphGetNodes(other, nodes, &count);
    cudaGraphKernelNodeGetParams(nodes[1], &kernel);
    printf("its kernel: %d, %u, %d\n", kernel.func == (void*)add, kernel.blockDim.x, *(int*)kernel.kernelParams[1]);
}

void by_nodes()
{
    cudaGraph_t graph, outer, clone;
    cudaGraphNode_t fill, launch, copy, child, in_clone;
    cudaGraphExec_t ready;
    int n = 5, got[4] = {};
    void* arguments[] = {&a, &n};
    cudaMemsetParams pattern = {a, 0, 0x01020304, 4, 4, 1};
    cudaKernelNodeParams kernel = {(void*)add, 1, 4, 0, arguments};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &pattern);
    cudaGraphAddKernelNode(&launch, graph, &fill, 1, &kernel);
    cudaGraphAddMemcpyNode1D(&copy, graph, &launch, 1, got, a, sizeof got, cudaMemcpyDeviceToHost);
    n = 6;  // the node has its own copy
    cudaGraphInstantiate(&ready, graph);
    for (int turn = 0; turn < 3; ++turn) {
        if (turn == 1) SHOW(cudaGraphExecKernelNodeSetParams(ready, launch, &kernel));
        if (turn == 2) SHOW(cudaGraphNodeSetEnabled(ready, launch, 0));
        cudaGraphLaunch(ready, 0);
        cudaDeviceSynchronize();
        printf("turn %d: %x\n", turn, got[3]);
    }
    cudaGraphClone(&clone, graph);
    cudaGraphNodeFindInClone(&in_clone, launch, clone);
    n = 7;
    cudaGraphKernelNodeSetParams(in_clone, &kernel);
    cudaGraphCreate(&outer, 0);
    cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, clone);
    cudaGraphAddKernelNode(&launch, outer, &child, 1, &kernel);
    describe("outer", outer);
    cudaGraphInstantiate(&ready, outer);
    cudaGraphLaunch(ready, second);
    printf("nested: %x", fetch(a));
    printf(" %x\n", got[0]);
}

void with_memory_and_cublas()
{
    cublasHandle_t blas;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    float *x, two = 2, *host = (float*)pinned;
    cublasCreate(&blas);
    cublasSetStream(blas, first);
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    cudaMallocAsync(&x, 4, first);
    cudaMemcpyAsync(x, host, 4, cudaMemcpyHostToDevice, first);
    cublasSscal(blas, 1, &two, x, 1);
    cudaMemcpyAsync(host, x, 4, cudaMemcpyDeviceToHost, first);
    cudaFreeAsync(x, first);
    SHOW(cudaStreamEndCapture(first, &graph));
    cudaGraphInstantiate(&ready, graph);
    *host = 1.5f, two = 100;
    for (int turn = 0; turn < 3; ++turn) cudaGraphLaunch(ready, first);
    cudaStreamSynchronize(first);
    printf("doubled three times: %g\n", *host);
    cublasDestroy(blas);
}

void with_hints()
{
    cudaMemPool_t pool;
    cudaStreamAttrValue hint = {}, kept;
    unsigned long long threshold = 1 << 30, used, most;
    int* x;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    SHOW(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    cudaMallocFromPoolAsync(&x, 4096, pool, first);
    cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
    printf("used %llu", used);
    cudaFreeAsync(x, first);
    cudaStreamSynchronize(first);
    cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
    cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &most);
    printf(", then %llu, at most %llu", used, most);
    cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &used);
    printf(", reserved %llu\n", used);
    hint.accessPolicyWindow = {a, 16, 0.5f, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
    SHOW(cudaStreamSetAttribute(first, cudaStreamAttributeAccessPolicyWindow, &hint));
    cudaStreamGetAttribute(first, cudaStreamAttributeAccessPolicyWindow, &kept);
    printf("hit ratio %g\n", kept.accessPolicyWindow.hitRatio);
}

void beside_a_kernel()
{
    volatile int* flags = pinned;
    for (int waits_for_the_kernel = 0; waits_for_the_kernel < 2; ++waits_for_the_kernel) {
        flags[0] = flags[1] = 0;
        wait_at<<<1, 1, 0, first>>>(flags, a);
        add<<<1, 1, 0, first>>>(a, 100);
        cudaEventRecord(forked, first);
        printf("before the gate opens: %s\n", cudaGetErrorName(cudaEventQuery(forked)));
        for (long turn = 0; waits_for_the_kernel && !flags[1] && turn < 1L << 36; ++turn) {}
        flags[0] = 7 + waits_for_the_kernel;
        printf("after: %d\n", fetch(a));
    }
    flags[0] = flags[1] = 0;
    announce<<<1, 1>>>(pinned + 1, flags);
    for (long turn = 0; !flags[0] && turn < 1L << 36; ++turn) {}
    printf("announced: %d\n", flags[1]);
    cudaDeviceSynchronize();
}

int main()
{
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaEventCreate(&forked), cudaEventCreate(&joined);
    cudaMalloc(&a, 64), cudaMalloc(&b, 4), cudaMalloc(&c, 4), cudaMallocHost(&pinned, 64);
    by_capture();
    by_nodes();
    with_memory_and_cublas();
    with_hints();
    beside_a_kernel();
    cudaFree(a), cudaFree(b), cudaFree(c), cudaFreeHost(pinned);
}
