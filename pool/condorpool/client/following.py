"""Following jobs through their user logs, which anyone may delete, cut short or replace.

The logs are the quick source, and the schedd is the sure one. It is asked when a log shows damage,
and whenever the logs have been quiet for long, since not all damage shows. The asking is done by a
thread, so a schedd that is away holds up neither an event nor a time-out.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from threading import Event as Flag
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd, unparse
from condorpool.client import lookup
from condorpool.client.agent_state.state_dir import state_dirs
from condorpool.client.job_queue import JobQueue
from condorpool.client.prefetch import Prefetch
from condorpool.client.profile import NoPool
from condorpool.errors import Error
from condorpool.job import JobId, Status
from condorpool.job.events import DETAILS, EventKind
from condorpool.job.universe import is_dag
from condorpool.userlog import END
from condorpool.userlog.reader import JobEvent, LogReader
from condorpool.wire.messages.queue import Selection

LOG_GRACE, DAMAGED_LOG_GRACE = 10.0, 1.0
"""How long a courier is given to log what the schedd already shows."""
AUDIT_INTERVAL, LONGEST_AUDIT_INTERVAL = 2.0, 30.0
"""The quiet after which the schedd is asked. It doubles for as long as no log shows damage."""
AUDIT_SHARE = 0.05
"""The part of the time that may go into asking, however many jobs there are."""
SEARCH_TIMEOUT = 10.0
"""A log that shows no damage is believed, if the schedd has not answered after so long."""

_LEADS_TO = {
    EventKind.SUBMIT: Status.IDLE,
    EventKind.EXECUTE: Status.RUNNING,
    EventKind.EVICTED: Status.IDLE,
    EventKind.RECONNECT_FAILED: Status.IDLE,
    EventKind.HELD: Status.HELD,
    EventKind.RELEASED: Status.IDLE,
    EventKind.TERMINATED: Status.COMPLETED,
    EventKind.ABORTED: Status.REMOVED,
}
_RECOVERED = {
    Status.HELD: EventKind.HELD,
    Status.COMPLETED: EventKind.TERMINATED,
    Status.REMOVED: EventKind.ABORTED,
}
_LOGS = ("UserLog", "DAGManNodesLog")
_DETAILS = {name for kind in _RECOVERED.values() for name in DETAILS[kind]}
_ATTRIBUTES = (*_LOGS, "Iwd", "EnteredCurrentStatus", *_DETAILS)


class _Answer(NamedTuple):
    ads: dict[JobId, ClassAd]
    unknown: set[JobId]
    """Those that were asked about, and that no schedd has."""
    is_search: bool
    seconds: float
    error: Exception | None = None


class Follower:
    """The events of some user logs, each once, and how far their jobs have come.

    Where a job's hold or end is missing from its log, the event is made from the job's ad.
    """

    def __init__(
        self,
        logs: list[LogReader],
        pools: Sequence[JobQueue],
        concerns: Callable[[JobId], bool] = lambda _: True,
    ) -> None:
        """`pools` has one for each schedd that the jobs may be of. It can be empty."""
        self.statuses: dict[JobId, Status] = {}
        self.unfinished: set[JobId] = set()
        self.is_damaged = False
        """Whether a log has been seen to lack events."""
        self.last_error = ""
        """Why the schedd could not be asked, the last time."""

        self._logs, self._pools, self._concerns = logs, pools, concerns
        self._losses = 0
        self._seen: set[int] = set()
        """Hashes of events, since a log that has been cut short is read again."""
        self._recovered: set[JobId] = set()
        self._hosts: dict[int, str] = {}
        """By cluster, what its submit event names."""
        self._only: JobId | None = None
        self._searches = False
        self._search_since: float | None = None
        self._asking: tuple[Prefetch[_Answer], Flag] | None = None
        self._answer: _Answer | None = None
        self._heard_of: set[JobId] = set()
        """Jobs with an event since the last question, whose answer is out of date for them."""
        self._interval = AUDIT_INTERVAL
        self._last_news = self._answered = self._rested = time.monotonic()

    def expect(self, jobs: Iterable[JobId]) -> None:
        """These have been submitted, whether or not a log says so."""
        for job in jobs:
            self._enter(job, Status.IDLE)
            self._recovered.discard(job)
            self._heard_of.add(job)

    def search(self, only: JobId | None = None) -> None:
        """From now on, also follow the jobs that name the logs and are not mentioned in them."""
        self._only, self._searches = only, True
        if self.is_damaged or not self.statuses or any(map(_has_courier_work, self._pools)):
            self._search_again()

    @property
    def is_searching(self) -> bool:
        """Whether there may be jobs beyond those in `statuses`."""
        return self._search_since is not None and (self.is_damaged or not self.is_search_overdue)

    @property
    def is_search_overdue(self) -> bool:
        since = self._search_since
        return since is not None and time.monotonic() - since > SEARCH_TIMEOUT

    def read(self) -> list[JobEvent]:
        """The next events, without waiting. None at all means that the end has been reached.

        `JobsForgotten` is raised once for jobs whose end can never be learnt.
        """
        while batch := [event for log in self._logs for event in log.read()]:
            self._notice_losses()
            if events := list(filter(self._take, batch)):
                self._last_news, self._interval = time.monotonic(), AUDIT_INTERVAL
                return events
        self._notice_losses()
        return self._audit()

    def _notice_losses(self) -> None:
        if (losses := sum(log.losses for log in self._logs)) != self._losses:
            self._losses = losses
            self._notice_damage()
        elif not self.is_damaged and any(log.is_missing for log in self._logs):
            self._notice_damage()

    def _notice_damage(self) -> None:
        self.is_damaged, self._last_news = True, -LONGEST_AUDIT_INTERVAL
        self._search_again()

    def _search_again(self) -> None:
        if self._searches and self._pools:
            self._search_since = time.monotonic()
            self._asking = self._answer = None  # it may have been asked too early

    def _take(self, event: JobEvent) -> bool:
        """Note an event, and say whether it is news."""
        job, key = event.job, hash(event.text)
        if not self._concerns(job) or (self._losses and key in self._seen):
            return False
        self._seen.add(key)
        if event.kind == EventKind.SUBMIT:
            self._hosts[job[0]] = event.host
        elif job[0] not in self._hosts and not self.is_damaged:
            self._notice_damage()
        if job in self._recovered:
            return False
        self._heard_of.add(job)
        starts = job not in self.statuses or event.kind in (EventKind.SUBMIT, EventKind.EXECUTE)
        if starts or job in self.unfinished:
            self._enter(job, _LEADS_TO.get(event.kind) or self.statuses.get(job, Status.RUNNING))
        return True

    def _enter(self, job: JobId, status: Status) -> None:
        self.statuses[job] = status
        if status in (Status.COMPLETED, Status.REMOVED):
            self.unfinished.discard(job)
        else:
            self.unfinished.add(job)

    def _audit(self) -> list[JobEvent]:
        """Take the next step: ask, receive the answer, or act on what the logs still lack of it."""
        now = time.monotonic()
        if self._asking:
            if self._asking[1].is_set():
                answer, self._asking = self._asking[0].result(), None
                self._receive(answer)
        elif self._answer:
            if now - self._answered >= (DAMAGED_LOG_GRACE if self.is_damaged else LOG_GRACE):
                answer, self._answer = self._answer, None
                return self._recover(answer)
        elif now >= self._rested:
            is_search = self._search_since is not None
            if is_search or (self.unfinished and now - self._last_news >= self._interval):
                self._ask(is_search)
        return []

    def _ask(self, is_search: bool) -> None:
        self._heard_of.clear()
        paths, is_done = [log.path for log in self._logs], Flag()
        if is_search:
            known = Counter(cluster for cluster, _ in self.unfinished)
            in_history = self.is_damaged or not self.statuses
            question = partial(_search, self._pools, paths, known, self._only, in_history)
        else:
            question = partial(_check, self._pools, paths, set(self.unfinished))

        def ask() -> _Answer:
            start = time.monotonic()
            try:
                return _Answer(*question(), is_search, time.monotonic() - start)
            except (Error, OSError) as error:
                return _Answer({}, set(), is_search, 0.0, error)
            finally:
                is_done.set()

        self._asking = Prefetch(ask), is_done

    def _receive(self, answer: _Answer) -> None:
        now = time.monotonic()
        self.last_error = str(answer.error or "")
        if isinstance(answer.error, NoPool):
            self._search_since = None
            if self._losses and self.unfinished:
                raise Error(
                    f"{self._logs[0].path} was deleted, cut short or replaced, and its jobs "
                    f"cannot be looked up: {answer.error}"
                )
        if answer.is_search and not (answer.error and self.is_damaged):
            self._search_since = None
            for job in answer.ads.keys() - self._heard_of - self.unfinished:
                is_new = job not in self.statuses or _runs_again(answer.ads[job])
                if is_new and self._concerns(job):
                    self._recovered.discard(job)
                    self._enter(job, Status.IDLE)
                    self.is_damaged |= job[0] not in self._hosts and self._only is not None
            return
        self._last_news, self._answered = now, now
        self._rested = now + (AUDIT_INTERVAL if answer.error else answer.seconds / AUDIT_SHARE)
        if not self.is_damaged:
            self._interval = min(2 * self._interval, LONGEST_AUDIT_INTERVAL)
        ads = {j: ad for j, ad in answer.ads.items() if lookup.status_of(ad) != self.statuses[j]}
        if ads or answer.unknown:
            self._answer = answer._replace(ads=ads)

    def _recover(self, answer: _Answer) -> list[JobEvent]:
        unheard = self.unfinished - self._heard_of
        if forgotten := list(filter(self._is_of_our_schedds, answer.unknown & unheard)):
            self.unfinished.difference_update(forgotten)
            self._answer = answer
            log = self._logs[0].path if len(self._logs) == 1 else ""
            raise lookup.JobsForgotten(forgotten, log)
        events = []
        for job in sorted(answer.ads.keys() & unheard):
            self._enter(job, status := lookup.status_of(answer.ads[job]))
            if status in _RECOVERED:
                events.append(_event(_RECOVERED[status], answer.ads[job]))
            if job not in self.unfinished:
                self._recovered.add(job)
        if events and not self.is_damaged:
            self._notice_damage()
        return events

    def _is_of_our_schedds(self, job: JobId) -> bool:
        """A sound log of another pool's jobs, such as HTCondor's, is simply waited on."""
        ours = (None, *(f"<{pool.schedd}>" for pool in self._pools))
        return bool(self._losses) or self._hosts.get(job[0]) in ours


def _runs_again(ad: ClassAd) -> bool:
    """Whether a restored queue will run an ended job again. A DAG's journal is gone by then."""
    return lookup.is_to_run(ad) and not is_dag(ad)


def _has_courier_work(pool: JobQueue) -> bool:
    ours = (state_dir for state_dir in state_dirs(pool.profile) if state_dir.schedd == pool.schedd)
    return any(os.path.exists(state_dir.path("busy")) for state_dir in ours)


def _check(
    pools: Sequence[JobQueue], logs: list[str], jobs: set[JobId]
) -> tuple[dict[JobId, ClassAd], set[JobId]]:
    """The ads of these jobs, and the jobs that are unknown."""
    if not pools:
        raise NoPool("no pool is at hand that was submitted to from here")
    ads: dict[JobId, ClassAd] = {}
    names_a_log = _namers_of(logs)
    for pool in pools:
        summaries = pool.summaries(*{cluster for cluster, _ in jobs}) if jobs else []
        last_shown = {summary.id: summary.last for summary in summaries if summary.deferred}
        jobs = {job for job in jobs if job[1] <= last_shown.get(job[0], job[1])}
        found = lookup.look_up(pool, jobs, _ATTRIBUTES)
        ads |= {job: ad for job, ad in found.items() if names_a_log(ad)}
        jobs -= ads.keys()
    return ads, jobs


def _search(
    pools: Sequence[JobQueue],
    logs: list[str],
    known: Counter[int],
    only: JobId | None,
    in_history: bool,
) -> tuple[dict[JobId, ClassAd], set[JobId]]:
    """Jobs that name these logs, in clusters that have more than the `known` number in the queue.

    The history has jobs of earlier runs too, so it is searched only for a job that is named.
    """
    ads: dict[JobId, ClassAd] = {}
    names_a_log, constraint = _namers_of(logs), _may_name(logs)
    for pool in pools:
        summaries = pool.summaries(only[0] if only else pool.user)
        clusters = [s.id for s in summaries if sum(s.counts.values()) + s.deferred > known[s.id]]
        found = lookup.in_queue(
            pool, clusters, (*_LOGS, "Iwd", "JobUniverse", "DAG_NodesTotal"), constraint
        )
        if only and in_history:
            named = Selection([only], constraint=constraint)
            past = pool.history(named, attributes=("ClusterId", "ProcId", *_LOGS, "Iwd"))
            found |= {lookup.id_of(ad): ad for ad in past}
        elif not only:
            found = {job: ad for job, ad in found.items() if not lookup.has_ended(ad)}
        found = {job: ad for job, ad in found.items() if names_a_log(ad)}
        for summary in summaries:
            if ad := found.get((summary.id, summary.last)):
                deferred = range(summary.last + 1, summary.last + 1 + summary.deferred)
                found |= {(summary.id, proc): ad for proc in deferred}
        ads |= found
    return ads, set()


def _may_name(logs: list[str]) -> str:
    """A constraint on the file's name alone, since its directory has many spellings."""
    names = {os.path.basename(path) for log in logs for path in (log, os.path.realpath(log))}
    return " || ".join(
        f"substr({attribute}, -size({name})) =?= {name}"
        for name in map(unparse, filter(str.isprintable, names))
        for attribute in _LOGS
    )


def _namers_of(logs: list[str]) -> Callable[[ClassAd], bool]:
    """A test that tells these logs' jobs from strangers with the same ids."""
    names_of = cache(_names_of)
    ours = set[object]().union(*map(names_of, logs))

    def names_a_log(ad: ClassAd) -> bool:
        names = (name for name in map(ad.text, _LOGS) if name and "\0" not in name)
        return any(ours & names_of(os.path.join(ad.text("Iwd"), name)) for name in names)

    return names_a_log


def _names_of(path: str) -> set[object]:
    """A file's real path, and its inode if it exists: it may be mounted in two places."""
    names: set[object] = {os.path.realpath(path)}
    with suppress(OSError):
        stat = os.stat(path)
        names.add((stat.st_dev, stat.st_ino))
    return names


def _event(kind: EventKind, ad: ClassAd) -> JobEvent:
    from condorpool.userlog.text import text_of
    from condorpool.wire.messages.delivery import Event

    values = {name: ad.evaluate(name) for name in DETAILS[kind]}
    attrs: Attrs = {name: v for name, v in values.items() if isinstance(v, int | float | str)}
    event = Event(kind, lookup.id_of(ad), ad.number("EnteredCurrentStatus"), attrs)
    return JobEvent(kind, event.job, text_of(event, "").removesuffix(END))
