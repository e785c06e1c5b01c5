"""The steps of a job's life, each with the attributes and the event that HTCondor gives it."""

import re

from msgspec.structs import replace

from condorpool.classad import Attrs, ClassAd, Stored, unparse
from condorpool.classad.values import MAX_INT, readable
from condorpool.job import SPOOL_OUTPUT, HoldCode, Status, VacateCode
from condorpool.job.events import USAGE, VACATE, EventKind, from_the_other_side
from condorpool.job.images import RESOLVED_IMAGE
from condorpool.job.runtime import IMAGE_DIGEST, LAST_RELEASE
from condorpool.schedd.state.decisions import Decisions
from condorpool.schedd.state.jobs import FINAL, Ahead, Job, Resent, Run
from condorpool.schedd.state.policy import Policy, Verdict, count_by_reason, larger_request
from condorpool.schedd.state.queue import Queue, status_attrs, values_of
from condorpool.schedd.state.space import Kind
from condorpool.schedd.state.suspects import CRASHES, LIMIT, Crash
from condorpool.wire.messages.files import File
from condorpool.wire.messages.worker import JobEnded

_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_PROVISIONS = ("Cpus", "Memory", "Disk", "GPUs")
_MACHINE_ATTR = re.compile(r"\w{1,100}")
_EXIT = ("ExitBySignal", "ExitCode", "ExitSignal")
_STATISTICS = (
    "JobsSubmitted",
    "JobsStarted",
    "JobsExited",
    "JobsCompleted",
    "JobsAccumRunningTime",
)
REPORT_DELAY = 2
"""A result that is at most so many seconds late counts as on time."""
MAX_REASON = 4000
_DIGEST = re.compile("sha(256|512):[0-9a-f]{64,128}")
MAX_MACHINE_ATTRS, MAX_MACHINE_HISTORY = 16, 100


class Lifecycle:
    """Moves jobs from one status to the next. Telling their workers is the dispatcher's part."""

    def __init__(self, queue: Queue, policy: Policy) -> None:
        self._queue, self._policy = queue, policy
        self.decisions = Decisions(queue)
        self.statistics = dict.fromkeys(_STATISTICS, 0)
        """HTCondor's counters, since the schedd started."""

    # What workers do.

    def dispatch(self, job: Job, run: Run, slot: ClassAd) -> None:
        self._begin(job, run, _of_slot(job.ad, slot), self._queue.now)

    def send_ahead(self, job: Job, run: Run, slot: ClassAd) -> Attrs:
        """Tie an idle job to a worker. Returns what its ad is to say there, once it runs."""
        of_slot, now = _of_slot(job.ad, slot), self._queue.now
        self._queue.set_run(job, replace(run, ahead=Ahead(now, of_slot)))
        return _of_run(job.ad, run, now) | of_slot | status_attrs(Status.IDLE, Status.RUNNING, now)

    def dequeued(self, job: Job, is_certain: bool = True) -> None:
        """A job that was sent ahead has had its turn, which was within a second of its sending.

        One that only may have had it is charged no time.
        """
        if (run := job.run) and (ahead := run.ahead):
            now = self._queue.now
            when = ahead.sent if is_certain and now - ahead.sent > REPORT_DELAY else now
            self._begin(job, replace(run, ahead=None), ahead.of_slot, when)

    def returned(self, job: Job) -> None:
        """A job that was sent ahead will not start. Its ad shows nothing of that."""
        self._queue.take_back(job)
        self._conclude(job)

    def _begin(self, job: Job, run: Run, of_slot: Attrs, when: int) -> None:
        ad = job.unpacked()
        attrs = _of_run(ad, run, when) | of_slot
        if run.number > 1:
            attrs["JobLastStartDate"] = ad.integer("JobCurrentStartDate")
            attrs |= {"RemoteUserCpu": 0.0, "RemoteSysCpu": 0.0}
            job.unset("TerminatedAndRequeued", IMAGE_DIGEST, *VACATE)
        self._queue.set_run(job, run)
        self._queue.update(job, attrs, Status.RUNNING if job.status == Status.IDLE else None)
        self.statistics["JobsStarted"] += 1
        self.decisions.started(job, run)

    def started(self, job: Job, time: float) -> None:
        if job.run and not job.run.started:
            job.run = replace(job.run, started=True)
            began = max(int(time), job.ad.integer("JobCurrentStartDate"))
            attrs = _added(job.ad, NumJobStarts=1) | {"JobCurrentStartExecutingDate": began}
            self._queue.update(job, attrs)
            self._queue.post(job, EventKind.EXECUTE)

    def measured(self, job: Job, usage: Attrs) -> None:
        before = job.ad.integer("MemoryUsage")
        self._queue.update(job, _usage(usage))
        if job.ad.integer("MemoryUsage") > before:
            self._queue.post(job, EventKind.IMAGE_SIZE)

    def chirped(self, job: Job, attrs: Attrs, is_logged: bool) -> None:
        self.started(job, self._queue.now)  # its worker may not have said so yet
        for name in attrs if is_logged else ():
            details: Attrs = {"Attribute": name, "Value": _brief(unparse(attrs[name], old=True))}
            if (prior := job.ad.get(name)) is not None:
                details["PriorValue"] = _brief(unparse(prior, old=True))
            self._queue.post_chirp(job, EventKind.ATTRIBUTE_UPDATE, details)
        self._queue.update(job, attrs)

    def noted(self, job: Job, text: str) -> None:
        self.started(job, self._queue.now)
        self._queue.post_chirp(job, EventKind.GENERIC, {"Info": _brief(text)})

    def checkpointed(self, job: Job, files: list[File]) -> None:
        self._queue.put_manifest(job.checkpoint, job, Kind.INPUT, files)
        self._queue.update(job, _added(job.ad, NumCkpts=1) | {"LastCkptTime": self._queue.now})
        if job.resent and job.resent.superseded and job.run and not job.run.is_outdated:
            self._queue.set_inputs(job, Resent(*job.input_manifests))

    def streamed(self, job: Job, piece: File) -> None:
        if job.run and not job.run.ended:
            manifest = job.piece(job.run.number, piece)
            self._queue.put_manifest(manifest, job, Kind.STREAM, [piece])
            self._queue.post(job, EventKind.OUTPUT, manifest)

    def transferring(self, job: Job, duration: float | None) -> None:
        """The attempt has ended, and its outputs are still on its worker."""
        if job.run and not job.run.ended:
            job.run = replace(job.run, ended=self._end_of(job, duration))
            self._queue.drop_outputs(job)  # these will replace them, and may need their room
            is_running = job.status in (Status.RUNNING, Status.IDLE)
            self._queue.update(job, {}, Status.TRANSFERRING_OUTPUT if is_running else None)

    def ended(self, job: Job, result: JobEnded) -> None:
        if result.started is not None:
            self.started(job, result.started)
        manifest, ended = "", self._end_of(job, result.duration)
        if result.outputs or result.outcome == "exited":
            self._queue.drop_outputs(job)
        if result.outputs and keeps_outputs(job):
            manifest = job.outputs(result.attempt.number)
            self._queue.put_manifest(manifest, job, Kind.OUTPUT, result.outputs)
        self._account(job, _usage(result.usage), ended)
        if job.status in (Status.HELD, Status.REMOVED):
            self.decisions.stopped(job, result, ended)
            self._deliver_interim(job, manifest)
        elif result.outcome == "exited":
            self._exited(job, result, manifest, ended)
        else:
            self.decisions.stopped(job, result, ended)
            self._deliver_interim(job, manifest)
            self._interrupted(job, result)
        self._close_run(job)

    def lost(self, job: Job, reason: str, crash: Crash | None = None) -> None:
        """The attempt is known not to be running, and will never report."""
        self._account(job, {}, self._end_of(job, None))
        self.decisions.lost(job, reason)
        if job.status in (Status.RUNNING, Status.TRANSFERRING_OUTPUT):
            begun = job.run is not None and job.run.started
            event = EventKind.RECONNECT_FAILED if begun else None
            self._requeue(job, reason, event, VacateCode.RECONNECT_FAILED)
            if crash and job.run and not job.run.ended:
                self._queue.update(job, crash.record(job.ad))
                if verdict := crash.verdict(job.ad):
                    self.hold_or_remove(job, verdict)
        self._close_run(job)

    def connection_changed(self, job: Job, disconnected: bool) -> None:
        if job.run and job.run.started and job.run.disconnected != disconnected:
            self._queue.set_run(job, replace(job.run, disconnected=disconnected))
            self._queue.post(job, EventKind.DISCONNECTED if disconnected else EventKind.RECONNECTED)
            kind, word = ("disconnected", "from") if disconnected else ("reconnected", "to")
            self.decisions.note(job, kind, f"{kind} {word} {job.run.machine}")

    def _end_of(self, job: Job, duration: float | None) -> int:
        """When the attempt ended, by this clock. The worker's may show another time."""
        if job.run and job.run.ended:
            return job.run.ended
        now = self._queue.now
        elapsed = now - job.ad.integer("JobCurrentStartDate")
        if duration is None or not 0 <= duration < elapsed - REPORT_DELAY:
            return now
        return now - elapsed + round(duration)

    def _account(self, job: Job, usage: Attrs, ended: int) -> None:
        job.set(usage)
        ad = job.ad
        wall = float(max(0, ended - ad.integer("JobCurrentStartDate")))
        self.statistics["JobsExited"] += 1
        self.statistics["JobsAccumRunningTime"] += int(wall)
        self._queue.counters.ran(job, wall, self._queue.now)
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

    def _exited(self, job: Job, result: JobEnded, manifest: str, ended: int) -> None:
        _record_exit(job, result)
        job.set(_added(job.ad, NumJobCompletions=1))
        verdict = self._policy.on_exit(job.ad, ended)
        self.decisions.exited(job, result, ended, is_last=verdict is None)
        if verdict is None:
            wall = job.ad.integer("LastRemoteWallClockTime")
            job.set(_added(job.ad, CommittedTime=wall) | {"CompletionDate": ended})
            self._finish(job, manifest)
            self.statistics["JobsCompleted"] += 1
        elif verdict.verb == "vacate":
            self._deliver_interim(job, manifest)
            job.set({"TerminatedAndRequeued": True})
            self.decisions.note(job, "requeued", f"requeued: {verdict.reason}")
            self._requeue(job, verdict.reason, EventKind.EVICTED, VacateCode.JOB_SHOULD_REQUEUE)
        else:
            self._deliver_interim(job, manifest)
            self.hold_or_remove(job, verdict)

    def _interrupted(self, job: Job, result: JobEnded) -> None:
        if request := larger_request(job.ad, result.hold_code, result.hold_subcode):
            job.set(request)
            larger = ", ".join(f"{name} = {unparse(value)}" for name, value in request.items())
            self.decisions.note(job, "requeued", f"requeued with {larger}")
        elif result.outcome == "held":
            _record_exit(job, result)
            self.hold_or_remove(
                job, Verdict("hold", result.reason, result.hold_code, result.hold_subcode)
            )
            return
        event = None if result.started is None else EventKind.EVICTED
        code = result.hold_code or (0 if event else VacateCode.JOB_NOT_STARTED)
        self._requeue(job, result.reason, event, code, result.hold_subcode)

    def _requeue(
        self, job: Job, reason: str, event: EventKind | None, code: int, subcode: int = 0
    ) -> None:
        attrs: Attrs = dict(zip(VACATE, (_brief(reason), int(code), subcode), strict=True))
        attrs["LastVacateTime"] = self._queue.now
        attrs["NumVacatesByReason"] = count_by_reason(job.ad, "NumVacatesByReason", code)
        self._queue.update(job, attrs | _added(job.ad, NumVacates=1), Status.IDLE)
        if event is not None:
            self._queue.post(job, event)

    def _deliver_interim(self, job: Job, manifest: str) -> None:
        """Deliver the outputs of an attempt that does not complete its job."""
        if manifest:
            self._queue.post(job, EventKind.OUTPUT, manifest)

    def _close_run(self, job: Job) -> None:
        job.unset("RemoteHost", "ShadowBday")
        self._queue.set_run(job, None)
        self._conclude(job)

    def _conclude(self, job: Job) -> None:
        """What had to wait until the job had left its worker."""
        if job.status == Status.REMOVED:
            self._queue.post(job, EventKind.ABORTED)
        self._queue.settle(job)

    def _finish(self, job: Job, manifest: str = "") -> None:
        """The job has run for the last time. It is completed once its outputs have been written."""
        job.undelivered = manifest
        if manifest and job.ad.integer("NumCkpts"):
            self._queue.drop_manifest(job.checkpoint)  # its outputs were given this room too
        if job.ad.holds(SPOOL_OUTPUT):
            manifest = ""  # they are for condor_transfer_data
        finished = job.ad.integer("CompletionDate") or self._queue.now
        status = Status.TRANSFERRING_OUTPUT if manifest else Status.COMPLETED
        self._queue.update(job, {"CompletionDate": finished}, status)
        self._queue.post(job, EventKind.TERMINATED, manifest)

    # What couriers do.

    def finish_dag(self, job: Job, exit_code: int) -> None:
        wall = float(self._queue.now - job.cluster.queued)
        job.set(_exit(exit_code, None) | {"RemoteWallClockTime": wall})
        self._finish(job)
        self._queue.settle(job)

    def skip(self, job: Job) -> None:
        """End a `noop_job` as if it had run."""
        if job.status == Status.IDLE and not job.run:
            ad = job.ad
            signal = 0 if "NoopJobExitCode" in ad else ad.integer("NoopJobExitSignal")
            job.set(_exit(ad.integer("NoopJobExitCode"), signal or None))
            self._finish(job)
            self._queue.settle(job)

    def delivered(self, job: Job) -> None:
        """The outputs of a finished job are on a submitter's disk."""
        if job.status == Status.HELD:
            self.release(job, "its outputs were fetched")
        self._queue.drop_outputs(job)
        job.undelivered = ""
        self._queue.update(job, {}, Status.COMPLETED)
        self._queue.settle(job)

    def undeliverable(self, job: Job, cause: str, are_outputs_whole: bool) -> None:
        """Hold a finished job. Its release delivers its outputs again or, without them, runs it."""
        cause = f"Transfer output files failure: {cause[: MAX_REASON // 2]}"
        if are_outputs_whole:
            self._queue.withdraw(job.undelivered)
            reason = f"{cause}. The outputs are kept until the job is released"
        else:
            reason = f"{cause}. The outputs are lost, so the job runs again when it is released"
            self.decisions.outputs_lost(job)
            self._abandon_outputs(job)
            job.unset("CompletionDate")
        self.hold_or_remove(job, Verdict("hold", reason, HoldCode.TRANSFER_OUTPUT_ERROR))

    def _abandon_outputs(self, job: Job) -> None:
        self._queue.withdraw(job.undelivered)
        self._queue.drop_outputs(job)
        job.undelivered = ""
        if job.status not in FINAL:
            job.unset("CompletionDate")
        self._queue.update(job, {})

    # What people and policies do.

    def release(self, job: Job, reason: str) -> None:
        attrs: Attrs = {f"Last{name}": job.ad.get(name) for name in _HOLD}
        attrs["ReleaseReason"] = _brief(reason)
        self.decisions.note(job, "released", f"released: {reason}")
        if RESOLVED_IMAGE in job.ad:
            attrs[LAST_RELEASE] = self._queue.now
        job.unset(*_HOLD, CRASHES, LIMIT)
        attrs |= {name: None for name in _HOLD if name in job.ad}  # it was submitted on hold
        if job.undelivered:
            job.set(attrs)
            self._queue.post(job, EventKind.RELEASED)
            self._finish(job, job.undelivered)
        else:
            self._queue.update(job, attrs, Status.RUNNING if job.cluster.is_dag else Status.IDLE)
            self._queue.post(job, EventKind.RELEASED)

    def force_out(self, job: Job) -> None:
        """Take a removed job out of the queue, without waiting for its worker."""
        if job.run:
            if not job.is_ahead:
                self.decisions.lost(job, "the job was forced out of the queue")
            self._queue.set_run(job, None)
            self._queue.post(job, EventKind.ABORTED)
        self._queue.retire(job)

    def hold_or_remove(self, job: Job, verdict: Verdict) -> None:
        reason = _brief(verdict.reason)
        if verdict.verb == "hold":
            attrs: Attrs = dict(
                zip(_HOLD, (reason, int(verdict.code), verdict.subcode), strict=True)
            )
            attrs["NumHoldsByReason"] = count_by_reason(job.ad, "NumHoldsByReason", verdict.code)
            self._queue.update(job, attrs | _added(job.ad, NumHolds=1), Status.HELD)
            self._queue.post(job, EventKind.HELD)
            self.decisions.note(job, "held", f"held: {reason}")
            return
        had_ended = job.status in FINAL
        if job.undelivered:
            self._abandon_outputs(job)
        elif verdict.code == HoldCode.USER_REQUEST:
            self._queue.drop_outputs(job)  # a policy's removal leaves them, to explain it
        # A job that completed keeps that as its outcome, unless it has asked to stay.
        if not had_ended or job.ad.holds("LeaveJobInQueue"):
            attrs = {f"Last{name}": job.ad[name] for name in _HOLD if job.ad.get(name) is not None}
            self._queue.update(job, attrs | {"RemoveReason": reason}, Status.REMOVED)
            self.decisions.removed(job, reason)
        if not had_ended and not job.run:
            self._queue.post(job, EventKind.ABORTED)
        self._queue.settle(job)


def keeps_outputs(job: Job) -> bool:
    """Whether anyone will fetch what the job returns."""
    return bool(job.cluster.mailbox.courier) and job.status != Status.REMOVED


def _of_run(ad: ClassAd, run: Run, began: int) -> Attrs:
    return {
        "NumShadowStarts": run.number,
        "JobRunCount": run.number,
        "NumJobMatches": run.number,
        "JobStartDate": ad.integer("JobStartDate", began),
        "JobCurrentStartDate": began,
        "ShadowBday": began,
        "MachineAttrSlotWeight0": run.weight,
    }


def _of_slot(ad: ClassAd, slot: ClassAd) -> Attrs:
    attrs: Attrs = {"RemoteHost": slot.text("Name")}
    for resource in _PROVISIONS:
        if amount := slot.integer(resource):
            attrs[f"{resource}Provisioned"] = amount
    return attrs | _machine_history(ad, slot) if "JobMachineAttrs" in ad else attrs


def _record_exit(job: Job, result: JobEnded) -> None:
    """Note how the attempt ended, unless the worker killed it or it never ran."""
    if "ExitCode" in job.ad or "ExitSignal" in job.ad:
        job.unset(*_EXIT)
    by_itself = result.outcome == "exited" or result.hold_code == HoldCode.TRANSFER_OUTPUT_ERROR
    if result.exit_code is not None or (result.signal is not None and by_itself):
        job.set(_exit(result.exit_code, result.signal))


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
    values, history, own = values_of(slot, names), Attrs(), ClassAd(ad.own())
    for name in filter(_MACHINE_ATTR.fullmatch, names):
        history[f"MachineAttr{name}0"] = values.get(name)
        for age in range(1, length):
            if (newer := f"MachineAttr{name}{age - 1}") in own:
                history[f"MachineAttr{name}{age}"] = ad[newer]
    return history


def _usage(reported: Attrs) -> Attrs:
    numbers = (name for name in USAGE if isinstance(reported.get(name), int | float))
    usage = from_the_other_side({name: reported[name] for name in numbers})
    if isinstance(digest := reported.get(IMAGE_DIGEST), str) and _DIGEST.fullmatch(digest):
        usage[IMAGE_DIGEST] = digest
    return usage


def _exit(code: int | None, signal: int | None) -> Attrs:
    if signal is None:
        return {"ExitBySignal": False, "ExitCode": code}
    return {"ExitBySignal": True, "ExitSignal": signal}
