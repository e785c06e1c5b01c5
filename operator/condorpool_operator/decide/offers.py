"""What a new worker of a group would offer, for the autoscaler and for `why`."""

from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.config import Config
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


def seen_offer(idle_slots: list[Attrs], config: Config) -> Offer:
    """From the whole ads of an idle worker, which know its hardware and its system."""
    policy = policy_ad(config, _UNBORN)
    slots = (ClassAd(slot | policy) for slot in idle_slots)
    return Offer(sorted(slots, key=lambda slot: slot.integer("SlotID")), seen=True)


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
