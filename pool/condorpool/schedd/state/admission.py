"""A submission on its way in: checked, completed and built, but not yet in the queue.

What takes long is a generator, which yields wherever other work may come between.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from condorpool.classad import Attrs, ClassAd, Expr
from condorpool.classad.values import MAX_INT
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.job.defaults import DEFAULTS
from condorpool.job.events import DETAILS, INFORMATION_ATTRS, ROUTING, EventKind
from condorpool.job.images import PLACEMENT
from condorpool.job.placement import SOURCES, placement
from condorpool.job.universe import runs_on_submitter
from condorpool.schedd.state import suspects
from condorpool.schedd.state.jobs import DEFERRED, INPUT_SET, Cluster, ClusterState, Job, Resent
from condorpool.schedd.state.journal import Manifest, PendingEvent
from condorpool.schedd.state.queue import information, values_of
from condorpool.schedd.state.site_rules import SiteRules
from condorpool.schedd.state.space import Kind
from condorpool.wire.codec import pack
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.queue import NewCluster
from condorpool.wire.settings import OnDemandRules

MAX_AD = 1 << 20
"""Bytes, for a cluster's ad and for each job's difference."""
MAX_SIZE = 1 << 30
"""Bytes of a submission's ads, inline files and events."""
MAX_COURIER_NAME = 256

PROTECTED = frozenset(
    name.lower()
    for name in (
        *("MyType", "Owner", "User", "ClusterId", "ProcId", "GlobalJobId", "QDate"),
        *("JobStatus", "EnteredCurrentStatus", "NumShadowStarts", "NumCkpts"),
        *(suspects.CRASHES, suspects.LIMIT),
        *PLACEMENT,
    )
)
"""The attributes that the schedd alone sets."""

_COUNTERS: Attrs = {
    "NumJobStarts": 0,
    "NumJobCompletions": 0,
    "NumShadowStarts": 0,
    "RemoteWallClockTime": 0.0,
    "RemoteUserCpu": 0.0,
    "RemoteSysCpu": 0.0,
    "ExitBySignal": False,
}
_STORED_TYPES = {type(None), bool, int, float, str, Expr}
_SUBMIT_EVENT = (*ROUTING, *DETAILS[EventKind.SUBMIT])
_JOBS_IN_AN_EVENT = 1000
_ROW_OVERHEAD = 16


def check_values(*ads: Attrs) -> None:
    if not set(map(type, chain.from_iterable(map(dict.values, ads)))) <= _STORED_TYPES:
        raise Error("an attribute's value must be a number, a string, a boolean or an expression")


class Admission:
    """The clusters, manifests and submit events of one submission."""

    def __init__(
        self,
        schedd: str,
        owner: str,
        domain: str,
        now: float,
        max_jobs: int,
        rules: SiteRules | None = None,
        on_demand: OnDemandRules | None = None,
    ) -> None:
        self.owner = owner
        self.clusters: dict[int, Cluster] = {}
        self.manifests: dict[int, dict[str, Manifest]] = {}
        self.jobs = 0
        self._schedd, self._domain, self._now, self._max_jobs = schedd, domain, now, max_jobs
        self.rules = rules
        self._on_demand = on_demand or OnDemandRules()
        self._events: dict[int, list[Event]] = {}
        self._sets: dict[int, tuple[str, Manifest]] = {}
        self.size = 0
        self.ad_sizes: Counter[int] = Counter()
        """What the ads of each cluster take in the queue file."""

    def add(self, part: NewCluster) -> Iterator[None]:
        """Its values must have passed `check_values`."""
        self.jobs += len(part.procs)
        if self.jobs > self._max_jobs:
            raise Error(f"a submission may have at most {self._max_jobs} jobs")
        if self.rules:
            queued = len(self.clusters[part.id].jobs) if part.id in self.clusters else 0
            part = yield from self.rules.apply(part, queued, self._identity(part.id))
        before = self.size
        cluster = self.clusters.get(part.id) or self._open(part)
        varying = {name.lower() for name in set(chain.from_iterable(part.procs))}
        first, has_protected = len(cluster.jobs), not varying.isdisjoint(PROTECTED)
        status, shown = _first_status(cluster, cluster.ad), _shown_at_first(cluster.ad)
        if placement_varies := not varying.isdisjoint(SOURCES):
            varying.update(map(str.lower, PLACEMENT))
        if "jobuniverse" in varying:
            yield from _require_one_place(cluster, part.procs)
        for proc, attrs in enumerate(part.procs, first):
            if has_protected:
                status = _first_status(cluster, ClassAd(attrs, cluster.ad))
                attrs = _unprotected(attrs)
                yield None
            if placement_varies:
                own = self._placement(ClassAd(attrs, cluster.ad))
                attrs = attrs | {
                    n: own.get(n) for n in PLACEMENT if own.get(n) != cluster.ad.get(n)
                }
                yield None
            waits = proc >= shown and status == Status.IDLE
            cluster.add(Job(cluster, proc, DEFERRED if waits else status, self._pack(attrs)))
        self.ad_sizes[part.id] += self.size - before + _ROW_OVERHEAD * len(part.procs)
        cluster.state.varying |= varying
        cluster.state.submitted = cluster.ad["TotalSubmitProcs"] = len(cluster.jobs)
        yield from self._announce(cluster, range(first, len(cluster.jobs)))
        for proc, files in part.proc_inputs.items():
            if proc not in cluster.jobs or cluster.jobs[proc].resent:
                raise Error(f"there are inputs for job {part.id}.{proc}, but no such job")
            cluster.state.has_proc_inputs = True
            self.manifests[part.id][cluster.jobs[proc].inputs] = Manifest(
                self.owner, Kind.INPUT, files
            )
        yield from self._assign_sets(cluster, part, range(first, len(cluster.jobs)))
        self.size += len(pack((part.inputs, part.proc_inputs, part.input_sets)))

    def _assign_sets(self, cluster: Cluster, part: NewCluster, procs: range) -> Iterator[None]:
        """Have each job that names a set of inputs use that set's one manifest."""
        for number, files in part.input_sets.items():
            digest = hashlib.sha256(pack((self.owner, files))).hexdigest()
            self._sets[number] = INPUT_SET + digest, Manifest(self.owner, Kind.INPUT, files)
            yield None
        manifests = self.manifests[cluster.id]
        for proc, number in part.proc_sets.items():
            if proc not in procs or number not in self._sets or manifests[cluster.inputs].files:
                raise Error(f"job {cluster.id}.{proc} cannot have this set of inputs")
            shared, manifests[shared] = self._sets[number]
            job = cluster.jobs[proc]
            job.resent = Resent(shared, job.inputs if proc in part.proc_inputs else "")
            cluster.count_inputs(job, 1)
            self.size += len(pack(job.resent))
            yield None

    def address_to(self, courier: str, host: str = "") -> None:
        if len(courier) > MAX_COURIER_NAME:
            raise Error(f"a courier's name may have at most {MAX_COURIER_NAME} characters")
        for cluster in self.clusters.values():
            cluster.state.courier, cluster.state.host = courier, host[:MAX_COURIER_NAME]

    def free(self, id: int, is_queued: bool) -> Iterator[None]:
        """Let go of a cluster. The garbage collector seldom looks at anything this old."""
        cluster, manifests, events = (
            self.clusters.pop(id),
            self.manifests.pop(id),
            self._events.pop(id),
        )
        while manifests:
            manifests.popitem()
            yield None
        while events:
            events.pop()
            yield None
        if not is_queued:
            cluster.deferred.clear()
            while cluster.jobs:
                cluster.jobs.popitem()
                yield None

    def events(self) -> Iterator[PendingEvent]:
        for cluster in self.clusters.values():
            if cluster.mailbox.courier:
                yield from (
                    PendingEvent(cluster.mailbox, event) for event in self._events[cluster.id]
                )

    def _open(self, part: NewCluster) -> Cluster:
        if not part.procs:
            raise Error(f"cluster {part.id} has no jobs")
        held = ClassAd(part.ad).integer("JobStatus") == Status.HELD
        ours = self._identity(part.id) | {"JobStatus": int(Status.HELD if held else Status.IDLE)}
        attrs = _COUNTERS | _unprotected(part.ad) | ours
        attrs |= self._placement(ClassAd(attrs))
        self._pack(attrs)
        ad = ClassAd(attrs, DEFAULTS)
        cluster = Cluster(part.id, self.owner, ad, ClusterState(self._schedd, ""))
        self.clusters[part.id] = cluster
        self.manifests[part.id] = {cluster.inputs: Manifest(self.owner, Kind.INPUT, part.inputs)}
        self._events[part.id] = []
        return cluster

    def _placement(self, job: ClassAd) -> Attrs:
        return placement(job, self.owner, self._on_demand)

    def _identity(self, cluster: int) -> Attrs:
        return {
            "MyType": "Job",
            "ClusterId": cluster,
            "Owner": self.owner,
            "User": f"{self.owner}@{self._domain}",
            "QDate": int(self._now),
            "EnteredCurrentStatus": int(self._now),
        }

    def _pack(self, attrs: Attrs) -> bytes:
        packed = pack(attrs)
        if len(packed) > MAX_AD:
            raise Error(f"a job's ad may hold at most {MAX_AD >> 10} KiB")
        self.size += len(packed)
        return packed

    def _announce(self, cluster: Cluster, procs: range) -> Iterator[None]:
        """One submit event stands for a run of jobs that would have the same."""
        varies = not cluster.state.varying.isdisjoint(map(str.lower, _SUBMIT_EVENT))
        varies |= INFORMATION_ATTRS in cluster.ad
        varies |= INFORMATION_ATTRS.lower() in cluster.state.varying
        events, step = self._events[cluster.id], 1 if varies else _JOBS_IN_AN_EVENT
        for proc in procs[::step]:
            job = cluster.jobs[proc].ad if varies else cluster.ad
            ad = values_of(job, _SUBMIT_EVENT) | information(job)
            if varies and proc % _JOBS_IN_AN_EVENT and ad == events[-1].ad:
                events[-1].count += 1
            else:
                count = min(step, procs.stop - proc)
                events.append(
                    Event(EventKind.SUBMIT, (cluster.id, proc), self._now, ad, count=count)
                )
                self.size += len(pack(ad))
                if self.size > MAX_SIZE:
                    raise Error(f"a submission may hold at most {MAX_SIZE >> 20} MiB")
            yield None


def _unprotected(attrs: Attrs) -> Attrs:
    return {name: value for name, value in attrs.items() if name.lower() not in PROTECTED}


def _require_one_place(cluster: Cluster, procs: list[Attrs]) -> Iterator[None]:
    for attrs in procs:
        if runs_on_submitter(ClassAd(attrs, cluster.ad)) != runs_on_submitter(cluster.ad):
            raise Error(
                "jobs of the local and scheduler universes cannot share a cluster with others: "
                "submit them apart"
            )
        yield None


def _first_status(cluster: Cluster, ad: ClassAd) -> int:
    if ad.integer("JobStatus") == Status.HELD:
        return Status.HELD
    return Status.RUNNING if cluster.is_dag else Status.IDLE


def _shown_at_first(ad: ClassAd) -> int:
    """How many jobs `max_idle` and `max_materialize` let in as soon as they are queued."""
    limits = ("JobMaterializeMaxIdle", "JobMaterializeLimit")
    return max(1, min(ad.integer(name, MAX_INT) for name in limits))
