"""From a description to queued jobs, and following those to their end."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from condorpool.client import sending
from condorpool.client.selection import select
from condorpool.config import Config
from condorpool.errors import Error
from condorpool.job import JobId, Status
from condorpool.submit import Context, Description, Expansion
from condorpool.wire.errors import Unreachable

if TYPE_CHECKING:
    from condorpool.client.pool import Pool
    from condorpool.userlog.reader import JobEvent

LOG_GRACE = 10.0
"""How long `wait` gives the courier to log the last events; a user may have deleted the log."""
_ENDED = {Status.COMPLETED, Status.REMOVED}


class Submission:
    """The jobs of one submit."""

    def __init__(self, pool: Pool, expansion: Expansion) -> None:
        self.warnings = expansion.warnings
        self._pool = pool
        self._sizes = {cluster.id: len(cluster.procs) for cluster in expansion.clusters}
        logs = sending.logs_of(expansion.clusters)
        self._logged = logs.total()
        self._log_starts = {log: _size(log) for log in logs}

    def __len__(self) -> int:
        return sum(self._sizes.values())

    def __repr__(self) -> str:
        return f"<Submission of {len(self)} job(s), cluster {', '.join(map(str, self._sizes))}>"

    @property
    def clusters(self) -> list[int]:
        return list(self._sizes)

    @property
    def jobs(self) -> list[JobId]:
        return [(cluster, proc) for cluster, size in self._sizes.items() for proc in range(size)]

    def events(self, timeout: float | None = None) -> Iterator[JobEvent]:
        """These jobs' events, from their user log, until all have ended or `TimeoutError`."""
        from condorpool.client.vigil import Vigil
        from condorpool.userlog.reader import LogReader

        if self._sizes and not self._logged:
            raise Error("these jobs have no events to follow: give them a `log`")
        readers = [LogReader(log, start) for log, start in self._log_starts.items()]
        vigil = Vigil(self._pool.links.profile, timeout)
        ended: set[JobId] = set()
        while len(ended) < self._logged:
            news = [event for reader in readers for event in reader.read()]
            for event in news:
                if event.job[0] in self._sizes:
                    vigil.hurry()
                    if event.is_last:
                        ended.add(event.job)
                    yield event
            if vigil.expired and len(ended) < self._logged and not news:
                raise TimeoutError(f"{self._logged - len(ended)} job(s) have not ended")
            if not news:
                vigil.pause()

    def progress(self, timeout: float | None = None) -> Iterator[Counter[Status]]:
        """Again and again, how many of these jobs have each status, until `wait` would return.

        Those that have left the queue are not counted. A schedd that is away is waited for.
        """
        from condorpool.client.vigil import Vigil

        vigil = Vigil(self._pool.links.profile, timeout, longest=0.25)
        while self._sizes:
            with suppress(Unreachable):
                yield (counts := self._count())
                if not counts or (counts.keys() <= _ENDED and self._delivered()):
                    break
            if vigil.expired:
                raise TimeoutError("the jobs have not all ended")
            vigil.pause()
        if self._logged:
            with suppress(TimeoutError):
                for _ in self.events(LOG_GRACE):
                    pass

    def wait(self, timeout: float | None = None) -> None:
        """Return when every job has ended and its outputs are here, or raise `TimeoutError`."""
        for _ in self.progress(timeout):
            pass

    def _count(self) -> Counter[Status]:
        counts: Counter[Status] = Counter()
        for summary in self._pool.summaries(self):
            counts.update({Status(status): count for status, count in summary.counts.items()})
            counts[Status.IDLE] += summary.deferred
        return +counts

    def _delivered(self) -> bool:
        """Completed jobs may be in the queue for their outputs' sake, or by `leave_in_queue`."""
        from condorpool.wire.messages.delivery import Undelivered

        waiting = self._pool.links.stream(self._pool.schedd, Undelivered(select([self])))
        return next(waiting, None) is None


def describe(
    source: str | os.PathLike[str] | Mapping[str, str] | Description,
    count: int | None,
    items: Iterable[str | Mapping[str, str]] | None,
) -> Description:
    if isinstance(source, Mapping):
        source = Description.of(source)
    elif not isinstance(source, Description):
        source = Description.read(os.fspath(source))
    if items is not None:
        return source.for_each(items, 1 if count is None else count)
    return source if count is None else source.queueing(str(count))


def context_of(pool: Pool) -> Context:
    """For a submit to this pool, from this process and now."""
    return Context(
        owner=pool.user,
        cwd=os.getcwd(),
        environ=os.environ,
        filesystem_domain=pool.links.profile.options.filesystem_domain,
        now=time.time(),
        config=Config(pool.links.settings.layers(), "SUBMIT"),
    )


def expand(pool: Pool, description: Description, context: Context) -> Expansion:
    """The jobs, under cluster ids that are reserved for them."""
    expansion = description.expand(context, lambda: sending.reserve(pool.links, pool.schedd))
    expansion.require_runnable()
    return expansion


def queue(pool: Pool, expansion: Expansion, progress: sending.Progress | None = None) -> Submission:
    submission = Submission(pool, expansion)
    sending.send(pool.links, pool.schedd, expansion.clusters, progress)
    return submission


def submit(pool: Pool, description: Description) -> Submission:
    return queue(pool, expand(pool, description, context_of(pool)))


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
