// Times cuBLAS's SGEMM as lesson 8 did, and checks it against the CPU in double precision.
#include <cublas_v2.h>
#include <getopt.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "check.h"

const int REPEATS = 30;
const double TOLERANCE = 1e-6;

struct Options {
    int device = 0;
    int sizemult = 5;
};

static void refuse(const char* problem)
{
    fprintf(stderr, "%s\nusage: sgemm_bench [--device=N] [--sizemult=1..10]\n", problem);
    exit(2);
}

static int whole_number(const char* text, int least, int most, const char* problem)
{
    char* end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most) refuse(problem);
    return value;
}

static Options read_options(int argc, char** argv)
{
    const option known[] = {{"device", required_argument, nullptr, 'd'},
                            {"sizemult", required_argument, nullptr, 's'},
                            {}};
    Options options;
    for (int found; (found = getopt_long(argc, argv, "", known, nullptr)) != -1;) {
        if (found == 'd') {
            options.device = whole_number(optarg, 0, 1023, "--device takes a card's number, from 0.");
        } else if (found == 's') {
            options.sizemult = whole_number(optarg, 1, 10, "--sizemult takes a number from 1 to 10.");
        } else {
            refuse("There are two options, and each needs a value.");
        }
    }
    if (optind < argc) refuse("Every argument must belong to an option.");
    return options;
}

static double relative_error(const float* a, const float* b, const float* c, int m, int n, int k)
{
    double error = 0, length = 0;
    for (int row = 0; row < m; ++row) {
        std::vector<double> exact(n);
        for (int i = 0; i < k; ++i) {
            for (int col = 0; col < n; ++col) exact[col] += (double)a[row * k + i] * b[i * n + col];
        }
        for (int col = 0; col < n; ++col) {
            error += std::pow(c[row * n + col] - exact[col], 2);
            length += std::pow(exact[col], 2);
        }
    }
    return std::sqrt(error / length);
}

static float* to_device(const std::vector<float>& host)
{
    float* device;
    size_t bytes = host.size() * sizeof(float);
    CUDA_CHECK(cudaMalloc(&device, bytes));
    CUDA_CHECK(cudaMemcpy(device, host.data(), bytes, cudaMemcpyHostToDevice));
    return device;
}

int main(int argc, char** argv)
{
    const Options options = read_options(argc, argv);
    int cards;
    CUDA_CHECK(cudaGetDeviceCount(&cards));
    if (options.device >= cards) {
        fprintf(stderr, "There is no device %d: the last is number %d.\n", options.device, cards - 1);
        return 2;
    }
    cudaDeviceProp card;
    CUDA_CHECK(cudaSetDevice(options.device));
    CUDA_CHECK(cudaGetDeviceProperties(&card, options.device));

    const int m = 128 * options.sizemult, k = 96 * options.sizemult, n = 64 * options.sizemult;
    std::vector<float> a(m * k), b(k * n), c(m * n, NAN);
    std::mt19937 engine;
    std::uniform_real_distribution<float> uniform(0, 1);
    for (float& value : a) value = uniform(engine);
    for (float& value : b) value = uniform(engine);
    float *device_a = to_device(a), *device_b = to_device(b), *device_c = to_device(c);

    cublasHandle_t handle;
    CUBLAS_CHECK(cublasCreate(&handle));
    const float alpha = 1, beta = 0;
    auto multiply = [&] {
        CUBLAS_CHECK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &alpha,
                                 device_b, n, device_a, k, &beta, device_c, n));
    };
    multiply();  // to warm up

    // All the calls are queued before we wait, so that the GPU seldom stands idle between two events.
    std::vector<cudaEvent_t> events(REPEATS + 1);
    for (cudaEvent_t& event : events) CUDA_CHECK(cudaEventCreate(&event));
    CUDA_CHECK(cudaEventRecord(events[0]));
    for (int i = 1; i <= REPEATS; ++i) {
        multiply();
        CUDA_CHECK(cudaEventRecord(events[i]));
    }
    CUDA_CHECK(cudaEventSynchronize(events[REPEATS]));
    std::vector<float> ms(REPEATS);
    for (int i = 0; i < REPEATS; ++i) CUDA_CHECK(cudaEventElapsedTime(&ms[i], events[i], events[i + 1]));
    std::sort(ms.begin(), ms.end());

    CUDA_CHECK(cudaMemcpy(c.data(), device_c, c.size() * sizeof(float), cudaMemcpyDeviceToHost));
    for (cudaEvent_t event : events) CUDA_CHECK(cudaEventDestroy(event));
    for (float* array : {device_a, device_b, device_c}) CUDA_CHECK(cudaFree(array));
    CUBLAS_CHECK(cublasDestroy(handle));

    const double flops = 2.0 * m * n * k, median = (ms[(REPEATS - 1) / 2] + ms[REPEATS / 2]) / 2;
    const double error = relative_error(a.data(), b.data(), c.data(), m, n, k);
    const bool passed = error < TOLERANCE;  // false for NaN too
    printf("%s: A is %d by %d, B is %d by %d, %.0f operations\n", card.name, m, k, k, n, flops);
    printf("%.1f us, %.0f GFLOP/s (median of %d; the middle half took %.1f to %.1f us)\n", 1e3 * median,
           flops / median / 1e6, REPEATS, 1e3 * ms[REPEATS / 4], 1e3 * ms[3 * REPEATS / 4]);
    printf("relative L2 error %.1e: %s\n", error, passed ? "PASS" : "FAIL");
    return !passed;
}
