"""The calls of cuBLAS."""

import re
from functools import partial
from typing import Any

import numpy as np

from ...array_kinds import View
from ...device.blas import ROUTINES, Routine, Settings, checked_mode
from .calls import CPointer, Failure, serves
from .cublas_pointers import call_with_pointers
from .state import Runtime

STATUS_OF = {"host-pointer": "CUBLAS_STATUS_MAPPING_ERROR", "device-pointer": "CUBLAS_STATUS_MAPPING_ERROR"}


def _handle(runtime: Runtime, number: int) -> Settings:
    if not isinstance(handle := runtime.handles.get(number), Settings):
        message = "This handle was never given to cublasCreate, or has been destroyed."
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", message, "argument")
    return handle


@serves("cublasCreate_v2")
def create(runtime: Runtime, out: CPointer) -> None:
    if runtime.sticky:
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", "An earlier kernel failed.")
    out.set(runtime.new_handle(Settings()))


@serves("cublasDestroy_v2")
def destroy(runtime: Runtime, number: int) -> None:
    _handle(runtime, number)
    del runtime.handles[number]
    runtime.wait()


@serves("cublasGetVersion_v2")
def version(runtime: Runtime, number: int, out: CPointer) -> None:
    out.set(runtime.version * 10)


@serves("cublasSetStream_v2")
def set_stream(runtime: Runtime, number: int, stream: int) -> None:
    _handle(runtime, number).stream = runtime.stream(stream)


@serves("cublasGetStream_v2")
def get_stream(runtime: Runtime, number: int, out: CPointer) -> None:
    out.set(getattr(_handle(runtime, number).stream, "ptr", 0))


def _set_mode(mode: str, runtime: Runtime, number: int, value: int) -> None:
    handle = _handle(runtime, number)
    handle.modes[f"{mode}_mode"] = checked_mode(f"{mode}_mode", value)


def _get_mode(mode: str, runtime: Runtime, number: int, out: CPointer) -> None:
    out.set(_handle(runtime, number).modes.get(f"{mode}_mode", 0))


class _Pointees:
    """The program's, as call_with_pointers asks for it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._memory = runtime, runtime.memory
        self.must_wait = False

    def on_device(self, name: str, address: int, dtype: np.dtype) -> View:
        if not (found := self._memory.bytes_at(address, 0, name)):
            raise Failure("", f"{name} must point to device memory, but points to the host's.", "host-pointer")
        data = found[0].allocation.data[found[1] :]
        return View(
            self._runtime.device, found[0].allocation, data[: data.size // dtype.itemsize * dtype.itemsize].view(dtype)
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


def _call(routine: Routine, runtime: Runtime, *arguments: Any) -> None:
    if runtime.is_doomed:
        runtime.see(runtime.device.queues.wait())
        raise Failure("CUBLAS_STATUS_EXECUTION_FAILED", "An earlier kernel failed.")
    given, memory = dict(zip(routine.parameters, arguments, strict=True)), _Pointees(runtime)
    settings = _handle(runtime, given.pop("handle")) if "handle" in given else None
    if "stream" in given:
        given["stream"] = runtime.stream(given["stream"])
    try:
        call_with_pointers(runtime.device, routine, settings, given, memory, place=runtime.here(), is_synchronous=False)
    except Failure as failure:
        status = None if settings else STATUS_OF.get(failure.kind)
        raise Failure(status or "CUBLAS_STATUS_INVALID_VALUE", str(failure), failure.kind) from None
    if memory.must_wait or not (settings or "stream" in given):
        runtime.wait((settings.stream if settings else given.get("stream")) or runtime.device.queues.default)


for _mode in ("pointer", "atomics", "math"):
    for _way, _handler in (("Set", _set_mode), ("Get", _get_mode)):
        serves(f"cublas{_way}{_mode.title()}Mode", f"cublas{_way}{_mode.title()}Mode_v2")(partial(_handler, _mode))
for _routine in ROUTINES.values():
    _name = "cublas" + re.sub(r"(?:^|_)(.)", lambda start: start[1].upper(), _routine.name)
    serves(_name, f"{_name}_v2")(partial(_call, _routine))
