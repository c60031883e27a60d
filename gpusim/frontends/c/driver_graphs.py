"""The driver's calls for the nodes of graphs that it describes in its own way. The others are plain twins."""

from functools import partial
from typing import Any

from .calls import CPointer, as_python, serves
from .driver_launches import extents, table_of_arguments
from .driver_memory import as_the_runtimes_copy
from .loading import function_at
from .state import Runtime
from .twins import OurVariable, call_twin, struct_of

KERNEL_NODE, COPY_NODE = 0, 1  # CUgraphNodeType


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


def _with_any_node(name: str, runtime: Runtime, *arguments: Any) -> None:
    """A CUgraphNodeParams is laid out as the runtime's is, but for kernels and copies."""
    *others, given = arguments
    if (kind := given.get().type) not in (KERNEL_NODE, COPY_NODE):
        call_twin(f"cudaGraph{name.format('')}", runtime, *arguments)
        return
    others = [*others[:3], others[-1]] if "Add" in name else others  # without the data of edges
    if kind == KERNEL_NODE:
        _with_a_kernel(f"cudaGraph{name.format('Kernel')}", runtime, *others, given.field("kernel"))
    else:
        _with_a_copy(f"cudaGraph{name.format('Memcpy')}", runtime, *others, given.field("memcpy", "copyParams"))


serves("cuGraphAddNode", "cuGraphAddNode_v2")(partial(_with_any_node, "Add{}Node"))
serves("cuGraphNodeSetParams")(partial(_with_any_node, "{}NodeSetParams"))
serves("cuGraphExecNodeSetParams")(partial(_with_any_node, "Exec{}NodeSetParams"))


@serves("cuGraphConditionalHandleCreate")
def create_drivers_condition(runtime: Runtime, out: CPointer, graph: int, context: int, *others: int) -> None:
    call_twin("cudaGraphConditionalHandleCreate", runtime, out, graph, *others)


@serves("cuGraphInstantiate", "cuGraphInstantiate_v2")
def instantiate_with_a_log(runtime: Runtime, out: CPointer, graph: int, *_: int) -> None:
    """As before CUDA 12. The header now gives this name to cuGraphInstantiateWithFlags."""
    call_twin("cudaGraphInstantiate", runtime, out, graph, 0)


@serves("cuGraphInstantiateWithParams")
def instantiate_as_the_driver_describes(runtime: Runtime, out: CPointer, graph: int, description: CPointer) -> None:
    call_twin("cudaGraphInstantiate", runtime, out, graph, description.get().flags)
    description.field("result_out").set(0)
