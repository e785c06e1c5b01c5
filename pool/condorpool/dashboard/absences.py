"""Running DAGs and local jobs whose submitter is away, which the page shows as disconnected."""

from collections.abc import Collection

from condorpool.client.pool import Pool
from condorpool.client.stories import DisconnectedJob
from condorpool.dashboard.rows import Row
from condorpool.job import JobId

NO_LEASE = 0.0
"""Such a job is never given up, or run elsewhere."""


def away_jobs(schedd: Pool, rows: Collection[Row]) -> dict[JobId, DisconnectedJob]:
    """Those of these jobs, which run on their submitters, whose submitter is away."""
    summaries = schedd.summaries(*{row.id[0] for row in rows}) if rows else []
    away = {cluster.id: cluster for cluster in summaries if cluster.away_since}
    return {
        row.id: DisconnectedJob(
            row.id, row.batch.owner, cluster.host, cluster.away_since, NO_LEASE, reruns=False
        )
        for row in rows
        if (cluster := away.get(row.id[0]))
    }
