"""A DAG's graph as the page draws it: each node with its state, its level and why it failed."""

from collections.abc import Sequence

from msgspec import Struct

from condorpool.client.dags import DagDependency, DagGraph, DagHeader, DagNode
from condorpool.views.failures import nodes_by_cause

_STATES = {
    "done": "completed",
    "failed": "failed",
    "futile": "futile",
    "pre": "running",
    "post": "running",
}
_OF_JOBS = ("held", "running", "idle")


class Node(Struct, omit_defaults=True):
    name: str
    state: str
    level: int
    """The length of the longest path to it."""
    clusters: list[int] = []
    is_subdag: bool = False
    retry: int = 0
    cause: int = -1
    """Its place in `causes`."""


class Graph(Struct):
    header: DagHeader
    is_whole: bool
    nodes: list[Node]
    dependencies: list[DagDependency]
    causes: list[str]
    """Why nodes have failed, the most common first."""


def drawn(graph: DagGraph) -> Graph:
    failures = nodes_by_cause(graph.nodes)
    causes = {node.name: n for n, group in enumerate(failures) for node in group.nodes}
    nodes = [
        Node(
            node.name,
            _state(node),
            level,
            node.clusters,
            node.kind == "subdag",
            node.retry,
            causes.get(node.name, -1),
        )
        for node, level in zip(graph.nodes, levels(graph.nodes, graph.dependencies), strict=True)
    ]
    reasons = [group.cause for group in failures]
    return Graph(graph.header, graph.is_whole, nodes, graph.dependencies, reasons)


def levels(nodes: Sequence[DagNode], dependencies: Sequence[DagDependency]) -> list[int]:
    """A dependency is passed as a whole, so many parents of many children cost only their sum."""
    found, unmet = [0] * len(nodes), [0] * len(nodes)
    waiting = [len(each.parents) for each in dependencies]
    outgoing: list[list[int]] = [[] for _ in nodes]
    for number, each in enumerate(dependencies):
        for parent in each.parents:
            outgoing[parent].append(number)
        for child in each.children if each.parents else ():
            unmet[child] += 1
    ready = [node for node, count in enumerate(unmet) if not count]
    for node in ready:  # which grows meanwhile, in order of level
        for number in outgoing[node]:
            waiting[number] -= 1
            for child in () if waiting[number] else dependencies[number].children:
                found[child] = found[node] + 1
                unmet[child] -= 1
                if not unmet[child]:
                    ready.append(child)
    last = max(found, default=0) + 1
    return [last if node.kind == "final" else n for node, n in zip(nodes, found, strict=True)]


def _state(node: DagNode) -> str:
    if node.state == "queued":
        return next((state for state in _OF_JOBS if node.jobs.get(state)), "running")
    return _STATES.get(node.state, "waiting")
