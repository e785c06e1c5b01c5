"""What a new worker of a group would offer, for the autoscaler and for `why`."""

from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
from condorpool.job.resources import resource_names
from condorpool.job.slots import Host, new_worker_slots, policy_ad
from condorpool.spec import WorkerGroup, shape_of
from condorpool_operator.decide.fleet import Group

_UNBORN = Host("new-worker", facts={})


class Offer(NamedTuple):
    slots: list[ClassAd]
    seen: bool = False
    """Whether it is taken from a real worker. If not, nothing is known of its GPUs' properties."""


def imagined_offer(
    name: str, spec: WorkerGroup, config: Config, facts: Attrs | None = None
) -> Offer:
    """`facts` are those of a host that is likely to be like the group's."""
    slots = new_worker_slots(config, shape_of(spec).gpus, _UNBORN.name, facts)
    return Offer([ClassAd(slot | {"WorkerGroup": name}) for slot in slots])


def seen_offer(ads: list[Attrs], config: Config) -> Offer | None:
    """From a worker's whole ads, which know its hardware and its system. None unless it is idle."""
    policy = policy_ad(config, _UNBORN)
    slots = sorted((ClassAd(ad | policy) for ad in ads), key=lambda slot: slot.integer("SlotID"))
    return Offer(slots, seen=True) if slots and all(map(_is_untouched, slots)) else None


def group_ad(group: Group, offer: Offer, target: int) -> Attrs:
    autoscale = group.spec and group.spec.autoscale
    joined = sum(bool(each.worker) for ordinal, each in group.members.items() if ordinal < target)
    largest = max(offer.slots, key=lambda slot: (slot.integer("Cpus"), slot.integer("Memory")))
    return largest.flat() | {
        "MyType": "WorkerGroup",
        "Name": group.name,
        "Autoscaled": bool(autoscale),
        "HardwareSeen": offer.seen,
        "MaxWorkers": autoscale.max if autoscale else target,
        "PendingWorkers": target - joined,
        "PendingReason": group.problem,
    }


def _is_untouched(slot: ClassAd) -> bool:
    """Judged by the very figures that are taken over, since `NumClaims` lags behind them."""
    return slot.text("State") == "Unclaimed" and all(
        slot.integer(name) == slot.integer(f"TotalSlot{name}") for name in resource_names(slot)
    )
