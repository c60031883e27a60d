"""The calls of cuBLAS, which go to the routines of gpulab.cublas."""

import re
from functools import partial
from typing import Any

import numpy as np

from gpulab import cublas
from gpulab.core import using

from ...views import SimArray
from .calls import Failure, Pointer, serves
from .state import Runtime

STATUS_OF = {"host-pointer": "CUBLAS_STATUS_MAPPING_ERROR", "device-pointer": "CUBLAS_STATUS_MAPPING_ERROR"}


def _handle(runtime: Runtime, number: int) -> cublas.Handle:
    if not isinstance(handle := runtime.handles.get(number), cublas.Handle):
        message = "This handle was never given to cublasCreate, or has been destroyed."
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", message, "argument")
    return handle


@serves("cublasCreate_v2")
def create(runtime: Runtime, out: Pointer) -> None:
    if runtime.sticky:
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", "An earlier kernel failed.")
    with using(runtime.card):
        out.set(runtime.new_handle(cublas.Handle()))


@serves("cublasDestroy_v2")
def destroy(runtime: Runtime, number: int) -> None:
    _handle(runtime, number)
    del runtime.handles[number]
    runtime.wait()


@serves("cublasGetVersion_v2")
def version(runtime: Runtime, number: int, out: Pointer) -> None:
    out.set(runtime.version * 10)


@serves("cublasSetStream_v2")
def set_stream(runtime: Runtime, number: int, stream: int) -> None:
    cublas.set_stream(_handle(runtime, number), runtime.stream(stream))


@serves("cublasGetStream_v2")
def get_stream(runtime: Runtime, number: int, out: Pointer) -> None:
    out.set(getattr(cublas.get_stream(_handle(runtime, number)), "ptr", 0))


def _set_mode(mode: str, runtime: Runtime, number: int, value: int) -> None:
    getattr(cublas, f"set_{mode}_mode")(_handle(runtime, number), value)


def _get_mode(mode: str, runtime: Runtime, number: int, out: Pointer) -> None:
    out.set(getattr(cublas, f"get_{mode}_mode")(_handle(runtime, number)))


class _Memory:
    """The program's, as cublas.call_with_pointers asks for it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._memory = runtime, runtime.memory
        self.must_wait = False

    def on_device(self, name: str, address: int, dtype: np.dtype) -> SimArray:
        if not (found := self._memory.bytes_at(address, 0, name)):
            raise Failure("", f"{name} must point to device memory, but points to the host's.", "host-pointer")
        data = found[0].allocation.data[found[1] :]
        return SimArray(
            self._runtime.card, found[0].allocation, data[: data.size // dtype.itemsize * dtype.itemsize].view(dtype)
        )

    def from_host(self, name: str, address: int, dtype: np.dtype, count: int) -> np.ndarray:
        if (block := self._memory.block_at(address)) and not block.allocation.is_mapped:
            raise Failure("", f"{name} must point to the host's memory, but points to {block}.", "device-pointer")
        if count and not block:
            self._memory.check_host(address, count * dtype.itemsize, name, self._runtime.call.stack)
        return self._memory.read_host(address, count * dtype.itemsize).view(dtype)

    def to_host(self, address: int, values: np.ndarray) -> None:
        self._memory.write_host(address, values.tobytes())
        self.must_wait = True


def _call(routine: str, runtime: Runtime, *arguments: Any) -> None:
    if runtime.is_doomed:
        runtime.see(runtime.card.queues.wait())
        raise Failure("CUBLAS_STATUS_EXECUTION_FAILED", "An earlier kernel failed.")
    values, memory, is_copy = list(arguments), _Memory(runtime), routine.startswith(("set_", "get_"))
    if not is_copy:
        values[0] = _handle(runtime, values[0])
    elif routine.endswith("_async"):
        values[-1] = runtime.stream(values[-1])
    with using(runtime.card):
        try:
            cublas.call_with_pointers(routine, values, memory)
        except Failure as failure:
            status = STATUS_OF.get(failure.kind) if is_copy else None
            raise Failure(status or "CUBLAS_STATUS_INVALID_VALUE", str(failure), failure.kind) from None
    if runtime.card.latest and (memory.must_wait or (is_copy and not routine.endswith("_async"))):
        runtime.wait(runtime.card.latest.stream)


for _mode in ("pointer", "atomics", "math"):
    for _way, _handler in (("Set", _set_mode), ("Get", _get_mode)):
        serves(f"cublas{_way}{_mode.title()}Mode", f"cublas{_way}{_mode.title()}Mode_v2")(partial(_handler, _mode))
for _routine in cublas.ROUTINE_NAMES:
    _name = "cublas" + re.sub(r"(?:^|_)(.)", lambda start: start[1].upper(), _routine)
    serves(_name, f"{_name}_v2")(partial(_call, _routine))
