"""Reads the queue file. It has a connection of its own, and so sees only what is committed."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.job.defaults import DEFAULTS
from condorpool.schedd.state.jobs import INPUT_SET, Cluster, ClusterState, Job, JobState, Mailbox
from condorpool.schedd.state.journal import DagAction, Subject
from condorpool.schedd.storage.dag_graphs import DagGraphs
from condorpool.schedd.storage.stories import StoryStore
from condorpool.wire.codec import unpack
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import WHOLE_CLUSTER, Selection

_PAGE, _EVENT_PAGE = 500, 50
_INTEGERS = range(-(2**63), 2**63)
"""Those that SQLite takes."""


class StoredEvent(NamedTuple):
    serial: int
    manifest: str
    event: bytes
    files: bytes | None = None
    """Those of its manifest, if that still exists."""


class Store:
    """The read-only queries of the queue file."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        meta = dict(self._db.execute("SELECT key, value FROM meta"))
        self.uuid: str = meta["uuid"]
        self.next_cluster: int = meta["next_cluster"]
        self.stories = StoryStore(self._db)
        self._cluster_ad = lru_cache(256)(self._read_cluster_ad)
        self.dag_graphs = DagGraphs(self._db)

    def close(self) -> None:
        self._db.close()

    def size(self) -> int:
        """Bytes in use."""
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self._db.execute(query).fetchone()[0])

    def unused_pages(self) -> int:
        return int(self._db.execute("PRAGMA freelist_count").fetchone()[0])

    def is_forgotten(self, cluster: int) -> bool:
        query = "SELECT 1 FROM forgotten_clusters WHERE ? BETWEEN first AND last"
        return bool(self._db.execute(query, (cluster,)).fetchone())

    def reservations(self) -> dict[int, str]:
        return dict(self._db.execute("SELECT cluster, owner FROM reservations"))

    def clusters(self) -> Iterator[tuple[Cluster, list[Job]]]:
        """Each cluster in the queue, and those of its jobs that have a run."""
        query = "SELECT id, owner, state, ad FROM clusters WHERE open ORDER BY id"
        for id, owner, state, ad in self._db.execute(query).fetchall():
            cluster = Cluster(id, owner, _cluster_ad(ad), unpack(state, ClusterState))
            yield cluster, self._load_jobs(cluster)

    def _load_jobs(self, cluster: Cluster) -> list[Job]:
        running = []
        query = "SELECT proc, status, state, ad FROM jobs WHERE cluster = ? ORDER BY proc"
        for proc, status, state, ad in self._db.execute(query, (cluster.id,)):
            cluster.add(job := Job(cluster, proc, status, ad))
            if state is not None:
                stored = unpack(state, JobState)
                job.run, job.undelivered, job.changed = stored.run, stored.undelivered, True
                job.resent = stored.resent
                cluster.count_inputs(job, 1)
                if job.run:
                    running.append(job)
        return running

    def dag_actions(self) -> list[DagAction]:
        query = "SELECT body FROM orders ORDER BY serial"
        return [unpack(body, DagAction) for (body,) in self._db.execute(query)]

    def counters(self) -> list[tuple[Subject, str, float]]:
        rows = self._db.execute("SELECT kind, name, figure, value FROM counters")
        return [(Subject(kind, name), figure, value) for kind, name, figure, value in rows]

    def counted_subjects(self) -> list[tuple[Subject, int]]:
        """Each with the time at which it was last counted, the longest ago first."""
        query = "SELECT kind, name, max(time) FROM counters GROUP BY kind, name ORDER BY 3"
        return [(Subject(kind, name), time) for kind, name, time in self._db.execute(query)]

    def owner_of(self, cluster: int) -> str | None:
        row = self._db.execute("SELECT owner FROM clusters WHERE id = ?", (cluster,)).fetchone()
        return row[0] if row else None

    def owner_of_dag(self, cluster: int, journal: str | None = None) -> str | None:
        """None unless the queue or the history has this DAG, with this journal if one is given."""
        if cluster not in _INTEGERS or (owner := self.owner_of(cluster)) is None:
            return None
        found = self._cluster_ad(cluster).text("DAGManJournal")
        return owner if found and journal in (None, found) else None

    def manifest(self, name: str) -> list[File]:
        row = self._db.execute("SELECT files FROM manifests WHERE name = ?", (name,)).fetchone()
        return unpack(row[0], list[File]) if row else []

    def output_manifests(self) -> list[str]:
        query = "SELECT name FROM manifests WHERE name GLOB 'outputs/*'"
        return [name for (name,) in self._db.execute(query)]

    def input_sets(self) -> list[str]:
        query = f"SELECT name FROM manifests WHERE name GLOB '{INPUT_SET}*'"
        return [name for (name,) in self._db.execute(query)]

    def outputs_with(self, owner: str, digest: str) -> list[str]:
        """The names of an owner's manifests of outputs that list this content."""
        query = (
            "SELECT name FROM manifests WHERE name GLOB 'outputs/*' AND owner = ? "
            "AND instr(files, ?)"
        )
        return [name for (name,) in self._db.execute(query, (owner, digest.encode()))]

    def is_held(self, blob: str) -> bool:
        query = "SELECT 1 FROM blob_refs WHERE blob = ? LIMIT 1"
        return bool(self._db.execute(query, (blob,)).fetchone())

    def events(
        self, mailbox: Mailbox, limit: int, size: float = inf, skip: Sequence[int] = ()
    ) -> list[StoredEvent]:
        """The first events, and one more than fit in `size` bytes: it shows that others wait."""
        # In one statement, or a removal could come between an event and its files.
        query = (
            "SELECT serial, manifest, event, files FROM pending_events AS e "
            "LEFT JOIN manifests ON manifest != '' AND name = manifest "
            "WHERE e.owner = ? AND courier = ? "
            "AND serial NOT IN (SELECT value FROM json_each(?)) ORDER BY serial LIMIT ?"
        )
        events: list[StoredEvent] = []
        with closing(self._db.execute(query, (*mailbox, json.dumps(skip), limit))) as rows:
            for stored in map(StoredEvent._make, rows):
                events.append(stored)
                size -= len(stored.event) + len(stored.files or b"")
                if size < 0 and len(events) > 1:
                    break
        return events

    def all_events(self) -> Iterator[tuple[Mailbox, StoredEvent]]:
        """The oldest first. No cursor is open at a yield."""
        query = (
            "SELECT owner, courier, serial, manifest, event FROM pending_events WHERE serial > ? "
            f"ORDER BY serial LIMIT {_EVENT_PAGE}"
        )
        last = 0
        while rows := self._db.execute(query, (last,)).fetchall():
            for owner, courier, last, manifest, event in rows:
                yield Mailbox(owner, courier), StoredEvent(last, manifest, event)

    def last_event(self) -> int:
        row = self._db.execute(
            "SELECT seq FROM sqlite_sequence WHERE name = 'pending_events'"
        ).fetchone()
        return row[0] if row else 0

    def events_with_files(self, mailbox: Mailbox, cursor: int) -> list[tuple[int, str, bool]]:
        """Up to `cursor`: each one's serial, its manifest, and whether that still exists."""
        query = (
            "SELECT serial, manifest, EXISTS (SELECT 1 FROM manifests WHERE name = manifest) "
            "FROM pending_events WHERE owner = ? AND courier = ? AND serial <= ? "
            "AND +manifest != ''"
        )
        return self._db.execute(query, (*mailbox, min(cursor, _INTEGERS[-1]))).fetchall()

    def history(
        self, selection: Selection, asker: str, forwards: bool, least_cluster: int = 0
    ) -> Iterator[tuple[str, ClassAd] | None]:
        """The owner and ad of each job that the selection names, and None while it is looking.

        Jobs of clusters below `least_cluster` may be left out. No cursor is open at a yield.
        """
        for serials in self._history_pages(selection, asker, forwards, least_cluster):
            yield None
            if not serials:
                continue
            query = (
                "SELECT owner, cluster, ad FROM history WHERE serial IN "
                f"(SELECT value FROM json_each(?)) ORDER BY serial {'' if forwards else 'DESC'}"
            )
            rows = self._db.execute(query, (json.dumps(serials),)).fetchall()
            ads = [(owner, ad, self._cluster_ad(cluster)) for owner, cluster, ad in rows]
            for owner, ad, parent in ads:
                if owner == asker or not selection.mine:
                    yield owner, ClassAd(unpack(ad, Attrs), parent)

    def _history_pages(
        self, selection: Selection, asker: str, forwards: bool, least_cluster: int
    ) -> Iterator[list[int]]:
        owners = selection.owners or ([asker] if selection.mine and not selection.jobs else [])
        if selection.jobs or len(owners) > 1:
            found: set[int] = set()
            for page in self._named_serials(selection):
                found.update(page)
                yield []
            serials = sorted(found, reverse=not forwards)
            for start in range(0, len(serials), _PAGE):
                yield serials[start : start + _PAGE]
        else:
            yield from self._serials_in_order(owners, forwards, self._first_serial(least_cluster))

    def _first_serial(self, least_cluster: int) -> int:
        """Of the jobs of this cluster and all later ones. It reads only the index."""
        if not least_cluster:
            return 0
        query = "SELECT min(+serial) FROM history WHERE cluster >= ?"  # + rules out a table scan
        return self._db.execute(query, (min(least_cluster, 2**62),)).fetchone()[0] or 2**62

    def _serials_in_order(
        self, owners: list[str], forwards: bool, first: int = 0
    ) -> Iterator[list[int]]:
        """Of one owner's jobs or, given none, of all."""
        last, order = 2**62, "ASC" if forwards else "DESC"
        query = (
            "SELECT serial FROM history WHERE serial BETWEEN ? AND ? "
            f"{'AND owner = ?' * len(owners)} ORDER BY serial {order} LIMIT {_PAGE}"
        )
        while page := [serial for (serial,) in self._db.execute(query, (first, last, *owners))]:
            yield page
            first, last = (page[-1] + 1, last) if forwards else (first, page[-1] - 1)

    def _named_serials(self, selection: Selection) -> Iterator[list[int]]:
        for cluster, proc in set(selection.jobs):
            if cluster in _INTEGERS and proc in _INTEGERS:
                first, last = (0, 2**62) if proc == WHOLE_CLUSTER else (proc, proc)
                yield from self._serials_of(cluster, first, last)
        for owner in set(selection.owners):
            yield from self._serials_in_order([owner], True)

    def _serials_of(self, cluster: int, first: int, last: int) -> Iterator[list[int]]:
        query = (
            "SELECT proc, serial FROM history WHERE cluster = ? AND proc BETWEEN ? AND ? "
            f"ORDER BY proc LIMIT {_PAGE}"
        )
        while True:
            rows = self._db.execute(query, (cluster, first, last)).fetchall()
            yield [serial for _, serial in rows]
            if len(rows) < _PAGE:
                return
            first = rows[-1][0] + 1

    def excess_history(self, keep: int, limit: int) -> list[tuple[int, int]]:
        """The serial and cluster of some of the oldest jobs beyond the last `keep`."""
        query = (
            "SELECT serial, cluster FROM history "
            "WHERE serial <= (SELECT max(serial) FROM history) - ? ORDER BY serial LIMIT ?"
        )
        return self._db.execute(query, (keep, limit)).fetchall()

    def _read_cluster_ad(self, id: int) -> ClassAd:
        (ad,) = self._db.execute("SELECT ad FROM clusters WHERE id = ?", (id,)).fetchone()
        return _cluster_ad(ad)


def _cluster_ad(packed: bytes) -> ClassAd:
    return ClassAd(unpack(packed, Attrs), DEFAULTS)
