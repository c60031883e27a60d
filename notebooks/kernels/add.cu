// out = a + b, 16 bytes at a time. The arrays start at multiples of 16 bytes, and have any size.
constexpr int THREADS = 256;

__global__ void add(const float* a, const float* b, float* out, size_t size)
{
    size_t i = 4 * (size_t(blockIdx.x) * THREADS + threadIdx.x);
    if (i + 4 <= size) {
        float4 p = reinterpret_cast<const float4&>(a[i]), q = reinterpret_cast<const float4&>(b[i]);
        reinterpret_cast<float4&>(out[i]) = {p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w};
    } else {
        for (; i < size; ++i) out[i] = a[i] + b[i];
    }
}
