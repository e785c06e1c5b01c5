"""One attempt's container."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from condorpool.errors import Error
from condorpool.job import HoldCode
from condorpool.job.in_place import runs_in_place
from condorpool.startd.containers.cache import Store
from condorpool.startd.containers.calls import Call
from condorpool.startd.containers.planning import TMP, own_directories, plan_run
from condorpool.startd.containers.request import Enter, Image, Launcher, Request
from condorpool.startd.events import Stage
from condorpool.startd.linux import procfs
from condorpool.startd.linux.processes import Processes, ProcFamily
from condorpool.startd.linux.spawn import FileAction
from condorpool.startd.linux.watchdog import read_small
from condorpool.startd.sandbox.files import JobFault
from condorpool.startd.sandbox.launch import Launch


@dataclass(slots=True, eq=False)
class Container:
    """It is made anew for each execution, from the image that the attempt began with."""

    processes: Processes
    launcher: Launcher
    name: str
    store: Store | None = None
    """None for a file or directory."""
    image: Image | None = None
    """Known once it is pulled."""
    fault: JobFault | None = None
    """Why the runtime could not start the job."""
    _call: Call | None = None

    def spawn(
        self,
        stage: Stage,
        family: ProcFamily,
        launch: Launch,
        sandbox: str,
        streams: Sequence[FileAction],
    ) -> int:
        with suppress(FileExistsError):
            os.mkdir(f"{sandbox}/{TMP}")
        files = stage.job.text("Iwd") if runs_in_place(stage.job) else sandbox
        image = self.image or Image(os.path.join(files, self.name))
        run = plan_run(stage.job, stage.slot, launch, sandbox, image)
        store = self.store.directory if self.store else ""
        request = Request(self.launcher, run, store, own_directories(launch, sandbox))
        self._call = Call(self.processes, family, request, streams)
        return self._call.pid

    def status(self, of_process: int | None) -> int | None:
        """How the job ended, given how the process from `spawn` did."""
        call, self._call = self._call, None
        if not call:
            return of_process
        answer = call.finish()
        if answer and not answer.error:
            return answer.status
        if answer or (of_process or 0) > 0:
            why = answer.error if answer else f"it ended with status {of_process}"
            reason = f"{self.launcher.kind} cannot run the job in {self.name}: {why}"
            self.fault = JobFault(reason, HoldCode.FAILED_TO_CREATE_PROCESS)
            return None
        return of_process

    def spawn_shell(
        self,
        family: ProcFamily,
        launch: Launch,
        command: str,
        terminal: str,
        streams: Sequence[FileAction],
    ) -> int:
        pid, environment = self._job_process()
        environment |= launch.environment | ({"TERM": terminal} if terminal else {})
        enter = Enter(pid, command, launch.directory, environment)
        call = Call(self.processes, family, enter, streams)
        call.finish()
        return call.pid

    def _job_process(self) -> tuple[int, dict[str, str]]:
        """A process of the job, and its environment unless it has cleared that."""
        pids = procfs.sample([self._call.pid] if self._call else [], procfs.child_finder()).pids
        inside = [pid for pid in pids if _is_inside(pid)]
        if not inside:
            raise Error("the job's container is still starting")
        environments = {pid: _environment(pid) for pid in inside}
        pid = max(inside, key=lambda pid: "_CONDOR_SCRATCH_DIR" in environments[pid])
        return pid, environments[pid] if "_CONDOR_SCRATCH_DIR" in environments[pid] else {}


def _is_inside(pid: int) -> bool:
    """Whether a process has a root directory of its own, and has given up all capabilities."""
    try:
        has_own_root = not os.path.samefile(f"/proc/{pid}/root", "/")
    except OSError:
        return False
    return has_own_root and b"\nCapPrm:\t0000000000000000\n" in read_small(f"/proc/{pid}/status")


def _environment(pid: int) -> dict[str, str]:
    pairs = read_small(f"/proc/{pid}/environ").decode(errors="replace").split("\0")
    return dict(pair.split("=", 1) for pair in pairs if pair.find("=") > 0)
