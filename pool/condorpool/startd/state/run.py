"""One attempt as the worker's state knows it, and the rules that concern it alone."""

from dataclasses import dataclass, field
from enum import IntEnum, auto

from condorpool.classad import Attrs, ClassAd
from condorpool.job import stopping
from condorpool.job.runtime import IMAGE_DIGEST
from condorpool.startd.events import Collected, Key, Usage, Verdict, Wanted
from condorpool.startd.state.machine import Claim
from condorpool.startd.state.outbox import NEVER
from condorpool.wire.messages.worker import JobEnded

LOAD_WINDOW = 60.0


class Phase(IntEnum):
    STAGING = auto()
    """Its inputs are coming, or its checkpoint is going."""
    READY = auto()
    """It waits for a fresh lease, or for its deferral time."""
    RUNNING = auto()
    COLLECTING = auto()
    ENDED = auto()
    """Its result waits to be acknowledged."""


@dataclass(slots=True, eq=False)
class Run:
    """One attempt of a job on this worker, from `StartJob` until its result is acknowledged."""

    key: Key
    claim: Claim
    job: ClassAd
    lease: float
    accepted: float
    not_before: float = 0.0
    """Its deferral time, until that has come."""
    phase: Phase = Phase.STAGING
    started: float | None = None
    spawned: float = NEVER
    """When it last began to execute: at its start, or after a checkpoint."""
    ended: float | None = None
    """When its last process was gone."""
    announced: bool = False
    """Whether the present link has been told of its start."""
    usage: Usage = field(default_factory=Usage)
    usage_due: float = 0.0
    peak_disk: int = 0
    load: float = 0.0
    """The cores that it has used over about the last minute."""
    sampled: tuple[float, float] | None = None
    """The time at which `load` was worked out, and its CPU seconds by then."""
    verdict: Verdict | None = None
    wanted: Wanted = Wanted.OUTPUTS
    """What goes back if there is a verdict."""
    retiring: bool = False
    """Whether `PREEMPT` has been true for it."""
    may_checkpoint: bool = True
    kill_at: float = NEVER
    killed: bool = False
    removed: bool = False
    stale: bool = False
    """Its schedd wants to hear no more of it."""
    exit_code: int | None = None
    signal: int | None = None
    stderr: bytes | None = None
    result: JobEnded | None = None

    def condemn(self, verdict: Verdict) -> None:
        """Note that it is being killed. An earlier verdict stands; only a hold returns files."""
        self.verdict = self.verdict or verdict
        held = self.verdict.outcome == "held" or self.wanted is Wanted.STREAMS
        self.wanted = Wanted.STREAMS if held else Wanted.NOTHING
        self.killed, self.may_checkpoint = True, False

    def measured(self, usage: Usage, now: float) -> None:
        self.usage, self.peak_disk = usage, max(self.peak_disk, usage.disk)
        if self.started is not None:
            then, before = self.sampled or (self.started, 0.0)
            if (elapsed := now - then) >= 1:
                cpu = max(usage.user_cpu + usage.system_cpu, before)
                weight = min(1.0, elapsed / min(now - self.started, LOAD_WINDOW))
                self.load += ((cpu - before) / elapsed - self.load) * weight
                self.sampled = now, cpu

    def shown(self) -> Attrs:
        """What its slot's ad says of it."""
        return {
            "Activity": "Vacating" if self.verdict else "Busy" if self.claim.open else "Retiring",
            "JobId": f"{self.key.attempt.cluster}.{self.key.attempt.proc}",
            "GlobalJobId": self.job.get("GlobalJobId"),
            "JobStart": int(self.started or self.accepted),
            "MemoryUsage": mebibytes(self.usage.peak_memory),
        }

    def vacate_time(self) -> float:
        most = self.claim.ad.number("MachineMaxVacateTime", 0.0, self.job)
        return min(most, stopping.vacate_time(self.job, most))

    def wanted_when_stopped(self, why: str) -> Wanted:
        if self.started is None or why == "remove":
            return Wanted.NOTHING
        if why == "hold":
            return Wanted.STREAMS
        saves = self.job.text("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"
        return Wanted.CHECKPOINT if saves and self.phase is Phase.RUNNING else Wanted.NOTHING

    def wanted_at_exit(self) -> Wanted:
        failed = self.exit_code != self.job.integer("JobSuccessExitCode")
        choosy = failed and self.job.text("WhenToTransferOutput").upper() == "ON_SUCCESS"
        return Wanted.STREAMS if choosy else Wanted.OUTPUTS

    def has_checkpointed(self) -> bool:
        code = self.job.evaluate("SuccessCheckpointExitCode")
        return code is not None and code == self.exit_code

    def overdue(self, now: float) -> Verdict | None:
        """A hold, if the job is past an allowed duration.

        The job duration counts the transfer of inputs. The execute duration restarts at a
        checkpoint.
        """
        hold = stopping.overdue(self.job, now - self.accepted, now - self.spawned)
        return Verdict("held", *hold) if hold else None

    def usage_attrs(self, now: float) -> Attrs:
        if self.started is None:
            return {}
        usage = self.usage
        attrs: Attrs = {
            "RemoteUserCpu": usage.user_cpu,
            "RemoteSysCpu": usage.system_cpu,
            "CpusUsage": (usage.user_cpu + usage.system_cpu) / max(now - self.started, 1.0),
            "ImageSize": usage.peak_memory,
            "ResidentSetSize": usage.peak_memory,
            "MemoryUsage": mebibytes(usage.peak_memory),
            "DiskUsage": max(self.peak_disk, usage.disk, 1),
            "BytesSent": usage.received,
        }
        if digest := usage.digest or self.claim.ad.get(IMAGE_DIGEST):
            attrs[IMAGE_DIGEST] = digest
        return attrs

    def conclude(self, collected: Collected, now: float) -> JobEnded:
        self.usage.disk = max(self.usage.disk, collected.disk)
        ended = JobEnded(self.key.attempt, "exited", self.started, self.exit_code, self.signal)
        now = now if self.ended is None else self.ended
        ended.usage, ended.duration = self.usage_attrs(now), now - self.accepted
        ended.stderr = self.stderr
        if collected.files and not self.removed:
            ended.outputs = collected.files
            ended.usage["BytesRecvd"] = sum(file.size for file in collected.files)
        if verdict := self.verdict or collected.failure:
            ended.outcome, ended.reason, ended.hold_code, ended.hold_subcode = verdict
        return ended


def mebibytes(kibibytes: int) -> int:
    return -(-kibibytes // 1024)
