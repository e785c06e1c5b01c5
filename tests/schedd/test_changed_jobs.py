import pytest

from condorpool.schedd.state import changed_jobs
from condorpool.schedd.state.changed_jobs import ChangeLog


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(changed_jobs, "KEPT", 4)
    monkeypatch.setattr(changed_jobs, "PAGE", 3)
    return ChangeLog()


def change(log, procs):
    for proc in procs:
        if log.is_followed:
            log.note(1, proc)


def test_a_client_that_keeps_up_learns_of_every_change(log):
    answer, seen = log.since(None), []
    assert answer.is_reset
    for start in range(0, 40, 4):
        change(log, range(start, start + 4))
        while True:
            answer = log.since(answer.cursor)
            assert not answer.is_reset
            seen += answer.jobs
            if not answer.has_more:
                break
    assert seen == [(1, proc) for proc in range(40)]


@pytest.mark.parametrize("missed", range(30))
def test_a_client_that_lags_is_told_all_or_to_start_again(log, missed):
    answer, seen = log.since(None), []
    change(log, range(missed))
    assert log.is_followed == (missed < 12)
    while (answer := log.since(answer.cursor)).jobs:
        seen += answer.jobs
    assert seen == [(1, proc) for proc in range(missed if missed < 8 else 0)]
    assert answer.is_reset == (missed >= 8)


def test_changes_that_were_not_noted_outdate_the_latest_cursor(log):
    log.since(None)
    change(log, range(12))
    assert not log.is_followed and log.since(12).is_reset
