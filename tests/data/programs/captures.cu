// What CUDA returns for each mistake in a capture. Its output on a card is in captures.out.
#include <cstdio>
#include <functional>

__global__ void add(int* a) { *a += 1; }

cudaStream_t blocking, other;
cudaEvent_t event, earlier;
cudaGraphExec_t ready;
int *a, *spare, host;

void attempt(const char* name, std::function<cudaError_t()> call, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal)
{
    cudaGraph_t graph;
    cudaStreamCaptureStatus status;
    cudaEventRecord(earlier, other);
    cudaStreamBeginCapture(blocking, mode);
    add<<<1, 1, 0, blocking>>>(a);
    cudaEventRecord(event, blocking);
    printf("%s: %s", name, cudaGetErrorName(call()));
    cudaStreamIsCapturing(blocking, &status);
    printf(", status %d, then %s\n", status, cudaGetErrorName(cudaStreamEndCapture(blocking, &graph)));
    cudaGetLastError();
}

int main()
{
    cudaGraph_t graph;
    cudaStreamCreate(&blocking), cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaEventCreate(&event), cudaEventCreate(&earlier);
    cudaMalloc(&a, 4), cudaMemset(a, 0, 4);
    printf("the default stream: %s\n", cudaGetErrorName(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)));
    printf("no beginning: %s\n", cudaGetErrorName(cudaStreamEndCapture(blocking, &graph)));
    cudaGetLastError();
    cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal);
    add<<<1, 1, 0, blocking>>>(a);
    cudaStreamEndCapture(blocking, &graph);
    cudaGraphInstantiate(&ready, graph);
    for (auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed}) {
        attempt("wait for it", [] { return cudaStreamSynchronize(blocking); }, mode);
        attempt("ask about it", [] { return cudaStreamQuery(blocking); }, mode);
        attempt("wait for all", [] { return cudaDeviceSynchronize(); }, mode);
        attempt("wait for another", [] { return cudaStreamSynchronize(other); }, mode);
        attempt("wait for its event", [] { return cudaEventSynchronize(event); }, mode);
        attempt("wait for an earlier event", [] { return cudaEventSynchronize(earlier); }, mode);
        attempt("allocate", [] { return cudaMalloc(&spare, 4); }, mode);
        attempt("copy", [] { return cudaMemcpy(&host, a, 4, cudaMemcpyDeviceToHost); }, mode);
    }
    attempt("copy to pageable memory", [] { return cudaMemcpyAsync(&host, a, 4, cudaMemcpyDeviceToHost, blocking); });
    attempt("launch in the default stream", [] { return add<<<1, 1>>>(a), cudaGetLastError(); });
    attempt("a bad launch", [] { return add<<<1, 2000, 0, blocking>>>(a), cudaGetLastError(); });
    attempt("begin again", [] { return cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal); });
    attempt("follow an earlier event", [] { return cudaStreamWaitEvent(blocking, earlier); });
    attempt("launch a graph", [] { return cudaGraphLaunch(ready, blocking); });
    attempt("add a callback", [] { return cudaStreamAddCallback(blocking, [](cudaStream_t, cudaError_t, void*) {}, 0, 0); });
    attempt("fork with no work", [] { return cudaStreamWaitEvent(other, event); });
    attempt("fork with no join", [] { return cudaStreamWaitEvent(other, event), cudaMemsetAsync(a, 0, 4, other); });
    printf("its event, later: %s\n", cudaGetErrorName(cudaEventSynchronize(event)));
    printf("following that: %s\n", cudaGetErrorName(cudaStreamWaitEvent(other, event)));
    cudaMemcpy(&host, a, 4, cudaMemcpyDeviceToHost);
    printf("launches that ran: %d\n", host);
}
