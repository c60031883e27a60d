// NVTX, from C and from C++.
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <nvtx3/nvtx3.hpp>

struct solver { static constexpr char const* name{"solver"}; };
__global__ void grow(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

void step(float* x) {
    NVTX3_FUNC_RANGE_IN(solver);
    grow<<<4, 64>>>(x);
}

int main() {
    float *x, host[256] = {};
    cudaMalloc(&x, sizeof host);
    nvtxRangeId_t all = nvtxRangeStartA("all");
    int outer = nvtxRangePushW(L"upload");
    cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
    nvtxRangePop();
    nvtxMarkA("uploaded");
    {
        nvtx3::scoped_range range{"steps"};
        int inner = nvtxRangePushA("nothing");
        printf("levels %d %d %d\n", outer, inner, nvtxRangePop());
        step(x), step(x);
    }
    nvtxRangeEnd(all);
    cudaMemcpy(host, x, sizeof host, cudaMemcpyDeviceToHost);
    cudaFree(x);
}
