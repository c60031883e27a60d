"""cuBLASLt's descriptors. NVIDIA's library needs no card to keep their attributes, so it has the say on each one."""

import ctypes
from functools import cached_property, partial
from typing import Any

from ...device.blas import CublasError, Descriptor
from .calls import CPointer, serves
from .library_queries import nvidias
from .state import Runtime

# By the name of a kind in its functions: the enum of its attributes, and the start of their names.
KINDS = {
    "MatmulDesc": ("cublasLtMatmulDescAttributes_t", "CUBLASLT_MATMUL_DESC_"),
    "MatrixLayout": ("cublasLtMatrixLayoutAttribute_t", "CUBLASLT_MATRIX_LAYOUT_"),
    "MatmulPreference": ("cublasLtMatmulPreferenceAttributes_t", "CUBLASLT_MATMUL_PREF_"),
    "MatrixTransformDesc": ("cublasLtMatrixTransformDescAttributes_t", "CUBLASLT_MATRIX_TRANSFORM_DESC_"),
}
ALGORITHM = "MatmulAlgoConfig"  # it has attributes too, but programs copy it, so it stays in their memory
ENUMS = KINDS | {ALGORITHM: ("cublasLtMatmulAlgoConfigAttributes_t", "")}


class OpaqueStruct:
    def __init__(self, runtime: Runtime, kind: str, data: bytes) -> None:
        self._runtime, self.kind, self.data = runtime, kind, ctypes.create_string_buffer(data, len(data))
        self._names: dict[int, str] = runtime.ffi.typeof(ENUMS[kind][0]).elements

    def call(self, action: str, *arguments: Any) -> int:
        words = (ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments)
        return int(nvidias(self._runtime, f"cublasLt{self.kind}{action}")(self.data, *words))

    def get(self, attribute: int) -> bytes:
        if self.call("GetAttribute", attribute, None, 0, ctypes.byref(size := ctypes.c_size_t())):
            raise CublasError(f"{attribute} is not an attribute of a cublasLt{self.kind}_t.")
        self.call("GetAttribute", attribute, value := ctypes.create_string_buffer(size.value), size, None)
        return value.raw

    def check_size(self, attribute: int, size: int) -> None:
        if size != (needed := len(self.get(attribute))):
            name = self._names.get(attribute, "This attribute")
            raise CublasError(f"{name} takes {needed} bytes, not {size}. Give it a variable of the type that it has.")

    def set(self, attribute: int, value: bytes) -> None:
        vars(self).pop("attributes", None)
        if self.call("SetAttribute", attribute, value, len(value)):
            raise CublasError(f"{self._names.get(attribute, 'This attribute')} cannot be set to this value.")

    @cached_property
    def attributes(self) -> Descriptor:
        start = ENUMS[self.kind][1]
        values = {name.removeprefix(start).lower(): self.get(number) for number, name in self._names.items()}
        return Descriptor(**{name: int.from_bytes(value, "little", signed=True) for name, value in values.items()})


def found(runtime: Runtime, kind: str, handle: int, what: str = "This descriptor") -> OpaqueStruct:
    if kind == ALGORITHM:
        return OpaqueStruct(
            runtime, kind, bytes(runtime.memory.read_host(handle, runtime.ffi.sizeof("cublasLtMatmulAlgo_t")))
        )
    if not isinstance(struct := runtime.handles.get(handle), OpaqueStruct) or struct.kind != kind:
        message = f"{what} was never given to cublasLt{kind}Create, or has been destroyed."
        raise runtime.bad_handle("CUBLAS_STATUS_INVALID_VALUE", message, handle)
    return struct


def _initialised(kind: str, runtime: Runtime, *arguments: int) -> OpaqueStruct:
    struct = OpaqueStruct(runtime, kind, bytes(size := runtime.ffi.sizeof(f"cublasLt{kind}Opaque_t")))
    if struct.call("Init_internal", size, *arguments):
        raise CublasError("A type or a size is not valid.")
    return struct


def _create(kind: str, runtime: Runtime, out: CPointer, *arguments: int) -> None:
    out.set(runtime.new_handle(_initialised(kind, runtime, *arguments)))


def _initialise(kind: str, runtime: Runtime, address: int, size: int, *arguments: int) -> None:
    """The program has a variable for it, whose address is then its handle."""
    struct = _initialised(kind, runtime, *arguments)
    runtime.memory.write_host(address, struct.data.raw)
    runtime.handles[address] = struct


def _destroy(kind: str, runtime: Runtime, handle: int) -> None:
    if handle:
        found(runtime, kind, handle)
        del runtime.handles[handle]


def _set(kind: str, runtime: Runtime, handle: int, attribute: int, address: int, size: int) -> None:
    (struct := found(runtime, kind, handle)).check_size(attribute, size)
    if (block := runtime.memory.block_at(address)) and not block.allocation.is_mapped:
        raise CublasError(
            f"It reads the attribute's value from a variable of the host's, but is given the address of {block}. "
            "To set a pointer, pass the address of that pointer: is an & missing?"
        )
    struct.set(attribute, bytes(runtime.memory.read_host(address, size)))
    if kind == ALGORITHM:
        runtime.memory.write_host(handle, struct.data.raw)


def _get(kind: str, runtime: Runtime, handle: int, attribute: int, address: int, size: int, written: CPointer) -> None:
    value = (struct := found(runtime, kind, handle)).get(attribute)
    if size:
        struct.check_size(attribute, size)
        runtime.memory.write_host(address, value)
    if written or not size:
        written.set(len(value))


for _kind in KINDS:
    for _action, _handler in (("Create", _create), ("Init_internal", _initialise), ("Destroy", _destroy)):
        serves(f"cublasLt{_kind}{_action}")(partial(_handler, _kind))
for _kind in ENUMS:
    serves(f"cublasLt{_kind}SetAttribute")(partial(_set, _kind))
    serves(f"cublasLt{_kind}GetAttribute")(partial(_get, _kind))
