"""What a DAG tells people and programs of its state, in DAGMan's layouts."""

from collections.abc import Iterator

from condorpool.classad import Attrs, Stored, unparse
from condorpool.dag.graph import Dag
from condorpool.dag.scheduler import Phase, Scheduler

_TABLE = (
    " Done     Pre   Queued    Post   Ready   Un-Ready   Failed",
    "  ===     ===      ===     ===     ===        ===      ===",
    "{:5}   {:5}    {:5}   {:5}   {:5}      {:5}    {:5}",
)


def progress(scheduler: Scheduler) -> Attrs:
    """For the ad of the DAG's own job."""
    phases, jobs = scheduler.phases, scheduler.jobs
    return {
        "DAG_Status": scheduler.status.value,
        "DAG_NodesTotal": phases.total(),
        "DAG_NodesDone": phases[Phase.DONE],
        "DAG_NodesPrerun": phases[Phase.PRE],
        "DAG_NodesQueued": phases[Phase.QUEUED],
        "DAG_NodesPostrun": phases[Phase.POST],
        "DAG_NodesReady": phases[Phase.READY],
        "DAG_NodesUnready": phases[Phase.UNREADY],
        "DAG_NodesFailed": phases[Phase.FAILED],
        "DAG_NodesFutile": phases[Phase.FUTILE],
        "DAG_JobsSubmitted": jobs.total(),
        "DAG_JobsIdle": jobs["idle"],
        "DAG_JobsRunning": jobs["running"],
        "DAG_JobsHeld": jobs["held"],
        "DAG_JobsCompleted": jobs["exited"],
    }


def progress_table(scheduler: Scheduler) -> list[str]:
    """Futile nodes count as unready, since pycondor reads just these seven columns."""
    phases = scheduler.phases
    busy = (phases[phase] for phase in (Phase.PRE, Phase.QUEUED, Phase.POST, Phase.READY))
    unready = phases[Phase.UNREADY] + phases[Phase.FUTILE]
    counts = _TABLE[2].format(phases[Phase.DONE], *busy, unready, phases[Phase.FAILED])
    return [f"Of {phases.total()} nodes total:", *_TABLE[:2], counts]


def rescue_lines(scheduler: Scheduler) -> Iterator[str]:
    """The FINAL node is never marked: it runs at the end of every run."""
    runs = scheduler.runs.values()
    done = [r.node.name for r in runs if r.phase is Phase.DONE and r.node.kind in ("job", "subdag")]
    failed = [run.node.name for run in runs if run.phase is Phase.FAILED]
    yield "# Rescue DAG file. Submit the DAG again, and the nodes marked DONE are not run."
    yield f"# Total number of Nodes: {scheduler.phases.total()}"
    yield f"# Nodes premarked DONE: {len(done)}"
    yield f"# Nodes that failed: {len(failed)}"
    yield f"#   {','.join([*failed, '<ENDLIST>'])}"
    yield ""
    yield from (f"DONE {name}" for name in done)


def status_lines(scheduler: Scheduler, files: list[str], now: int) -> Iterator[str]:
    """A node status file: an ad for the DAG, one for each node, and one to mark the end."""
    running = scheduler.exit_code is None
    phase = Phase.QUEUED if running else Phase.FAILED if scheduler.exit_code else Phase.DONE
    counts = {
        name.removeprefix("DAG_").removesuffix("run"): count
        for name, count in progress(scheduler).items()
        if name.startswith("DAG_Nodes")
    }
    yield from _ad(
        Type="DagStatus",
        DagFiles=files,
        Timestamp=now,
        DagStatus=phase.value,
        **counts,
        JobProcsHeld=scheduler.jobs["held"],
        JobProcsIdle=scheduler.jobs["idle"],
    )
    for name, run in scheduler.runs.items():
        yield from _ad(
            Type="NodeStatus", Node=name, NodeStatus=run.phase.value, RetryCount=run.attempt.retry
        )
    yield from _ad(Type="StatusEnd", EndTime=now)


def dot_lines(dag: Dag) -> Iterator[str]:
    """For Graphviz, whose strings are quoted like those of ClassAds."""
    yield "digraph DAG {"
    yield from (f"    {unparse(name)};" for name in dag.nodes)
    for dependency in dag.dependencies:
        ends = (" ".join(map(unparse, end)) for end in (dependency.parents, dependency.children))
        yield "    {{{}}} -> {{{}}};".format(*ends)
    yield "}"


def _ad(**attributes: Stored | list[str]) -> Iterator[str]:
    yield "["
    for name, value in attributes.items():
        yield f"  {name} = {unparse([*value] if isinstance(value, list) else value)};"
    yield "]"
