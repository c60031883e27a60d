// Stands in for the CUDA runtime and the kernel in the host-steps exercise, and watches how they are used.
// Arguments: rows, cols, and which call is to fail (0 for none). It exits with VERDICT after a complaint.
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERDICT = 77, MOST_ARRAYS = 16, SPACING = 40 };
#define COMPLAIN(...) (printf("\nVERDICT " __VA_ARGS__), fflush(stdout), _Exit(VERDICT))

void row_sums(const double* a, double* sums, int rows, int cols);

typedef struct {
    char* data;  // NULL once it is freed
    size_t bytes;
} Array;

static Array device[MOST_ARRAYS], host[2];
static int arrays, calls, failing_call, launches, true_rows, true_cols;
static const char* failed;
static cudaError_t last_error;

static void went_on(void) { COMPLAIN("A call of %s was made to fail, and your code went on. Wrap it in CUDA_CHECK.", failed); }

// Counts a call. From the one that fails onwards, no call does anything, and only tidying up is allowed.
static int is_idle(const char* name, cudaError_t* status)
{
    *status = cudaSuccess;
    if (failed && strcmp(failed, "the launch") && strcmp(name, "cudaFree")) went_on();
    if (++calls == failing_call) {
        failed = name;
        *status = last_error = cudaErrorUnknown;
    }
    return failed != NULL;
}
#define BEGIN(name) cudaError_t status; if (is_idle(name, &status)) return status

// A device address is one that the host has not mapped, so that using it on the host crashes, as it should.
static Array* device_array(const void* pointer)
{
    uintptr_t number = ((uintptr_t)pointer >> SPACING) - 1;
    return number < (uintptr_t)arrays ? &device[number] : NULL;
}

static char* on_device(const void* pointer, size_t bytes, const char* who)
{
    Array* array = device_array(pointer);
    size_t offset = (uintptr_t)pointer % (1ull << SPACING);
    if (!array) COMPLAIN("%s must be a pointer from cudaMalloc, but is not.", who);
    if (!array->data) COMPLAIN("%s has already been freed.", who);
    if (offset > array->bytes || bytes > array->bytes - offset) {
        COMPLAIN("%s needs %zu bytes, but cudaMalloc was asked for %zu. Sizes are in bytes, and a double takes 8.",
                 who, offset + bytes, array->bytes);
    }
    return array->data + offset;
}

static char* on_host(const void* pointer, size_t bytes, const char* who)
{
    if (device_array(pointer)) COMPLAIN("%s is a device pointer. The order is: to, from, bytes, direction.", who);
    for (int i = 0; i < 2; ++i) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)host[i].data;
        if (offset < host[i].bytes && bytes > host[i].bytes - offset) {
            COMPLAIN("cudaMemcpy is to move %zu bytes, but %s has only %zu.", bytes, i ? "sums" : "a", host[i].bytes);
        }
    }
    return (char*)pointer;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes)
{
    BEGIN("cudaMalloc");
    if (arrays == MOST_ARRAYS || bytes > 1 << 28) COMPLAIN("That is far more memory than two arrays need.");
    device[arrays] = (Array){memset(malloc(bytes + 1), 0xff, bytes), bytes};  // NaN
    *pointer = (void*)((uintptr_t)++arrays << SPACING);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind)
{
    BEGIN("cudaMemcpy");
    int any = kind == cudaMemcpyDefault, both = kind == cudaMemcpyDeviceToDevice;
    int to_device = any ? !!device_array(to) : both || kind == cudaMemcpyHostToDevice;
    int from_device = any ? !!device_array(from) : both || kind == cudaMemcpyDeviceToHost;
    if (to_device != !!device_array(to) && from_device != !!device_array(from)) {
        COMPLAIN("A cudaMemcpy's pointers go against its direction. The order is: to, from, bytes, direction.");
    }
    to = (to_device ? on_device : on_host)(to, bytes, "The destination of a cudaMemcpy");
    from = (from_device ? on_device : on_host)(from, bytes, "The source of a cudaMemcpy");
    memmove(to, from, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemset(void* pointer, int value, size_t bytes)
{
    BEGIN("cudaMemset");
    memset(on_device(pointer, bytes, "The array of a cudaMemset"), value, bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void* pointer)
{
    BEGIN("cudaFree");
    if (pointer) {
        on_device(pointer, 0, "The argument of cudaFree");
        device_array(pointer)->data = NULL;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    BEGIN("cudaDeviceSynchronize");
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char* cudaGetErrorString(cudaError_t error) { return error ? "a failure, on purpose" : "no error"; }
const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }

void launch_row_sums(const double* a, double* sums, int rows, int cols)
{
    cudaError_t unreported;
    if (is_idle("the launch", &unreported)) return;
    if (rows != true_rows || cols != true_cols) COMPLAIN("The launch was given rows = %d and cols = %d.", rows, cols);
    a = (double*)on_device(a, host[0].bytes, "The launch's a");
    sums = (double*)on_device(sums, host[1].bytes, "The launch's sums");
    if (memcmp(a, host[0].data, host[0].bytes)) {
        COMPLAIN("At the launch, the device does not hold all of a. Copy it first, counting in bytes.");
    }
    for (int row = 0; row < rows; ++row) {
        double total = 0;
        for (int col = 0; col < cols; ++col) total += a[row * cols + col];
        sums[row] = total;
    }
    ++launches;
}

int main(int argc, char** argv)
{
    int rows = true_rows = atoi(argv[1]), cols = true_cols = atoi(argv[2]);
    failing_call = atoi(argv[3]);
    double *a = malloc(sizeof(double) * rows * cols), *sums = malloc(sizeof(double) * rows);
    double* expected = calloc(rows, sizeof(double));
    host[0] = (Array){(char*)a, sizeof(double) * rows * cols};
    host[1] = (Array){(char*)sums, sizeof(double) * rows};
    for (int i = 0; i < rows * cols; ++i) expected[i / cols] += a[i] = 1 + rand() / (double)RAND_MAX;
    for (int row = 0; row < rows; ++row) sums[row] = NAN;

    row_sums(a, sums, rows, cols);

    if (failed && !strcmp(failed, "the launch")) {
        COMPLAIN("The launch was made to fail, and your code did not notice. Check cudaGetLastError() after it.");
    }
    if (failed) went_on();
    if (!launches) COMPLAIN("launch_row_sums was never called.");
    for (int row = 0; row < rows; ++row) {
        if (sums[row] != expected[row]) {
            COMPLAIN("sums[%d] is %g, not %g. Copy all of the result back, after the launch.", row, sums[row], expected[row]);
        }
    }
    for (int i = 0; i < arrays; ++i) {
        if (device[i].data) COMPLAIN("The device array of %zu bytes is never freed.", device[i].bytes);
    }
    printf("\nCALLS %d", calls);
    return 0;
}
