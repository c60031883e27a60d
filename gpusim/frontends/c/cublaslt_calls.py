"""The calls of cuBLASLt."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...device.blas import (
    NOT_SUPPORTED,
    ROUTINES,
    Call,
    CublasError,
    Descriptor,
    Settings,
    check_workspace_size,
    described_product,
    matmul_arguments,
    workspace_needed,
)
from ...device.blas.constants import POINTER_MODE_DEVICE
from .calls import CannotServe, CPointer, Failure, serves
from .cublas_calls import check_workspace, refuse_if_doomed, run_routine
from .lt_descriptors import found
from .state import Runtime

# There is one algorithm for each type of input. Its last word tells it from a variable that was never filled in.
ALGORITHM_ID, MARK = 0, 0x67707573696D
WORKSPACE_ALIGNMENT = 256
NO_ALGORITHM = (
    "Its algorithm was never filled in. Check the status of cublasLtMatmulAlgoGetHeuristic and the number of results "
    "that it found, or pass NULL."
)
# By the end of a capability's name, its value. The others are 0, and its lists of tiles and stages are empty.
CAPABILITIES = {"BYTES": 1, "STRIDED_BATCH_SUPPORT": 1, "RESULT_SUPPORT": 1, "MODE_MASK": 3, "EPILOGUE_MASK": 1023}
# By the end of an attribute's name, the feature that any value but 0 asks for.
LACKING = {
    "plane_offset": "planar complex matrices",
    "batch_mode": "batches by arrays of pointers",
    "scale_mode": "scales for blocks or rows",
}


class LtHandle:
    """It holds nothing that matters here."""


def _check_handle(runtime: Runtime, number: int) -> None:
    """One of cuBLAS's will do too."""
    if not isinstance(runtime.handles.get(number), LtHandle | Settings):
        message = "This handle was never given to cublasLtCreate, or has been destroyed."
        raise runtime.bad_handle("CUBLAS_STATUS_NOT_INITIALIZED", message, number)


@serves("cublasLtCreate")
def create(runtime: Runtime, out: CPointer) -> None:
    if runtime.sticky:
        raise Failure("CUBLAS_STATUS_NOT_INITIALIZED", "An earlier kernel failed.")
    out.set(runtime.new_handle(LtHandle()))


@serves("cublasLtDestroy")
def destroy(runtime: Runtime, number: int) -> None:
    _check_handle(runtime, number)
    del runtime.handles[number]


def _descriptors(runtime: Runtime, kind: str, operation: int, **layouts: int) -> dict[str, Descriptor]:
    described = {"desc": found(runtime, kind, operation, "The operation's descriptor").attributes}
    for name, handle in layouts.items():
        described[f"{name}desc"] = found(runtime, "MatrixLayout", handle, f"The layout of {name.upper()}").attributes
    for name in (name for each in described.values() for name, value in vars(each).items() if value):
        if feature := next((feature for end, feature in LACKING.items() if name.endswith(end)), None):
            raise CannotServe(f"The simulator's cuBLASLt has no {feature}, which {name.upper()} asks for.")
    return described


def _of_a_product(runtime: Runtime, handle: int, operation: int, *layouts: int) -> dict[str, Descriptor]:
    _check_handle(runtime, handle)
    a, b, c, d = layouts
    return _descriptors(runtime, "MatmulDesc", operation, a=a, b=b, c=c or d, d=d)


@contextmanager
def _as_a_question() -> Iterator[None]:
    """A program may try whether a card takes a product, so a refusal is a fault only if it goes unheeded."""
    try:
        yield
    except CublasError as error:
        if error.status != NOT_SUPPORTED:
            raise
        raise Failure(error.status, error.reason) from None


def _algorithm(input_type: int) -> dict[str, Any]:
    return {"data": [0] * 6 + [input_type, MARK]}


def _check_algorithm(algorithm: CPointer, input_type: int | None = None) -> None:
    *_, its_type, mark = algorithm.get().data
    if mark != MARK:
        raise CublasError(NO_ALGORITHM, NOT_SUPPORTED)
    if input_type not in (None, its_type):
        raise Failure(NOT_SUPPORTED, "Its algorithm was chosen for matrices of another type.")


def _result(product: Call, algorithm: dict[str, Any]) -> dict[str, Any]:
    return {"algo": algorithm, "workspaceSize": workspace_needed(product), "wavesCount": 1.0}


@serves("cublasLtMatmulAlgoGetHeuristic")
def search(runtime: Runtime, *arguments: Any) -> None:
    *described, preference, wanted, results, count = arguments
    product = Call(**_of_a_product(runtime, *described))
    preferred = found(runtime, "MatmulPreference", preference, "The preference").attributes
    if wanted < 1:
        raise CublasError(f"It is asked for {wanted} algorithms.")
    count.set(0)
    with _as_a_question():
        described_product(product)
        check_workspace_size(product, preferred.max_workspace_bytes % 2**64)
    results.set(_result(product, _algorithm(product.atype)))
    count.set(1)


@serves("cublasLtMatmulAlgoGetIds")
def list_algorithms(runtime: Runtime, handle: int, *arguments: Any) -> None:
    *_, wanted, ids, count = arguments
    _check_handle(runtime, handle)
    if wanted < 1:
        raise CublasError(f"It is asked for {wanted} algorithms.")
    ids.set(ALGORITHM_ID)
    count.set(1)


@serves("cublasLtMatmulAlgoInit")
def choose_algorithm(runtime: Runtime, handle: int, *arguments: Any) -> None:
    """Whatever its id, the simulator computes the product in the same way."""
    _check_handle(runtime, handle)
    _, _, input_type, *_, out = arguments
    out.set(_algorithm(input_type))


@serves("cublasLtMatmulAlgoCheck")
def try_algorithm(runtime: Runtime, *arguments: Any) -> None:
    *described, algorithm, result = arguments
    with _as_a_question():
        described_product(product := Call(**_of_a_product(runtime, *described)))
    _check_algorithm(algorithm, product.atype)
    result.set(_result(product, {"data": list(algorithm.get().data)}))


@serves("cublasLtMatmulAlgoCapGetAttribute")
def capability(runtime: Runtime, algorithm: CPointer, which: int, address: int, size: int, written: CPointer) -> None:
    _check_algorithm(algorithm)
    if not (name := runtime.ffi.typeof("cublasLtMatmulAlgoCapAttributes_t").elements.get(which)):
        raise CublasError(f"{which} is not a capability of an algorithm.")
    value = next((value for end, value in CAPABILITIES.items() if name.endswith(end)), 0)
    data = b"" if name.endswith("IDS") else value.to_bytes(8 if name.endswith("FLAGS") else 4, "little")
    if 0 < size < len(data):
        raise CublasError(f"{name} takes {len(data)} bytes, not {size}.")
    runtime.memory.write_host(address, data[:size])
    if written:
        written.set(len(data))


def _run(runtime: Runtime, name: str, given: dict[str, Any], stream: int) -> None:
    refuse_if_doomed(runtime)
    settings = Settings(
        runtime.stream(stream), {"pointer_mode": int(given["desc"].pointer_mode == POINTER_MODE_DEVICE)}
    )
    run_routine(runtime, ROUTINES[name], settings, given)


@serves("cublasLtMatmul")
def matmul(runtime: Runtime, handle: int, operation: int, alpha: int, *arguments: Any) -> None:
    a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace, workspace_bytes, stream = arguments
    descriptors = _of_a_product(runtime, handle, operation, a_layout, b_layout, c_layout, d_layout)
    with _as_a_question():
        given = matmul_arguments(descriptors, workspace_bytes, alpha=alpha, beta=beta, a=a, b=b, c=c, d=d)
    if algorithm:
        _check_algorithm(algorithm, descriptors["adesc"].type)
    check_workspace(runtime, workspace, workspace_bytes)
    if workspace_bytes and workspace % WORKSPACE_ALIGNMENT:
        raise CublasError(f"The workspace must start at a multiple of {WORKSPACE_ALIGNMENT} bytes.")
    _run(runtime, "lt_matmul", given, stream)


@serves("cublasLtMatrixTransform")
def transform(runtime: Runtime, handle: int, operation: int, alpha: int, *arguments: Any) -> None:
    a, a_layout, beta, b, b_layout, c, c_layout, stream = arguments
    _check_handle(runtime, handle)
    inputs = {name: layout for name, layout in (("a", a_layout), ("b", b_layout)) if layout}
    given = {"alpha": alpha, "a": a, "adesc": None, "beta": beta, "b": b, "bdesc": None, "c": c}
    given |= _descriptors(runtime, "MatrixTransformDesc", operation, **inputs, c=c_layout)
    _run(runtime, "lt_matrix_transform", given, stream)
