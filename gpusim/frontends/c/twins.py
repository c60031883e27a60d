"""Most of the driver's calls have a twin in the runtime, whose handler serves them, with the same findings."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .calls import NO_MEMORY, SERVED, TRANSLATIONS, Failure
from .state import Runtime

# These take the arguments of their twins. In a plain name, cuda stands for cu, and a version is left off.
PLAIN_TWINS = """
cuDriverGetVersion cuDeviceGetAttribute
cuDeviceCanAccessPeer cuProfilerStart cuProfilerStop cuDeviceGetPCIBusId cuDeviceGetByPCIBusId
cuMemGetInfo_v2 cuMemPrefetchAsync_v2 cuMemAdvise_v2
cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamDestroy cuStreamGetFlags cuStreamGetPriority cuStreamGetDevice
cuStreamGetId cuStreamQuery cuStreamSynchronize cuStreamWaitEvent cuStreamAddCallback cuStreamAttachMemAsync
cuStreamSetAttribute cuStreamGetAttribute cuStreamCopyAttributes cuLaunchHostFunc cuCtxResetPersistingL2Cache
cuEventDestroy_v2 cuEventDestroy cuEventQuery cuEventSynchronize
cuEventElapsedTime cuEventElapsedTime_v2
cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuDeviceSetMemPool cuMemPoolCreate cuMemPoolDestroy cuMemPoolTrimTo
cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolSetAccess cuMemPoolGetAccess
cuStreamBeginCapture_v2 cuStreamBeginCaptureToGraph cuStreamEndCapture cuStreamIsCapturing cuStreamGetCaptureInfo_v2
cuStreamGetCaptureInfo_v3 cuStreamUpdateCaptureDependencies cuStreamUpdateCaptureDependencies_v2
cuThreadExchangeStreamCaptureMode cuGraphCreate cuGraphClone cuGraphDestroy cuGraphDestroyNode cuGraphNodeFindInClone
cuGraphNodeGetType cuGraphGetNodes cuGraphGetRootNodes cuGraphGetEdges cuGraphGetEdges_v2 cuGraphDebugDotPrint
cuGraphNodeGetDependencies cuGraphNodeGetDependencies_v2 cuGraphAddDependencies cuGraphAddDependencies_v2
cuGraphNodeGetDependentNodes cuGraphNodeGetDependentNodes_v2 cuGraphRemoveDependencies cuGraphRemoveDependencies_v2
cuGraphInstantiateWithFlags cuGraphExecGetFlags cuGraphExecDestroy cuGraphUpload cuGraphLaunch cuGraphExecUpdate_v2
cuGraphNodeSetEnabled cuGraphNodeGetEnabled cuGraphAddEmptyNode cuGraphAddHostNode cuGraphHostNodeSetParams
cuGraphExecHostNodeSetParams cuGraphAddChildGraphNode cuGraphChildGraphNodeGetGraph cuGraphExecChildGraphNodeSetParams
cuGraphAddEventRecordNode cuGraphEventRecordNodeSetEvent cuGraphEventRecordNodeGetEvent cuGraphAddEventWaitNode
cuGraphEventWaitNodeSetEvent cuGraphEventWaitNodeGetEvent cuGraphExecEventRecordNodeSetEvent cuGraphAddMemAllocNode
cuGraphExecEventWaitNodeSetEvent cuGraphAddMemFreeNode cuGraphKernelNodeSetAttribute cuGraphKernelNodeGetAttribute
cuGraphMemsetNodeSetParams cuGraphMemsetNodeGetParams cuGraphHostNodeGetParams cuGraphMemFreeNodeGetParams
cuGraphMemAllocNodeGetParams cuDeviceGraphMemTrim cuDeviceGetGraphMemAttribute cuDeviceSetGraphMemAttribute
"""
TWINS = {name: re.sub(r"^cu|(_v\d)$", lambda found: "" if found[1] else "cuda", name) for name in PLAIN_TWINS.split()}
TWINS |= {
    "cuDeviceGetCount": "cudaGetDeviceCount",
    "cuCtxSetLimit": "cudaDeviceSetLimit",
    "cuCtxGetLimit": "cudaDeviceGetLimit",
    "cuCtxSetCacheConfig": "cudaDeviceSetCacheConfig",
    "cuCtxGetCacheConfig": "cudaDeviceGetCacheConfig",
    "cuCtxSetSharedMemConfig": "cudaDeviceSetSharedMemConfig",
    "cuCtxGetSharedMemConfig": "cudaDeviceGetSharedMemConfig",
    "cuCtxGetStreamPriorityRange": "cudaDeviceGetStreamPriorityRange",
    "cuMemAllocAsync": "cudaMallocAsync",
    "cuMemAllocFromPoolAsync": "cudaMallocFromPoolAsync",
    "cuMemAllocHost_v2": "cudaMallocHost",
    "cuMemHostAlloc": "cudaHostAlloc",
    "cuMemFree_v2": "cudaFree",
    "cuMemFreeAsync": "cudaFreeAsync",
    "cuMemFreeHost": "cudaFreeHost",
    "cuMemHostRegister_v2": "cudaHostRegister",
    "cuMemHostRegister": "cudaHostRegister",
    "cuMemHostUnregister": "cudaHostUnregister",
    "cuMemHostGetDevicePointer_v2": "cudaHostGetDevicePointer",
    "cuArrayDestroy": "cudaFreeArray",
    "cuMipmappedArrayDestroy": "cudaFreeMipmappedArray",
    "cuMipmappedArrayGetLevel": "cudaGetMipmappedArrayLevel",
    "cuTexObjectDestroy": "cudaDestroyTextureObject",
    "cuSurfObjectDestroy": "cudaDestroySurfaceObject",
    "cuTexObjectGetResourceDesc": "cudaGetTextureObjectResourceDesc",
    "cuTexObjectGetTextureDesc": "cudaGetTextureObjectTextureDesc",
    "cuSurfObjectGetResourceDesc": "cudaGetSurfaceObjectResourceDesc",
    "cuStreamCreate": "cudaStreamCreateWithFlags",
    "cuEventCreate": "cudaEventCreateWithFlags",
}
# For messages, with the twins themselves.
DRIVERS_WORDS = {twin: re.sub(r"_v\d$", "", name) for name, twin in TWINS.items()} | {
    "cudaMalloc": "cuMemAlloc",
    "cudaMallocManaged": "cuMemAllocManaged",
    "cudaMemset": "cuMemsetD8",
    "cudaFuncSetAttribute": "cuFuncSetAttribute",
    "cudaArraySurfaceLoadStore": "CUDA_ARRAY3D_SURFACE_LDST",
    "cudaEventDisableTiming": "CU_EVENT_DISABLE_TIMING",
    "cudaEventInterprocess": "CU_EVENT_INTERPROCESS",
    "cudaMemcpyHostToDevice": "from the host to the device",
    "cudaMemcpyDeviceToHost": "from the device to the host",
    "cudaMemcpyDeviceToDevice": "from the device to the device",
    "bytes, direction": "bytes",
}
RUNTIMES_WORD = re.compile(r"\b(cuda\w+|bytes, direction)\b")
OTHER_NUMBERS = {"cudaErrorInvalidDeviceFunction": "CUDA_ERROR_INVALID_HANDLE"}


class OurVariable(int):
    """Stands for a pointer to a variable of the program's, when a twin needs one that the program has not given."""

    value: Any

    def __new__(cls, value: Any = None) -> "OurVariable":
        variable = super().__new__(cls, 1)  # which is not null
        variable.value = value
        return variable

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


def struct_of(runtime: Runtime, kind: str, fields: dict[str, Any]) -> Any:
    """Its other fields are 0."""
    return runtime.ffi.new(f"{kind}*", fields)[0]


@contextmanager
def in_the_drivers_words(cause: Hashable = None) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        message = RUNTIMES_WORD.sub(lambda found: DRIVERS_WORDS.get(found[0], found[0]), str(failure))
        raise Failure(failure.error, message, failure.kind, cause or failure.cause) from None


def call_twin(twin: str, runtime: Runtime, *arguments: Any) -> int | None:
    """The handler sees the twin's name as that of the call."""
    call = runtime.call
    runtime.call = call._replace(name=twin + "_ptsz" * call.name.endswith(("_ptsz", "_ptds")))
    try:
        with in_the_drivers_words(NO_MEMORY if twin.startswith(("cudaMalloc", "cudaHostAlloc")) else None):
            return SERVED[twin](runtime, *arguments)
    finally:
        runtime.call = call


def answer_of(twin: str, runtime: Runtime, *arguments: Any) -> Any:
    """What a twin gives through its first argument."""
    call_twin(twin, runtime, out := OurVariable(), *arguments)
    return out.value


def _drivers_error(runtime: Runtime, failure: Failure) -> str:
    """The two share their numbers. Most that the driver lacks are kinds of invalid value."""
    same = runtime.ffi.typeof("CUresult").elements.get(runtime.code_of(failure.error), "CUDA_ERROR_INVALID_VALUE")
    return str(OTHER_NUMBERS.get(failure.error, same))


TRANSLATIONS["cu[A-Z]"] = _drivers_error
SERVED.update({name: partial(call_twin, twin) for name, twin in TWINS.items()})
