"""A copy of one schedd's queue and history, by job and by batch, so that no page makes it scan."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.dashboard.rows import Row
from condorpool.job import JobId
from condorpool.views.advice import Advice, Adviser
from condorpool.views.batch_report import BatchId


@dataclass(slots=True)
class _Members:
    """The jobs of one batch."""

    rows: dict[JobId, Row] = field(default_factory=dict)
    dag: Row | None = None
    states: dict[str, int] = field(default_factory=dict)
    cluster_sizes: dict[int, int] = field(default_factory=dict)
    queued: int = 0
    adviser: Adviser | None = None
    """It has seen those that have run and left the queue."""

    @property
    def first(self) -> Row:
        return self.dag or next(iter(self.rows.values()))

    @property
    def is_running(self) -> bool:
        return self.dag.state == "running" if self.dag else bool(self.states.get("running"))


class Batch(NamedTuple):
    """A batch as it is at one moment."""

    id: BatchId
    first: Row
    """A DAG's own job, or else any of its jobs."""
    dag: Row | None
    rows: list[Row]
    states: Counter[str]
    queued: int
    unlisted: int
    """Jobs of its clusters that are not known: held back by `max_idle`, or forgotten."""


class Index:
    """The rows of one schedd's jobs. One thread changes it, and any may read it."""

    def __init__(self) -> None:
        self.is_cut_short = False
        """Whether the schedd remembers older jobs than these."""
        self._lock = threading.Lock()
        self._rows: dict[JobId, Row] = {}
        self._finished: OrderedDict[JobId, None] = OrderedDict()
        """Those of the history, the oldest first."""
        self._started: dict[JobId, ClassAd] = {}
        """Those of the queue that have run. What they have used may still change."""
        self._on_submitters: dict[JobId, Row] = {}
        self._batches: dict[BatchId, _Members] = {}
        self._in_cluster: Counter[int] = Counter()
        self._in_state: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, id: JobId) -> Row | None:
        with self._lock:
            return self._rows.get(id)

    def rows(self) -> list[Row]:
        with self._lock:
            return list(self._rows.values())

    def on_submitters(self) -> list[Row]:
        with self._lock:
            return list(self._on_submitters.values())

    def count(self, state: str) -> int:
        with self._lock:
            return self._in_state[state]

    def batches(self) -> list[tuple[BatchId, Row, bool]]:
        """Each with its `first` job, and whether it is running."""
        with self._lock:
            return [(id, each.first, each.is_running) for id, each in self._batches.items()]

    def batch(self, id: BatchId) -> Batch | None:
        with self._lock:
            if not (members := self._batches.get(id)):
                return None
            rows, states = list(members.rows.values()), Counter[str](members.states)
            sizes = members.cluster_sizes.items()
            unlisted = sum(max(0, size - self._in_cluster[cluster]) for cluster, size in sizes)
            return Batch(id, members.first, members.dag, rows, states, members.queued, unlisted)

    def advice(self, id: BatchId) -> list[Advice]:
        with self._lock:
            members = self._batches.get(id) or _Members()
            adviser = deepcopy(members.adviser) or Adviser()
            started = [ad for job, ad in self._started.items() if job in members.rows]
        for ad in started:
            adviser.add(ad)
        return adviser.advice()

    def add(self, jobs: Iterable[tuple[Row, ClassAd]], *, are_older: bool = False) -> None:
        """Add or replace jobs. With `are_older`, each left the queue before all that are here."""
        with self._lock:
            for row, ad in jobs:
                if row.id in self._finished:  # nothing changes a job in the history
                    continue
                old, self._rows[row.id] = self._rows.get(row.id), row
                self._replace(old, row)
                if not row.queued:
                    self._finished[row.id] = None
                    self._finished.move_to_end(row.id, last=not are_older)
                if row.within and ad.integer("NumJobStarts"):
                    self._keep_usage(row, self._batches[row.within], ad)

    def drop(self, ids: Iterable[JobId]) -> None:
        with self._lock:
            for id in ids:
                self._drop(id)

    def keep_finished(self, count: int) -> None:
        with self._lock:
            while len(self._finished) > count:
                self._drop(next(iter(self._finished)))
                self.is_cut_short = True

    def drop_finished_before(self, oldest: JobId) -> None:
        """Forget what the schedd has forgotten."""
        with self._lock:
            if oldest in self._finished:
                self.is_cut_short = False
                while (id := next(iter(self._finished))) != oldest:
                    self._drop(id)

    def _keep_usage(self, row: Row, members: _Members, ad: ClassAd) -> None:
        if row.queued:
            self._started[row.id] = ad
        else:
            members.adviser = members.adviser or Adviser()
            members.adviser.add(ad)

    def _drop(self, id: JobId) -> None:
        self._finished.pop(id, None)
        self._replace(self._rows.pop(id, None), None)

    def _replace(self, old: Row | None, new: Row | None) -> None:
        """A batch outlasts the change of its only job, and so keeps its adviser."""
        if old:
            self._started.pop(old.id, None)
            self._on_submitters.pop(old.id, None)
            self._count(old, -1)
        if new:
            if new.is_on_submitter:
                self._on_submitters[new.id] = new
            self._count(new, 1)
        if old:
            self._prune(old)

    def _prune(self, gone: Row) -> None:
        if not self._in_cluster[cluster := gone.id[0]]:
            del self._in_cluster[cluster]
            if gone.within:
                self._batches[gone.within].cluster_sizes.pop(cluster, None)
        for id in filter(None, (gone.batch, gone.within)):
            if (members := self._batches.get(id)) and not (members.rows or members.dag):
                del self._batches[id]

    def _count(self, row: Row, change: int) -> None:
        self._in_cluster[row.id[0]] += change
        self._in_state[row.state] += change
        if row.nodes:
            self._members(row.batch).dag = row if change > 0 else None
        if row.within:
            members = self._members(row.within)
            members.queued += change * row.queued
            members.states[row.state] = members.states.get(row.state, 0) + change
            if change > 0:
                members.rows[row.id], members.cluster_sizes[row.id[0]] = row, row.cluster_size
            else:
                del members.rows[row.id]

    def _members(self, id: BatchId) -> _Members:
        return self._batches.get(id) or self._batches.setdefault(id, _Members())
