"""What the dashboard keeps of each job: enough to list it, find it and count it in its batch."""

import os
from functools import lru_cache
from hashlib import blake2s
from sys import intern
from typing import Literal, NamedTuple

from msgspec import Struct

from condorpool.classad import ClassAd
from condorpool.client.lookup import id_of
from condorpool.client.stories import DisconnectedJob
from condorpool.job import JobId, Status, universe
from condorpool.views import batch_report
from condorpool.views.batch_report import BatchId
from condorpool.views.failures import Cause, cause_of

ATTRIBUTES = (
    *batch_report.ATTRIBUTES,
    *("QDate", "Args", "Arguments", "AccountingGroup", "RemoteHost", "LastRemoteHost"),
    *("DAG_NodesDone", "DAG_NodesFailed"),
)
"""Those that `row_of` reads."""
MAX_SEARCHED = 2000
"""Characters of a command or a reason that are searched."""
MAX_SHOWN = 160
"""Characters of a text in a list. The job's or the batch's own page has all of it."""

State = Literal["idle", "running", "disconnected", "held", "failed", "completed", "removed"]

_STATES: dict[int, State] = {
    Status.IDLE: "idle",
    Status.HELD: "held",
    Status.REMOVED: "removed",
    Status.COMPLETED: "completed",
}


class Nodes(NamedTuple):
    """How far a DAG has come."""

    total: int
    done: int
    failed: int


class Row(Struct, gc=False):
    """One job. Rows share their equal texts, as there may be hundreds of thousands."""

    id: JobId
    order: int
    """Lower for a later submission, and within one for an earlier job."""
    submitted: int
    queued: bool
    """Whether it is in the queue, and not in the history."""
    state: State
    batch: BatchId
    """For a DAG's own job, that DAG."""
    batch_name: str
    within: BatchId | None
    """The batch that counts it among its jobs. A DAG has one only if it is a sub-DAG."""
    nodes: Nodes | None
    """None unless it is a DAG's own job."""
    cluster_size: int
    accounting: str
    node: str
    command: str
    host: str
    note: str
    cause: str
    """The same for jobs that have failed for one cause; otherwise empty."""
    text: str
    """What a search looks in."""
    disconnected: DisconnectedJob | None
    is_on_submitter: bool
    """Whether it is running, as a DAG or a local job."""


def row_of(ad: ClassAd, schedd: str, queued: bool, lost: DisconnectedJob | None = None) -> Row:
    id, submitted, cause = id_of(ad), ad.integer("QDate"), cause_of(ad)
    batch, name = _shared(BatchId.of(schedd, ad)), ad.text("JobBatchName")
    nodes, within = None, batch
    if universe.is_dag(ad):
        nodes = Nodes(*(ad.integer(f"DAG_Nodes{count}") for count in ("Total", "Done", "Failed")))
        within = batch._replace(cluster=ad.integer("DAGManJobId"))
    program, arguments = ad.text("Cmd"), arguments_of(ad)
    accounting, node, host = ad.text("AccountingGroup"), ad.text("DAGNodeName"), host_of(ad)
    note, command = note_of(ad, cause), f"{program} {arguments}"
    texts = batch.owner, accounting, name, node, command, host, note
    return Row(
        id,
        -(((submitted << 64) + id[0] << 32) - id[1]),
        submitted,
        queued,
        state_of(ad, cause, lost),
        batch,
        intern(name),
        None if nodes and not within.cluster else within,
        nodes,
        ad.integer("TotalSubmitProcs"),
        intern(clipped(accounting)),
        clipped(node),
        clipped(f"{os.path.basename(program)} {arguments}".strip()),
        intern(host),
        intern(clipped(note)),
        _name_of(cause) if cause else "",
        "\n".join([text[:MAX_SEARCHED] for text in texts]).casefold(),
        lost,
        ad.integer("JobStatus") == Status.RUNNING and universe.runs_on_submitter(ad),
    )


def state_of(ad: ClassAd, cause: Cause | None, lost: DisconnectedJob | None) -> State:
    state = _STATES.get(ad.integer("JobStatus"), "disconnected" if lost else "running")
    return "failed" if cause and state == "completed" else state


def note_of(ad: ClassAd, cause: Cause | None) -> str:
    """What its state leaves unsaid."""
    if cause:
        return cause.reason or str(cause)
    is_transferring = ad.integer("JobStatus") == Status.TRANSFERRING_OUTPUT
    return "it has ended, and is transferring output" if is_transferring else ""


def arguments_of(ad: ClassAd) -> str:
    return ad.text("Arguments") or ad.text("Args")


def host_of(ad: ClassAd) -> str:
    """The worker that it runs on, or last ran on."""
    return (ad.text("RemoteHost") or ad.text("LastRemoteHost")).split("@", 1)[-1]


def title_of(row: Row) -> str:
    """The name of its batch."""
    is_dag = row.nodes or row.batch.cluster != row.id[0]
    return row.batch_name or f"{'DAG' if is_dag else 'Cluster'} {row.batch.cluster}"


def id_text(id: JobId) -> str:
    return f"{id[0]}.{id[1]}"


def clipped(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else text[: MAX_SHOWN - 1] + "…"


@lru_cache(1024)
def _shared(batch: BatchId) -> BatchId:
    return batch


@lru_cache(1024)
def _name_of(cause: Cause) -> str:
    return intern(blake2s(ascii(cause.key).encode(), digest_size=6).hexdigest())
