"""What the schedd decides about jobs, claims and leases, noted for its log and for jobs' stories.

Both go into the journal's open batch, so neither tells of something that a crash has undone. A job
that runs once and succeeds adds nothing to the stored stories: its ad tells all.
"""

from condorpool.classad import ClassAd
from condorpool.classad.values import readable
from condorpool.job import Status
from condorpool.schedd.state.claims import Claim
from condorpool.schedd.state.jobs import Job, Run
from condorpool.schedd.state.journal import Decision, StoryEntry
from condorpool.schedd.state.queue import Queue
from condorpool.wire.messages.stories import STDERR_TAIL, AttemptOutcome, JobAttempt, StoryEvent
from condorpool.wire.messages.worker import JobEnded

MAX_TEXT = 1000
"""Characters of a reason."""
_ENDINGS = {"evicted": "was evicted", "lost": "was lost"}


class Decisions:
    """Adds to the schedd's log and to jobs' stories."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._journal = queue, queue.journal

    def log(self, template: str, *values: object, owner: str = "", routine: bool = False) -> None:
        """A line for the log alone. `routine` marks what also happens when all is well."""
        self._journal.changes.decisions.append(Decision(owner, routine, template, values))

    def claim(self, claim: Claim, what: str, reason: str = "", routine: bool = False) -> None:
        """A line about a claim, which goes by its slot's name."""
        owner = str(claim.accounting.get("Owner"))
        slot = claim.worker.name if claim.slot is None else claim.slot.text("Name")
        why = f": {reason[:MAX_TEXT]}" if reason else ""
        self.log("claim of %s on %s %s%s", owner, slot, what, why, owner=owner, routine=routine)

    def note(self, job: Job, kind: str, text: str) -> None:
        """An event for the job's story, and for the log."""
        self._record(job, self._event(job, kind, text), None, None)

    def started(self, job: Job, run: Run) -> None:
        owner, template = job.cluster.owner, "job %d.%d of %s: attempt %d started on %s"
        values = job.cluster.id, job.proc, owner, run.number, run.machine
        self._journal.changes.decisions.append(Decision(owner, run.number == 1, template, values))

    def removed(self, job: Job, reason: str) -> None:
        """Its ad keeps this for its story, so that a removal needs no more disk than it frees."""
        owner = job.cluster.owner
        self.log("job %d.%d of %s: removed: %s", *job.id, owner, reason[:MAX_TEXT], owner=owner)

    def exited(self, job: Job, result: JobEnded, ended: int, is_last: bool) -> None:
        number = result.attempt.number
        if is_last and number == 1 and result.exit_code == 0 and result.stderr is None:
            owner = job.cluster.owner
            self.log(
                "job %d.%d of %s: exited with code 0", *job.id, owner, owner=owner, routine=True
            )
            return
        attempt = _attempt(job.ad, number, "exited", ended, result)
        attempt.exit_code, attempt.signal = result.exit_code, result.signal
        self._ended(job, attempt, result.stderr)

    def stopped(self, job: Job, result: JobEnded, ended: int) -> None:
        """The attempt has ended, and not by an exit that counts."""
        attempt = _attempt(job.ad, result.attempt.number, result.outcome, ended, result)
        attempt.reason = result.reason
        if job.status == Status.HELD:
            attempt.outcome, attempt.reason = "held", job.ad.text("HoldReason")
        elif job.status == Status.REMOVED:
            attempt.outcome, attempt.reason = "removed", job.ad.text("RemoveReason")
        self._ended(job, attempt, result.stderr if attempt.outcome != "evicted" else None)

    def lost(self, job: Job, reason: str) -> None:
        if job.run:
            attempt = _attempt(job.ad, job.run.number, "lost", self._queue.now, None)
            attempt.reason = reason
            self._ended(job, attempt, None)

    def outputs_lost(self, job: Job) -> None:
        """The job will run again, and then its ad no longer tells of its first attempt."""
        if (attempt := final_attempt(job.ad)) and attempt.number == 1 and attempt.exit_code == 0:
            entry = StoryEntry(job.id, job.cluster.owner, ending(attempt), attempt, None)
            self._journal.changes.stories.append(entry)

    def _event(self, job: Job, kind: str, text: str) -> StoryEvent:
        number = job.run.number if job.run and not job.is_ahead else 0
        return StoryEvent(self._queue.now, kind, _brief(text), number)

    def _ended(self, job: Job, attempt: JobAttempt, stderr: bytes | None) -> None:
        attempt.reason = _brief(attempt.reason)
        self._record(job, ending(attempt), attempt, stderr and stderr[-STDERR_TAIL:])

    def _record(
        self, job: Job, event: StoryEvent, attempt: JobAttempt | None, stderr: bytes | None
    ) -> None:
        owner = job.cluster.owner
        self._journal.changes.stories.append(StoryEntry(job.id, owner, event, attempt, stderr))
        self.log("job %d.%d of %s: %s", *job.id, owner, event.text, owner=owner)


def ending(attempt: JobAttempt) -> StoryEvent:
    """The event that tells how an attempt ended."""
    if attempt.outcome != "exited":
        how = (
            f"{_ENDINGS.get(attempt.outcome, 'was stopped')}: {attempt.reason or 'no reason given'}"
        )
    elif attempt.signal is not None:
        how = f"was ended by signal {attempt.signal}"
    else:
        how = f"exited with code {attempt.exit_code}"
    text = f"attempt {attempt.number} on {attempt.worker} {how}"
    return StoryEvent(attempt.ended or attempt.started, "ended", text, attempt.number)


def final_attempt(ad: ClassAd) -> JobAttempt | None:
    """The attempt that completed a job, as its ad has it."""
    if not (ad.integer("CompletionDate") and (number := ad.integer("NumShadowStarts"))):
        return None
    attempt = _attempt(ad, number, "exited", ad.integer("CompletionDate"), None)
    attempt.slot = _brief(ad.text("LastRemoteHost"))
    if ad.holds("ExitBySignal"):
        attempt.signal = ad.integer("ExitSignal")
    else:
        attempt.exit_code = ad.integer("ExitCode")
    _add_usage(attempt, ad)
    return attempt


def _attempt(
    ad: ClassAd, number: int, outcome: AttemptOutcome, ended: int, result: JobEnded | None
) -> JobAttempt:
    slot, started = _brief(ad.text("RemoteHost")), ad.integer("JobCurrentStartDate")
    attempt = JobAttempt(number, slot, started, outcome, ended)
    if result and result.usage:
        _add_usage(attempt, ad)
    return attempt


def _add_usage(attempt: JobAttempt, ad: ClassAd) -> None:
    attempt.cpu_seconds = ad.number("RemoteUserCpu") + ad.number("RemoteSysCpu")
    attempt.memory, attempt.disk = ad.integer("MemoryUsage"), ad.integer("DiskUsage")


def _brief(text: str) -> str:
    return readable(text[:MAX_TEXT])
