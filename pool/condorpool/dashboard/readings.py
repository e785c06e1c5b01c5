"""What the overview shows of each daemon. Only counts are asked for, never every ad."""

from msgspec import Struct

from condorpool.classad import ClassAd
from condorpool.client.pool import Pool
from condorpool.job import Status
from condorpool.job.images import WORKER_IMAGE, WORKER_OWNER


class Totals(Struct):
    """Counts of jobs by status."""

    running: int
    idle: int
    held: int


class Group(Struct):
    """The size and use of a worker group, or of the on-demand workers of one owner and image."""

    name: str = ""
    owner: str = ""
    image: str = ""
    workers: int = 0
    draining: int = 0
    pending: int = 0
    most: int | None = None
    problem: str = ""
    cpus: float = 0
    busy_cpus: float = 0
    claimed_slots: int = 0

    def add(self, slot: ClassAd, count: int, cpus: float) -> None:
        """Count slots that are alike, with these CPUs among them."""
        self.cpus += cpus
        if slot.text("State") == "Claimed":
            self.busy_cpus += cpus
            self.claimed_slots += count
        if slot.integer("SlotID") == 1 and not slot.holds("DynamicSlot"):  # one for each worker
            self.workers += count
            self.draining += count * slot.holds("Draining")


class Spool(Struct):
    """A schedd's volume, in MiB."""

    size: int
    free: int
    trouble: str


class Share(Struct):
    """A submitter's use of the pool, and their priority."""

    name: str
    used: float
    idle: int
    priority: float


class Decision(Struct):
    """A change that the operator's tuner made or advises."""

    time: int
    setting: str
    value: str
    evidence: str
    advice: bool


class AccessPoint(Struct):
    """One user's access point."""

    owner: str
    state: str
    reason: str
    image: str
    busy: list[str]


class Collected(Struct):
    """What the collector's ads say of the pool."""

    groups: list[Group] = []
    """All on-demand workers are one of these."""
    on_demand: list[Group] = []
    access_points: list[AccessPoint] = []
    spools: dict[str, Spool] = {}
    duty: dict[str, float | None] = {}
    """The duty cycle of each shard, and of the other central daemons."""
    tuning: str = ""
    """The operator's mode; empty if the pool has no operator."""
    decisions: list[Decision] = []
    unreachable: list[str] = []


def read_totals(schedd: Pool) -> Totals:
    counts = schedd.totals()
    return Totals(counts[Status.RUNNING], counts[Status.IDLE], counts[Status.HELD])


def read_shares(pool: Pool) -> list[Share]:
    shares = [
        Share(
            ad.text("Name"),
            ad.number("WeightedResourcesUsed"),
            ad.integer("IdleJobs"),
            ad.number("Priority"),
        )
        for ad in pool.accountant.shares().submitters
    ]
    return sorted(shares, key=lambda share: (-share.used, -share.idle))


def read_collector(pool: Pool) -> Collected:
    """If a shard is silent this raises, since every figure might be too low."""
    collected, workers = Collected(), _Workers()
    kind = ["WorkerGroup", "State", "DynamicSlot", "SlotID", "Draining", WORKER_OWNER, WORKER_IMAGE]
    for slot, count, sums in pool.count_ads("Machine", group_by=kind, sums=["Cpus"]):
        workers.add_slots(slot, count, sums["Cpus"])
    for ad in pool.ads("Collector", "Negotiator", "Scheduler", "WorkerGroup", "Operator"):
        match kind_of_ad := ad.text("MyType"):
            case "WorkerGroup":
                workers.add_group(ad)
            case "Operator":
                collected.tuning = ad.text("Tuning")
                collected.decisions = _decisions(ad, "Advice") + _decisions(ad, "Decisions")
            case _:
                collected.duty[ad.text("Name")] = ad.number("RecentDaemonCoreDutyCycle")
        if kind_of_ad == "Scheduler":
            size, free = ad.integer("SpoolSizeMiB"), ad.integer("SpoolFreeMiB")
            collected.spools[ad.text("Name")] = Spool(size, free, ad.text("StorageTrouble"))
        collected.unreachable += filter(None, ad.text("UnreachableWorkers").split(","))
    collected.groups = list(workers.groups.values())
    collected.on_demand = list(workers.on_demand.values())
    collected.access_points = [
        AccessPoint(each.owner, each.state, each.reason, each.image, each.busy)
        for each in pool.access_points()
    ]
    return collected


class _Workers:
    """Adds up slots, and the operator's ads, by group."""

    ON_DEMAND = "on demand"

    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self.on_demand: dict[tuple[str, str], Group] = {}

    def add_slots(self, slot: ClassAd, count: int, cpus: float) -> None:
        if owner := slot.text(WORKER_OWNER):
            self._of_owner(owner, slot.text(WORKER_IMAGE)).add(slot, count, cpus)
        name = self.ON_DEMAND if owner else slot.text("WorkerGroup", "(none)")
        self._group(name).add(slot, count, cpus)

    def add_group(self, ad: ClassAd) -> None:
        name = ad.text("WorkerGroup") or ad.text("Name")
        group = self._group(self.ON_DEMAND if ad.holds("OnDemand") else name)
        group.pending += ad.integer("PendingWorkers")
        group.most = ad.integer("MaxWorkers")
        group.problem = group.problem or ad.text("PendingReason")
        for wait in _listed(ad, "Waiting"):
            self._of_owner(wait.text("Owner"), wait.text("Image")).problem = wait.text("Reason")

    def _group(self, name: str) -> Group:
        return self.groups.setdefault(name, Group(name))

    def _of_owner(self, owner: str, image: str) -> Group:
        return self.on_demand.setdefault((owner, image), Group(owner=owner, image=image))


def _decisions(operator: ClassAd, attribute: str) -> list[Decision]:
    """The latest first."""
    return [
        Decision(
            ad.integer("Time"),
            ad.text("Setting"),
            ad.text("Value"),
            ad.text("Evidence"),
            advice=attribute == "Advice",
        )
        for ad in reversed(_listed(operator, attribute))
    ]


def _listed(ad: ClassAd, attribute: str) -> list[ClassAd]:
    items = ad.evaluate(attribute)
    return [item for item in items if isinstance(item, ClassAd)] if isinstance(items, list) else []
