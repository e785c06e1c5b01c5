"""Large transfers give way to jobs' steps, but are never starved."""

import pytest

from condorpool.schedd.state.bulk import BULK, BURST, PAUSE, SHARE, BulkPauses


def test_only_large_files_wait_and_only_just_after_a_commit():
    pauses = BulkPauses()
    assert not pauses.pause(BULK, 100.0)
    pauses.committed(100.0)
    assert pauses.pause(BULK, 100.0) == pytest.approx(PAUSE)
    assert not pauses.pause(BULK - 1, 100.0) and not pauses.pause(BULK, 100.001 + PAUSE)


@pytest.mark.parametrize("every", [1, 7, 100])
def test_endless_commits_leave_them_most_of_the_time(every):
    pauses, paused = BulkPauses(), 0.0
    for tick in range(100_000):
        now = 100 + tick / 10_000
        if tick % (10 * every) == 0:
            pauses.committed(now)
        paused += bool(pauses.pause(BULK, now)) / 10_000
    assert 1 < paused <= 1.2 * (10 * SHARE + BURST)
