"""The agent's part in local jobs: report the attempts on disk, and start and stop starters.

It remembers nothing that matters, so a new agent goes on where a killed one was.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cached_property, lru_cache, partial

from condorpool.agent.local.attempt import ATTEMPTS, LAUNCH, LOCK, RESULT, STARTED, STOP, AttemptDir
from condorpool.agent.local.launching import plan_launch
from condorpool.client.agent_state import submitted
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.errors import Error
from condorpool.job import HoldCode, JobId, VacateCode
from condorpool.job.universe import SUBMIT_ID
from condorpool.util import locks
from condorpool.util.durable import sync_directory
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Refused
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.local import LocalStart, ReportLocalJobs
from condorpool.wire.messages.worker import JobEnded, StopJob

SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 1.0
"""Between reports: short just after news, and longer as the quiet lasts."""
UNQUEUED_LIFETIME = 3600.0
"""A copy whose cluster was never seen in the queue is kept so long: its submit may be repeating."""

_ATTEMPT = r"/[0-9]+\.[0-9]+\.[0-9]+$"
_STARTER = f"{__package__}.starter"
_NOT_OURS = (
    "This machine has no record of having submitted the job, and runs only what it submitted. "
    "Submit it again"
)


class LocalJobs:
    """The local jobs of one state directory."""

    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir, self._mailbox = state_dir, state_dir.mailbox()
        self._read = lru_cache(4)(partial(submitted.read, state_dir))
        self._news = self._due = 0.0
        self._kept: dict[str, int] = {}
        self._queued: set[str] = set()
        """The copies whose clusters have been seen in the queue."""
        self._unstarted: list[JobEnded] = []
        self._failed: set[JobId] = set()
        """The jobs whose last starter died before it had started them."""
        self.is_busy = False
        """Whether it had attempts at the last report."""

    def pause(self) -> float:
        """Seconds until the next report is due."""
        is_needed = self.is_busy or self._queued
        return max(0.0, self._due - time.monotonic()) if is_needed else float("inf")

    def supervise(self, connection: BlockingConnection, is_awaited: bool) -> None:
        """Report, if that is due. `is_awaited` says that the schedd has local jobs of ours."""
        kept, now = submitted.kept(self._state_dir), time.monotonic()
        if kept.keys() - self._kept.keys():
            self._news = self._due = now
        self._kept = kept
        if now < self._due:
            return
        attempts = self._attempts()
        if is_awaited or kept or attempts or self._unstarted:
            try:
                self._report(connection, attempts)
            except Refused as error:  # deliveries must go on, since they may make room
                if not error.may_pass:
                    raise
        else:
            self.is_busy, self._queued = False, set()
        now = time.monotonic()
        self._due = now + min(LONGEST_PAUSE, SHORTEST_PAUSE + (now - self._news) / 10)

    def stop_all(self) -> None:
        """The pool is gone."""
        for attempt, files in self._attempts().items():
            _stop(files, StopJob(attempt, "vacate"))

    def _attempts(self) -> dict[Attempt, AttemptDir]:
        paths = self._state_dir.entries(ATTEMPTS)
        found = (AttemptDir(path) for path in paths if re.search(_ATTEMPT, path))
        return {files.attempt: files for files in found}

    def _report(self, connection: BlockingConnection, attempts: dict[Attempt, AttemptDir]) -> None:
        self.is_busy |= bool(attempts)
        report = ReportLocalJobs(self._mailbox, os.uname().nodename, [], list(self._unstarted))
        report.clusters = list(self._kept.values())
        for attempt, files in attempts.items():
            if result := self._result_of(files):
                report.ended.append(result)
            else:
                report.running.append((attempt, files.read(STARTED, float)))
        orders = connection.call(report)
        self._unstarted.clear()
        for result in report.ended:
            if result.attempt in attempts:
                _delete(attempts[result.attempt].directory)
        stopped = [_stop(attempts[stop.attempt], stop) for stop in orders.stop]
        for start in orders.start:
            self._start(start)
        self._drop_copies(set(orders.gone))
        self.is_busy = bool(report.running or orders.start)
        if report.ended or orders.start or any(stopped):
            self._news = time.monotonic()

    def _result_of(self, files: AttemptDir) -> JobEnded | None:
        """None for as long as any of its processes may be left."""
        if locks.is_held(files.path(LOCK)):
            return None
        job, had_failed = files.attempt[:2], files.attempt[:2] in self._failed
        if result := files.read(RESULT, JobEnded):
            self._failed.discard(job)
            return result
        from condorpool.agent.local.family import Family

        if Family(files.directory).kill():
            return None
        if (started := files.read(STARTED, float)) is not None:
            reason = "The job's starter was killed, or the machine that submitted it was restarted"
            code = VacateCode.RECONNECT_FAILED
            return JobEnded(files.attempt, "evicted", started, reason=reason, hold_code=code)
        self._failed.add(job)
        reason = f"The job's starter died: see {self._state_dir.path('courier.log')}"
        if had_failed:
            return _hold(files.attempt, reason)
        return JobEnded(files.attempt, "evicted", reason=reason)

    def _start(self, start: LocalStart) -> None:
        state_dir, attempt = self._state_dir, start.attempt
        files = AttemptDir(state_dir.path(ATTEMPTS, "{}.{}.{}".format(*attempt)))
        try:
            copy = self._read(attempt.cluster, str(start.ad.get(SUBMIT_ID)))
            if copy is None or not 0 <= attempt.proc < len(copy.procs):
                self._unstarted.append(_hold(attempt, _NOT_OURS))
                return
            launch = plan_launch(copy, start, state_dir.profile.pin(), self._tools)
            os.makedirs(files.directory, mode=0o700)
            for directory in (state_dir.path(ATTEMPTS), state_dir.directory):
                sync_directory(directory)
            files.write(LAUNCH, launch)
            with locks.claim(files.path(LOCK)) as lock:
                assert lock is not None
                state_dir.detach(lock, _STARTER, files.directory, str(lock))
        except (Error, OSError, subprocess.CalledProcessError) as error:
            _delete(files.directory)
            self._unstarted.append(_hold(attempt, f"The agent cannot start the job: {error}"))

    @cached_property
    def _tools(self) -> str:
        """A directory with the tools under HTCondor's names."""
        directory = self._state_dir.path("bin")
        subprocess.run([sys.executable, "-Pm", "condorpool.cli.shims", directory], check=True)
        return directory

    def _drop_copies(self, gone: set[int]) -> None:
        for path, cluster in self._kept.items():
            with suppress(FileNotFoundError):
                if cluster in gone and (
                    path in self._queued or time.time() - os.path.getmtime(path) > UNQUEUED_LIFETIME
                ):
                    os.unlink(path)
        self._queued = {path for path, cluster in self._kept.items() if cluster not in gone}


def _hold(attempt: Attempt, reason: str) -> JobEnded:
    return JobEnded(attempt, "held", reason=reason, hold_code=HoldCode.FAILED_TO_CREATE_PROCESS)


def _stop(files: AttemptDir, stop: StopJob) -> bool:
    """Tells whether that is news. If it cannot be written, the schedd asks again."""
    with suppress(OSError):
        if files.read(STOP, StopJob) != stop:
            files.write(STOP, stop)
            return True
    return False


def _delete(directory: str) -> None:
    """It is renamed first, since the job may have left what cannot be deleted."""
    with suppress(FileNotFoundError):
        os.rename(directory, ended := f"{directory}-{os.urandom(4).hex()}.ended")
        shutil.rmtree(ended, ignore_errors=True)
