"""A DAG's runner process: `python -m condorpool.dag SCHEDD CLUSTER RUNNER_LOCK`.

The agent starts it again and again, until it has deleted RUNNER_LOCK, a file in the agent's state
directory. It notes the journal's path in that file, since a restored queue may not know the DAG.

An agent that was started before an upgrade runs this command too, so keep its form.
"""

import gc
import os
import sys
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.pool import Pool, connect
from condorpool.client.profile import NoPool
from condorpool.dag import audit
from condorpool.dag.graph import DagError
from condorpool.dag.journal import Journal
from condorpool.dag.plan import JOURNAL_SUFFIX, Options, Paths
from condorpool.dag.reporter import remove_lock
from condorpool.dag.runner import Runner, end_job
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.util import locks

REST = 3.0
"""Seconds after a failure, so that one which lasts does not cost a process each second."""
_JOURNAL = "DAGManJournal"


def main(schedd: str, cluster: int, runner_lock: str) -> None:
    try:
        with connect(schedd=schedd, start_courier=False) as pool:
            state_dir = StateDir(pool.profile, schedd, str(Path(runner_lock).parents[1]))
            path = _journal_of(pool, cluster, Path(runner_lock))
            is_over = not path or _run(pool, cluster, path, state_dir)
            if is_over and not _is_another_dag(pool, cluster, path):
                os.unlink(runner_lock)
    except NoPool:
        pass
    except (Error, OSError) as error:
        _rest_after(error, cluster)


def _journal_of(pool: Pool, cluster: int, runner_lock: Path) -> str:
    finds = (pool.jobs, pool.history)
    ads = (find(cluster, constraint=audit.is_mine(pool), attributes=_JOURNAL) for find in finds)
    if path := next((ad.text(_JOURNAL) for ad in chain.from_iterable(ads)), ""):
        with suppress(OSError):  # a full disk here need not stop the DAG
            runner_lock.write_bytes(os.fsencode(path))
        return path
    noted = os.fsdecode(runner_lock.read_bytes())
    return noted if noted.endswith(JOURNAL_SUFFIX) else ""


def _is_another_dag(pool: Pool, cluster: int, path: str) -> bool:
    """Whether a restored queue has given this id, and so this lock file, to a new DAG."""
    ads = pool.jobs(cluster, constraint=audit.is_mine(pool), attributes=_JOURNAL)
    return bool({ad.text(_JOURNAL) for ad in ads} - {"", path})


def _run(pool: Pool, cluster: int, path: str, state_dir: StateDir) -> bool:
    """Whether the DAG is over. Without a usable journal it has ended, or can never go on."""
    try:
        with Journal(path) as journal:
            if journal.plan.cluster == cluster:
                os.umask(journal.plan.umask)
                return Runner(pool, journal, state_dir).run()
    except (DagError, OSError) as error:
        if isinstance(error, OSError) and _may_go_on(pool, cluster, path):
            _rest_after(error, cluster)
            while not os.path.exists(path) and _may_go_on(pool, cluster, path):
                time.sleep(REST)
            return False
        print(f"DAG {cluster} cannot go on: {error}", file=sys.stderr)
        if not locks.is_held(path):
            remove_lock(Paths.of(Options(files=[path.removesuffix(JOURNAL_SUFFIX)]), ""))
    pool.remove(constraint=audit.is_node(pool, cluster, path), reason=f"DAG {cluster} cannot go on")
    end_job(pool, cluster, audit.is_own_job(pool, path), 1)
    return True


def _rest_after(error: Exception, cluster: int) -> None:
    print(f"DAG {cluster} will be resumed: {error}", file=sys.stderr, flush=True)
    time.sleep(REST)


def _may_go_on(pool: Pool, cluster: int, journal: str) -> bool:
    """The DAG's directory may be unmounted, or closed to us until the next login.

    Only the DAG file shows that it is there: a courier may write into a bare mount point.
    """
    if os.path.exists(journal.removesuffix(JOURNAL_SUFFIX)) and not os.path.exists(journal):
        return False
    ads = pool.jobs(cluster, constraint=audit.is_own_job(pool, journal), attributes="JobStatus")
    return any(ad.integer("JobStatus") in (Status.RUNNING, Status.HELD) for ad in ads)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # at the default, collecting doubles the time to load a huge DAG
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
