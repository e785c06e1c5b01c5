"""Jobs and their clusters. A job is its cluster's ad plus a small difference."""

from collections import Counter, deque
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec

from condorpool.classad import Attrs, ClassAd
from condorpool.job import JobId, Status
from condorpool.job.universe import is_dag, is_local
from condorpool.job.urls import redacted
from condorpool.wire.codec import pack, unpack
from condorpool.wire.messages import attrs as wire
from condorpool.wire.messages.files import Attempt, File

DEFERRED = 0
"""The status of a job that `max_idle` or `max_materialize` holds back. No query shows it."""

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD, _TRANSFERRING = Status

TRANSITIONS: dict[int, set[int]] = {
    DEFERRED: {_IDLE, _HELD, _REMOVED},
    # An idle job ends if it was released while an attempt was still finishing.
    _IDLE: {_RUNNING, _HELD, _REMOVED, _TRANSFERRING, _COMPLETED},
    _RUNNING: {_IDLE, _HELD, _REMOVED, _TRANSFERRING, _COMPLETED},
    # Its outputs are on its worker while it has a run, and in the spool afterwards.
    _TRANSFERRING: {_IDLE, _HELD, _REMOVED, _COMPLETED},
    # A DAG goes straight back to running, and a job held over its delivery back to that.
    _HELD: {_IDLE, _RUNNING, _REMOVED, _TRANSFERRING, _COMPLETED},
    # The spool can lose outputs that wait for condor_transfer_data.
    _COMPLETED: {_HELD, _REMOVED},
    _REMOVED: set(),
}
FINAL = (Status.COMPLETED, Status.REMOVED)
WAITING = (DEFERRED, Status.IDLE, Status.HELD)

INPUT_SET = "inputs/set/"
"""Begins the name of a manifest that jobs of any of one owner's clusters may share."""

_MOST_PASSED = 64
_MATCH_MACRO = b"$$("
SECRET = frozenset({"environment", "env"})
"""What only a job's owner may read."""


class Mailbox(NamedTuple):
    """Where the events of one user's courier wait."""

    owner: str
    courier: str


class Ahead(NamedTuple):
    """What is kept for the ad of a job that was sent ahead."""

    sent: int
    of_slot: wire.Attrs


class Run(msgspec.Struct, frozen=True, omit_defaults=True):
    """An attempt that may be running. While a job has one, it starts nowhere else."""

    number: int
    claim: str
    weight: float
    lease: float
    machine: str
    incarnation: str
    instance: str
    started: bool = False
    ended: int = 0
    """When its processes ended, once that is known."""
    is_outdated: bool = False
    """Whether the job or its files changed after it was sent, so that it cannot end the job."""
    disconnected: bool = False
    """Whether the job's log says that its worker is disconnected."""
    ahead: Ahead | None = None
    """While it waits in its claim's queue. Until then, the job's ad says nothing of it."""


class Resent(msgspec.Struct, frozen=True, omit_defaults=True):
    """The manifests of a job that does not use its cluster's. Empty for none.

    Its inputs have changed since it was submitted, or it was submitted with an `INPUT_SET`.
    """

    shared: str
    own: str
    superseded: list[str] = []
    """The changed inputs that its checkpoint may still have old copies of."""


class JobState(msgspec.Struct, omit_defaults=True):
    """What is stored of a job besides its status and ad, once it has changed at all."""

    run: Run | None = None
    undelivered: str = ""
    resent: Resent | None = None


class ClusterState(msgspec.Struct):
    """What is stored of a cluster besides its ad."""

    schedd: str
    courier: str
    submitted: int = 0
    varying: set[str] = set()
    """The attributes, in lower case, that some job was submitted with a value of its own for."""
    has_proc_inputs: bool = False
    host: str = ""
    """The name of the machine that submitted it."""


class Cluster:
    """The jobs of one cluster id, and the ad that they share."""

    def __init__(self, id: int, owner: str, ad: ClassAd, state: ClusterState) -> None:
        self.id = id
        self.owner = owner
        self.ad = ad
        self.state = state
        self.queued = ad.integer("QDate")
        self.is_local = is_local(ad)
        self.is_dag = is_dag(ad)
        self.dag = ad.integer("DAGManJobId")
        """The id of the DAG that it is a node of, or 0."""
        self.jobs: dict[int, Job] = {}
        self.counts: Counter[int] = Counter()
        self.deferred: deque[Job] = deque()
        self.resent = 0
        """How many of its jobs have `Resent` inputs."""
        self._uses: dict[str, int] = {}
        """How many of those use each manifest."""

    @cached_property
    def mentions_slot(self) -> bool:
        return _MATCH_MACRO in pack(self.ad.own())

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox(self.owner, self.state.courier)

    @cached_property
    def inputs(self) -> str:
        """The name of the manifest that holds the inputs that its jobs were submitted with."""
        return f"inputs/{self.id}"

    def uses(self, manifest: str) -> bool:
        """Whether a job in the queue has this among the manifests that jobs can share."""
        return manifest in self._uses or (self.resent < len(self.jobs) and manifest == self.inputs)

    def input_sets(self) -> list[str]:
        return [name for name in self._uses if name.startswith(INPUT_SET)]

    def count_inputs(self, job: "Job", change: int) -> None:
        if job.resent:
            self.resent += change
            for name in job.input_manifests:
                if uses := self._uses.pop(name, 0) + change:
                    self._uses[name] = uses

    def add(self, job: "Job") -> None:
        self.jobs[job.proc] = job
        self.counts[job.status] += 1
        if job.status == DEFERRED:
            self.deferred.append(job)

    def trim_deferred(self) -> None:
        """Keep a job that is still deferred at the head of the line."""
        while self.deferred and self.deferred[0].status != DEFERRED:
            self.deferred.popleft()

    def has_room(self) -> bool:
        """Whether another deferred job may appear. As in HTCondor, held jobs count as idle."""
        visible = len(self.jobs) - self.counts[DEFERRED]
        waiting = self.counts[Status.IDLE] + self.counts[Status.HELD]
        return waiting < max(1, self.ad.integer("JobMaterializeMaxIdle", waiting + 1)) and (
            visible < max(1, self.ad.integer("JobMaterializeLimit", visible + 1))
        )


class Job:
    """A job in the queue. Its ad stays packed until it changes, as a queue may hold millions."""

    __slots__ = (
        "_ad",
        "changed",
        "cluster",
        "idle_list",
        "next",
        "previous",
        "proc",
        "resent",
        "run",
        "status",
        "undelivered",
    )

    def __init__(self, cluster: Cluster, proc: int, status: int, packed: bytes) -> None:
        self.cluster = cluster
        self.proc = proc
        self.status = status
        self.run: Run | None = None
        self.undelivered = ""
        """The manifest of a finished job's outputs, until they are on the submitter's disk."""
        self.resent: Resent | None = None
        self.changed = False
        self.idle_list: IdleList | None = None
        """The list that it is in while it could start, between `previous` and `next`."""
        self.previous: Job | None = None
        self.next: Job | None = None
        self._ad: ClassAd | bytes = packed

    @property
    def id(self) -> JobId:
        return self.cluster.id, self.proc

    def __str__(self) -> str:
        return f"{self.cluster.id}.{self.proc}"

    @property
    def in_queue(self) -> bool:
        return self.proc in self.cluster.jobs

    @property
    def is_open(self) -> bool:
        """Whether its last event is still to come."""
        return self.run is not None or self.status not in FINAL

    @property
    def is_ahead(self) -> bool:
        """Whether it was sent to a worker ahead of its turn, and is not known to have had that."""
        return self.run is not None and self.run.ahead is not None

    @property
    def mentions_slot(self) -> bool:
        """Whether any attribute has `$$()`. Searching the packed ad spares looking at each."""
        return self.cluster.mentions_slot or _MATCH_MACRO in self.packed()

    @property
    def attempt(self) -> Attempt | None:
        return Attempt(*self.id, self.run.number) if self.run else None

    @property
    def inputs(self) -> str:
        return f"inputs/{self}"

    @property
    def input_manifests(self) -> tuple[str, str]:
        """The one that it may share with its cluster, and the one laid over that, if any."""
        if self.resent:
            return self.resent.shared, self.resent.own
        return self.cluster.inputs, self.inputs if self.cluster.state.has_proc_inputs else ""

    @property
    def checkpoint(self) -> str:
        return f"checkpoint/{self}"

    def outputs(self, attempt: int) -> str:
        return f"outputs/{self}/{attempt}"

    def piece(self, attempt: int, piece: File) -> str:
        return f"{self.outputs(attempt)}/{piece.name[:64]}/{piece.offset}+{piece.size}"

    def own(self) -> Attrs:
        if not isinstance(self._ad, bytes):
            return self._ad.own()
        attrs = unpack(self._ad, wire.Attrs)
        attrs["ProcId"] = self.proc
        attrs["JobStatus"] = int(self.status)
        attrs["GlobalJobId"] = f"{self.cluster.state.schedd}#{self}#{self.cluster.queued}"
        return attrs

    def packed(self) -> bytes:
        return self._ad if isinstance(self._ad, bytes) else pack(self._ad.own())

    @property
    def ad(self) -> ClassAd:
        """For reading. Changes go through `Queue.update`."""
        return ClassAd(self.own(), self.cluster.ad) if isinstance(self._ad, bytes) else self._ad

    def unpacked(self) -> ClassAd:
        """Its ad, for much reading. It stays unpacked."""
        self._ad = ad = self.ad
        return ad

    def repack(self) -> None:
        """Take no more and no less memory than after a restart, when jobs share no values."""
        self._ad = self.packed()

    def set(self, attrs: Attrs) -> None:
        self.changed = True
        self.unpacked().assign(attrs)

    def unset(self, *names: str) -> None:
        """Remove attributes that the schedd itself had set."""
        self.unpacked().remove(names)


class IdleList:
    """An autocluster's jobs of one priority, in line.

    Each job points to its neighbours: a table of a million would stall the schedd as it grew.
    """

    __slots__ = ("_last", "autocluster", "first", "priority")

    def __init__(self, autocluster: int, priority: int) -> None:
        self.autocluster = autocluster
        self.priority = priority
        self.first: Job | None = None
        self._last: Job | None = None

    def join(self, job: Job, first: bool) -> None:
        """Jobs that come back from workers unstarted may do so in any order, and regain theirs."""
        previous, next = (None, self.first) if first else (self._last, None)
        for _ in range(_MOST_PASSED if first and "JobStartDate" not in job.ad else 0):
            if not (next and next.cluster is job.cluster and next.proc < job.proc):
                break
            previous, next = next, next.next
        self._link(previous, job)
        self._link(job, next)
        job.idle_list = self

    def leave(self, job: Job) -> None:
        self._link(job.previous, job.next)
        job.idle_list = job.previous = job.next = None

    def _link(self, previous: Job | None, next: Job | None) -> None:
        if previous:
            previous.next = next
        else:
            self.first = next
        if next:
            next.previous = previous
        else:
            self._last = previous


def job_of_manifest(name: str) -> JobId:
    """The job that a manifest of outputs came from."""
    cluster, proc = name.split("/")[1].split(".")
    return int(cluster), int(proc)


_redacted = lru_cache(16)(redacted)
"""A cluster's jobs share their values, which may list thousands of URLs."""


def without_secrets(ad: ClassAd) -> ClassAd:
    return ClassAd(
        {
            name: _redacted(value) if type(value) is str and "://" in value else value
            for name, value in ad.flat().items()
            if name.lower() not in SECRET
        }
    )
