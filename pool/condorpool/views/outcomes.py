"""How a job, a batch or a DAG has fared, in plain lines for a terminal."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import get_args

from condorpool.classad import ClassAd
from condorpool.client.dags import DagGraph, DagNode
from condorpool.client.lookup import look_up
from condorpool.client.pool import Pool
from condorpool.client.selection import WHOLE_CLUSTER, Selection
from condorpool.job import JobId, Status
from condorpool.views import advice
from condorpool.views.batch_report import BatchId, BatchReport, JobState, batch_report, dag_of
from condorpool.views.batches import batches_of
from condorpool.views.failures import nodes_by_cause

MAX_SUBJECTS, MAX_CAUSES, MAX_EXAMPLES, MAX_ADVICE, MAX_SUBDAGS = 20, 10, 5, 5, 5


def outcomes(pool: Pool, selection: Selection) -> Iterator[list[str]]:
    """The lines about each job, cluster and DAG that is named; or else about failing DAGs."""
    if not selection.jobs:
        failing = (batch for batch in batches_of(pool.summaries(selection)) if batch.failed)
        dags = (dag_of(pool, batch.clusters[0].id) for batch in islice(failing, MAX_SUBJECTS))
        yield from (dag_lines(pool, dag) for dag in dags if dag)
    for job in selection.jobs[:MAX_SUBJECTS]:
        if lines := _lines_of(pool, job):
            yield lines


def named_batch_lines(pool: Pool, owner: str, name: str) -> list[str]:
    """Empty if there is no such batch."""
    report = batch_report(pool, BatchId(pool.schedd, owner, name))
    return batch_lines(f"Batch {name}", report) if report.jobs else []


def batch_lines(title: str, report: BatchReport) -> list[str]:
    counts = report.counts
    parts = [f"{counts[state]:,} {state}" for state in get_args(JobState) if counts[state]]
    parts += [f"{report.deferred:,} not yet queued"] * bool(report.deferred)
    parts += [f"{report.forgotten:,} no longer in the history"] * bool(report.forgotten)
    total = len(report.jobs) + report.deferred + report.forgotten
    lines = [f"{title}: {total:,} job(s); {', '.join(parts)}."]
    for cause, jobs in report.failures[:MAX_CAUSES]:
        ids = _some([f"{cluster}.{proc}" for cluster, proc in jobs[:MAX_EXAMPLES]], len(jobs))
        lines.append(f"{len(jobs):,} {cause} [{ids}]")
    if others := report.failures[MAX_CAUSES:]:
        lines.append(f"{sum(len(each.jobs) for each in others):,} for {len(others)} other cause(s)")
    return [*lines, *map(str, report.advice[:MAX_ADVICE])]


def dag_lines(pool: Pool, dag: ClassAd) -> list[str]:
    """Its state, and its failed nodes with their reasons, also within its sub-DAGs."""
    graph = pool.dag_graph(dag.integer("ClusterId"), only_failed=True)
    lines = [_dag_title(dag)]
    if graph is None:
        if dag.integer("DAG_NodesFailed") or dag.integer("ExitCode"):
            lines.append("The schedd has no record of its nodes: see its dagman.out.")
        return lines
    header = graph.header
    if header.rescued_from:
        lines.append(f"It started from the rescue file {header.rescued_from}.")
    if header.aborted_by:
        lines.append(f"Node {header.aborted_by} aborted it, by ABORT-DAG-ON.")
    lines += _failed_nodes(pool, graph, "", iter(range(MAX_SUBDAGS)))
    has_ended = dag.integer("JobStatus") in (Status.COMPLETED, Status.REMOVED)
    if has_ended and header.exit_code is None:
        when = time.strftime("%m/%d %H:%M:%S", time.localtime(header.updated))
        lines.append(f"Its runner last reported at {when}; its dagman.out may say more.")
    if header.rescue_file:
        lines.append(f"Submit it again to run what is left, from {header.rescue_file}.")
    return lines


def failed_node_lines(pool: Pool, cluster: int) -> list[str]:
    graph = pool.dag_graph(cluster, only_failed=True)
    return list(_failed_nodes(pool, graph, "", iter(range(MAX_SUBDAGS)))) if graph else []


def _lines_of(pool: Pool, job: JobId) -> list[str]:
    cluster, proc = job
    if proc <= 0 and (dag := dag_of(pool, cluster)):
        report = batch_report(pool, BatchId(pool.schedd, dag.text("Owner"), cluster=cluster))
        jobs = batch_lines("Its nodes' tries", report) if report.jobs else []
        return [*dag_lines(pool, dag), *jobs]
    if proc != WHOLE_CLUSTER:
        found = advice.advice_for(look_up(pool, [job], advice.ATTRIBUTES).values())
        return [f"The requests of job {cluster}.{proc}:", *map(str, found)] if found else []
    for query in (pool.jobs, pool.history):
        for ad in list(query(cluster, attributes="Owner", limit=1)):
            report = batch_report(pool, BatchId(pool.schedd, ad.text("Owner"), cluster=cluster))
            is_news = len(report.jobs) > 1 or report.advice or report.forgotten
            return batch_lines(f"Cluster {cluster}", report) if is_news else []
    return []


def _dag_title(dag: ClassAd) -> str:
    """A removed DAG's ad can no longer be edited, and so its counts are old."""
    subject = f"DAG {dag.integer('ClusterId')} ({dag.text('JobBatchName')})"
    status, code = dag.integer("JobStatus"), dag.integer("ExitCode")
    if status == Status.REMOVED:
        return f"{subject} was removed."
    state = "is held" if status == Status.HELD else "has not ended"
    if status == Status.COMPLETED:
        state = f"has failed, with exit code {code}" if code else "has succeeded"
    counts = {
        "failed": dag.integer("DAG_NodesFailed"),
        "cannot run": dag.integer("DAG_NodesFutile"),
    }
    rest = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
    done, total = dag.integer("DAG_NodesDone"), dag.integer("DAG_NodesTotal")
    return f"{subject} {state}: {done:,} of {total:,} node(s) done{rest}."


def _failed_nodes(pool: Pool, graph: DagGraph, prefix: str, turns: Iterator[int]) -> Iterator[str]:
    """Each sub-DAG that is looked into takes one of `turns`."""
    groups = nodes_by_cause(graph.nodes)
    for cause, nodes in groups[:MAX_CAUSES]:
        names = _some([prefix + _label(node) for node in nodes[:MAX_EXAMPLES]], len(nodes))
        yield f"Node{'s' * (len(nodes) > 1)} {names}: {cause}"
        subdags = (node for node in nodes if node.kind == "subdag" and node.clusters)
        for node, _ in zip(subdags, turns, strict=False):
            if inner := pool.dag_graph(node.clusters[-1], only_failed=True):
                yield from _failed_nodes(pool, inner, f"{prefix}{node.name}/", turns)
    if others := groups[MAX_CAUSES:]:
        count = sum(len(each.nodes) for each in others)
        yield f"{count:,} more node(s) failed, for {len(others)} other cause(s)."


def _label(node: DagNode) -> str:
    jobs = [f"job {each.job[0]}.{each.job[1]}" for each in node.failures if each.job]
    notes = jobs + [f"{node.retry + 1} tries"] * bool(node.retry)
    return f"{node.name} ({', '.join(notes)})" if notes else node.name


def _some(examples: list[str], total: int) -> str:
    more = total - len(examples)
    return ", ".join(examples) + f" and {more:,} more" * bool(more)
