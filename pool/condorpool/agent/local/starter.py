"""The parent of one local job: `python -m condorpool.agent.local.starter DIRECTORY LOCK`.

It needs neither the agent nor the schedd. If it is killed, the job dies too.
"""

import os
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Literal

from condorpool.agent.local.attempt import LAUNCH, RESULT, STARTED, STOP, AttemptDir, Launch
from condorpool.agent.local.family import Family
from condorpool.classad import Attrs, ClassAd
from condorpool.classad.formats import long_form
from condorpool.job import HoldCode, VacateCode, stopping
from condorpool.job.runtime import SH
from condorpool.util.environment import LOCAL_JOB
from condorpool.wire.messages.stories import STDERR_TAIL
from condorpool.wire.messages.worker import JobEnded, StopJob

POLL_INTERVAL = 0.25
VACATE_TIME = 30.0
"""Seconds from the kill signal to SIGKILL, unless the job says. HTCondor's `KILLING_TIMEOUT`."""
SHUTDOWN_SPREAD = 1.0
"""At a shutdown or logout, a job may get its signal so long before its starter does."""

_SHUTDOWN = (signal.SIGTERM, signal.SIGHUP)
_AS_AT_SHUTDOWN = {code for number in _SHUTDOWN for code in (-number, 128 + number)}
_WARDEN = (SH, "-c", 'trap "" TERM HUP; read job && { read end; kill -s KILL -- "-$job"; }')
"""Kills the job's process group when the starter's end of the pipe closes."""


class _CannotStart(Exception):
    """Its arguments are a hold's reason, code and subcode."""


class Starter:
    """Runs one attempt, and writes its result."""

    def __init__(self, files: AttemptDir, launch: Launch) -> None:
        self._files, self._launch, self._job = files, launch, ClassAd(launch.ad)
        self._result = JobEnded(files.attempt, "exited")
        self._kill_at = float("inf")
        self._is_shutting_down = False
        self._wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # A signal that is ignored here, as after nohup, would be ignored by the job too.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT, *_SHUTDOWN):
            signal.signal(number, self._on_signal)

    def run(self, lock: int) -> None:
        began = time.time()
        with subprocess.Popen(
            _WARDEN, bufsize=0, stdin=subprocess.PIPE, pass_fds=[lock], start_new_session=True
        ) as warden:
            assert warden.stdin
            try:
                process = self._spawn()
            except _CannotStart as error:
                self._interrupt("held", *error.args)
            else:
                warden.stdin.write(b"%d\n" % process.pid)
                self._supervise(process)
            warden.kill()
        self._result.duration = time.time() - began
        while os.path.isdir(self._files.directory):
            with suppress(OSError):  # a full disk must not cost the exit status
                self._files.write(RESULT, self._result)
                return
            time.sleep(1)

    def _on_signal(self, number: int, _: object) -> None:
        self._is_shutting_down |= number in _SHUTDOWN

    def _spawn(self) -> subprocess.Popen[bytes]:
        launch, scratch = self._launch, self._files.path("scratch")
        environment = launch.environment | {
            LOCAL_JOB: self._files.directory,
            "_CONDOR_SCRATCH_DIR": scratch,
            "_CONDOR_JOB_AD": os.path.join(scratch, ".job.ad"),
        }
        try:
            os.scandir(launch.directory).close()
        except (OSError, ValueError) as error:
            what = f"Cannot access initial working directory {launch.directory}"
            raise _cannot(what, error, HoldCode.IWD_ERROR) from error
        with ExitStack() as stack:
            try:
                os.mkdir(scratch, 0o700)
                with open(environment["_CONDOR_JOB_AD"], "w", encoding="utf-8") as file:
                    file.write(long_form(launch.ad))
                os.umask(launch.umask)
                stdin, stdout, stderr = self._open_streams(stack)
                return subprocess.Popen(
                    launch.argv,
                    cwd=launch.directory,
                    env=environment,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                what = f"Failed to execute '{launch.argv[0]}'"
                raise _cannot(what, error, HoldCode.FAILED_TO_CREATE_PROCESS) from error

    def _open_streams(self, stack: ExitStack) -> list[int]:
        """Output and error are opened to append, so that they can be one file."""
        launch, descriptors = self._launch, []
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if launch.appends else os.O_TRUNC)
        for path, name, flags, code in (
            (launch.stdin, "input", os.O_RDONLY, HoldCode.UNABLE_TO_OPEN_INPUT),
            (launch.stdout, "output", writing, HoldCode.UNABLE_TO_OPEN_OUTPUT),
            (launch.stderr, "error", writing, HoldCode.UNABLE_TO_OPEN_OUTPUT),
        ):
            try:
                descriptors.append(os.open(path, flags | os.O_NONBLOCK, 0o666))  # a FIFO would wait
            except (OSError, ValueError) as error:
                raise _cannot(f"Failed to open '{path}' as standard {name}", error, code) from error
            stack.callback(os.close, descriptors[-1])
            with suppress(OSError):  # macOS refuses this for /dev/null
                os.set_blocking(descriptors[-1], True)
        return descriptors

    def _supervise(self, process: subprocess.Popen[bytes]) -> None:
        result, began = self._result, time.monotonic()
        family = Family(self._files.directory, process.pid)
        result.started = time.time()
        with suppress(OSError):
            self._files.write(STARTED, result.started)
        while (code := process.poll()) is None:
            if why := self._review(time.monotonic() - began):
                family.find()
                process.send_signal(stopping.kill_signal(self._job, why))
            if time.monotonic() >= self._kill_at:
                family.kill()
            if select.select([self._wakeups], [], [], POLL_INTERVAL)[0]:
                os.read(self._wakeups, 4096)
        result.exit_code, result.signal = (code, None) if code >= 0 else (None, -code)
        result.usage = _usage()
        while family.kill():
            time.sleep(0.02)
        if code != self._job.integer("JobSuccessExitCode"):
            result.stderr = _tail(self._launch.stderr)
        if result.outcome == "exited" and code in _AS_AT_SHUTDOWN:
            time.sleep(SHUTDOWN_SPREAD)
            if self._is_shutting_down:
                self._note_shutdown()

    def _review(self, elapsed: float) -> str:
        """Why the job is now to get its kill signal, if it is."""
        stop = None
        with suppress(OSError):
            stop = self._files.read(STOP, StopJob)
        if (stop and stop.fast) or not os.path.isdir(self._files.directory):
            self._interrupt("evicted", "The job was killed", VacateCode.SCHEDD_VACATE)
            self._kill_at = 0.0
        if self._result.outcome != "exited":
            return ""
        if stop:
            self._interrupt("evicted", "The job was asked to stop", VacateCode.SCHEDD_VACATE)
            why: str = stop.why
        elif self._is_shutting_down:
            self._note_shutdown()
            why = "vacate"
        elif hold := stopping.overdue(self._job, elapsed, elapsed):
            self._interrupt("held", *hold)
            why = "hold"
        else:
            return ""
        self._kill_at = time.monotonic() + stopping.vacate_time(self._job, VACATE_TIME)
        return why

    def _note_shutdown(self) -> None:
        reason = "The machine that submitted the job was shutting down"
        self._interrupt("evicted", reason, VacateCode.STARTD_SHUTDOWN)

    def _interrupt(
        self, outcome: Literal["evicted", "held"], reason: str, code: int, subcode: int = 0
    ) -> None:
        """The first cause stands."""
        if (result := self._result).outcome == "exited":
            result.outcome, result.reason = outcome, reason
            result.hold_code, result.hold_subcode = int(code), subcode


def _cannot(what: str, error: OSError | ValueError, code: HoldCode) -> _CannotStart:
    if isinstance(error, OSError):
        return _CannotStart(f"{what}: {error.strerror}", code, error.errno or 0)
    return _CannotStart(f"{what}: {error}", code, 0)


def _tail(path: str) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_TAIL))
                return file.read(STDERR_TAIL)
    return None


def _usage() -> Attrs:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"RemoteUserCpu": usage.ru_utime, "RemoteSysCpu": usage.ru_stime}


if __name__ == "__main__":
    attempt_dir = AttemptDir(sys.argv[1])
    if to_run := attempt_dir.read(LAUNCH, Launch):
        Starter(attempt_dir, to_run).run(int(sys.argv[2]))
