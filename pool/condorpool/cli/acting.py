"""What `condor_hold`, `condor_release`, `condor_rm` and `condor_vacate_job` share.

Each argument gets a line in HTCondor's words. The exit status is 1 if any came to nothing.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from condorpool.cli.choosing import CONSTRAINT, NAME, chosen_pool, constraint_of
from condorpool.cli.options import Arguments, Option, UsageError
from condorpool.client.selection import select
from condorpool.job import JobId
from condorpool.wire.messages.queue import WHOLE_CLUSTER, Act, Action, Outcome, Result, Selection

JOBS = "[options] (CLUSTER | CLUSTER.PROCESS | OWNER)..."
OPTIONS = (
    Option("a|ll", "", "All your jobs; for an admin, everyone's"),
    CONSTRAINT,
    NAME,
    Option("r|eason", "TEXT", "Why, for the job's ad and log"),
)


class _Wording(NamedTuple):
    verb: str
    done: str
    unsuited: str


_WORDINGS: dict[Action, _Wording] = {
    "hold": _Wording("hold", "held", "has ended, and cannot be held"),
    "release": _Wording("release", "released", "not held to be released"),
    "remove": _Wording("remove", "marked for removal", "cannot be removed"),
    "force-remove": _Wording(
        "remove",
        "removed locally (remote state unknown)",
        "not in `X' state to be forcibly removed",
    ),
    "vacate": _Wording("vacate", "vacated", "not running to be vacated"),
    "vacate-fast": _Wording("vacate", "fast-vacated", "not running to be fast-vacated"),
}


class _Report(NamedTuple):
    succeeded: bool
    line: str


def act(action: Action, arguments: Arguments) -> int:
    singles, groups = _targets(arguments)
    wording, subcode = _WORDINGS[action], arguments.integer("subcode") or 0
    if abs(subcode) >= 2**31:
        raise UsageError("-subcode must fit in 32 bits")
    with chosen_pool(arguments) as pool:

        def ask(selection: Selection) -> Outcome:
            request = Act(action, selection, arguments.value("reason"), subcode)
            return pool.links.call(pool.schedd, request)

        def reports() -> Iterator[_Report]:
            if singles:
                results = dict(ask(Selection(singles, constraint=constraint_of(arguments))).jobs)
                yield from (_job_report(job, results.get(job), wording) for job in singles)
            for name, selection in groups:
                yield _group_report(name, ask(selection), wording)

        failed = False
        for succeeded, line in reports():
            print(line, file=sys.stdout if succeeded else sys.stderr)
            failed |= not succeeded
    return int(failed)


def _targets(arguments: Arguments) -> tuple[list[JobId], list[tuple[str, Selection]]]:
    """Single jobs, and groups with their description. A constraint narrows those that are named."""
    constraint = constraint_of(arguments)
    singles: dict[JobId, None] = {}
    groups = []
    for word in arguments.words:
        selection = select([word], constraint)
        if selection.owners:
            groups.append((f'jobs of user "{word}"', selection))
        elif selection.jobs[0][1] == WHOLE_CLUSTER:
            groups.append((f"jobs in cluster {selection.jobs[0][0]}", selection))
        else:
            singles[selection.jobs[0]] = None
    if arguments.words and arguments.has("all"):
        raise UsageError("-all cannot be combined with jobs or owners")
    if constraint and not arguments.words:
        typed = " && ".join(f"({text})" for text in arguments.values(CONSTRAINT.name))
        groups.append((f"jobs matching constraint {typed}", Selection(constraint=constraint)))
    elif arguments.has("all"):
        groups.append(("jobs", Selection()))
    if not (singles or groups):
        raise UsageError("no jobs were named: give ids, an owner, -constraint or -all")
    return list(singles), groups


def _job_report(job: JobId, result: Result | None, wording: _Wording) -> _Report:
    id = f"{job[0]}.{job[1]}"
    lines: dict[Result | None, str] = {
        "done": f"Job {id} {wording.done}",
        "already": f"Job {id} already {wording.done}",
        "wrong-status": f"Job {id} {wording.unsuited}",
        "denied": f"Permission denied to {wording.verb} job {id}",
        None: f"Job {id} not found",
    }
    return _Report(result == "done", lines[result])


def _group_report(name: str, outcome: Outcome, wording: _Wording) -> _Report:
    denied = outcome.counts.get("denied")
    if outcome.counts.get("done"):
        but = f", but for {denied} of other users" if denied else ""
        return _Report(True, f"All {name} have been {wording.done}{but}")
    why = ": permission denied" if outcome.counts.keys() == {"denied"} else ""
    return _Report(False, f"Couldn't find/{wording.verb} all {name}{why}")
