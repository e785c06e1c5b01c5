"""A worker's slots, the claims on them, and their ads. No resource is ever granted twice."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd, Expr, store
from condorpool.config import Config
from condorpool.job.images import ordinary_worker_ad
from condorpool.job.resources import Share, provisioned, remainder, share_of
from condorpool.job.slots import Host, hardware_ad, policy_ad, slot_attrs, slot_layout, slot_policy
from condorpool.startd.events import Advertise, CronOutput, Key, Release, Withdraw
from condorpool.startd.state.outbox import Outbox
from condorpool.wire.messages.files import File
from condorpool.wire.messages.worker import (
    ClaimEnded,
    ClaimGranted,
    JobsReturned,
    RequestClaim,
    StartJob,
)

MAX_QUEUED = 64
_FROM_THE_JOB = {
    "User": "RemoteUser",
    "AccountingGroup": "AccountingGroup",
    "AcctGroup": "RemoteGroup",
    "ConcurrencyLimits": "ConcurrencyLimits",
}
_IDLE: Attrs = {
    "Activity": "Idle",
    "JobId": None,
    "GlobalJobId": None,
    "JobStart": None,
    "MemoryUsage": None,
}
_NO_LOAD: Attrs = {"LoadAvg": 0.0, "CondorLoadAvg": 0.0}
_NOT_FROM_CRON = {"mytype", "machine", "myaddress", "requirements", "slotmergeconstraint"}


class Queued(NamedTuple):
    """A job that was sent ahead, and when it came."""

    start: StartJob
    since: float


@dataclass(slots=True, eq=False)
class Claim:
    """A schedd's claim on a static slot, or on a dynamic slot made for it."""

    id: str
    schedd: str
    slot: "Slot"
    number: int
    share: Share
    ad: ClassAd
    """The claimed slot's."""
    since: float
    open: bool = True
    """Whether it takes further jobs."""
    running: Key | None = None
    cluster: ClassAd | None = None
    """With `inputs`, what the jobs on it have in common."""
    inputs: list[File] = field(default_factory=list)
    brief: bool = False
    """Whether its last job ended within moments."""
    queue: list[Queued] = field(default_factory=list)
    """The jobs that wait for the running one."""


@dataclass(slots=True, eq=False)
class Slot:
    """A static or a partitionable slot."""

    policy: ClassAd
    """What it and its claims have that other slots may not. Their ads are laid over this."""
    whole: ClassAd
    free: ClassAd
    claims: dict[int, Claim] = field(default_factory=dict)
    other_load: float = 0.0
    """Its share of the load that is not of this worker's jobs."""

    @property
    def name(self) -> str:
        return self.whole.text("Name")

    @property
    def partitionable(self) -> bool:
        return self.whole.holds("PartitionableSlot")


class Machine:
    """The worker's slots: it grants and closes claims, and advertises each change."""

    def __init__(self, out: Outbox, config: Config, host: Host) -> None:
        self.claims: dict[str, Claim] = {}
        self.ad = ClassAd()
        """What all slots share."""
        self._out = out
        self._host = host
        self._hardware = hardware_ad(config, host)
        self._ad_version = 0
        self._status: Attrs = {}
        self._since = self._entered()
        self._cron: dict[str, dict[str, CronOutput]] = {}
        self._of_slots: Attrs = {}
        """What the slots see of each other."""
        self.slots: list[Slot] = []
        for own in slot_layout(config, host):
            policy = ClassAd({}, self.ad)
            self.slots.append(Slot(policy, ClassAd(own, policy), ClassAd(own, policy)))
        self._slots = {slot.name: slot for slot in self.slots}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._policy = policy_ad(config, self._host) | self._hardware
        self._policies = {slot: slot_policy(config, slot.whole.own()) for slot in self.slots}
        self._slot_attrs = config.words("STARTD_SLOT_ATTRS")
        self._job_attrs = config.words("STARTD_JOB_ATTRS") + config.words("STARTD_JOB_EXPRS")
        self._of_slots = {}
        self._rebuild()
        self._share()

    def add_facts(self, facts: Attrs) -> None:
        """They are advertised from the next `configure`."""
        if facts:
            self._host = self._host._replace(facts=self._host.facts | facts)
            self._hardware |= ordinary_worker_ad(self._host.facts)

    def merge(self, output: CronOutput) -> None:
        """Take a `STARTD_CRON` job's attributes in place of its last ones."""
        records = self._cron.setdefault(output.job, {})
        if output.tag is None:
            records.clear()
        elif records.get(output.tag) == output:
            return
        else:
            records[output.tag] = output
        self._rebuild()
        self._share()

    def show_loads(self, of_claims: dict[str, float], other: float) -> None:
        """Each slot has its job's load, and a share by cores of the `other` load on the host."""
        cores = max(self.ad.integer("TotalCpus"), self._host.cpus)
        for slot in self.slots:
            share = round(other * slot.whole.integer("Cpus") / cores, 1)
            changed, slot.other_load = share != slot.other_load, share
            for claim in slot.claims.values():
                load = round(of_claims.get(claim.id, 0.0), 1)
                whole = load if slot.partitionable else round(load + share, 1)
                if (claim.ad["CondorLoadAvg"], claim.ad["LoadAvg"]) != (load, whole):
                    claim.ad.update({"CondorLoadAvg": load, "CpusUsage": load, "LoadAvg": whole})
                    self._advertise_claim(claim)
            if changed:
                slot.policy["LoadAvg"] = share
                self._advertise(slot)
        self._share()

    def slot_count(self) -> int:
        return sum(1 + len(slot.claims) * slot.partitionable for slot in self.slots)

    def report(self, status: Attrs) -> None:
        """Set attributes that tell of the worker's condition."""
        if changed := {name for name, value in status.items() if self._status.get(name) != value}:
            self._status |= status
            self._since = self._entered() if "Draining" in changed else self._since
            self._rebuild()

    def grant(self, schedd: str, request: RequestClaim, reject_reason: str) -> None:
        job = ClassAd(request.job)
        if request.claim in self.claims:
            return
        if reject_reason or (found := self._find(job, request.slot)) is None:
            why = reject_reason or "no free slot of this worker matches the job"
            self._out.tell(schedd, ClaimEnded(request.claim, why))
            return
        claim, peer = self._carve(*found, schedd, request.claim, job), self._out.peers[schedd]
        shared = None if peer.ad_version == self._ad_version else self.ad.own()
        peer.ad_version = self._ad_version
        own = claim.slot.policy.own() | claim.ad.own()
        self._out.tell(schedd, ClaimGranted(claim.id, own, shared, MAX_QUEUED))
        if claim.slot.partitionable:
            self._recount(claim.slot)
        self._advertise_claim(claim)
        self._share()

    def close(self, claim: Claim, reason: str) -> None:
        """Start nothing more on the claim, and give back its share if nothing runs on it."""
        if claim.open:
            claim.open = False
            self._out.tell(claim.schedd, ClaimEnded(claim.id, reason))
        self.return_queue(claim)
        if claim.running or self.claims.get(claim.id) is not claim:
            return
        slot = claim.slot
        del self.claims[claim.id], slot.claims[claim.number]
        if slot.partitionable:
            self._out.put(Withdraw(claim.ad.text("Name")))
            self._recount(slot)
        else:
            slot.free.update(self._entered())
            self._advertise(slot)
        self._out.put(Release(claim.id))
        self._share()

    def return_queue(self, claim: Claim) -> None:
        """Give the jobs that wait on a claim back to its schedd."""
        if claim.queue:
            attempts = [queued.start.attempt for queued in claim.queue]
            self._out.tell(claim.schedd, JobsReturned(attempts))
            claim.queue.clear()

    def show(self, claim: Claim, of_job: Attrs, job: ClassAd) -> None:
        """Advertise what runs on the claim, if that has changed."""
        shown = _IDLE | of_job
        for name in self._job_attrs:
            if name not in claim.slot.whole:  # a job does not say what its slot is
                shown.setdefault(name, store(job.evaluate(name)))
        if any(claim.ad.get(name) != value for name, value in shown.items()):
            if claim.ad["Activity"] != shown["Activity"]:
                shown["EnteredCurrentActivity"] = int(self._out.now)
            claim.ad.update(shown)
            self._advertise_claim(claim)
            self._share()

    def _find(self, job: ClassAd, name: str) -> tuple[Slot, Share] | None:
        for slot in [self._slots[name]] if name in self._slots else self._slots.values():
            if slot.claims and not slot.partitionable:
                continue
            wanted = "Requirements" not in job or job.holds("Requirements", slot.free)
            willing = wanted and slot.free.holds("Requirements", job)
            if willing and (share := share_of(job, slot.free)):
                return slot, share
        return None

    def _carve(self, slot: Slot, share: Share, schedd: str, id: str, job: ClassAd) -> Claim:
        number = next(number for number in count(1) if number not in slot.claims)
        own = slot.whole.own() | _NO_LOAD
        if slot.partitionable:
            own |= {name: None for name in own if name.startswith(("Assigned", "Available"))}
            own |= provisioned(share) | {
                "Name": slot.name.replace("@", f"_{number}@", 1),
                "SlotType": "Dynamic",
                "PartitionableSlot": False,
                "DynamicSlot": True,
                "DSlotId": number,
                "ParentSlotId": own["SlotID"],
            }
        else:
            own["LoadAvg"] = slot.other_load
        own |= {"MyType": "Machine", "State": "Claimed", "ClaimId": id, "RemoteScheddName": schedd}
        own |= {ours: text for theirs, ours in _FROM_THE_JOB.items() if (text := job.text(theirs))}
        own |= {"RemoteOwner": own.get("RemoteUser"), "ClientMachine": schedd}
        ad = ClassAd(own | self._entered(), slot.policy)
        ad["SlotWeight"] = ad.number("SlotWeight", ad.integer("Cpus"))
        ad["CurrentRank"] = ad.number("Rank", 0.0, job)
        claim = Claim(id, schedd, slot, number, share, ad, self._out.now)
        self.claims[id] = slot.claims[number] = claim
        return claim

    def _recount(self, slot: Slot) -> None:
        left = remainder(slot.whole, (claim.share for claim in slot.claims.values()))
        slot.free = ClassAd(slot.whole.own() | left, slot.policy)
        self._advertise(slot)

    def _share(self) -> None:
        """Show the slots what has changed of each other's `STARTD_SLOT_ATTRS`."""
        if self._slot_attrs:
            # The claimed ad of a static slot has that slot's name, and so replaces its free one.
            ads = [ClassAd(self._since | slot.free.own(), slot.policy) for slot in self.slots]
            ads += [claim.ad for claim in self.claims.values()]
            if (seen := slot_attrs(self._slot_attrs, ads)) != self._of_slots:
                self._of_slots = seen
                self._rebuild()

    def _rebuild(self) -> None:
        self._ad_version += 1
        self.ad.clear()
        self.ad.update(self._policy | self._of_slots)
        self.ad.update({name: value for name, value in self._status.items() if value is not None})
        for slot in self.slots:
            slot.policy.clear()
            slot.policy.update(self._policies[slot])
            for records in self._cron.values():
                for output in records.values():
                    slot.policy.update(self._from_cron(output, slot))
            slot.policy["LoadAvg"] = slot.other_load
            self._advertise(slot)

    def _from_cron(self, output: CronOutput, slot: Slot) -> Attrs:
        """What of this output is for the slot. It cannot change what the worker is or has."""
        ad, number = ClassAd(output.attrs), slot.whole.integer("SlotID")
        constraint = ad.get("SlotMergeConstraint", True)
        if (
            (output.slots and str(number) not in output.slots)
            or ad.get("SlotID", number) != number
            or not (constraint.holds(slot.whole) if isinstance(constraint, Expr) else constraint)
        ):
            return {}
        fixed = _NOT_FROM_CRON | set(
            map(str.lower, (*self._hardware, *self._status, *slot.whole.own()))
        )
        return {name: value for name, value in output.attrs.items() if name.lower() not in fixed}

    def _advertise(self, slot: Slot) -> None:
        ad = self.ad.own() | slot.policy.own() | self._since | slot.free.own()
        if self._status.get("Draining"):
            ad |= {"State": "Drained", "Activity": "Retiring" if slot.claims else "Idle"}
        if slot.partitionable:
            ad["NumDynamicSlots"] = len(slot.claims)
        elif slot.claims:
            ad |= slot.claims[1].ad.own()
        self._out.put(Advertise(ad))

    def _advertise_claim(self, claim: Claim) -> None:
        if claim.slot.partitionable:
            self._out.put(Advertise(claim.ad.own(), claim.slot.name))
        else:
            self._advertise(claim.slot)

    def _entered(self) -> Attrs:
        return dict.fromkeys(("EnteredCurrentState", "EnteredCurrentActivity"), int(self._out.now))
