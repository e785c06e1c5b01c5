"""The layout of the queue file, as the steps that lead to it. Only ever add to these.

The step at index N takes a file from format N to N + 1, within one transaction.
"""

import sqlite3
from collections.abc import Callable

from condorpool.job import Status
from condorpool.schedd.state.jobs import JobState
from condorpool.schedd.state.space import Kind, on_disk
from condorpool.schedd.storage.spool import blob_name
from condorpool.wire.codec import pack, unpack
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.delivery import Event
from condorpool.wire.messages.files import File

Migration = Callable[[sqlite3.Connection], None]


def _to_format_1(db: sqlite3.Connection) -> None:
    _run(
        db,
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
        CREATE TABLE holds (parcel TEXT, blob TEXT, PRIMARY KEY (parcel, blob)) WITHOUT ROWID;
        CREATE INDEX holds_by_blob ON holds (blob);
        INSERT INTO meta VALUES ('next_cluster', 1);
        """,
    )


def _to_format_2(db: sqlite3.Connection) -> None:
    # What was done to a DAG, and has yet to be done to its nodes.
    db.execute("CREATE TABLE orders (serial INTEGER PRIMARY KEY, body BLOB NOT NULL)")


def _to_format_3(db: sqlite3.Connection) -> None:
    _run(
        db,
        """
        INSERT INTO meta VALUES ('commits', 0);
        -- Ids that may have been handed out by a queue that this one was restored over.
        CREATE TABLE forgotten_clusters (first INTEGER NOT NULL, last INTEGER NOT NULL);
        ALTER TABLE letters RENAME TO pending_events;
        ALTER TABLE pending_events RENAME COLUMN parcel TO manifest;
        DROP INDEX letters_by_mailbox;
        CREATE INDEX events_by_mailbox ON pending_events (owner, courier);
        CREATE INDEX events_by_manifest ON pending_events (manifest) WHERE manifest != '';
        CREATE TABLE manifests (
            name TEXT PRIMARY KEY, owner TEXT NOT NULL, kind TEXT NOT NULL, files BLOB NOT NULL);
        -- Which manifest keeps which blob in the spool.
        CREATE TABLE blob_refs (
            manifest TEXT, blob TEXT, owner TEXT NOT NULL, kind TEXT NOT NULL,
            size INTEGER NOT NULL, PRIMARY KEY (manifest, blob)) WITHOUT ROWID;
        CREATE INDEX refs_by_blob ON blob_refs (blob, kind);
        -- Of its ads, as they were submitted.
        ALTER TABLE clusters ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
        UPDATE clusters SET size = length(ad) + (
            SELECT coalesce(sum(length(ad)), 0) FROM jobs WHERE cluster = id) WHERE open;
        -- For Prometheus. The time is that of the last change.
        CREATE TABLE counters (
            kind TEXT, name TEXT, figure TEXT, value REAL NOT NULL, time INTEGER NOT NULL,
            PRIMARY KEY (kind, name, figure)) WITHOUT ROWID;
        -- What each owner has in the spool. The triggers keep it, so it cannot drift.
        CREATE TABLE usage (
            owner TEXT, kind TEXT, bytes INTEGER NOT NULL, PRIMARY KEY (owner, kind)) WITHOUT ROWID;
        INSERT INTO usage SELECT owner, 'input', sum(size) FROM clusters GROUP BY owner;
        INSERT INTO usage
            SELECT owner, 'event', sum(length(event) + 100) FROM pending_events GROUP BY owner;
        """,
    )
    _count(db, "pending_events", "'event'", "length({0}.event) + 100")
    _count(db, "manifests", "{0}.kind", "length({0}.files)")
    _count(
        db,
        "blob_refs",
        "{0}.kind",
        "{0}.size * NOT EXISTS (SELECT 1 FROM blob_refs "
        "WHERE blob = {0}.blob AND kind = {0}.kind AND manifest != {0}.manifest)",
    )
    _count(db, "clusters", "'input'", "{0}.size * {0}.open", updates=True)
    _add_dag_graphs(db)
    _move_parcels(db)
    _move_streamed_pieces(db)
    _reopen_undelivered_jobs(db)
    _add_stories(db)


def _add_stories(db: sqlite3.Connection) -> None:
    _run(
        db,
        """
        -- What has happened to jobs, beyond what their ads tell. It may outlast their history.
        CREATE TABLE story_entries (
            serial INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL,
            owner TEXT NOT NULL, time REAL NOT NULL, size INTEGER NOT NULL, entry BLOB NOT NULL,
            stderr BLOB);
        CREATE INDEX stories_by_job ON story_entries (cluster, proc);
        CREATE INDEX stories_by_owner ON story_entries (owner);
        CREATE TABLE story_owners (
            owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL, kept_since REAL NOT NULL) WITHOUT ROWID;
        INSERT INTO story_owners SELECT '', 0, strftime('%s', 'now') FROM clusters LIMIT 1;
        """,
    )
    for change, row, sign in (("INSERT", "new", "+"), ("DELETE", "old", "-")):
        db.execute(
            f"CREATE TRIGGER story_entries_{change} AFTER {change} ON story_entries BEGIN "
            f"INSERT INTO story_owners VALUES ({row}.owner, {sign}{row}.size, 0) "
            "ON CONFLICT (owner) DO UPDATE SET bytes = bytes + excluded.bytes; END"
        )


def _count(
    db: sqlite3.Connection, table: str, kind: str, size: str, *, updates: bool = False
) -> None:
    """Have a table's rows count in `usage`. In `kind` and `size`, `{0}` stands for the row."""
    upsert = "ON CONFLICT (owner, kind) DO UPDATE SET bytes = bytes + excluded.bytes;"
    add = f"INSERT INTO usage VALUES (new.owner, {kind}, {size}) {upsert}".format("new")
    take = f"INSERT INTO usage VALUES (old.owner, {kind}, -({size})) {upsert}".format("old")
    steps = {"INSERT": add, "DELETE": take} | ({"UPDATE": take + add} if updates else {})
    for change, body in steps.items():
        db.execute(f"CREATE TRIGGER {table}_{change} AFTER {change} ON {table} BEGIN {body} END")


def _add_dag_graphs(db: sqlite3.Connection) -> None:
    _run(
        db,
        """
        -- The size is that of the header and of all its parts.
        CREATE TABLE dag_graphs (
            dag INTEGER PRIMARY KEY, owner TEXT NOT NULL, size INTEGER NOT NULL,
            header BLOB NOT NULL);
        CREATE TABLE dag_parts (
            dag INTEGER, number INTEGER, has_failed INTEGER NOT NULL, body BLOB NOT NULL,
            PRIMARY KEY (dag, number));
        CREATE INDEX failed_dag_parts ON dag_parts (dag, number) WHERE has_failed;
        """,
    )
    _count(db, "dag_graphs", "'input'", "{0}.size", updates=True)
    grow = "UPDATE dag_graphs SET size = size + length(new.body) {} WHERE dag = new.dag"
    for name, change, body in (
        ("part_added", "INSERT ON dag_parts", grow.format("")),
        ("part_replaced", "UPDATE ON dag_parts", grow.format("- length(old.body)")),
        ("graph_dropped", "DELETE ON dag_graphs", "DELETE FROM dag_parts WHERE dag = old.dag"),
        ("forgotten", "DELETE ON clusters", "DELETE FROM dag_graphs WHERE dag = old.id"),
    ):
        db.execute(f"CREATE TRIGGER dag_{name} AFTER {change} BEGIN {body}; END")


def _move_parcels(db: sqlite3.Connection) -> None:
    owners = dict(db.execute("SELECT id, owner FROM clusters"))
    receivers = dict(db.execute("SELECT manifest, owner FROM pending_events WHERE manifest != ''"))
    for (name,) in db.execute("SELECT name FROM parcels").fetchall():
        what, job = name.split("/")[:2]
        (files,) = db.execute("SELECT files FROM parcels WHERE name = ?", (name,)).fetchone()
        db.execute("DELETE FROM parcels WHERE name = ?", (name,))  # to use its pages again
        if owner := receivers.get(name) or owners.get(int(job.partition(".")[0])):
            kind = Kind.OUTPUT if what == "outputs" else Kind.INPUT
            _add_manifest(db, name, owner, kind, unpack(files, list[File]))
    _run(db, "DROP TABLE parcels; DROP TABLE holds;")


def _move_streamed_pieces(db: sqlite3.Connection) -> None:
    """They were inside their events, where nothing could take them back."""
    last, query = 0, "SELECT * FROM pending_events WHERE serial > ? ORDER BY serial LIMIT 50"
    while rows := db.execute(query, (last,)).fetchall():
        for last, owner, courier, _, packed in rows:
            if (event := unpack(packed, Event)).files:
                name = "outputs/{}.{}/0/{}".format(*event.job, last)
                db.execute("DELETE FROM pending_events WHERE serial = ?", (last,))
                _add_manifest(db, name, owner, Kind.STREAM, event.files)
                event.files = []
                row = last, owner, courier, name, pack(event)
                db.execute("INSERT INTO pending_events VALUES (?, ?, ?, ?, ?)", row)


def _add_manifest(
    db: sqlite3.Connection, name: str, owner: str, kind: Kind, files: list[File]
) -> None:
    db.execute("INSERT INTO manifests VALUES (?, ?, ?, ?)", (name, owner, kind.value, pack(files)))
    db.executemany(
        "INSERT OR IGNORE INTO blob_refs VALUES (?, ?, ?, ?, ?)",
        [
            (name, blob_name(owner, file.digest), owner, kind.value, on_disk(file.size))
            for file in files
            if file.digest
        ],
    )


def _reopen_undelivered_jobs(db: sqlite3.Connection) -> None:
    """They showed as completed."""
    query = "SELECT cluster, proc, state, ad FROM jobs WHERE status = ? AND state IS NOT NULL"
    status = int(Status.TRANSFERRING_OUTPUT)
    for cluster, proc, state, ad in db.execute(query, (int(Status.COMPLETED),)).fetchall():
        if unpack(state, JobState).undelivered:
            db.execute(
                "UPDATE jobs SET status = ?, ad = ? WHERE cluster = ? AND proc = ?",
                (status, pack(unpack(ad, Attrs) | {"JobStatus": status}), cluster, proc),
            )


def _run(db: sqlite3.Connection, script: str) -> None:
    """Unlike `executescript`, this stays within the transaction."""
    for statement in script.split(";"):
        db.execute(statement)


MIGRATIONS: tuple[Migration, ...] = (_to_format_1, _to_format_2, _to_format_3)
FORMAT = len(MIGRATIONS)
