"""One attempt's direct transfers: each URL goes by its scheme, with the job's own credentials."""

import asyncio
import errno
import hashlib
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from condorpool.errors import Error
from condorpool.job import HoldCode, credentials, urls
from condorpool.job.inputs import MISSING
from condorpool.job.outputs import STREAMS, place_attrs, place_of
from condorpool.startd.direct import local
from condorpool.startd.direct.control import Control, Failure
from condorpool.startd.direct.credential_files import CredentialFiles
from condorpool.startd.direct.download import Changed, Download
from condorpool.startd.direct.http import Session
from condorpool.startd.direct.keyring import Keyring
from condorpool.startd.direct.lease import Lease, UnderLease, ask
from condorpool.startd.direct.plugins import Failed, Plugin, Runner, Transfer
from condorpool.startd.direct.upload import Upload, delete
from condorpool.startd.direct.versions import Versions
from condorpool.startd.events import Stage
from condorpool.startd.links import Links
from condorpool.startd.linux.isolation import Confinement
from condorpool.startd.linux.processes import Processes, ProcFamily
from condorpool.startd.sandbox.files import JobFault, Sandbox
from condorpool.startd.transfer.cache import InputCache
from condorpool.startd.transfer.inputs import blaming, copy_cached
from condorpool.startd.transfer.outputs import Outputs
from condorpool.startd.transfer.threads import in_thread
from condorpool.wire.messages.direct import CHECKPOINT_LOST, FetchCredentials
from condorpool.wire.messages.files import File

FILES_AT_ONCE = 4
"""Of one job's uploads."""
CLEANING_TIME = 60.0
_IN_A_CONTAINER = "A job in a Podman or Apptainer container"

T = TypeVar("T")


class Worker(NamedTuple):
    """What the direct transfers of all attempts share."""

    links: Links
    processes: Processes
    cache: InputCache
    versions: Versions
    plugins: dict[str, Plugin]
    secrets: str
    """The directory of its owner's Secrets, if the worker has an owner."""
    ca_file: str | None
    retry_time: float


class Rights(NamedTuple):
    """How to act as the job."""

    confine: Callable[[], Confinement]
    """Makes a confinement, which the caller must close. Any thread may call it."""
    runner: Callable[[ProcFamily | None], Runner]
    """Runs plugins in a family; by default, the job's own."""
    is_contained: bool
    """Whether it is in a container, and so must not reach the host's files or run on the host."""


class DirectTransfers:
    """Fetches an attempt's URL inputs, and uploads its outputs and checkpoints."""

    def __init__(self, worker: Worker, stage: Stage, sandbox: Sandbox, rights: Rights) -> None:
        self._worker, self._sandbox, self._rights = worker, sandbox, rights
        self._key, self._job = stage.key, stage.job
        self._name = "{}_{}.{}_{}".format(
            stage.key.schedd, *stage.key.attempt[:2], stage.job.integer("QDate")
        )
        self._session = Session(worker.ca_file)
        self._sent: dict[str, bytes] = {}
        self._keyring = Keyring(stage.job, self._sent, worker.secrets)
        self._files: CredentialFiles | None = None
        self._saved = [file for file in stage.checkpoint if file.url]
        """Its latest checkpoint, if that is at its `checkpoint_destination`."""
        self._for_plugins: list[tuple[File, bool]] = []

    def close(self) -> None:
        self._session.close()
        if self._files:
            self._files.close()
            self._files = None

    # Credentials

    async def fetch_credentials(self) -> None:
        """Get them from the schedd. The first call must come before any process of the job."""
        paths = credentials.credential_files(self._job)
        if "s3" not in map(urls.scheme_of, urls.urls_of(self._job)):  # so it needs no keys
            paths = {n: paths[n] for n in (credentials.PROXY, credentials.TOKEN) if n in paths}
        if not (paths or credentials.references_of(self._job)):
            return
        request = FetchCredentials(self._key.attempt)
        self._sent |= await ask(self._worker.links, self._key.schedd, request)
        if missing := [path for name, path in paths.items() if name not in self._sent]:
            reason = (
                f"The schedd lacks the credential {missing[0]}, as after a restore. "
                "condor_release sends it, on the machine that submitted the job"
            )
            raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR, errno.ENOENT)
        if not self._files and paths.keys() & {credentials.PROXY, credentials.TOKEN}:
            self._files = CredentialFiles(self._sandbox, self._worker.secrets)
        if self._files:
            self._files.update(self._sent)

    async def renew_credentials(self) -> None:
        """Get them again. If that fails, the job keeps what it has."""
        with suppress(OSError, JobFault):
            await self.fetch_credentials()

    # Inputs

    async def fetch(self, file: File, is_input: bool) -> None:
        """Place a file from its URL, or note it for `finish_inputs`."""
        with self._blaming(file, is_input):
            if self._plugin_for(file.url):
                self._for_plugins.append((file, is_input))
                return
            with self._sandbox.receive(file, is_input) as target:
                if urls.scheme_of(file.url) == "file":
                    control = Control(self._worker.retry_time)
                    read = partial(self._as_job, local.read, control, file.url)
                    await _run_on_duplicate(control, target, read)
                else:
                    await self._download(file.url, target, may_cache=is_input)
            await self._verify(file)

    async def finish_inputs(self) -> None:
        """Run the plugins. They come last: no job's process may run while files are placed."""
        groups: defaultdict[Plugin, list[tuple[File, bool]]] = defaultdict(list)
        for file, is_input in self._for_plugins:
            with self._blaming(file, is_input):
                plugin = self._plugin_for(file.url)
                assert plugin
                groups[plugin].append((file, is_input))
                self._sandbox.make_way(file.name)
        for plugin, files in groups.items():
            with blaming(files[0][0]):
                self._make_executable(plugin)
                transfers = [self._transfer(file.url, file.name) for file, _ in files]
            try:
                await self._rights.runner(None).run(plugin, transfers, is_upload=False)
            except OSError as error:
                with blaming(files[error.index if isinstance(error, Failed) else 0][0]):
                    raise
        for file, is_input in self._for_plugins:
            with self._blaming(file, is_input):
                self._sandbox.adopt(file, is_input)
                await self._verify(file)
        self._for_plugins = []
        self._session.close()

    async def _download(self, url: str, target: int, may_cache: bool) -> None:
        worker, owner = self._worker, self._job.text("Owner")
        remote, control = self._keyring.remote(url), Control(worker.retry_time)
        with suppress(Changed), closing(Download(self._session, remote, control)) as download:
            write = partial(_run_on_duplicate, control, work=download.write)
            key = await worker.versions.begin(owner, remote, download, control)
            if key and may_cache:
                with worker.cache.wanting([key]):
                    await copy_cached(worker.cache, key, write, target)
            else:
                await write(target)
            return
        # It has just changed, or each of its mirrors has another ETag. One response is whole.
        await _run_on_duplicate(control, target, Download(self._session, remote, control).write)

    async def _verify(self, file: File) -> None:
        if file.checksum and file.checksum != await in_thread(self._checksum, file.name):
            raise Failure("It is not what was saved", errno.ENOENT)

    @contextmanager
    def _blaming(self, file: File, is_input: bool) -> Iterator[None]:
        with blaming(file):
            try:
                yield
            except OSError as error:
                if is_input or error.errno != errno.ENOENT:
                    raise
                raise Failure(str(error.strerror), CHECKPOINT_LOST) from error

    # Outputs and checkpoints

    def output_urls(self) -> Callable[[str], str]:
        """A function that gives an output's URL, or nothing for one that goes to the schedd."""
        ad = place_attrs(self._job)
        return lambda name: path if urls.is_url(path := place_of(name, ad).path) else ""

    def checkpoint_urls(self) -> Callable[[str], str] | None:
        """The same for a new checkpoint. Each has its own place, so none spoils the last."""
        if not urls.is_url(top := self._job.text("CheckpointDestination")):
            return None
        serial = f"{self._key.attempt.number:04}-{os.urandom(4).hex()}"
        return lambda name: urls.joined(top, f"{self._name}/{serial}/{name}")

    async def upload_outputs(self, outputs: Outputs, has_exited: bool) -> None:
        """Take what has a URL out of `outputs`, and upload it. A failure is one of its problems."""
        url_of, taken = self.output_urls(), []
        for name, file in list(outputs.files.items()):
            if url := file.url or (file.kind == "folder" and url_of(name)):
                taken.append(replace(outputs.files.pop(name), url=url))
        await self._upload(outputs, taken, has_exited)

    async def upload_checkpoint(self, outputs: Outputs) -> None:
        """Afterwards `outputs` lists the files by their URLs, or has a problem."""
        files = [file for file in outputs.files.values() if file.url]
        for file in files:
            file.size = 0  # it takes no room in the spool
            file.checksum = await in_thread(self._checksum, outputs.uploads[file.name])
        await self._upload(outputs, files, has_exited=False)

    async def checkpoint_saved(self, outputs: Outputs) -> None:
        """The schedd has recorded it, so the one before is deleted, as far as that can be done."""
        old, self._saved = self._saved, [file for file in outputs.files.values() if file.url]
        control = Control(0)

        def delete_all() -> None:
            for file in old:
                control.check()
                with suppress(OSError, ValueError):
                    if self._plugin_for(file.url):
                        continue
                    if urls.scheme_of(file.url) == "file":
                        self._as_job(local.delete, file.url, file.name.count("/") + 1)
                    else:
                        delete(self._session, self._keyring.remote(file.url))

        if old:
            with suppress(TimeoutError):
                await asyncio.wait_for(control.run(delete_all), CLEANING_TIME)

    async def _upload(self, outputs: Outputs, files: list[File], has_exited: bool) -> None:
        if not files:
            return
        # What explains a job goes first.
        files = sorted(files, key=lambda file: file.name not in STREAMS)
        lease, known = Lease(self._worker.links, self._key, has_exited), len(outputs.problems)
        try:
            await lease.confirm()
            await self.renew_credentials()
            async with asyncio.TaskGroup() as group:
                keeping = group.create_task(lease.keep())
                await self._upload_all(outputs, files, lease)
                keeping.cancel()
        except* Exception as errors:
            if len(outputs.problems) == known:
                _note(outputs, files[0], errors.exceptions[0])
        finally:
            self._session.close()

    async def _upload_all(self, outputs: Outputs, files: list[File], lease: Lease) -> None:
        """Upload the files, a few at once. After a failure, no further one is begun."""
        pending, known = iter(files), len(outputs.problems)
        groups: defaultdict[Plugin, list[File]] = defaultdict(list)

        async def work() -> None:
            while len(outputs.problems) == known and (file := next(pending, None)):
                with _noting(outputs, file):
                    if plugin := self._plugin_for(file.url):
                        groups[plugin] += [file] if file.kind != "folder" else []
                    else:
                        await self._upload_one(file, outputs.uploads.get(file.name, ""), lease)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(FILES_AT_ONCE, len(files))):
                group.create_task(work())
        for plugin, each in groups.items():
            if each and len(outputs.problems) == known:
                with _noting(outputs, each[0]):
                    await self._upload_with(plugin, outputs, each, lease)

    async def _upload_one(self, file: File, source: str, lease: Lease) -> None:
        control, number = UnderLease(self._worker.retry_time, lease), self._key.attempt.number
        is_local = urls.scheme_of(file.url) == "file"

        def write(descriptor: int) -> None:
            if is_local:
                self._as_job(local.write, control, descriptor, file.url, self._name, number)
            else:
                remote = self._keyring.remote(file.url)
                Upload(self._session, remote, control, descriptor).write(number > 1)

        if file.kind != "folder":
            with open(self._sandbox.open(source), "rb", buffering=0) as content:
                await _run_on_duplicate(control, content.fileno(), write)
        elif is_local:
            await control.run(partial(self._as_job, local.make_directory, file.url))

    async def _upload_with(
        self, plugin: Plugin, outputs: Outputs, files: list[File], lease: Lease
    ) -> None:
        """The watchdog kills a plugin whose lease is not renewed. It then starts over."""
        processes = self._worker.processes
        self._make_executable(plugin)
        transfers = [self._transfer(file.url, outputs.uploads[file.name]) for file in files]
        while True:
            family = processes.new_family()
            lease.on_renewal = partial(processes.set_deadline, family)
            try:
                await lease.confirm()
                await self._rights.runner(family).run(plugin, transfers, is_upload=True)
                return
            except Failed as error:
                if not processes.clear_deadline(family):
                    _note(outputs, files[error.index], error)
                    return
            finally:
                lease.on_renewal = None
                processes.retire(family)

    # For both directions

    def _plugin_for(self, url: str) -> Plugin | None:
        """The plugin that a URL needs, or None if the worker transfers it itself."""
        if url.startswith(MISSING) or not urls.is_url(url):
            raise Failure("It is no URL", errno.EINVAL)
        scheme, own = urls.scheme_of(url), {}
        with suppress(ValueError):
            own = urls.own_plugins(self._job.text(urls.PLUGINS))
        if program := own.get(scheme):
            if self._rights.is_contained:
                raise Failure(f"{_IN_A_CONTAINER} cannot bring a plugin", errno.EPERM)
            return Plugin(f"{self._sandbox.path}/{os.path.basename(program)}")
        if scheme == "file" and self._rights.is_contained:
            raise Failure(f"{_IN_A_CONTAINER} cannot reach the host's files", errno.EPERM)
        if scheme not in urls.BUILT_IN and scheme not in self._worker.plugins:
            raise Failure(f"The worker has no plugin for {scheme}://", errno.EPROTONOSUPPORT)
        return self._worker.plugins.get(scheme)

    def _make_executable(self, plugin: Plugin) -> None:
        if os.path.dirname(plugin.program) == self._sandbox.path:
            with open(self._sandbox.open(plugin.program), "rb") as file:
                os.fchmod(file.fileno(), 0o755)

    def _transfer(self, url: str, name: str) -> Transfer:
        return Transfer(self._keyring.revealed(url), f"{self._sandbox.path}/{name}")

    def _as_job(self, work: Callable[..., None], *arguments: object) -> None:
        """The confinement is the thread's own, since the thread may outlast the claim."""
        with closing(self._rights.confine()) as confinement:
            work(confinement, *arguments)

    def _checksum(self, name: str) -> str:
        with open(self._sandbox.open(name), "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _run_on_duplicate(control: Control, descriptor: int, work: Callable[[int], T]) -> Awaitable[T]:
    """Run `work` on a copy of the descriptor, since it may go on after a cancellation."""
    own = os.dup(descriptor)

    def run() -> T:
        try:
            return work(own)
        finally:
            os.close(own)

    return control.run(run)


@contextmanager
def _noting(outputs: Outputs, file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _note(outputs, file, error)


def _note(outputs: Outputs, file: File, error: Exception) -> None:
    """No job, however odd its ad or its sandbox, takes the worker down with it."""
    if not isinstance(error, OSError):
        error = Failure(
            urls.redacted(str(error)) if isinstance(error, Error) else type(error).__name__
        )
    outputs.problems.append((urls.redacted(file.url), error))
