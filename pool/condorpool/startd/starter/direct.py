"""Gives the attempts that have URLs or credentials their direct transfers."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from condorpool.classad import Attrs
from condorpool.daemon.process import Daemon
from condorpool.job.credentials import CREDENTIAL_FILES, credential_files
from condorpool.job.names import JOB_AD, MACHINE_AD
from condorpool.job.urls import BUILT_IN, OUTPUT_URL_ATTRIBUTES
from condorpool.startd.direct.credential_files import variables_for
from condorpool.startd.direct.plugins import Plugin, Runner, Spawn, find_plugins
from condorpool.startd.events import Stage
from condorpool.startd.image.contents import SECRETS
from condorpool.startd.image.watch import Image
from condorpool.startd.links import Links
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.linux.processes import Processes, ProcFamily
from condorpool.startd.linux.spawn import FileAction
from condorpool.startd.sandbox.launch import Launch
from condorpool.startd.sandbox.private_tmp import PrivateDirectories, PrivateTmp
from condorpool.startd.sandbox.workspace import Workspace
from condorpool.startd.starter.execution import Execution
from condorpool.startd.transfer.cache import InputCache

if TYPE_CHECKING:
    from condorpool.startd.direct.attempt import DirectTransfers
    from condorpool.startd.direct.versions import Versions

_PATH = "/usr/local/bin:/usr/bin:/bin"


def needs_direct(stage: Stage, in_place: bool) -> bool:
    job = stage.job
    if any(map(job.get, CREDENTIAL_FILES)):
        return True
    return not in_place and (
        "://" in "".join(map(job.text, OUTPUT_URL_ATTRIBUTES))
        or any("://" in file.url for file in stage.inputs + stage.checkpoint)
    )


class Direct:
    """The worker's plugins and the URLs that it knows. urllib3 is loaded when a job needs it."""

    def __init__(
        self,
        daemon: Daemon,
        links: Links,
        processes: Processes,
        isolation: Isolation,
        cache: InputCache,
        image: Image | None,
        private: PrivateDirectories,
        linked: Mapping[str, int],
    ) -> None:
        self._private, self._linked = private, linked
        self._daemon, self._links, self._processes = daemon, links, processes
        self._isolation, self._cache = isolation, cache
        self._secrets = SECRETS if image and os.path.isdir(SECRETS) else ""
        is_default = "SSL_CERT_FILE" not in os.environ
        self._ca_file = image.contents.ca_store if image and is_default else None
        self._plugins: dict[str, Plugin] = {}
        self._versions: Versions | None = None
        self._renewals: dict[Execution, asyncio.Task[object]] = {}
        self.has_plugins = asyncio.Event()
        """Set once it is known which there are."""

    async def detect_plugins(self, advertise: Callable[[Attrs], None]) -> None:
        if programs := self._daemon.config.words("FILETRANSFER_PLUGINS"):
            self._plugins |= await find_plugins(self._processes, programs)
            advertise({"HasFileTransferPluginMethods": ",".join([*BUILT_IN, *self._plugins])})
        self.has_plugins.set()

    def attach(self, execution: Execution, workspace: Workspace) -> None:
        """`detach` must follow."""
        from condorpool.startd.direct.attempt import DirectTransfers, Rights, Worker
        from condorpool.startd.direct.versions import Versions

        assert execution.sandbox
        self._versions = self._versions or Versions()
        worker = Worker(
            *(self._links, self._processes, self._cache, self._versions, self._plugins),
            self._secrets,
            self._ca_file,
            self._daemon.config.number("URL_TRANSFER_RETRY_TIME"),
        )
        rights = Rights(
            partial(self._isolation.confinement, workspace.directory),
            partial(self._runner, execution, workspace),
            execution.container is not None,
        )
        execution.direct = DirectTransfers(worker, execution.stage, execution.sandbox, rights)
        if credential_files(execution.stage.job):
            self._renewals[execution] = self._daemon.spawn(self._renew(execution.direct))

    def detach(self, execution: Execution) -> None:
        if renewal := self._renewals.pop(execution, None):
            renewal.cancel()
        if execution.direct:
            execution.direct.close()
            execution.direct = None

    async def _renew(self, direct: "DirectTransfers") -> None:
        while True:
            await asyncio.sleep(self._daemon.config.number("SHADOW_CHECKPROXY_INTERVAL"))
            await direct.renew_credentials()

    def _runner(
        self, execution: Execution, workspace: Workspace, family: ProcFamily | None
    ) -> Runner:
        own = family or execution.family
        spawning = partial(self._spawning, execution, workspace, own)
        return Runner(self._processes, own, spawning, workspace.directory)

    @contextmanager
    def _spawning(
        self, execution: Execution, workspace: Workspace, family: ProcFamily, program: str
    ) -> Iterator[Spawn]:
        """A way to start a plugin with the job's rights, and with a /tmp that goes at the end."""
        assert execution.sandbox and execution.plan
        job, sandbox = execution.stage.job, execution.sandbox.path
        if execution.container:  # its variables could run its code outside the container
            environment = variables_for(job, sandbox) | {
                "_CONDOR_JOB_AD": f"{sandbox}/{JOB_AD}",
                "_CONDOR_MACHINE_AD": f"{sandbox}/{MACHINE_AD}",
            }
        else:
            environment = execution.plan().environment
        environment = {"PATH": _PATH, "TMPDIR": sandbox} | environment
        launch = Launch([program], environment, sandbox, *[os.devnull] * 3)
        tmp = self._new_tmp(workspace, launch, job.text("Iwd"))
        confinement = tmp.confinement if tmp else workspace.confinement()
        confined = replace(execution, confinement=confinement)

        def spawn(argv: list[str], actions: Sequence[FileAction]) -> int:
            actions = [*actions, *confinement.inherited]
            start = partial(self._processes.spawn, family, argv, environment, actions)
            return confined.within(sandbox, start)

        try:
            yield spawn
        finally:
            if tmp:
                tmp.discard()

    def _new_tmp(
        self, workspace: Workspace, launch: Launch, submit_directory: str
    ) -> PrivateTmp | None:
        """It lies in the workspace, and so counts as the job's disk."""
        if self._linked:
            return workspace.new_linked_tmp(self._linked)
        if not (self._private.paths and self._isolation.can_mount):
            return None
        path = f"{workspace.directory}/tmp{os.urandom(6).hex()}"
        shared = self._private.shared_with(launch, submit_directory)
        return workspace.new_mounted_tmp(path, self._private, shared)
