"""What people ask of a schedd. A change is answered only once it is on disk.

A user may see every job, less the environment of others', and change only their own. An admin may
see and change all.
"""

from typing import Literal

from condorpool.job import JobId
from condorpool.wire.identity import USER_ROLES, Role
from condorpool.wire.message import Record, Request, Stream, only
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import File

WHOLE_CLUSTER = -1
_SUBMIT_TIMEOUT, _BULK_TIMEOUT = 300.0, 1800.0
MAX_RESERVED = 10_000
"""Cluster ids in one request."""


class ReserveClusters(Request[int]):
    """Take `count` ids in a row, and learn the first. They stay reserved across restarts."""

    roles = USER_ROLES
    count: int = 1


class NewCluster(Record):
    """Jobs to be queued. The schedd adds Owner, User, QDate, ProcId and the like."""

    id: int
    procs: list[Attrs]
    """For each job, what differs from the cluster's ad."""
    ad: Attrs = {}
    inputs: list[File] = []
    """What every job gets."""
    proc_inputs: dict[int, list[File]] = {}
    """What single jobs get besides, by process number."""
    input_sets: dict[int, list[File]] = {}
    """What groups of jobs get, by number. Each comes once in a submission, with its first job."""
    proc_sets: dict[int, int] = {}
    """Which of those each job gets, by process number. `inputs` is then empty."""


class Stage(Request[None]):
    """Send ahead a part of a large submission, of about 5,000 jobs or 4 MB.

    A cluster's first part has `ad` and `inputs`; later ones add to `procs` and `proc_inputs`.
    """

    roles = USER_ROLES
    clusters: list[NewCluster]


class Submit(Request[list[str] | None]):
    """Queue these clusters and all that this connection staged, or else none of them.

    Clusters that were queued already are left as they are, so a lost reply is cured by repeating.
    """

    roles, timeout = USER_ROLES, _SUBMIT_TIMEOUT
    clusters: list[NewCluster]
    courier: str = ""
    """Whose mailbox gets the events. With none, there are no events, and outputs are dropped."""
    host: str = ""
    """The name of the submitter's machine."""
    wants_warnings: bool = False
    """Whether the answer may be a list: the reasons of submit requirements that only warn."""


class Selection(Record):
    """The jobs that are named by id or by owner (all, if none is), and meet the constraint."""

    jobs: list[JobId] = []
    """The process number may be `WHOLE_CLUSTER`."""
    owners: list[str] = []
    constraint: str = ""
    mine: bool = False
    """Leave out other people's."""


class QueryJobs(Stream[list[Attrs]]):
    """Ads in order of id."""

    roles = USER_ROLES
    selection: Selection
    projection: list[str] | None = None
    """The attributes wanted. Those that their expressions refer to come along."""
    limit: int | None = None


class QueryHistory(Stream[list[Attrs]]):
    """Ads of jobs that have left the queue, the latest first."""

    roles = USER_ROLES
    selection: Selection
    projection: list[str] | None = None
    limit: int | None = None
    forwards: bool = False


class ClusterSummary(Record):
    id: int
    ad: Attrs
    """Owner, QDate, Cmd, JobBatchName, JobUniverse, DAGManJobId and `DAG_*`, where set."""
    submitted: int
    counts: dict[int, int]
    """How many of the selected jobs have each `JobStatus`, as `job.counted_as` groups them."""
    first: int
    last: int
    """The lowest and highest process number among them."""
    deferred: int = 0
    """Jobs that `max_idle` or `max_materialize` still holds back."""
    away_since: int = 0
    """For a DAG or local jobs: since when the machine that submitted them is away, if it is."""
    host: str = ""
    """That machine, if it is away."""


class SummarizeJobs(Stream[list[ClusterSummary]]):
    """Without a constraint, this costs the same however many jobs a cluster has."""

    roles = USER_ROLES
    selection: Selection


class CountJobs(Request[dict[int, int]]):
    """How many jobs of the whole queue have each `JobStatus`, as `job.counted_as` groups them."""

    roles = USER_ROLES


class JobChanges(Record):
    cursor: int
    instance: str = ""
    """Of the schedd's process. The next request names it, with the cursor."""
    jobs: list[JobId] = []
    """Those that changed or left the queue, and new clusters as `WHOLE_CLUSTER`."""
    is_reset: bool = False
    """The changes before this cursor are not known: read every job again."""
    has_more: bool = False


class QueryChanges(Request[JobChanges]):
    """Which jobs have changed since an earlier answer. It costs nothing for the other jobs."""

    roles = USER_ROLES
    instance: str = ""
    cursor: int = 0


Action = Literal["hold", "release", "remove", "force-remove", "vacate", "vacate-fast"]
Result = Literal["done", "denied", "already", "wrong-status"]


class Outcome(Record):
    """What came of a change. No results at all means that no job was selected."""

    counts: dict[Result, int] = {}
    jobs: list[tuple[JobId, Result]] = []
    """For those that were named by their full id."""
    warnings: list[str] = []
    """What the client has to say of the jobs' inputs."""


class Act(Request[Outcome]):
    """Hold, release and removal of a DAG pass on to the jobs whose `DAGManJobId` names it."""

    roles, timeout = USER_ROLES, _BULK_TIMEOUT
    action: Action
    selection: Selection
    reason: str = ""
    subcode: int = 0
    image_failed: bool = False
    """For a hold by the operator: the reason is the kubelet's, and nobody's request."""


class Edit(Request[Outcome]):
    """Set attributes. One that the schedd keeps itself, such as Owner or JobStatus, is refused.

    So is a change to a job's files that could not take effect, or that needs `ReplaceInputs`.
    """

    roles, timeout = USER_ROLES, _BULK_TIMEOUT
    selection: Selection
    attrs: Attrs = {}
    raise_priority: int = 0
    """Added to each job's own JobPrio."""


class FinishDag(Request[None]):
    """End a job of the scheduler universe, which counts as running and is never matched."""

    roles = USER_ROLES
    job: JobId
    exit_code: int


class Backup(Stream[bytes]):
    """A consistent copy of the queue, history and spool, as a tar archive."""

    roles = only(Role.ADMIN)


class WorkersDied(Request[None]):
    """Kubernetes has proved that these `WorkerHello.instance`s run nothing: requeue their jobs."""

    roles = only(Role.ADMIN)
    instances: list[str]
    reason: str
    overused: bool = False
    """Whether they were evicted or killed for what they used, so that a job may be to blame."""


class BusyWorkers(Request[dict[str, str]]):
    """The name of each worker that jobs are running on, or were when last heard, by instance.

    An on-demand worker can name another's instance, but only its own name. Where several name one
    instance, their names are parted by spaces.
    """

    roles = only(Role.ADMIN)
