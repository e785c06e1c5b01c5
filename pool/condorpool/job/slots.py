"""The slots that a worker offers, given its configuration and its host.

A worker advertises exactly these, so the operator can tell from a group's configuration alone
which jobs a new worker of that group would run.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd, Expr, ParseError, Stored, parse, store
from condorpool.classad.quoting import read_environment
from condorpool.config import Config
from condorpool.config.knobs import split_slot_prefix
from condorpool.config.knobs.startd import ADVERTISED, ATTRIBUTE_LISTS
from condorpool.errors import Error
from condorpool.job import volumes
from condorpool.job.credentials import HAS_DIRECT
from condorpool.job.images import ACCEPTS, MEMORY_PER_CPU, on_demand_worker_ad, ordinary_worker_ad
from condorpool.job.in_place import TAKES_REMOTE_IWD
from condorpool.job.resources import STANDARD, Share, device_attribute, provisioned
from condorpool.job.urls import BUILT_IN
from condorpool.macros.conditions import HTCONDOR_VERSION
from condorpool.version import VERSION

CONDOR_VERSION = f"$CondorVersion: {'.'.join(map(str, HTCONDOR_VERSION))} condorpool {VERSION} $"
CONDOR_PLATFORM = f"$CondorPlatform: {os.uname().machine.upper()}-{os.uname().sysname} $"
MAX_SLOTS = 4096
UNKNOWN_DISK = 100 << 20
"""KiB assumed of a worker that does not exist yet, and whose group sets no bound."""
MAX_DISK_MARGIN = 1 << 20
"""KiB. A pod keeps a tenth of its limit, up to this, for its log and for jobs that overshoot."""
NO_LANDLOCK = (
    "its kernel has no Landlock, so users' jobs could read each other's files and the worker's key "
    "(REQUIRE_LANDLOCK)"
)
"""The `WorkerProblem` for which on-demand workers take over the jobs."""

NOBODY_TYPES = 2**31 - 1
"""The seconds for which a keyboard has been idle, as a worker watches none."""

_SPELLINGS = {
    "c": "cpus",
    "cpu": "cpus",
    "m": "memory",
    "mem": "memory",
    "ram": "memory",
    "d": "disk",
}
_GPU_PROPERTIES = (
    "Capability",
    "DeviceName",
    "DriverVersion",
    "GlobalMemoryMb",
    "MaxSupportedVersion",
)


class Host(NamedTuple):
    """What a worker detects."""

    name: str
    cpus: int = 1
    memory: int = 2048
    """MiB."""
    disk: int = UNKNOWN_DISK
    """KiB."""
    gpus: Mapping[str, Attrs] = {}
    """The properties of each, by id."""
    facts: Attrs = {"OpSys": "LINUX", "Arch": "X86_64"}
    """Advertised as they are."""
    max_memory: int = 1 << 62
    """MiB that its container may use, whatever `MEMORY` says."""
    on_node_disk: bool = False
    """Whether the kubelet watches its disk. `DISK` is then its pod's limit, and `disk` a bound."""
    problem: str = ""
    """What is wrong with it, though it can run jobs."""


def new_worker_slots(
    config: Config, gpus: int = 0, name: str = "new-worker", facts: Attrs | None = None
) -> list[Attrs]:
    """The whole ads of an idle worker that does not exist yet. Its GPUs have no properties."""
    disk = config.integer("DISK") or UNKNOWN_DISK
    host = Host(name, disk=disk, gpus=_nameless(gpus), on_node_disk=True)
    host = host._replace(facts=facts or host.facts)
    shared = policy_ad(config, host) | hardware_ad(config, host)
    slots = [ClassAd(shared | slot_policy(config, own) | own) for own in slot_layout(config, host)]
    of_others = slot_attrs(config.words("STARTD_SLOT_ATTRS"), slots)
    for slot in slots:
        slot.update(of_others)
        assume_healthy(config, slot)
    return [slot.own() for slot in slots]


def verify_worker(config: Config, gpus: int = 0) -> None:
    """Raise `Error` for what the knob table cannot see, and would keep a worker from starting."""
    try:
        read_environment(config.text("STARTER_JOB_ENVIRONMENT"))
    except Error as error:
        raise Error(f"STARTER_JOB_ENVIRONMENT: {error}") from error
    # Where the size is left to be detected, any number of slots may turn out to fit.
    ample = Host("", MAX_SLOTS, 1 << 30, 1 << 40, _nameless(gpus))
    slot_layout(config, ample)


def policy_ad(config: Config, host: Host) -> Attrs:
    """What all slots of a worker share, as far as it follows changes of the configuration."""
    ad: Attrs = {
        "MyType": "Machine",
        "TargetType": "Job",
        "Machine": host.name,
        "MyAddress": f"<{host.name}:0?noUDP>",
        "FileSystemDomain": config.text("FILESYSTEM_DOMAIN") or host.name,
        "UidDomain": config.text("UID_DOMAIN"),
        "StartdIpAddr": f"<{host.name}:0?noUDP>",
        "CondorVersion": CONDOR_VERSION,
        "CondorPlatform": CONDOR_PLATFORM,
        "MyCurrentTime": Expr("time()"),
        "HasIOProxy": True,
        "HasReconnect": True,
        TAKES_REMOTE_IWD: True,
        "HasJobDeferral": True,
        "HasFileTransfer": True,
        "HasFileTransferPluginMethods": ",".join(BUILT_IN),
        "HasJobTransferPlugins": True,
        HAS_DIRECT: True,
        "HasSelfCheckpointTransfers": True,
        "Requirements": Expr(f"START && WithinResourceLimits && {ACCEPTS}"),
        "KeyboardIdle": NOBODY_TYPES,
        "ConsoleIdle": NOBODY_TYPES,
        **dict.fromkeys(("LoadAvg", "CondorLoadAvg", "TotalCondorLoadAvg"), 0.0),
        "TotalJobRunTime": Expr("time() - MY.JobStart"),
        "TotalClaimRunTime": Expr(
            'MY.State == "Claimed" ? time() - MY.EnteredCurrentState : undefined'
        ),
        **clock(0),
        **{attribute: _stored(config, knob) for knob, attribute in ADVERTISED.items()},
        **host.facts,
    }
    ad |= {name: _stored(config, name) for knob in ATTRIBUTE_LISTS for name in config.words(knob)}
    varying = _varying(config)
    return {name: value for name, value in ad.items() if name.upper() not in varying}


def slot_policy(config: Config, slot: Attrs) -> Attrs:
    """The rest of a slot's policy: what is not the same in all of the worker's slots."""
    if not (varying := _varying(config)):
        return {}
    knobs = {attribute: knob for knob, attribute in ADVERTISED.items()}
    for prefix in ("", *_prefixes(slot)):
        knobs |= {name: name for knob in ATTRIBUTE_LISTS for name in config.words(prefix + knob)}
    return {
        name: _stored(config, knob_for(config, slot, knob))
        for name, knob in knobs.items()
        if name.upper() in varying
    }


def knob_for(config: Config, slot: Attrs, knob: str) -> str:
    """The name under which a knob is set for this slot: the slot's own wins over its type's."""
    names = (prefix + knob for prefix in _prefixes(slot))
    return next((name for name in names if config.text(name)), knob)


def slot_attrs(names: list[str], slots: Iterable[ClassAd]) -> Attrs:
    """These attributes of each slot, as the others see them: `Slot2_State`, `Slot1_3_Cpus`."""
    return {
        f"{slot.text('Name').partition('@')[0].capitalize()}_{name}": store(value)
        for slot in slots
        for name in names
        if (value := slot.evaluate(name)) is not None
    }


def assume_healthy(config: Config, slot: ClassAd) -> None:
    """Drop the clauses of `Start` that wait for `STARTD_CRON`, in the ad of a worker to come."""
    if not (config.words("STARTD_CRON_JOBLIST") and isinstance(start := slot.get("Start"), Expr)):
        return
    from condorpool.classad.analysis import clauses
    from condorpool.config.attributes import JOB_ATTRIBUTES, is_of_slots

    def is_known(name: str) -> bool:
        configured = config.is_set(name) or config.is_set(f"MACHINE_RESOURCE_{name}")
        return configured or name in JOB_ATTRIBUTES or name.startswith("slot") or is_of_slots(name)

    kept = (
        c for c in clauses(start) if all(map(is_known, c.references().my | c.references().bare))
    )
    slot["Start"] = Expr(" && ".join(f"({clause})" for clause in kept) or "true")


def clock(utc_offset: int) -> Attrs:
    """The minute of the day and the day of the week. As expressions, they need no updates."""
    now = f"(time() + {utc_offset})" if utc_offset else "time()"
    return {"ClockMin": Expr(f"{now} / 60 % 1440"), "ClockDay": Expr(f"({now} / 86400 + 4) % 7")}


def hardware_ad(config: Config, host: Host) -> Attrs:
    """The rest of what they share, which is fixed while the worker runs."""
    whole = _inventory(config, host)
    fits = [f"MY.{n} > 0 && (TARGET.Request{n} ?: 0) <= MY.{n}" for n in STANDARD]
    fits += [f"(TARGET.Request{n} ?: 0) <= MY.{n}" for n in whole.amounts if n not in STANDARD]
    ad: Attrs = {
        "MachineResources": " ".join(whole.amounts),
        "WithinResourceLimits": Expr(" && ".join(fits)),
        "DetectedCpus": host.cpus,
        "DetectedMemory": host.memory,
        "DetectedDisk": host.disk,
        **{f"Total{name}": amount for name, amount in whole.amounts.items()},
    }
    if mounted := volumes.parse_volumes(config.text(volumes.KNOB)):
        ad[volumes.MOUNTED] = volumes.format_volumes(mounted)
    if owner := config.text("WORKER_OWNER"):
        ad |= on_demand_worker_ad(owner, config.text("WORKER_IMAGE"))
        if memory := config.integer("MEMORY"):
            ad[MEMORY_PER_CPU] = memory // whole.amounts["Cpus"]
    else:
        ad |= ordinary_worker_ad(host.facts)
    for name, ids in whole.devices.items():
        for id in ids:
            ad[device_attribute(name, id)] = store(ClassAd({"Id": id, **host.gpus.get(id, {})}))
    for name in _GPU_PROPERTIES:
        values = {properties.get(name) for properties in host.gpus.values()}
        if len(values) == 1 and None not in values:
            ad[f"GPUs_{name}"] = values.pop()
    return ad


def slot_layout(config: Config, host: Host) -> list[Attrs]:
    """The own attributes of each slot, unclaimed. By default there is one, partitionable."""
    whole = _inventory(config, host)
    types = _slot_types(config)
    sizes = [_read_size(kind.size, whole) for kind in types]
    spare = {name: n - sum(s.get(name, 0) for s in sizes) for name, n in whole.amounts.items()}
    sharers = Counter(name for size in sizes for name in whole.amounts if name not in size)
    if short := [name for name in spare if spare[name] < sharers[name] * (name in STANDARD)]:
        raise Error(
            f"the slots of NUM_SLOTS or SLOT_TYPE_* need more {short[0]} than this worker has"
        )
    unassigned = {name: iter(ids) for name, ids in whole.devices.items()}
    slots: list[Attrs] = []
    for number, (kind, size) in enumerate(zip(types, sizes, strict=True), 1):
        for name in whole.amounts.keys() - size.keys():
            size[name] = -(-spare[name] // sharers[name])
            spare[name] -= size[name]
            sharers[name] -= 1
        devices = {n: [next(ids) for _ in range(size[n])] for n, ids in unassigned.items()}
        slot: Attrs = {
            "Name": f"slot{number}@{host.name}",
            "SlotID": number,
            "SlotTypeID": int(kind.id) if kind.id.isdecimal() else 0,
            "SlotType": "Partitionable" if kind.partitionable else "Static",
            "State": "Unclaimed",
            "Activity": "Idle",
        }
        if kind.partitionable:
            slot["PartitionableSlot"] = True
        slots.append(slot | provisioned(Share({n: size[n] for n in whole.amounts}, devices)))
    return slots


def _prefixes(slot: Attrs) -> tuple[str, str]:
    return f"SLOT{slot['SlotID']}_", f"SLOT_TYPE_{slot['SlotTypeID']}_"


def _varying(config: Config) -> set[str]:
    """The upper-case attributes that are set for some slot or slot type."""
    listed = {name.upper() for knob in ATTRIBUTE_LISTS for name in config.words(knob)}
    found = set()
    for name in config.names("SLOT"):
        slots, rest = split_slot_prefix(name.upper())
        if slots and rest in ATTRIBUTE_LISTS:
            found |= set(map(str.upper, config.words(name)))
        elif slots and (rest in ADVERTISED or rest in listed):
            found.add(ADVERTISED.get(rest, rest).upper())
    return found


def _nameless(gpus: int) -> dict[str, Attrs]:
    return {f"GPU-{index}": {} for index in range(gpus)}


def _stored(config: Config, knob: str) -> Stored:
    """A knob as an attribute. A macro that is no expression is taken for the text that it is."""
    text = config.text(knob)
    try:
        return parse(text, old=True) if text else None
    except ParseError:
        return text


def _inventory(config: Config, host: Host) -> Share:
    memory = min(config.integer("MEMORY") or host.memory, host.max_memory)
    disk = config.integer("DISK")
    if host.on_node_disk:
        disk = min(disk - min(disk // 10, MAX_DISK_MARGIN), host.disk)
    amounts = {
        "Cpus": config.integer("NUM_CPUS") or host.cpus,
        "Memory": memory - config.integer("RESERVED_MEMORY"),
        "Disk": (disk or host.disk) - 1024 * config.integer("RESERVED_DISK"),
        "GPUs": len(host.gpus),
    }
    devices = {"GPUs": list(host.gpus)} if host.gpus else {}
    for knob in sorted(config.names("MACHINE_RESOURCE_")):
        name, words = knob[len("MACHINE_RESOURCE_") :], config.words(knob)
        name = next((known for known in amounts if known.lower() == name.lower()), name)
        if not words or name in STANDARD or re.match("names$|inventory_|\\W|$", name.lower()):
            continue
        if len(words) == 1 and words[0].isdecimal():
            amounts[name] = int(words[0])
            if name in devices:
                devices[name] = devices[name][: amounts[name]]
                amounts[name] = len(devices[name])
        else:
            devices[name] = list(dict.fromkeys(word.strip('"') for word in words))
            amounts[name] = len(devices[name])
    return Share(amounts, devices)


class _SlotType(NamedTuple):
    size: str
    partitionable: bool
    id: str = "1"


def _slot_types(config: Config) -> list[_SlotType]:
    """One for each slot."""
    if config.text("WORKER_OWNER"):
        return [_SlotType("", True)]
    types: list[_SlotType] = []
    for knob in sorted(config.names("NUM_SLOTS_TYPE_")):
        number = knob[len("NUM_SLOTS_TYPE_") :]
        flag = f"SLOT_TYPE_{number}_PARTITIONABLE"
        partitionable = config.is_set(flag) and config.boolean(flag)
        kind = _SlotType(config.text(f"SLOT_TYPE_{number}"), partitionable, number)
        types += [kind] * min(config.integer(knob), MAX_SLOTS)
    return types or [_SlotType("", False)] * config.integer("NUM_SLOTS") or [_SlotType("", True)]


def _read_size(text: str, whole: Share) -> dict[str, int]:
    """Read `cpus=2, memory=25%` or `1/4`. What is left out, or `auto`, shares what is spare."""
    given: dict[str, str] = {}
    for part in re.sub(r"\s*=\s*", "=", text.lower()).replace(",", " ").split():
        name, _, amount = part.rpartition("=")
        given[_SPELLINGS.get(name, name)] = amount
    size = {}
    for name, total in whole.amounts.items():
        amount = given.get(name.lower()) or given.get("", "auto")
        if re.fullmatch(r"\d{1,18}", amount):
            size[name] = int(amount)
        elif re.fullmatch(r"\d{1,9}(\.\d{1,9})?%", amount):
            size[name] = int(total * Fraction(amount[:-1]) / 100)
        elif re.fullmatch(r"\d{1,9}/[1-9]\d{0,9}", amount):
            size[name] = int(total * Fraction(amount))
        elif amount != "auto":
            raise Error(f"cannot read {amount!r} in the slot type {text!r}")
    return size
