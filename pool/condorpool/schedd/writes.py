"""Changes as SQL. A batch's rows are made at one instant, so it can be written at leisure."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from condorpool.schedd.spool import blob_name
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.jobs import JobState
from condorpool.schedd.state.journal import Changes, Letter, Parcel
from condorpool.wire.codec import pack

_ADD_LETTER = "INSERT INTO letters (owner, courier, parcel, event) VALUES (?, ?, ?, ?)"
_PARCELS_AT_ONCE = 100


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
            [
                (int(job.status), pack(JobState(job.run, job.undelivered)), job.packed(), *job.id)
                for job in saved
            ],
        ),
        Write("DELETE FROM jobs WHERE cluster = ? AND proc = ?", [job.id for job in retired]),
        Write(
            "INSERT INTO history (cluster, proc, owner, ad) VALUES (?, ?, ?, ?)",
            [(*job.id, job.cluster.owner, job.packed()) for job in retired],
        ),
        Write("UPDATE clusters SET open = 0 WHERE id = ?", [(c.id,) for c in changes.closed]),
        Write(
            "DELETE FROM letters WHERE owner = ? AND courier = ? AND serial <= ?",
            [(*mailbox, cursor) for mailbox, cursor in changes.acknowledged],
        ),
        Write("INSERT INTO orders (body) VALUES (?)", [(pack(order),) for order in changes.orders]),
        Write(
            "DELETE FROM orders WHERE serial = (SELECT min(serial) FROM orders)",
            [()] * changes.obeyed,
        ),
        Write(_ADD_LETTER, list(_letter_rows(changes.letters))),
        Write("DELETE FROM parcels WHERE name = ?", [(name,) for name in changes.parcels]),
        Write("DELETE FROM holds WHERE parcel = ?", [(name,) for name in changes.parcels]),
        *_parcel_writes(changes.parcels.items()),
    ]
    return [write for write in writes if write.rows]


def admission_writes(admission: Admission) -> Iterator[Write]:
    """Nothing else knows these jobs yet, so their rows can be made as they are written."""
    for cluster in admission.clusters.values():
        yield Write("DELETE FROM reservations WHERE cluster = ?", [(cluster.id,)])
        yield Write(
            "INSERT INTO clusters VALUES (?, ?, 1, ?, ?)",
            [(cluster.id, cluster.owner, pack(cluster.state), pack(cluster.ad.own()))],
        )
        yield Write(
            "INSERT INTO jobs VALUES (?, ?, ?, NULL, ?)",
            (
                (job.cluster.id, job.proc, int(job.status), job.packed())
                for job in cluster.jobs.values()
            ),
        )
        parcels = iter(admission.parcels[cluster.id].items())
        while some := list(islice(parcels, _PARCELS_AT_ONCE)):
            yield from _parcel_writes(some)
    yield Write(_ADD_LETTER, _letter_rows(admission.letters()))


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


def _letter_rows(letters: Iterable[Letter]) -> Iterator[tuple[object, ...]]:
    return ((*letter.mailbox, letter.parcel, pack(letter.event)) for letter in letters)


def _parcel_writes(parcels: Iterable[tuple[str, Parcel | None]]) -> list[Write]:
    kept = [(name, parcel) for name, parcel in parcels if parcel and parcel.files]
    holds = [
        (name, blob_name(parcel.owner, file.digest))
        for name, parcel in kept
        for file in parcel.files
        if file.digest
    ]
    return [
        Write("INSERT INTO parcels VALUES (?, ?)", [(name, pack(p.files)) for name, p in kept]),
        Write("INSERT OR IGNORE INTO holds VALUES (?, ?)", holds),
    ]
