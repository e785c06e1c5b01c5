"""Keeps a runner process alive for each of the agent's DAGs, and a retriever for detached work.

Supervision runs one way: the agent's parent restarts the agent, and the agent restarts runners.
A runner has its own umask and session, and outlasts the agent that started it.
"""

import os
import time
from contextlib import suppress

from condorpool import dag
from condorpool.client.agent_state import submitted
from condorpool.client.agent_state.state_dir import DAG_EVENTS, StateDir
from condorpool.job.events import EventKind
from condorpool.job.universe import SCHEDULER_UNIVERSE
from condorpool.util import locks
from condorpool.wire.messages.delivery import EventBatch

CHECK_INTERVAL = 1.0
"""A DAG's runner is looked for, and so started, at most once in so many seconds."""
RESTART_INTERVAL = 5.0
"""The same, for a retriever."""


class DagSupervisor:
    """The agent's DAGs. Each has a lock file in `dags/`, which its runner holds and deletes."""

    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        self._checked: dict[str, float] = {}
        """When each lock file was last tried."""

    def add_dags(self, batch: EventBatch) -> None:
        """Note the DAGs that a batch announces. Call this before the batch is acknowledged."""
        submits = (event for event in batch.events if event.kind == EventKind.SUBMIT)
        new = [each.job[0] for each in submits if each.ad.get("JobUniverse") == SCHEDULER_UNIVERSE]
        local = set(submitted.kept(self._state_dir).values()) if new else set()
        for cluster in {*batch.dags, *new} - local.difference(batch.dags):
            self._state_dir.mark("dags", str(cluster))

    def supervise(self) -> int:
        """Start a runner for each DAG that has none, and return how many DAGs there are."""
        now, paths = time.monotonic(), self._state_dir.entries("dags")
        self._checked = {path: self._checked.get(path, -CHECK_INTERVAL) for path in paths}
        for path, checked in self._checked.items():
            if now - checked >= CHECK_INTERVAL:
                self._checked[path] = now
                self._start_runner(path)
        self._delete_events_except({os.path.basename(path) for path in paths})
        return len(paths)

    def _start_runner(self, path: str) -> None:
        with suppress(FileNotFoundError), locks.claim(path, create=False) as lock:
            if lock is not None and os.path.exists(path):
                arguments = self._state_dir.schedd, os.path.basename(path), path
                self._state_dir.detach(lock, dag.__name__, *arguments)

    def _delete_events_except(self, clusters: set[str]) -> None:
        for path in self._state_dir.entries(""):
            name = os.path.basename(path)
            if name.startswith(DAG_EVENTS) and name.removeprefix(DAG_EVENTS) not in clusters:
                os.unlink(path)


class RetrieverSupervisor:
    """Keeps a retriever alive for each detached directory whose results are still to come."""

    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        self._started: dict[str, float] = {}

    def supervise(self) -> int:
        """Return how many such directories there are."""
        state_dir, now = self._state_dir, time.monotonic()
        paths = state_dir.entries("retrievals")
        self._started = {path: self._started.get(path, now - RESTART_INTERVAL) for path in paths}
        for path in (path for path in paths if now >= self._started[path] + RESTART_INTERVAL):
            self._started[path] = now
            with suppress(FileNotFoundError), locks.claim(path, create=False) as lock:
                if lock is not None and os.path.exists(path):
                    arguments = state_dir.schedd, state_dir.directory, os.path.basename(path)
                    state_dir.detach(lock, "condorpool.agent.retriever", *arguments)
        return len(paths)
