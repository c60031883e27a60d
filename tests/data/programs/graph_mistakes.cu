// Each marked line is owed a finding of that kind.
__global__ void add(int* a) { *a += 1; }

cudaStream_t stream;
cudaGraph_t graph;
cudaGraphExec_t ready;

void begin() { cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); }
void end() { cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph); }

int main()
{
    int *a, *b, *pinned, *own;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&a, 4), cudaMalloc(&b, 4), cudaMallocHost(&pinned, 4);
    cudaMemset(a, 0, 4), cudaMemset(b, 0, 4), cudaDeviceSynchronize();

    begin();
    add<<<1, 1, 0, stream>>>(a);
    add<<<1, 1>>>(b);  // <- suspect
    cudaMemcpyAsync(pinned, a, 4, cudaMemcpyDeviceToHost, stream);
    end();
    cudaGraphLaunch(ready, stream);
    volatile int early = *pinned;  // <- unsynchronized
    cudaDeviceSynchronize();
    cudaFree(a);
    cudaGraphLaunch(ready, stream);  // <- freed

    cudaGraphNode_t node;
    void* arguments[] = {&b};
    cudaKernelNodeParams kernel = {(void*)add, 1, 1, 0, arguments};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel);
    cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel);  // <- race
    cudaGraphInstantiate(&ready, graph);
    cudaGraphLaunch(ready, stream);
    cudaGraphExecDestroy(ready);
    cudaGraphLaunch(ready, stream);  // <- argument

    begin();
    cudaMallocAsync(&own, 4, stream);
    end();
    cudaGraphLaunch(ready, stream);
    cudaGraphLaunch(ready, stream);  // <- free
    cudaFreeAsync(own, stream);
    cudaMemsetAsync(own, 0, 4, stream);  // <- freed
    cudaDeviceSynchronize();
}
