"""`condor_submit --wait` and `-interactive`, which go on after the jobs are queued."""

import signal
import sys
from contextlib import suppress
from typing import TextIO

from condorpool.classad import ClassAd
from condorpool.client.pool import Pool
from condorpool.client.submission import Submission
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.views.failure_counts import FailureCounts, unsuccessful_jobs
from condorpool.views.progress import Bars, Tally
from condorpool.wire.errors import Unreachable

MAX_SHOWN = 5


def watch(pool: Pool, jobs: Submission, file: TextIO) -> int:
    """Show progress until every job has ended. The status is 0 only if all succeeded."""
    name, held = f"cluster {', '.join(map(str, jobs.clusters))}", 0
    reasons: set[str] = set()
    failures = FailureCounts(pool)
    with Bars(file) as bars:
        for counts in jobs.progress():
            running, idle = counts[Status.RUNNING], counts[Status.IDLE]
            if counts[Status.HELD] != held and len(reasons) < MAX_SHOWN:
                for ad in _held(pool, jobs):
                    if (reason := ad.text("HoldReason")) not in reasons:
                        reasons.add(reason)
                        bars.say(f"Job {_id(ad)} is held: {reason}")
            held = counts[Status.HELD]
            done = len(jobs) - running - idle - held
            with suppress(Unreachable):  # waiting outlasts a schedd's restart
                finished = jobs.clusters if done == len(jobs) else ()
                failures.update(dict.fromkeys(jobs.clusters, done), finished)
            tally = Tally(name, len(jobs), done, running, idle, held)
            bars.show([tally.having(*failures.of(jobs.clusters))])
    failed = list(unsuccessful_jobs(pool, jobs.clusters).values())
    for ad in failed[:MAX_SHOWN]:
        print(f"Job {_id(ad)} {_ending(ad)}.", file=sys.stderr)
    if count := max(len(failed), sum(failures.of(jobs.clusters))):  # the history may drop some
        print(f"{count} of {len(jobs)} job(s) did not succeed.", file=sys.stderr)
    return 1 if count else 0


def interact(pool: Pool, jobs: Submission) -> int:
    """Give the user a shell in the job once it runs, and remove the job when they leave."""
    from condorpool.cli.commands.ssh_to_job import main as ssh_to_job

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        print("Waiting for job to start...", flush=True)
        _await_start(pool, jobs)
        return ssh_to_job(["-name", pool.schedd, f"{jobs.clusters[0]}.0"])
    finally:
        pool.remove(jobs, reason="the interactive session ended")


def _await_start(pool: Pool, jobs: Submission) -> None:
    for counts in jobs.progress():
        if counts[Status.RUNNING]:
            return
        if counts[Status.HELD] and (ads := _held(pool, jobs)):
            raise Error(f"the job was held: {ads[0].text('HoldReason')}")
    raise Error("the job left the queue before it started")


def _held(pool: Pool, jobs: Submission) -> list[ClassAd]:
    constraint, wanted = f"JobStatus == {Status.HELD:d}", ("ClusterId", "ProcId", "HoldReason")
    return list(pool.jobs(jobs, constraint=constraint, attributes=wanted, limit=MAX_SHOWN))


def _id(ad: ClassAd) -> str:
    return f"{ad.integer('ClusterId')}.{ad.integer('ProcId')}"


def _ending(ad: ClassAd) -> str:
    if ad.integer("JobStatus") == Status.REMOVED:
        return "was removed"
    if ad.holds("ExitBySignal"):
        return f"was killed by signal {ad.integer('ExitSignal')}"
    return f"exited with status {ad.integer('ExitCode')}"
