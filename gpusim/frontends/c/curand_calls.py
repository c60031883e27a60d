"""The calls of cuRAND's host API."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...array_kinds import View
from ...device import LibraryCall
from ...device.random_generators import (
    DISTRIBUTIONS,
    SETTINGS,
    CurandError,
    RandomGenerator,
    poisson_histogram,
    sobol_table,
)
from .calls import CPointer, Failure, Handler, serves
from .host_view import Block
from .state import Runtime

ON_THE_HOST = "To fill an array of the host's, make the generator with curandCreateGeneratorHost."
ON_THE_DEVICE = "To fill an array on the device, make the generator with curandCreateGenerator."
# The three structs of curand_discrete.h that a kernel follows, one after another, without the fields for the host.
DISCRETE_DISTRIBUTION = struct.Struct("8x Q 8x d d i 4x" + "Q 8x I I 8x" + "Q 8x Q 16x")
SHIFT_OFFSET, HISTOGRAM_OFFSET = 48, 80
BY_HISTOGRAM, BY_GAUSSIAN = 5, 7  # of curandMethod_t
LEAST_GAUSSIAN_MEAN, MOST_MEAN = 2000, 400_000


def _serves(name: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        @serves(f"curand{name}")
        def with_its_status(runtime: Runtime, *arguments: Any) -> None:
            try:
                handler(runtime, *arguments)
            except CurandError as error:
                raise Failure(runtime.ffi.typeof("curandStatus_t").elements[error.status], error.reason) from None

        return handler

    return register


def _generator(runtime: Runtime, number: int) -> RandomGenerator:
    message = "This generator was never given to curandCreateGenerator, or has been destroyed."
    return runtime.behind(number, RandomGenerator, "CURAND_STATUS_NOT_INITIALIZED", message)


@_serves("CreateGenerator")
@_serves("CreateGeneratorHost")
def create(runtime: Runtime, out: CPointer, kind: int) -> None:
    out.set(runtime.new_handle(RandomGenerator(kind, is_for_the_host=runtime.call.name.endswith("Host"))))


@_serves("DestroyGenerator")
def destroy(runtime: Runtime, number: int) -> None:
    generator = _generator(runtime, number)
    del runtime.handles[number]
    if not generator.is_for_the_host:
        runtime.wait()  # it frees the generator's state


@_serves("SetStream")
def set_stream(runtime: Runtime, number: int, stream: int) -> None:
    runtime.find_stream(stream)
    _generator(runtime, number).stream = stream


@_serves("GenerateSeeds")
def prepare(runtime: Runtime, number: int) -> None:
    """It only does early what the first draw would do."""
    _generator(runtime, number)


def _set(setting: str, runtime: Runtime, number: int, value: int) -> None:
    _generator(runtime, number).set(setting, value)


def _generate(distribution: str, runtime: Runtime, number: int, address: int, count: int, *parameters: float) -> None:
    generator, dtype = _generator(runtime, number), np.dtype(DISTRIBUTIONS[distribution].dtype)
    size, memory = count * dtype.itemsize, runtime.memory
    if not size:
        return
    found = memory.bytes_at(address, size, "Its output")
    if generator.is_for_the_host:
        if not found:
            memory.check_host(address, size, "Its output", runtime.call.stack)
        elif not found[0].allocation.is_mapped:
            message = f"Its output must be the host's memory, but is {found[0]}. {ON_THE_DEVICE}"
            raise Failure("CURAND_STATUS_LAUNCH_FAILURE", message, "device-pointer")
        return memory.write_host(address, generator.draw(distribution, count, *parameters).view(np.uint8))
    if not found:
        cure = "Is there an & too many?" if memory.block_behind(address) else ON_THE_HOST
        message = f"Its output must be device memory, but is {'the memory of the host' if address else 'null'}. {cure}"
        raise Failure("CURAND_STATUS_LAUNCH_FAILURE", message, "host-pointer")
    if address % dtype.itemsize:
        message = f"Its output must start at a multiple of {dtype.itemsize} bytes, an element's size."
        raise Failure("CURAND_STATUS_LAUNCH_FAILURE", message, "argument")
    if runtime.is_doomed:
        return runtime.wait()
    (block, offset), options = found, runtime.in_stream(runtime.stream(generator.stream))
    target = View(runtime.device, block.allocation, block.allocation.data[offset:][:size].view(dtype))
    fill = generator.filling(target.contents, distribution, *parameters)
    runtime.device.call_library(LibraryCall(runtime.call.name, [], [target], fill, **options))


@_serves("CreatePoissonDistribution")
def create_poisson(runtime: Runtime, mean: float, out: CPointer) -> None:
    """For curand_discrete in a kernel. It is a DISCRETE_DISTRIBUTION, with the columns of its histogram after it."""
    if not 0 < mean <= MOST_MEAN:
        raise Failure("CURAND_STATUS_OUT_OF_RANGE", f"Its lambda must be above 0, and {MOST_MEAN:,} at most.")
    is_tabled = mean < LEAST_GAUSSIAN_MEAN
    first, thresholds, aliases = poisson_histogram(mean) if is_tabled else (0, np.empty(0), np.empty(0))
    size = DISCRETE_DISTRIBUTION.size
    block = runtime.memory.allocate("device", size + thresholds.nbytes + aliases.nbytes)
    start, method = block.allocation.address, BY_HISTOGRAM if is_tabled else BY_GAUSSIAN
    fields = start + SHIFT_OFFSET, mean**0.5, mean, method, start + HISTOGRAM_OFFSET, first, aliases.size
    head = DISCRETE_DISTRIBUTION.pack(*fields, start + size, start + size + thresholds.nbytes)
    block.allocation.data[: block.size] = np.frombuffer(head + thresholds.tobytes() + aliases.tobytes(), np.uint8)
    block.allocation.mark_written(0, block.size)
    runtime.handles[start] = block
    out.set(start)


@_serves("DestroyDistribution")
def destroy_distribution(runtime: Runtime, address: int) -> None:
    message = "This distribution was never given to curandCreatePoissonDistribution, or has been destroyed."
    block = runtime.behind(address, Block, "CURAND_STATUS_NOT_INITIALIZED", message)
    runtime.wait()
    runtime.memory.free(block)
    del runtime.handles[address]


def _table(name: str, bits: int, runtime: Runtime, out: CPointer, *which: int) -> None:
    out.set(runtime.process.lasting(sobol_table(name, bits, *which)))


for _setting in SETTINGS:
    _serves(f"Set{_setting}")(partial(_set, _setting))
for _distribution in DISTRIBUTIONS:
    _serves(f"Generate{_distribution}")(partial(_generate, _distribution))
for _name in ("DirectionVectors", "ScrambleConstants"):
    for _bits in (32, 64):
        _serves(f"Get{_name}{_bits}")(partial(_table, _name, _bits))
