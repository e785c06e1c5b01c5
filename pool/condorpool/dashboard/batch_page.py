"""The page of one batch or DAG: its progress, its failures by cause, and advice on its requests."""

from heapq import nsmallest
from operator import attrgetter

from msgspec import Struct

from condorpool.dashboard.index import Batch
from condorpool.dashboard.lists import Progress, progress_of
from condorpool.dashboard.rows import Row, State, id_text
from condorpool.dashboard.schedds import Coverage, Schedd
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.wire.errors import Unreachable

MAX_CAUSES, MAX_EXAMPLES = 200, 5


class Failures(Struct):
    """The jobs that have failed for one cause."""

    cause: str
    state: State
    reason: str
    """That of the first."""
    count: int
    examples: list[str]
    hosts: list[str]
    """The workers that they ran on, if those are few."""
    host_count: int


class BatchPage(Struct):
    """All that the page shows, but for the job list and a DAG's graph."""

    progress: Progress
    unlisted: int
    parent: str
    """The own job of the DAG that this is a sub-DAG of."""
    failures: list[Failures]
    cause_count: int
    advice: list[tuple[str, str]]
    """Each with its verdict."""
    sources: list[Coverage]


def batch_of(schedd: Schedd, job: JobId) -> Batch:
    """The batch that has this job. For a DAG's own job, that DAG."""
    coverage, index = schedd.coverage(), schedd.index
    if (row := index.find(job)) and (batch := index.batch(row.batch)):
        return batch
    if coverage.is_silent:
        raise Unreachable(f"{schedd.name} does not answer")
    if not coverage.is_current:
        raise Unreachable(coverage.error or f"the jobs of {schedd.name} are being read")
    history = f"the last {coverage.only_last:,} jobs of " if coverage.only_last else ""
    raise Error(f"job {id_text(job)} is not in the queue or {history}the history of {schedd.name}")


def batch_page(schedd: Schedd, job: JobId) -> BatchPage:
    coverage, batch = schedd.coverage(), batch_of(schedd, job)
    by_cause: dict[str, list[Row]] = {}
    for row in batch.rows:
        if row.cause:
            by_cause.setdefault(row.cause, []).append(row)
    commonest = sorted(by_cause.values(), key=len, reverse=True)[:MAX_CAUSES]
    parent = batch.dag.within if batch.dag else None
    return BatchPage(
        progress_of(batch),
        batch.unlisted,
        id_text((parent.cluster, 0)) if parent else "",
        list(map(_failures, commonest)),
        len(by_cause),
        [(advice.verdict, str(advice)) for advice in schedd.index.advice(batch.id)],
        [coverage],
    )


def _failures(rows: list[Row]) -> Failures:
    examples = nsmallest(MAX_EXAMPLES, rows, key=attrgetter("id"))
    first, hosts = examples[0], sorted({row.host for row in rows if row.host})
    ids = [id_text(row.id) for row in examples]
    few = hosts if len(hosts) <= MAX_EXAMPLES else []
    return Failures(first.cause, first.state, first.note, len(rows), ids, few, len(hosts))
