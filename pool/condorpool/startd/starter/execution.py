"""One attempt's files and processes."""

import asyncio
import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from condorpool.job import HoldCode
from condorpool.job.results import LOG_ATTRIBUTES
from condorpool.startd.containers.container import Container
from condorpool.startd.events import Stage, Usage
from condorpool.startd.image.contents import blame_image
from condorpool.startd.linux.executables import diagnose
from condorpool.startd.linux.isolation import Confinement
from condorpool.startd.linux.processes import Processes, ProcFamily
from condorpool.startd.linux.spawn import FileAction
from condorpool.startd.sandbox.files import JobFault, Sandbox
from condorpool.startd.sandbox.launch import Launch
from condorpool.startd.sandbox.private_tmp import PrivateTmp
from condorpool.startd.starter.chirp import ChirpProxy
from condorpool.startd.transfer.blobs import Sources
from condorpool.wire.messages.stories import STDERR_TAIL

if TYPE_CHECKING:
    from condorpool.startd.direct.attempt import DirectTransfers

_NOWHERE = os.open(os.devnull, os.O_RDWR)


@dataclass(slots=True, eq=False)
class Execution:
    """One attempt as the starter knows it. `state.run.Run` is the state's view of it."""

    stage: Stage
    family: ProcFamily
    in_place: bool
    in_any_image: bool = False
    """Whether the worker runs from the runtime, in an image that may lack anything."""
    confinement: Confinement = field(default_factory=Confinement)
    workspace: str | None = None
    """The directory above its sandbox, which it can write too, until it is collected."""
    sandbox: Sandbox | None = None
    tmp: PrivateTmp | None = None
    """Its own /tmp, from when it is spawned until it is collected."""
    container: Container | None = None
    plan: Callable[[], Launch] | None = None
    """Made when needed, since an environment takes more memory than all the rest."""
    chirp: ChirpProxy | None = None
    direct: "DirectTransfers | None" = None
    """If it has URLs or credentials, until it is collected."""
    pid: int | None = None
    """Of its first process, while that runs."""
    status: int | None = None
    """How that last ended: its exit code, or the negated signal."""
    sweeping: bool = False
    resumed: bool = False
    """Whether it goes on from a checkpoint, and so adds to its streams."""
    task: asyncio.Task[object] | None = None
    """The transfer in hand."""
    saving: asyncio.Timeout | None = None
    """The time that is left for the checkpoint of its eviction, while that is on its way."""
    since: float = field(default_factory=time.time)
    measured: Usage = field(default_factory=Usage)
    sandbox_disk: int = 0
    sandbox_files: int = 0
    memory_files: dict[tuple[str, int], int] = field(default_factory=dict)
    """The KiB of each memfd and tmpfs file that it has open, by mount point and inode."""
    streamed: dict[str, int] = field(default_factory=dict)
    """How much of each stream has been sent."""
    blobs: Sources = field(default_factory=dict)
    """Where its large outputs are, by digest."""

    @property
    def owner(self) -> str:
        return self.stage.job.text("Owner")

    def directories(self) -> list[str]:
        """Those whose files count as its disk. None lies in another."""
        paths = [place.path for place in (self.sandbox, self.tmp) if place]
        if self.workspace is None:
            return paths
        return [self.workspace, *(p for p in paths if os.path.dirname(p) != self.workspace)]

    def usage(self, user_cpu: float = 0.0, system_cpu: float = 0.0) -> Usage:
        """The attempt's usage so far, given the CPU time of its live processes."""
        family, measured = self.family, self.measured
        measured.peak_memory = max(measured.peak_memory, measured.memory, family.peak_memory)
        return Usage(
            round(family.user_cpu + user_cpu, 3),
            round(family.system_cpu + system_cpu, 3),
            measured.memory,
            measured.peak_memory,
            measured.disk,
            measured.received,
            measured.files,
            measured.digest,
            measured.threads,
        )

    def start(self, processes: Processes, launch: Launch) -> int:
        """Spawn the job's program, or raise `JobFault`."""
        if self.container:
            return self._start_in(self.container, launch)

        def spawn() -> int:
            with ExitStack() as opened:
                actions = _as_streams(self._open_streams(launch, opened))
                actions += self.confinement.inherited
                try:
                    return processes.spawn(self.family, launch.argv, launch.environment, actions)
                except (OSError, ValueError) as error:
                    raise self._cannot_execute(launch, error) from error

        return self.within(launch.directory, spawn)

    def within(self, directory: str, spawn: Callable[[], int]) -> int:
        """Spawn under confinement, from `directory`.

        This changes the whole worker's working directory, so the worker uses no relative path.
        """

        def from_directory() -> int:
            try:
                place = self.confinement.open(directory, os.O_PATH | os.O_DIRECTORY)
                try:
                    os.fchdir(place)
                finally:
                    os.close(place)
            except OSError as error:
                reason = f"Cannot access initial working directory {directory}: {error.strerror}"
                raise JobFault(reason, HoldCode.IWD_ERROR, error.errno) from error
            return spawn()

        try:
            return self.confinement.run(from_directory)
        finally:
            os.chdir("/")

    def read_as_job(self, path: str) -> int:
        """Open a plain file that the job itself could read."""
        descriptor = self.confinement.run(
            lambda: self.confinement.open(path, os.O_RDONLY | os.O_NONBLOCK)
        )
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "It is not a plain file")
        return descriptor

    def stderr_tail(self) -> bytes | None:
        """The end of its stderr, if that went to a file which can still be read."""
        with suppress(OSError, ValueError, JobFault):
            if self.plan and (path := self.plan().stderr) != os.devnull:
                with open(self.read_as_job(path), "rb") as file:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_TAIL))
                    return file.read(STDERR_TAIL)
        return None

    def _start_in(self, container: Container, launch: Launch) -> int:
        """Only its streams are opened under confinement, since a runtime has to mount."""
        assert self.sandbox
        with ExitStack() as opened:
            streams = _as_streams(self.confinement.run(lambda: self._open_streams(launch, opened)))
            return container.spawn(self.stage, self.family, launch, self.sandbox.path, streams)

    def _open_streams(self, launch: Launch, opened: ExitStack) -> tuple[int, int, int]:
        def open_stream(path: str, flags: int, what: str) -> int:
            if path == os.devnull:
                return _NOWHERE
            try:
                # A named pipe must not make the worker wait.
                descriptor = self.confinement.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
            except OSError as error:
                code = HoldCode.UNABLE_TO_OPEN_OUTPUT if flags else HoldCode.UNABLE_TO_OPEN_INPUT
                reason = f"Failed to open '{path}' as standard {what}: {error.strerror}"
                raise JobFault(reason, code, error.errno) from error
            opened.callback(os.close, descriptor)
            os.set_blocking(descriptor, True)
            if flags:
                self._begin_stream(path, descriptor, what)
            return descriptor

        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        stdin = open_stream(launch.stdin, os.O_RDONLY, "input")
        stdout = open_stream(launch.stdout, writing, "output")
        if launch.stderr == launch.stdout:
            return stdin, stdout, stdout
        return stdin, stdout, open_stream(launch.stderr, writing, "error")

    def _begin_stream(self, path: str, descriptor: int, what: str) -> None:
        """Empty the file, unless the job adds to it."""
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return
        if self.in_place and self._is_user_log(status):
            reason = f"Failed to open '{path}' as standard {what}: it is the job's user log"
            raise JobFault(reason, HoldCode.UNABLE_TO_OPEN_OUTPUT, errno.EEXIST)
        if not self.resumed and (status.st_size or self.in_place):  # there, to renew its time
            os.ftruncate(descriptor, 0)
        if self.sandbox:
            self.sandbox.keep_stream(path, descriptor)

    def _is_user_log(self, status: os.stat_result) -> bool:
        job = self.stage.job
        for log in filter(None, map(job.text, LOG_ATTRIBUTES)):
            with suppress(OSError, ValueError):
                if os.path.samestat(status, os.stat(os.path.join(job.text("Iwd"), log))):
                    return True
        return False

    def _cannot_execute(self, launch: Launch, error: OSError | ValueError) -> JobFault:
        number = getattr(error, "errno", errno.EINVAL)
        cause = error.strerror if isinstance(error, OSError) else error
        if number in (errno.ENOEXEC, errno.ENOENT):
            of_image = self.in_any_image and blame_image(number, launch, self._head)
            cause = of_image or diagnose(number, self._head(launch.argv[0])) or cause
        reason = f"Failed to execute '{self.stage.job.text('Cmd') or launch.argv[0]}': {cause}"
        return JobFault(reason, HoldCode.FAILED_TO_CREATE_PROCESS, number)

    def _head(self, program: str) -> bytes:
        try:
            with open(self.confinement.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(200)
        except OSError:
            return b""


def _as_streams(descriptors: tuple[int, int, int]) -> list[FileAction]:
    return [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(descriptors)]
