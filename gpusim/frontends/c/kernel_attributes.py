"""The calls that ask about a kernel, and that set its attributes."""

from dataclasses import replace

from ...cost import assemble, room_for
from ...geometry import WARP, Geometry
from ...h100 import CARVEOUTS, PROPERTIES
from .calls import CPointer, Failure, check_flags, serves
from .launches import kernel_at
from .modules import BuiltKernel
from .settings import checked_cache_config, set_bank_width
from .state import Runtime

MAX_DYNAMIC_SHARED, CARVEOUT, FOR_CLUSTERS = 8, 9, range(11, 16)  # cudaFuncAttribute
PERCENT_SHARED = (100, 100, 0, 50)  # by cudaFuncCache


def _registers(runtime: Runtime, kernel: BuiltKernel) -> int:
    return assemble(kernel.program.ptx, kernel.program.entry, runtime.device.clock.card.capability).registers


def _usual_shared(kernel: BuiltKernel) -> int:
    """The dynamic shared memory that it may have without asking."""
    return int(PROPERTIES["sharedMemPerBlock"] - kernel.program.layout.bytes_in("shared"))


def _blocks_on_an_sm(runtime: Runtime, kernel: BuiltKernel, threads: int, dynamic: int) -> int:
    if threads > PROPERTIES["maxThreadsPerBlock"] or dynamic > max(_usual_shared(kernel), kernel.allowed_shared or 0):
        return 0
    card, shape = runtime.device.clock.card, Geometry((1, 1, 1), (threads, 1, 1), dynamic)
    shared, preference = kernel.program.shared_bytes(shape), kernel.cache_config or runtime.settings.get("cache", 0)
    percent = PERCENT_SHARED[preference] if kernel.carveout < 0 else kernel.carveout
    wanted = max(card.shared_bytes_per_sm * percent // 100, card.shared_bytes_taken(shared))
    card = replace(card, shared_bytes_per_sm=next(size for size in CARVEOUTS if size >= wanted))
    return room_for(card, shape, _registers(runtime, kernel), shared).blocks


@serves("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def occupancy(runtime: Runtime, out: CPointer, stub: int, threads: int, shared: int, flags: int = 0) -> None:
    check_flags(flags, 1)
    if threads < 1:
        raise Failure("cudaErrorInvalidValue", f"A block cannot have {threads} threads.")
    out.set(_blocks_on_an_sm(runtime, kernel_at(runtime, stub), threads, shared))


@serves("cudaFuncGetAttributes")
def describe(runtime: Runtime, out: CPointer, stub: int) -> None:
    kernel, card = kernel_at(runtime, stub), runtime.device.clock.card
    layout, sizes = kernel.program.layout, range(PROPERTIES["maxThreadsPerBlock"], 0, -WARP)
    fitting = next((size for size in sizes if _blocks_on_an_sm(runtime, kernel, size, 0)), 0)
    allowed = kernel.allowed_shared
    out.set(
        {
            "sharedSizeBytes": layout.bytes_in("shared"),
            "constSizeBytes": layout.bytes_in("const"),
            "localSizeBytes": sum(v.size or 0 for v in layout.variables if "local_depot" in v.name),
            "maxThreadsPerBlock": min(fitting, kernel.program.max_threads or fitting),
            "numRegs": _registers(runtime, kernel),
            "ptxVersion": kernel.module.target,
            "binaryVersion": 10 * card.capability[0] + card.capability[1],
            "maxDynamicSharedSizeBytes": _usual_shared(kernel) if allowed is None else allowed,
            "preferredShmemCarveout": kernel.carveout,
        }
    )


@serves("cudaFuncSetAttribute")
def set_attribute(runtime: Runtime, stub: int, attribute: int, value: int) -> None:
    kernel = kernel_at(runtime, stub)
    if attribute == MAX_DYNAMIC_SHARED:
        most = PROPERTIES["sharedMemPerBlockOptin"] - kernel.program.layout.bytes_in("shared")
        if not 0 <= value <= most:
            raise Failure(
                "cudaErrorInvalidValue", f"This kernel can have 0 to {most:,} bytes of dynamic shared memory."
            )
        kernel.allowed_shared = value
    elif attribute == CARVEOUT:
        if not -1 <= value <= 100:
            raise Failure("cudaErrorInvalidValue", "A carveout is a percentage, or -1 for the default.")
        kernel.carveout = value
    elif attribute not in FOR_CLUSTERS:
        raise Failure("cudaErrorInvalidValue", f"There is no attribute numbered {attribute} that can be set.")


@serves("cudaFuncSetCacheConfig")
def set_cache_config(runtime: Runtime, stub: int, config: int) -> None:
    kernel_at(runtime, stub).cache_config = checked_cache_config(config)


@serves("cudaFuncSetSharedMemConfig")
def set_own_bank_width(runtime: Runtime, stub: int, config: int) -> None:
    kernel_at(runtime, stub)
    set_bank_width(runtime, config)
