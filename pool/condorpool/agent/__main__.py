"""The agent and a parent that restarts it: `python -m condorpool.agent SCHEDD STATE LOCK`.

STATE is its state directory, and LOCK the inherited descriptor of `courier.lock` there. Tools start
this; people need not.
"""

import gc
import os
import signal
import sys
import time
import traceback
from contextlib import suppress

from condorpool.agent.loop import Agent, note
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.locating import find_profile
from condorpool.util import locks

MAX_LOG = 10 << 20
MIN_LIFE = 1.0
"""The agent is not restarted more often than once in so many seconds."""


def main(schedd: str, state: str, lock: int) -> None:
    gc.set_threshold(50_000)  # or a long list of outputs is searched for cycles over and over
    state_dir = StateDir(find_profile(), schedd, state)
    if os.fstat(sys.stderr.fileno()).st_size > MAX_LOG:
        os.ftruncate(sys.stderr.fileno(), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the submitter may have been ignoring it
    while os.path.isdir(state_dir.directory) and not state_dir.profile.gone and locks.reclaim(lock):
        started = time.monotonic()
        if not (child := os.fork()):
            with (
                suppress(OSError),
                open(state_dir.path("courier.pid"), "w", encoding="ascii") as file,
            ):
                file.write(f"{os.getpid()}\n")
            _serve(state_dir, lock)
            return
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status in (0, -signal.SIGTERM):
            return
        note(f"the courier died with status {status}, and is started again")
        time.sleep(max(0.0, started + MIN_LIFE - time.monotonic()))


def _serve(state_dir: StateDir, lock: int) -> None:
    """A plain exit waits for the relay's loans, whose tools may be waiting for the next agent."""
    try:
        Agent(state_dir, lock).run()
    except Exception:
        with suppress(OSError):
            traceback.print_exc()
        os._exit(1)
    locks.release(lock)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
