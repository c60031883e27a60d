// A pendulum in each thread, with a launch for each step of time.
#include <cstdio>

__global__ void swing(float* angle, float* speed, float push)
{
    int i = threadIdx.x;
    speed[i] += 0.01f * (push - angle[i]);
    angle[i] += 0.01f * speed[i];
}

int main()
{
    float *angle, *speed, last;
    cudaMalloc(&angle, 256), cudaMalloc(&speed, 256), cudaMemset(angle, 0, 256), cudaMemset(speed, 0, 256);
    for (int step = 0; step < 10000; ++step) swing<<<1, 64>>>(angle, speed, step % 100 * 0.01f);
    cudaMemcpy(&last, angle, 4, cudaMemcpyDeviceToHost);
    printf("%g\n", last);
}
