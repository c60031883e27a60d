// Kernels that mostly compute, and those whose threads go different ways.
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)

template <class Real, class Literal>
__device__ void logistic(float* a, int turns) {
    Real x = a[I];
    for (int turn = 0; turn < turns; turn++) x = Literal(3.7) * x * (Literal(1) - x);
    a[I] = x;
}
__global__ void logistic_floats(float* a, int turns) { logistic<float, float>(a, turns); }
__global__ void logistic_doubles(float* a, int turns) { logistic<double, double>(a, turns); }
__global__ void logistic_mixed(float* a, int turns) { logistic<float, double>(a, turns); }

__global__ void waves(const float* a, float* b, int terms) {
    float x = a[I], sum = 0;
    for (int k = 1; k <= terms; k++) sum += sinf(k * x) * expf(-0.1f * k * x);
    b[I] = sum;
}
__global__ void waves_fast(const float* a, float* b, int terms) {
    float x = a[I], sum = 0;
    for (int k = 1; k <= terms; k++) sum += __sinf(k * x) * __expf(-0.1f * k * x);
    b[I] = sum;
}
__global__ void waves_doubles(const float* a, float* b, int terms) {
    double x = a[I], sum = 0;
    for (int k = 1; k <= terms; k++) sum += sin(k * x) * exp(-0.1 * k * x);
    b[I] = sum;
}
template <class Real>
__device__ void newton(const float* a, float* b, int turns) {
    Real x = a[I] + 1, root = x;
    for (int turn = 0; turn < turns; turn++) root = (root + x / root) / 2 + sqrt(root) * Real(1e-3);
    b[I] = root;
}
__global__ void newton_floats(const float* a, float* b, int turns) { newton<float>(a, b, turns); }
__global__ void newton_doubles(const float* a, float* b, int turns) { newton<double>(a, b, turns); }

__global__ void hash(unsigned* out, int turns) {
    unsigned x = I;
    for (int turn = 0; turn < turns; turn++) x = (x ^ x >> 15) * 2654435761u + turn;
    out[I] = x;
}
__global__ void hash_modulo(unsigned* out, int turns, unsigned prime) {
    unsigned x = I;
    for (int turn = 0; turn < turns; turn++) x = (x * 48271u + turn) % prime;
    out[I] = x;
}
__global__ void hash_wide(unsigned* out, int turns, unsigned long long prime) {
    unsigned long long x = I;
    for (int turn = 0; turn < turns; turn++) x = (x * 6364136223846793005ull + turn) % prime;
    out[I] = x;
}
__global__ void darts(int* hits, int turns) {
    unsigned state = I * 2654435761u;
    int inside = 0;
    for (int turn = 0; turn < turns; turn++) {
        float x = (state = state * 1664525u + 1013904223u) * 0x1p-32f;
        float y = (state = state * 1664525u + 1013904223u) * 0x1p-32f;
        if (x * x + y * y < 1) inside++;
    }
    hits[I] = inside;
}

__device__ void pull(float4 own, float4 other, float3& force) {
    float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
    float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 1e-3f), strength = other.w * inverse * inverse * inverse;
    force.x += dx * strength, force.y += dy * strength, force.z += dz * strength;
}
__global__ void gravity(const float4* bodies, float* out, int n) {
    float3 force = {};
    for (int j = 0; j < n; j++) pull(bodies[I], bodies[j], force);
    out[I] = force.x + force.y + force.z;
}
__global__ void gravity_shared(const float4* bodies, float* out, int n) {
    __shared__ float4 tile[256];
    float4 own = bodies[I];
    float3 force = {};
    for (int start = 0; start < n; start += 256) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < 256; j++) pull(own, tile[j], force);
        __syncthreads();
    }
    out[I] = force.x + force.y + force.z;
}
__global__ void options(const float* price, const float* years, float* out) {
    float s = 50 + 20 * price[I], t = years[I] + 0.1f, spread = 0.3f * sqrtf(t);
    float d = (logf(s / 60) + 0.07f * t) / spread;
    out[I] = s * normcdff(d) - 60 * expf(-0.02f * t) * normcdff(d - spread);
}

template <class Real>
__device__ void escape(int* out, int n, int most) {
    Real cx = Real(3) * I / n - 2, cy = Real(3) * Y / n - Real(1.5), x = 0, y = 0;
    int turns = 0;
    for (; turns < most && x * x + y * y < 4; turns++) {
        Real next = x * x - y * y + cx;
        y = 2 * x * y + cy, x = next;
    }
    out[Y * n + I] = turns;
}
__global__ void mandelbrot(int* out, int n, int most) { escape<float>(out, n, most); }
__global__ void mandelbrot_doubles(int* out, int n, int most) { escape<double>(out, n, most); }
__global__ void collatz(int* out) {
    int steps = 0;
    for (unsigned long long x = I + 1; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
    out[I] = steps;
}
// Threads choose among four jobs by (I / group) % 4: with a group of 32, no warp divides.
__global__ void four_ways(float* a, int group, int turns) {
    float x = a[I];
    switch (I / group % 4) {
        case 0: for (int t = 0; t < turns; t++) x = x * 0.99f + 0.01f; break;
        case 1: for (int t = 0; t < turns; t++) x = x * x * 0.5f + 0.1f; break;
        case 2: for (int t = 0; t < turns; t++) x = fabsf(x - 0.3f) * 0.9f; break;
        default: for (int t = 0; t < turns; t++) x = fminf(x * 1.1f, 0.8f);
    }
    a[I] = x;
}
__global__ void given_turns(const int* turns, float* a) {
    float x = a[I];
    for (int t = 0; t < turns[I]; t++) x = x * x * 0.5f + 0.1f;
    a[I] = x;
}
__global__ void rare_work(const float* a, float* b, float limit) {
    float x = a[I];
    if (x < limit)
        for (int t = 0; t < 64; t++) x = __cosf(x) * 0.9f + 0.05f;
    b[I] = x;
}
__global__ void smaller_before(const float* a, int* out) {
    int count = 0;
    for (int j = 0; j < I; j++) count += a[j] < a[I];
    out[I] = count;
}
__global__ void sort_own(const float* a, float* out, int n) {
    float own[16];
    for (int j = 0; j < 16; j++) {
        float x = a[j * n + I];
        int place = j;
        for (; place > 0 && own[place - 1] > x; place--) own[place] = own[place - 1];
        own[place] = x;
    }
    out[I] = own[8];
}
__constant__ float TABLE[1024];
__global__ void look_up(float* out, int spread, int turns) {
    float sum = 0;
    for (int t = 0; t < turns; t++) sum += TABLE[(t + threadIdx.x % 32 * spread) % 1024];
    out[I] = sum;
}
__global__ void walk_banks(float* out, int stride, int turns) {
    __shared__ float s[2048];
    for (int i = threadIdx.x; i < 2048; i += blockDim.x) s[i] = i;
    __syncthreads();
    float sum = 0;
    for (int t = 0; t < turns; t++) sum += s[(threadIdx.x * stride + t) % 2048];
    out[I] = sum;
}
