"""Jobs' stories in the queue file. When they outgrow their room, whoever has most loses some."""

import sqlite3
from typing import NamedTuple

from condorpool.job import JobId
from condorpool.schedd.state.stories import MAX_ENTRIES, Stored
from condorpool.schedd.storage.writes import Write
from condorpool.wire.codec import unpack
from condorpool.wire.messages.stories import JobAttempt, StoryEvent

_TRIM_SLICE = 2000


class _Entry(NamedTuple):
    event: StoryEvent
    attempt: JobAttempt | None


class StoryStore:
    """The read-only queries of the tables `story_entries` and `story_owners`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def owner_of(self, job: JobId) -> str | None:
        query = "SELECT owner FROM story_entries WHERE cluster = ? AND proc = ? LIMIT 1"
        row = self._db.execute(query, job).fetchone()
        return row[0] if row else None

    def read(self, job: JobId, owner: str) -> Stored:
        query = (
            "SELECT entry FROM story_entries WHERE cluster = ? AND proc = ? "
            f"ORDER BY serial DESC LIMIT {MAX_ENTRIES + 1}"
        )
        rows = self._db.execute(query, job).fetchall()
        entries = [unpack(entry, _Entry) for (entry,) in reversed(rows[:MAX_ENTRIES])]
        # The row without an owner says when a queue from before there were stories was upgraded.
        query = "SELECT coalesce(max(kept_since), 0) FROM story_owners WHERE owner IN (?, '')"
        (kept_since,) = self._db.execute(query, (owner,)).fetchone()
        return Stored(owner, entries, len(rows) > MAX_ENTRIES, kept_since)

    def last_stderr(self, job: JobId) -> tuple[int, bytes] | None:
        """The number of the last attempt whose stderr was kept, and that."""
        query = (
            "SELECT entry, stderr FROM story_entries WHERE cluster = ? AND proc = ? "
            "AND stderr IS NOT NULL ORDER BY serial DESC LIMIT 1"
        )
        row = self._db.execute(query, job).fetchone()
        return (unpack(row[0], _Entry).event.attempt, row[1]) if row else None

    def trim_writes(self, room: int) -> list[Write]:
        """One step towards `room` bytes in all: none if they fit."""
        query = "SELECT owner, bytes FROM story_owners WHERE bytes ORDER BY bytes DESC"
        sizes = self._db.execute(query).fetchall()
        if sum(size for _, size in sizes) <= room:
            return []
        owner, size = sizes[0]
        excess = size - _fair_share([size for _, size in sizes], room)
        query = (
            "SELECT serial, time, size FROM story_entries WHERE owner = ? "
            f"ORDER BY serial LIMIT {_TRIM_SLICE}"
        )
        last = newest = 0
        for last, time, size in self._db.execute(query, (owner,)).fetchall():  # noqa: B007
            newest, excess = max(newest, time), excess - size
            if excess <= 0:
                break
        return [
            Write("DELETE FROM story_entries WHERE owner = ? AND serial <= ?", [(owner, last)]),
            Write(
                "UPDATE story_owners SET kept_since = max(kept_since, ?) WHERE owner = ?",
                [(newest, owner)],
            ),
        ]


def _fair_share(sizes: list[int], room: int) -> int:
    """The most that each owner may keep, if those with less keep all. `sizes` descend."""
    while sizes[-1] * len(sizes) <= room:
        room -= sizes.pop()
    return room // len(sizes)
