"""A DAG's safety net: compares its state with the schedd's queue and history.

An event file can be lost, and a restore from backup changes the queue with no event at all. So the
DAG's state is compared with the schedd's every few seconds, and before the DAG ends. An id alone
proves nothing: a job counts only if its attributes make it this DAG's, and this node's.
"""

import os
import time
from collections.abc import Container, Iterator

from msgspec.structs import replace

from condorpool.classad import ClassAd, unparse
from condorpool.client import lookup
from condorpool.client.following import AUDIT_SHARE
from condorpool.client.pool import Pool
from condorpool.dag import reports
from condorpool.dag.events import EventReader, exit_code_of
from condorpool.dag.facts import DagChanged, Fact, Forgotten, JobChanged, JobState, Requeued
from condorpool.dag.plan import JOURNAL_SUFFIX, Options, Paths, Plan
from condorpool.dag.scheduler import DagStatus, Limits, NodeRun, Scheduler
from condorpool.job import JobId, Status
from condorpool.util import locks

INTERVAL = 5.0
"""Seconds between audits."""
GRACE = 10.0
"""How long the agent is given to deliver what the schedd already shows."""
BRIEFLY = 1.0
"""In place of both, when the events may never come."""

_MARKS = ("Owner", "DAGManJobId", "DAGManNodesLog", "DAGNodeName")
_ATTRIBUTES = (*_MARKS, "ExitBySignal", "ExitCode", "ExitSignal", "EnteredCurrentStatus")
_STATES: dict[Status, JobState] = {
    Status.IDLE: "idle",
    Status.RUNNING: "running",
    Status.HELD: "held",
    Status.COMPLETED: "exited",
    Status.REMOVED: "removed",
}
_OVER = ("exited", "removed")


class DagForgotten(Exception):
    """The DAG's own job is in neither the queue nor the history."""


def is_mine(pool: Pool) -> str:
    return f"Owner =?= {unparse(pool.user)}"


def is_own_job(pool: Pool, journal: str) -> str:
    """A constraint that, with a cluster id, finds a DAG's own job and no stranger."""
    return f"{is_mine(pool)} && DAGManJournal =?= {unparse(journal)}"


def is_node(pool: Pool, dag: int, journal: str) -> str:
    """A constraint that finds the jobs of a DAG's nodes."""
    log = Paths.of(Options(files=[journal.removesuffix(JOURNAL_SUFFIX)]), "").nodes_log
    return f"{is_mine(pool)} && DAGManJobId =?= {dag} && DAGManNodesLog =?= {unparse(log)}"


class Auditor:
    """Compares a DAG's state with the schedd's, and makes facts of the differences."""

    def __init__(
        self,
        pool: Pool,
        plan: Plan,
        scheduler: Scheduler,
        events: EventReader,
        mailbox: str,
        is_resumed: bool,
    ) -> None:
        self._pool, self._plan, self._scheduler, self._events = pool, plan, scheduler, events
        self._mailbox = mailbox
        self._due = 0.0 if is_resumed else time.monotonic() + INTERVAL
        self._due_without_events = 0.0
        self.found: set[int] = set()
        """The awaited clusters that the schedd had at the last audit."""
        self._is_resumed = is_resumed
        """Whether this is the first audit after a time in which no runner ran."""
        self._undelivered: dict[Fact, float] = {}
        """What the schedd has shown and no event has, and until when an event is waited for."""

    @property
    def is_own_job(self) -> str:
        return is_own_job(self._pool, self._plan.paths.journal)

    @property
    def is_node(self) -> str:
        return is_node(self._pool, self._plan.cluster, self._plan.paths.journal)

    @property
    def is_due(self) -> bool:
        due = self._due_without_events if self._events.is_missing else self._due
        return time.monotonic() >= due

    def notice(self, changes: list[JobChanged]) -> None:
        """Look at once if an event says that a job starts which had ended."""
        starts = (change for change in changes if change.state == "running")
        if any(self._is_over((start.cluster, start.proc)) for start in starts):
            self._due = 0.0

    def own_job(self) -> list[Fact]:
        """How the DAG's own job has changed. Raises `DagForgotten`.

        The scheduler gets the throttles in the job's ad, where `condor_qedit` may change them.
        """
        state: Fact = DagChanged("removed")
        ad = self._own_ad()
        status = ad.integer("JobStatus") if ad else None
        if ad:
            self._scheduler.limits = _throttled(self._scheduler.limits, ad)
        self._events.has_own_news = False
        if status is None and self._scheduler.is_news(state) and not self._events.was_removed:
            raise DagForgotten
        if status in (Status.RUNNING, Status.HELD):
            state = DagChanged("held" if status == Status.HELD else "running")
        elif status == Status.COMPLETED and self._scheduler.exit_code is not None:
            return []  # the last runner ended it, and then died
        return [state] if self._scheduler.is_news(state) else []

    def removal(self) -> list[Fact]:
        """Whether the DAG's own job, which was to be ended, had been removed first."""
        ad = self._own_ad()
        return [DagChanged("removed")] if ad and ad.integer("JobStatus") == Status.REMOVED else []

    def nodes(self, unsent: Container[int]) -> tuple[list[Fact], list[int]]:
        """Facts that no event has brought, and queued clusters that the DAG has no use for."""
        start, scheduler = time.monotonic(), self._scheduler
        summaries = self._pool.summaries(self._pool.user)
        ours = [each for each in summaries if each.ad.get("DAGManJobId") == self._plan.cluster]
        ads = lookup.in_queue(self._pool, [each.id for each in ours], _ATTRIBUTES, self.is_node)
        live = [job for job, ad in ads.items() if lookup.is_to_run(ad)]
        strays = {cluster for cluster, _ in live if cluster not in scheduler.submitted}
        requeued = {job[0] for job in live if self._is_over(job)}
        if scheduler.status >= DagStatus.ABORTED:
            strays, requeued = strays | requeued, set()
        elif scheduler.exit_code is not None:
            nodes = {
                cluster: self._plan.dag.nodes[scheduler.submitted[cluster]] for cluster in requeued
            }
            services = {cluster for cluster, node in nodes.items() if node.kind == "service"}
            strays, requeued = strays | services, requeued - services
        last_shown = {each.id: each.last for each in ours if each.deferred}
        awaited = [job for job in self._awaited() if job[1] <= last_shown.get(job[0], job[1])]
        ads |= lookup.look_up(self._pool, [job for job in awaited if job not in ads], _ATTRIBUTES)
        facts = self._overdue(list(dict.fromkeys(self._compare(awaited, ads, unsent))))
        facts = self._without_unlogged_exits(facts, ads)
        self._schedule(start)
        return [Requeued(sorted(requeued))] if requeued else facts, sorted(strays)

    def _own_ad(self) -> ClassAd | None:
        wanted = ["JobStatus", *reports.throttles(self._scheduler.limits)]
        for query in (self._pool.jobs, self._pool.history):
            ads = query(self._plan.cluster, constraint=self.is_own_job, attributes=wanted)
            for ad in list(ads):
                return ad
        return None

    def _is_over(self, job: JobId) -> bool:
        if run := self._scheduler.awaited().get(job[0]):
            return run.attempt.states.get(job[1]) in _OVER
        return job[0] in self._scheduler.submitted

    def _awaited(self) -> Iterator[JobId]:
        for cluster, run in self._scheduler.awaited().items():
            states = run.attempt.states
            yield from ((cluster, n) for n in range(run.attempt.jobs) if states.get(n) not in _OVER)

    def _compare(
        self, awaited: list[JobId], ads: dict[JobId, ClassAd], unsent: Container[int]
    ) -> Iterator[Fact]:
        plan, user, log = self._plan, self._pool.user, self._plan.paths.nodes_log
        self.found.clear()
        for job in awaited:
            run, ad = self._scheduler.awaited()[job[0]], ads.get(job)
            if ad and tuple(map(ad.get, _MARKS)) == (user, plan.cluster, log, run.node.name):
                self.found.add(job[0])
                if self._scheduler.is_news(change := _change(job, ad)):
                    yield change
            elif job[0] not in unsent and not self._has_runner(run):
                yield Forgotten(job[0])

    def _has_runner(self, run: NodeRun) -> bool:
        """That of a forgotten sub-DAG has to end before the sub-DAG can be submitted again."""
        cwd = os.path.join(self._plan.cwd, run.node.directory)
        journal = Paths.of(Options(files=[run.node.dag_file]), cwd).journal
        return bool(run.node.dag_file) and locks.is_held(journal)

    def _overdue(self, facts: list[Fact]) -> list[Fact]:
        """The facts whose events are late. Scripts read the logs, which come with the events."""
        now = time.monotonic()
        is_doubtful = self._is_resumed or self._events.is_missing
        deadline = now + (BRIEFLY if is_doubtful else GRACE)
        self._is_resumed = False
        deadlines = {fact: min(deadline, self._undelivered.get(fact, deadline)) for fact in facts}
        self._undelivered = {fact: due for fact, due in deadlines.items() if due > now}
        return [fact for fact in facts if fact not in self._undelivered]

    def _without_unlogged_exits(self, facts: list[Fact], ads: dict[JobId, ClassAd]) -> list[Fact]:
        """An exit waits for as long as the courier owes its event, which is then not lost."""
        exits: dict[Fact, int] = {
            fact: ads[fact.cluster, fact.proc].integer("EnteredCurrentStatus")
            for fact in facts
            if isinstance(fact, JobChanged) and fact.state == "exited"
        }
        until = lookup.delivered_until(self._pool, self._mailbox) if exits else 0.0
        return [fact for fact in facts if fact not in exits or exits[fact] + 2 <= until]

    def _schedule(self, start: float) -> None:
        now = time.monotonic()
        pause = (now - start) / AUDIT_SHARE
        self._due = max(now + pause, min([now + INTERVAL, *self._undelivered.values()]))
        self._due_without_events = now + max(pause, BRIEFLY)


def _throttled(limits: Limits, ad: ClassAd) -> Limits:
    known = reports.throttles(limits)
    jobs, idle, *scripts = (max(0, ad.integer(name, known[name])) for name in known)
    by_kind = dict(zip(limits.scripts, scripts, strict=True))
    return replace(limits, jobs=jobs, idle=idle, scripts=by_kind)


def _change(job: JobId, ad: ClassAd) -> JobChanged:
    state = _STATES[lookup.status_of(ad)]
    return JobChanged(*job, state, exit_code_of(ad) if state == "exited" else 0)
