"""What a device has, and whether this machine has a GPU."""

from dataclasses import dataclass
from functools import cache

from gpusim.h100 import SHARED_BYTES_OPT_IN
from gpusim.limits import SHARED_BYTES_PER_BLOCK, THREADS_PER_BLOCK


@dataclass(frozen=True, repr=False)
class DeviceProperties:
    """What the simulator lacks, because it is not hardware, is None."""

    name: str
    is_gpu: bool
    threads_per_block: int = THREADS_PER_BLOCK
    shared_bytes_per_block: int = SHARED_BYTES_PER_BLOCK
    registers_per_block: int | None = None
    compute_capability: tuple[int, int] | None = None
    memory_bytes: int | None = None
    l2_bytes: int | None = None
    sm_count: int | None = None
    threads_per_sm: int | None = None
    warps_per_sm: int | None = None
    shared_bytes_opt_in: int = SHARED_BYTES_OPT_IN  # what `allow_shared` can give a block

    def __repr__(self) -> str:
        if self.is_gpu:
            return f"Running on a GPU: {self.name}."
        return "Running on the simulator. Kernels run for real, slowly; %%gpu cells show recordings from a GPU."


SIMULATED_DEVICE = DeviceProperties("simulator", is_gpu=False)


@cache
def find_gpu() -> tuple[DeviceProperties | None, str | None]:
    """The usable card; or why the one that is there cannot be used; or neither, with no driver."""
    from cuda.bindings import driver, nvrtc

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return None, None
    if status != driver.CUresult.CUDA_SUCCESS:
        return None, f"the NVIDIA driver reports {status.name}"
    try:
        supported, compiler = driver.cuDriverGetVersion()[1] // 1000, nvrtc.nvrtcVersion()[1]
        if supported < compiler:
            return None, f"the driver supports CUDA {supported}, but the packages are for CUDA {compiler}"
        import cupy

        card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
        name = card["name"].decode()
        if 10 * card["major"] + card["minor"] not in nvrtc.nvrtcGetSupportedArchs()[1]:
            return None, f"CUDA {compiler} cannot compile for the {name}"
        cupy.zeros(1).get()
    except Exception as error:  # whatever is broken, the course goes on without the GPU
        return (None, f"the GPU cannot be used ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})")
    gpu = DeviceProperties(
        name,
        is_gpu=True,
        threads_per_block=card["maxThreadsPerBlock"],
        shared_bytes_per_block=card["sharedMemPerBlock"],
        registers_per_block=card["regsPerBlock"],
        compute_capability=(card["major"], card["minor"]),
        memory_bytes=card["totalGlobalMem"],
        l2_bytes=card["l2CacheSize"],
        sm_count=card["multiProcessorCount"],
        threads_per_sm=card["maxThreadsPerMultiProcessor"],
        warps_per_sm=card["maxThreadsPerMultiProcessor"] // card["warpSize"],
        shared_bytes_opt_in=max(card["sharedMemPerBlockOptin"], card["sharedMemPerBlock"]),
    )
    return gpu, None
