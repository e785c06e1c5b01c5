"""`python -m condorpool.dag SCHEDD CLUSTER TICKET`, as a courier runs it.

The courier starts it again and again, until it has deleted the file TICKET.
"""

import os
import sys
import time
from contextlib import suppress
from itertools import chain

from condorpool.client.pool import Pool, connect
from condorpool.client.profile import NoPool
from condorpool.dag.graph import DagError
from condorpool.dag.journal import Journal
from condorpool.dag.runner import Runner, end_job
from condorpool.errors import Error
from condorpool.job import Status

REST = 3.0
"""Seconds after a failure, so that one which lasts does not cost a process each second."""


def main(schedd: str, cluster: int, ticket: str) -> None:
    try:
        with connect(schedd=schedd) as pool:
            _run(pool, cluster)
        os.unlink(ticket)
    except NoPool:
        pass
    except (Error, OSError) as error:
        print(f"DAG {cluster} will be resumed: {error}", file=sys.stderr, flush=True)
        time.sleep(REST)


def _run(pool: Pool, cluster: int) -> None:
    """A DAG without a usable journal has ended already, or can never go on."""
    ads = (find(cluster, attributes="DAGManJournal") for find in (pool.jobs, pool.history))
    path = next((ad.text("DAGManJournal") for ad in chain.from_iterable(ads)), "")
    try:
        with Journal(path) as journal:
            if journal.plan.cluster == cluster:
                Runner(pool, journal).run()
                return
    except (DagError, OSError) as error:
        if isinstance(error, OSError) and not _was_deleted(path) and _is_wanted(pool, cluster):
            raise  # its folder may be unmounted, or closed to us until the next login
        print(f"DAG {cluster} cannot go on: {error}", file=sys.stderr)
    pool.remove(constraint=f"DAGManJobId == {cluster}", reason=f"DAG {cluster} cannot go on")
    end_job(pool, cluster, 1)


def _was_deleted(path: str) -> bool:
    """Whether its folder is there without it. An empty folder may be a bare mount point."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        return bool(names := os.listdir(folder)) and name not in names
    return False


def _is_wanted(pool: Pool, cluster: int) -> bool:
    ads = pool.jobs(cluster, attributes="JobStatus")
    return any(ad.integer("JobStatus") in (Status.RUNNING, Status.HELD) for ad in ads)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
