"""What to say of DAGs and local jobs whose submitter is away."""

import time
from collections.abc import Iterable

from condorpool.classad import ClassAd
from condorpool.client.job_queue import ClusterSummary, JobQueue
from condorpool.job import Status
from condorpool.job.detached import DETACHED
from condorpool.job.universe import is_dag, runs_on_submitter

MAX_NAMED = 5
_UNFINISHED: dict[int, str] = {
    Status.IDLE: "is idle",
    Status.RUNNING: "is disconnected",
    Status.REMOVED: "was removed",
}
_RETURN = "Wake it or, if it was restarted, run condor_q on it."


def absence_notes(clusters: Iterable[ClusterSummary]) -> list[str]:
    """A line for each machine that is away, and that some of these clusters depend on."""
    by_machine: dict[str, list[int]] = {}
    for cluster in clusters:
        if cluster.away_since and any(map(cluster.counts.get, _UNFINISHED)):
            by_machine.setdefault(_absence(cluster), []).append(cluster.id)
    return [
        f"Submitter away: {absence}. Its DAGs and local jobs may not be running: "
        + ", ".join(map(str, ids[:MAX_NAMED]))
        + (f" and {len(ids) - MAX_NAMED} more." if ids[MAX_NAMED:] else ".")
        for absence, ids in by_machine.items()
    ]


def explain_absence(pool: JobQueue, job: ClassAd) -> list[str]:
    """What becomes of a job whose machine is away. Nothing for any other."""
    status, cluster = job.integer("JobStatus"), job.integer("ClusterId")
    if status not in _UNFINISHED or not runs_on_submitter(job):
        return []
    away = [each for each in pool.summaries(cluster) if each.away_since]
    if not away:
        return []
    lines = [
        f"Job {cluster}.{job.integer('ProcId')} {_UNFINISHED[status]}, and its submitter is away.",
        f"It runs only on the machine that submitted it, and {_absence(away[0])}.",
    ]
    if status == Status.REMOVED:
        lines.append(f"If it still runs, it is stopped when that is back. {_RETURN}")
        lines.append(f"To drop it from the queue now: condor_rm -forcex {cluster}")
    elif is_dag(job):
        lines.append(f"The DAG submits no further nodes until that is back. {_RETURN}")
    elif status == Status.IDLE:
        lines.append(f"It does not start before that is back. {_RETURN}")
    else:
        lines.append(f"Whether it still runs, or has ended, shows when that is back. {_RETURN}")
    if DETACHED in job:
        lines.append("That is an access point: its owner's `kubectl condor shell` wakes it.")
    elif is_dag(job) and status != Status.REMOVED:
        lines.append("A DAG that is submitted with --detach runs in the cluster.")
    return lines


def _absence(cluster: ClusterSummary) -> str:
    since = time.strftime("%m/%d %H:%M", time.localtime(cluster.away_since))
    return f"{cluster.host or 'its machine'} has not been heard from since {since}"
