"""A DAG's graph and the states of its nodes, which its runner keeps up to date in the schedd.

The graph is cut into numbered parts, and only those that have changed are sent again. The schedd
stores these records as they are: add fields with defaults, and rename nothing.
"""

from typing import Literal

from condorpool.job import JobId
from condorpool.wire.identity import USER_ROLES
from condorpool.wire.message import Record, Request, Stream

MAX_PARTS = 100_000

NodeState = Literal["unready", "ready", "pre", "queued", "post", "done", "failed", "futile"]


class NodeFailure(Record):
    """What went wrong in one stage of a node."""

    stage: Literal["PRE", "submit", "job", "POST"]
    how: Literal["exit", "signal", "removed", "error", "stopped"]
    """`error`: it could not be submitted or started. `stopped`: the DAG was aborted or removed."""
    code: int = 0
    """The exit code or the signal."""
    job: JobId | None = None
    """The first of the node's jobs to fail."""
    message: str = ""
    """The error. It may quote a submit file, so only the owner and admins get it."""


class DagNode(Record):
    """One node, as it stands. That of a splice is named `splice+node`."""

    name: str
    state: NodeState = "unready"
    kind: Literal["job", "subdag", "final", "service"] = "job"
    clusters: list[int] = []
    """Those of its last ten tries, the latest last. That of a sub-DAG is the sub-DAG's own job."""
    jobs: dict[str, int] = {}
    """How many jobs of its latest try are `idle`, `running`, `held`, `exited` or `removed`."""
    retry: int = 0
    """How often it has been tried again."""
    failures: list[NodeFailure] = []
    """Of its last try that failed, in order: the last one decided. Empty once it has succeeded."""
    was_done: bool = False
    """Whether it was marked DONE, as by a rescue file, and so is not run."""


class DagDependency(Record):
    """Each child waits for each parent. Nodes are given by their place among the DAG's nodes."""

    parents: list[int]
    children: list[int]
    weak: bool = False


class DagPart(Record):
    """Some nodes, or some dependencies. Both are in the order of the parts' numbers."""

    number: int
    nodes: list[DagNode] = []
    dependencies: list[DagDependency] = []


class DagHeader(Record):
    """What a runner says of its DAG as a whole."""

    updated: float
    """When it did so, by the submitter's clock. It rises with each update."""
    parts: int
    exit_code: int | None = None
    """None until its last update."""
    aborted_by: str = ""
    """The node whose ABORT-DAG-ON ended it."""
    rescued_from: str = ""
    """The rescue file that this run started from."""
    rescue_file: str = ""
    """The one that it has written."""


class UpdateDag(Request[float]):
    """Store parts of a DAG in the queue or the history. They count in its owner's spool share.

    The answer is `updated` of the header that this one replaces, or 0. If that is older than the
    runner expects, the queue was restored, and needs all parts again.
    """

    roles = USER_ROLES
    cluster: int
    journal: str
    """The job's `DAGManJournal`: a restored queue may have given the id to another DAG."""
    header: DagHeader
    parts: list[DagPart] = []


class DagPage(Record):
    header: DagHeader
    parts: list[DagPart] = []


class QueryDag(Stream[DagPage]):
    """A DAG's parts in order. There is no page at all if the schedd has no such graph."""

    roles = USER_ROLES
    cluster: int
    only_failed: bool = False
    """Leave out the parts that have no failed node."""
