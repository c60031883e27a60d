// Virtual functions, pointers to functions, recursion and new, all on the device. It prints the same on a GPU.
#include <cstdio>

struct Shape { __device__ virtual int area() const = 0; __device__ virtual ~Shape() {} };
struct Square : Shape { int side; __device__ Square(int s) : side(s) {} __device__ int area() const override { return side * side; } };
struct Strip : Shape { __device__ int area() const override { return -1; } };

__device__ __noinline__ int digits(int n) { return n < 10 ? n : 2 * digits(n / 10) + n % 10; }
__device__ int negated(int n) { return -n; }
__device__ int (*choices[2])(int) = {digits, negated};

__global__ void make(Shape** shapes) { int i = threadIdx.x; shapes[i] = i % 2 ? (Shape*)new Square(i) : new Strip; }
__global__ void use(Shape** shapes, int* out)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= (1 << 22) - 4) out[i % 4] = shapes[i % 4]->area() + 100 * choices[i / 2 % 2](i);
}
__global__ void unmake(Shape** shapes) { delete shapes[threadIdx.x]; }

int main()
{
    Shape** shapes;
    int *out, results[4];
    cudaMalloc(&shapes, 4 * sizeof *shapes), cudaMalloc(&out, sizeof results);
    make<<<1, 4>>>(shapes);
    use<<<1 << 14, 256>>>(shapes, out);
    unmake<<<1, 4>>>(shapes);
    cudaMemcpy(results, out, sizeof results, cudaMemcpyDeviceToHost);
    for (int result : results) printf("%d\n", result);
    return cudaFree(shapes) + cudaFree(out);
}
