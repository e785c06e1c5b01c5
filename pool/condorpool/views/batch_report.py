"""One batch as a whole, from the queue and the history at once: its jobs, failures and requests."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from condorpool.classad import ClassAd, unparse
from condorpool.client.lookup import id_of
from condorpool.client.pool import Pool
from condorpool.client.selection import Selection
from condorpool.job import JobId, Status, universe
from condorpool.views import advice, failures
from condorpool.views.advice import Advice, Adviser
from condorpool.views.failures import Cause, JobFailures

JobState = Literal["idle", "running", "held", "succeeded", "failed", "removed"]

_NAMING = ("ClusterId", "ProcId", "Owner", "JobBatchName", "DAGManJobId", "DAGNodeName")
_OF_A_DAG = ("JobUniverse", "DAG_NodesTotal")
_OF_A_JOB = ("TotalSubmitProcs", *failures.ATTRIBUTES, *advice.ATTRIBUTES)
ATTRIBUTES = tuple(dict.fromkeys((*_NAMING, *_OF_A_DAG, *_OF_A_JOB)))
"""Those that `report_of` and `BatchId.of` read."""
DAG_ATTRIBUTES = (
    *(*_NAMING, *_OF_A_DAG, *failures.ATTRIBUTES, "Args", "QDate", "EnteredCurrentStatus"),
    *(f"DAG_Nodes{state}" for state in ("Done", "Failed", "Futile")),
)

_STATES: dict[int, JobState] = {
    Status.IDLE: "idle",
    Status.HELD: "held",
    Status.REMOVED: "removed",
    Status.COMPLETED: "succeeded",
}


class BatchId(NamedTuple):
    """Names a batch: one owner's jobs of one name in one schedd, or a cluster, or a DAG."""

    schedd: str
    owner: str
    name: str = ""
    """Exactly the `JobBatchName`. DAGs and their nodes are never in a batch of this kind."""
    cluster: int = 0
    """In place of a name. For a DAG, the jobs are those of its nodes and of its sub-DAGs'."""

    @classmethod
    def of(cls, schedd: str, job: ClassAd) -> "BatchId":
        """The batch of a job or a cluster's summary. That of a sub-DAG's node is the sub-DAG."""
        owner, own = job.text("Owner"), job.integer("ClusterId")
        if universe.is_dag(job):
            return cls(schedd, owner, cluster=own)
        if dag := job.integer("DAGManJobId"):
            return cls(schedd, owner, cluster=dag)
        name = job.text("JobBatchName")
        return cls(schedd, owner, name, 0 if name else own)


class BatchJob(NamedTuple):
    id: JobId
    state: JobState
    cause: Cause | None
    node: str
    """Its `DAGNodeName`."""
    dag: int
    """The DAG or sub-DAG that the node is of."""
    cluster_size: int


class BatchReport(NamedTuple):
    """A batch, less the jobs that the history has dropped. Each try of a node has its own jobs."""

    jobs: list[BatchJob]
    """In order of id. The own jobs of DAGs are not among them."""
    failures: list[JobFailures]
    advice: list[Advice]
    deferred: int = 0
    """How many more jobs `max_idle` or `max_materialize` holds back."""
    dag: ClassAd | None = None
    """A DAG's own job, with `DAG_ATTRIBUTES`. `Pool.dag_graph` has its nodes."""
    forgotten: int = 0
    """How many more jobs its clusters had, which the history has dropped."""

    @property
    def counts(self) -> Counter[JobState]:
        return Counter(job.state for job in self.jobs)


def batch_report(pool: Pool, batch: BatchId) -> BatchReport:
    """It has no jobs and no DAG if the schedd knows nothing of the batch."""
    pool, dag = pool.at(batch.schedd), None
    if not batch.cluster:
        alone = "DAGManJobId =?= undefined && DAG_NodesTotal =?= undefined"
        jobs = _find(pool, batch, f"JobBatchName =?= {unparse(batch.name)} && {alone}")
    elif (dag := dag_of(pool, batch.cluster)) and dag.text("Owner") == batch.owner:
        jobs = _nodes_jobs(pool, batch)
    else:
        dag, jobs = None, _find(pool, batch, f"ClusterId == {batch.cluster}")
    report = report_of(jobs)
    deferred = _deferred(pool, report.jobs)
    forgotten = max(0, _unlisted(pool, report.jobs) - deferred)
    return report._replace(deferred=deferred, dag=dag, forgotten=forgotten)


def dag_of(pool: Pool, cluster: int) -> ClassAd | None:
    """The own job of a DAG in the queue or the history, if this cluster is one."""
    for query in (pool.jobs, pool.history):
        for job in list(query((cluster, 0), attributes=DAG_ATTRIBUTES)):
            return job if universe.is_dag(job) else None
    return None


def report_of(jobs: Iterable[ClassAd]) -> BatchReport:
    """For jobs that are at hand, each with its `ATTRIBUTES`."""
    listed, adviser = [], Adviser()
    for job in jobs:
        cause, state = failures.cause_of(job), _STATES.get(job.integer("JobStatus"), "running")
        state = "failed" if cause and state == "succeeded" else state
        node, dag = job.text("DAGNodeName"), job.integer("DAGManJobId")
        size = job.integer("TotalSubmitProcs")
        listed.append(BatchJob(id_of(job), state, cause, node, dag, size))
        adviser.add(job)
    listed.sort(key=lambda job: job.id)
    causes = failures.jobs_by_cause((job.id, job.cause) for job in listed if job.cause)
    return BatchReport(listed, causes, adviser.advice())


def _find(pool: Pool, batch: BatchId, constraint: str) -> Iterator[ClassAd]:
    """A job only moves from the queue to the history, so this misses none. Each comes once."""
    owner = Selection(owners=[batch.owner])
    seen: set[JobId] = set()
    for query in (pool.jobs, pool.history):
        for job in query(owner, constraint=constraint, attributes=ATTRIBUTES):
            if (id := id_of(job)) not in seen:
                seen.add(id)
                yield job


def _nodes_jobs(pool: Pool, batch: BatchId) -> Iterator[ClassAd]:
    dags, known = [batch.cluster], {batch.cluster}
    while dags:
        later = f"ClusterId > {min(dags)}"  # which spares the schedd its older history
        constraint, dags = f"{later} && member(DAGManJobId, {{{','.join(map(str, dags))}}})", []
        for job in _find(pool, batch, constraint):
            if not universe.is_dag(job):
                yield job
            elif (cluster := job.integer("ClusterId")) not in known:
                known.add(cluster)
                dags.append(cluster)


def _unlisted(pool: Pool, jobs: list[BatchJob]) -> int:
    """Jobs of their clusters that the schedd does not list. Some may be in another batch."""
    sizes = {job.id[0]: job.cluster_size for job in jobs}
    found = Counter(job.id[0] for job in jobs)
    if not (short := [cluster for cluster, size in sizes.items() if found[cluster] < size]):
        return 0
    queries, wanted = (pool.jobs, pool.history), ("ClusterId", "ProcId")
    listed = {id_of(job) for query in queries for job in query(*short, attributes=wanted)}
    return sum(sizes[cluster] for cluster in short) - len(listed)


def _deferred(pool: Pool, jobs: list[BatchJob]) -> int:
    queued = {job.id[0] for job in jobs if job.state in ("idle", "running", "held")}
    return sum(cluster.deferred for cluster in pool.summaries(*queued)) if queued else 0
