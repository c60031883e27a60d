// Runs one case of lesson 13 and says what it saw, as in: build/bugs steps
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "bugs.cuh"
#include "check.h"

// A device array that holds 0, 1, 2 and so on. The program is brief, and its exit frees them all.
template <class T = float>
static T* counting(int n)
{
    std::vector<T> host(n);
    std::iota(host.begin(), host.end(), 0);
    T* device;
    CUDA_CHECK(cudaMalloc(&device, n * sizeof(T)));
    CUDA_CHECK(cudaMemcpy(device, host.data(), n * sizeof(T), cudaMemcpyHostToDevice));
    return device;
}

template <class T>
static std::vector<T> result(const T* device, int n)
{
    std::vector<T> host(n);
    CUDA_CHECK(cudaGetLastError());
    CUDA_CHECK(cudaMemcpy(host.data(), device, n * sizeof(T), cudaMemcpyDeviceToHost));
    return host;
}

template <class Expected>
static void report(const float* device, int n, Expected expected)
{
    std::vector<float> got = result(device, n);
    int wrong = 0;
    for (int i = 0; i < n; ++i) wrong += got[i] != expected(i);
    printf("%d of %d elements are wrong\n", wrong, n);
}

#define SHOW(call) printf("    %-36s %s\n", #call, cudaGetErrorName(call))

static void errors()
{
    float *x = counting(100), *out = counting(99), *spare;
    printf("After a launch with 2,048 threads in a block:\n");
    steps<<<1, 2048>>>(x, out, 99);
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());

    printf("After a launch with a null pointer:\n");
    steps<<<1, 128>>>(nullptr, out, 99);
    SHOW(cudaGetLastError());
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&spare, 4));
}

static void run_steps()
{
    float* out = counting(99);
    steps<<<1, 128>>>(counting(100), out, 100);
    report(out, 99, [](int) { return 1; });
}

static void run_steps_in_a_pool()
{
    float* pool = counting(200);
    float *x = pool, *out = pool + 100, *neighbour = pool + 199;
    steps<<<1, 128>>>(x, out, 100);
    report(out, 99, [](int) { return 1; });
    printf("the next array held 199, and now holds %g\n", result(neighbour, 1)[0]);
}

static void run_rotate()
{
    float* out = counting(32);
    rotate<<<1, 32>>>(counting(32), out);
    report(out, 32, [](int i) { return (i + 1) % 32; });
}

static void run_count()
{
    int* count = counting<int>(1);
    count_positive<<<4, 256>>>(counting(1000), count, 1000);
    printf("counted %d of 999 positive elements\n", result(count, 1)[0]);
}

static void run_twice()
{
    const int rows = 8, cols = 32;
    float* out = counting(rows * cols);
    twice<<<dim3(2, 2), dim3(16, 4)>>>(counting(rows * cols), out, rows, cols);
    report(out, rows * cols, [](int i) { return 2 * i; });
}

int main(int argc, char** argv)
{
    const std::map<std::string, void (*)()> cases = {
        {"errors", errors},     {"steps", run_steps}, {"pool", run_steps_in_a_pool},
        {"rotate", run_rotate}, {"count", run_count}, {"twice", run_twice},
    };
    if (argc != 2 || !cases.count(argv[1])) {
        fprintf(stderr, "Name one case:");
        for (const auto& entry : cases) fprintf(stderr, " %s", entry.first.c_str());
        fprintf(stderr, "\n");
        return 2;
    }
    cases.at(argv[1])();
}
