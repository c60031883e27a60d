"""The driver's calls for the nodes of graphs that it describes in its own way. The others are plain twins."""

from functools import partial
from typing import Any

from .calls import CPointer, as_python, serves
from .driver_launches import extents, table_of_arguments
from .driver_memory import as_the_runtimes_copy
from .loading import function_at
from .state import Runtime
from .twins import OurVariable, call_twin, struct_of


def _with_a_kernel(twin: str, runtime: Runtime, *arguments: Any) -> None:
    c, cast = arguments[-1].get(), partial(runtime.ffi.cast, "void*")
    function, (grid, block) = as_python(runtime, c.func or c.kern), extents(runtime, c)
    given = as_python(runtime, c.kernelParams), as_python(runtime, c.extra)
    with table_of_arguments(runtime, function_at(runtime, function), *given) as table:
        fields = {"func": cast(function), "gridDim": grid, "blockDim": block, "kernelParams": cast(table)}
        node = struct_of(runtime, "struct cudaKernelNodeParams", fields | {"sharedMemBytes": c.sharedMemBytes})
        call_twin(twin, runtime, *arguments[:-1], OurVariable(node))


def _with_a_copy(twin: str, runtime: Runtime, *arguments: Any) -> None:
    call_twin(twin, runtime, *arguments[:-1], as_the_runtimes_copy(runtime, arguments[-1].get()))


def _without_the_context(handler: Any, twin: str, runtime: Runtime, *arguments: Any) -> None:
    handler(twin, runtime, *arguments[:-1])


for _name in ("GraphAddKernelNode", "GraphKernelNodeSetParams", "GraphExecKernelNodeSetParams"):
    serves(f"cu{_name}_v2")(partial(_with_a_kernel, f"cuda{_name}"))
serves("cuGraphMemcpyNodeSetParams")(partial(_with_a_copy, "cudaGraphMemcpyNodeSetParams"))
for _kind, _handler in (("Memcpy", _with_a_copy), ("Memset", call_twin)):
    for _name in (f"GraphAdd{_kind}Node", f"GraphExec{_kind}NodeSetParams"):
        serves(f"cu{_name}")(partial(_without_the_context, _handler, f"cuda{_name}"))


@serves("cuGraphKernelNodeGetParams_v2")
def describe_kernel_node(runtime: Runtime, node: int, out: CPointer) -> None:
    call_twin("cudaGraphKernelNodeGetParams", runtime, node, described := OurVariable())
    fields = described.value
    sizes = {f"{of}{axis.upper()}": getattr(fields[of], axis) for of in ("gridDim", "blockDim") for axis in "xyz"}
    out.set(fields | sizes)
