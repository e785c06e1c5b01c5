import pytest

from condorpool.client.outputs.disk import SyncBatch
from condorpool.schedd.services.delivery import Delivery
from condorpool.schedd.state import leases
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.state.space import SpoolAccount
from tests.simulation import user, worker
from tests.simulation.world import simulate


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold_whatever_goes_wrong(first):
    seen = simulate(range(first, first + 100))
    hard_cases = "schedd crash", "worker restart", "watchdog kill", "late hello", "RECONNECT_FAILED"
    hard_cases += "failed commit", "failed sync", "failed spool sync", "paused owner"
    hard_cases += "damaged blob", "damaged journal", "outputs refused"
    hard_cases += "second fetch", "removal during delivery"
    assert all(seen[name] for name in (*hard_cases, "COMPLETED", "REMOVED", "EVICTED", "HELD"))


@pytest.mark.timeout(900)
def test_they_hold_for_jobs_that_are_sent_ahead():
    seen = simulate(range(15), has_short_jobs=True)
    assert all(seen[name] for name in ("JobDequeued", "JobsReturned", "recovered while sent ahead"))


def test_it_catches_a_schedd_that_does_not_wait_out_the_lease(monkeypatch):
    monkeypatch.setattr(leases, "CLOCK_DRIFT", 0.1)
    with pytest.raises(AssertionError, match="runs in two places"):
        simulate(range(100))


def ignore_failed_syncs(monkeypatch):
    sync = SyncBatch.sync

    def heedless(batch):
        sync(batch)
        return {}

    monkeypatch.setattr(SyncBatch, "sync", heedless)


def place_without_asking(monkeypatch):
    """It shows only if a retry ends during a delivery, so quick retries are made common."""

    async def all_of_them(self, connection, request):
        return list(range(request.cursor + 1))

    monkeypatch.setattr(Delivery, "_current", all_of_them)
    monkeypatch.setattr(user, "RETRIED", 1.0)
    monkeypatch.setattr(worker, "FAILING", 0.5)
    monkeypatch.setattr(worker, "LENGTHS", [0, 1])


def keep_the_events_of_removed_jobs(monkeypatch):
    monkeypatch.setattr(Queue, "withdraw", lambda *_: None)


def reserve_no_room(monkeypatch):
    monkeypatch.setattr(SpoolAccount, "available", lambda *_: 1 << 30)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (ignore_failed_syncs, "is not durable"),
        (place_without_asking, "older output replaced"),
        (keep_the_events_of_removed_jobs, "is logged as terminated"),
        (reserve_no_room, "has taken the queue's reserve"),
    ],
)
def test_it_catches_a_fault_on_the_way_home(monkeypatch, fault, finding):
    fault(monkeypatch)
    assert any(finding in finding_of(seed) for seed in range(100))


def finding_of(seed):
    try:
        simulate([seed])
    except AssertionError as error:
        return str(error)
    return ""


def test_a_seed_always_gives_the_same_run():
    assert simulate([7, 8]) == simulate([7, 8])
