"""Keeps the schedd's copy of a DAG's graph up to date, for `condor_why` and the dashboard.

A node's change costs one small part, however large the DAG. Nothing depends on the copy, so a
schedd that refuses it never holds up the DAG.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from condorpool.dag.graph import Dag
from condorpool.dag.plan import Plan
from condorpool.dag.scheduler import NodeRun, Phase, Scheduler
from condorpool.wire.codec import portions
from condorpool.wire.errors import ProtocolError, Refused
from condorpool.wire.messages.dags import DagDependency, DagHeader, DagNode, DagPart, NodeState

NODES_IN_A_PART = 32
PART_SIZE, UPDATE_SIZE = 64 << 10, 256 << 10
"""About the bytes of a part of dependencies, and of one request."""
INTERVAL, REFUSED_INTERVAL = 1.0, 30.0

_STATES: dict[Phase, NodeState] = {Phase[state.upper()]: state for state in get_args(NodeState)}


class Publisher:
    """Sends the parts of a graph that have changed. `send` returns what `UpdateDag` does."""

    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler,
        send: Callable[[DagHeader, list[DagPart]], float],
        warn: Callable[[str], None],
    ) -> None:
        self._plan, self._scheduler, self._send, self._warn = plan, scheduler, send, warn
        self._runs = list(scheduler.runs.values())
        self._places = {name: place for place, name in enumerate(scheduler.runs)}
        self._node_parts = -(-len(self._runs) // NODES_IN_A_PART)
        self._dependencies = list(portions(_dependencies(plan.dag, self._places), PART_SIZE))
        self._parts = self._node_parts + len(self._dependencies)
        self._unsent = set(range(self._parts))
        self._updated = self._due = 0.0

    def publish_if_due(self) -> None:
        if (self._unsent or self._scheduler.changed) and time.monotonic() >= self._due:
            is_taken = self._publish(None, "")
            self._due = time.monotonic() + (INTERVAL if is_taken else REFUSED_INTERVAL)

    def publish_end(self, exit_code: int, rescue_file: str) -> None:
        if self._publish(exit_code, rescue_file) and self._unsent:
            self._publish(exit_code, rescue_file)

    def _publish(self, exit_code: int | None, rescue_file: str) -> bool:
        changed = self._scheduler.changed
        self._unsent.update(self._places[name] // NODES_IN_A_PART for name in changed)
        changed.clear()
        # If the spool has room for only some, let it be the failures.
        order = sorted(self._unsent, key=lambda number: (not self._has_failed(number), number))
        try:
            for parts in portions(map(self._part, order), UPDATE_SIZE):
                self._update(parts, None, "")
            if exit_code is not None:
                self._update([], exit_code, rescue_file)
        except (Refused, ProtocolError) as error:
            cause = "it has no room" if isinstance(error, Refused) and error.may_pass else error
            self._warn(f"the schedd does not keep the nodes' states for condor_why: {cause}")
            return False
        return True

    def _update(self, parts: list[DagPart], exit_code: int | None, rescue_file: str) -> None:
        now, aborted_by = max(time.time(), self._updated + 0.001), self._scheduler.aborted_by
        rescued_from = self._plan.rescued_from
        header = DagHeader(now, self._parts, exit_code, aborted_by, rescued_from, rescue_file)
        if self._send(header, parts) < self._updated:
            self._unsent.update(range(self._parts))
        self._updated = now
        self._unsent.difference_update(part.number for part in parts)

    def _runs_of(self, number: int) -> list[NodeRun]:
        return self._runs[number * NODES_IN_A_PART : (number + 1) * NODES_IN_A_PART]

    def _has_failed(self, number: int) -> bool:
        return any(run.phase is Phase.FAILED for run in self._runs_of(number))

    def _part(self, number: int) -> DagPart:
        if number < self._node_parts:
            return DagPart(number, nodes=list(map(_node, self._runs_of(number))))
        return DagPart(number, dependencies=self._dependencies[number - self._node_parts])


def _node(run: NodeRun) -> DagNode:
    node, attempt, state = run.node, run.attempt, _STATES[run.phase]
    jobs = Counter[str](attempt.states.values())
    jobs["idle"] += attempt.jobs - len(attempt.states)
    if run.phase is not Phase.QUEUED:  # what had not ended was removed
        jobs = Counter(exited=jobs["exited"], removed=attempt.jobs - jobs["exited"])
    if node.kind == "service" and state == "failed" and not run.failures:
        state = "done"  # it has lasted as long as the DAG
    return DagNode(
        node.name,
        state,
        node.kind,
        list(run.clusters),
        dict(+jobs),
        attempt.retry,
        list(run.failures),
        node.done,
    )


def _dependencies(dag: Dag, places: dict[str, int]) -> Iterator[DagDependency]:
    for each in dag.dependencies:
        parents, children = ([places[n] for n in end] for end in (each.parents, each.children))
        yield DagDependency(parents, children, each.weak)
