// build: -lcurand
// The table that the host makes for curand_discrete gives a kernel numbers with the right mean and variance.
#include <cmath>
#include <cstdio>
#include <curand.h>
#include <curand_kernel.h>

const int COUNT = 8192;

__global__ void draw(curandDiscreteDistribution_t distribution, unsigned* numbers) {
    curandStatePhilox4_32_10_t state;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    curand_init(7, i, 0, &state);
    numbers[i] = curand_discrete(&state, distribution);
}

int main() {
    unsigned *device, numbers[COUNT];
    cudaMalloc(&device, sizeof numbers);
    for (double lambda : {0.5, 30.0, 1000.0, 100000.0}) {
        curandDiscreteDistribution_t distribution;
        int status = curandCreatePoissonDistribution(lambda, &distribution);
        draw<<<COUNT / 256, 256>>>(distribution, device);
        cudaMemcpy(numbers, device, sizeof numbers, cudaMemcpyDeviceToHost);
        double bias = 0, variance = 0;
        for (unsigned x : numbers) bias += (x - lambda) / COUNT, variance += (x - lambda) * (x - lambda) / COUNT;
        bool is_right = fabs(bias) < 4 * sqrt(lambda / COUNT) && fabs(variance / lambda - 1) < 0.1;
        printf("%g: %d %d %d\n", lambda, status, is_right, curandDestroyDistribution(distribution));
    }
    cudaFree(device);
}
