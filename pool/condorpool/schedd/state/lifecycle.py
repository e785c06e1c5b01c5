"""The steps of a job's life, each with the attributes and the event that HTCondor gives it."""

import re
from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from condorpool.classad import Attrs, ClassAd, Stored
from condorpool.classad.values import MAX_INT, readable
from condorpool.job import HoldCode, JobId, Status
from condorpool.job.events import USAGE, EventKind
from condorpool.schedd.state.jobs import FINAL, Job, Run, job_of_parcel
from condorpool.schedd.state.policy import Policy, Verdict, holds_by_reason, larger_request
from condorpool.schedd.state.queue import Queue, values_of
from condorpool.wire.messages.files import File
from condorpool.wire.messages.worker import JobEnded

Why = Literal["vacate", "hold", "remove"]
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_PROVISIONS = ("Cpus", "Memory", "Disk", "GPUs")
_MACHINE_ATTR = re.compile(r"\w{1,100}")
MAX_REASON = 4000
MAX_MACHINE_ATTRS, MAX_MACHINE_HISTORY = 16, 100


class Lifecycle:
    def __init__(
        self, queue: Queue, policy: Policy, stop: Callable[[Job, Why, bool], None]
    ) -> None:
        """`stop` asks a job's worker to end its attempt, at once if the last argument is true."""
        self.policy = policy
        self._queue = queue
        self._stop = stop

    # What workers do.

    def dispatch(self, job: Job, run: Run, slot: ClassAd) -> None:
        ad, now = job.ad, self._queue.now
        attrs: Attrs = {
            "NumShadowStarts": run.number,
            "JobRunCount": run.number,
            "NumJobMatches": run.number,
            "JobStartDate": ad.integer("JobStartDate", now),
            "JobCurrentStartDate": now,
            "ShadowBday": now,
            "RemoteHost": slot.text("Name"),
        }
        for resource in _PROVISIONS:
            if amount := slot.integer(resource):
                attrs[f"{resource}Provisioned"] = amount
        if "JobMachineAttrs" in ad:
            attrs |= _machine_history(ad, slot)
        if run.number > 1:
            attrs["JobLastStartDate"] = ad.integer("JobCurrentStartDate")
            attrs |= {"RemoteUserCpu": 0.0, "RemoteSysCpu": 0.0}
            job.unset("TerminatedAndRequeued", "VacateReason")
        self._queue.update(job, attrs, Status.RUNNING)
        self._queue.set_run(job, run)

    def started(self, job: Job, time: float) -> None:
        if job.run and not job.run.started:
            job.run = replace(job.run, started=True)
            attrs = _added(job.ad, NumJobStarts=1) | {"JobCurrentStartExecutingDate": int(time)}
            self._queue.update(job, attrs)
            self._queue.post(job, EventKind.EXECUTE)

    def measured(self, job: Job, usage: Attrs) -> None:
        before = job.ad.integer("MemoryUsage")
        self._queue.update(job, _usage(usage))
        if job.ad.integer("MemoryUsage") > before:
            self._queue.post(job, EventKind.IMAGE_SIZE)

    def checkpointed(self, job: Job, files: list[File]) -> None:
        self._queue.put_parcel(job.checkpoint, job.cluster.owner, files)
        self._queue.update(job, _added(job.ad, NumCkpts=1) | {"LastCkptTime": self._queue.now})

    def ended(self, job: Job, result: JobEnded) -> None:
        if result.started is not None:
            self.started(job, result.started)
        parcel = ""
        if result.outputs and job.cluster.mailbox.courier:
            parcel = job.outputs(result.attempt.number)
            self._queue.put_parcel(parcel, job.cluster.owner, result.outputs)
        self._account(job, _usage(result.usage))
        if job.status in (Status.HELD, Status.REMOVED):
            self._hand_over(job, parcel)
        elif result.outcome == "exited":
            self._exited(job, result, parcel)
        else:
            self._hand_over(job, parcel)
            self._interrupted(job, result)
        self._close_run(job)

    def lost(self, job: Job, reason: str) -> None:
        """The attempt is known not to be running, and will never report."""
        self._account(job, {})
        if job.status == Status.RUNNING:
            begun = job.run is not None and job.run.started
            self._requeue(job, reason, EventKind.RECONNECT_FAILED if begun else None)
        self._close_run(job)

    def _account(self, job: Job, usage: Attrs) -> None:
        job.set(usage)
        ad = job.ad
        wall = float(max(0, self._queue.now - ad.integer("JobCurrentStartDate")))
        job.set(
            _added(
                ad,
                RemoteWallClockTime=wall,
                CumulativeSlotTime=wall * (job.run.weight if job.run else 1),
                CumulativeRemoteUserCpu=ad.number("RemoteUserCpu"),
                CumulativeRemoteSysCpu=ad.number("RemoteSysCpu"),
            )
            | {"LastRemoteWallClockTime": wall, "LastRemoteHost": ad.text("RemoteHost")}
        )

    def _exited(self, job: Job, result: JobEnded, parcel: str) -> None:
        if "ExitCode" in job.ad or "ExitSignal" in job.ad:
            job.unset("ExitCode", "ExitSignal")
        job.set(_exit(result.exit_code, result.signal) | _added(job.ad, NumJobCompletions=1))
        verdict = self.policy.on_exit(job.ad)
        if verdict is None:
            job.set(_added(job.ad, CommittedTime=job.ad.integer("LastRemoteWallClockTime")))
            self.complete(job, parcel)
            return
        self._hand_over(job, parcel)
        if verdict.verb == "vacate":
            job.set({"TerminatedAndRequeued": True})
            self._requeue(job, verdict.reason, EventKind.EVICTED)
        else:
            self._rule(job, verdict)

    def _interrupted(self, job: Job, result: JobEnded) -> None:
        if request := larger_request(job.ad, result.hold_code, result.hold_subcode):
            job.set(request)
        elif result.outcome == "held":
            self._rule(job, Verdict("hold", result.reason, result.hold_code, result.hold_subcode))
            return
        self._requeue(job, result.reason, None if result.started is None else EventKind.EVICTED)

    def _requeue(self, job: Job, reason: str, event: EventKind | None) -> None:
        attrs: Attrs = {"VacateReason": _brief(reason), "LastVacateTime": self._queue.now}
        self._queue.update(job, attrs | _added(job.ad, NumVacates=1), Status.IDLE)
        if event is not None:
            self._queue.post(job, event)

    def _hand_over(self, job: Job, parcel: str) -> None:
        """Deliver the outputs of an attempt that is not the job's last word."""
        if parcel:
            self._queue.post(job, EventKind.OUTPUT, parcel)

    def _close_run(self, job: Job) -> None:
        job.unset("RemoteHost", "ShadowBday")
        self._queue.set_run(job, None)
        if job.status == Status.REMOVED:
            self._queue.post(job, EventKind.ABORTED)
        self._queue.settle(job)

    # What couriers do.

    def complete(self, job: Job, parcel: str) -> None:
        job.undelivered = parcel
        finished = job.ad.integer("CompletionDate") or self._queue.now
        self._queue.update(job, {"CompletionDate": finished}, Status.COMPLETED)
        self._queue.post(job, EventKind.TERMINATED, parcel)

    def finish_dag(self, job: Job, exit_code: int) -> None:
        wall = float(self._queue.now - job.cluster.queued)
        job.set(_exit(exit_code, None) | {"RemoteWallClockTime": wall})
        self.complete(job, "")
        self._queue.settle(job)

    def skip(self, job: Job) -> None:
        """End a `noop_job` as if it had run."""
        if job.status == Status.IDLE and not job.run:
            ad = job.ad
            signal = 0 if "NoopJobExitCode" in ad else ad.integer("NoopJobExitSignal")
            job.set(_exit(ad.integer("NoopJobExitCode"), signal or None))
            self.complete(job, "")
            self._queue.settle(job)

    def delivered(self, job: Job) -> None:
        if job.status == Status.HELD:
            self.release(job, "its outputs were fetched")
        self._drop_outputs(job)
        self._queue.settle(job)

    def acknowledged(self, parcels: list[str], failures: dict[JobId, str]) -> None:
        """A courier has written these parcels, except those of the jobs in `failures`."""
        for parcel in parcels:
            job = self._queue.find(job_of_parcel(parcel))
            if job is None or job.undelivered != parcel:
                self._queue.drop_parcel(parcel)
            elif job.status == Status.COMPLETED and job.id in failures:
                self._rule(job, Verdict("hold", failures[job.id], HoldCode.TRANSFER_OUTPUT_ERROR))
            elif job.status == Status.COMPLETED:
                self.delivered(job)

    def _drop_outputs(self, job: Job) -> None:
        if job.undelivered:
            self._queue.drop_parcel(job.undelivered)
            job.undelivered = ""
            self._queue.update(job, {})

    # What people and policies do.

    def enforce(self, job: Job, verdict: Verdict) -> None:
        if verdict.verb == "release":
            self.release(job, verdict.reason)
        elif verdict.verb == "vacate":
            self._stop(job, "vacate", False)
        else:
            self._rule(job, verdict)
            self._stop(job, verdict.verb, False)

    def vacate_fast(self, job: Job) -> None:
        self._stop(job, "vacate", True)

    def release(self, job: Job, reason: str) -> None:
        attrs: Attrs = {f"Last{name}": job.ad.get(name) for name in _HOLD}
        attrs["ReleaseReason"] = _brief(reason)
        job.unset(*_HOLD)
        attrs |= {name: None for name in _HOLD if name in job.ad}  # it was submitted on hold
        if job.undelivered:
            job.set(attrs)
            self._queue.post(job, EventKind.RELEASED)
            self.complete(job, job.undelivered)
        else:
            self._queue.update(job, attrs, Status.RUNNING if job.cluster.is_dag else Status.IDLE)
            self._queue.post(job, EventKind.RELEASED)

    def force_out(self, job: Job) -> None:
        """Take a removed job out of the queue, without waiting for its worker."""
        if job.run:
            self._stop(job, "remove", True)
            self._queue.set_run(job, None)
            self._queue.post(job, EventKind.ABORTED)
        self._queue.retire(job)

    def _rule(self, job: Job, verdict: Verdict) -> None:
        reason = _brief(verdict.reason)
        if verdict.verb == "hold":
            attrs: Attrs = dict(
                zip(_HOLD, (reason, int(verdict.code), verdict.subcode), strict=True)
            )
            attrs["NumHoldsByReason"] = holds_by_reason(job.ad, verdict.code)
            self._queue.update(job, attrs | _added(job.ad, NumHolds=1), Status.HELD)
            self._queue.post(job, EventKind.HELD)
            return
        had_ended = job.status in FINAL
        self._drop_outputs(job)
        # A job that completed keeps that as its outcome, unless it has asked to stay.
        if not had_ended or job.ad.holds("LeaveJobInQueue"):
            self._queue.update(job, {"RemoveReason": reason}, Status.REMOVED)
        if not had_ended and not job.run:
            self._queue.post(job, EventKind.ABORTED)
        self._queue.settle(job)


def _brief(reason: str) -> str:
    return readable(reason[:MAX_REASON])


def _added(ad: ClassAd, **amounts: float) -> dict[str, Stored]:
    """Each of these attributes, raised by an amount."""
    return {
        name: min(amount + ad.integer(name), MAX_INT)
        if isinstance(amount, int)
        else amount + ad.number(name)
        for name, amount in amounts.items()
    }


def _machine_history(ad: ClassAd, slot: ClassAd) -> Attrs:
    """`MachineAttrX0` is this slot's `X`, and those of earlier runs move up by one."""
    names = tuple(ad.text("JobMachineAttrs").replace(",", " ").split()[:MAX_MACHINE_ATTRS])
    length = min(ad.integer("JobMachineAttrsHistoryLength", 1), MAX_MACHINE_HISTORY)
    values, history = values_of(slot, names), Attrs()
    for name in filter(_MACHINE_ATTR.fullmatch, names):
        history[f"MachineAttr{name}0"] = values.get(name)
        for age in range(1, length):
            if (newer := f"MachineAttr{name}{age - 1}") in ad:
                history[f"MachineAttr{name}{age}"] = ad[newer]
    return history


def _usage(reported: Attrs) -> Attrs:
    return {name: reported[name] for name in USAGE if isinstance(reported.get(name), int | float)}


def _exit(code: int | None, signal: int | None) -> Attrs:
    if signal is None:
        return {"ExitBySignal": False, "ExitCode": code}
    return {"ExitBySignal": True, "ExitSignal": signal}
