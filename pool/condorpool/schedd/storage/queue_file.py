"""Opening the queue file, and making sure that it lacks none of its commits.

SQLite takes a file whose write-ahead log is missing for a whole, older one. So the number of the
last commit is also noted beside the file, after that commit, and each start compares the two.
"""

import json
import logging
import os
import sqlite3
import struct
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from condorpool.errors import Error
from condorpool.job.events import EventKind
from condorpool.schedd.state.space import Usage
from condorpool.schedd.storage.migrations import FORMAT, MIGRATIONS
from condorpool.util.durable import replace_file, sync_directory
from condorpool.util.formats import require_format
from condorpool.wire.codec import unpack
from condorpool.wire.messages.delivery import Event

QUEUE_FILE, LAST_COMMIT_FILE, ACCEPT_LOSS_FILE = "queue.db", "last-commit", "accept-loss"
SKIPPED_IDS, SKIPPED_EACH_SECOND, MOST_SKIPPED = 1_000_000, 100, 100_000_000
"""Cluster ids that a queue passes over when it goes back in time: at least, and for its age."""
UNKNOWN_IDS, ID_EPOCH = 500_000_000, 1_767_225_600
"""A queue that is lost whole is taken to have used so many, and one for each second since 2026."""
KEPT_LOG = 8 << 20
"""Bytes of write-ahead log that are kept for reuse, as a log that must grow is slower to sync."""
_INCREMENTAL = 2
_RECORD = struct.Struct("!QQ")

log = logging.getLogger(__name__)


class DamagedQueue(Error):
    """The queue file cannot be trusted, and only an admin can decide how to go on."""


class Position(NamedTuple):
    """How far a queue has come."""

    commits: int = 0
    next_cluster: int = 1

    @classmethod
    def of(cls, db: sqlite3.Connection) -> "Position":
        meta = dict(db.execute("SELECT key, value FROM meta"))
        return cls(meta.get("commits", 0), meta.get("next_cluster", 1))

    @classmethod
    def noted_in(cls, directory: Path) -> "Position | None":
        try:
            return cls(*_RECORD.unpack((directory / LAST_COMMIT_FILE).read_bytes()))
        except (FileNotFoundError, struct.error):
            return None

    def note_in(self, directory: Path) -> None:
        replace_file(directory / LAST_COMMIT_FILE, _RECORD.pack(*self))


class QueueFile:
    """The one connection that writes the queue. Its methods block.

    It also makes the queries that go with every commit, since a commit empties the page cache of
    any other connection.
    """

    def __init__(self, directory: Path) -> None:
        """Raises `DamagedQueue`, and then leaves the files as they are."""
        self.path = directory / QUEUE_FILE
        noted, is_accepted = Position.noted_in(directory), (directory / ACCEPT_LOSS_FILE).exists()
        self.db = open_queue(self.path, None if is_accepted else noted or _UNNOTED)
        if is_accepted:
            _accept_loss(self.db, directory, noted)
        elif noted is None:
            Position.of(self.db).note_in(directory)
        self._last_commit = os.open(directory / LAST_COMMIT_FILE, os.O_WRONLY)

    def begin(self) -> None:
        self.db.execute("BEGIN IMMEDIATE")
        self.db.execute("UPDATE meta SET value = value + 1 WHERE key = 'commits'")

    def commit(self) -> None:
        position = Position.of(self.db)
        self.db.commit()
        with suppress(OSError):  # an older note claims less, and nothing false
            os.pwrite(self._last_commit, _RECORD.pack(*position), 0)

    def usage(self) -> dict[str, Usage]:
        """What each owner has in the spool."""
        usage: dict[str, Usage] = {}
        for owner, kind, size in self.db.execute("SELECT * FROM usage WHERE bytes"):
            usage.setdefault(owner, Usage())[kind] = size
        return usage

    def blobs_of(self, manifests: Iterable[str]) -> set[str]:
        query = "SELECT blob FROM blob_refs WHERE manifest IN (SELECT value FROM json_each(?))"
        return {blob for (blob,) in self.db.execute(query, (json.dumps(list(manifests)),))}

    def checkpoint(self) -> None:
        """Move the write-ahead log into the file, and give its space back."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def shrink(self, pages: int) -> None:
        """Bring the file up to date, and give back up to so many of its unused pages."""
        self.db.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(PASSIVE)")
        if self.log_size() > KEPT_LOG:
            self.checkpoint()

    def log_size(self) -> int:
        with suppress(OSError):
            return os.stat(f"{self.path}-wal").st_size
        return 0

    def close(self) -> None:
        self.db.close()
        os.close(self._last_commit)


_UNNOTED = Position(-1)


def require_queue(directory: Path) -> None:
    """Raise `DamagedQueue` if the directory has no trace of the queue that it should have."""
    path = directory / QUEUE_FILE
    if (path.exists() and path.stat().st_size) or (directory / ACCEPT_LOSS_FILE).exists():
        return
    if not (
        Position.noted_in(directory) or Position()
    ).commits:  # or `QueueFile` says what it lacks
        raise DamagedQueue(
            f"this schedd has had a queue, but {directory} has none: its volume was deleted or "
            "replaced. Bring that volume back, or restore a backup; to go on with an empty queue, "
            f"create the file {ACCEPT_LOSS_FILE} there"
        )


def open_queue(path: Path, noted: Position | None = None) -> sqlite3.Connection:
    """Open the file for writing, first making it or bringing it up to date."""
    try:
        if noted and not (path.exists() and path.stat().st_size):
            _require_whole(path, Position(), noted)
        db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            _prepare(db, path, noted)
        except BaseException:
            db.close()
            raise
    except sqlite3.OperationalError as error:
        raise Error(f"cannot open {path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise DamagedQueue(f"{path} is damaged ({error}). Restore a backup") from error
    return db


def forget_later_work(db: sqlite3.Connection, taken: float, noted: Position | None) -> None:
    """Make a queue as it was at the time `taken` safe to use in place of a later one."""
    first = Position.of(db).next_cluster
    skipped = SKIPPED_IDS + int(SKIPPED_EACH_SECOND * max(0.0, time.time() - taken))
    following = max(first, noted.next_cluster if noted else 0) + min(skipped, MOST_SKIPPED)
    db.execute("BEGIN")
    db.execute("INSERT INTO forgotten_clusters VALUES (?, ?)", (first, following - 1))
    db.execute("UPDATE meta SET value = ? WHERE key = 'next_cluster'", (following,))
    # Prometheus takes a counter that falls to have begun again at zero.
    db.execute("DELETE FROM counters")
    # Couriers' cursors count the events of the queue that this one replaces.
    db.execute("UPDATE meta SET value = ? WHERE key = 'uuid'", (str(uuid.uuid4()),))
    # Later attempts may have delivered their outputs since.
    query = "SELECT manifest, event FROM pending_events WHERE manifest != ''"
    for manifest, event in db.execute(query).fetchall():
        if unpack(event, Event).kind == EventKind.OUTPUT:
            db.execute("DELETE FROM manifests WHERE name = ?", (manifest,))
            db.execute("DELETE FROM blob_refs WHERE manifest = ?", (manifest,))
    db.commit()


def _prepare(db: sqlite3.Connection, path: Path, noted: Position | None) -> None:
    require_format(path, found := _format(db), FORMAT)
    if noted:
        _require_whole(path, Position.of(db) if found else Position(), noted)
    db.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA secure_delete = OFF")  # or a deletion needs as much log as it frees
    db.execute(f"PRAGMA journal_size_limit = {KEPT_LOG}")
    for number, migrate in enumerate(MIGRATIONS[found:], found + 1):
        db.execute("BEGIN")
        migrate(db)
        db.execute(f"PRAGMA user_version = {number}")
        db.commit()
    if not db.execute("SELECT 1 FROM meta WHERE key = 'uuid'").fetchone():
        db.execute("INSERT INTO meta VALUES ('uuid', ?)", (str(uuid.uuid4()),))
    if db.execute("PRAGMA auto_vacuum").fetchone() != (_INCREMENTAL,):
        try:
            db.execute("VACUUM")  # a file can begin to shrink only by being written anew
        except sqlite3.OperationalError as error:
            log.warning("the queue file cannot shrink before a start with more room: %s", error)
    with suppress(sqlite3.OperationalError):  # a full disk must not keep the schedd down
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _require_whole(path: Path, found: Position, noted: Position) -> None:
    if noted is _UNNOTED and found.commits:
        fault = f"may lack its last commits, as the file {LAST_COMMIT_FILE} is missing or damaged"
    elif found.commits < noted.commits:
        fault = f"lacks its last {noted.commits - found.commits} commit(s)"
    else:
        return
    raise DamagedQueue(
        f"{path} {fault}. Put back all the files of its directory, with {path.name}-wal, and "
        "restart the schedd; or restore a backup; to go on without them, create the file "
        f"{ACCEPT_LOSS_FILE} there"
    )


def _accept_loss(db: sqlite3.Connection, directory: Path, noted: Position | None) -> None:
    if not (Position.of(db).commits or (noted and noted.commits)):
        noted = Position(0, UNKNOWN_IDS + max(0, int(time.time()) - ID_EPOCH))
    forget_later_work(db, time.time(), noted)
    Position.of(db).note_in(directory)
    (directory / ACCEPT_LOSS_FILE).unlink()
    sync_directory(directory)
    log.warning("going on without the queue's last commits, as %s asked", ACCEPT_LOSS_FILE)


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
