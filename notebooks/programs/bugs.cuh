// The kernels of lesson 13. Each has a bug, on purpose.

// out[i] is the step from x[i] to the next element. x has n elements, and out has n - 1.
__global__ void steps(const float* x, float* out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        out[i] = x[i + 1] - x[i];
    }
}

// Each of one block's 32 threads takes the next one's value, and the last takes the first's.
__global__ void rotate(const float* x, float* out)
{
    __shared__ float ring[32];
    int t = threadIdx.x;
    ring[t] = x[t];
    out[t] = ring[(t + 1) % blockDim.x];
}

// Adds to count[0] the number of positive elements.
__global__ void count_positive(const float* x, int* count, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && x[i] > 0) {
        count[0] += 1;
    }
}

// out = 2 * a, for matrices that are rows by cols.
__global__ void twice(const float* a, float* out, int rows, int cols)
{
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) {
        int source = row * rows + col;
        out[row * cols + col] = 2 * a[source];
    }
}
