"""The layouts that give each job a line. Other programs parse these: keep their words in place."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping

from condorpool.classad import ClassAd
from condorpool.cli.display.columns import Cell, Column, Layout, as_duration, date, number, text
from condorpool.cli.display.fields import job_id
from condorpool.job import Status
from condorpool.job.universe import LOCAL_UNIVERSE, SCHEDULER_UNIVERSE

DOUBT = "RunningInDoubt"
"""`condor_q` gives this to a running job that is "disconnected", or whose submitter is "away"."""
_UNIVERSES = {SCHEDULER_UNIVERSE: "Scheduler", LOCAL_UNIVERSE: "Local"}
_LETTERS = dict(zip(map(int, Status), "IRXCH>", strict=True))


def current_run(job: ClassAd) -> float:
    """Seconds since the job last started, if it runs."""
    start = job.number("JobCurrentStartDate")
    return time.time() - start if start and job.integer("JobStatus") == Status.RUNNING else 0.0


def run_time(job: ClassAd) -> float:
    return job.number("RemoteWallClockTime") + current_run(job)


def command_line(job: ClassAd) -> str:
    arguments = job.text("Arguments") or job.text("Args")
    return job.text("JobDescription") or f"{os.path.basename(job.text('Cmd'))} {arguments}".strip()


def _command(job: ClassAd) -> str:
    """What is amiss comes first, since this column is the one that is cut."""
    if "DAG_NodesFailed" not in job:
        return _absence(job) + command_line(job)
    failed = job.integer("DAG_NodesFailed")
    marks = ["FAILED"] * bool(job.integer("ExitCode")) + [f"{failed} node(s) failed"] * bool(failed)
    return _absence(job) + (f"[{': '.join(marks)}] " if marks else "") + command_line(job)


def _host(job: ClassAd) -> str:
    return _absence(job) + job.text("RemoteHost")


def _absence(job: ClassAd) -> str:
    return f"[{job.text(DOUBT)}] " if DOUBT in job else ""


def _size(job: ClassAd) -> str:
    return f"{job.number('MemoryUsage') or job.number('ImageSize') / 1024:.1f}"


def _hold_codes(job: ClassAd) -> str:
    code, subcode = job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
    return f"{code:4}/{subcode}" if subcode else f"{code:4}"


def _universe(job: ClassAd) -> str:
    return _UNIVERSES.get(job.integer("JobUniverse"), "Vanilla")


def _aligned_id(job: ClassAd) -> str:
    return f"{job.integer('ClusterId'):4}.{job.integer('ProcId')}"


def _owner_or_node(job: ClassAd) -> str:
    if depth := job.integer("DAGDepth"):
        return f"{' ' * depth}|-{job.text('DAGNodeName')}"
    return job.text("Owner")


_RUN = "JobStatus JobCurrentStartDate"
_ID = Column(" ID", -8, Cell(_aligned_id, "ClusterId ProcId"))
OWNER = Column("OWNER", -14, text("Owner"))
_SUBMITTED = Column("SUBMITTED", 11, date("QDate"))
_STATUS = Column("ST", -2, Cell(lambda j: _LETTERS.get(j.integer("JobStatus"), "?"), "JobStatus"))
_COMMAND = Column(
    "CMD", 0, Cell(_command, "Cmd Args Arguments JobDescription DAG_NodesFailed ExitCode")
)
_CODES = Column("CODE/SUB", -8, Cell(_hold_codes, "HoldReasonCode HoldReasonSubCode"))

RUN_TIME = Column(
    "RUN_TIME", 12, Cell(lambda job: as_duration(run_time(job)), f"{_RUN} RemoteWallClockTime")
)
CURRENT_RUN = Column("RUN_TIME", 12, Cell(lambda job: as_duration(current_run(job)), _RUN))
CPU_TIME = Column(
    "CPU_TIME", 12, Cell(lambda job: as_duration(job.number("RemoteUserCpu")), "RemoteUserCpu")
)
NODE = Column("OWNER/NODENAME", -17, Cell(_owner_or_node, "Owner DAGNodeName DAGManJobId"))

QUEUED: Layout = (
    _ID,
    OWNER,
    _SUBMITTED,
    RUN_TIME,
    _STATUS,
    Column("PRI", -3, number("JobPrio")),
    Column("SIZE", 4, Cell(_size, "MemoryUsage ImageSize")),
    _COMMAND,
)
RUNNING: Layout = (
    _ID,
    OWNER,
    _SUBMITTED,
    RUN_TIME,
    Column("HOST(S)", 0, Cell(_host, "RemoteHost")),
)
HELD: Layout = (
    _ID,
    OWNER,
    Column("HELD_SINCE", -11, date("EnteredCurrentStatus")),
    _CODES,
    Column("HOLD_REASON", 0, text("HoldReason")),
)
HOLD_CODES: Layout = (
    OWNER,
    _CODES,
    Column("COUNT", 8, number("JobCount")),
    Column("OLDEST_JOB_ID", 14, Cell(job_id, "ClusterId ProcId")),
    Column("HELD_SINCE", -11, date("EnteredCurrentStatus")),
    Column("HOLD_REASON", 0, text("HoldReason")),
)
IDLE: Layout = (
    _ID,
    OWNER,
    Column("UNIVERSE", -9, Cell(_universe, "JobUniverse")),
    Column("CPUS", 4, number("RequestCpus")),
    Column("MEMORY", 6, number("RequestMemory")),
    Column("STARTS", 6, number("NumJobStarts")),
    Column("LAST_HOST", 0, text("LastRemoteHost", "undefined")),
)
HISTORY: Layout = (
    Column(" ID", -12, Cell(job_id, "ClusterId ProcId")),
    OWNER,
    _SUBMITTED,
    RUN_TIME,
    _STATUS,
    Column("COMPLETED", 11, date("CompletionDate")),
    _COMMAND,
)


def under_their_dags(jobs: Iterable[ClassAd]) -> Iterator[ClassAd]:
    """Each DAG followed by its nodes, which get a `DAGDepth`. `jobs` are in order of id."""
    paths: dict[int, tuple[int, ...]] = {}
    listed = list(jobs)
    for job in listed:
        cluster, above = job.integer("ClusterId"), paths.get(job.integer("DAGManJobId"), ())
        paths.setdefault(cluster, (*above, cluster))
        job["DAGDepth"] = len(paths[cluster]) - 1
    yield from sorted(listed, key=lambda job: paths[job.integer("ClusterId")])


def by_hold_code(jobs: Iterable[ClassAd]) -> Iterator[ClassAd]:
    """For each owner, code and subcode, the job that was held first, which gets a `JobCount`."""
    oldest: dict[tuple[str, int, int], ClassAd] = {}
    for job in jobs:
        key = job.text("Owner"), job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
        before = oldest.get(key)
        count = 1 if before is None else before.integer("JobCount") + 1
        oldest[key] = min(before or job, job, key=lambda ad: ad.integer("EnteredCurrentStatus"))
        oldest[key]["JobCount"] = count
    yield from (oldest[key] for key in sorted(oldest))


def total_line(whose: str, counts: Mapping[int, int], away: int = 0, disconnected: int = 0) -> str:
    """Jobs in doubt stay among the running: a program that waits adds up the figures."""
    order = (Status.COMPLETED, Status.REMOVED, Status.IDLE, Status.RUNNING, Status.HELD)
    parts = ", ".join(f"{counts.get(status, 0)} {status.name.lower()}" for status in order)
    doubts = [f"{away} away"] * bool(away) + [f"{disconnected} disconnected"] * bool(disconnected)
    doubt = f" ({', '.join(doubts)}, and perhaps not running)" if doubts else ""
    return f"Total for {whose}: {sum(counts.values())} jobs; {parts}, 0 suspended{doubt}"
