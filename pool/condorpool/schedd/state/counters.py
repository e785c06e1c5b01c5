"""The counters for Prometheus. Each step is stored in the same commit as what it counts.

Users are jobs' owners, and groups are those of `GROUP_NAMES`. Accounting users are free text, and
are never counted by name.
"""

from bisect import bisect_left
from collections.abc import Iterable

from condorpool.classad import ClassAd
from condorpool.job import Status
from condorpool.job.submitters import Submitters
from condorpool.schedd.state.jobs import FINAL, Job
from condorpool.schedd.state.journal import Journal, Subject
from condorpool.wire.messages.metrics import OTHERS, WAIT_BUCKETS, Outcome

MAX_NAMES = 200
"""Of users, and of groups."""
NAME_LIFETIME = 30 * 86400
"""A name that was not counted for so many seconds gives its place to a new one."""

TOTAL = Subject("", "")
_WAITS = (*(f"wait:{bound}" for bound in WAIT_BUCKETS), "wait:+Inf")


class Counters:
    """Adds what jobs do to the journal, for the whole schedd, their owners and their groups."""

    def __init__(self, journal: Journal) -> None:
        self.submitters: Submitters | None = None
        self._journal = journal
        self._names: dict[str, dict[str, int]] = {"user": {}, "group": {}}
        """When each was last counted, the longest ago first."""

    def recover(self, subjects: Iterable[tuple[Subject, int]]) -> None:
        """Take up those that are stored, each with its time, the oldest first."""
        for (kind, name), time in subjects:
            if kind and name != OTHERS:
                self._names[kind][name] = time

    def group_of(self, ad: ClassAd) -> str:
        return self.submitters.group_of(ad) if self.submitters else ""

    def entered(self, job: Job, old: int, since: int, now: int) -> None:
        """The job has a new status, after it had the `old` one `since` that time."""
        status = job.status
        if status in FINAL and old not in FINAL:
            if job.cluster.is_dag:
                self._add(TOTAL, f"dags:{_outcome(job)}", 1, now)
            else:
                self._add_for(job, now, (f"finished:{_outcome(job)}", 1))
        elif status == Status.RUNNING and old == Status.IDLE:
            waited = max(0, now - since)
            self._add(TOTAL, _WAITS[bisect_left(WAIT_BUCKETS, waited)], 1, now)
            self._add_for(job, now, ("started", 1), ("wait_seconds", waited))
        elif status == Status.HELD:
            code = job.ad.integer("HoldReasonCode")
            self._add(TOTAL, f"held:{code if 0 < code < 100 else 0}", 1, now)
        elif status == Status.IDLE and old in (Status.RUNNING, Status.TRANSFERRING_OUTPUT):
            self._add(TOTAL, "requeued", 1, now)

    def ran(self, job: Job, seconds: float, now: int) -> None:
        """An attempt has ended. What its ad says may have been edited, or made up by a worker."""
        ad = job.ad
        allocated = seconds * _plausible(ad.number("CpusProvisioned"), 1e4)
        used = _plausible(
            ad.number("RemoteUserCpu") + ad.number("RemoteSysCpu"), 1e4 * (seconds + 1)
        )
        self._add_for(job, now, ("allocated_cpu_seconds", allocated), ("used_cpu_seconds", used))

    def _add_for(self, job: Job, now: int, *amounts: tuple[str, float]) -> None:
        subjects = [TOTAL, self._subject("user", job.cluster.owner, now)]
        if group := self.group_of(job.ad):
            subjects.append(self._subject("group", group, now))
        for subject in subjects:
            for figure, amount in amounts:
                self._add(subject, figure, amount, now)

    def _add(self, subject: Subject, figure: str, amount: float, now: int) -> None:
        if amount:
            changes = self._journal.changes
            changes.counted[subject, figure] += amount
            changes.counted_at = now

    def _subject(self, kind: str, name: str, now: int) -> Subject:
        names = self._names[kind]
        if names.pop(name, None) is None and len(names) >= MAX_NAMES:
            oldest = next(iter(names))
            if now - names[oldest] < NAME_LIFETIME:
                return Subject(kind, OTHERS)
            del names[oldest]
            self._journal.changes.uncounted.append(Subject(kind, oldest))
        names[name] = now
        return Subject(kind, name)


def _outcome(job: Job) -> Outcome:
    ad = job.ad
    if job.status == Status.REMOVED:
        return "removed"
    if ad.holds("ExitBySignal"):
        return "killed"
    return "succeeded" if ad.integer("ExitCode") == ad.integer("JobSuccessExitCode") else "failed"


def _plausible(amount: float, most: float) -> float:
    """A counter never recovers from NaN or infinity, and must not fall."""
    return amount if 0 <= amount <= most else 0.0
