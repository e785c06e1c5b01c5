"""The starter: it carries out the state's instructions for attempts, and reports what happened.

A small job goes through without a task, a thread pool or an fsync. Whatever is large or slow is
a task, which a `Signal` interrupts.
"""

import asyncio
import errno
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from signal import SIGKILL

from msgspec.structs import replace

from condorpool.daemon.process import Daemon
from condorpool.errors import Error
from condorpool.job import HoldCode, chirp
from condorpool.job.in_place import runs_in_place
from condorpool.startd import events
from condorpool.startd.containers.containers import Containers
from condorpool.startd.containers.planning import ContainerDefaults, plan_contained
from condorpool.startd.direct.credential_files import variables_for
from condorpool.startd.events import Event, Key, Stage, Verdict, Wanted
from condorpool.startd.image.watch import Image
from condorpool.startd.links import Links
from condorpool.startd.linux import procfs
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.linux.processes import Processes
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory, fresh_directory
from condorpool.startd.sandbox.files import (
    JobFault,
    Listing,
    Sandbox,
    small_listing,
    tree_usage,
)
from condorpool.startd.sandbox.launch import Defaults, Launch, plan_launch
from condorpool.startd.sandbox.private_tmp import PrivateDirectories
from condorpool.startd.sandbox.temporary import TemporaryDirectory
from condorpool.startd.sandbox.workspace import Workspace
from condorpool.startd.starter.chirp import ChirpProxy
from condorpool.startd.starter.direct import Direct, needs_direct
from condorpool.startd.starter.execution import Execution
from condorpool.startd.starter.streaming import stream_output, streamed
from condorpool.startd.state.limits import DISK
from condorpool.startd.state.ownership import Job
from condorpool.startd.transfer.blobs import Transfers
from condorpool.startd.transfer.cache import InputCache
from condorpool.startd.transfer.inputs import Inputs, check_inputs
from condorpool.startd.transfer.outputs import Outputs
from condorpool.startd.transfer.threads import in_thread
from condorpool.startd.transfer.uploads import Uploads
from condorpool.util.timeslice import LONG_SLICE
from condorpool.wire.messages.worker import JobEnded

NO_ROOM = 128 << 10
"""With fewer bytes free than this, a job's last writes have probably failed."""
MAX_ATTEMPTS_WITHOUT_ROOM = 10
"""Then the job is held: under a quota, its inputs may never fit a disk that seems to have room."""
EVICTION_SAVE_TIME = 600.0

log = logging.getLogger(__name__)


class Starter:
    """Stages, spawns, signals and collects every job of the worker."""

    def __init__(
        self,
        daemon: Daemon,
        feed: Callable[[Event], None],
        links: Links,
        processes: Processes,
        isolation: Isolation,
        temporary: list[TemporaryDirectory],
        linked: Mapping[str, int],
        image: Image | None = None,
    ) -> None:
        self.executions: dict[Key, Execution] = {}
        self.temporary = temporary
        self._linked = linked
        self._running: dict[Key, Execution] = {}
        """Those that have been spawned, and are not yet being collected."""
        self._daemon = daemon
        self._feed = feed
        self._links = links
        self._processes = processes
        self._isolation = isolation
        self._image = image
        self._loop = asyncio.get_running_loop()
        self._workspaces: dict[str, Workspace] = {}
        self._unstaged: deque[Execution] = deque()
        transfers = Transfers(links)
        self._uploads = Uploads(links, transfers)
        self.execute_directory = ExecuteDirectory(daemon.dir / "execute")
        self._private = PrivateDirectories(daemon.config, self.execute_directory.path)
        self.cache = InputCache(fresh_directory(daemon.dir / "cache"))
        self._inputs = Inputs(self.cache, transfers)
        self.direct = Direct(
            daemon, links, processes, isolation, self.cache, image, self._private, linked
        )
        self.containers = Containers(daemon, processes, isolation.hidden, self.execute_directory)
        self._free_at_first = self.execute_directory.free_bytes()
        self.configure()

    def configure(self) -> None:
        config = self._daemon.config
        self._defaults = Defaults(
            config, self._image.contents.environ if self._image else os.environ
        )
        self._container_defaults = ContainerDefaults(config)
        self.cache.allow(config.integer("INPUT_CACHE_SIZE") << 20)

    def stage(self, stage: Stage) -> None:
        execution = Execution(stage, self._processes.new_family(), runs_in_place(stage.job))
        self.executions[stage.key] = execution
        if image := self._image:
            execution.in_any_image = True
            if not image.is_ready_for(stage.key.schedd, stage.job):
                self._begin(execution, self._wait_for_image(execution, image))
                return
        self._enqueue(execution)

    async def _wait_for_image(self, execution: Execution, image: Image) -> None:
        stage = execution.stage
        verdict = await image.prepare_for(stage.key.schedd, stage.job)
        execution.task = None
        if verdict:
            self._feed(events.Failed(stage.key, verdict))
        else:
            self._enqueue(execution)

    def _enqueue(self, execution: Execution) -> None:
        self._unstaged.append(execution)
        if len(self._unstaged) == 1:
            self._stage_after_sending()

    def spawn(self, key: Key, uptime: float) -> None:
        execution = self.executions[key]
        assert execution.plan
        self._processes.set_deadline(execution.family, uptime)
        try:
            launch = execution.plan()
            self._confine(execution, launch)
            execution.pid = execution.start(self._processes, launch)
        except Exception as error:
            self._fail(execution, error, HoldCode.FAILED_TO_CREATE_PROCESS)
            return
        execution.status, execution.resumed = None, True
        self._running[key] = execution
        self._processes.watch(execution.family, execution.pid, partial(self._ended, execution))
        if not execution.in_place and streamed(execution.stage.job):
            self._begin(execution, stream_output(self._links, execution))
        self._feed(events.Spawned(key))

    def extend(self, key: Key, uptime: float) -> None:
        self._processes.set_deadline(self.executions[key].family, uptime)

    def signal(self, key: Key, number: int) -> None:
        execution = self.executions[key]
        if execution.pid and number == SIGKILL:
            self._processes.sweep(execution.family)
        elif execution.pid:
            with suppress(OSError):
                os.kill(execution.pid, number)
        elif not execution.sweeping:
            if execution in self._unstaged:
                self._unstaged.remove(execution)
            self._ended(execution, None)

    def checkpoint(self, key: Key) -> None:
        execution = self.executions[key]
        self._begin(execution, self._checkpoint(execution))

    def collect(self, key: Key, wanted: Wanted) -> None:
        execution = self.executions[key]
        family = execution.family
        self._processes.retire(family)
        if execution.tmp:
            execution.tmp = None
            self._workspaces[execution.stage.claim].recycle_tmp()
        if execution.chirp:
            execution.chirp.close()
            self.execute_directory.discard(execution.chirp.directory, execution.owner)
        if self._running.pop(key, None) and self.temporary:
            for directory in self.temporary:
                directory.note_ended(family.written)
            if used := [each for each in self.temporary if each.may_hold_files_of(key)]:
                self._begin(execution, self._clear_and_collect(execution, wanted, used))
                return
        self._collect(execution, wanted)

    def abandon(self, key: Key) -> None:
        execution = self.executions[key]
        if execution.saving and not execution.saving.expired():
            execution.saving.reschedule(self._loop.time())

    def sampler(self) -> Callable[[Execution], procfs.Sample]:
        """A function that finds an attempt's processes as they are now."""
        orphans, children_of = self._processes.orphans(), procfs.child_finder()
        return lambda execution: procfs.sample(
            [*execution.family.spawned, *orphans.get(execution.family, ())], children_of
        )

    def running_processes(self) -> dict[Job, list[int]]:
        sample_of = self.sampler()
        return {key: sample_of(execution).pids for key, execution in self._running.items()}

    def report(self, key: Key, ended: JobEnded, is_urgent: bool) -> None:
        execution = self.executions[key]
        if not (execution.blobs and ended.outputs):
            self._links.send(key.schedd, ended, is_urgent)
        elif link := self._links.current(key.schedd):
            assert execution.sandbox
            owner = execution.stage.job.text("Owner")
            sending = self._uploads.send_result(
                owner, link, execution.sandbox, execution.blobs, ended
            )
            self._begin(execution, sending)

    def forget(self, key: Key) -> None:
        execution = self.executions.pop(key)
        if execution.task:
            execution.task.cancel()
        if execution.direct:
            self.direct.detach(execution)
        if execution.container:
            self.containers.release(execution.container)
        if execution.sandbox:
            execution.sandbox.close_streams()
            self.execute_directory.discard(execution.sandbox.path, execution.owner)

    def release(self, claim: str) -> None:
        if workspace := self._workspaces.pop(claim, None):
            workspace.discard()

    def close(self) -> None:
        self.cache.close()
        self.execute_directory.close()

    # Before the job runs

    def _stage_after_sending(self) -> None:
        """This turn's results go first, so that the schedd works on them while jobs are started."""
        self._loop.call_soon(self._loop.call_soon, self._stage_some)

    def _stage_some(self) -> None:
        # Results then go out together, which costs both sides less for each job than a trickle.
        stop = time.monotonic() + LONG_SLICE
        # With more than half in one batch, the worker would idle while the schedd answers it.
        for _ in range((len(self.executions) + 1) // 2):
            if self._unstaged and time.monotonic() < stop:
                self._prepare(self._unstaged.popleft())
        if self._unstaged:
            self._stage_after_sending()

    def _prepare(self, execution: Execution) -> None:
        stage = execution.stage
        try:
            check_inputs(stage, execution.in_place)
            execution.container = self.containers.container_for(stage.job)
            sandbox = self._make_sandbox(execution)
            ready = execution.in_place or self._inputs.place_quickly(stage, sandbox)
        except Exception as error:
            self._fail(execution, error, HoldCode.TRANSFER_INPUT_ERROR)
            return
        if ready and not (execution.container or execution.direct):
            self._staged(execution)
        else:
            self._begin(execution, self._fetch(execution, None if ready else sandbox))

    def _make_sandbox(self, execution: Execution) -> Sandbox:
        stage = execution.stage
        if stage.claim not in self._workspaces:
            self._workspaces[stage.claim] = Workspace(
                self.execute_directory, self._isolation, stage.slot, execution.owner
            )
        workspace = self._workspaces[stage.claim]
        name = "dir_{}.{}_{}".format(*stage.key.attempt)
        inputs = [] if execution.in_place or stage.checkpoint else stage.inputs
        sandbox = workspace.new_sandbox(name, stage.job, inputs)
        execution.sandbox, execution.workspace = sandbox, workspace.directory
        temporary = self.execute_directory.shortened(sandbox.path)
        variables = workspace.variables
        if stage.job.holds(chirp.WANTED):
            execution.chirp = ChirpProxy(stage.key, self._links, workspace.directory)
            variables = variables | execution.chirp.variables
        if needs_direct(stage, execution.in_place):
            self.direct.attach(execution, workspace)
            variables = variables | variables_for(stage.job, sandbox.path)
        execution.plan = partial(
            plan_contained if execution.container else plan_launch,
            stage.job,
            stage.slot,
            sandbox.path,
            temporary,
            self._container_defaults if execution.container else self._defaults,
            variables,
        )
        if self._image:
            execution.plan = partial(self._image.contents.fit, stage.job, execution.plan)
        return sandbox

    async def _fetch(self, execution: Execution, unfilled: Sandbox | None) -> None:
        try:
            if execution.container:
                execution.measured.digest = await self.containers.pull(execution.container)
            if direct := execution.direct:
                await self.direct.has_plugins.wait()
                await direct.fetch_credentials()
            if unfilled:
                await self._inputs.place(
                    execution.stage, unfilled, direct.fetch if direct else None
                )
            if direct:
                await direct.finish_inputs()
        except Exception as error:
            self._fail(execution, error, HoldCode.TRANSFER_INPUT_ERROR)
        else:
            self._staged(execution)

    def _staged(self, execution: Execution) -> None:
        stage = execution.stage
        if execution.in_place:
            # Its checkpoint is whatever an earlier attempt has left in the submit directory.
            has_run = stage.job.integer("NumJobStarts") > 0
            execution.resumed = has_run and "SuccessCheckpointExitCode" in stage.job
        else:
            execution.measured.received = sum(each.size for each in stage.inputs + stage.checkpoint)
            execution.resumed = bool(stage.checkpoint)
        execution.stage, execution.task = replace(stage, inputs=[], checkpoint=[]), None
        self._feed(events.Staged(stage.key))

    def _confine(self, execution: Execution, launch: Launch) -> None:
        """A job in place keeps the host's /tmp, but not a pod's. A container has its own."""
        stage, private = execution.stage, self._private
        workspace = self._workspaces[stage.claim]
        is_sandboxed = not (execution.in_place or execution.container)
        if self._linked and not execution.container:
            execution.tmp = execution.tmp or workspace.linked_tmp(self._linked)
            execution.confinement = execution.tmp.confinement
        elif not (is_sandboxed and private.paths and self._isolation.can_mount):
            execution.confinement = workspace.confinement()
        elif not execution.tmp:  # it is kept over a checkpoint
            execution.tmp = workspace.private_tmp(private, launch, stage.job.text("Iwd"))
            execution.confinement = execution.tmp.confinement

    def _fail(self, execution: Execution, error: Exception, code: HoldCode) -> None:
        """No job, however odd its ad, takes the worker down with it."""
        if not isinstance(error, Error | OSError):
            log.error("failed to run %s", execution.stage.key, exc_info=error)
        if not isinstance(error, JobFault):
            reason = f"The worker cannot run the job: {getattr(error, 'strerror', None) or error}"
            error = JobFault(reason, code, getattr(error, "errno", 0))
        execution.task, verdict = None, error.verdict
        if self._lacks_room(execution.stage, verdict):
            self.cache.shrink(0)
            verdict = events.DISK_PRESSURE
        self._feed(events.Failed(execution.stage.key, verdict))

    def _lacks_room(self, stage: Stage, verdict: Verdict) -> bool:
        """Whether inputs found no room that did fit this disk once. A URL's size is not known."""
        files = stage.inputs + stage.checkpoint
        return (
            verdict.code == HoldCode.TRANSFER_INPUT_ERROR
            and verdict.subcode in (errno.ENOSPC, errno.EDQUOT)
            and stage.key.attempt.number < MAX_ATTEMPTS_WITHOUT_ROOM
            and not any(file.url for file in files)
            and sum(file.size for file in files) < self._free_at_first
        )

    # After it has run

    def _ended(self, execution: Execution, status: int | None) -> None:
        if execution.container:
            status = execution.container.status(status)
        execution.pid, execution.status, execution.sweeping = None, status, True
        if execution.task:
            execution.task.cancel()
        self._sweep(execution, pause=0.001)

    def _sweep(self, execution: Execution, pause: float) -> None:
        busy = execution.task and not execution.task.done()
        if not self._processes.sweep(execution.family) or busy:
            self._loop.call_later(pause, self._sweep, execution, min(1.5 * pause, 0.25))
            return
        execution.sweeping, execution.task = False, None
        status, usage = execution.status, execution.usage()
        usage.memory = usage.peak_memory
        exited = events.Exited(execution.stage.key, usage=usage)
        if status is not None:
            exited.code, exited.signal = (status, None) if status >= 0 else (None, -status)
            if status != execution.stage.job.integer("JobSuccessExitCode"):
                exited.stderr = execution.stderr_tail()
        exited.lapsed = self._processes.clear_deadline(execution.family)
        if execution.container and execution.container.fault and not exited.lapsed:
            self._feed(events.Failed(execution.stage.key, execution.container.fault.verdict))
        else:
            self._feed(exited)

    async def _checkpoint(self, execution: Execution) -> None:
        try:
            if execution.sandbox and not execution.in_place:
                await self._save(execution, execution.sandbox)
        except (OSError, JobFault) as error:
            self._fail(execution, error, HoldCode.FAILED_TO_CHECKPOINT)
        else:
            execution.task = None
            self._feed(events.Staged(execution.stage.key))

    async def _save(self, execution: Execution, sandbox: Sandbox) -> None:
        direct = execution.direct
        outputs = Outputs(sandbox, execution.stage, direct.checkpoint_urls() if direct else None)
        await in_thread(outputs.gather, Wanted.CHECKPOINT)
        if direct and not outputs.problems:
            await direct.upload_checkpoint(outputs)
        if fault := outputs.fault(execution.status, HoldCode.FAILED_TO_CHECKPOINT):
            raise fault  # the last whole checkpoint is better than a part of this one
        owner = execution.stage.job.text("Owner")
        is_saved = await self._uploads.save_checkpoint(owner, execution.stage.key, sandbox, outputs)
        if direct and is_saved:
            await direct.checkpoint_saved(outputs)

    async def _clear_and_collect(
        self, execution: Execution, wanted: Wanted, directories: list[TemporaryDirectory]
    ) -> None:
        """The next job on its claim must not meet what this one has left."""
        for directory in directories:
            await directory.review(self.running_processes)
        execution.task = None
        self._collect(execution, wanted)

    def _collect(self, execution: Execution, wanted: Wanted) -> None:
        key, sandbox = execution.stage.key, execution.sandbox
        if sandbox is None:
            self._feed(events.Collected(key))
            return
        if self._image and not self._image.is_settled.is_set() and wanted is not Wanted.CHECKPOINT:
            self._begin(execution, self._collect_with_digest(execution, wanted, self._image))
            return
        if execution.in_place:
            wanted = Wanted.NOTHING
        is_slow = wanted is Wanted.CHECKPOINT or execution.direct
        listing = None if is_slow else small_listing(sandbox.path)
        if listing is None or not sandbox.has_streams(listing):
            self._begin(execution, self._collect_slowly(execution, sandbox, wanted))
            return
        outputs = Outputs(sandbox, execution.stage)
        if wanted is not Wanted.NOTHING:
            outputs.gather(wanted, listing)
        disk = sum(status.st_blocks for status in listing.values()) // 2
        self._collected(execution, outputs, disk, listing)

    async def _collect_with_digest(
        self, execution: Execution, wanted: Wanted, image: Image
    ) -> None:
        """A worker's first jobs may end before it knows the digest that their results record."""
        await image.is_settled.wait()
        execution.task = None
        self._collect(execution, wanted)

    async def _collect_slowly(self, execution: Execution, sandbox: Sandbox, wanted: Wanted) -> None:
        direct = execution.direct
        outputs = Outputs(sandbox, execution.stage, direct.output_urls() if direct else None)
        if wanted is Wanted.CHECKPOINT:
            try:
                async with asyncio.timeout(EVICTION_SAVE_TIME) as execution.saving:
                    await self._save(execution, sandbox)
            except (OSError, JobFault) as error:
                why = str(error) or "the time ran out"
                log.warning("job %d.%d was not saved: %s", *execution.stage.key.attempt[:2], why)
            execution.saving = None
        elif wanted is not Wanted.NOTHING:
            await in_thread(outputs.gather, wanted)
            if direct:
                await direct.upload_outputs(outputs, has_exited=wanted is Wanted.OUTPUTS)
        self.direct.detach(execution)
        disk, _ = await in_thread(tree_usage, sandbox.path)
        self._collected(execution, outputs, disk, None)

    def _collected(
        self, execution: Execution, outputs: Outputs, disk: int, listing: Listing | None
    ) -> None:
        """Take the sandbox out of the next job's sight."""
        fault = outputs.fault(execution.status, HoldCode.TRANSFER_OUTPUT_ERROR)
        failure = fault.verdict if fault else None
        if not execution.in_place and self.execute_directory.free_bytes() < NO_ROOM:
            reason = (
                "The worker's disk was full when the job ended, so its outputs may be cut short"
            )
            failure = Verdict("held", reason, HoldCode.OUT_OF_RESOURCES, DISK.subcode)
        sandbox, execution.blobs = execution.sandbox, outputs.sources
        workspace = self._workspaces[execution.stage.claim]
        assert sandbox
        sandbox.close_streams()
        if outputs.sources:
            with suppress(OSError):
                sandbox.move(self.execute_directory.new_name())
        else:
            execution.sandbox = None
            if not (listing and workspace.recycle(sandbox, listing)):
                self.execute_directory.discard(sandbox.path, workspace.owner)
        workspace.clear(execution.sandbox)
        execution.workspace = None
        files = list(outputs.files.values())
        self._feed(events.Collected(execution.stage.key, files, failure, disk))

    def _begin(self, execution: Execution, work: Coroutine[object, None, None]) -> None:
        if execution.task:
            execution.task.cancel()
        execution.task = self._daemon.spawn(work)
