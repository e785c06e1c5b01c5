"""Keeps the index of one schedd's jobs current: it reads them all once, and then what changes."""

import time
from collections.abc import Iterable
from itertools import islice

from condorpool.classad import ClassAd
from condorpool.client.job_queue import JobChanges
from condorpool.client.lookup import PART, id_of
from condorpool.client.pool import Pool
from condorpool.client.selection import WHOLE_CLUSTER
from condorpool.client.stories import DisconnectedJob, LostWorker
from condorpool.dashboard.absences import away_jobs
from condorpool.dashboard.index import Index
from condorpool.dashboard.rows import ATTRIBUTES, row_of
from condorpool.job import JobId

MAX_FINISHED = 200_000
_AT_ONCE = 500


class Follower:
    """One schedd's `Index`, and when it was last known to be whole and right."""

    def __init__(self, schedd: Pool) -> None:
        self._schedd = schedd
        self.index = Index()
        self.as_of: float | None = None
        """None until every job has been read. Until then, the index has those read so far."""
        self.lost_workers: list[LostWorker] = []
        self._seen: JobChanges | None = None
        self._lost: dict[JobId, DisconnectedJob] = {}
        """As the index has them."""

    def catch_up(self) -> None:
        """After a failure, the next call goes on from the last change that was taken in."""
        while True:
            asked, changes = time.time(), self._schedd.changes(self._seen)
            self.lost_workers = self._schedd.lost_workers()
            lost = {job.job: job for worker in self.lost_workers for job in worker.jobs}
            lost |= away_jobs(self._schedd, self.index.on_submitters())
            if changes.is_reset:
                self._read_all(lost)
            else:
                differing = [id for id in lost | self._lost if _differ(lost, self._lost, id)]
                self._read_changed([*changes.jobs, *differing], lost)
            self._seen, self._lost = changes, lost
            if not (changes.is_reset or changes.has_more):
                self.as_of = asked
                return

    def _read_all(self, lost: dict[JobId, DisconnectedJob]) -> None:
        """A job only ever moves from the queue to the history, so this order misses none."""
        schedd, index = self._schedd, Index()
        if self.as_of is None:
            self.index = index
        self._add(index, schedd.jobs(attributes=ATTRIBUTES), lost)
        latest = schedd.history(attributes=ATTRIBUTES, limit=MAX_FINISHED + 1)
        self._add(index, latest, None, are_older=True)
        index.keep_finished(MAX_FINISHED)
        self.index = index

    def _read_changed(self, ids: list[JobId], lost: dict[JobId, DisconnectedJob]) -> None:
        schedd, index = self._schedd, self.index
        for start in range(0, len(ids), PART):
            some = ids[start : start + PART]
            left = {id for id in some if id[1] != WHOLE_CLUSTER}
            left -= self._add(index, schedd.jobs(*some, attributes=ATTRIBUTES), lost)
            if left:
                finished = schedd.history(*left, attributes=ATTRIBUTES, forwards=True)
                index.drop(left - self._add(index, finished, None))
        index.keep_finished(MAX_FINISHED)
        for oldest in schedd.history(attributes=["ClusterId", "ProcId"], limit=1, forwards=True):
            index.drop_finished_before(id_of(oldest))

    def _add(
        self,
        index: Index,
        ads: Iterable[ClassAd],
        lost: dict[JobId, DisconnectedJob] | None,
        *,
        are_older: bool = False,
    ) -> set[JobId]:
        """Returns their ids. For jobs of the history, `lost` is None."""
        name, queued, rest, added = self._schedd.schedd, lost is not None, iter(ads), set[JobId]()
        while some := list(islice(rest, _AT_ONCE)):
            rows = [row_of(ad, name, queued, lost.get(id_of(ad)) if lost else None) for ad in some]
            index.add(zip(rows, some, strict=True), are_older=are_older)
            added.update(row.id for row in rows)
        return added


def _differ(
    one: dict[JobId, DisconnectedJob], other: dict[JobId, DisconnectedJob], id: JobId
) -> bool:
    """The time at which a lease ends is worked out anew for each answer, and so jitters."""
    if id not in one or id not in other:
        return True
    return one[id].reruns != other[id].reruns or abs(one[id].lease_ends - other[id].lease_ends) > 1
