// Recursion of every kind: plain, mutual, through pointers and virtual functions, and with arrays and structs.
#include <alloca.h>
#include <cstdio>

__device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

__device__ int female(int n);
__device__ int male(int n) { return n ? n - female(male(n - 1)) : 0; }
__device__ int female(int n) { return n ? n - male(female(n - 1)) : 1; }

__device__ void quicksort(int* a, int low, int high) {
    if (low >= high) return;
    int pivot = a[high], middle = low;
    for (int i = low; i <= high; i++)
        if (a[i] <= pivot) { int old = a[i]; a[i] = a[middle]; a[middle++] = old; }
    quicksort(a, low, middle - 2);
    quicksort(a, middle, high);
}

struct Padded { char tag; double sum; };
__device__ Padded walk(Padded from, const int* outer, int n) {
    int own[4];
    for (int i = 0; i < 4; i++) own[i] = outer[(i + n) & 3] + n;
    if (!n) return from;
    Padded below = walk({char(from.tag + 1), from.sum / 2}, own, n - 1);
    return {below.tag, below.sum + own[below.tag & 3] + from.sum + fib(n)};
}

struct Node { __device__ virtual float value() const = 0; };
struct Leaf : Node {
    float x;
    __device__ Leaf(float x) : x(x) {}
    __device__ float value() const override { return x; }
};
template <bool adds> struct Pair : Node {
    const Node *a, *b;
    __device__ Pair(const Node* a, const Node* b) : a(a), b(b) {}
    __device__ float value() const override { return adds ? a->value() + b->value() : a->value() * b->value(); }
};

__device__ long long halve(long long), triple(long long);
__device__ long long (*steps[2])(long long) = {halve, triple};
__device__ long long halve(long long n) { return n == 2 ? 1 : 1 + steps[n / 2 & 1](n / 2); }
__device__ long long triple(long long n) { return 1 + steps[(3 * n + 1) & 1](3 * n + 1); }

__device__ __noinline__ int squares(int n) {
    int* table = (int*)alloca(n * sizeof(int));
    for (int i = 0; i < n; i++) table[i] = i * i;
    return (n > 1 ? squares(n - 1) : 0) + table[fib(n) % n];
}

__device__ int fold(int* tile, int width) {
    if (width == 1) return tile[0];
    if (threadIdx.x < width / 2) tile[threadIdx.x] += tile[threadIdx.x + width / 2];
    __syncthreads();
    return fold(tile, width / 2) ^ width;
}

__device__ __noinline__ unsigned down(unsigned n) { return n ? down(n - 1) * down(0) % 1009 + n : 3; }

constexpr int THREADS = 8, CASES = 8, KEYS = 12;

__global__ void all(int* out, int* keys) {
    __shared__ int tile[THREADS];
    int t = threadIdx.x, first[4] = {t, 1, 2, 3};
    out += CASES * t, keys += KEYS * t, tile[t] = t * t;
    __syncthreads();
    for (int i = 0; i < KEYS; i++) keys[i] = (i + t) * 37 % 23;
    quicksort(keys, 0, KEYS - 1);
    Leaf x(t), two(2);
    Pair<true> sum(&x, &two);
    Pair<false> product(&sum, &sum);
    Pair<true> top(&product, t & 1 ? (Node*)&sum : &x);
    out[0] = fib(5 + t);
    out[1] = female(t);
    out[2] = keys[0] + 100 * keys[KEYS / 2] + 10000 * keys[KEYS - 1];
    out[3] = 64 * walk({1, 8.0}, first, t % 5).sum;
    out[4] = top.value();
    out[5] = steps[t & 1](t + 2 + (t == 7) * 2);
    out[6] = squares(t + 1);
    out[7] = fold(tile, THREADS);
}

__global__ void deep(int* out, int n) { *out += down(n); }

int main() {
    int *out, *keys, host[THREADS * CASES];
    cudaMalloc(&out, sizeof host), cudaMalloc(&keys, THREADS * KEYS * sizeof(int));
    all<<<1, THREADS>>>(out, keys);
    cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
    for (int i = 0; i < THREADS * CASES; i++) printf("%d%c", host[i], (i + 1) % CASES ? ' ' : '\n');
    cudaDeviceSetLimit(cudaLimitStackSize, 16384);
    deep<<<1, 1>>>(out, 300);
    cudaMemcpy(host, out, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d\n", host[0]);
    cudaFree(out), cudaFree(keys);
}
