// Heat spreads through a plate. lab-heat.ipynb sets the task.
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#define CUDA_CHECK(call)                                                                    \
    do {                                                                                    \
        cudaError_t error_ = (call);                                                        \
        if (error_ != cudaSuccess) {                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(error_)); \
            exit(EXIT_FAILURE);                                                             \
        }                                                                                   \
    } while (0)

// One step: reads the plate from `now`, and writes all of it to `next`.
__global__ void heat_step(const float* now, float* next, int rows, int cols)
{
    // BEGIN SOLUTION
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= rows || col >= cols) {
        return;
    }
    int cell = row * cols + col;
    bool on_edge = row == 0 || row == rows - 1 || col == 0 || col == cols - 1;
    if (on_edge) {
        next[cell] = now[cell];
    } else {
        next[cell] = (now[cell - cols] + now[cell + cols] + now[cell - 1] + now[cell + 1]) / 4;
    }
    // END SOLUTION
}

// `plate` is in the host's memory, row by row. Replace it with the plate after `steps` steps.
void spread_heat(float* plate, int rows, int cols, int steps)
{
    // BEGIN SOLUTION
    const size_t bytes = sizeof(float) * rows * cols;
    float *now, *next;
    CUDA_CHECK(cudaMalloc((void**)&now, bytes));
    CUDA_CHECK(cudaMalloc((void**)&next, bytes));
    CUDA_CHECK(cudaMemcpy(now, plate, bytes, cudaMemcpyHostToDevice));

    dim3 block(32, 8);
    dim3 grid((cols + block.x - 1) / block.x, (rows + block.y - 1) / block.y);
    for (int step = 0; step < steps; ++step) {
        heat_step<<<grid, block>>>(now, next, rows, cols);
        CUDA_CHECK(cudaGetLastError());
        std::swap(now, next);
    }

    CUDA_CHECK(cudaMemcpy(plate, now, bytes, cudaMemcpyDeviceToHost));
    CUDA_CHECK(cudaFree(now));
    CUDA_CHECK(cudaFree(next));
    // END SOLUTION
}

int main()
{
    int rows = 0, cols = 0, steps = 0;
    bool is_read = scanf("%d %d %d", &rows, &cols, &steps) == 3 && rows > 0 && cols > 0;
    std::vector<float> plate(is_read ? rows * cols : 0);
    for (float& temperature : plate) {
        is_read = is_read && scanf("%f", &temperature) == 1;
    }
    if (!is_read) {
        fprintf(stderr, "Give the rows, the columns and the steps, and then each temperature.\n");
        return EXIT_FAILURE;
    }

    spread_heat(plate.data(), rows, cols, steps);

    for (int cell = 0; cell < rows * cols; ++cell) {
        printf("%.9g%c", plate[cell], cell % cols == cols - 1 ? '\n' : ' ');  // 9 digits lose nothing
    }
}
