"""The times at which idle jobs that start at a set time have to be looked at again."""

from collections.abc import Callable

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
        self._in_order: SortedList[tuple[int, JobId, Job]] = SortedList()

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
        self._in_order.add((due, job.id, job))
        return is_admitted

    def cancel(self, job: Job) -> None:
        if (due := self.times.pop(job, None)) is not None:
            self._in_order.remove((due, job.id, job))

    def take_due(self) -> Job | None:
        if not self._in_order or self._in_order[0][0] > self._wall():
            return None
        self.cancel(job := self._in_order[0][2])
        return job
