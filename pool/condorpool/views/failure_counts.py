"""Counting the jobs that have failed or were removed, while their clusters are watched.

A schedd's summaries do not tell how jobs have ended, so the clusters are searched: only those in
which more jobs have ended, and the less often the longer that takes.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from condorpool.classad import ClassAd
from condorpool.client.job_queue import JobQueue
from condorpool.client.lookup import id_of
from condorpool.job import JobId, Status

REST = 30
"""The pause after a search is so many times as long as the search."""

_UNSUCCESSFUL = (
    f"JobStatus == {Status.REMOVED:d} || JobStatus == {Status.COMPLETED:d} && "
    "(ExitBySignal || ExitCode != (JobSuccessExitCode ?: 0))"
)
_ENDING = ("ClusterId", "ProcId", "JobStatus", "ExitBySignal", "ExitCode", "ExitSignal")


def unsuccessful_jobs(pool: JobQueue, clusters: Collection[int]) -> dict[JobId, ClassAd]:
    """Those that have ended without success, each with how."""
    return {
        id_of(ad): ad
        for query in (pool.jobs, pool.history)
        for ad in query(*clusters, constraint=_UNSUCCESSFUL, attributes=_ENDING)
    }


class FailureCounts:
    """What searches have found so far, including jobs that the history has dropped since."""

    def __init__(self, pool: JobQueue) -> None:
        self._pool = pool
        self._statuses: dict[int, dict[int, int]] = defaultdict(dict)
        """By cluster and process."""
        self._searched = Counter[int]()
        """How many jobs of each cluster had ended at its last search."""
        self._rested = 0.0

    def update(self, ended: Mapping[int, int], finished: Collection[int]) -> None:
        """Takes how many jobs of each cluster have ended. A `finished` one waits for no pause."""
        start = time.monotonic()
        due = ended if start >= self._rested else finished
        if not (clusters := [id for id in due if ended[id] != self._searched[id]]):
            return
        for (cluster, proc), ad in unsuccessful_jobs(self._pool, clusters).items():
            self._statuses[cluster][proc] = ad.integer("JobStatus")
        for cluster in clusters:
            self._searched[cluster] = ended[cluster]
        if start >= self._rested:
            self._rested = start + (1 + REST) * (time.monotonic() - start)

    def of(self, clusters: Iterable[int]) -> tuple[int, int]:
        """How many of their jobs have failed, and how many were removed."""
        counts = Counter[int]()
        for cluster in clusters:
            counts.update(self._statuses.get(cluster, {}).values())
        return counts[Status.COMPLETED], counts[Status.REMOVED]
