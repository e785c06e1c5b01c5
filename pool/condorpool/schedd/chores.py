"""What the schedd does by the clock: leases, periodic policy, its ads, and tidying up."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from condorpool.classad import Attrs
from condorpool.daemon.pacing import in_turns, pace
from condorpool.job import Status
from condorpool.schedd.committer import CannotStore
from condorpool.schedd.context import Schedd
from condorpool.schedd.state.jobs import DEFERRED, FINAL
from condorpool.schedd.state.policy import with_current_run
from condorpool.schedd.state.queue import jobs_of
from condorpool.schedd.writes import trim_writes
from condorpool.wire.codec import unpack
from condorpool.wire.messages.delivery import Event

LEASE_INTERVAL = 0.5
ADVERTISE_INTERVAL = 1.0
TIDY_INTERVAL = 0.25
POLICY_SHARE = 0.05
"""The part of its time that the schedd may spend on periodic expressions."""
LEAST_HISTORY = 1000
"""Older jobs are forgotten early while the queue file takes over half of its volume."""
EXPIRY_INTERVAL = 600
_SWEEP_SLICE, _TRIM_SLICE = 50, 2000


async def watch_leases(schedd: Schedd) -> None:
    while True:
        await asyncio.sleep(LEASE_INTERVAL)
        await pace(schedd.presence.tick())


async def apply_policy(schedd: Schedd) -> None:
    last, spent = time.monotonic(), 0.0
    while True:
        await asyncio.sleep(TIDY_INTERVAL)
        interval = schedd.daemon.config.integer("PERIODIC_EXPR_INTERVAL")
        if interval and time.monotonic() - last >= max(interval, spent / POLICY_SHARE):
            last = time.monotonic()
            with suppress(CannotStore):
                async for _ in in_turns(_policy_pass(schedd)):
                    await schedd.committer.flushed()
            spent = time.monotonic() - last


def _policy_pass(schedd: Schedd) -> Iterator[None]:
    lifecycle = schedd.lifecycle
    for cluster in list(schedd.queue.clusters.values()):
        concerned = lifecycle.policy.concerns(cluster)
        for job in jobs_of(cluster, None):
            if job.status != DEFERRED and (concerned or job.changed):
                ad = with_current_run(job.ad, schedd.queue.now) if job.run else job.ad
                if verdict := lifecycle.policy.periodic(ad, job.status, bool(job.undelivered)):
                    lifecycle.enforce(job, verdict)
                elif job.status in FINAL:
                    schedd.queue.settle(job)
            yield None


async def tidy(schedd: Schedd) -> None:
    """Delete the blobs that nothing needs, and the history beyond its bound."""
    while True:
        await asyncio.sleep(TIDY_INTERVAL)
        while schedd.spool.sweep(_SWEEP_SLICE):
            await asyncio.sleep(0)
        keep = schedd.daemon.config.integer("MAX_HISTORY_JOBS")
        if schedd.store.size() > schedd.spool.capacity() / 2:
            keep = min(keep, LEAST_HISTORY)
        if excess := schedd.store.excess_history(keep, _TRIM_SLICE):
            with suppress(CannotStore):
                await schedd.committer.write(partial(trim_writes, excess))


async def expire_letters(schedd: Schedd) -> None:
    """Drop the old events of couriers that have no job left in the queue, and may never return."""
    while True:
        lifetime = schedd.daemon.config.integer("UNFETCHED_EVENT_LIFETIME")
        await asyncio.sleep(min(lifetime, EXPIRY_INTERVAL))
        with suppress(CannotStore):
            async for _ in in_turns(_expiry_pass(schedd, schedd.queue.now - lifetime)):
                await schedd.committer.flushed()


def _expiry_pass(schedd: Schedd, before: float) -> Iterator[None]:
    queue, in_use = schedd.queue, set()
    for cluster in list(queue.clusters.values()):
        in_use.add(cluster.mailbox)
        yield None
    for mailbox, letter in schedd.store.all_letters():
        if unpack(letter.event, Event).time >= before:
            return
        if mailbox not in in_use:
            queue.journal.changes.acknowledged.append((mailbox, letter.serial))
            if letter.parcel:
                queue.drop_parcel(letter.parcel)
        yield None


async def advertise(schedd: Schedd) -> None:
    listed: set[str] = set()
    while True:
        submitters = {str(ad["Name"]): ad for ad in _submitter_ads(schedd)}
        for name in listed - submitters.keys():
            schedd.uplink.withdraw("Submitter", name)
        for ad in (_scheduler_ad(schedd, len(submitters)), *submitters.values()):
            schedd.uplink.publish(ad)
        listed = set(submitters)
        await asyncio.sleep(ADVERTISE_INTERVAL)


def _scheduler_ad(schedd: Schedd, users: int) -> Attrs:
    daemon, totals = schedd.daemon, schedd.queue.totals()
    address = daemon.network.schedds.get(daemon.name, "").partition("?")[0]
    return daemon.ad() | {
        "MyType": "Scheduler",
        "Machine": daemon.name,
        "MyAddress": f"<{address}?noUDP>",
        "NumUsers": users,
        "TotalJobAds": totals.total(),
        "TotalIdleJobs": totals[Status.IDLE],
        "TotalRunningJobs": totals[Status.RUNNING],
        "TotalHeldJobs": totals[Status.HELD],
        "TotalRemovedJobs": totals[Status.REMOVED],
        "Autoclusters": len(schedd.queue.autoclusters.by_id),
        "Claims": len(schedd.dispatcher.claims),
        "SpoolFreeMiB": schedd.spool.free() >> 20,
        "StorageTrouble": schedd.queue.journal.trouble,
    }


def _submitter_ads(schedd: Schedd) -> Iterator[Attrs]:
    name, domain = schedd.daemon.name, schedd.daemon.config.text("UID_DOMAIN")
    # Ads are keyed by name, and a user may have jobs on several schedds.
    suffix = "" if name == "schedd-0" else f"/{name}"
    for owner, counts in schedd.queue.counts.items():
        if counts.total():
            yield {
                "MyType": "Submitter",
                "Name": f"{owner}@{domain}{suffix}",
                "Machine": name,
                "ScheddName": name,
                "IdleJobs": counts[Status.IDLE],
                "RunningJobs": counts[Status.RUNNING],
                "HeldJobs": counts[Status.HELD],
            }
