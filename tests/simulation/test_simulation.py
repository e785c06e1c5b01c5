import pytest

from condorpool.schedd.state import presence
from tests.simulation.world import simulate


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold_whatever_goes_wrong(first):
    seen = simulate(range(first, first + 100))
    hard_cases = "schedd crash", "worker restart", "watchdog kill", "late hello", "RECONNECT_FAILED"
    assert all(seen[name] for name in (*hard_cases, "COMPLETED", "REMOVED", "EVICTED", "HELD"))


def test_it_catches_a_schedd_that_does_not_wait_out_the_lease(monkeypatch):
    monkeypatch.setattr(presence, "CLOCK_DRIFT", 0.1)
    with pytest.raises(AssertionError, match="runs in two places"):
        simulate(range(100))


def test_a_seed_always_gives_the_same_run():
    assert simulate([7, 8]) == simulate([7, 8])
