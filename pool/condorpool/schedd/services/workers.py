"""Connects workers' links to the state machine, and passes on what users ask of running jobs."""

import errno

from condorpool.errors import Error
from condorpool.job import HoldCode
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import own_job
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.leases import NOTICES
from condorpool.schedd.state.lifecycle import keeps_outputs
from condorpool.schedd.state.space import Kind, NoSpace
from condorpool.util.timeslice import run_sliced
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import ProtocolError
from condorpool.wire.identity import USER_ROLES
from condorpool.wire.messages.direct import CHECKPOINT_LOST
from condorpool.wire.messages.files import MAX_FILES, Attempt, File, inline_size, one_for_each_pack
from condorpool.wire.messages.queue import BusyWorkers, WorkersDied
from condorpool.wire.messages.worker import Inspect, JobEnded, SaveCheckpoint, WorkerHello

INSPECT_TIMEOUT = 30.0


class _Damaged(Error):
    """A worker's file is not as its list says."""


class Workers:
    """The schedd's side of `wire.messages.worker`."""

    def __init__(self, schedd: Schedd, routes: Routes, transfers: Transfers) -> None:
        self._schedd = schedd
        self._state = schedd.state
        self._transfers = transfers
        for kind in NOTICES:
            routes.on(kind, self._state.receive)
        routes.on(WorkerHello, self._hello)
        routes.on(JobEnded, self._ended)
        routes.on(SaveCheckpoint, self._checkpoint)
        routes.on(Inspect, self._inspect)
        routes.on(WorkersDied, self._died)
        routes.on(BusyWorkers, self._busy)

    def _hello(self, link: Connection, hello: WorkerHello) -> None:
        link.peer.check_worker_name(hello.name, self._schedd.daemon.settings.pool)
        self._state.greet(link, hello, link.peer.owner)
        link.on_close(self._state.link_lost)

    def _ended(self, link: Connection, result: JobEnded) -> None:
        job = self._state.running(link, result.attempt) if result.outputs else None
        if job and keeps_outputs(job):
            try:
                self._admit(link, job, result.attempt, Kind.OUTPUT, result.outputs)
            except NoSpace as error:
                if error.may_pass:
                    self._state.transferring(job, result.duration, must_wait=True)
                    return
                result = result.without_outputs(str(error), errno.EFBIG)
            except _Damaged as error:
                result = result.without_outputs(str(error), errno.EIO)
        if result.hold_code == HoldCode.TRANSFER_INPUT_ERROR:
            self._drop_damaged_checkpoint(link, result)
        self._state.receive(link, result)
        self._transfers.finish(link, result.attempt)

    def _drop_damaged_checkpoint(self, link: Connection, result: JobEnded) -> None:
        job = self._state.running(link, result.attempt)
        is_gone = result.hold_subcode == CHECKPOINT_LOST
        if job and (is_gone or not self._schedd.is_whole(job, job.checkpoint)):
            self._state.checkpoint_lost(job)
            result.reason += ". Its checkpoint is lost, so it starts anew when it is released"

    async def _checkpoint(self, link: Connection, request: SaveCheckpoint) -> None:
        if (job := self._state.running(link, request.attempt)) is None:
            raise Error("this attempt is over")
        self._admit(link, job, request.attempt, Kind.INPUT, request.files)
        self._state.checkpointed(job, request.files)
        self._transfers.finish(link, request.attempt)
        await self._schedd.committer.flushed()

    def _admit(
        self, link: Connection, job: Job, attempt: Attempt, kind: Kind, files: list[File]
    ) -> None:
        """Make sure that a list of files is whole, and has room."""
        if len(files) > MAX_FILES:
            raise ProtocolError(f"the files of job {job} are too many")
        for file in one_for_each_pack(files):
            if self._schedd.spool.lacks(job.cluster.owner, file):
                raise _Damaged(f"{file.name} did not reach the schedd whole")
        if not self._transfers.has_room(link, attempt):
            self._transfers.reserve(link, attempt, kind, {}, inline_size(files))

    async def _inspect(self, connection: Connection, request: Inspect) -> bytes:
        if connection.peer.role not in USER_ROLES:
            raise ProtocolError("only a person may look into a job")
        job = own_job(self._schedd.queue, connection.peer, request.job)
        if job.cluster.owner != connection.peer.name:
            raise Error(f"job {job} belongs to {job.cluster.owner}")
        if job.cluster.is_local:
            raise Error(f"job {job} has no sandbox: its files are on the machine that submitted it")
        if job.run is None or job.is_ahead:
            raise Error(f"job {job} is not running")
        if not isinstance(link := self._state.link_to(job), Connection):
            raise Error(f"the worker of job {job} is not connected")
        await self._schedd.committer.flushed()  # or this could overtake the job's start
        return await link.call(request, INSPECT_TIMEOUT)

    async def _died(self, _: Connection, request: WorkersDied) -> None:
        deaths = self._state.workers_died(request.instances, request.reason, request.overused)
        await run_sliced(deaths)
        await self._schedd.committer.flushed()

    def _busy(self, *_: object) -> dict[str, str]:
        names: dict[str, set[str]] = {}
        for worker in self._state.workers.values():
            if worker.attempts and worker.instance:
                names.setdefault(worker.instance, set()).add(worker.name)
        return {instance: " ".join(sorted(each)) for instance, each in names.items()}
