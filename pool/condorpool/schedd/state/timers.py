"""The times at which idle jobs that start at a set time have to be looked at again."""

from collections.abc import Callable, Iterator

from sortedcontainers import SortedList

from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.deferral import TIME, deferral_of
from condorpool.schedd.state.jobs import Job


class Timers:
    """At most one for each job. They follow from the ads, and so need not be stored."""

    def __init__(self, wall: Callable[[], float]) -> None:
        self.times: dict[Job, int] = {}
        self._wall = wall
        self._by_owner: dict[str, SortedList[tuple[int, JobId, Job]]] = {}

    def admit(self, job: Job) -> bool:
        """Whether the job may be in line now. Its timer is set for when that changes."""
        ad, now = job.ad, int(self._wall())
        try:
            deferral = deferral_of(ad, now)
        except Error:
            deferral = None
        if (
            not deferral
            or now > deferral.latest
            or (deferral.is_cron and ad.get(TIME) != deferral.time)
        ):
            due, is_admitted = 0, False
        else:
            is_admitted = now >= deferral.earliest
            due = deferral.latest + 1 if is_admitted else deferral.earliest
        self.times[job] = due
        if (owner := job.cluster.owner) not in self._by_owner:
            self._by_owner[owner] = SortedList()
        self._by_owner[owner].add((due, job.id, job))
        return is_admitted

    def cancel(self, job: Job) -> None:
        if (due := self.times.pop(job, None)) is not None:
            (own := self._by_owner[job.cluster.owner]).remove((due, job.id, job))
            if not own:
                del self._by_owner[job.cluster.owner]

    def due(self, is_paused: Callable[[str], bool]) -> Iterator[Job]:
        """Takes the timers that are due, each owner's in turn. All may change between two."""

        def is_due(owner: str) -> bool:
            own = self._by_owner.get(owner)
            return own is not None and own[0][0] <= self._wall() and not is_paused(owner)

        while owners := list(filter(is_due, self._by_owner)):
            for owner in filter(is_due, owners):
                self.cancel(job := self._by_owner[owner][0][2])
                yield job
