"""The doctor's checks of a running pool, in a cluster or local: its daemons, and a probe job."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from condorpool.cli.doctor.diagnosis import Fault
from condorpool.client.collector import PartialAnswer
from condorpool.client.explaining import analyze_match, can_ever_match
from condorpool.client.pool import Pool
from condorpool.client.prefetch import Prefetch
from condorpool.client.stories import LostWorker
from condorpool.client.submission import Submission
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.views.stories import lost_worker_lines
from condorpool.wire.errors import Refused, Unreachable

GREETING = "hello from the doctor\n"
ANSWER_TIMEOUT = 7.0
"""Longer than the collector waits for a shard."""
_STARTING = 'Autoscaled && PendingWorkers > 0 && PendingReason == ""'
_SEE_DOCTOR = re.compile("; `[a-z ]+ doctor` may say why")
_FOR_A_LOST_WORKER = (
    "start that worker again, or mend its network. Its jobs rerun at once if it comes back "
    "without them, or if its Node is deleted or marked out of service"
)

Locate = Callable[[str, str], Fault | None]
"""Given what is wrong and with which daemon, the fault as that daemon's pod explains it."""


class Untried(Error):
    """A check came to no verdict."""


class _TurnedAway(Error):
    """A daemon took a connection, and then no request."""


def daemon_faults(pool: Pool, locate: Locate = lambda *_: None) -> Iterator[Fault]:
    """Ask every daemon at once."""
    known = ["collector", "negotiator", *pool.profile.schedds()]
    asked = {name: Prefetch(partial(_ask, pool, name)) for name in known}
    for name in pool.schedds:  # only the collector knows of those that are being removed
        if name not in asked:
            asked[name] = Prefetch(partial(_ask, pool, name))
    for name, question in asked.items():
        try:
            lost = question.result(max(0, ANSWER_TIMEOUT - question.age))
        except PartialAnswer as error:
            pods = pool.settings(cached=True).shard_pods
            for shard in error.shards:
                host = f"collector-{pods[shard] if shard < len(pods) else 0}"
                yield _fault(f"collector shard {shard} does not answer", host, locate)
        except TimeoutError:
            yield _fault(f"{name} does not answer in {ANSWER_TIMEOUT:g} s", name, locate)
        except Unreachable as error:
            cause = _SEE_DOCTOR.sub("", str(error))
            yield _fault(f"{name} does not answer: {cause}", name, locate)
        except _TurnedAway as reason:
            remedy = f"correct what it names, or see the log of {name}"
            what = f"{name} turns requests away: {reason}"
            yield Fault(what, remedy, passing=True, unexplained=True)
        else:
            for line in lost_worker_lines(lost):
                yield Fault(line, _FOR_A_LOST_WORKER, passing=True, unexplained=True)


def _ask(pool: Pool, daemon: str) -> list[LostWorker]:
    """Raises unless it answers. A schedd also tells which workers it has lost."""
    pool.ping(daemon)
    try:
        if daemon == "collector":
            list(pool.count_ads("Collector"))
        elif daemon != "negotiator":
            pool.at(daemon).totals()
            with suppress(Refused):  # by an older schedd
                return pool.at(daemon).lost_workers()
    except Unreachable as error:  # a halted schedd takes connections, and gives its reason
        raise _TurnedAway(str(error)) from error
    return []


def _fault(what: str, daemon: str, locate: Locate) -> Fault:
    remedy = f"see the log of {daemon}, and restart it if it hangs"
    return locate(what, daemon) or Fault(what, remedy, passing=True)


def probe_faults(pool: Pool, timeout: float, must_start: bool = True) -> Iterator[Fault]:
    """Send a file to a small job, and have it sent back.

    Unless it `must_start`, it is no fault that it waits for a worker that is starting or busy.
    """
    with tempfile.TemporaryDirectory(prefix="condorpool-doctor-") as name:
        directory = Path(name)
        (directory / "in").write_text(GREETING)
        probe = pool.submit(
            {
                "executable": "/bin/cat",
                "transfer_executable": "false",
                "should_transfer_files": "YES",
                "initialdir": name,
                "input": "in",
                "output": "out",
                "request_memory": "32MB",
                "request_disk": "1MB",
                "batch_name": "doctor",
            }
        )
        try:
            fault = _await(pool, probe, timeout, must_start)
        finally:
            pool.remove(probe, reason="the doctor's probe is over")
        if fault:
            yield fault
        elif not (directory / "out").exists() or (directory / "out").read_text() != GREETING:
            yield Fault(
                "the probe job ended without its output",
                f"see how it ended: condor_history -l {probe.clusters[0]}",
            )


def _await(pool: Pool, probe: Submission, timeout: float, must_start: bool) -> Fault | None:
    try:
        if not any(counts[Status.HELD] for counts in probe.progress(timeout)):
            return None
    except TimeoutError:
        pass
    for job in pool.jobs(probe):
        status = Status(job.integer("JobStatus"))
        if status is Status.HELD:
            return Fault(f"the probe job is held: {job.text('HoldReason')}", "correct that cause")
        if status is Status.IDLE:
            why = analyze_match(pool, job)
            if not must_start and can_ever_match(pool, job) and (obstacle := _obstacle(pool)):
                raise Untried(f"it did not start while {obstacle}; `-wait 120` waits longer")
            return Fault(
                " ".join([f"the probe job did not start in {timeout:.0f} s.", *why]),
                "add workers, or let their START accept a small job",
            )
        return Fault(
            f"the probe job started, but its output was not here in {timeout:.0f} s",
            f"see the log of {job.text('RemoteHost') or 'the courier'}",
            passing=True,
        )
    return None


def _obstacle(pool: Pool) -> str:
    """Why a healthy pool may start no job just now."""
    if list(pool.ads("WorkerGroup", constraint=_STARTING, attributes="Name")):
        return "a worker is starting"
    if list(pool.ads("Machine", constraint='State == "Claimed"', attributes="Name", limit=1)):
        return "other jobs run"
    return ""
