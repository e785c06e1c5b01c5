"""Decides what a DAG does next. It has no I/O and no clock.

`apply` takes facts, and the same facts always give the same state: replaying a journal is all that
recovery needs. A fact about a job may come twice, or late. The `take_` methods hand out work, each
piece once; after a replay they hand out again whatever no fact has settled.
"""

import heapq
from collections import Counter, defaultdict, deque
from enum import Enum, IntEnum
from itertools import count
from typing import Literal

from msgspec import Struct

from condorpool.dag import facts
from condorpool.dag.graph import Countdown, Dag, Node, When
from condorpool.wire.messages.dags import NodeFailure

SUBMIT_FAILED, JOB_REMOVED, PRE_FAILED = -1001, -1002, -1004
"""What `$RETURN` is when no job exited."""
KEPT_CLUSTERS, MAX_MESSAGE = 10, 1000


class Limits(Struct, frozen=True):
    """A DAG's throttles, in which zero is no limit, and the order of its work."""

    jobs: int = 0
    idle: int = 0
    scripts: dict[When, int] = {}
    always_run_post: bool = False
    depth_first: bool = False
    retry_first: bool = False


class Phase(Enum):
    """Where a node stands. The values are those of `NodeStatus` in a node status file."""

    UNREADY = 0
    READY = 1
    PRE = 2
    QUEUED = 3
    POST = 4
    DONE = 5
    FAILED = 6
    FUTILE = 7


class DagStatus(IntEnum):
    """The values of `$DAG_STATUS`."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


_ACTIVE = (Phase.READY, Phase.PRE, Phase.QUEUED, Phase.POST)
_STOPPED = {
    Phase.PRE: NodeFailure("PRE", "stopped"),
    Phase.QUEUED: NodeFailure("job", "stopped"),
    Phase.POST: NodeFailure("POST", "stopped"),
}


class Attempt:
    """One try at a node: its PRE script, its jobs and its POST script."""

    def __init__(self, retry: int = 0) -> None:
        self.retry = retry
        self.pre_code = -1
        self.cluster = -1
        self.jobs = 0
        self.is_confirmed = False
        """Whether the schedd is known to have the jobs."""
        self.states: dict[int, facts.JobState] = {}
        """By process number. Jobs that are left out are idle."""
        self.ended = 0
        self.codes: dict[int, int] = {}
        self.code = 0
        """That of the first job to fail."""
        self.failure = ""
        """What became of that job, in DAGMan's words."""
        self.failures: tuple[NodeFailure, ...] = ()


class NodeRun:
    """A node's state in this run of the DAG."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.phase = Phase.UNREADY
        self.attempt = Attempt()
        self.is_taken = False
        """Whether the work of this phase was handed out."""
        self.details = ""
        """Why it has failed, or can never run."""
        self.failures: tuple[NodeFailure, ...] = ()
        """Those of its last try that failed, until it succeeds."""
        self.clusters: tuple[int, ...] = ()
        """Those of its latest tries."""


class Scheduler:
    """A DAG's state machine: facts go in, and work comes out."""

    def __init__(self, dag: Dag, limits: Limits) -> None:
        self.runs = {name: NodeRun(node) for name, node in dag.nodes.items()}
        self.phases = Counter(Phase.UNREADY for run in self.runs.values() if _counts(run))
        self.jobs: Counter[facts.JobState] = Counter()
        self.jobs_submitted = self.jobs_succeeded = 0
        self.status = DagStatus.OK
        self.is_held = False
        self.submitted: dict[int, str] = {}
        """The node of each cluster, also of those that are over."""
        self.exit_code: int | None = None
        """Set once there is nothing more to do."""
        self.limits = limits
        """Its throttles may be replaced at any time: no fact depends on them."""
        self.news: list[str] = []
        """What a person would want to read of the latest facts. The caller empties it."""
        self.changed: set[str] = set()
        """The nodes whose phase or jobs have changed. The caller empties it."""
        self.aborted_by = ""

        self._dag = dag
        self._countdown = Countdown(dag)
        self._final = next((run for run in self.runs.values() if run.node.kind == "final"), None)
        self._abort_code = 0
        self._by_cluster: dict[int, NodeRun] = {}
        self._order = count()
        self._freed: deque[str] = deque(self._countdown.roots())
        self._ready: dict[str, list[tuple[int, int, str]]] = {}
        """By category, a heap in order of priority."""
        self._heads: list[tuple[int, int, str]] = []
        """A heap with the first entry of each category that has room, and some stale ones."""
        self._in_queue: defaultdict[str, set[str]] = defaultdict(set)
        """By category, the nodes that count against its limit."""
        self._placed: set[str] = set()
        self._due: dict[When, list[tuple[float, int, str]]] = {"PRE": [], "POST": [], "HOLD": []}
        self._removals: list[int] = []

        for run in self.runs.values():
            if run.node.done:
                self._enter(run, Phase.DONE)
                self._freed += self._countdown.meet(run.node.name)
        self._settle()

    def apply(self, fact: facts.Fact) -> None:
        match fact:
            case facts.DagChanged("removed"):
                self._stop(DagStatus.REMOVED, "The DAG was removed.")
                self.exit_code = None  # it may have been about to succeed
            case facts.DagChanged(state):
                self.is_held = state == "held"
                self.news.append(f"The DAG is {state}.")
            case facts.Placed():
                self._place(fact)
            case facts.Unplaceable(node, reason):
                self._give_up(self.runs[node], reason)
            case facts.JobChanged() if fact.cluster in self._by_cluster:
                self._change_job(self._by_cluster[fact.cluster], fact)
            case facts.Forgotten(cluster) if cluster in self._by_cluster:
                self._submit_again(self._by_cluster[cluster])
            case facts.ScriptEnded() if self.runs[fact.node].phase.name == fact.when:
                self._end_script(self.runs[fact.node], fact)
        self._settle()

    def take_nodes(self, most: int) -> list[NodeRun]:
        """Nodes whose jobs may be submitted now, the highest priority first."""
        if self.limits.jobs:
            most = min(most, self.limits.jobs - len(self._placed))
        if self.limits.idle:
            most = min(most, self.limits.idle - self.jobs["idle"])
        taken: list[NodeRun] = []
        while len(taken) < most and not self.is_held and (run := self._pop_ready()):
            run.is_taken = True
            self._count_as_placed(run)
            taken.append(run)
        return taken

    def take_scripts(self, now: float, running: Counter[When]) -> list[tuple[NodeRun, When]]:
        taken = []
        for when, due in self._due.items():
            room = (self.limits.scripts.get(when) or len(self.runs)) - running[when]
            while room > 0 and due and due[0][0] <= now and (when == "HOLD" or not self.is_held):
                run = self.runs[heapq.heappop(due)[2]]
                if when == "HOLD":
                    is_due = "held" in run.attempt.states.values()
                elif is_due := run.phase.name == when and not run.is_taken:
                    run.is_taken = True
                if is_due:
                    taken.append((run, when))
                    room -= 1
        return taken

    def take_removals(self) -> list[int]:
        """Clusters whose remaining jobs are of no more use."""
        removals, self._removals = self._removals, []
        return removals

    def unconfirmed(self) -> list[NodeRun]:
        """Nodes that have a cluster id, but may never have reached the schedd."""
        return [run for run in self._by_cluster.values() if not run.attempt.is_confirmed]

    def awaited(self) -> dict[int, NodeRun]:
        """By cluster, the nodes that wait for their jobs."""
        return self._by_cluster

    def is_news(self, fact: facts.Fact) -> bool:
        if isinstance(fact, facts.DagChanged):
            is_same = fact.state != "removed" and self.is_held == (fact.state == "held")
            return not is_same and self.status is not DagStatus.REMOVED
        if not isinstance(fact, facts.JobChanged):
            return True
        run = self._by_cluster.get(fact.cluster)
        return run is not None and run.attempt.states.get(fact.proc) != fact.state

    def is_abandoned(self, name: str) -> bool:
        return self.runs[name].phase not in _ACTIVE

    def _pop_ready(self) -> NodeRun | None:
        while self._heads:
            entry = heapq.heappop(self._heads)
            run = self.runs[entry[2]]
            ready = self._ready[category := run.node.category]
            if ready and ready[0] == entry and self._has_room(category):
                heapq.heappop(ready)
                self._offer(category)
                if run.phase is Phase.READY and not run.is_taken:
                    return run
        return None

    def _offer(self, category: str) -> None:
        """Call this when a category may have a new first entry, or room again."""
        if ready := self._ready.get(category):
            heapq.heappush(self._heads, ready[0])

    def _has_room(self, category: str) -> bool:
        limit = self._dag.category_limits.get(category)
        return limit is None or len(self._in_queue[category]) < limit

    def _count_as_placed(self, run: NodeRun) -> None:
        if _counts(run):
            self._placed.add(run.node.name)
            self._in_queue[run.node.category].add(run.node.name)

    def _enter(self, run: NodeRun, phase: Phase) -> None:
        if _counts(run):
            self.phases[run.phase] -= 1
            self.phases[phase] += 1
        if phase is not Phase.QUEUED and run.node.name in self._placed:
            self._placed.remove(run.node.name)
            self._in_queue[run.node.category].remove(run.node.name)
            self._offer(run.node.category)
        if run.phase is Phase.QUEUED:
            self._forget_jobs(run.attempt)
        run.phase, run.is_taken = phase, False
        self.changed.add(run.node.name)

    def _forget_jobs(self, attempt: Attempt) -> None:
        del self._by_cluster[attempt.cluster]
        self.jobs["idle"] -= attempt.jobs - len(attempt.states)
        self.jobs.subtract(s for s in attempt.states.values() if s not in ("exited", "removed"))

    def _settle(self) -> None:
        """Start the nodes that have become free, and notice the end."""
        while self._freed:
            run = self.runs[self._freed.popleft()]
            if run.phase is Phase.UNREADY and run is not self._final:
                self._start(run)
        if self.exit_code is not None or any(self.phases[phase] for phase in _ACTIVE):
            return
        if self._final and self._final.phase is Phase.UNREADY:
            self._start(self._final)
            self._settle()
            return
        self._abandon([run for run in self.runs.values() if not _counts(run)])
        if self.status is DagStatus.REMOVED:
            self.exit_code = 1
        elif self._final:
            self.exit_code = int(self._final.phase is not Phase.DONE)
        elif self.status is DagStatus.ABORTED:
            self.exit_code = self._abort_code
        else:
            self.exit_code = int(self.status is not DagStatus.OK)

    def _start(self, run: NodeRun) -> None:
        if "PRE" in run.node.scripts:
            self._await_script(run, "PRE")
        else:
            self._make_ready(run)

    def _await_script(self, run: NodeRun, when: When, not_before: float = 0.0) -> None:
        if when != "HOLD":
            self._enter(run, Phase[when])
        heapq.heappush(self._due[when], (not_before, next(self._order), run.node.name))

    def _make_ready(self, run: NodeRun) -> None:
        if run.node.noop:
            self._after_jobs(run)
            return
        self._enter(run, Phase.READY)
        is_first = self.limits.depth_first or (self.limits.retry_first and run.attempt.retry)
        entry = (-run.node.priority, next(self._order) * (-1 if is_first else 1), run.node.name)
        heapq.heappush(self._ready.setdefault(run.node.category, []), entry)
        self._offer(run.node.category)

    def _place(self, fact: facts.Placed) -> None:
        run = self.runs[fact.node]
        self.news.append(
            f"Node {fact.node}: {fact.jobs} job(s) submitted to cluster {fact.cluster}."
        )
        self._enter(run, Phase.QUEUED)
        self._count_as_placed(run)
        run.attempt.cluster, run.attempt.jobs = fact.cluster, fact.jobs
        run.clusters = (*run.clusters, fact.cluster)[-KEPT_CLUSTERS:]
        self._by_cluster[fact.cluster] = run
        self.submitted[fact.cluster] = fact.node
        self.jobs["idle"] += fact.jobs
        self.jobs_submitted += fact.jobs
        if not fact.jobs:
            self._after_jobs(run)

    def _submit_again(self, run: NodeRun) -> None:
        """It is the same try: its PRE script has run, and it costs no retry."""
        lost = run.attempt
        self.news.append(f"Node {run.node.name}: the schedd does not have cluster {lost.cluster}.")
        del self.submitted[lost.cluster]
        run.clusters = run.clusters[:-1]
        self.jobs_submitted -= lost.jobs - lost.ended
        self._removals.append(lost.cluster)  # in case it is only some of its jobs that are lost
        self._make_ready(run)
        run.attempt = Attempt(lost.retry)
        run.attempt.pre_code = lost.pre_code

    def _give_up(self, run: NodeRun, reason: str) -> None:
        self.news.append(f"Node {run.node.name} cannot be submitted: {reason}")
        run.attempt.code, run.attempt.failure = SUBMIT_FAILED, "Job submit failed"
        run.attempt.failures += (NodeFailure("submit", "error", message=reason[:MAX_MESSAGE]),)
        self._after_jobs(run)

    def _change_job(self, run: NodeRun, fact: facts.JobChanged) -> None:
        attempt = run.attempt
        attempt.is_confirmed = True
        before = attempt.states.get(fact.proc, "idle")
        if before in (fact.state, "exited", "removed"):
            return
        attempt.states[fact.proc] = fact.state
        self.changed.add(run.node.name)
        self.jobs[before] -= 1
        self.jobs[fact.state] += 1
        if fact.state == "held":
            self.news.append(f"Node {run.node.name}: job {fact.cluster}.{fact.proc} is held.")
            if "HOLD" in run.node.scripts:
                self._await_script(run, "HOLD")
        elif fact.state == "exited":
            attempt.codes[fact.proc] = fact.code
            self.jobs_succeeded += not fact.code
            self._end_job(run, fact, fact.code)
        elif fact.state == "removed":
            self._end_job(run, fact, JOB_REMOVED)

    def _end_job(self, run: NodeRun, job: facts.JobChanged, code: int) -> None:
        attempt = run.attempt
        attempt.ended += 1
        if code and not attempt.code:
            attempt.code = code
            attempt.failure = f"Job proc ({job.cluster}.{job.proc}.0) {_failed_with(code)}"
            attempt.failures += (_job_failure(job),)
            if attempt.ended < attempt.jobs:
                self._removals.append(attempt.cluster)
        if attempt.ended == attempt.jobs:
            self._after_jobs(run)

    def _after_jobs(self, run: NodeRun) -> None:
        if "POST" in run.node.scripts:
            self._await_script(run, "POST")
        else:
            self._conclude(run, run.attempt.code, "its job")

    def _end_script(self, run: NodeRun, fact: facts.ScriptEnded) -> None:
        node, script = run.node, run.node.scripts[fact.when]
        if fact.code == script.defer_status:
            self._await_script(run, fact.when, fact.time + script.defer_seconds)
            return
        if fact.code:
            run.attempt.failures += (_script_failure(fact),)
        if fact.when == "POST":
            self._conclude(run, fact.code, "its POST script")
            return
        run.attempt.pre_code = fact.code
        if fact.code == node.pre_skip:
            self._succeed(run)
        elif fact.code == node.abort_on:
            self._conclude(run, fact.code, "its PRE script")
        elif not fact.code:
            self._make_ready(run)
        elif self.limits.always_run_post and "POST" in node.scripts:
            run.attempt.code = PRE_FAILED
            self._await_script(run, "POST")
        else:
            self._conclude(run, fact.code, "its PRE script")

    def _conclude(self, run: NodeRun, code: int, part: str) -> None:
        """The part of a node that ran last decides its fate."""
        node, retry = run.node, run.attempt.retry + 1
        is_hopeless = code in (node.unless_exit, node.abort_on, SUBMIT_FAILED)
        run.failures = run.attempt.failures
        if not code:
            self._succeed(run)
        elif retry <= node.retries and not is_hopeless:
            self.news.append(
                f"Node {node.name}: {part} gave {code}; retry {retry} of {node.retries}."
            )
            self._enter(run, Phase.UNREADY)
            run.attempt = Attempt(retry)
            self._freed.append(node.name)
        else:
            self.news.append(f"Node {node.name} failed: {part} gave {code}.")
            run.details = _details(run.attempt, code, part)
            self._fail(run)
        if code == node.abort_on:
            self._abort_code = code % 256 if node.abort_return is None else node.abort_return
            self.aborted_by = node.name
            self._stop(DagStatus.ABORTED, f"Node {node.name} gave {code}, which aborts the DAG.")

    def _succeed(self, run: NodeRun) -> None:
        self.news.append(f"Node {run.node.name} succeeded.")
        run.failures = ()
        self._enter(run, Phase.DONE)
        self._freed += self._countdown.meet(run.node.name)

    def _fail(self, run: NodeRun) -> None:
        self._enter(run, Phase.FAILED)
        if _counts(run):
            self.status = max(self.status, DagStatus.NODE_FAILED)
        stranded = self._countdown.fail(run.node.name, strong_only=True)
        for name in stranded:
            if self.runs[name].phase is Phase.UNREADY:
                self._enter(self.runs[name], Phase.FUTILE)
                self.runs[name].details = "Had an ancestor node fail"
                stranded += self._countdown.fail(name)
        self._freed += self._countdown.meet(run.node.name, weak_only=True)

    def _stop(self, status: DagStatus, why: str) -> None:
        """End all but the FINAL node."""
        self.news.append(why)
        self.status, self.is_held = max(self.status, status), False
        self._freed.clear()
        self._abandon([run for run in self.runs.values() if run is not self._final])

    def _abandon(self, runs: list[NodeRun]) -> None:
        for run in runs:
            if run.phase is Phase.QUEUED:
                self._removals.append(run.attempt.cluster)
            if run.phase in (Phase.UNREADY, Phase.READY):
                self._enter(run, Phase.FUTILE)
            elif run.phase in _ACTIVE:
                run.failures = (_STOPPED[run.phase],) if _counts(run) else ()
                self._enter(run, Phase.FAILED)


def _job_failure(job: facts.JobChanged) -> NodeFailure:
    id = job.cluster, job.proc
    if job.state == "removed":
        return NodeFailure("job", "removed", job=id)
    return NodeFailure("job", "signal" if job.code < 0 else "exit", abs(job.code), id)


def _script_failure(script: facts.ScriptEnded) -> NodeFailure:
    stage: Literal["PRE", "POST"] = "PRE" if script.when == "PRE" else "POST"
    if script.error:
        return NodeFailure(stage, "error", message=script.error[:MAX_MESSAGE])
    return NodeFailure(stage, "signal" if script.code < 0 else "exit", abs(script.code))


def _details(attempt: Attempt, code: int, part: str) -> str:
    script = {"its PRE script": "PRE", "its POST script": "POST"}.get(part)
    cause = f"{script} Script {_failed_with(code)}" if script else attempt.failure
    return f"{cause} (after {attempt.retry} node retries)" if attempt.retry else cause


def _failed_with(code: int) -> str:
    if code == JOB_REMOVED:
        return "was removed"
    return f"failed with signal {-code}" if code < 0 else f"failed with status {code}"


def _counts(run: NodeRun) -> bool:
    """A SERVICE node runs beside the DAG, and is no part of its progress or its limits."""
    return run.node.kind != "service"
