"""The layouts of `condor_status`, and the totals under them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from condorpool.classad import ClassAd
from condorpool.cli.display.columns import (
    Cell,
    Column,
    Layout,
    date,
    number,
    percent,
    text,
    time_since,
)
from condorpool.cli.display.table import Heading, table

_NAME = Column("Name", -18, text("Name"))
_PLATFORM = (Column("OpSys", -10, text("OpSys")), Column("Arch", -8, text("Arch")))
_STATE = (Column("State", -9, text("State")), Column("Activity", -8, text("Activity")))
_LOAD = Column("LoadAv", 6, number("LoadAvg", 3))
_ACTIVE = Column("ActvtyTime", 11, time_since("EnteredCurrentActivity"))
_MACHINE = Column("Machine", -12, text("Machine"))
_DUTY = Column("Duty", 5, percent("RecentDaemonCoreDutyCycle"))


def _counts(*names: str, prefix: str = "") -> Layout:
    return tuple(Column(name, 10, number(prefix + name)) for name in names)


SLOTS: Layout = (_NAME, *_PLATFORM, *_STATE, _LOAD, Column("Mem", 6, number("Memory")), _ACTIVE)
CLAIMED: Layout = (
    _NAME,
    *_PLATFORM,
    _LOAD,
    Column("RemoteUser", -20, text("RemoteUser")),
    Column("ClientMachine", 0, text("RemoteScheddName")),
    Column("JobId", 0, text("JobId", "")),
)
SERVERS: Layout = (_NAME, *_PLATFORM, _LOAD, *_counts("Cpus", "Memory", "Disk"))
STATES: Layout = (
    _NAME,
    Column("Cpu", 3, number("Cpus")),
    Column("Mem", 6, number("Memory")),
    _LOAD,
    _STATE[0],
    Column("StateTime", 11, time_since("EnteredCurrentState")),
    _STATE[1],
    _ACTIVE,
)
GPUS: Layout = (
    _NAME,
    _STATE[0],
    Column("User", -12, text("RemoteUser", "_")),
    Column("GPUs", 4, number("GPUs")),
    Column("GPU-Memory", 10, number("GPUs_GlobalMemoryMb")),
    Column("GPU-Name", 0, text("GPUs_DeviceName", "")),
)
COMPACT: Layout = (
    _MACHINE,
    Column("Platform", -12, Cell(lambda ad: _platform(ad), "Arch OpSys")),
    Column("Slots", 5, number("ClaimedSlots")),
    Column("Cpus", 4, number("TotalCpus")),
    Column("Gpus", 4, number("TotalGPUs")),
    Column("TotalGb", 8, number("TotalMemory", 2, 1024)),
    Column("FreCpu", 6, number("Cpus")),
    Column("FreeGb", 8, number("Memory", 2, 1024)),
    Column("CpuLoad", 7, number("TotalLoadAvg", 2)),
    Column("ST", -2, Cell(lambda ad: ad.text("States"), "State Activity")),
    Column("Group", 0, text("WorkerGroup", "")),
)
_JOBS = ("RunningJobs", "IdleJobs", "HeldJobs")
SCHEDDS: Layout = (_NAME, _MACHINE, *_counts(*_JOBS, prefix="Total"))
SUBMITTERS: Layout = (_NAME, _MACHINE, *_counts(*_JOBS))
COLLECTORS: Layout = (
    _NAME,
    Column("Address", 0, text("MyAddress")),
    *_counts("Workers", "Ads", "Connections", "UpdatesLost"),
    _DUTY,
)
NEGOTIATORS: Layout = (
    _NAME,
    Column("Started", 11, date("DaemonStartTime")),
    Column("LastCycle(Sec)", 5, number("LastNegotiationCycleDuration0", 3)),
    *_counts("Slots", "Matches", prefix="Total"),
    Column("Unreachable", 5, number("NumUnreachableWorkers")),
    _DUTY,
)
ANY: Layout = (
    Column("MyType", -18, text("MyType")),
    Column("TargetType", -18, text("TargetType", "None")),
    _NAME,
)

STATE_TOTALS = ("Arch", "OpSys", "State")
"""What slots are counted by."""
_STATES = {
    "Owner": "Owner",
    "Claimed": "Claimed",
    "Unclaimed": "Unclaimed",
    "Matched": "Matched",
    "Preempting": "Preempting",
    "Drained": "Drain",
    "Backfill": "Backfill",
    "BackfillIdle": "BkIdle",
}


def state_totals(counted: Iterable[tuple[ClassAd, int]]) -> Iterator[str]:
    """How many slots of each platform are in each state, given a count for each kind of slot."""
    platforms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for slot, count in counted:
        platforms[_platform(slot)][slot.text("State")] += count
    rows = {
        platform: [states.total(), *(states[state] for state in _STATES)]
        for platform, states in platforms.items()
    }
    return _totals(["Total", *_STATES.values()], rows)


def job_totals(ads: Iterable[ClassAd], prefix: str) -> Iterator[str]:
    """The jobs of schedds or submitters, added up."""
    names = [prefix + name for name in _JOBS]
    return _totals(names, {ad.text("Name"): list(map(ad.integer, names)) for ad in ads})


def machines(slots: Iterable[ClassAd]) -> Iterator[ClassAd]:
    """An ad for each worker, whose Cpus and Memory are what its slots leave unclaimed."""
    workers: defaultdict[str, list[ClassAd]] = defaultdict(list)
    for slot in slots:
        workers[slot.text("Machine")].append(slot)
    for own in workers.values():
        free = [slot for slot in own if slot.text("State") != "Claimed"]
        states = {slot.text("State")[:1] + slot.text("Activity")[:1].lower() for slot in own}
        worker = ClassAd({"ClaimedSlots": len(own) - len(free)}, own[0])
        worker["States"] = states.pop() if len(states) == 1 else "**"
        worker.update(
            {name: sum(slot.number(name) for slot in free) for name in ("Cpus", "Memory")}
        )
        yield worker


def _platform(slot: ClassAd) -> str:
    return f"{slot.text('Arch', '?')}/{slot.text('OpSys', '?')}"


def _totals(titles: list[str], rows: dict[str, list[int]]) -> Iterator[str]:
    if not rows:
        return
    total = [sum(column) for column in zip(*rows.values(), strict=True)]
    heading, *lines, last = table(
        [Heading("", 14), *(Heading(title, 5) for title in titles)],
        ([name, *map(str, figures)] for name, figures in (*sorted(rows.items()), ("Total", total))),
    )
    yield from ("\n", heading, "\n", *lines, "\n", last)
