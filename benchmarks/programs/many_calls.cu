// A host that checks every call, and asks about its device before each small copy.
#include <cstdio>

int main()
{
    int *on_device, device, value = 0;
    cudaMalloc(&on_device, 4);
    for (int turn = 0; turn < 10000; ++turn) {
        cudaGetDevice(&device), cudaSetDevice(device), ++value;
        cudaMemcpy(on_device, &value, 4, cudaMemcpyHostToDevice);
        if (cudaGetLastError() || cudaDeviceSynchronize()) return 1;
        cudaMemcpy(&value, on_device, 4, cudaMemcpyDeviceToHost);
        if (cudaGetLastError()) return 1;
    }
    printf("%d\n", value);
}
