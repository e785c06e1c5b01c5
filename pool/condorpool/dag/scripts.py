"""PRE, POST and HOLD scripts, as processes on the submitter's machine.

None outlives the runner, so a script that is run again after a crash never meets its old self.
"""

import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from condorpool.dag.facts import ScriptEnded
from condorpool.dag.graph import Script, When
from condorpool.dag.plan import Plan
from condorpool.dag.scheduler import NodeRun, Phase, Scheduler
from condorpool.job.runtime import SH

CANNOT_START = 127
"""The exit code of a script that could not be started, as in the shell."""

_WARDEN = (SH, "-c", "read line; kill -s KILL 0")
"""Leads the scripts' process group, and ends it when the runner's end of the pipe closes."""


def macros_for(run: NodeRun, when: When, scheduler: Scheduler, dag_id: int) -> dict[str, object]:
    """What a script's arguments may stand for, by upper-case name."""
    attempt, phases = run.attempt, scheduler.phases
    macros: dict[str, object] = {
        "$NODE": run.node.name,
        "$JOB": run.node.name,
        "$RETRY": attempt.retry,
        "$MAX_RETRIES": run.node.retries,
        "$DAGID": dag_id,
        "$DAG_STATUS": scheduler.status.value,
        "$NODE_COUNT": phases.total(),
        "$QUEUED_COUNT": phases[Phase.QUEUED],
        "$DONE_COUNT": phases[Phase.DONE],
        "$FAILED_COUNT": phases[Phase.FAILED],
        "$FUTILE_COUNT": phases[Phase.FUTILE],
    }
    if when == "PRE":
        return macros
    codes = sorted(Counter(attempt.codes.values()).items())
    return macros | {
        "$CLUSTERID": attempt.cluster,
        "$JOBID": f"{attempt.cluster}.{attempt.jobs - 1}",
        "$JOB_COUNT": attempt.jobs,
        "$JOB_ABORT_COUNT": attempt.ended - len(attempt.codes),
        "$RETURN": attempt.code,
        "$SUCCESS": not attempt.code,
        "$PRE_SCRIPT_RETURN": attempt.pre_code,
        "$EXIT_CODES": ",".join(str(code) for code, _ in codes),
        "$EXIT_CODE_COUNTS": ",".join(f"{code}:{count}" for code, count in codes),
        "$EXIT_CODE_LIST": ",".join(str(attempt.codes.get(n, "")) for n in range(attempt.jobs)),
    }


class Scripts:
    """The running scripts of one DAG."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._say = say
        self._running: dict[subprocess.Popen[bytes], tuple[str, When]] = {}
        self._ended: list[ScriptEnded] = []
        self._warden: subprocess.Popen[bytes] | None = None

    def running(self) -> Counter[When]:
        return Counter(when for _, when in self._running.values())

    def start(self, run: NodeRun, when: When, macros: Mapping[str, object]) -> None:
        name, script = run.node.name, run.node.scripts[when]
        directory = os.path.join(self._plan.cwd, run.node.directory)
        program, *arguments = script.argv
        argv = [
            os.path.join(directory, program),
            *(str(macros.get(a.upper(), a)) for a in arguments),
        ]
        self._say(f"Node {name}: running its {when} script.")
        try:
            self._running[self._spawn(script, argv, directory)] = name, when
        except OSError as error:
            self._say(f"Node {name}: its {when} script cannot start: {error}")
            self._ended.append(ScriptEnded(name, when, CANNOT_START, time.time(), str(error)))

    def ended(self) -> list[ScriptEnded]:
        """Those that have ended since the last call."""
        for process in [process for process in self._running if process.poll() is not None]:
            name, when = self._running.pop(process)
            self._ended.append(ScriptEnded(name, when, process.returncode, time.time()))
        ended, self._ended = self._ended, []
        return ended

    def kill(self, is_doomed: Callable[[str], bool]) -> None:
        """End the scripts of some nodes. Their children end at `close`."""
        for process, (name, _) in self._running.items():
            if is_doomed(name):
                process.kill()

    def close(self) -> None:
        if self._warden:
            self._warden.communicate()
        self._warden = None

    def _spawn(self, script: Script, argv: list[str], directory: str) -> subprocess.Popen[bytes]:
        if not self._warden or self._warden.poll() is not None:
            self._warden = subprocess.Popen(_WARDEN, stdin=subprocess.PIPE, process_group=0)
        with ExitStack() as stack:
            debug = subprocess.DEVNULL
            if script.debug_file:
                path = os.path.join(directory, script.debug_file)
                debug = stack.enter_context(open(path, "ab")).fileno()
            return subprocess.Popen(
                argv,
                cwd=directory,
                env=self._plan.environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if script.debug_streams == "STDERR" else debug,
                stderr=subprocess.DEVNULL if script.debug_streams == "STDOUT" else debug,
                process_group=self._warden.pid,
            )
