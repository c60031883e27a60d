"""The copies to, from and between CUDA arrays that count bytes. Each becomes a plain copy."""

from .array_calls import array_at, serves_arrays
from .memcpy import copy, copy_rows
from .state import Runtime


def _in_array(runtime: Runtime, handle: int, x: int, y: int, width: int, height: int) -> tuple[int, int]:
    """The address and the pitch."""
    return array_at(runtime, handle).corner(x, y, 0, (1, height, width))[:2]


@serves_arrays("cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync")
def copy_rows_to_array(runtime: Runtime, to: int, x: int, y: int, origin: int, pitch: int, *rest: int) -> None:
    """The rest, here and below, are as cudaMemcpy2D's: width, height, direction and stream."""
    copy_rows(runtime, *_in_array(runtime, to, x, y, *rest[:2]), origin, pitch, *rest)


@serves_arrays("cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync")
def copy_rows_from_array(runtime: Runtime, to: int, pitch: int, origin: int, x: int, y: int, *rest: int) -> None:
    copy_rows(runtime, to, pitch, *_in_array(runtime, origin, x, y, *rest[:2]), *rest)


@serves_arrays("cudaMemcpy2DArrayToArray")
def copy_rows_between_arrays(runtime: Runtime, to: int, x: int, y: int, *source_and_rest: int) -> None:
    copy_rows_from_array(runtime, *_in_array(runtime, to, x, y, *source_and_rest[3:5]), *source_and_rest)


@serves_arrays("cudaMemcpyToArray", "cudaMemcpyToArrayAsync")
def copy_to_array(runtime: Runtime, to: int, x: int, y: int, origin: int, size: int, *rest: int) -> None:
    copy(runtime, array_at(runtime, to).run_from(x, y, size), origin, size, *rest)


@serves_arrays("cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync")
def copy_from_array(runtime: Runtime, to: int, origin: int, x: int, y: int, size: int, *rest: int) -> None:
    copy(runtime, to, array_at(runtime, origin).run_from(x, y, size), size, *rest)


@serves_arrays("cudaMemcpyArrayToArray")
def copy_between_arrays(runtime: Runtime, to: int, x: int, y: int, *source_and_rest: int) -> None:
    copy_from_array(runtime, array_at(runtime, to).run_from(x, y, source_and_rest[3]), *source_and_rest)
