"""The Prometheus samples for what a schedd reports of its jobs, users, spool and memory.

Every value of a label is there from the start, since `increase` misses a series' first sample.
"""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from condorpool.job import HoldCode
from condorpool.wire.messages.metrics import WAIT_BUCKETS, Figures, Outcome, ScheddMetrics

Sample = tuple[str, list[str], float]
"""A metric's name, the values of its labels, and its value."""

_USE = {
    "jobs_started_total": ("started", "Starts of jobs."),
    "job_wait_seconds_total": ("wait_seconds", "Time that jobs were idle before those starts."),
    "allocated_cpu_seconds_total": ("allocated_cpu_seconds", "CPUs times length, of ended runs."),
    "used_cpu_seconds_total": ("used_cpu_seconds", "CPU time of ended runs."),
    "cpus": ("cpus", "CPUs of running jobs."),
}
_OF_A_SCHEDD = {
    "jobs_finished_total": ("Jobs that have completed or were removed.", ["outcome"]),
    "dags_finished_total": ("DAGs that have completed or were removed.", ["outcome"]),
    "jobs_held_total": ("Holds of jobs.", ["reason"]),
    "jobs_requeued_total": ("Runs after which the job was idle again.", []),
    "schedd_memory_bytes": ("Resident memory.", []),
    "schedd_memory_limit_bytes": ("Its container's limit, or MAX_SCHEDD_MEMORY.", []),
    "schedd_can_write": ("Whether it can write its queue.", []),
    "schedd_volume_size_bytes": ("The size of its volume.", []),
    "schedd_volume_free_bytes": ("What is free of that.", []),
    "spool_bytes": ("What users have in the spool.", ["kind"]),
    "spool_available_bytes": ("Jobs and inputs that a user who has none could submit.", []),
    "spool_paused_users": ("Users who start no job until there is room for results.", []),
    "user_jobs": ("Jobs in the queue.", ["user", "status"]),
    "user_spool_bytes": ("What a user has in the spool.", ["user"]),
}
for _kind, _label in (("user", "user"), ("group", "accounting_group")):
    _OF_A_SCHEDD |= {f"{_kind}_{name}": (text, [_label]) for name, (_, text) in _USE.items()}
    _OF_A_SCHEDD[f"{_kind}_jobs_finished_total"] = ("Jobs that have ended.", [_label, "outcome"])

FAMILIES = {name: (text, ["schedd", *labels]) for name, (text, labels) in _OF_A_SCHEDD.items()}
"""The meaning and the labels of each metric."""

_SPOOL_KINDS = ("input", "output", "stream", "event")
_HOLDS = {f"held:{code.value}": code.name.lower() for code in HoldCode}


def samples(report: ScheddMetrics) -> Iterator[Sample]:
    """Less the label `schedd`."""
    total = report.total
    for outcome in get_args(Outcome):
        yield "jobs_finished_total", [outcome], total.get(f"finished:{outcome}", 0)
        if outcome != "killed":
            yield "dags_finished_total", [outcome], total.get(f"dags:{outcome}", 0)
    holds = Counter(dict.fromkeys((*_HOLDS.values(), "other"), 0))
    for figure in (figure for figure in total if figure.startswith("held:")):
        holds[_HOLDS.get(figure, "other")] += int(total[figure])
    yield from (("jobs_held_total", [reason], count) for reason, count in holds.items())
    yield "jobs_requeued_total", [], total.get("requeued", 0)
    yield "schedd_memory_bytes", [], report.memory
    yield "schedd_memory_limit_bytes", [], report.memory_limit
    yield "schedd_can_write", [], report.can_write
    yield "schedd_volume_size_bytes", [], report.volume_size
    yield "schedd_volume_free_bytes", [], report.volume_free
    yield from (("spool_bytes", [kind], total.get(f"spool:{kind}", 0)) for kind in _SPOOL_KINDS)
    yield "spool_available_bytes", [], report.spool_available
    yield "spool_paused_users", [], report.paused_users
    for user, figures in report.users.items():
        yield from _use("user", user, figures)
        yield "user_spool_bytes", [user], figures.get("spool", 0)
        for status in ("idle", "running", "held"):
            yield "user_jobs", [user, status], figures.get(f"jobs:{status}", 0)
    for group, figures in report.groups.items():
        yield from _use("group", group, figures)


def wait_histogram(report: ScheddMetrics) -> tuple[list[tuple[str, float]], float]:
    """Its cumulative buckets, and its sum."""
    buckets, count = [], 0.0
    for bound in (*WAIT_BUCKETS, "+Inf"):
        count += report.total.get(f"wait:{bound}", 0)
        buckets.append((bound if isinstance(bound, str) else str(float(bound)), count))
    return buckets, report.total.get("wait_seconds", 0)


def _use(kind: str, name: str, figures: Figures) -> Iterator[Sample]:
    for metric, (figure, _) in _USE.items():
        yield f"{kind}_{metric}", [name], figures.get(figure, 0)
    for outcome in get_args(Outcome):
        yield f"{kind}_jobs_finished_total", [name, outcome], figures.get(f"finished:{outcome}", 0)
