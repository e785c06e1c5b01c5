"""The bounds on submissions that have begun to arrive."""

import pytest

from condorpool.errors import Error
from condorpool.schedd.state import staging
from condorpool.schedd.state.staging import Parts, Staging
from condorpool.wire.messages.queue import NewCluster

THIRD = [NewCluster(1, [{}] * 1200)]


@pytest.fixture
def room(monkeypatch):
    monkeypatch.setattr(staging, "MAX_SIZE", 1_000_000)
    monkeypatch.setattr(staging, "MAX_TOTAL", 2_000_000)
    return Staging()


def begin(room, owner):
    room.add(parts := Parts(owner), THIRD)
    return parts


def test_more_connections_give_a_user_no_more_room(room):
    first, *_ = [begin(room, "ann") for _ in range(3)]
    with pytest.raises(Error, match="try later"):
        begin(room, "ann")
    begin(room, "bob")
    room.release(first)
    begin(room, "ann")


def test_all_users_together_are_bounded(room):
    for owner in "abcdef":
        begin(room, owner)
    with pytest.raises(Error, match="try later"):
        begin(room, "g")


def test_a_refused_submission_gives_its_room_back_and_stays_refused(room):
    parts = begin(room, "ann")
    for clusters in (THIRD * 3, []):
        with pytest.raises(Error, match="may hold at most"):
            room.add(parts, clusters)
    room.add(Parts("ann"), THIRD * 3)
