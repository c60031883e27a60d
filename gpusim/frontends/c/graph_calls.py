"""The calls that capture, inspect, instantiate and launch graphs. Those that make nodes are in graph_nodes.py.

CUDA 13 has added a parameter for the data of edges to many of them. It only allows earlier starts, and is ignored.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...device import Executable, Graph, Node
from .allocations import free
from .calls import CPointer, Failure, check_flags, serves
from .state import Runtime

AUTO_FREE, DEVICE_LAUNCH = 1, 4  # cudaGraphInstantiateFlags


def nodes_at(runtime: Runtime, graph: Graph, handles: CPointer, count: int) -> list[Node]:
    nodes = [runtime.find(handle, Node) for handle in handles.listed(count)]
    if any(runtime.graphs.get(node, graph) is not graph for node in nodes) or len(set(nodes)) < len(nodes):
        raise Failure("cudaErrorInvalidValue", "Its nodes must be of this graph, and each named once.", "argument")
    return nodes


def handle_in(runtime: Runtime, graph: Graph, node: Node) -> int:
    runtime.graphs[node] = graph
    return runtime.handle_of(node)


# Capture


@serves("cudaStreamBeginCapture")
def begin_capture(runtime: Runtime, stream: int, mode: int) -> None:
    runtime.device.captures.begin(runtime.stream(stream), mode, runtime.here(), Graph())


@serves("cudaStreamBeginCaptureToGraph")
def begin_capture_into(
    runtime: Runtime, stream: int, handle: int, after: CPointer, edges: int, count: int, mode: int
) -> None:
    nodes = nodes_at(runtime, graph := runtime.find(handle, Graph), after, count)
    runtime.device.captures.begin(runtime.stream(stream), mode, runtime.here(), graph, nodes)


@serves("cudaStreamEndCapture")
def end_capture(runtime: Runtime, stream: int, out: CPointer) -> None:
    if out:
        out.set(0)
    graph = runtime.device.captures.end(runtime.find_stream(stream))
    if out:
        out.set(runtime.handle_of(graph))


@serves("cudaStreamIsCapturing", *(f"cudaStreamGetCaptureInfo{version}" for version in ("", "_v2", "_v3")))
def describe_capture(runtime: Runtime, handle: int, status: CPointer, *outs: CPointer) -> None:
    capture = runtime.device.captures.of.get(stream := runtime.find_stream(handle))
    status.set(1 + capture.is_spoilt if capture else 0)
    if capture and outs:
        nodes = [handle_in(runtime, capture.graph, node) for node in capture.latest[stream]]
        listed, edges = (runtime.lasting_words(words) for words in (nodes, [0] * len(nodes)))
        values = [capture.number, runtime.handle_of(capture.graph), listed, *[edges][: len(outs) - 4], len(nodes)]
        for out, value in zip(outs, values, strict=True):
            if out:
                out.set(value)


@serves("cudaStreamUpdateCaptureDependencies", "cudaStreamUpdateCaptureDependencies_v2")
def set_capture_dependencies(runtime: Runtime, handle: int, after: CPointer, *rest: int) -> None:
    *_, count, replaces = rest
    if not (capture := runtime.device.captures.of.get(stream := runtime.find_stream(handle))):
        raise Failure("cudaErrorIllegalState", "This stream is not being captured.", "argument")
    kept = [] if replaces else capture.latest[stream]
    capture.latest[stream] = list(dict.fromkeys(kept + nodes_at(runtime, capture.graph, after, count)))


@serves("cudaThreadExchangeStreamCaptureMode")
def exchange_mode(runtime: Runtime, mode: CPointer) -> None:
    mode.set(runtime.device.captures.exchange_mode(mode.get()))


# Graphs


@serves("cudaGraphCreate")
def create_graph(runtime: Runtime, out: CPointer, flags: int) -> None:
    check_flags(flags, 0)
    out.set(runtime.handle_of(Graph()))


@serves("cudaGraphClone")
def clone_graph(runtime: Runtime, out: CPointer, handle: int) -> None:
    out.set(runtime.handle_of(runtime.find(handle, Graph).clone()))


@serves("cudaGraphDestroy")
def destroy_graph(runtime: Runtime, handle: int) -> None:
    graph = runtime.find(handle, Graph)
    runtime.forget(graph, *graph.everything())


@serves("cudaGraphDestroyNode")
def destroy_node(runtime: Runtime, handle: int) -> None:
    node = runtime.find(handle, Node)
    runtime.graphs[node].remove(node)
    runtime.forget(node)


@serves("cudaGraphNodeFindInClone")
def find_in_clone(runtime: Runtime, out: CPointer, node: int, handle: int) -> None:
    graph = runtime.find(handle, Graph)
    out.set(handle_in(runtime, graph, graph.clone_of(runtime.find(node, Node))))


@serves("cudaGraphNodeGetType")
def node_type(runtime: Runtime, handle: int, out: CPointer) -> None:
    kinds = runtime.ffi.typeof("enum cudaGraphNodeType").relements
    out.set(kinds[f"cudaGraphNodeType{runtime.find(handle, Node).kind}"])


def _give(runtime: Runtime, graph: Graph, count: CPointer, *columns: tuple[CPointer, Sequence[Node]]) -> None:
    """A null array asks only for the count."""
    room = count.get() if columns[0][0] else len(columns[0][1])
    for out, nodes in (column for column in columns if column[0]):
        handles = [handle_in(runtime, graph, node) for node in nodes[:room]]
        out.set_all(handles + [0] * (room - len(handles)))
    count.set(len(columns[0][1][:room]))


def _list(kind: type, chosen: Callable[[Graph, Any], list[Node]], runtime: Runtime, handle: int, *outs: Any) -> None:
    owner: Any = runtime.find(handle, kind)
    graph = runtime.graphs.get(owner, owner)
    _give(runtime, graph, outs[-1], (outs[0], chosen(graph, owner)))


serves("cudaGraphGetNodes")(partial(_list, Graph, lambda graph, _: graph.nodes))
serves("cudaGraphGetRootNodes")(partial(_list, Graph, lambda graph, _: [n for n in graph.nodes if not n.after]))
for _version in ("", "_v2"):
    serves(f"cudaGraphNodeGetDependencies{_version}")(partial(_list, Node, lambda graph, node: node.after))
    serves(f"cudaGraphNodeGetDependentNodes{_version}")(
        partial(_list, Node, lambda graph, node: [other for other in graph.nodes if node in other.after])
    )


@serves("cudaGraphGetEdges", "cudaGraphGetEdges_v2")
def list_edges(runtime: Runtime, handle: int, froms: CPointer, tos: CPointer, *rest: CPointer) -> None:
    edges = (graph := runtime.find(handle, Graph)).edges
    _give(runtime, graph, rest[-1], (froms, [a for a, _ in edges]), (tos, [b for _, b in edges]))


@serves(*(f"cudaGraph{verb}Dependencies{version}" for verb in ("Add", "Remove") for version in ("", "_v2")))
def change_edges(runtime: Runtime, handle: int, froms: CPointer, tos: CPointer, *rest: int) -> None:
    graph, adds = runtime.find(handle, Graph), "Add" in runtime.call.name
    for handles in zip(froms.listed(rest[-1]), tos.listed(rest[-1]), strict=True):
        earlier, later = (runtime.find(each, Node) for each in handles)
        if not runtime.graphs[earlier] is runtime.graphs[later] is graph or earlier is later:
            raise Failure("cudaErrorInvalidValue", "An edge joins two different nodes of this graph.", "argument")
        if (earlier in later.after) == adds:
            raise Failure("cudaErrorInvalidValue", f"The graph {'already has this' if adds else 'has no such'} edge.")
        later.after = [*later.after, earlier] if adds else [node for node in later.after if node is not earlier]


@serves("cudaGraphDebugDotPrint")
def save_as_dot(runtime: Runtime, handle: int, path: int, flags: int) -> None:
    """The path starts from the program's own folder."""
    file = Path(f"/proc/{runtime.process.pid}/cwd", runtime.process.string_at(path))
    try:
        file.write_text(runtime.find(handle, Graph).in_dot(), "utf-8")
    except OSError as error:
        raise Failure("cudaErrorOperatingSystem", f"The file cannot be written: {error.strerror}.") from None


# Executable graphs


@serves("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(runtime: Runtime, out: CPointer, handle: int, flags: int) -> None:
    check_flags(flags, 15)
    out.set(runtime.new_handle(Executable(runtime.find(handle, Graph), flags)))


@serves("cudaGraphInstantiateWithParams")
def instantiate_as_described(runtime: Runtime, out: CPointer, handle: int, description: CPointer) -> None:
    instantiate(runtime, out, handle, (given := description.get()).flags)
    description.set({"flags": given.flags, "uploadStream": given.uploadStream})


@serves("cudaGraphExecGetFlags")
def executables_flags(runtime: Runtime, handle: int, out: CPointer) -> None:
    out.set(runtime.find(handle, Executable).flags)


@serves("cudaGraphExecDestroy")
def destroy_executable(runtime: Runtime, handle: int) -> None:
    runtime.find(handle, Executable)
    del runtime.handles[handle]


@serves("cudaGraphUpload")
def upload(runtime: Runtime, handle: int, stream: int) -> None:
    runtime.find(handle, Executable), runtime.find_stream(stream)


@serves("cudaGraphLaunch")
def launch_graph(runtime: Runtime, handle: int, number: int) -> None:
    executable, stream = runtime.find(handle, Executable), runtime.stream(number)
    for node in executable.graph.everything() if executable.flags & AUTO_FREE else ():
        block = runtime.memory.block_at(node.described["dptr"]) if node.kind == "MemAlloc" else None
        if block and block.allocation not in runtime.device.dormant:
            free(runtime, block.allocation.address, number)
    runtime.device.launch_graph(executable, stream)


@serves("cudaGraphExecUpdate")
def update_executable(runtime: Runtime, handle: int, other: int, out: CPointer) -> None:
    result, node = runtime.find(handle, Executable).update(graph := runtime.find(other, Graph))
    code = runtime.ffi.typeof("enum cudaGraphExecUpdateResult").relements[f"cudaGraphExecUpdate{result}"]
    out.set({"result": code, "errorNode": handle_in(runtime, graph, node) if node else 0})
    if code:
        message = "An update can change only the nodes' parameters, and not their kinds or their order."
        raise Failure("cudaErrorGraphExecUpdateFailure", f"{message} Instantiate the new graph instead.")


@serves("cudaGraphNodeSetEnabled")
def enable_node(runtime: Runtime, handle: int, node: int, is_enabled: int) -> None:
    runtime.find(handle, Executable).graph.clone_of(runtime.find(node, Node)).is_enabled = bool(is_enabled)


@serves("cudaGraphNodeGetEnabled")
def is_node_enabled(runtime: Runtime, handle: int, node: int, out: CPointer) -> None:
    out.set(int(runtime.find(handle, Executable).graph.clone_of(runtime.find(node, Node)).is_enabled))
