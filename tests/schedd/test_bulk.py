"""Bulk work gives way to jobs' steps, but is never starved."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from condorpool.schedd.services.negotiation import Negotiation
from condorpool.schedd.state.autoclusters import Backlog
from condorpool.schedd.state.bulk import (
    BULK,
    BURST,
    FEW_JOBS,
    OWNER_BURST,
    OWNER_SHARE,
    PAUSE,
    RECHECK,
    SHARE,
    STEP_PAUSE,
    TOTAL_SHARE,
    BulkPauses,
)
from condorpool.wire.connection import Routes


def test_only_large_files_wait_and_only_just_after_a_commit():
    pauses = BulkPauses()
    assert not pauses.of_chunk("ann", BULK, 100.0)
    pauses.committed(100.0)
    assert pauses.of_chunk("ann", BULK, 100.0) == pytest.approx(PAUSE)
    assert not pauses.of_chunk("ann", BULK - 1, 100.0) and not pauses.of_work("ann", 100.0)
    assert not pauses.of_chunk("ann", BULK, 100.001 + PAUSE)


@pytest.mark.parametrize("every", [1, 7, 100])
def test_endless_commits_leave_them_most_of_the_time(every):
    pauses, paused = BulkPauses(), 0.0
    for tick in range(100_000):
        now = 100 + tick / 10_000
        if tick % (10 * every) == 0:
            pauses.committed(now)
        paused += bool(pauses.of_chunk("ann", BULK, now)) / 10_000
    assert 1 < paused <= 1.2 * (10 * SHARE + BURST)


def test_only_the_work_of_others_waits_for_an_owner_with_few_jobs():
    pauses, almost = BulkPauses(), 99.999 + STEP_PAUSE
    pauses.stepped("bob", FEW_JOBS + 1, 100.0)
    assert not pauses.of_work("ann", 100.0)
    pauses.stepped("bob", FEW_JOBS, 100.0)
    assert pauses.of_work("ann", almost) and pauses.of_chunk("ann", BULK, almost)
    assert not (pauses.of_work("bob", almost) or pauses.of_chunk("bob", BULK, almost))
    assert not pauses.of_work("ann", almost + 0.002)


@pytest.mark.parametrize("jobs", [0, 1000])
def test_the_pause_ends_when_their_jobs_are_gone_or_prove_many(jobs):
    pauses = BulkPauses()
    pauses.stepped("bob", 1, 100.0)
    pauses.stepped("bob", jobs, 100.001)
    assert not pauses.of_work("ann", 100.001)


def test_neither_endless_commits_nor_anothers_steps_use_up_an_owners_pause():
    pauses = BulkPauses()
    for tick in range(10_001):
        pauses.committed(now := 100 + tick / 1000)
        pauses.stepped("eve", 1, now)
    pauses.stepped("bob", 1, now)
    assert pauses.of_work("eve", now + STEP_PAUSE - 0.001)


@pytest.mark.parametrize(("owners", "share"), [(1, OWNER_SHARE), (30, TOTAL_SHARE)])
def test_endless_steps_leave_bulk_work_its_share(owners, share):
    pauses, paused = BulkPauses(), 0.0
    for tick in range(10_000):
        now = 100 + tick / 1000
        if tick % 20 == 0:
            pauses.stepped(f"user{tick // 20 % owners}", 1, now)
            if owners > 1:
                pauses.committed(now)
        paused += bool(pauses.of_chunk("ann", BULK, now + 0.0005)) / 1000
    assert 10 * share * 0.9 < paused <= 1.1 * (10 * share + BURST + OWNER_BURST)


async def test_a_flood_of_jobs_is_sorted_after_the_pause_and_a_few_jobs_at_once():
    jobs, backlog, was_sorted = {"ann": 1000, "bob": 1}, Backlog(), asyncio.Event()
    schedd = Mock(pauses=BulkPauses(), jobs_of=jobs.get)
    schedd.queue.autoclusters = SimpleNamespace(backlog=backlog, noops=[])
    schedd.queue.clock.steady.return_value = 100.0

    def sort_backlog():
        while backlog:
            backlog.take()
            yield
        was_sorted.set()

    def submit(owner):
        was_sorted.clear()
        backlog.add(SimpleNamespace(owner=owner, jobs={0: None}))
        schedd.committer.after_commit[0]()

    schedd.state.sort_backlog, schedd.committer.after_commit = sort_backlog, []
    reporting = asyncio.create_task(Negotiation(schedd, Routes()).report())
    schedd.pauses.stepped("bob", 1, 100.0)
    submit("bob")
    await asyncio.wait_for(was_sorted.wait(), 60)
    submit("ann")
    await asyncio.sleep(3 * RECHECK)
    assert not was_sorted.is_set()
    schedd.queue.clock.steady.return_value += 2 * STEP_PAUSE
    await asyncio.wait_for(was_sorted.wait(), 60)
    reporting.cancel()
