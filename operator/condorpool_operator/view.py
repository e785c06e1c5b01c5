"""A snapshot of a pool, as its own daemons reported it. What is absent from it is unknown."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from condorpool.classad import ClassAd
from condorpool.spec import ON_DEMAND
from condorpool.wire.messages.access import AccessPoint
from condorpool.wire.messages.metrics import ScheddMetrics
from condorpool.wire.messages.negotiator import Bound, ResourceRequest
from condorpool_operator.kube.objects import Pod

OPERATOR, ADMIN = "operator", "admin"
"""Who drains a worker."""

SLOT_ATTRIBUTES = (
    *("MyType", "Machine", "WorkerGroup", "WorkerInstance", "WorkerOwner", "ImageOutdated"),
    *("SlotID", "State", "Cpus", "TotalCpus", "NumClaims", "NumJobs"),
    *("DrainedBy", "DrainReason", "WorkerProblem", "JobIsolation"),
    *("ConfigGeneration", "CredentialDigest", "RecentDaemonCoreDutyCycle"),
)


class Worker:
    """A worker's slot ads, but for the dynamic ones, and what each pass reads of them."""

    __slots__ = ("ad", "busy", "drained_by", "group", "problem", "slots")

    def __init__(self, slots: list[ClassAd]) -> None:
        self.slots, self.ad = slots, (ad := slots[0])
        self.group = ON_DEMAND if ad.text("WorkerOwner") else ad.text("WorkerGroup")
        self.busy = any(slot.holds("NumClaims") or slot.holds("NumJobs") for slot in slots)
        self.drained_by, self.problem = ad.text("DrainedBy"), ad.text("WorkerProblem")

    @property
    def open_slots(self) -> list[ClassAd]:
        if self.drained_by or self.problem:
            return []
        return [slot for slot in self.slots if slot.text("State") == "Unclaimed"]


def workers_of(slots: Iterable[ClassAd]) -> Generator[None, None, dict[str, Worker]]:
    """By name. It yields wherever it may be interrupted."""
    machines: dict[str, list[ClassAd]] = defaultdict(list)
    for slot in slots:
        machines[slot.text("Machine")].append(slot)
        yield
    workers = {}
    for name, ads in machines.items():
        workers[name] = Worker(ads)
        yield
    return workers


class Queue(NamedTuple):
    """A schedd's report of its queue."""

    jobs: Mapping[int, int] = {}
    """How many have each JobStatus."""
    busy: Mapping[str, str] = {}
    """The workers that it has jobs on, by the UID of their pod."""
    wants: Sequence[ResourceRequest] = ()


class Backlog(NamedTuple):
    """An autocluster of idle jobs, and the limits and quotas that bound how many could run."""

    want: ResourceRequest
    bounds: Sequence[Bound] = ()


class View(NamedTuple):
    """The ads and queue counts from one poll of a pool's daemons."""

    collector: ClassAd | None = None
    shards: Mapping[int, ClassAd] = {}
    daemons: Mapping[str, ClassAd] = {}
    """The negotiator, the schedds and the collector's further pods, by name."""
    workers: Mapping[str, Worker] = {}
    queues: Mapping[str, Queue] = {}
    backlogs: Sequence[Backlog] | None = ()
    """None if jobs are idle and the negotiator did not answer."""
    complete: bool = False
    """Whether the collector, every shard and every schedd answered."""
    listening: Sequence[tuple[int, int]] = ()
    """The pod and the index of each shard. One that is moving to another pod has two."""
    halted: Mapping[str, str] = {}
    """What each schedd said that closed our connection at once."""
    access_points: Sequence[AccessPoint] = ()
    metrics: Mapping[str, ScheddMetrics] = {}
    """Of the schedds that answer. They are some seconds older than the rest."""

    @classmethod
    def of(cls, daemons: Iterable[ClassAd], workers: Mapping[str, Worker]) -> Self:
        collector, shards, others, listening = None, {}, {}, []
        for ad in sorted(daemons, key=lambda ad: not ad.holds("Retiring")):
            pod = ad.integer("CollectorPod")
            if "ShardIndex" in ad:
                shards[ad.integer("ShardIndex")] = ad
                listening.append((pod, ad.integer("ShardIndex")))
            elif ad.text("MyType") == "Collector" and not pod:
                collector = ad
            else:
                others[ad.text("Name")] = ad
        return cls(collector, shards, others, workers, listening=listening)

    def answers(self, daemon: str) -> bool:
        if daemon == "collector":
            return self.collector is not None
        return daemon in (self.queues if daemon.startswith("schedd") else self.daemons)

    def ads(self) -> list[ClassAd]:
        """One for each process of the pool."""
        main = [] if self.collector is None else [self.collector]
        workers = (worker.ad for worker in self.workers.values())
        return [*main, *self.shards.values(), *self.daemons.values(), *workers]

    def worker_in(self, pod: Pod) -> Worker | None:
        """Never that of an earlier pod of this name, which a view may still show."""
        worker = self.workers.get(pod.name) if pod.node else None
        return worker if worker and worker.ad.text("WorkerInstance", pod.uid) == pod.uid else None

    def has_jobs_in(self, pod: Pod) -> bool:
        """An on-demand worker can give another pod's UID, but not another's name."""
        return any(pod.name in each.busy.get(pod.uid, "").split() for each in self.queues.values())

    def busy_instances(self) -> set[str]:
        return {instance for queue in self.queues.values() for instance in queue.busy}
