"""A worker's slots, the claims on them, and their ads. No resource is ever granted twice."""

from dataclasses import dataclass, field
from itertools import count

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
from condorpool.errors import Error
from condorpool.job.resources import Share, provisioned, remainder, share_of
from condorpool.job.slots import Host, hardware_ad, policy_ad, slot_layout
from condorpool.startd.events import Advertise, Key, Withdraw
from condorpool.wire.messages.files import File
from condorpool.wire.messages.worker import RequestClaim

_FROM_THE_JOB = {
    "User": "RemoteUser",
    "Owner": "RemoteOwner",
    "AccountingGroup": "AccountingGroup",
    "AcctGroup": "RemoteGroup",
    "ConcurrencyLimits": "ConcurrencyLimits",
}


class Declined(Error):
    """Why a claim is not granted."""


@dataclass(slots=True, eq=False)
class Claim:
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


@dataclass(slots=True, eq=False)
class Slot:
    """A static or a partitionable slot."""

    whole: ClassAd
    free: ClassAd
    claims: dict[int, Claim] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.whole.text("Name")

    @property
    def partitionable(self) -> bool:
        return self.whole.holds("PartitionableSlot")


class Machine:
    def __init__(self, config: Config, host: Host, now: float) -> None:
        self.claims: dict[str, Claim] = {}
        self.ad = ClassAd()
        """What all slots share."""
        self.edition = 0
        """Rises with each change of configuration."""
        self._host = host
        self._hardware = hardware_ad(config, host)
        self._status: Attrs = {}
        self._entered: Attrs = _entered(now)
        self._slots = [
            Slot(ClassAd(own, self.ad), ClassAd(own, self.ad)) for own in slot_layout(config, host)
        ]
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._policy = policy_ad(config, self._host) | self._hardware
        self.edition += 1
        self._rebuild()

    def report(self, status: Attrs, now: float) -> bool:
        """Set attributes that tell of the worker's condition. Says whether any is new."""
        changed = {name for name, value in status.items() if self._status.get(name) != value}
        if changed:
            self._status |= status
            self._entered = _entered(now) if "Draining" in changed else self._entered
            self._rebuild()
        return bool(changed)

    def grant(self, schedd: str, request: RequestClaim, now: float) -> Claim:
        if request.claim in self.claims:
            raise Declined("this claim exists already")
        job = ClassAd(request.job)
        named = [slot for slot in self._slots if slot.name == request.slot]
        for slot in named or self._slots:
            if slot.claims and not slot.partitionable:
                continue
            wanted = "Requirements" not in job or job.holds("Requirements", slot.free)
            if wanted and slot.free.holds("Requirements", job):
                share = share_of(job, slot.free)
                if share is not None:
                    return self._carve(slot, share, schedd, request.claim, job, now)
        raise Declined("no free slot of this worker matches the job")

    def release(self, claim: Claim, now: float) -> list[Advertise | Withdraw]:
        slot = claim.slot
        del self.claims[claim.id], slot.claims[claim.number]
        if not slot.partitionable:
            slot.free.update(_entered(now))
            return [self.slot_ad(slot)]
        self._recount(slot)
        return [Withdraw(claim.ad.text("Name")), self.slot_ad(slot)]

    def ads(self) -> list[Advertise]:
        """Those of the configured slots. A dynamic slot's follows its parent's."""
        return [self.slot_ad(slot) for slot in self._slots]

    def slot_ad(self, slot: Slot) -> Advertise:
        ad = self.ad.own() | self._entered | slot.free.own()
        if slot.partitionable:
            ad["NumDynamicSlots"] = len(slot.claims)
        elif slot.claims:
            return Advertise(ad | slot.claims[1].ad.own())
        if self.ad.holds("Draining"):
            ad |= {"State": "Drained", "Activity": "Retiring" if slot.claims else "Idle"}
        return Advertise(ad)

    def claim_ad(self, claim: Claim) -> Advertise:
        if claim.slot.partitionable:
            return Advertise(claim.ad.own(), claim.slot.name)
        return self.slot_ad(claim.slot)

    def _rebuild(self) -> None:
        self.ad.clear()
        self.ad.update(self._policy)
        self.ad.update({name: value for name, value in self._status.items() if value is not None})

    def _carve(
        self, slot: Slot, share: Share, schedd: str, id: str, job: ClassAd, now: float
    ) -> Claim:
        number = next(number for number in count(1) if number not in slot.claims)
        own = slot.whole.own()
        if slot.partitionable:
            own |= {name: None for name in own if name.startswith(("Assigned", "Available"))}
            own |= provisioned(share) | {
                "Name": slot.name.replace("@", f"_{number}@", 1),
                "SlotType": "Dynamic",
                "PartitionableSlot": False,
                "DynamicSlot": True,
            }
        own |= {"MyType": "Machine", "State": "Claimed", "ClaimId": id, "RemoteScheddName": schedd}
        own |= {ours: text for theirs, ours in _FROM_THE_JOB.items() if (text := job.text(theirs))}
        ad = ClassAd(own | _entered(now), self.ad)
        ad["SlotWeight"] = ad.number("SlotWeight", ad.integer("Cpus"))
        ad["CurrentRank"] = ad.number("Rank", 0.0, job)
        claim = self.claims[id] = slot.claims[number] = Claim(
            id, schedd, slot, number, share, ad, now
        )
        if slot.partitionable:
            self._recount(slot)
        return claim

    def _recount(self, slot: Slot) -> None:
        left = remainder(slot.whole, (claim.share for claim in slot.claims.values()))
        slot.free = ClassAd(slot.whole.own() | left, self.ad)


def _entered(now: float) -> Attrs:
    return {"EnteredCurrentState": int(now), "EnteredCurrentActivity": int(now)}
