"""`condor_q`'s usual view, with a line for each batch of jobs."""

from collections.abc import Iterator

from condorpool.cli.display.columns import as_date
from condorpool.cli.display.table import Heading, table
from condorpool.job import Status
from condorpool.views.batches import Batch

_STATES = {"RUN": Status.RUNNING, "IDLE": Status.IDLE, "HOLD": Status.HELD}


def batch_table(batches: list[Batch], whole: bool, cut: int | None) -> Iterator[str]:
    """Unless the clusters were summarized `whole`, it is not known how many jobs are done."""
    states = dict(_STATES)
    if batches and not any(batch.counts[Status.HELD] for batch in batches):
        del states["HOLD"]
    headings = [
        Heading("OWNER"),
        Heading("BATCH_NAME", -11),
        Heading("SUBMITTED", 11),
        *(Heading(title, 6) for title in ("DONE", *states, "TOTAL")),
        Heading("JOB_IDS"),
    ]

    def row(batch: Batch) -> list[str]:
        counts = batch.counts
        done = batch.done if whole or batch.is_dag else counts[Status.COMPLETED]
        figures = (done, *(counts[status] for status in states.values()), batch.total)
        return [
            batch.head.text("Owner"),
            batch.name,
            as_date(batch.head.integer("QDate")),
            *(str(figure or "_") for figure in figures),
            batch.job_ids,
        ]

    by_owner = sorted(batches, key=lambda batch: batch.head.text("Owner"))
    yield from table(headings, map(row, by_owner), cut)
    if failing := [batch for batch in by_owner if batch.failed]:
        yield "\n"
    for batch in failing:
        id = batch.clusters[0].id
        yield f"DAG {id} has {batch.failed} failed node(s); condor_why {id} says which.\n"
