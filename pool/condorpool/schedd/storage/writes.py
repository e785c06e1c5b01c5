"""Changes as SQL. A batch's rows are made at one instant, so it can be written at leisure."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.jobs import Job, JobState
from condorpool.schedd.state.journal import Changes, Manifest, PendingEvent, StoryEntry
from condorpool.schedd.state.space import on_disk
from condorpool.schedd.storage.spool import blob_name
from condorpool.wire.codec import pack
from condorpool.wire.messages.files import blobs_of

_ADD_EVENT = "INSERT INTO pending_events (owner, courier, manifest, event) VALUES (?, ?, ?, ?)"
_ADD_STORY_ENTRY = "INSERT INTO story_entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
_MANIFESTS_AT_ONCE = 100
_STORY_ROW_OVERHEAD = 80


class Write(NamedTuple):
    sql: str
    rows: Iterable[tuple[object, ...]]


def change_writes(changes: Changes) -> list[Write]:
    saved, retired = changes.saved, changes.retired
    writes = [
        Write("INSERT INTO reservations VALUES (?, ?)", changes.reserved),
        Write(
            "UPDATE meta SET value = ? WHERE key = 'next_cluster'",
            [(id + 1,) for id, _ in changes.reserved[-1:]],
        ),
        Write(
            "UPDATE jobs SET status = ?, state = ?, ad = ? WHERE cluster = ? AND proc = ?",
            [(int(job.status), _state(job), job.packed(), *job.id) for job in saved],
        ),
        Write("DELETE FROM jobs WHERE cluster = ? AND proc = ?", [job.id for job in retired]),
        Write(
            "INSERT INTO history (cluster, proc, owner, ad) VALUES (?, ?, ?, ?)",
            [(*job.id, job.cluster.owner, job.packed()) for job in retired],
        ),
        Write("UPDATE clusters SET open = 0 WHERE id = ?", [(c.id,) for c in changes.closed]),
        Write(
            "DELETE FROM pending_events WHERE owner = ? AND courier = ? AND serial <= ? "
            "AND serial NOT IN (SELECT value FROM json_each(?))",
            [(*box, cursor, json.dumps(skip)) for box, cursor, skip in changes.acknowledged],
        ),
        Write(
            "INSERT INTO orders (body) VALUES (?)",
            [(pack(order),) for order in changes.dag_actions],
        ),
        Write(
            "DELETE FROM orders WHERE serial = (SELECT min(serial) FROM orders)",
            [()] * changes.dag_actions_applied,
        ),
        Write(
            "DELETE FROM pending_events WHERE manifest = ? AND manifest != ''",
            [(name,) for name in changes.withdrawn],
        ),
        Write(_ADD_EVENT, list(_event_rows(changes.standing_events()))),
        Write(_ADD_STORY_ENTRY, list(map(_story_row, changes.stories))),
        Write("DELETE FROM counters WHERE kind = ? AND name = ?", changes.uncounted),
        Write(
            "INSERT INTO counters VALUES (?, ?, ?, ?4, ?5) "
            "ON CONFLICT (kind, name, figure) DO UPDATE SET value = value + ?4, time = ?5",
            [(*whose, name, n, changes.counted_at) for (whose, name), n in changes.counted.items()],
        ),
        Write("DELETE FROM manifests WHERE name = ?", [(name,) for name in changes.manifests]),
        Write("DELETE FROM blob_refs WHERE manifest = ?", [(name,) for name in changes.manifests]),
        *_manifest_writes(changes.manifests.items()),
    ]
    return [write for write in writes if write.rows]


def admission_writes(admission: Admission) -> Iterator[Write]:
    """Nothing else knows these jobs yet, so their rows can be made as they are written."""
    for cluster in admission.clusters.values():
        size = admission.ad_sizes[cluster.id]
        yield Write("DELETE FROM reservations WHERE cluster = ?", [(cluster.id,)])
        yield Write(
            "INSERT INTO clusters VALUES (?, ?, 1, ?, ?, ?)",
            [(cluster.id, cluster.owner, pack(cluster.state), pack(cluster.ad.own()), size)],
        )
        yield Write(
            "INSERT INTO jobs VALUES (?, ?, ?, ?, ?)",
            (
                (cluster.id, job.proc, int(job.status), job.resent and _state(job), job.packed())
                for job in cluster.jobs.values()
            ),
        )
        manifests = iter(admission.manifests[cluster.id].items())
        while some := list(islice(manifests, _MANIFESTS_AT_ONCE)):
            yield from _manifest_writes(some)
    yield Write(_ADD_EVENT, _event_rows(admission.events()))


def trim_writes(excess: list[tuple[int, int]]) -> list[Write]:
    """Drop the oldest history, given as serials and clusters, and the clusters that it kept."""
    return [
        Write("DELETE FROM history WHERE serial <= ?", [(excess[-1][0],)]),
        Write(
            "DELETE FROM clusters WHERE id = ? AND NOT open "
            "AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = id)",
            {(cluster,) for _, cluster in excess},
        ),
    ]


def _state(job: Job) -> bytes:
    return pack(JobState(job.run, job.undelivered, job.resent))


def _story_row(entry: StoryEntry) -> tuple[object, ...]:
    packed = pack((entry.event, entry.attempt))
    size = _STORY_ROW_OVERHEAD + len(packed) + len(entry.stderr or b"")
    return *entry.job, entry.owner, float(entry.event.time), size, packed, entry.stderr


def _event_rows(events: Iterable[PendingEvent]) -> Iterator[tuple[object, ...]]:
    return ((*mailbox, manifest, pack(event)) for mailbox, event, manifest in events)


def _manifest_writes(manifests: Iterable[tuple[str, Manifest | None]]) -> list[Write]:
    kept = [(name, *manifest) for name, manifest in manifests if manifest and manifest.files]
    rows = [(name, owner, kind.value, pack(files)) for name, owner, kind, files in kept]
    refs = [
        (name, blob_name(owner, digest), owner, kind.value, on_disk(size))
        for name, owner, kind, files in kept
        for digest, size in blobs_of(files)
    ]
    return [
        Write("INSERT OR IGNORE INTO manifests VALUES (?, ?, ?, ?)", rows),
        Write("INSERT OR IGNORE INTO blob_refs VALUES (?, ?, ?, ?, ?)", refs),
    ]
