"""What a job takes of a slot, and what is then left.

The negotiator plans with these functions and the worker grants with them, so the two agree. All
that they know is in the two ads. A slot lists its resources in `MachineResources`. A resource of
named devices, such as GPUs, also has `Available<Name>`: a list with an ad for each free device.
"""

import re
from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd, Expr

STANDARD = ("Cpus", "Memory", "Disk")
"""Every job takes at least one unit of each: a core, a MiB, a KiB."""


class Share(NamedTuple):
    amounts: dict[str, int]
    """For each of the slot's resources, by name."""
    devices: dict[str, list[str]]
    """The ids that make up the amount, for each resource of named devices."""


def resource_names(slot: ClassAd) -> list[str]:
    return slot.text("MachineResources").split() or list(STANDARD)


def share_of(job: ClassAd, slot: ClassAd) -> Share | None:
    """What `job` would take, or None if it does not fit. It takes the whole of a static slot."""
    share = Share({}, {})
    whole = not slot.holds("PartitionableSlot")
    for name in resource_names(slot):
        free = slot.integer(name)
        asked = max(ceil(job.number(f"Request{name}", 0, slot)), int(name in STANDARD))
        if asked > free:
            return None
        rounded = free if whole else slot.integer(f"Consumption{name}", asked, job)
        # Rounding up must not keep a job from a remainder that its request fits.
        amount = share.amounts[name] = min(max(asked, rounded), free)
        if amount and f"Available{name}" in slot:
            suitable = [device.text("Id") for device in _suitable(job, slot, name)]
            if len(suitable) < asked:
                return None
            share.devices[name] = suitable[:amount]
            share.amounts[name] = len(share.devices[name])
    return share


def remainder(slot: ClassAd, shares: Iterable[Share]) -> Attrs:
    """The attributes of a partitionable slot that change when these shares are taken from it."""
    left = {name: slot.integer(name) for name in resource_names(slot)}
    taken: dict[str, set[str]] = {}
    for share in shares:
        for name, amount in share.amounts.items():
            left[name] -= amount
        for name, ids in share.devices.items():
            taken.setdefault(name, set()).update(ids)
    attrs: Attrs = dict(left)
    for name, gone in taken.items():
        free = (device.text("Id") for device in _devices(slot, name))
        attrs[f"Available{name}"] = device_list(name, (id for id in free if id not in gone))
    return attrs


def provisioned(share: Share) -> Attrs:
    """The attributes of a slot that consists of this share."""
    attrs: Attrs = {}
    for name, amount in share.amounts.items():
        attrs[name] = attrs[f"TotalSlot{name}"] = amount
    for name, ids in share.devices.items():
        attrs[f"Assigned{name}"] = ",".join(ids)
        attrs[f"Available{name}"] = device_list(name, ids)
    return attrs


def device_attribute(name: str, id: str) -> str:
    """The attribute of a slot that holds the ad of this device."""
    return f"{name}_{re.sub('[^A-Za-z0-9]', '_', id)}"


def device_list(name: str, ids: Iterable[str]) -> Expr:
    return Expr("{ " + ",".join(device_attribute(name, id) for id in ids) + " }")


def _devices(slot: ClassAd, name: str) -> list[ClassAd]:
    listed = slot.evaluate(f"Available{name}")
    return (
        [item for item in listed if isinstance(item, ClassAd)] if isinstance(listed, list) else []
    )


def _suitable(job: ClassAd, slot: ClassAd, name: str) -> list[ClassAd]:
    """The free devices that meet `Require<Name>`, which speaks of the device and of the job."""
    devices = _devices(slot, name)
    if job.get(f"Require{name}") is None:
        return devices
    return [each for each in devices if ClassAd(each.flat(), job).holds(f"Require{name}", slot)]
