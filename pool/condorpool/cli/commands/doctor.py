"""`doctor`: check a pool from its resource down to a probe job, and name what is wrong.

The checks of a stage run at once and to one deadline, so silent daemons cost their timeout once.
A stage runs only if those before it found nothing.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from condorpool.cli.doctor.cluster_checks import ClusterChecks
from condorpool.cli.doctor.diagnosis import Fault
from condorpool.cli.doctor.nodes import NODES, PODS
from condorpool.cli.doctor.pool_checks import Untried, daemon_faults, probe_faults
from condorpool.cli.options import Command, Option, UsageError
from condorpool.client.kube.discovery import locate
from condorpool.client.kube.kubectl import Forbidden
from condorpool.client.kube.selection import Selection, selected
from condorpool.client.pool import Pool, connect
from condorpool.client.prefetch import Prefetch
from condorpool.errors import Error
from condorpool.util.text import printable

COMMAND = Command(
    "kubectl condor doctor [-wait SECONDS]",
    "Check a pool from its resource down to a probe job, and name what is wrong and its remedy.",
    (Option("w|ait", "SECONDS", "How long what is starting, and the probe job, may each take"),),
    ("kubectl condor -n lab doctor", "condorpool local -- condorpool doctor"),
)
SETTLE, TOTAL = 5.0, 13.0
"""Seconds from the start: until which what may pass is looked at again, and for all checks."""
LEAST = 3.0
"""What a late stage gets all the same."""
MAX_SHOWN = 3
"""Faults of one check."""
DAEMONS, PROBE = "the daemons answer", "a probe job runs"

Check = Callable[[], Iterator[Fault]]
Stage = Callable[[], dict[str, Check]]
"""Begins a fresh look at the pool. Each check is named by what should be true."""


class Finding(NamedTuple):
    """What came of one check."""

    faults: list[Fault]
    skipped: str = ""
    """Why it could not be made."""


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if arguments.words:
        raise UsageError("doctor takes no pool: use `kubectl condor --pool NAME doctor`")
    wait = arguments.number("wait")
    if wait is not None and not 0 <= wait <= 86400:
        raise UsageError("-wait needs from 0 to 86400 seconds")
    selection = selected()
    stages, pool = _local() if selection is None else _cluster(selection)
    started = time.monotonic()

    def left(seconds: float, least: float) -> float:
        return max(least, started + seconds - time.monotonic())

    for stage in stages:
        settle = left(SETTLE, 0) if wait is None else wait
        total = left(TOTAL, LEAST) if wait is None else wait + TOTAL
        if not _report(_settled(stage, settle, total), wait is None):
            return 1
    timeout = left(TOTAL, LEAST) if wait is None else wait
    # Not in a thread, so that an interrupt removes the job.
    probe = _finding(lambda: probe_faults(pool(), timeout, must_start=wait is not None))
    return 0 if _report({PROBE: probe}, wait is None) else 1


def _local() -> tuple[list[Stage], Callable[[], Pool]]:
    pool = connect()
    return [lambda: {DAEMONS: partial(daemon_faults, pool)}], lambda: pool


def _cluster(selection: Selection) -> tuple[list[Stage], Callable[[], Pool]]:
    kubectl, resource = locate(selection)
    _print("ok", f"pool {resource.metadata.namespace}/{resource.metadata.name} exists")
    examine = ClusterChecks(kubectl, resource, selection.credential)

    def parts() -> dict[str, Check]:
        examine.read()
        return {
            NODES: examine.nodes,
            "the operator runs": examine.operator,
            "the spec is accepted and applied": examine.spec,
            "the volumes are bound, and kept": examine.volumes,
            PODS: examine.pods,
            DAEMONS: examine.daemons,
        }

    def whole() -> dict[str, Check]:
        return {
            "pods reach every port": examine.ports,
            "the workers have joined": examine.workers,
            "the pool is ready": examine.ready,
        }

    return [parts, whole], examine.pool


def _settled(stage: Stage, settle: float, total: float) -> dict[str, Finding]:
    """Look again for as long as all that is wrong may pass."""
    started = time.monotonic()
    while True:
        findings = _look(stage(), started + total - time.monotonic())
        faults = [fault for finding in findings.values() for fault in finding.faults]
        is_late = time.monotonic() + 1 > started + settle
        if is_late or not faults or not all(fault.passing for fault in faults):
            return findings
        time.sleep(1)


def _look(checks: dict[str, Check], timeout: float) -> dict[str, Finding]:
    running = {claim: Prefetch(partial(_finding, check)) for claim, check in checks.items()}
    findings = {}
    for claim, check in running.items():
        try:
            findings[claim] = check.result(max(0, timeout - check.age))
        except TimeoutError:
            what = f"no answer came in {timeout:.0f} s to whether {claim}"
            findings[claim] = Finding([Fault(what, "run the doctor again", passing=True)])
    return findings


def _finding(check: Check) -> Finding:
    try:
        return Finding(sorted(check(), key=lambda fault: fault.passing))
    except Forbidden:
        return Finding([], "your Kubernetes rights do not let you see")
    except Untried as reason:
        return Finding([], str(reason))
    except Error as error:
        return Finding([Fault(str(error), "correct that, and run the doctor again")])


def _report(findings: dict[str, Finding], could_wait: bool) -> bool:
    """Print the verdicts and the faults, and tell whether there were none."""
    doubted = {c for each in findings.values() for fault in each.faults for c in fault.doubts}
    for claim, (faults, skipped) in findings.items():
        if skipped:
            _print("skipped", f"{claim} ({skipped})")
        elif claim in doubted and not faults:
            _print("unknown", f"{claim} (Kubernetes says so, but may be a minute behind)")
        else:
            _print("FAILED" if faults else "ok", claim)
    shown = [fault for finding in findings.values() for fault in finding.faults[:MAX_SHOWN]]
    if not all(fault.passing for fault in shown):  # what may pass mostly follows from what will not
        shown = [fault for fault in shown if fault.unexplained or not fault.passing]
    for fault in sorted(dict.fromkeys(shown), key=lambda fault: fault.passing):
        print(f"\nProblem: {printable(fault.what)}\nRemedy:  {printable(fault.remedy)}")
    if could_wait and shown and all(fault.passing for fault in shown):
        print("\nA pool that is starting or busy can look like this: `-wait 120` gives it time.")
    return not shown


def _print(verdict: str, claim: str) -> None:
    print(f"{verdict:<9}{claim}", flush=True)
