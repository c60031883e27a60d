// Arrays, their copies, and each kind of texture and surface. A line of values is summed up by a hash of its bits.
#include <cstdio>
#include <cstring>
#include <vector>
#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call)), cudaGetLastError()
enum Read { ONE, TWO, THREE, LAYER, CUBE, CUBES, GATHER, LEVEL, FETCH };
const int N = 256;
float ramp[4096];
unsigned seed = 1;
unsigned next() { return (seed = seed * 1664525u + 1013904223u) >> 8; }

template <Read how> __global__ void sample(cudaTextureObject_t t, float4* values)
{
    float4 &v = values[threadIdx.x], p = v;
    if (how == ONE) v = tex1D<float4>(t, p.x);
    if (how == TWO) v = tex2D<float4>(t, p.x, p.y);
    if (how == THREE) v = tex3D<float4>(t, p.x, p.y, p.z);
    if (how == LAYER) v = tex2DLayered<float4>(t, p.x, p.y, floorf(p.z));
    if (how == CUBE) v = texCubemap<float4>(t, p.x, p.y, p.z);
    if (how == CUBES) v = texCubemapLayered<float4>(t, p.x, p.y, p.z, threadIdx.x % 2);
    if (how == GATHER) v = tex2Dgather<float4>(t, p.x, p.y, 1);
    if (how == LEVEL) v = tex2DLod<float4>(t, p.x, p.y, p.z);
    if (how == FETCH) v = tex1Dfetch<float4>(t, floorf(p.x));
}
__global__ void from_a_table(const cudaTextureObject_t* t, int* out) { out[threadIdx.x] = tex1Dfetch<int>(t[threadIdx.x % 2], threadIdx.x); }
__global__ void reverse(cudaSurfaceObject_t from, cudaSurfaceObject_t to)
{
    int x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    short2 v = surf3Dread<short2>(from, 4 * x - 4, y, z, cudaBoundaryModeClamp);
    v.y += surf3Dread<short>(from, 2 * x, y - 1, z, cudaBoundaryModeZero);
    surf2DLayeredwrite(v, to, 4 * (4 - x), y, z, cudaBoundaryModeZero);
}

void show(const char* name, const void* data, size_t size)
{
    unsigned hash = 0;
    for (size_t i = 0; i < size; ++i) hash = hash * 31 + ((const unsigned char*)data)[i];
    printf("%s: %08x\n", name, hash);
}
void copy(cudaArray_t array, void* host, cudaMemcpyKind kind)
{
    cudaChannelFormatDesc f;
    cudaExtent e;
    cudaArrayGetInfo(&f, &e, nullptr, array);
    cudaMemcpy3DParms c = {};
    c.extent = make_cudaExtent(e.width, e.height + !e.height, e.depth + !e.depth);
    (kind == cudaMemcpyHostToDevice ? c.dstArray : c.srcArray) = array;
    (c.dstArray ? c.srcPtr : c.dstPtr) = make_cudaPitchedPtr(host, e.width * (f.x + f.y + f.z + f.w) / 8, 0, c.extent.height);
    c.kind = kind;
    cudaMemcpy3D(&c);
}
std::vector<cudaArray_t> arrays;
cudaResourceDesc over(cudaChannelFormatDesc f, int width, int height, int depth, int flags = 0, void* data = ramp)
{
    cudaResourceDesc what = {};
    cudaMalloc3DArray(&what.res.array.array, &f, make_cudaExtent(width, height, depth), flags);
    arrays.push_back(what.res.array.array);
    copy(arrays.back(), data, cudaMemcpyHostToDevice);
    return what;
}
cudaTextureDesc settings(int address, int filter, int normalized, int read = 0)
{
    cudaTextureDesc how = {};
    for (auto& mode : how.addressMode) mode = cudaTextureAddressMode(address);
    how.filterMode = how.mipmapFilterMode = cudaTextureFilterMode(filter);
    how.readMode = cudaTextureReadMode(read);
    how.normalizedCoords = normalized;
    how.borderColor[0] = 0.5f, how.borderColor[1] = 0.25f, how.maxMipmapLevelClamp = 9;
    return how;
}
template <Read read> void run(const char* name, cudaResourceDesc what, cudaTextureDesc how, float low, float high)
{
    float values[4 * N], *d;
    for (float& x : values) x = low + (high - low) * (next() % 4096) / 4096;
    cudaTextureObject_t t;
    cudaCreateTextureObject(&t, &what, &how, nullptr);
    cudaMalloc(&d, sizeof values);
    cudaMemcpy(d, values, sizeof values, cudaMemcpyHostToDevice);
    sample<read><<<1, N>>>(t, (float4*)d);
    cudaMemcpy(values, d, sizeof values, cudaMemcpyDeviceToHost);
    show(name, values, sizeof values);
    cudaDestroyTextureObject(t);
    cudaFree(d);
}

int main()
{
    unsigned char noise[4096];
    for (auto& x : noise) x = next();
    for (auto& x : ramp) x = next() % 1000;
    auto f2 = cudaCreateChannelDesc<float2>(), f4 = cudaCreateChannelDesc<float4>();
    const char* modes[] = {"wrap", "clamp", "mirror", "border"};
    for (int mode = 0; mode < 4; ++mode)
        for (int filter = 0; filter < 2; ++filter) run<TWO>(modes[mode], over(f4, 7, 5, 0), settings(mode, filter, 1), -2, 2);
    run<ONE>("1D", over(f2, 9, 0, 0), settings(0, 1, 0), -2, 14);
    run<ONE>("one row", over(f2, 9, 1, 0), settings(1, 1, 0), -2, 14);
    run<THREE>("3D", over(f4, 5, 6, 7), settings(3, 1, 0), -1, 7);
    run<LAYER>("layers", over(f2, 5, 6, 3, cudaArrayLayered), settings(1, 1, 0), -2, 6);
    run<CUBE>("cubemap", over(f2, 4, 4, 6, cudaArrayCubemap), settings(1, 0, 1), -1, 1);
    run<CUBES>("cubemaps", over(f2, 4, 4, 12, cudaArrayCubemap | cudaArrayLayered), settings(1, 0, 1), -1, 1);
    run<GATHER>("gather", over(f2, 6, 6, 0, cudaArrayTextureGather), settings(1, 0, 0), -1, 7);
    run<TWO>("half", over(cudaCreateChannelDescHalf2(), 6, 6, 0), settings(1, 0, 0), -1, 7);
    run<CUBE>("smooth cubemap", over(f2, 4, 4, 6, cudaArrayCubemap), settings(1, 1, 1), -1, 1);
    for (int filter = 0; filter < 2; ++filter) {
        run<TWO>("uchar4", over(cudaCreateChannelDesc<uchar4>(), 6, 6, 0, 0, noise), settings(1, filter, 0, 1), -1, 7);
        run<TWO>("short2", over(cudaCreateChannelDesc<short2>(), 6, 6, 0, 0, noise), settings(1, filter, 0, 1), -1, 7);
    }

    cudaResourceDesc what = {cudaResourceTypeMipmappedArray};
    cudaMallocMipmappedArray(&what.res.mipmap.mipmap, &f2, make_cudaExtent(8, 4, 0), 4);
    for (int level = 0; level < 4; ++level) {
        cudaArray_t array;
        cudaGetMipmappedArrayLevel(&array, what.res.mipmap.mipmap, level);
        copy(array, ramp + 100 * level, cudaMemcpyHostToDevice);
    }
    run<LEVEL>("mipmap", what, settings(0, 0, 1), 0, 4);
    run<LEVEL>("trilinear", what, settings(0, 1, 1), 0, 4);
    cudaFreeMipmappedArray(what.res.mipmap.mipmap);

    char* memory;
    cudaMalloc(&memory, 4096);
    cudaMemcpy(memory, ramp, 4096, cudaMemcpyHostToDevice);
    what.resType = cudaResourceTypePitch2D;
    what.res.pitch2D = {memory + 512, f2, 5, 6, 96};
    run<TWO>("pitched", what, settings(1, 1, 0), -1, 7);
    what.resType = cudaResourceTypeLinear;
    what.res.linear = {memory, f4, 160};
    run<FETCH>("linear", what, settings(1, 0, 0), -3, 13);

    cudaTextureObject_t table[2];
    auto how = settings(1, 0, 0);
    cudaMemcpy(memory, noise, 512, cudaMemcpyHostToDevice);
    for (int i = 0; i < 2; ++i) {
        what.res.linear.desc = i ? cudaCreateChannelDesc<signed char>() : cudaCreateChannelDesc<short>();
        cudaCreateTextureObject(&table[i], &what, &how, nullptr);
    }
    cudaMemcpy(memory + 1024, table, sizeof table, cudaMemcpyHostToDevice);
    from_a_table<<<1, 64>>>((cudaTextureObject_t*)(memory + 1024), (int*)(memory + 2048));
    int got[64];
    cudaMemcpy(got, memory + 2048, sizeof got, cudaMemcpyDeviceToHost);
    show("table", got, sizeof got);
    SHOW(cudaGetTextureObjectResourceDesc(&what, table[0]));
    SHOW(cudaGetTextureObjectTextureDesc(&how, table[0]));
    printf("%d bits, %zu bytes\n", what.res.linear.desc.x, what.res.linear.sizeInBytes);

    cudaSurfaceObject_t surfaces[2];
    for (int i = 0; i < 2; ++i) {
        what = over(cudaCreateChannelDesc<short2>(), 4, 4, 4, cudaArraySurfaceLoadStore | i * cudaArrayLayered, noise);
        cudaCreateSurfaceObject(&surfaces[i], &what);
    }
    reverse<<<1, dim3(6, 5, 4)>>>(surfaces[0], surfaces[1]);
    copy(arrays.back(), got, cudaMemcpyDeviceToHost);
    show("surfaces", got, sizeof got);

    cudaArray_t a = over(cudaCreateChannelDesc<int>(), 8, 8, 0).res.array.array, b = over(f2, 8, 8, 0).res.array.array;
    SHOW(cudaMemcpy2DToArrayAsync(a, 4, 1, memory, 64, 16, 3, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy2DArrayToArray(a, 8, 5, b, 16, 2, 24, 2));
    SHOW(cudaMemcpy2DFromArray(got, 32, a, 0, 0, 32, 8, cudaMemcpyDeviceToHost));
    show("copies", got, sizeof got);
    SHOW(cudaMemcpy2DToArray(a, 0, 0, noise, 0, 32, 1, cudaMemcpyHostToDevice));
    SHOW(cudaMemcpy2D(memory, 0, noise, 0, 32, 1, cudaMemcpyHostToDevice));
    for (auto array : arrays) cudaFreeArray(array);
    SHOW(cudaFree(memory));
}
