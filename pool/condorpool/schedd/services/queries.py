"""Answers questions about the queue and the history, a page at a time.

An answer ends only once all that it shows is on disk, so a job that was seen to have left the queue
is in the history even after a crash. A disk that refuses writes does not keep anyone from looking.
"""

import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from condorpool.classad import ClassAd
from condorpool.job.defaults import with_values
from condorpool.schedd.context import Schedd
from condorpool.schedd.pacing import paced
from condorpool.schedd.services.access import compile_constraint, visible
from condorpool.schedd.state.constraints import least_cluster, narrowed
from condorpool.schedd.state.jobs import DEFERRED, Cluster, Job
from condorpool.schedd.state.presence import Presence
from condorpool.schedd.state.queue import jobs_of, totals_of
from condorpool.schedd.storage.committer import CannotStore
from condorpool.wire.codec import pack, portions
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.queue import (
    ClusterSummary,
    CountJobs,
    JobChanges,
    QueryChanges,
    QueryHistory,
    QueryJobs,
    Selection,
    SummarizeJobs,
)

_SUMMARY = ("Owner", "QDate", "Cmd", "JobBatchName", "JobUniverse", "DAGManJobId")

T = TypeVar("T")


class Queries:
    """Serves `condor_q` and `condor_history`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._instance = uuid.uuid4().hex
        routes.on(QueryChanges, self._changes)
        routes.on(QueryJobs, self._jobs)
        routes.on(QueryHistory, self._history)
        routes.on(SummarizeJobs, self._summarize)
        routes.on(CountJobs, lambda *_: totals_of(schedd.queue.totals()))

    async def _jobs(
        self, connection: Connection, query: QueryJobs
    ) -> AsyncIterator[list[msgspec.Raw]]:
        query = replace(query, selection=narrowed(query.selection))
        jobs = self._schedd.queue.candidates(
            _widened(query.selection, connection.peer), connection.peer.name
        )
        ads = (None if job.status == DEFERRED else (job.cluster.owner, job.ad) for job in jobs)
        async for page in self._pages(ads, connection.peer, query):
            yield page
        await self._stored()

    async def _history(
        self, connection: Connection, query: QueryHistory
    ) -> AsyncIterator[list[msgspec.Raw]]:
        await self._stored()  # for jobs that have only just left the queue
        query = replace(query, selection=narrowed(query.selection))
        selection, least = query.selection, least_cluster(query.selection.constraint)
        ads = self._schedd.store.history(selection, connection.peer.name, query.forwards, least)
        async for page in self._pages(ads, connection.peer, query):
            yield page

    async def _changes(self, _: Connection, query: QueryChanges) -> JobChanges:
        cursor = query.cursor if query.instance == self._instance else None
        changes = self._schedd.queue.change_log.since(cursor)
        if changes.jobs:  # one that has left the queue is in the history only once it is on disk
            await self._schedd.committer.flushed()
        return replace(changes, instance=self._instance)

    async def _summarize(
        self, connection: Connection, query: SummarizeJobs
    ) -> AsyncIterator[list[ClusterSummary]]:
        user, selection = connection.peer, narrowed(query.selection)
        async for summaries in self._paced(self._summaries(_widened(selection, user), user), user):
            for page in portions(summaries):
                yield page
        await self._stored()

    async def _pages(
        self,
        ads: Iterable[tuple[str, ClassAd] | None],
        user: Identity,
        query: QueryJobs | QueryHistory,
    ) -> AsyncIterator[list[msgspec.Raw]]:
        """A time slice that finds nothing gives an empty page, to show that work goes on."""
        async for packed in self._paced(_packed(ads, user, query), user):
            for page in portions(map(msgspec.Raw, packed)):
                yield page

    def _paced(self, work: Iterable[T | None], user: Identity) -> AsyncIterator[list[T]]:
        return paced(work, self._schedd.allowances, user.name)

    async def _stored(self) -> None:
        with suppress(CannotStore):
            await self._schedd.committer.flushed()

    def _summaries(self, selection: Selection, user: Identity) -> Iterator[ClusterSummary | None]:
        accepts, presence = compile_constraint(selection.constraint), self._schedd.state.presence
        for cluster, procs in self._schedd.queue.named(selection, user.name):
            if procs is None and not selection.constraint:
                last = cluster.deferred[0].proc - 1 if cluster.deferred else _last_proc(cluster)
                yield _summary(next(iter(cluster.jobs.values())), last, cluster.counts, presence)
                continue
            first, last, counts = None, 0, Counter[int]()
            for job in jobs_of(cluster, procs):
                if job.status != DEFERRED and accepts(visible(user, cluster.owner, job.ad)):
                    first, last = first or job, job.proc
                    counts[job.status] += 1
                yield None
            if first:
                yield _summary(first, last, counts, presence)


def _widened(selection: Selection, user: Identity) -> Selection:
    """As HTCondor's queue superusers do, an admin sees everyone's jobs unasked."""
    return replace(selection, mine=False) if user.role is Role.ADMIN else selection


def _last_proc(cluster: Cluster) -> int:
    return next(reversed(cluster.jobs))


def _summary(first: Job, last: int, counts: Counter[int], presence: Presence) -> ClusterSummary:
    cluster, ad = first.cluster, first.ad
    away_since = presence.away_since(cluster)
    progress = [name for name in ad if name.startswith("DAG_")] if cluster.is_dag else []
    return ClusterSummary(
        cluster.id,
        ad.project((*_SUMMARY, *progress)),
        cluster.state.submitted,
        totals_of(counts),
        first.proc,
        last,
        cluster.counts[DEFERRED],
        away_since,
        cluster.state.host if away_since else "",
    )


def _packed(
    ads: Iterable[tuple[str, ClassAd] | None], user: Identity, query: QueryJobs | QueryHistory
) -> Iterator[bytes | None]:
    accepts = compile_constraint(query.selection.constraint)
    found = 0
    for entry in ads:
        if found == query.limit:
            return
        if entry is None or not accepts(ad := visible(user, *entry)):
            yield None
            continue
        found += 1
        attrs = ad.flat() if query.projection is None else ad.project(query.projection, True)
        yield pack(with_values(attrs, ad))
