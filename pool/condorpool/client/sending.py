"""Handing jobs and their inputs to a schedd: all of them, exactly once, or none.

Cluster ids are reserved first, and the schedd ignores an id that it has queued before. So when a
connection is lost, with or without the jobs queued, everything is simply sent again.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from condorpool.classad import ClassAd, Stored
from condorpool.client.agent_state import submitted
from condorpool.client.agent_state.destinations import destinations
from condorpool.client.agent_state.state_dir import StateDir, touch
from condorpool.client.credentials import Credentials
from condorpool.client.hashing import InputChanged
from condorpool.client.inputs import Inputs
from condorpool.client.links import Links
from condorpool.client.profile import DIAL_TIMEOUT
from condorpool.errors import Error
from condorpool.job.in_place import IN_PLACE_ATTRIBUTES, runs_in_place
from condorpool.job.results import LOG_ATTRIBUTES, needs_courier
from condorpool.wire import codec
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.files import CHUNK, MissingBlobs, WriteBlob, chunk_size
from condorpool.wire.messages.queue import NewCluster, ReserveClusters, Stage, Submit
from condorpool.wire.packs import PACKS_VERSION, Part

if TYPE_CHECKING:
    from condorpool.submit import Cluster

TIMEOUT = 120.0
"""For how long after losing the schedd a submission is repeated."""
SYNC_TIMEOUT = 600.0
"""The last chunk of a blob is answered only once all of it is on disk."""
PART_JOBS, PART_BYTES, PART_DIGESTS = 5000, 4 << 20, 10_000
MAX_RELAYED = 1 << 20
"""Bytes of blobs. More are not sent through the agent, which would have to copy them."""

LOCAL_JOBS_VERSION = 2
"""The version of the protocol that added local jobs, and those that start at a set time."""

Progress = Callable[[int, int], None]
"""A callback that is told how many bytes have been uploaded, and of how many."""

T = TypeVar("T")

_OUTPUTS = frozenset({"out", "err", "transferoutput"})
_RESULTS = _OUTPUTS.union(map(str.lower, (*LOG_ATTRIBUTES, *IN_PLACE_ATTRIBUTES)))


def reserve(links: Links, schedd: str, count: int = 1) -> int:
    """The first of `count` cluster ids in a row."""
    started = time.monotonic()
    try:
        return links.call(schedd, ReserveClusters(count))
    except Unreachable:  # a schedd that died just now gets time to come back; a silent one had it
        if time.monotonic() - started > DIAL_TIMEOUT * 0.75:
            raise
    return links.call(schedd, ReserveClusters(count))


def send(
    links: Links,
    schedd: str,
    clusters: list[Cluster],
    progress: Progress | None = None,
    through: StateDir | None = None,
    environ: Mapping[str, str] = os.environ,
) -> list[str]:
    """Queue the clusters in one commit, and see to it that a courier brings their results.

    Gives the schedd's warnings.
    A DAG's runner submits `through` the state directory of the agent that started it, and with the
    `environ` of the DAG's submitter.
    """
    if not clusters:
        return []
    local = submitted.local_among(clusters)
    credentials = Credentials(clusters)
    clusters = credentials.clusters

    @cache
    def contents(compact: bool) -> tuple[dict[str, list[Part]], list[list[NewCluster]]]:
        inputs = Inputs(compact)
        listed = [inputs.add_to(NewCluster(each.id, each.procs, each.ad)) for each in clusters]
        return inputs.blobs, _messages(listed)

    is_small = _is_small(*contents(True))  # an input that cannot be read must leave no log behind
    needed = bool(credentials) or any(map(_needs_courier, clusters))
    state_dir = (through or StateDir(links.profile, schedd)) if needed else None
    directories = destinations(clusters) if needed else []
    mailbox = state_dir.mailbox() if state_dir else ""
    for log in logs_of(clusters):
        _create_log(log)

    def attempt() -> list[str]:
        with links.borrow(schedd, from_agent=is_small) as connection:
            if connection.version < LOCAL_JOBS_VERSION:
                _require_plain_jobs(clusters, local)
            blobs, (*staged, last) = contents(connection.version >= PACKS_VERSION)
            upload(connection, blobs, progress)
            for _ in connection.pipeline(credentials.requests(mailbox)):
                pass
            for _ in connection.pipeline(map(Stage, staged)):
                pass
            with state_dir.submitting(clusters[0].id, directories) if state_dir else nullcontext():
                if state_dir:
                    submitted.keep(state_dir, local, environ)
                    credentials.note_in(state_dir)
                request = Submit(last, mailbox, os.uname().nodename, wants_warnings=True)
                return connection.call(request) or []

    try:
        return persevere(attempt)
    except Unreachable as error:
        raise Unreachable(
            f"{error}. Once it is back, `condor_q {clusters[0].id}` and condor_history will show "
            "whether the jobs were queued"
        ) from error
    except OSError as error:
        raise Error(f"cannot submit: {error}") from error


def _is_small(blobs: dict[str, list[Part]], messages: list[list[NewCluster]]) -> bool:
    size = sum(part.size for parts in blobs.values() for part in parts)
    return len(messages) == 1 and size <= MAX_RELAYED


def _require_plain_jobs(clusters: list[Cluster], local: list[Cluster]) -> None:
    """An older schedd would run them on a worker, and at once."""
    from condorpool.job.deferral import has_deferral

    ads = (ClassAd(ad) for cluster in clusters for ad in (cluster.ad, *cluster.procs))
    if local or any(map(has_deferral, ads)):
        raise Error("this schedd is too old for local jobs, and for jobs that start at a set time")


def logs_of(clusters: list[Cluster]) -> Counter[str]:
    """The user logs that these jobs name, and how many jobs name each."""
    logs: Counter[Stored] = Counter()
    for cluster in clusters:
        common = cluster.ad.get("UserLog")
        logs.update([proc.get("UserLog", common) for proc in cluster.procs])
    return Counter({str(log): jobs for log, jobs in logs.items() if log and log != os.devnull})


def _create_log(path: str) -> None:
    """Programs open the log as soon as condor_submit has returned."""
    try:
        touch(path)
    except OSError as error:
        raise Error(f"cannot write the log {path}: {error.strerror}") from error


def persevere(attempt: Callable[[], T]) -> T:
    """Repeat an attempt for as long as the schedd may be on its way back."""
    deadline = None
    while True:
        try:
            return attempt()
        except Unreachable:
            deadline = deadline or time.monotonic() + TIMEOUT
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _needs_courier(cluster: Cluster) -> bool:
    ad = ClassAd(cluster.ad)
    if needs_courier(ad):
        return True
    varying = _RESULTS.intersection(map(str.lower, set[str]().union(*cluster.procs)))
    return bool(varying - _OUTPUTS if runs_in_place(ad) else varying)


def _messages(clusters: list[NewCluster]) -> list[list[NewCluster]]:
    """The clusters, cut and grouped so that no message is too large."""
    messages: list[list[NewCluster]] = [[]]
    jobs = size = 0
    for cluster in clusters:
        first_users = {
            number: proc
            for proc, number in reversed(cluster.proc_sets.items())
            if number in cluster.input_sets
        }
        for start in range(0, len(cluster.procs), PART_JOBS):
            stop = min(start + PART_JOBS, len(cluster.procs))
            for part, part_size in _parts(cluster, first_users, start, stop):
                jobs, size = jobs + len(part.procs), size + part_size
                if messages[-1] and (start or jobs > PART_JOBS or size > PART_BYTES):
                    messages.append([])
                    jobs, size = len(part.procs), part_size
                messages[-1].append(part)
    return messages


def _parts(
    cluster: NewCluster, first_users: dict[int, int], start: int, stop: int
) -> Iterator[tuple[NewCluster, int]]:
    """`first_users` has the first job that gets each of its `input_sets`."""
    part = NewCluster(cluster.id, cluster.procs[start:stop])
    if own := cluster.proc_inputs:
        part.proc_inputs = {proc: own[proc] for proc in range(start, stop) if proc in own}
    if cluster.proc_sets:
        part.proc_sets = {proc: cluster.proc_sets[proc] for proc in range(start, stop)}
        new = (number for proc, number in part.proc_sets.items() if first_users.get(number) == proc)
        part.input_sets = {number: cluster.input_sets[number] for number in new}
    if start == 0:
        part.ad, part.inputs = cluster.ad, cluster.inputs
    try:
        size = len(codec.pack(part))
    except UnicodeEncodeError as error:
        raise Error(f"a job holds text that is not UTF-8: {error.object[:200]!r}") from error
    if size <= PART_BYTES or stop - start == 1:
        yield part, size
    else:
        yield from _parts(cluster, first_users, start, (start + stop) // 2)
        yield from _parts(cluster, first_users, (start + stop) // 2, stop)


def upload(
    connection: BlockingConnection,
    blobs: dict[str, list[Part]],
    progress: Progress | None = None,
) -> None:
    """Send the blobs that the spool lacks, given the files that make up each."""
    sizes = {digest: sum(part.size for part in parts) for digest, parts in blobs.items()}
    digests = list(blobs)
    missing = []
    for start in range(0, len(digests), PART_DIGESTS):
        part = digests[start : start + PART_DIGESTS]
        missing += connection.call(MissingBlobs(part, sizes=[sizes[each] for each in part]))
    total = sum(sizes[digest] for digest in missing)

    def chunks() -> Iterator[WriteBlob]:
        done = 0
        for digest in missing:
            parts = blobs[digest]
            step = chunk_size(sizes[digest], connection.version)
            of_blob = (
                _pack_chunks(digest, parts) if parts[1:] else _chunks(digest, *parts[0][:2], step)
            )
            for chunk in of_blob:
                yield chunk
                done += len(chunk.data)
                if progress:
                    progress(done, total)

    for _ in connection.pipeline(chunks(), SYNC_TIMEOUT):
        pass


def _pack_chunks(digest: str, parts: list[Part]) -> Iterator[WriteBlob]:
    pieces = []
    for path, size, _ in parts:
        with open(path, "rb", buffering=0) as file:
            pieces.append(file.read(size + 1))
        if len(pieces[-1]) != size:
            raise InputChanged(path)
    pack = b"".join(pieces)
    for offset in range(0, len(pack), CHUNK):
        yield WriteBlob(digest, len(pack), offset, pack[offset : offset + CHUNK])


def _chunks(digest: str, path: str, size: int, step: int = CHUNK) -> Iterator[WriteBlob]:
    with open(path, "rb") as file:
        for offset in range(0, size, step):
            data = file.read(step)
            if os.fstat(file.fileno()).st_size != size or len(data) != min(step, size - offset):
                raise InputChanged(path)
            yield WriteBlob(digest, size, offset, data)
