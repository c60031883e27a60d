// Three kinds of launch whose work their data decide. It prints the times of a light, a heavy and a light one of each.
#include <cstdio>
__constant__ int turns;
__global__ void by_constant(float* x) { float v = x[threadIdx.x]; while (v < turns) v += 1; x[threadIdx.x + 32] = v; }
__global__ void by_number(float* x, int n) { float v = x[threadIdx.x]; while (v < n) v += 1; x[threadIdx.x + 32] = v; }
__global__ void counting_down(int* left) { for (volatile int* own = left; *own > 0;) *own -= 1; }
template <class F> void timed(F launches) {
    cudaEvent_t a, b; cudaEventCreate(&a); cudaEventCreate(&b);
    cudaEventRecord(a); launches(); cudaEventRecord(b); cudaEventSynchronize(b);
    float ms; cudaEventElapsedTime(&ms, a, b); printf("%f ", ms);
}
int main() {
    float* x; int* left; cudaMalloc(&x, 256); cudaMemset(x, 0, 256); cudaMalloc(&left, 4);
    for (int n : {10, 5000, 10}) { cudaMemcpyToSymbol(turns, &n, 4); timed([&] { by_constant<<<1, 32>>>(x); }); }
    for (int last : {11, 5000, 11}) timed([&] { by_number<<<1, 32>>>(x, 10); by_number<<<1, 32>>>(x, last); });
    for (int n : {10, 500, 10}) {
        cudaMemcpy(left, &n, 4, cudaMemcpyHostToDevice);
        timed([&] { counting_down<<<1, 1>>>(left); });
    }
    int after; cudaMemcpy(&after, left, 4, cudaMemcpyDeviceToHost); cudaFree(x); cudaFree(left); return after;
}
