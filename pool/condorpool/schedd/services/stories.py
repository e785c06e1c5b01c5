"""Tells a job's story and the end of its stderr, and which workers are lost."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from condorpool.classad import ClassAd
from condorpool.errors import Error
from condorpool.job import STDERR, JobId
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.access import may_change, visible
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.stories import tell
from condorpool.schedd.storage.committer import CannotStore
from condorpool.util.timeslice import in_slices
from condorpool.wire.codec import portions, unpack
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.inspection import Piece, Tail
from condorpool.wire.messages.queue import Selection
from condorpool.wire.messages.stories import (
    STDERR_TAIL,
    LostWorker,
    QueryLostWorkers,
    ReadStderr,
    StderrTail,
    Story,
    TellStory,
)
from condorpool.wire.messages.worker import Inspect

WORKER_TIMEOUT = 3.0
_IDS = range(2**63)


class _Found(NamedTuple):
    owner: str
    ad: ClassAd | None = None
    job: Job | None = None


class Stories:
    """The schedd's side of `wire.messages.stories`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        routes.on(TellStory, self._tell)
        routes.on(ReadStderr, self._stderr)
        routes.on(QueryLostWorkers, self._lost_workers)

    async def _tell(self, connection: Connection, request: TellStory) -> Story:
        schedd, is_stored = self._schedd, await self._flush()
        owner, ad, job = self._find(request.job)
        story = tell(
            request.job,
            schedd.daemon.name,
            schedd.store.stories.read(request.job, owner),
            None if ad is None else visible(connection.peer, owner, ad),
            job.run if job and not job.is_ahead else None,
            schedd.state.disconnected(job) if job else None,
        )
        if not is_stored:
            story.gaps.append("Its latest events may be missing: the schedd cannot write its disk.")
        return story

    async def _stderr(self, connection: Connection, request: ReadStderr) -> StderrTail:
        await self._flush()
        (owner, _, job), name = self._find(request.job), "job {}.{}".format(*request.job)
        if not may_change(connection.peer, owner):
            raise Error(f"{name} belongs to {owner}")
        if job and job.run and job.run.started and not job.run.ended:
            return await self._ask_worker(job, job.run.number, job.run.machine)
        if kept := self._schedd.store.stories.last_stderr(request.job):
            return StderrTail(kept[0], kept[1].decode(errors="replace"))
        raise Error(
            f"the schedd has no stderr of {name}: "
            "it keeps the end of that of a failed attempt, if the job names an error file"
        )

    async def _ask_worker(self, job: Job, attempt: int, worker: str) -> StderrTail:
        if job.cluster.is_local:
            raise Error(f"job {job} writes its error file on {worker}, which submitted it")
        if not isinstance(link := self._schedd.state.link_to(job), Connection):
            raise Error(f"job {job} is on {worker}, which is disconnected")
        request = Inspect(job.id, msgspec.msgpack.encode(Tail(STDERR, -STDERR_TAIL)))
        try:
            piece = unpack(await link.call(request, WORKER_TIMEOUT), Piece)
        except Unreachable as error:
            raise Error(f"job {job} is on {worker}, which does not answer") from error
        return StderrTail(attempt, piece.data[-STDERR_TAIL:].decode(errors="replace"), True)

    async def _lost_workers(self, *_: object) -> AsyncIterator[list[LostWorker]]:
        async for workers in in_slices(self._schedd.state.lost_workers()):
            for page in portions(workers):
                yield page

    async def _flush(self) -> bool:
        with suppress(CannotStore):
            await self._schedd.committer.flushed()
            return True
        return False

    def _find(self, id: JobId) -> _Found:
        store = self._schedd.store
        if job := self._schedd.queue.find(id):
            return _Found(job.cluster.owner, job.ad, job)
        if id[0] in _IDS and id[1] in _IDS:
            for found in filter(None, store.history(Selection([id]), "", False)):
                return _Found(*found)
            if owner := store.stories.owner_of(id):
                return _Found(owner)
        name = self._schedd.daemon.name
        raise Error(f"{name} has no job {id[0]}.{id[1]}, in its queue or in its history")
