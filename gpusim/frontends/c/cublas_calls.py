"""The calls of cuBLAS."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...array_kinds import View
from ...device import Place
from ...device.blas import ROUTINES, SCALARS, Call, CublasError, Routine, Settings, call_with_pointers, checked_mode
from ...device.blas.constants import GEMM_DEFAULT
from ...h100 import PROPERTIES
from .calls import CPointer, Failure, serves
from .memcpy import TO_DEVICE, TO_HOST, copy_rows
from .state import Runtime

STATUS_OF = {"host-pointer": "CUBLAS_STATUS_MAPPING_ERROR", "device-pointer": "CUBLAS_STATUS_MAPPING_ERROR"}
POINTER_BYTES = 8
# The other routines end in _v2, since their plain names belong to the legacy API of cublas.h.
BEYOND_BLAS = re.compile("_|hgemm|geam|dgmm|3m|rkx")


def _handle(runtime: Runtime, number: int) -> Settings:
    message = "This handle was never given to cublasCreate, or has been destroyed."
    return runtime.behind(number, Settings, "CUBLAS_STATUS_NOT_INITIALIZED", message)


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


def check_workspace(runtime: Runtime, address: int, size: int) -> None:
    """The simulator never uses one, but a card may use all of it."""
    if size and not runtime.memory.bytes_at(address, size, "The workspace"):
        message = f"The workspace of {size:,} bytes must be device memory. For none, pass a size of 0."
        raise Failure("CUBLAS_STATUS_INVALID_VALUE", message, "host-pointer")


@serves("cublasSetWorkspace_v2")
def set_workspace(runtime: Runtime, number: int, address: int, size: int) -> None:
    _handle(runtime, number)
    check_workspace(runtime, address, size)


@serves("cublasSetSmCountTarget")
def set_sm_count(runtime: Runtime, number: int, count: int) -> None:
    if not 0 <= count <= (most := PROPERTIES["multiProcessorCount"]):
        raise CublasError(f"The count is {count}, but must be from 0 to {most}.")
    _handle(runtime, number).modes["sm_count_target"] = count


@serves("cublasSetStream_v2")
def set_stream(runtime: Runtime, number: int, stream: int) -> None:
    _handle(runtime, number).stream = runtime.stream(stream)


@serves("cublasGetStream_v2")
def get_stream(runtime: Runtime, number: int, out: CPointer) -> None:
    out.set(getattr(_handle(runtime, number).stream, "ptr", 0))


def _set_mode(mode: str, runtime: Runtime, number: int, value: int) -> None:
    handle = _handle(runtime, number)
    handle.modes[mode] = checked_mode(mode, value)
    if mode == "pointer_mode":
        runtime.pointer_modes[number] = runtime.here()


def _get_mode(mode: str, runtime: Runtime, number: int, out: CPointer) -> None:
    out.set(_handle(runtime, number).modes.get(mode, 0))


class _Pointees:
    """The program's, as call_with_pointers asks for it."""

    def __init__(self, runtime: Runtime, mode_place: Place | None) -> None:
        self._runtime, self._memory, self._mode_place = runtime, runtime.memory, mode_place
        self.must_wait = False

    def on_device(self, name: str, address: int, dtype: np.dtype) -> View:
        if not (found := self._memory.bytes_at(address, 0, name)):
            message = f"{name} must point to device memory, but points to the host's."
            if name in SCALARS and self._mode_place:
                message = (
                    f"The handle is still in CUBLAS_POINTER_MODE_DEVICE, from {self._mode_place()}, and {name} points "
                    "to the host's memory. Call cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST) before this."
                )
            elif self._memory.block_behind(address):
                message += " Is there an & too many?"
            raise Failure("", message, "host-pointer")
        if dtype.kind != "V" and address % dtype.itemsize:
            raise Failure(
                "", f"{name} must start at a multiple of {dtype.itemsize} bytes, an element's size.", "argument"
            )
        data = found[0].allocation.data[found[1] :]
        return View(
            self._runtime.device, found[0].allocation, data[: data.size // dtype.itemsize * dtype.itemsize].view(dtype)
        )

    def from_host(self, name: str, address: int, dtype: np.dtype, count: int) -> np.ndarray:
        if (block := self._memory.block_at(address)) and not block.allocation.is_mapped:
            cure = " To keep it on the device, call cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE) first."
            if self._runtime.call.name.startswith("cublasLt"):
                cure = " To keep it on the device, set the descriptor's POINTER_MODE to CUBLASLT_POINTER_MODE_DEVICE."
            message = f"{name} must point to the host's memory, but points to {block}.{cure * (name in SCALARS)}"
            raise Failure("", message, "device-pointer")
        if count and not block:
            self._memory.check_host(address, count * dtype.itemsize, name, self._runtime.call.stack)
        return self._memory.read_host(address, count * dtype.itemsize).view(dtype)

    def to_host(self, address: int, values: np.ndarray) -> None:
        self._memory.write_host(address, values.tobytes())
        self.must_wait = True


def _is_pinned(runtime: Runtime, address: int) -> bool:
    block = runtime.memory.block_at(address)
    return bool(block.allocation.is_mapped if block else runtime.memory.registered_at(address))


def _queue_copy(runtime: Runtime, *arguments: int) -> None:
    """With pinned memory, an asynchronous copy does not wait. Its rows are columns, or a vector's elements."""
    *shape, itemsize, origin, step, to, to_step, stream = arguments
    width, height = shape if len(shape) == 2 else (1, shape[0])
    if min(width, height) < 0 or min(itemsize, step, to_step) < 1:
        raise Failure("CUBLAS_STATUS_INVALID_VALUE", "A size is negative, or a step is less than 1.", "argument")
    if step == to_step == width:
        step = to_step = width = width * height
        height = 1
    kind = TO_HOST if "Get" in runtime.call.name else TO_DEVICE
    copy_rows(runtime, to, to_step * itemsize, origin, step * itemsize, width * itemsize, height, kind, stream)


def refuse_if_doomed(runtime: Runtime) -> None:
    if runtime.is_doomed:
        runtime.see(runtime.device.queues.wait())
        raise Failure("CUBLAS_STATUS_EXECUTION_FAILED", "An earlier kernel failed.")


def _call(routine: Routine, runtime: Runtime, *arguments: Any) -> None:
    refuse_if_doomed(runtime)
    given = dict(zip(routine.parameters, arguments, strict=True))
    if "stream" in given and _is_pinned(
        runtime, next(given[n] for n, each in routine.operands.items() if each.on_host)
    ):
        return _queue_copy(runtime, *arguments)
    mode_place = runtime.pointer_modes.get(given.get("handle", 0))
    settings = _handle(runtime, given.pop("handle")) if "handle" in given else None
    if "stream" in given:
        given["stream"] = runtime.stream(given["stream"])
    run_routine(runtime, routine, settings, given, mode_place)


def run_routine(
    runtime: Runtime,
    routine: Routine,
    settings: Settings | None,
    given: dict[str, Any],
    mode_place: Place | None = None,
) -> None:
    """`mode_place` is where the handle's pointer mode was set."""
    memory = _Pointees(runtime, mode_place)
    try:
        options = {"place": runtime.here(), "is_synchronous": False}
        call_with_pointers(runtime.device.run_blas, routine, settings, given, memory, **options)
    except Failure as failure:
        status = None if settings else STATUS_OF.get(failure.kind)
        raise Failure(status or "CUBLAS_STATUS_INVALID_VALUE", str(failure), failure.kind, failure.cause) from None
    if memory.must_wait or not (settings or "stream" in given):
        runtime.wait((settings.stream if settings else given.get("stream")) or runtime.device.queues.default)


def _call_groups(routine: Routine, runtime: Runtime, handle: int, *arguments: Any) -> None:
    """Each group is a batch with sizes and factors of its own. The tables of matrices run on from one to the next."""
    *shared, groups, counts = arguments[:-1] if routine.name.endswith("_ex") else arguments
    given = dict(zip(routine.parameters[1:], shared, strict=False))
    fixed = {"compute_type": arguments[-1], "algo": GEMM_DEFAULT} if routine.name.endswith("_ex") else {}
    words = {name: value for name, value in given.items() if name not in routine.operands and "type" not in name}
    if groups < 0:
        raise CublasError(f"The number of groups is {groups}.")
    routine.rule(call := Call(**given | fixed, dtype=routine.dtype))
    factor_bytes = np.dtype(routine.operands["alpha"].dtype(call)).itemsize
    for group in range(groups):
        sizes = {name: _element(array, group) for name, array in (words | {"batch_size": counts}).items()}
        _call(routine, runtime, handle, *((given | sizes | fixed)[name] for name in routine.parameters[1:]))
        given |= {name: given[name] + factor_bytes for name in ("alpha", "beta")}
        given |= {name: given[name] + sizes["batch_size"] * POINTER_BYTES for name in "abc"}


def _element(array: CPointer, index: int) -> int:
    size = array.runtime.ffi.sizeof(array.ctype.item)
    return int.from_bytes(array.runtime.memory.read_host(array + index * size, size), "little", signed=True)


def _in_64_bits(routine: Routine) -> Routine:
    """Its sizes are wider, which matters only where it gives a position."""
    if not re.match("i.?am(ax|in)", routine.name):
        return routine
    position = routine.operands["result"]._replace(dtype=lambda call: np.int64)
    return replace(routine, operands=routine.operands | {"result": position})


def _in_camel_case(name: str) -> str:
    return re.sub(r"(?:^|_)(.)", lambda start: start[1].upper(), name)


for _mode in ("pointer_mode", "atomics_mode", "math_mode"):
    for _way, _handler in (("Set", _set_mode), ("Get", _get_mode)):
        _name = f"cublas{_way}{_in_camel_case(_mode)}"
        serves(_name, f"{_name}_v2")(partial(_handler, _mode))
serves("cublasGetSmCountTarget")(partial(_get_mode, "sm_count_target"))
for _routine in (routine for routine in ROUTINES.values() if "desc" not in routine.parameters):
    _name = f"cublas{_in_camel_case(_routine.name)}"
    _name += "" if BEYOND_BLAS.search(_routine.name) else "_v2"
    serves(_name)(partial(_call, _routine))
    serves(f"{_name}_64")(partial(_call, _in_64_bits(_routine)))
for _batched in ("sgemm_batched", "dgemm_batched", "gemm_batched_ex"):
    _name = f"cublas{_in_camel_case(_batched).replace('Batched', 'GroupedBatched')}"
    serves(_name, f"{_name}_64")(partial(_call_groups, ROUTINES[_batched]))
