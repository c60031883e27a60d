// build: -lcuda -lnvrtc
// The driver's API and NVRTC, used rightly. Calls that may fail are asked for their error's name.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

static const char* name_of(CUresult result) {
    const char* name;
    cuGetErrorName(result, &name);
    return name;
}
#define OK(call) do { if (int code = (call)) printf("line %d gave %d\n", __LINE__, code), exit(1); } while (0)
#define TRY(call) printf("%s: %s\n", #call, name_of(call))

const char* SOURCE = R"(#include "scale.h"
__device__ int calls = 5;
__constant__ float offset;
extern "C" __global__ void axpy(char sign, float* y, int n, double a) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = sign * a * y[i] * SCALE + offset;
    if (i == 0) calls++;
}
template <class T> __global__ void count(T* out) { out[threadIdx.x] = threadIdx.x; }
extern "C" __global__ void look_up(float* out, cudaTextureObject_t texture) {
    out[threadIdx.x] = tex2D<float>(texture, threadIdx.x + 0.5f, 1.5f);
}
)";
const char* CALLER = R"(
.version 6.0
.target sm_50
.address_size 64
.extern .func (.param .b32 result) twice(.param .b32 x);
  .visible .entry call_twice(.param .u64 out)  /* by hand */
  {
    .reg .b32 value; .reg .b64 at;
    .param .b32 given; .param .b32 taken;
    ld.param.u64 at, [out];
    mov.u32 value, %tid.x;  // each thread has its own
    mad.wide.u32 at, value, 4, at;
    st.param.b32 [given], value;
    call.uni (taken),
        twice, (given);
    ld.param.b32 value, [taken];
    st.global.u32 [at], value;
    ret;
  }
)";
const char* CALLEE = ".version 6.0\n.target sm_50\n.address_size 64\n"
                     ".visible .func (.param .b32 result) twice(.param .b32 x) {\n .reg .b32 r;\n"
                     " ld.param.b32 r, [x];\n add.s32 r, r, r;\n st.param.b32 [result], r;\n ret;\n}\n";

__global__ void add_one(int* values) { values[threadIdx.x]++; }

template <class T> void show(const char* title, CUdeviceptr array, int count = 4) {
    std::vector<T> values(count);
    OK(cuMemcpyDtoH(values.data(), array, count * sizeof(T)));
    printf("%s:", title);
    for (T value : values) printf(" %g", (double)value);
    puts("");
}

std::string compiled(const char* target, bool is_cubin, std::string* lowered) {
    nvrtcProgram program;
    const char *header = "#define SCALE 2\n", *header_name = "scale.h", *name;
    OK(nvrtcCreateProgram(&program, SOURCE, "axpy.cu", 1, &header, &header_name));
    OK(nvrtcAddNameExpression(program, "count<short>"));
    OK(nvrtcCompileProgram(program, 1, &target));
    OK(nvrtcGetLoweredName(program, "count<short>", &name));
    *lowered = name;
    size_t size;
    OK((is_cubin ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size));
    std::string image(size, 0);
    OK((is_cubin ? nvrtcGetCUBIN : nvrtcGetPTX)(program, &image[0]));
    OK(nvrtcDestroyProgram(&program));
    return image;
}

void launches(CUmodule module, CUdeviceptr array, CUstream stream) {
    CUfunction axpy;
    CUdeviceptr calls, offset;
    size_t size, at;
    OK(cuModuleGetFunction(&axpy, module, "axpy"));
    OK(cuModuleGetGlobal(&calls, &size, module, "calls"));
    OK(cuModuleGetGlobal(&offset, nullptr, module, "offset"));
    float half = 0.5f;
    OK(cuMemcpyHtoD(offset, &half, sizeof half));
    OK(cuMemsetD32(array, 0x3F800000, 64));
    struct { char sign; CUdeviceptr y; int n; double a; } all = {-1, array, 3, 1.5};
    void* each[] = {&all.sign, &all.y, &all.n, &all.a};
    size = sizeof all;
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &all, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(axpy, 1, 1, 1, 32, 1, 1, 0, stream, each, nullptr));
    OK(cuLaunchKernel(axpy, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, extra));
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, stream};
    OK(cuLaunchKernelEx(&config, axpy, each, nullptr));
    OK(cuLaunchCooperativeKernel(axpy, 1, 1, 1, 32, 1, 1, 0, stream, each));
    show<float>("four launches", array);

    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode fill, kernel;
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    OK(cuGraphCreate(&graph, 0));
    CUDA_MEMSET_NODE_PARAMS ones = {array, 0, 0x3F800000, 4, 64, 1};
    CUDA_KERNEL_NODE_PARAMS node = {axpy, 1, 1, 1, 32, 1, 1, 0, each};
    OK(cuGraphAddMemsetNode(&fill, graph, nullptr, 0, &ones, context));
    OK(cuGraphAddKernelNode(&kernel, graph, &fill, 1, &node));
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    show<float>("a graph", array);
    show<int>("calls", calls, 1);

    int threads, blocks;
    OK(cuFuncGetParamInfo(axpy, 3, &at, &size));
    OK(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, axpy, [](int n) { return (size_t)n * 64; }, 0, 0));
    printf("parameter at %zu of %zu; best %d x %d\n", at, size, blocks, threads);
    OK(cuFuncSetAttribute(axpy, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100000));
    OK(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, axpy));
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, axpy, 64, threads));
    printf("%d blocks of %d bytes\n", blocks, threads);
    TRY(cuLaunchKernel(axpy, 1, 1, 1, 2048, 1, 1, 0, stream, each, nullptr));
    TRY(cuModuleGetFunction(&axpy, module, "count"));
}

void textures(CUmodule module, CUdeviceptr out) {
    unsigned char texels[2][4] = {{0, 0, 0, 0}, {0, 51, 102, 255}};
    CUDA_ARRAY_DESCRIPTOR shape = {4, 2, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUDA_RESOURCE_DESC what = {CU_RESOURCE_TYPE_ARRAY};
    OK(cuArrayCreate(&what.res.array.hArray, &shape));
    CUDA_MEMCPY2D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = texels, copy.srcPitch = copy.WidthInBytes = 4;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = what.res.array.hArray, copy.Height = 2;
    OK(cuMemcpy2D(&copy));
    CUDA_TEXTURE_DESC how = {};
    CUtexObject texture;
    CUfunction look_up;
    OK(cuTexObjectCreate(&texture, &what, &how, nullptr));
    OK(cuModuleGetFunction(&look_up, module, "look_up"));
    void* arguments[] = {&out, &texture};
    OK(cuLaunchKernel(look_up, 1, 1, 1, 4, 1, 1, 0, nullptr, arguments, nullptr));
    show<float>("texels", out);
    OK(cuTexObjectDestroy(texture));
    OK(cuArrayDestroy(what.res.array.hArray));
}

void linker(CUdeviceptr out) {
    char log[500] = "";
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void*)sizeof log}, *cubin, *arguments[] = {&out};
    CUmodule module;
    CUlinkState link;
    CUfunction function;
    OK(cuLinkCreate(0, nullptr, nullptr, &link));
    for (const char* ptx : {CALLER, CALLEE})
        OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void*)ptx, strlen(ptx) + 1, "part", 0, nullptr, nullptr));
    OK(cuLinkComplete(link, &cubin, nullptr));
    OK(cuModuleLoadData(&module, cubin));
    OK(cuLinkDestroy(link));
    OK(cuModuleGetFunction(&function, module, "call_twice"));
    OK(cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, nullptr, arguments, nullptr));
    show<int>("linked", out);
    OK(cuModuleUnload(module));
    TRY(cuModuleLoadDataEx(&module, CALLER, 2, keys, values));
    printf("the log names it: %d\n", strstr(log, "twice") != nullptr);
    TRY(cuModuleLoad(&module, "missing.ptx"));
}

void memory(CUstream stream) {
    CUdeviceptr rows, start;
    size_t pitch, size;
    unsigned short* pinned;
    unsigned type;
    OK(cuMemAllocPitch(&rows, &pitch, 6, 2, 4));
    OK(cuMemAllocHost((void**)&pinned, 12));
    OK(cuMemsetD2D16Async(rows, pitch, 0x102, 3, 2, stream));
    OK(cuMemsetD8Async(rows + pitch, 0, 2, stream));
    CUDA_MEMCPY2D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = rows, copy.srcPitch = pitch, copy.Height = 2;
    copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = pinned, copy.dstPitch = copy.WidthInBytes = 6;
    OK(cuMemcpy2DAsync(&copy, stream));
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    OK(cuEventSynchronize(event));
    OK(cuMemGetAddressRange(&start, &size, rows + 9));
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pinned));
    printf("rows: %d %d %d; %d, %zu bytes, type %u\n", pinned[2], pinned[3], pinned[4], start == rows, size, type);
    TRY(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)&copy));
    TRY(cuMemAlloc(&start, 0));
    TRY(cuMemAlloc(&start, 1ull << 50));

    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&start, 64 * size, 0, 0, 0));
    for (int part = 0; part < 2; part++) {
        CUmemGenericAllocationHandle handle;
        OK(cuMemCreate(&handle, size, &properties, 0));
        OK(cuMemMap(start + part * size, size, 0, handle, 0));
        OK(cuMemRelease(handle));
        OK(cuMemSetAccess(start + part * size, size, &access, 1));
        OK(cuMemsetD32(start + part * size, 7 + part, size / 4));
    }
    add_one<<<1, 4>>>((int*)(start + size) - 2);
    show<int>("across two mappings", start + size - 8);
    OK(cuMemUnmap(start, 2 * size));
    OK(cuMemAddressFree(start, 64 * size));
}

void with_the_runtime() {
    CUcontext current, primary;
    CUfunction function;
    int* values;
    OK(cudaMalloc(&values, 16));
    OK(cuCtxGetCurrent(&current));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    printf("the runtime's context is the primary: %d\n", current == primary);
    PFN_cuMemsetD32_v3020 set;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemsetD32", (void**)&set, 12000, 0, &status));
    OK(set((CUdeviceptr)values, 40, 4));
    PFN_cuLaunchKernel_v4000 launch;
    OK(cudaGetDriverEntryPointByVersion("cuLaunchKernel", (void**)&launch, 12000, 0));
    OK(cudaGetFuncBySymbol(&function, (void*)add_one));
    void* arguments[] = {&values};
    OK(launch(function, 1, 1, 1, 3, 1, 1, 0, nullptr, arguments, nullptr));
    OK(((PFN_cuCtxSynchronize_v2000)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxSynchronize"))());
    show<int>("mixed", (CUdeviceptr)values);
    TRY(cuGetProcAddress("cuNothing", (void**)&set, 12000, 0, &status));
    printf("status %d\n", status);
    OK(cuMemFree((CUdeviceptr)values));
    OK(cuDevicePrimaryCtxRelease(0));
}

int main() {
    CUdevice device;
    CUcontext context;
    CUdeviceptr array;
    TRY(cuDeviceGet(&device, 0));
    OK(cuInit(0));
    OK(cuDeviceGet(&device, 0));
    TRY(cuMemAlloc(&array, 256));
#if CUDA_VERSION >= 13000
    OK(cuCtxCreate(&context, nullptr, 0, device));
#else
    OK(cuCtxCreate(&context, 0, device));
#endif
    std::thread([&] {
        TRY(cuCtxSynchronize());
        OK(cuCtxPushCurrent(context));
        OK(cuMemAlloc(&array, 256));
        OK(cuCtxPopCurrent(nullptr));
    }).join();
    int major, minor;
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    OK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    std::string lowered, card = "-arch=sm_" + std::to_string(10 * major + minor);
    CUmodule module;
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    OK(cuModuleLoadData(&module, compiled(card.c_str(), true, &lowered).data()));
    launches(module, array, stream);
    textures(module, array);

    CUlibrary library;
    CUkernel kernel;
    void* arguments[] = {&array};
    OK(cuLibraryLoadData(&library, compiled("-arch=compute_75", false, &lowered).data(), 0, 0, 0, 0, 0, 0));
    OK(cuLibraryGetKernel(&kernel, library, lowered.c_str()));
    OK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 4, 1, 1, 0, nullptr, arguments, nullptr));
    show<short>(lowered.c_str(), array);
    OK(cuLibraryUnload(library));
    linker(array);
    memory(stream);
    OK(cuCtxDestroy(context));  // with all that is still allocated in it
    with_the_runtime();
    for (CUresult result : {CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_NOT_FOUND}) {
        const char* words;
        OK(cuGetErrorString(result, &words));
        puts(words);
    }
}
