"""Why jobs and the nodes of DAGs have failed, as causes that many can share."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from condorpool.classad import ClassAd
from condorpool.client.dags import DagNode, NodeFailure
from condorpool.job import JobId, Status

ATTRIBUTES = (
    *("JobStatus", "ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode"),
    *("HoldReason", "HoldReasonCode", "RemoveReason"),
)
"""Those that `cause_of` reads."""

_SIGNALS = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
    STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""
"""By Linux's numbers, which are the workers' and may not be this machine's."""
_NUMBER = re.compile(r"\d+")


class Cause(NamedTuple):
    """Why a job has not succeeded."""

    kind: Literal["exit", "signal", "held", "removed"]
    code: int = 0
    """The exit code, the signal, or the `HoldReasonCode`."""
    reason: str = ""
    """For a hold or a removal."""

    @property
    def key(self) -> "Cause":
        """The same for causes whose reasons differ only in numbers: sizes, ids, hosts, files."""
        return self._replace(reason=_NUMBER.sub("0", self.reason))

    def __str__(self) -> str:
        if self.kind in ("exit", "signal"):
            return _ending(self.kind, self.code)
        return f"{self.kind}: {self.reason}" if self.reason else self.kind


class JobFailures(NamedTuple):
    """The jobs that have failed for one cause, in order of id. The reason is the first one's."""

    cause: Cause
    jobs: list[JobId]


class NodeFailures(NamedTuple):
    """The nodes of a DAG that have failed for one cause."""

    cause: str
    nodes: list[DagNode]


def has_succeeded(job: ClassAd) -> bool:
    return job.integer("JobStatus") == Status.COMPLETED and cause_of(job) is None


def cause_of(job: ClassAd) -> Cause | None:
    """None for a job that has succeeded, or is idle or running."""
    match job.integer("JobStatus"):
        case Status.HELD:
            return Cause("held", job.integer("HoldReasonCode"), job.text("HoldReason"))
        case Status.REMOVED if held := job.text("HoldReason"):
            return Cause("removed", 0, f"{job.text('RemoveReason')}, while held: {held}")
        case Status.REMOVED:
            return Cause("removed", 0, job.text("RemoveReason"))
        case Status.COMPLETED if job.holds("ExitBySignal"):
            return Cause("signal", job.integer("ExitSignal"))
        case Status.COMPLETED if job.integer("ExitCode") != job.integer("JobSuccessExitCode"):
            return Cause("exit", job.integer("ExitCode"))
    return None


def jobs_by_cause(causes: Iterable[tuple[JobId, Cause]]) -> list[JobFailures]:
    """The most common first."""
    groups: dict[Cause, JobFailures] = {}
    for job, cause in sorted(causes):
        groups.setdefault(cause.key, JobFailures(cause, [])).jobs.append(job)
    return sorted(groups.values(), key=lambda group: -len(group.jobs))


def node_cause(node: DagNode) -> str:
    """Why a node's last try failed, in words that fit any node that failed so."""
    stages = [_stage_cause(failure, node.kind == "subdag") for failure in node.failures]
    return ", and then ".join(stages)


def nodes_by_cause(nodes: Iterable[DagNode]) -> list[NodeFailures]:
    """Those that have failed, the most common cause first. What was only stopped comes last."""
    groups: dict[str, NodeFailures] = {}
    for node in nodes:
        if node.state == "failed":
            cause = node_cause(node)
            groups.setdefault(cause, NodeFailures(cause, [])).nodes.append(node)
    return sorted(groups.values(), key=lambda each: (_was_stopped(each.nodes[0]), -len(each.nodes)))


def _was_stopped(node: DagNode) -> bool:
    return any(failure.how == "stopped" for failure in node.failures)


def _stage_cause(failure: NodeFailure, is_subdag: bool) -> str:
    what = "sub-DAG" if is_subdag else "job"
    if failure.stage in ("PRE", "POST"):
        what = f"{failure.stage} script"
    match failure.how:
        case "error":
            verb = "submitted" if failure.stage == "submit" else "started"
            return f"{what} could not be {verb}: {failure.message}".removesuffix(": ")
        case "removed":
            return f"{what} was removed"
        case "stopped":
            return f"{what} was stopped with the DAG"
    was = "was " * (failure.how == "signal")
    return f"{what} {was}{_ending(failure.how, failure.code)}"


def _ending(how: str, code: int) -> str:
    if how == "exit":
        return f"exited with code {code}"
    names = _SIGNALS.split()
    name = f" (SIG{names[code - 1]})" if 0 < code <= len(names) else ""
    return f"killed by signal {code}{name}"
