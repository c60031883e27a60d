"""A graph is work that has been written down, with what each piece must come after, to be launched many times."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ..errors import CallFailed
from ..findings import Site
from .queues import Event, Place, Stream

# Of the cost of a launch that follows another. On an H100, a tiny kernel took 1.84 µs in a stream, and 0.89 in a graph.
GRAPHS_SAVING = 0.57
Hold = Callable[[Stream, Event], None]
Record = Callable[[Event, Stream], None]


@dataclass(eq=False)
class Node:
    kind: str = "Empty"  # the end of a cudaGraphNodeType's name
    name: str = ""
    issue: Callable[[Stream], None] = lambda stream: None  # gives its work to that stream
    place: Place = Site
    bodies: list["Graph"] = field(default_factory=list)  # of a child graph, or of a condition
    turns: Callable[[], Iterable[int]] = tuple  # which of them to run, one after another
    described: Any = None  # the front end's parameters, for a program that asks for them back
    after: list["Node"] = field(default_factory=list)
    is_enabled: bool = True
    original: "Node | None" = None  # of which it is a clone

    def become(self, other: "Node") -> None:
        """Takes its work, and keeps its own place in the graph."""
        self.name, self.issue, self.place, self.described = other.name, other.issue, other.place, other.described
        self.bodies, self.turns = [body.clone() for body in other.bodies], other.turns


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)

    def add(self, node: Node, after: Iterable[Node]) -> Node:
        node.after = list(after)
        self.nodes.append(node)
        return node

    def remove(self, node: Node) -> None:
        self.nodes.remove(node)
        for other in self.nodes:
            other.after = [each for each in other.after if each is not node]

    @property
    def edges(self) -> list[tuple[Node, Node]]:
        return [(earlier, node) for node in self.nodes for earlier in node.after]

    def clone(self) -> "Graph":
        clones = {node: replace(node, original=node, bodies=[b.clone() for b in node.bodies]) for node in self.nodes}
        for node in clones.values():
            node.after = [clones[earlier] for earlier in node.after]
        return Graph(list(clones.values()))

    def clone_of(self, original: Node) -> Node:
        for node in self.everything():
            if node.original is original:
                return node
        raise CallFailed("cudaErrorInvalidValue", "This node was not in the graph that this one was made from.")

    def everything(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.everything()

    def in_dot(self) -> str:
        """Graphviz's language."""
        numbers = {node: number for number, node in enumerate(self.nodes)}
        nodes = (f'"node_{n}" [label="{n}\\n{node.name or node.kind.upper()}"];' for node, n in numbers.items())
        edges = (f'"node_{numbers[earlier]}" -> "node_{numbers[later]}";' for earlier, later in self.edges)
        return "\n".join(["digraph dot {", *nodes, *edges, "}\n"])


class Schedule:
    """Nodes that do not depend on each other get different streams, so a missing edge is a race like any other."""

    def __init__(self, graph: Graph) -> None:
        try:
            self._order = list(TopologicalSorter({node: node.after for node in graph.nodes}).static_order())
        except CycleError:
            raise CallFailed("cudaErrorInvalidValue", "The graph's dependencies go round in a circle.") from None
        self._branches: dict[Node, Stream | None] = {}  # None is the stream into which the graph is launched
        self._ends: dict[Stream | None, Node] = {}
        for node in self._order:
            free = [self._branches[each] for each in node.after if self._ends[self._branches[each]] is each]
            branch = free[0] if free else Stream(is_blocking=False, is_a_branch=True) if self._ends else None
            self._branches[node], self._ends[branch] = branch, node
        self._awaited = {a for a, b in graph.edges if self._branches[a] is not self._branches[b]}
        self._awaited |= {node for branch, node in self._ends.items() if branch}
        self._bodies: dict[Graph, Schedule] = {}

    def run(self, stream: Stream, record: Record, hold: Hold) -> None:
        finished, start = dict[Node, Event](), Event(is_timed=False)
        record(start, stream)
        for node in self._order:
            own = self._branches[node] or stream
            for event in [finished[each] for each in node.after if each in finished] if node.after else [start]:
                hold(own, event)
            if node.is_enabled:
                node.issue(own)
                for body in map(node.bodies.__getitem__, node.turns()):
                    self._bodies[body] = self._bodies.get(body) or Schedule(body)
                    self._bodies[body].run(own, record, hold)
            if node in self._awaited:
                record(finished.setdefault(node, Event(is_timed=False)), own)
        for node in (node for branch, node in self._ends.items() if branch):
            hold(stream, finished[node])


class Executable:
    """An instantiated graph. Later changes to the graph do not reach it."""

    def __init__(self, graph: Graph, flags: int = 0) -> None:
        self.graph, self.flags = graph.clone(), flags
        self.schedule, self.latest_launch = Schedule(self.graph), Event(is_timed=False)

    def update(self, graph: Graph) -> tuple[str, Node | None]:
        """Returns the end of a cudaGraphExecUpdateResult's name, and the node at fault."""
        if len(graph.nodes) != len(self.graph.nodes):
            return "ErrorTopologyChanged", None
        ours = dict(zip(graph.nodes, self.graph.nodes, strict=True))
        for theirs, node in ours.items():
            if [ours[earlier] for earlier in theirs.after] != node.after:
                return "ErrorTopologyChanged", theirs
            if theirs.kind != node.kind:
                return "ErrorNodeTypeChanged", theirs
        for theirs, node in ours.items():
            node.become(theirs)
        return "Success", None
