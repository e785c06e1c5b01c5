"""`python -m condorpool.dag SCHEDD CLUSTER TICKET`, as a courier runs it.

The courier starts it again and again, until it has deleted the file TICKET.
"""

import os
import sys
import time
from itertools import chain

from condorpool.client.pool import Pool, connect
from condorpool.client.profile import NoPool
from condorpool.dag.graph import DagError
from condorpool.dag.journal import Journal
from condorpool.dag.plan import JOURNAL_SUFFIX
from condorpool.dag.runner import Runner, end_job
from condorpool.errors import Error
from condorpool.job import Status

REST = 3.0
"""Seconds after a failure, so that one which lasts does not cost a process each second."""


def main(schedd: str, cluster: int, ticket: str) -> None:
    try:
        with connect(schedd=schedd) as pool:
            if _run(pool, cluster):
                os.unlink(ticket)
    except NoPool:
        pass
    except (Error, OSError) as error:
        _rest_after(error, cluster)


def _run(pool: Pool, cluster: int) -> bool:
    """Whether the DAG is over. Without a usable journal it has ended, or can never go on."""
    ads = (find(cluster, attributes="DAGManJournal") for find in (pool.jobs, pool.history))
    path = next((ad.text("DAGManJournal") for ad in chain.from_iterable(ads)), "")
    try:
        with Journal(path) as journal:
            if journal.plan.cluster == cluster:
                Runner(pool, journal).run()
                return True
    except (DagError, OSError) as error:
        if isinstance(error, OSError) and _may_go_on(pool, cluster, path):
            _rest_after(error, cluster)
            while not os.path.exists(path) and _may_go_on(pool, cluster, path):
                time.sleep(REST)
            return False
        print(f"DAG {cluster} cannot go on: {error}", file=sys.stderr)
    pool.remove(constraint=f"DAGManJobId == {cluster}", reason=f"DAG {cluster} cannot go on")
    end_job(pool, cluster, 1)
    return True


def _rest_after(error: Exception, cluster: int) -> None:
    print(f"DAG {cluster} will be resumed: {error}", file=sys.stderr, flush=True)
    time.sleep(REST)


def _may_go_on(pool: Pool, cluster: int, journal: str) -> bool:
    """Its folder may be unmounted, or closed to us until the next login.

    Only the DAG file shows that the folder is there: a courier may write into a bare mount point.
    """
    if os.path.exists(journal.removesuffix(JOURNAL_SUFFIX)) and not os.path.exists(journal):
        return False
    ads = pool.jobs(cluster, attributes="JobStatus")
    return any(ad.integer("JobStatus") in (Status.RUNNING, Status.HELD) for ad in ads)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
