"""Follows the pool in the background, so that a page is answered from memory.

The timeline starts with the dashboard, and its older part grows coarser to stay within a bound.
"""

import time
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from condorpool.client.pool import Pool
from condorpool.dashboard.readings import Collected, Share, Totals, read_collector, read_shares
from condorpool.dashboard.schedds import Schedd
from condorpool.dashboard.source import Silence, Source
from condorpool.errors import Error

INTERVAL = 2.0
TIMEOUT = 15.0
"""Seconds after which a question is given up, and asked again on a new connection."""
MAX_SAMPLES = 900


class Status(Struct):
    """What every page says in its header and its banner."""

    pool: str
    time: float
    silences: list[Silence]
    lost: list[tuple[str, int]]
    """Each lost worker's name, and how many of its jobs are neither held nor removed."""
    problems: list[str]


class Overview(Struct):
    """The pool at one moment. What is None is unknown, as a daemon has not answered."""

    jobs: Totals | None
    """Those that are disconnected are not counted as running."""
    disconnected: int
    failed: int | None
    schedds: dict[str, Totals | None]
    collector: Collected | None
    negotiator: list[Share] | None


class Sample(Struct):
    """One point of the charts. What is None was not known at the time, and leaves a gap."""

    time: float
    jobs: Totals | None
    cpus: float | None
    busy_cpus: float | None
    duty: dict[str, float | None]


class Recorder:
    """Keeps the latest answers of a pool's daemons, and a timeline of samples."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool = pool.with_timeout(TIMEOUT)
        self._name = pool.profile.pool_name()
        self.timeline: list[Sample] = []
        self.schedds: dict[str, Schedd] = {}
        self._follow_schedds()
        self._settings = Source("the collector", pool.settings)
        self._ads = Source("the collector", lambda: read_collector(pool), is_costly=True)
        self._shares = Source("the negotiator", lambda: read_shares(pool))

    def run(self) -> None:
        """Until the pool is gone."""
        while not self._pool.profile.gone:
            time.sleep(INTERVAL if self.timeline else INTERVAL / 4)
            self._follow_schedds()
            self.timeline = thinned([*self.timeline, _sample(self.overview())])

    def schedd(self, name: str) -> Schedd:
        """Without a name, the user's own."""
        schedds = self.schedds
        if not (schedd := schedds.get(name or self._pool.schedd)):
            raise Error(f"the pool has no schedd {name!r}; it has {', '.join(schedds)}")
        return schedd

    def status(self) -> Status:
        schedds, collected = self.schedds.values(), self._collected()
        silences = [each.totals.silence for each in schedds]
        silences += self._settings.silence or self._ads.silence, self._shares.silence
        lost = Counter[str]()
        for schedd in schedds:
            for worker in schedd.follower.lost_workers if schedd.totals.current else ():
                lost[worker.name] += sum(job.reruns for job in worker.jobs)
        problems = _problems(collected) if collected else []
        silent = list(filter(None, silences))
        return Status(self._name, time.time(), silent, sorted((+lost).items()), problems)

    def overview(self) -> Overview:
        schedds = self.schedds.values()
        totals = {each.name: each.totals.current for each in schedds}
        jobs, disconnected, failed = None, 0, None
        if len(known := list(filter(None, totals.values()))) == len(totals):
            disconnected = sum(each.index.count("disconnected") for each in schedds)
            jobs = Totals(
                max(0, sum(each.running for each in known) - disconnected),
                sum(each.idle for each in known),
                sum(each.held for each in known),
            )
        if all(each.coverage().is_current for each in schedds):
            failed = sum(each.index.count("failed") for each in schedds)
        overview = Overview(jobs, disconnected, failed, totals, None, self._shares.current)
        if collected := self._collected():  # which keeps the ad of a daemon that hangs
            answers = totals | {"negotiator": overview.negotiator}
            silent = {name: None for name, answer in answers.items() if answer is None}
            overview.collector = replace(collected, duty=collected.duty | silent)
        return overview

    def _collected(self) -> Collected | None:
        return None if self._settings.silence else self._ads.current

    def _follow_schedds(self) -> None:
        old, names = self.schedds, self._pool.schedds
        self.schedds = {name: old.get(name) or Schedd(self._pool.at(name)) for name in names}
        for name in old.keys() - self.schedds.keys():
            old[name].stop()


def thinned(samples: list[Sample]) -> list[Sample]:
    if len(samples) <= MAX_SAMPLES:
        return samples
    half = MAX_SAMPLES // 2
    return samples[:half:2] + samples[half:]


def _problems(collected: Collected) -> list[str]:
    problems = [
        f"The group {group.name} cannot start a worker: {group.problem}"
        for group in collected.groups
        if group.problem
    ]
    problems += (
        f"{name} cannot write to its volume: {spool.trouble}"
        for name, spool in collected.spools.items()
        if spool.trouble
    )
    if collected.unreachable:
        problems.append(f"Unreachable workers: {', '.join(collected.unreachable)}")
    return problems


def _sample(overview: Overview) -> Sample:
    if not (collected := overview.collector):
        return Sample(time.time(), overview.jobs, None, None, {})
    groups = collected.groups
    cpus, busy = sum(group.cpus for group in groups), sum(group.busy_cpus for group in groups)
    return Sample(time.time(), overview.jobs, cpus, busy, collected.duty)
