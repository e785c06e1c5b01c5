"""Applies jobs' periodic expressions, and the pool's.

A job that the queue shows as running may have ended long ago, while its worker or this schedd was
away. So its worker is asked first, and a job that has ended is judged by its result instead.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from condorpool.classad.allowance import Allowance, Allowances
from condorpool.classad.budget import METER
from condorpool.job import Status
from condorpool.schedd.context import Schedd
from condorpool.schedd.state.jobs import DEFERRED, FINAL, Cluster, Job
from condorpool.schedd.state.policy import Verdict, as_held, too_costly, with_current_run
from condorpool.schedd.state.queue import jobs_of
from condorpool.schedd.storage.committer import CannotStore
from condorpool.util.timeslice import SLICE, run_sliced
from condorpool.wire.connection import Connection
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.worker import ListExecuting

POLL_INTERVAL = 0.25
POLICY_SHARE = 0.05
"""The part of its time that the schedd may spend on periodic expressions that are not costly."""


class Lane(NamedTuple):
    """The clusters that are evaluated together: an owner's costly ones, or the others."""

    owner: str
    is_costly: bool


class PeriodicPolicy:
    """The tasks that evaluate periodic expressions: one for each lane, at a pace of its own."""

    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self._due: defaultdict[Connection, dict[Attempt, Verdict]] = defaultdict(dict)
        self._asked: set[Connection] = set()
        self._busy: set[Lane] = set()
        self._resting: set[Lane] = set()
        self._costly: set[int] = set()
        """The clusters that had a costly evaluation in their last pass."""
        self._allowances = Allowances(time.monotonic)

    async def run(self) -> None:
        schedd, last, spent = self._schedd, time.monotonic(), 0.0
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            self._ask_workers()
            interval = schedd.daemon.config.integer("PERIODIC_EXPR_INTERVAL")
            if interval and time.monotonic() - last >= max(interval, spent / POLICY_SHARE):
                last, lanes = time.monotonic(), defaultdict[Lane, list[Cluster]](list)
                spent = await self._work(self._divide(lanes), "")
                for lane in lanes.keys() - self._busy:
                    self._busy.add(lane)
                    schedd.daemon.spawn(self._serve(lane, lanes[lane], interval))

    def _divide(self, lanes: defaultdict[Lane, list[Cluster]]) -> Iterator[float]:
        clusters = self._schedd.queue.clusters
        self._costly = {id for id in self._costly if id in clusters}
        for cluster in list(clusters.values()):
            lanes[Lane(cluster.owner, cluster.id in self._costly)].append(cluster)
            yield 0.0

    async def _serve(self, lane: Lane, clusters: list[Cluster], interval: float) -> None:
        """Make one pass. After a long one, rest for as long as the owner has that many jobs."""
        counts, began = self._schedd.queue.counts[lane.owner], time.monotonic()
        jobs = counts.total()
        spent = await self._work(self._evaluate(lane, clusters), lane.owner)
        clusters.clear()
        self._ask_workers()
        if (rest := spent / POLICY_SHARE) > interval:
            self._resting.add(lane)
            while time.monotonic() - began < (
                rest * len(self._resting) * min(1.0, counts.total() / max(1, jobs))
            ):
                await asyncio.sleep(POLL_INTERVAL)
            self._resting.remove(lane)
        self._busy.remove(lane)

    async def _work(self, work: Iterator[float], owner: str) -> float:
        """Do it in slices, with the pauses that it yields. Returns the time that had no pause."""
        spent, resumed = 0.0, time.monotonic()
        with suppress(CannotStore):
            for pause in work:
                if pause or time.monotonic() - resumed > SLICE:
                    spent += 0.0 if pause else time.monotonic() - resumed
                    await self._schedd.committer.flushed()
                    await asyncio.sleep(pause)
                    await self._schedd.give_way(owner)
                    resumed = time.monotonic()
            spent += time.monotonic() - resumed
        return spent

    def _ask_workers(self) -> None:
        for link in self._due.keys() - self._asked:
            self._asked.add(link)
            self._schedd.daemon.spawn(self._enforce_on(link, self._due.pop(link)))

    def _evaluate(self, lane: Lane, clusters: list[Cluster]) -> Iterator[float]:
        """Yields the seconds to pause. A cluster that proves costly is left to the other lane."""
        allowance = self._allowances[lane.owner]
        for cluster in clusters:
            concerned, is_costly = self._schedd.state.policy.concerns(cluster), False
            for job in jobs_of(cluster, None):
                steps, exhausted, began = METER.steps, METER.exhausted, METER.clock()
                if job.status != DEFERRED and (concerned or job.changed) and not job.is_ahead:
                    self._judge(job, allowance)
                if METER.steps == steps:
                    yield 0.0
                    continue
                now, is_costly = time.monotonic(), True
                allowance.charge(METER.cost_since(steps, began), METER.exhausted - exhausted, now)
                yield allowance.pause(now) or SLICE
                if not lane.is_costly:
                    break
            (self._costly.add if is_costly else self._costly.discard)(cluster.id)

    def _judge(self, job: Job, allowance: Allowance) -> None:
        schedd, exhausted = self._schedd, METER.exhausted
        attempt = job.attempt if job.status == Status.RUNNING else None
        ad = with_current_run(job.ad, schedd.queue.now) if attempt else job.ad
        if job.status == Status.HELD:
            ad = as_held(ad)
        verdict = schedd.state.policy.periodic(ad, job.status, bool(job.undelivered))
        if not verdict and METER.exhausted != exhausted and allowance.keeps_on:
            verdict = too_costly(ad, job.status)
        if verdict and attempt and job.cluster.is_local:
            schedd.state.local.judge_later(job)
        elif verdict and attempt:
            link = schedd.state.link_to(job)
            if isinstance(link, Connection):
                self._due[link][attempt] = verdict
        elif verdict:
            schedd.state.enforce(job, verdict)
        elif job.status in FINAL:
            schedd.state.settle(job)

    async def _enforce_on(self, link: Connection, verdicts: dict[Attempt, Verdict]) -> None:
        try:
            executing = await link.call(ListExecuting())
        except Refused:
            executing = list(verdicts)  # any answer comes after the results that it had sent
        except Unreachable:
            executing = []
        finally:
            self._asked.remove(link)
        await run_sliced(
            self._enforce({each: verdicts[each] for each in executing if each in verdicts})
        )

    def _enforce(self, verdicts: dict[Attempt, Verdict]) -> Iterator[None]:
        for attempt, verdict in verdicts.items():
            job = self._schedd.queue.find(attempt[:2])
            if job and job.attempt == attempt and job.status == Status.RUNNING:
                self._schedd.state.enforce(job, verdict)
            yield None
