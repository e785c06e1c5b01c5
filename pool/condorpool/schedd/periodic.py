"""What the schedd does by the clock: leases, its ads, and tidying up."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from condorpool.classad import Attrs, Expr
from condorpool.daemon.uplink import Uplink
from condorpool.job import Status
from condorpool.job.slots import CONDOR_PLATFORM, CONDOR_VERSION
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.state.jobs import DEFERRED
from condorpool.schedd.state.leases import LEASE_INTERVAL
from condorpool.schedd.state.queue import totals_of
from condorpool.schedd.storage.committer import CannotStore
from condorpool.schedd.storage.writes import trim_writes
from condorpool.util.timeslice import in_slices, run_sliced
from condorpool.wire.codec import unpack
from condorpool.wire.messages.delivery import Event

READY_INTERVAL = 5.0
ADVERTISE_INTERVAL = 1.0
TIDY_INTERVAL = 0.25
SPACE_INTERVAL = 0.1
SPARE_PAGES = 512
"""Unused pages that the queue file keeps for what comes next."""
LEAST_HISTORY = 1000
"""Older jobs are forgotten early while the queue file takes over half of its volume."""
MAX_STORIES, STORIES_SHARE = 256 << 20, 0.02
"""The most that jobs' stories keep: in bytes, and as a share of the volume."""
MAX_NAMED = 50
"""Lost workers in the schedd's ad."""
EXPIRY_INTERVAL = 600
_STORY_SLICES = 20
_SWEEP_SLICE, _TRIM_SLICE, _SHRINK_SLICE = 50, 2000, 500


async def stay_ready(schedd: Schedd) -> None:
    """A replaced pod that comes to the volume late removes the file, before it is turned away."""
    while not schedd.daemon.stopping.is_set():
        schedd.daemon.set_ready(True)
        await asyncio.sleep(READY_INTERVAL)


async def watch_leases(schedd: Schedd) -> None:
    while True:
        await asyncio.sleep(LEASE_INTERVAL)
        await run_sliced(schedd.state.check_leases())
        schedd.effects.tick()


async def free_space(schedd: Schedd, transfers: Transfers) -> None:
    """Delete the blobs that nothing needs, and give their room to the outputs that wait."""
    while True:
        await asyncio.sleep(SPACE_INTERVAL)
        while schedd.journal.holds_volume() and schedd.spool.sweep(_SWEEP_SLICE):
            await asyncio.sleep(0)
        if schedd.spool.has_trash:
            await asyncio.to_thread(schedd.spool.empty_trash)
        schedd.volume.take_ballast()
        schedd.space.measured(schedd.volume.measure())
        transfers.tick()


async def tidy(schedd: Schedd) -> None:
    """Forget the history beyond its bound, and have the queue file give back what it can."""
    committer, seen, shrunk = schedd.committer, 0, 0
    while True:
        await asyncio.sleep(TIDY_INTERVAL)
        keep = schedd.daemon.config.integer("MAX_HISTORY_JOBS")
        if _is_history_in_the_way(schedd):
            keep = min(keep, LEAST_HISTORY)
        if excess := schedd.store.excess_history(keep, _TRIM_SLICE):
            with suppress(CannotStore):
                await committer.write(partial(trim_writes, excess))
        await _trim_stories(schedd)
        if committer.journal.error or schedd.spool.backups:
            continue
        has_fallen_quiet = shrunk != seen == committer.journal.latest
        if has_fallen_quiet or schedd.store.unused_pages() > SPARE_PAGES:
            # In slices, as the pages that are moved pass through the write-ahead log.
            for _ in range(1 + schedd.store.unused_pages() // _SHRINK_SLICE):
                await committer.between_commits(partial(schedd.file.shrink, _SHRINK_SLICE))
            shrunk = committer.journal.latest
        seen = committer.journal.latest


async def _trim_stories(schedd: Schedd) -> None:
    room = min(MAX_STORIES, int(schedd.volume.usage().size * STORIES_SHARE))
    with suppress(CannotStore):
        for _ in range(_STORY_SLICES):
            if not (writes := schedd.store.stories.trim_writes(room)):
                return
            await schedd.committer.write(writes.copy)


def _is_history_in_the_way(schedd: Schedd) -> bool:
    """Small outputs pass through the queue file, and cost no history while there is room."""
    volume, disk, size = schedd.volume, schedd.volume.usage(), schedd.store.size()
    if not volume.has_ballast and disk.free < volume.ballast_size / 2:
        return True  # its pages are the last that removals can use
    passing = schedd.space.undelivered() if schedd.space.room() > 0 else 0
    return size - passing > disk.size / 2


async def expire_events(schedd: Schedd) -> None:
    """Drop the old events of couriers that have no job left in the queue, and may never return."""
    while True:
        lifetime = schedd.daemon.config.integer("UNFETCHED_EVENT_LIFETIME")
        await asyncio.sleep(min(lifetime, EXPIRY_INTERVAL))
        with suppress(CannotStore):
            async for _ in in_slices(_expiry_pass(schedd, schedd.queue.now - lifetime)):
                await schedd.committer.flushed()


def _expiry_pass(schedd: Schedd, before: float) -> Iterator[None]:
    queue, in_use = schedd.queue, set()
    for cluster in list(queue.clusters.values()):
        in_use.add(cluster.mailbox)
        yield None
    for mailbox, stored in schedd.store.all_events():
        if unpack(stored.event, Event).time >= before:
            return
        if mailbox not in in_use:
            schedd.state.acknowledge(mailbox, stored.serial)
            if stored.manifest:
                schedd.state.drop_output(stored.manifest)
        yield None


async def advertise(schedd: Schedd, uplink: Uplink) -> None:
    listed: set[str] = set()
    while True:
        submitters = {str(ad["Name"]): ad for ad in _submitter_ads(schedd)}
        for name in listed - submitters.keys():
            uplink.withdraw("Submitter", name)
        for ad in (_scheduler_ad(schedd, len(submitters)), *submitters.values()):
            uplink.publish(ad)
        listed = set(submitters)
        await asyncio.sleep(ADVERTISE_INTERVAL)


def _origin(schedd: Schedd) -> Attrs:
    """What each ad of a schedd says of where it comes from."""
    daemon = schedd.daemon
    address = daemon.network.schedds.get(daemon.name, "").partition("?")[0]
    return {
        "Machine": daemon.name,
        "CondorVersion": CONDOR_VERSION,
        "CondorPlatform": CONDOR_PLATFORM,
        "MyCurrentTime": Expr("time()"),
        **dict.fromkeys(("MyAddress", "ScheddIpAddr"), f"<{address}?noUDP>"),
    }


def _scheduler_ad(schedd: Schedd, users: int) -> Attrs:
    daemon, totals = schedd.daemon, totals_of(schedd.queue.totals())
    lost = (each.name for each in schedd.state.workers.values() if each.attempts and not each.link)
    return (
        daemon.ad()
        | _origin(schedd)
        | {
            "MyType": "Scheduler",
            "CollectorHost": daemon.network.collector.partition("?")[0],
            "MaxJobsRunning": schedd.state.policy.max_running,
            "NumUsers": users,
            "NumOwners": users,
            **schedd.state.statistics,
            "TotalFlockedJobs": 0,
            "JobsRunning": totals[Status.RUNNING],
            "JobsUnmaterialized": schedd.queue.totals()[DEFERRED],
            "TotalJobAds": schedd.queue.totals().total(),
            "TotalIdleJobs": totals[Status.IDLE],
            "TotalRunningJobs": totals[Status.RUNNING],
            "TotalHeldJobs": totals[Status.HELD],
            "TotalRemovedJobs": totals[Status.REMOVED],
            "Autoclusters": len(schedd.queue.autoclusters.by_id),
            "Claims": len(schedd.state.claims),
            "LostWorkers": ",".join(sorted(islice(lost, MAX_NAMED))),
            "SpoolFreeMiB": schedd.volume.usage().free >> 20,
            "SpoolSizeMiB": schedd.volume.usage().size >> 20,
            "StorageTrouble": schedd.journal.error,
        }
    )


def _submitter_ads(schedd: Schedd) -> Iterator[Attrs]:
    name, domain = schedd.daemon.name, schedd.daemon.config.text("UID_DOMAIN")
    # Ads are keyed by name, and a user may have jobs on several schedds.
    suffix = "" if name == "schedd-0" else f"/{name}"
    for owner, counts in schedd.queue.counts.items():
        if counts.total():
            yield _origin(schedd) | {
                "MyType": "Submitter",
                "Name": f"{owner}@{domain}{suffix}",
                "FlockedJobs": 0,
                "ScheddName": name,
                "IdleJobs": counts[Status.IDLE],
                "RunningJobs": totals_of(counts)[Status.RUNNING],
                "HeldJobs": counts[Status.HELD],
            }
