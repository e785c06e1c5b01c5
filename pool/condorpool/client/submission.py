"""From a description to queued jobs, and following those to their end."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from condorpool.classad import ClassAd, Stored
from condorpool.client import sending
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.images import as_queued, require_runnable_images
from condorpool.client.job_queue import JobQueue
from condorpool.client.links import NEGOTIATOR
from condorpool.client.selection import select
from condorpool.config import Config, Layer
from condorpool.config.environment import environment_layer
from condorpool.errors import Error
from condorpool.job import SPOOL_OUTPUT, JobId, Status
from condorpool.job.universe import runs_on_submitter
from condorpool.job.volumes import KNOB, parse_volumes
from condorpool.submit import Cluster, Context, Description, Expansion
from condorpool.util.environment import users_environment
from condorpool.util.knob_variables import knob_variables
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.queue import FinishDag

if TYPE_CHECKING:
    from condorpool.userlog.reader import JobEvent, LogReader

MATCH_SAMPLE = 20
_ENDED = {Status.COMPLETED, Status.REMOVED}


class Submission:
    """The jobs of one submit."""

    def __init__(self, pool: JobQueue, expansion: Expansion) -> None:
        self.warnings = list(expansion.warnings)
        self._pool = pool
        self._sizes = {cluster.id: len(cluster.procs) for cluster in expansion.clusters}
        logs = sending.logs_of(expansion.clusters)
        self._logs = _readers(logs)
        self._unlogged = _without_log(expansion) if 0 < logs.total() < len(self) else set()
        self._submitted = time.time()
        self._queued: dict[int, Stored] = {}
        """Each cluster's `QDate`, once seen. It tells the cluster from a stranger with its id."""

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
        from copy import copy

        from condorpool.client.following import Follower
        from condorpool.client.poller import RevivingPoller

        if self._sizes and not self._logs:
            raise Error("these jobs have no events to follow: give them a `log`")
        logs = list(map(copy, self._logs))
        follower = Follower(logs, [self._pool], lambda job: job[0] in self._sizes)
        follower.expect(job for job in self.jobs if job not in self._unlogged)
        poller = RevivingPoller(self._pool.profile, timeout)
        while follower.unfinished:
            if news := follower.read():
                poller.hurry()
                yield from news
            elif poller.expired:
                raise TimeoutError(f"{len(follower.unfinished)} job(s) have not ended")
            else:
                poller.pause()

    def progress(self, timeout: float | None = None) -> Iterator[Counter[Status]]:
        """Again and again, how many of these jobs have each status, until `wait` would return.

        Those that have left the queue are not counted. A schedd that is away is waited for.
        """
        from condorpool.client.following import LOG_GRACE
        from condorpool.client.poller import RevivingPoller

        poller = RevivingPoller(self._pool.profile, timeout, longest=0.25)
        while self._sizes:
            with suppress(Unreachable):
                if not (counts := self._count()):
                    self._require_record()
                yield counts
                if not counts or (counts.keys() <= _ENDED and self._delivered()):
                    break
            if poller.expired:
                raise TimeoutError("the jobs have not all ended")
            poller.pause()
        self._have_logged_ends(LOG_GRACE)

    def wait(self, timeout: float | None = None) -> None:
        """Return when every job has ended and its outputs are here, or raise `TimeoutError`."""
        for _ in self.progress(timeout):
            pass

    def _count(self) -> Counter[Status]:
        counts: Counter[Status] = Counter()
        for summary in self._pool.summaries(self):
            queued = summary.ad.get("QDate")
            if self._queued.setdefault(summary.id, queued) != queued:
                continue
            counts.update({Status(status): count for status, count in summary.counts.items()})
            counts[Status.IDLE] += summary.deferred
        return +counts

    def _have_logged_ends(self, timeout: float) -> bool:
        """Wait for the last event of each job that has a log. False if there is no such job."""
        with suppress(TimeoutError, Error):  # a log that cannot be read spoils no result
            for _ in self.events(timeout):
                pass
            return True
        return False

    def _require_record(self) -> None:
        """Jobs that are not in the queue have ended, unless a restored queue has forgotten them.

        They were queued in one commit, so one of them speaks for all.
        """
        from condorpool.client import lookup

        cluster, size = next(reversed(self._sizes.items()))
        for ad in lookup.look_up(self._pool, [(cluster, size - 1)], ["QDate"]).values():
            if self._queued.get(cluster, ad["QDate"]) == ad["QDate"]:
                return
        is_logged = not self._unlogged and self._have_logged_ends(0)
        if not (is_logged or lookup.history_may_lack(self._pool, self._submitted)):
            raise lookup.JobsForgotten(self.jobs)

    def _delivered(self) -> bool:
        """Outputs that wait for `condor_transfer_data` are not waited for."""
        from condorpool.wire.messages.delivery import Undelivered

        unspooled = select([self], f"{SPOOL_OUTPUT} =!= true")
        waiting = self._pool._stream(self._pool.schedd, Undelivered(unspooled))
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


def context_of(
    pool: JobQueue, environ: Mapping[str, str] | None = None, overrides: Iterable[Layer] = ()
) -> Context:
    """For a submit to this pool, from this process and now. `environ` replaces the process's."""
    environ = users_environment() if environ is None else environ
    layers = [*pool.settings(cached=True).layers(), environment_layer(environ)]
    own = knob_variables(environ)  # the pool's config cannot know what this machine mounts
    options = pool.profile.options
    volumes = own.get(KNOB, options.shared_volumes)
    return Context(
        owner=pool.user,
        cwd=os.getcwd(),
        environ=environ,
        filesystem_domain=options.filesystem_domain or own.get("FILESYSTEM_DOMAIN", ""),
        now=time.time(),
        config=Config([*layers, *overrides], "SUBMIT"),
        shared_volumes=None if volumes is None else parse_volumes(volumes),
    )


def context_without_pool() -> Context:
    """For reading a description only, with the defaults of all knobs."""
    from getpass import getuser

    config = Config([environment_layer()], "SUBMIT")
    return Context(
        getuser(), os.getcwd(), users_environment(), "", time.time(), config, has_pool=False
    )


def expand(pool: JobQueue, description: Description, context: Context) -> Expansion:
    """The jobs, under cluster ids that are reserved for them."""
    expansion = description.expand(context, lambda: reserve(pool))
    expansion.require_runnable()
    require_runnable_images(pool, expansion.clusters)
    return expansion


def reserve(pool: JobQueue, count: int = 1) -> int:
    """Reserve `count` cluster ids in a row, and return the first."""
    return sending.reserve(pool._links, pool.schedd, count)


def send(
    pool: JobQueue,
    clusters: list[Cluster],
    progress: sending.Progress | None = None,
    through: StateDir | None = None,
    environ: Mapping[str, str] = os.environ,
) -> list[str]:
    """Queue clusters whose ids were reserved, and give the schedd's warnings about them.

    Sending one again queues nothing more.
    """
    return sending.send(pool._links, pool.schedd, clusters, progress, through, environ)


def finish_dag(pool: JobQueue, job: JobId, exit_code: int) -> None:
    """Tell the schedd that a DAG's own job has ended."""
    pool._call(pool.schedd, FinishDag(job, exit_code))


def check_matches(pool: JobQueue, clusters: list[Cluster]) -> Callable[[], list[str]]:
    """Ask the negotiator if anything could ever run a sample. The result waits for its warnings."""
    from condorpool.wire.messages.negotiator import CheckJobs

    sample = [
        as_queued(pool, {**cluster.ad, **cluster.procs[proc], "ProcId": proc})
        for cluster in clusters[:MATCH_SAMPLE]
        if not runs_on_submitter(ClassAd(cluster.ad))
        for proc in sorted({0, len(cluster.procs) - 1})
    ]
    if not sample:
        return list
    warnings = pool._links.begin_briefly(NEGOTIATOR, CheckJobs(sample[:MATCH_SAMPLE]))
    return lambda: list(dict.fromkeys(filter(None, warnings() or ())))


def submit(pool: JobQueue, description: Description) -> Submission:
    expansion = expand(pool, description, context_of(pool))
    submission = Submission(pool, expansion)
    submission.warnings += send(pool, expansion.clusters)
    return submission


def _without_log(expansion: Expansion) -> set[JobId]:
    return {
        (cluster.id, proc)
        for cluster in expansion.clusters
        for proc, attrs in enumerate(cluster.procs)
        if (attrs.get("UserLog", cluster.ad.get("UserLog")) or os.devnull) == os.devnull
    }


def _readers(logs: Collection[str]) -> list[LogReader]:
    if not logs:
        return []
    from condorpool.userlog.reader import LogReader

    return list(map(LogReader.at_end, logs))
