"""`condor_q`'s usual view, with a line for each batch of jobs."""

from collections.abc import Iterator

from condorpool.cli.display.columns import as_date
from condorpool.cli.display.table import Heading, table
from condorpool.job import Status
from condorpool.views.batches import Batch


def batch_table(batches: list[Batch], whole: bool, cut: int | None) -> Iterator[str]:
    """Unless the clusters were summarized `whole`, it is not known how many jobs are done."""
    states = ["RUN", "IDLE"]
    if not batches or any(batch.counts[Status.HELD] for batch in batches):
        states.append("HOLD")
    if any(batch.away for batch in batches):
        states.append("AWAY")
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
        by_state = {
            "RUN": counts[Status.RUNNING] - batch.away,
            "IDLE": counts[Status.IDLE],
            "HOLD": counts[Status.HELD],
            "AWAY": batch.away,
        }
        figures = (done, *(by_state[state] for state in states), batch.total)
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
