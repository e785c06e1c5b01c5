"""Progress over time, read from the queue or from user logs.

A batch that has been seen stays, so that its bar ends full instead of vanishing.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from condorpool.classad import ClassAd
from condorpool.client import lookup
from condorpool.client.following import Follower
from condorpool.client.job_queue import ClusterSummary
from condorpool.client.pool import Pool
from condorpool.client.selection import Selection, select
from condorpool.client.stories import LostWorker, lost_workers_of
from condorpool.job import JobId, Status
from condorpool.job.events import EventKind
from condorpool.userlog.reader import LogReader
from condorpool.views.batches import Batch, batches_of, count_ended, dag_ending, is_dag
from condorpool.views.failure_counts import FailureCounts
from condorpool.views.progress import Tally


class QueueWatch:
    """The batches among the selected clusters that `wanted` accepts."""

    def __init__(
        self, pool: Pool, selection: Selection, wanted: Callable[[Batch], bool], by_cluster: bool
    ) -> None:
        self._pool, self._selection = pool, selection
        self._wanted, self._by_cluster = wanted, by_cluster
        self._seen: dict[int, ClusterSummary] = {}
        self._shown: set[int] = set()
        self._failures = FailureCounts(pool)

    def look(self) -> list[Tally]:
        present = {cluster.id: cluster for cluster in self._pool.summaries(self._selection)}
        gone = [cluster for id, cluster in self._seen.items() if id not in present]
        self._require_record(gone)
        self._seen = {last.id: last for last in self._ended(gone)} | present
        batches = list(filter(self._wanted, batches_of(self._seen.values())))
        self._shown = {cluster.id for batch in batches for cluster in batch.clusters}
        if self._by_cluster:
            batches = [batches_of([one])[0] for batch in batches for one in batch.clusters]
        self._count_failures([batch for batch in batches if not batch.is_dag])
        if self._by_cluster:
            return [self._tally(f"ID: {batch.clusters[0].id}", batch) for batch in batches]
        shared = len({batch.head.text("Owner") for batch in batches}) > 1
        return [self._tally(f"{b.head.text('Owner')} " * shared + b.name, b) for b in batches]

    @property
    def schedd(self) -> str:
        """Its name, if the pool has others."""
        return self._pool.schedd if len(self._pool.profile.schedds()) > 1 else ""

    def lost_workers(self) -> list[LostWorker]:
        """Those with jobs of the last look."""
        return lost_workers_of(self._pool, select(self._shown)) if self._shown else []

    def _count_failures(self, batches: list[Batch]) -> None:
        clusters = [cluster for batch in batches for cluster in batch.clusters]
        ended = {cluster.id: count_ended(cluster) for cluster in clusters}
        self._failures.update(ended, [one.id for one in clusters if ended[one.id] == one.submitted])

    def _tally(self, name: str, batch: Batch) -> Tally:
        running, idle, held = _active(batch.counts)
        idle += sum(cluster.deferred for cluster in batch.clusters)
        tally = Tally(name, batch.total, batch.done, running, idle, held, note=_note(batch))
        if not batch.is_dag:
            return tally.having(*self._failures.of(cluster.id for cluster in batch.clusters))
        if batch.clusters[0].counts and not (running or idle or held):
            idle = 1  # between two nodes, the DAG itself is what has not ended
        return tally._replace(idle=idle, failed=batch.failed)

    def _require_record(self, gone: list[ClusterSummary]) -> None:
        """A cluster that a restored queue has forgotten is not done. A DAG reruns its own."""
        queued = {
            (cluster.id, cluster.last): ClassAd(cluster.ad).integer("QDate")
            for cluster in gone
            if cluster.counts and cluster.id in self._shown and "DAGManJobId" not in cluster.ad
        }
        unknown = queued.keys() - lookup.look_up(self._pool, queued, ()).keys()
        if unknown and not lookup.history_may_lack(self._pool, max(queued[job] for job in unknown)):
            raise lookup.JobsForgotten(unknown)

    def _ended(self, clusters: list[ClusterSummary]) -> Iterator[ClusterSummary]:
        """Their last word. A DAG's is in the history, and it speaks for its nodes."""
        for cluster in clusters:
            if is_dag(cluster) and cluster.counts:
                wanted = [*cluster.ad, "JobStatus", "ExitCode"]
                for ad in self._pool.history(cluster.id, attributes=wanted, limit=1):
                    cluster = replace(cluster, ad=ad.own())
            if is_dag(cluster) or "DAGManJobId" not in cluster.ad:
                yield replace(cluster, counts={}, deferred=0, away_since=0)


class LogWatch:
    """The jobs of one user log."""

    def __init__(self, path: str, pools: list[Pool]) -> None:
        self._path = path
        self._jobs = Follower([LogReader(path)], pools)
        self._nonzero: set[JobId] = set()
        """These may not have failed: a log does not tell a job's `success_exit_code`."""
        self._read()
        self._jobs.search()

    def look(self) -> list[Tally]:
        self._read()
        while self._jobs.is_searching and not self._jobs.unfinished:
            time.sleep(0.02)
            self._read()
        counts = Counter[int](self._jobs.statuses.values())
        tally = Tally(self._path, counts.total(), counts[Status.COMPLETED], *_active(counts))
        note = f"{len(self._nonzero)} did not exit with 0" if self._nonzero else ""
        return [tally._replace(removed=counts[Status.REMOVED], note=note)] if counts else []

    def _read(self) -> None:
        while events := self._jobs.read():
            for event in events:
                if event.kind == EventKind.TERMINATED and "(return value 0)" not in event.text:
                    self._nonzero.add(event.job)
                elif event.kind in (EventKind.SUBMIT, EventKind.EXECUTE):
                    self._nonzero.discard(event.job)


def _note(batch: Batch) -> str:
    if hosts := {cluster.host for cluster in batch.clusters if cluster.away_since}:
        return f"its submitter {', '.join(sorted(hosts))} is away"
    return dag_ending(batch.head) if batch.is_dag else ""


def _active(counts: Counter[int]) -> tuple[int, int, int]:
    return counts[Status.RUNNING], counts[Status.IDLE], counts[Status.HELD]
