"""The layout of the queue file. Every later release must open what this one writes."""

import sqlite3
import uuid
from pathlib import Path

from condorpool.errors import Error

MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    -- Ids that were handed out, and not yet used.
    CREATE TABLE reservations (cluster INTEGER PRIMARY KEY, owner TEXT NOT NULL);
    -- A cluster stays, closed, for as long as the history has one of its jobs.
    CREATE TABLE clusters (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, open INTEGER NOT NULL,
        state BLOB NOT NULL, ad BLOB NOT NULL);
    CREATE INDEX open_clusters ON clusters (id) WHERE open;
    CREATE TABLE jobs (
        cluster INTEGER, proc INTEGER, status INTEGER NOT NULL, state BLOB, ad BLOB NOT NULL,
        PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
    CREATE TABLE history (
        serial INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
        owner TEXT NOT NULL, ad BLOB NOT NULL);
    CREATE UNIQUE INDEX history_by_job ON history (cluster, proc);
    CREATE INDEX history_by_owner ON history (owner);
    -- AUTOINCREMENT, as a courier's cursor must never be used twice.
    CREATE TABLE letters (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, courier TEXT NOT NULL,
        parcel TEXT NOT NULL, event BLOB NOT NULL);
    CREATE INDEX letters_by_mailbox ON letters (owner, courier);
    CREATE TABLE parcels (name TEXT PRIMARY KEY, files BLOB NOT NULL);
    -- Which parcel keeps which blob in the spool.
    CREATE TABLE holds (parcel TEXT, blob TEXT, PRIMARY KEY (parcel, blob)) WITHOUT ROWID;
    CREATE INDEX holds_by_blob ON holds (blob);
    INSERT INTO meta VALUES ('next_cluster', 1);
    """,
    """
    -- What was done to a DAG, and has yet to be done to its nodes.
    CREATE TABLE orders (serial INTEGER PRIMARY KEY, body BLOB NOT NULL);
    """,
)
"""The script at index N takes a file from format N to N + 1. Only ever add to these."""

FORMAT = len(MIGRATIONS)


def open_queue(path: Path) -> sqlite3.Connection:
    """Open the file for writing, first making it or bringing it up to date."""
    try:
        db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise Error(
                f"{path} has format {found}, from a newer release; this one reads up to {FORMAT}"
            )
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA journal_size_limit = 16777216")
        for number, script in enumerate(MIGRATIONS[found:], found + 1):
            db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
        if not db.execute("SELECT 1 FROM meta WHERE key = 'uuid'").fetchone():
            db.execute("INSERT INTO meta VALUES ('uuid', ?)", (str(uuid.uuid4()),))
    except sqlite3.Error as error:
        raise Error(f"cannot open {path}: {error}") from error
    return db
