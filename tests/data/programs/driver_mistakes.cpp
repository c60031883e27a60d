// Mistakes with the driver's API. The argument chooses a case. A mark names a case's one finding.
#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

const char* SOURCE = R"(
extern "C" __global__ void fill(int* out, int n) {
    if (threadIdx.x <= n) out[threadIdx.x] = 1;  // <- kernel out-of-bounds
}
__global__ void plain() {}
)";
const char* BFLOAT = R"(#include <cuda_bf16.h>
extern "C" __global__ void fill(int* out, int n) {
    if (threadIdx.x <= n) out[threadIdx.x] = __hadd(__int2bfloat16_rn(n - 30), __int2bfloat16_rn(out[threadIdx.x] - 6));
}
)";
const char* HEADER = ".version 7.0\n.target sm_80\n.address_size 64\n";
const char* RACE = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 n) {
    .reg .b64 at; .reg .b32 value;
    ld.param.u64 at, [out];
    mov.u32 value, %tid.x;
    st.global.u32 [at], value;  // <- ptx race
    ret;
})";

std::string compiled(const char* source, const char* option) {
    nvrtcProgram program;
    size_t size;
    nvrtcCreateProgram(&program, source, "fill.cu", 0, nullptr, nullptr);
    std::string headers = std::string("-I") + getenv("CUDA_HOME") + "/include";
    const char* options[] = {option, headers.c_str()};
    nvrtcCompileProgram(program, 2, options);  // <- syntax unchecked
    nvrtcGetCUBINSize(program, &size);
    std::string cubin(size, 0);
    nvrtcGetCUBIN(program, &cubin[0]);
    return cubin;
}

CUcontext new_context() {
    CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
    cuCtxCreate(&context, nullptr, 0, 0);
#else
    cuCtxCreate(&context, 0, 0);
#endif
    return context;
}

int main(int, char** argv) {
    auto is = [&](const char* name) { return !strcmp(argv[1], name); };
    CUdevice device;
    CUdeviceptr array = 0, reserved;
    CUmodule module;
    CUfunction fill;
    int host[32] = {}, n = is("kernel") ? 32 : 31;
    if (!is("no_init")) cuInit(0);
    cuDeviceGet(&device, 0);  // <- no_init unchecked
    CUcontext context = is("no_context") ? nullptr : new_context();
    cuMemAlloc(&array, sizeof host);  // <- no_context unchecked
    cuMemsetD32(array, 7, is("counts_bytes") ? sizeof host : 32);  // <- counts_bytes out-of-bounds
    if (is("no_init") || is("no_context")) return 0;
    if (is("syntax")) return compiled("__global__ void k() { x = 1; }", "-arch=sm_90").size();
    if (is("old_cubin")) cuModuleLoadData(&module, compiled(SOURCE, "-arch=sm_80").data());  // <- old_cubin unchecked
    if (is("bad_ptx")) cuModuleLoadData(&module, (std::string(HEADER) + "oops;").data());  // <- bad_ptx unchecked
    std::string image = is("ptx") ? RACE : compiled(is("bfloat") ? BFLOAT : SOURCE, "-arch=sm_90");
    if (is("kernel")) compiled("\n\n\n__global__ void another_of_the_same_name() {}", "-arch=sm_90");
    cuModuleLoadData(&module, image.data());
    if (is("mangled")) cuModuleGetFunction(&fill, module, "plain");  // <- mangled unchecked
    cuModuleGetFunction(&fill, module, "fill");

    void *arguments[] = {&array, &n}, *by_value[] = {(void*)array, &n};
    size_t size = 8;
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &array, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    if (is("by_value")) cuLaunchKernel(fill, 1, 1, 1, 32, 1, 1, 0, 0, by_value, 0);  // <- by_value device-pointer
    if (is("short_buffer")) cuLaunchKernel(fill, 1, 1, 1, 32, 1, 1, 0, 0, 0, extra);  // <- short_buffer argument
    if (is("unloaded")) cuModuleUnload(module);
    CUcontext other = is("other_context") ? new_context() : nullptr;
    if (other) cuLaunchKernel(fill, 1, 1, 1, 32, 1, 1, 0, 0, arguments, 0);  // <- other_context argument
    if (other) cuCtxDestroy(other);
    cuLaunchKernel(fill, 1, 1, 1, 64, 1, 1, 0, 0, arguments, 0);  // <- unloaded argument
    if (is("swapped")) cuMemcpyHtoD((CUdeviceptr)host, (void*)array, sizeof host);  // <- swapped direction
    cuMemcpyDtoH(host, array, sizeof host);
    for (int value : host) printf("%d ", value);

    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle memory;
    cuMemAddressReserve(&reserved, size = 2 << 20, 0, 0, 0);
    cuMemCreate(&memory, size, &properties, 0);
    cuMemMap(reserved, size, 0, memory, 0);
    if (is("no_access")) cuMemcpyHtoD(reserved, host, sizeof host);  // <- no_access out-of-bounds
    cuMemUnmap(reserved, size), cuMemRelease(memory), cuMemAddressFree(reserved, size);

    CUipcMemHandle shared;
    if (is("interprocess")) cuIpcGetMemHandle(&shared, array);  // <- interprocess unsupported
    cuCtxDestroy(context);
    if (is("ended")) new_context(), cuMemcpyDtoH(host, array, sizeof host);  // <- ended freed
}
