"""The lists of jobs and of batches, a page at a time, from the indexes alone."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from condorpool.client.stories import DisconnectedJob
from condorpool.dashboard.index import Batch
from condorpool.dashboard.rows import Row, State, clipped, id_text, title_of
from condorpool.dashboard.schedds import Coverage, Schedd
from condorpool.dashboard.search import search

PAGE = 50
_BY_URGENCY: tuple[State, ...] = ("disconnected", "running", "idle", "held", "failed", "removed")

T = TypeVar("T")


class Page(Struct, Generic[T]):
    """Part of a list."""

    items: list[T]
    count: int
    first: int
    """How many come before these."""
    page: int
    pages: int
    sources: list[Coverage]
    counts: dict[str, int] = {}
    """Of jobs, by state."""


class Job(Struct):
    """A line of the job list."""

    schedd: str
    id: str
    queued: bool
    state: State
    owner: str
    accounting: str
    batch: str
    node: str
    submitted: int
    command: str
    host: str
    note: str
    disconnected: DisconnectedJob | None


class Progress(Struct):
    """How far a batch or a DAG has come. Of a DAG, `total`, `done` and `failed` count nodes."""

    schedd: str
    job: str
    """One of its jobs, or a DAG's own, by which an address names it."""
    name: str
    owner: str
    is_dag: bool
    queued: bool
    state: State
    submitted: int
    total: int
    done: int
    failed: int
    counts: dict[str, int]
    """Its jobs by state."""


def job_list(
    rows: list[Row], sources: list[Coverage], query: str, state: str, page: int
) -> Page[Job]:
    found = search(rows, query, state)
    first, page, pages = _place(len(found.rows), page, PAGE)
    jobs = list(map(_job, found.rows[first : first + PAGE]))
    return Page(jobs, len(found.rows), first, page, pages, sources, found.counts)


def batch_list(
    schedds: Sequence[Schedd], query: str, page: int, size: int = PAGE
) -> Page[Progress]:
    """Those that run first, and then the newest."""
    sources, indexes = coverage_of(schedds), {each.name: each.index for each in schedds}
    found = [batch for index in indexes.values() for batch in index.batches()]
    for word in query.casefold().split():
        found = [
            each for each in found if word in f"{each[0].owner} {title_of(each[1])}".casefold()
        ]
    found.sort(key=lambda each: (not each[2], each[1].order))
    first, page, pages = _place(len(found), page, size)
    batches = (indexes[id.schedd].batch(id) for id, _, _ in found[first : first + size])
    listed = [progress_of(batch) for batch in batches if batch]
    for progress in listed:
        progress.name = clipped(progress.name)
    return Page(listed, len(found), first, page, pages, sources)


def coverage_of(schedds: Iterable[Schedd]) -> list[Coverage]:
    """Take it before reading an index, which may become whole meanwhile."""
    return [schedd.coverage() for schedd in schedds]


def progress_of(batch: Batch) -> Progress:
    first, dag, counts = batch.first, batch.dag, batch.states
    total, done, failed = len(batch.rows) + batch.unlisted, counts["completed"], counts["failed"]
    state: State = next((state for state in _BY_URGENCY if counts[state]), "completed")
    if dag and dag.nodes:
        (total, done, failed), state = dag.nodes, dag.state
    return Progress(
        batch.id.schedd,
        id_text(first.id),
        title_of(first),
        batch.id.owner,
        bool(dag),
        dag.queued if dag else batch.queued > 0,
        state,
        first.submitted,
        total,
        done,
        failed,
        counts,
    )


def _place(count: int, page: int, size: int) -> tuple[int, int, int]:
    """The first item of a page, the page, and the last page, which stands for any later one."""
    pages = max(1, -(-count // size))
    page = min(max(page, 1), pages)
    return (page - 1) * size, page, pages


def _job(row: Row) -> Job:
    return Job(
        row.batch.schedd,
        id_text(row.id),
        row.queued,
        row.state,
        row.batch.owner,
        row.accounting,
        clipped(title_of(row)),
        row.node,
        row.submitted,
        row.command,
        row.host,
        row.note,
        row.disconnected,
    )
