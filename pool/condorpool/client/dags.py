"""A DAG's graph, as the schedd has it from the DAG's runner."""

from typing import NamedTuple

from condorpool.client.job_queue import JobQueue
from condorpool.wire.errors import Refused
from condorpool.wire.messages.dags import DagDependency as DagDependency
from condorpool.wire.messages.dags import DagHeader as DagHeader
from condorpool.wire.messages.dags import DagNode as DagNode
from condorpool.wire.messages.dags import DagPart, QueryDag, UpdateDag
from condorpool.wire.messages.dags import NodeFailure as NodeFailure
from condorpool.wire.messages.dags import NodeState as NodeState


class DagGraph(NamedTuple):
    """One run of a DAG, as its runner last reported it. A sub-DAG has a graph of its own."""

    header: DagHeader
    nodes: list[DagNode]
    dependencies: list[DagDependency]
    """They name nodes by their index in `nodes`, and so there are none unless it `is_whole`."""
    is_whole: bool
    """False if only failed nodes were asked for, parts are on their way, or the spool is full."""

    @property
    def failed(self) -> list[DagNode]:
        return [node for node in self.nodes if node.state == "failed"]


def graph_of(pool: JobQueue, cluster: int, only_failed: bool = False) -> DagGraph | None:
    try:
        pages = list(pool._stream(pool.schedd, QueryDag(cluster, only_failed)))
    except Refused:  # by a schedd that has yet to be upgraded
        return None
    if not pages:
        return None
    header, parts = pages[0].header, [part for page in pages for part in page.parts]
    nodes = [node for part in parts for node in part.nodes]
    if only_failed:
        return DagGraph(header, [node for node in nodes if node.state == "failed"], [], False)
    dependencies = [each for part in parts for each in part.dependencies]
    ends = (end for each in dependencies for end in (each.parents, each.children))
    is_whole = len(parts) == header.parts and all(0 <= n < len(nodes) for end in ends for n in end)
    return DagGraph(header, nodes, dependencies if is_whole else [], is_whole)


def update(
    pool: JobQueue, cluster: int, journal: str, header: DagHeader, parts: list[DagPart]
) -> float:
    """For a runner: see `UpdateDag`."""
    return pool._call(pool.schedd, UpdateDag(cluster, journal, header, parts))
