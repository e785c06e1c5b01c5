"""Brings a detached directory's results home: `python -m condorpool.agent.retriever ...`.

The agent keeps one such process for each file in `retrievals/`. The process holds a lock on the
file, and deletes it once the last job has ended and everything has arrived.
"""

import os
import sys
import time
from contextlib import suppress

from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.detached.copy import RETRIEVALS, Copy
from condorpool.client.locating import find_profile
from condorpool.client.pool import Pool, connect
from condorpool.errors import Error
from condorpool.util import locks
from condorpool.util.backoff import Backoff
from condorpool.wire.errors import Unreachable

FETCH_INTERVAL = 120.0
"""While jobs run, what they have made so far is fetched this often."""
LONGEST_POLL = 10.0


def note(copy: Copy, text: str) -> None:
    with suppress(OSError):
        when = time.strftime("%Y-%m-%d %H:%M:%S")
        print(when, f"{copy.record.directory}: {text}", file=sys.stderr, flush=True)


def retrieve(pool: Pool, copy: Copy, mark: str) -> None:
    polls, retries, fetch_at = Backoff(0.5, LONGEST_POLL), Backoff(2.0, 3600.0), 0.0
    while os.path.exists(mark) and not pool.profile.gone:
        if not os.path.isdir(copy.record.directory):
            note(copy, "it is gone; `condor_transfer_data JOB` fetches the results elsewhere")
            os.unlink(mark)
            return
        try:
            has_jobs = copy.has_jobs()
            if not has_jobs or time.monotonic() >= fetch_at:
                fetch_at = time.monotonic() + FETCH_INTERVAL
                if _fetch_the_last(copy, has_jobs, mark):
                    return
                retries.reset()
        except Unreachable:
            raise
        except (Error, OSError) as error:
            note(copy, f"will try again: {error}")
            time.sleep(retries.next())
        time.sleep(polls.next())


def _fetch_the_last(copy: Copy, has_jobs: bool, mark: str) -> bool:
    """Fetch, and tell whether nothing more can come."""
    with locks.claim(copy.lock("submit")) as no_submit:
        is_over = no_submit is not None and not has_jobs
        marked = os.stat(mark).st_mtime_ns
    fetched = copy.fetch()
    for text in fetched.notes:
        note(copy, text)
    if fetched.problems and not has_jobs:
        raise Error(fetched.problems[0])
    with locks.claim(copy.lock("submit")) as no_submit:
        is_over = is_over and no_submit is not None and os.stat(mark).st_mtime_ns == marked
        if is_over := is_over and fetched.is_settled and not copy.has_jobs():
            os.unlink(mark)
    return is_over


def main(schedd: str, state: str, name: str) -> None:
    state_dir = StateDir(profile := find_profile(), schedd, state)
    mark = state_dir.path(RETRIEVALS, name)
    # The agent starts another when it reaches the pool again, perhaps with a newer login.
    with suppress(Unreachable), connect(profile, schedd=schedd, start_courier=False) as pool:
        if copy := Copy.named(pool, state_dir, name):
            retrieve(pool, copy, mark)
        else:
            os.unlink(mark)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (Error, OSError) as error:
        sys.exit(f"cannot fetch the results of {sys.argv[3]}: {error}")
