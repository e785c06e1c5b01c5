"""Grouping clusters into batches: a DAG with its nodes, one batch name, or one cluster.

All is worked out from the schedd's summaries, and so costs nothing for each job.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.client.job_queue import ClusterSummary
from condorpool.job import Status, universe

_UNFINISHED = (Status.IDLE, Status.RUNNING, Status.HELD)


class Batch(NamedTuple):
    """The clusters that share one line of `condor_q`, or one progress bar."""

    head: ClassAd
    """What the summary says of the DAG, or else of the first cluster."""
    clusters: list[ClusterSummary]
    """In order of id."""

    @property
    def is_dag(self) -> bool:
        return is_dag(self.clusters[0])

    @property
    def name(self) -> str:
        kind = "DAG" if self.is_dag else "ID"
        return self.head.text("JobBatchName") or f"{kind}: {self.clusters[0].id}"

    @property
    def counts(self) -> Counter[int]:
        """Its jobs by status. A DAG's own job counts only if it is held."""
        counts = count_jobs(cluster for cluster in self.clusters if not is_dag(cluster))
        counts[Status.HELD] += count_jobs(filter(is_dag, self.clusters))[Status.HELD]
        return counts

    @property
    def away(self) -> int:
        """How many of the jobs that `counts` has as running have a submitter that is away."""
        return count_away(cluster for cluster in self.clusters if not is_dag(cluster))

    @property
    def total(self) -> int:
        if self.is_dag:
            return self.head.integer("DAG_NodesTotal")
        return sum(cluster.submitted for cluster in self.clusters)

    @property
    def done(self) -> int:
        """Of a plain batch, this is right only if its clusters were summarized whole."""
        if self.is_dag:
            return self.head.integer("DAG_NodesDone")
        return sum(map(count_ended, self.clusters))

    @property
    def failed(self) -> int:
        """How many nodes of a DAG have failed."""
        return self.head.integer("DAG_NodesFailed") if self.is_dag else 0

    @property
    def job_ids(self) -> str:
        listed = [cluster for cluster in self.clusters if not is_dag(cluster)] or self.clusters
        first, last = listed[0], listed[-1]
        if first is not last:
            return f"{first.id}.{first.first} ... {last.id}.{last.last}"
        return f"{first.id}.{first.first}" + (f"-{last.last}" if last.last > first.first else "")


def batches_of(clusters: Iterable[ClusterSummary]) -> list[Batch]:
    """In order of their first cluster."""
    batches: dict[tuple[str, str | int], Batch] = {}
    dags: dict[tuple[str, int], Batch] = {}
    for cluster in sorted(clusters, key=lambda cluster: cluster.id):
        ad = ClassAd(cluster.ad)
        owner, name = ad.text("Owner"), "" if is_dag(cluster) else ad.text("JobBatchName")
        batch = dags.get((owner, ad.integer("DAGManJobId"))) or batches.setdefault(
            (owner, name or cluster.id), Batch(ad, [])
        )
        batch.clusters.append(cluster)
        if is_dag(cluster):
            dags[owner, cluster.id] = batch
    return list(batches.values())


def nodes_of(dags: Iterable[int], clusters: Iterable[ClusterSummary]) -> list[int]:
    """The clusters that these DAGs, or DAGs within them, have submitted."""
    family, nodes = set(dags), []
    for cluster in sorted(clusters, key=lambda cluster: cluster.id):
        if cluster.id not in family and ClassAd(cluster.ad).integer("DAGManJobId") in family:
            family.add(cluster.id)
            nodes.append(cluster.id)
    return nodes


def dag_ending(dag: ClassAd) -> str:
    """How a DAG has ended; empty if it runs or has succeeded."""
    if dag.integer("JobStatus") == Status.REMOVED:
        return "the DAG was removed"
    return "the DAG has failed" if dag.integer("ExitCode") else ""


def count_jobs(clusters: Iterable[ClusterSummary]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for cluster in clusters:
        counts.update(cluster.counts)
    return counts


def count_ended(cluster: ClusterSummary) -> int:
    unfinished = sum(cluster.counts.get(status, 0) for status in _UNFINISHED)
    return cluster.submitted - cluster.deferred - unfinished


def count_away(clusters: Iterable[ClusterSummary]) -> int:
    """The local jobs and DAGs that were running when their submitters were last heard."""
    return sum(cluster.counts.get(Status.RUNNING, 0) for cluster in clusters if cluster.away_since)


def is_dag(cluster: ClusterSummary) -> bool:
    return universe.is_dag(ClassAd(cluster.ad))
