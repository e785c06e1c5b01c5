"""What the logs and the queue say of a DAG's jobs, as facts."""

from collections.abc import Iterable

from condorpool.classad import ClassAd
from condorpool.dag.facts import DagChanged, Fact, JobChanged, JobState, LogsRead
from condorpool.dag.plan import Plan
from condorpool.job import Status
from condorpool.job.events import EventKind
from condorpool.userlog.reader import JobEvent, LogReader

OUTCOME = ("ClusterId", "ProcId", "JobStatus", "ExitBySignal", "ExitCode", "ExitSignal")

_JOB_STATES: dict[EventKind, JobState] = {
    EventKind.SUBMIT: "idle",
    EventKind.EXECUTE: "running",
    EventKind.EVICTED: "idle",
    EventKind.RECONNECT_FAILED: "idle",
    EventKind.HELD: "held",
    EventKind.RELEASED: "idle",
    EventKind.TERMINATED: "exited",
    EventKind.ABORTED: "removed",
}
_DAG_CHANGES = {
    EventKind.HELD: DagChanged("held"),
    EventKind.RELEASED: DagChanged("running"),
    EventKind.ABORTED: DagChanged("removed"),
}


class Logs:
    """The courier logs a job's end after its outputs, so a child always finds its inputs."""

    def __init__(self, plan: Plan, known: Iterable[Fact]) -> None:
        read = LogsRead(0, plan.own_log_start)
        for fact in known:
            read = fact if isinstance(fact, LogsRead) else read
        self._cluster = plan.cluster
        self._nodes = LogReader(plan.paths.nodes_log, read.nodes)
        self._own = LogReader(plan.paths.own_log, read.own)

    def news(self) -> list[Fact]:
        # In this order, a removal of the whole DAG is seen before the failures that it causes.
        of_nodes, own = self._nodes.read(), self._own.read()
        if not (of_nodes or own):
            return []
        kinds = (event.kind for event in own if event.job[0] == self._cluster)
        return [
            *(_DAG_CHANGES[kind] for kind in kinds if kind in _DAG_CHANGES),
            *(_job_change(event) for event in of_nodes if event.kind in _JOB_STATES),
            LogsRead(self._nodes.offset, self._own.offset),
        ]


def fact_of_history(ad: ClassAd, dag_cluster: int) -> Fact:
    """For a job that has left the queue, whose event may have been lost with its log."""
    cluster, proc = ad.integer("ClusterId"), ad.integer("ProcId")
    if cluster == dag_cluster:
        return DagChanged("removed")
    if ad.integer("JobStatus") == Status.REMOVED:
        return JobChanged(cluster, proc, "removed")
    code = -ad.integer("ExitSignal") if ad.holds("ExitBySignal") else ad.integer("ExitCode")
    return JobChanged(cluster, proc, "exited", code)


def _job_change(event: JobEvent) -> JobChanged:
    state = _JOB_STATES[event.kind]
    code = (event.exit_code or -(event.signal or 0)) if state == "exited" else 0
    return JobChanged(*event.job, state, code)
